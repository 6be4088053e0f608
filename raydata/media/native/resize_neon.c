#include "neon.h"

#ifdef HAVE_NEON
INLINE uint8x8_t to_bytes(Wide sums) {
    uint16x4_t low = vqrshrun_n_s32(sums.low, WEIGHT_BITS);
    return vqmovn_u16(vqrshrun_high_n_s32(low, sums.high, WEIGHT_BITS));
}

INLINE void blend(const uint8_t *const *rows, const int16_t *weights, int taps,
                  uint8_t *restrict out, int width) {
    for (ptrdiff_t x = 0; x < width; x += 16) {
        uint8x16_t bytes = vld1q_u8(rows[0] + x);
        Wide left = product(widen(bytes, false), weights[0]);
        Wide right = product(widen(bytes, true), weights[0]);
        for (int tap = 1; tap < taps; tap++) {
            bytes = vld1q_u8(rows[tap] + x);
            left = add_product(left, widen(bytes, false), weights[tap]);
            right = add_product(right, widen(bytes, true), weights[tap]);
        }
        vst1q_u8(out + x, vcombine_u8(to_bytes(left), to_bytes(right)));
    }
}

void blend_rows_neon(const uint8_t *const *rows, const int16_t *weights, int taps, uint8_t *out,
                     int width) {
    if (taps <= 2)
        blend(rows, weights, 2, out, width);
    else if (taps == 3)
        blend(rows, weights, 3, out, width);
    else if (taps == 4)
        blend(rows, weights, 4, out, width);
    else
        blend(rows, weights, taps, out, width);
}

INLINE Wide add_products(Wide sums, int16x8_t samples, const int16_t *weights) {
    int16x8_t factors = vld1q_s16(weights);
    return (Wide){vmlal_s16(sums.low, vget_low_s16(samples), vget_low_s16(factors)),
                  vmlal_high_s16(sums.high, samples, factors)};
}

/* A table lookup gives zero for an index of 0x80, just as AVX2's shuffle does. */
INLINE int32x4_t resize_half(const uint8_t *row, const FilterGroup *group, const uint32_t *weights,
                             int half, int pairs) {
    uint8x16_t shuffle = vld1q_u8(group->shuffle + 16 * half);
    Wide sums = wide_of(0);
    for (int pair = 0; pair < pairs; pair++) {
        uint8x16_t bytes = vld1q_u8(row + group->offsets[half] + 2 * pair);
        sums = add_products(sums, vreinterpretq_s16_u8(vqtbl1q_u8(bytes, shuffle)),
                            (const int16_t *)(weights + 8 * pair + 4 * half));
    }
    return vpaddq_s32(sums.low, sums.high);
}

INLINE void resize_groups(const uint8_t *row, const Filter *filter, int pairs,
                          uint8_t *restrict out) {
    const FilterGroup *group = filter->groups;
    const uint32_t *weights = filter->group_weights;
    for (int x = 0, count = filter->count; x < count; x += 8, group++, weights += 8 * pairs)
        vst1_u8(out + x, to_bytes((Wide){resize_half(row, group, weights, 0, pairs),
                                         resize_half(row, group, weights, 1, pairs)}));
}

/* For strong reductions, where each output has a vector's worth of samples to itself. */
static void resize_singly(const uint8_t *row, const Filter *filter, uint8_t *restrict out) {
    const int16_t *weights = filter->weights;
    for (int x = 0; x < filter->count; x++, weights += filter->stride) {
        const uint8_t *first = row + filter->first[x];
        Wide sums = wide_of(0);
        for (int tap = 0; tap < filter->taps; tap += 8) {
            int16x8_t samples = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(first + tap)));
            sums = add_products(sums, samples, weights + tap);
        }
        int32_t sum = vaddvq_s32(sums.low + sums.high) + WEIGHT_HALF;
        out[x] = (uint8_t)clamp(sum >> WEIGHT_BITS, 0, 255);
    }
}

static void resize_row(const uint8_t *row, const Filter *filter, uint8_t *out) {
    if (!filter->groups)
        resize_singly(row, filter, out);
    else if (filter->taps <= 2)
        resize_groups(row, filter, 1, out);
    else if (filter->taps <= 4)
        resize_groups(row, filter, 2, out);
    else if (filter->taps <= 6)
        resize_groups(row, filter, 3, out);
    else
        resize_groups(row, filter, divide_up(filter->taps, 2), out);
}

void resize_rows_neon(const uint8_t *rows, ptrdiff_t stride, int count, const Filter *filter,
                      uint8_t *out, ptrdiff_t out_stride) {
    for (int y = 0; y < count; y++)
        resize_row(rows + y * stride, filter, out + y * out_stride);
}
#endif
