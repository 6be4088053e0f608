#include "avx2.h"

#ifdef HAVE_AVX2
#define LOOP AVX2 static
#include "loops_shared.h"

/* A shuffle looks up 16 entries, and gives 0 for a negative place. With 16 taken from the place
 * each time, a value below 128 meets every part of the table up to its own, so each part is stored
 * xor-ed with the one before. The upper half works alike, with the top bit flipped. */
LOOP void look_up(uint8_t *values, const uint8_t table[256], size_t count) {
    __m256i parts[16], sixteen = _mm256_set1_epi8(16), seven_bits = _mm256_set1_epi8(127);
    for (int i = 0; i < 16; i++) {
        __m128i before = i % 8 ? load_16(table + 16 * i - 16) : _mm_setzero_si128();
        parts[i] = _mm256_broadcastsi128_si256(_mm_xor_si128(load_16(table + 16 * i), before));
    }
    for (size_t x = 0; x < count; x += 32) {
        __m256i bytes = load_32(values + x), places = _mm256_and_si256(bytes, seven_bits);
        __m256i low = _mm256_setzero_si256(), high = low;
        for (int i = 0; i < 8; i++) {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(parts[i], places));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(parts[8 + i], places));
            places = _mm256_sub_epi8(places, sixteen);
        }
        store_32(values + x, _mm256_blendv_epi8(low, high, bytes));
    }
}

/* Green's weight needs 16 bits, so it is split between two pairs. */
LOOP void luma(uint8_t *const rgb[3], Luma weights, uint8_t *out, size_t count) {
    const uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    __m256i zero = _mm256_setzero_si256(), rounding = _mm256_set1_epi32(weights.rounding);
    for (size_t x = 0; x < count; x += 32) {
        __m256i r = load_32(red + x), g = load_32(green + x), b = load_32(blue + x), words[2];
        for (int half = 0; half < 2; half++) {
            __m256i rg = half ? _mm256_unpackhi_epi8(r, g) : _mm256_unpacklo_epi8(r, g);
            __m256i bg = half ? _mm256_unpackhi_epi8(b, g) : _mm256_unpacklo_epi8(b, g);
            __m256i sums[2];
            for (int i = 0; i < 2; i++) {
                __m256i first = i ? _mm256_unpackhi_epi8(rg, zero) : _mm256_unpacklo_epi8(rg, zero);
                __m256i last = i ? _mm256_unpackhi_epi8(bg, zero) : _mm256_unpacklo_epi8(bg, zero);
                __m256i total = _mm256_add_epi32(weigh(first, weights.red, LUMA_GREEN / 2),
                                                 weigh(last, LUMA_BLUE, LUMA_GREEN / 2));
                sums[i] = _mm256_srli_epi32(_mm256_add_epi32(total, rounding), 16);
            }
            words[half] = _mm256_packs_epi32(sums[0], sums[1]);
        }
        store_32(out + x, _mm256_packus_epi16(words[0], words[1]));
    }
}

LOOP void convolve(const uint16_t *in, ptrdiff_t step, const Taps *taps, uint16_t *restrict out,
                   size_t count) {
    __m256i bias = _mm256_set1_epi16((short)taps->bias),
            mask = _mm256_set1_epi16((short)taps->mask);
    __m256i centre = _mm256_set1_epi16((short)taps->weights[0]);
    int radius = taps->radius;
    for (size_t x = 0; x < count; x += 64) {
        const uint16_t *before = in + x, *after = before;
        __m256i sums[4];
        for (int i = 0; i < 4; i++) {
            __m256i own = load_32(before + 16 * i);
            sums[i] =
                _mm256_add_epi16(bias, _mm256_mulhi_epu16(_mm256_add_epi16(own, own), centre));
        }
        for (int tap = 1; tap <= radius; tap++) {
            __m256i weight = _mm256_set1_epi16((short)taps->weights[tap]);
            before -= step;
            after += step;
            for (int i = 0; i < 4; i++) {
                __m256i pair = _mm256_add_epi16(load_32(before + 16 * i), load_32(after + 16 * i));
                sums[i] = _mm256_add_epi16(sums[i], _mm256_mulhi_epu16(pair, weight));
            }
        }
        for (int i = 0; i < 4; i++)
            store_32(out + x + 16 * i, _mm256_and_si256(sums[i], mask));
    }
}

AVX2 INLINE __m256i load_lanes(const void *low, const void *high) {
    return _mm256_setr_m128i(load_16(low), load_16(high));
}

/* Two pixels' sums, a pixel to each half. A load of weights runs on into the next fraction's. */
AVX2 INLINE __m256i interpolate_two(const Texture *texture, int taps, const int32_t *xs,
                                    const int32_t *ys) {
    __m256i left = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
    __m256i right = _mm256_add_epi16(left, _mm256_set1_epi16(8));
    __m256i across = load_lanes(texture->weights[xs[0] & 255], texture->weights[xs[1] & 255]);
    __m256i down = load_lanes(texture->weights[ys[0] & 255], texture->weights[ys[1] & 255]);
    ptrdiff_t stride = texture->stride;
    const uint32_t *first[2];
    for (int i = 0; i < 2; i++)
        first[i] = texture->pixels + (ys[i] >> POINT_BITS) * stride + (xs[i] >> POINT_BITS);
    __m256i rows[4], total = _mm256_set1_epi32(texture->rounding);
    for (int y = 0; y < taps; y++) {
        __m256i bytes = load_lanes(first[0] + y * stride, first[1] + y * stride);
        rows[y] =
            _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, left), _mm256_shuffle_epi32(across, 0));
        if (taps == 4)
            rows[y] =
                _mm256_add_epi32(rows[y], _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, right),
                                                            _mm256_shuffle_epi32(across, 0x55)));
    }
    for (int y = 0; y < taps; y += 2) {
        __m256i pairs = _mm256_blend_epi16(_mm256_srli_epi32(rows[y], 8),
                                           _mm256_slli_epi32(rows[y + 1], 8), 0xAA);
        __m256i weights = y ? _mm256_shuffle_epi32(down, 0x55) : _mm256_shuffle_epi32(down, 0);
        total = _mm256_add_epi32(total, _mm256_madd_epi16(pairs, weights));
    }
    return _mm256_srai_epi32(total, 20);
}

AVX2 INLINE void interpolate_with(Texture texture, int taps, const int32_t *xs, const int32_t *ys,
                                  uint32_t *restrict out, int count) {
    __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (int x = 0; x < count; x += 8) {
        __m256i sums[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            sums[i] = interpolate_two(&texture, taps, xs + x + 2 * i, ys + x + 2 * i);
        __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                                            _mm256_packs_epi32(sums[2], sums[3]));
        store_32(out + x, _mm256_permutevar8x32_epi32(bytes, in_order));
    }
}

LOOP void interpolate(const Texture *texture, const int32_t *xs, const int32_t *ys, uint32_t *out,
                      int count) {
    if (texture->taps == 2)
        interpolate_with(*texture, 2, xs, ys, out, count);
    else
        interpolate_with(*texture, 4, xs, ys, out, count);
}

const Loops AVX2_LOOPS = LOOPS("avx2");
#endif
