#include "avx2.h"
#include "resize.h"

#ifdef HAVE_AVX2
AVX2 INLINE __m256i to_bytes(const __m256i sums[4]) {
    __m256i shifted[4];
    for (int i = 0; i < 4; i++)
        shifted[i] = _mm256_srai_epi32(sums[i], WEIGHT_BITS);
    return _mm256_packus_epi16(_mm256_packs_epi32(shifted[0], shifted[1]),
                               _mm256_packs_epi32(shifted[2], shifted[3]));
}

AVX2 INLINE void blend_pairs(const uint8_t *const *rows, const int16_t *weights, int pairs,
                             uint8_t *restrict out, int width) {
    __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(WEIGHT_HALF);
    for (int x = 0; x < width; x += 32) {
        __m256i sums[4] = {half, half, half, half};
        for (int pair = 0; pair < pairs; pair++) {
            int32_t both;
            memcpy(&both, weights + 2 * pair, 4);
            __m256i upper = load_32(rows[2 * pair] + x), lower = load_32(rows[2 * pair + 1] + x);
            __m256i left = _mm256_unpacklo_epi8(upper, lower);
            __m256i right = _mm256_unpackhi_epi8(upper, lower);
            __m256i samples[4] = {
                _mm256_unpacklo_epi8(left, zero), _mm256_unpackhi_epi8(left, zero),
                _mm256_unpacklo_epi8(right, zero), _mm256_unpackhi_epi8(right, zero)};
            for (int i = 0; i < 4; i++)
                sums[i] = _mm256_add_epi32(sums[i],
                                           _mm256_madd_epi16(samples[i], _mm256_set1_epi32(both)));
        }
        store_32(out + x, to_bytes(sums));
    }
}

AVX2 void blend_rows_avx2(const uint8_t *const *rows, const int16_t *weights, int taps,
                          uint8_t *out, int width) {
    if (taps <= 2)
        blend_pairs(rows, weights, 1, out, width);
    else if (taps <= 4)
        blend_pairs(rows, weights, 2, out, width);
    else if (taps <= 6)
        blend_pairs(rows, weights, 3, out, width);
    else
        blend_pairs(rows, weights, divide_up(taps, 2), out, width);
}

/* Goes down the rows with 32 outputs at a time, whose shuffles and weights stay in registers. */
AVX2 INLINE void resize_columns(const uint8_t *rows, ptrdiff_t stride, int count,
                                const Filter *filter, uint8_t *restrict out, ptrdiff_t out_stride,
                                int pairs, bool narrow) {
    const FilterGroup *groups = filter->groups;
    const uint32_t *weights = filter->group_weights;
    __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (int x = 0; x < filter->count; x += 32, groups += 4, weights += 32 * pairs) {
        const uint8_t *row = rows;
        uint8_t *to = out + x;
        for (int y = 0; y < count; y++, row += stride, to += out_stride) {
            __m256i sums[4];
            for (int i = 0; i < 4; i++) {
                const uint8_t *left = row + groups[i].offsets[0],
                              *right = row + groups[i].offsets[1];
                sums[i] = _mm256_set1_epi32(WEIGHT_HALF);
                for (int pair = 0; pair < pairs; pair++) {
                    __m128i low = load_16(left + 2 * pair);
                    __m256i bytes = narrow ? _mm256_broadcastsi128_si256(low)
                                           : _mm256_setr_m128i(low, load_16(right + 2 * pair));
                    __m256i samples = _mm256_shuffle_epi8(bytes, load_32(groups[i].shuffle));
                    sums[i] = _mm256_add_epi32(
                        sums[i],
                        _mm256_madd_epi16(samples, load_32(weights + 8 * (i * pairs + pair))));
                }
            }
            store_32(to, _mm256_permutevar8x32_epi32(to_bytes(sums), in_order));
        }
    }
}

/* For strong reductions, where each output has a vector's worth of samples to itself. */
AVX2 static void resize_singly(const uint8_t *row, const Filter *filter, uint8_t *restrict out) {
    const int16_t *weights = filter->weights;
    for (int x = 0; x < filter->count; x++, weights += filter->stride) {
        const uint8_t *first = row + filter->first[x];
        __m128i sums = _mm_cvtsi32_si128(WEIGHT_HALF);
        for (int tap = 0; tap < filter->taps; tap += 8) {
            __m128i samples = _mm_cvtepu8_epi16(load_16(first + tap));
            sums = _mm_add_epi32(sums, _mm_madd_epi16(samples, load_16(weights + tap)));
        }
        sums = _mm_add_epi32(sums, _mm_srli_si128(sums, 8));
        sums = _mm_add_epi32(sums, _mm_srli_si128(sums, 4));
        out[x] = (uint8_t)clamp(_mm_cvtsi128_si32(sums) >> WEIGHT_BITS, 0, 255);
    }
}

AVX2 void resize_rows_avx2(const uint8_t *rows, ptrdiff_t stride, int count, const Filter *filter,
                           uint8_t *out, ptrdiff_t out_stride) {
    int pairs = divide_up(filter->taps, 2);
#define RESIZE(pairs, narrow)                                                                      \
    resize_columns(rows, stride, count, filter, out, out_stride, pairs, narrow)
    if (!filter->groups) {
        for (int y = 0; y < count; y++)
            resize_singly(rows + y * stride, filter, out + y * out_stride);
    } else if (!filter->narrow) {
        pairs == 3 ? RESIZE(3, false) : RESIZE(pairs, false);
    } else if (pairs <= 2) {
        pairs == 1 ? RESIZE(1, true) : RESIZE(2, true);
    } else if (pairs <= 4) {
        pairs == 3 ? RESIZE(3, true) : RESIZE(4, true);
    } else {
        RESIZE(pairs, true);
    }
#undef RESIZE
}
#endif
