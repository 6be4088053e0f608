/* The inner loops of the steps, in a table for each CPU. All tables give the same bytes.
 *
 * Unless it says otherwise, a loop works on whole vectors: it may read and write up to the next
 * multiple of 32 values. loops_shared.h has those that the compiler vectorises for every CPU.
 */
#pragma once

#include "step.h"

/* Grey is (red * R + 38470 * G + 7471 * B + rounding) >> 16. */
typedef struct {
    int red, rounding;
} Luma;
enum { LUMA_GREEN = 38470, LUMA_BLUE = 7471 };

/* A value moves away from another by its distance, times `weight` / 2^(15 - `shift`). */
typedef struct {
    int16_t weight, shift, rounding;
} Mix;

/* A symmetric filter on levels times 128. A weight is a share of 65536, and the centre's is halved.
 * The result is `bias` plus the sum, and-ed with `mask`. */
typedef struct {
    int radius;
    uint16_t bias, mask;
    uint16_t weights[MAX_RADIUS + 1];
} Taps;

/* Points have this many fractional bits, and are counted from a border around the picture. */
#define POINT_BITS 8
#define BORDER 4

/* Pixels of four bytes to interpolate from. `weights` has 4 for each fraction, of sum 2^14. */
typedef struct {
    const uint32_t *pixels;
    ptrdiff_t stride;
    const int16_t (*weights)[4];
    int taps;     /* 2 or 4 */
    int rounding; /* added to a sum with 20 fractional bits */
} Texture;

/* One coordinate as torch has it: in floats, about the pictures' centres, and from -1 to 1. */
typedef struct {
    float across, down, shift;
    float middle_x, middle_y; /* of the output */
    float half;               /* of the source's side */
} Grid;

typedef struct {
    const char *name;
    void (*look_up)(uint8_t *values, const uint8_t table[256], size_t count);
    void (*luma)(uint8_t *const rgb[3], Luma luma, uint8_t *out, size_t count);
    void (*convolve)(const uint16_t *in, ptrdiff_t step, const Taps *taps, uint16_t *out,
                     size_t count); /* up to a multiple of 64 */
    /* `xs` and `ys` are the points of the first taps. */
    void (*interpolate)(const Texture *texture, const int32_t *xs, const int32_t *ys, uint32_t *out,
                        int count);

    void (*mix)(uint8_t *values, const uint8_t *others, Mix mix, size_t count);
    void (*smooth)(const uint8_t *in, ptrdiff_t stride, uint8_t *out, size_t count);
    void (*hue)(uint8_t *red, uint8_t *green, uint8_t *blue, double turns, bool rounded,
                size_t count);
    void (*pillow_hue)(uint8_t *red, uint8_t *green, uint8_t *blue, int shift, size_t count);
    void (*widen)(const uint8_t *in, uint16_t *out, size_t count);
    void (*narrow)(const uint16_t *in, uint8_t *out, size_t count);
    void (*pack)(uint8_t *const rgb[3], uint32_t *out, size_t count);
    /* The points start + i * step, moved to no further than 1.5 outside 0 to `side`. */
    void (*locate)(double start, double step, int side, int32_t *out, int count);
    /* The points of the pixels that torch finds nearest, for row `y`. */
    void (*locate_on_grid)(Grid grid, int y, int32_t *out, int count);
    /* These read exactly `count` values. */
    uint32_t (*sum)(const uint8_t *values, size_t count); /* of at most 2^24 */
    void (*extremes)(const uint8_t *values, size_t count, uint8_t *lowest, uint8_t *highest);
    void (*reverse)(const uint8_t *in, uint8_t *out, size_t count);
} Loops;

extern const Loops PORTABLE_LOOPS, AVX2_LOOPS;

INLINE size_t whole_vectors(size_t count) {
    return (count + 31) / 32 * 32;
}
