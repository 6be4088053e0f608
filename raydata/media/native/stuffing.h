/* Scans bytes for 0xFF, which in a JPEG's data is followed by a zero and otherwise begins a marker.
 * One comes every 200 bytes or so, which is too often for calls of memchr. */
#pragma once

#include "common.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* A comparison sets each of these to 0 or 255. */
typedef uint8_t Sixteen __attribute__((vector_size(16)));

INLINE Sixteen load_sixteen(const uint8_t *from) {
    Sixteen bytes;
    memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

/* Whether a comparison was true anywhere, and if so its first such place. */
INLINE bool first_true(Sixteen results, size_t *place) {
#ifdef __SSE2__
    unsigned mask = _mm_movemask_epi8((__m128i)results);
    if (mask)
        *place = __builtin_ctz(mask);
    return mask;
#else
    uint64_t halves[2];
    memcpy(halves, &results, sizeof results);
    if (halves[0] | halves[1])
        *place = (halves[0] ? __builtin_ctzll(halves[0]) : 64 + __builtin_ctzll(halves[1])) / 8;
    return halves[0] | halves[1];
#endif
}

/* Copies the bytes before the first 0xFF or `end`, and returns how many. `to` has room for all. */
INLINE size_t copy_until_ff(uint8_t *to, const uint8_t *from, const uint8_t *end) {
    size_t done = 0, size = end - from, place;
    for (; done + 16 <= size; done += 16) {
        Sixteen bytes = load_sixteen(from + done);
        memcpy(to + done, &bytes, 16);
        if (first_true((Sixteen)(bytes == 0xFF), &place))
            return done + place;
    }
    for (; done < size && from[done] != 0xFF; done++)
        to[done] = from[done];
    return done;
}

/* Moves `*at` past the next marker, and returns that, or -1. */
INLINE int next_marker(const uint8_t **at, const uint8_t *end) {
    const uint8_t *from = *at;
    for (size_t place; end - from > 16; from += 16) {
        if (first_true((Sixteen)((load_sixteen(from) == 0xFF) & (load_sixteen(from + 1) != 0)),
                       &place)) {
            from += place;
            break;
        }
    }
    for (; end - from >= 2; from++) {
        if (from[0] == 0xFF && from[1] != 0 && from[1] != 0xFF) {
            *at = from + 2;
            return from[1];
        }
    }
    return -1;
}
