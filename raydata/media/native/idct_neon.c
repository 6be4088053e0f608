#include "neon.h"

#ifdef HAVE_NEON
INLINE Wide add(Wide a, Wide b) {
    return (Wide){a.low + b.low, a.high + b.high};
}

INLINE Wide subtract(Wide a, Wide b) {
    return (Wide){a.low - b.low, a.high - b.high};
}

/* Eight transforms at once, from frequencies 0, 4, 2, 6, 1, 3, 5 and 7. No sum can overflow. */
INLINE void pass_8(const int16x8_t in[8], Wide out[8], int rounding) {
    Wide dc = add_product(wide_of(rounding), in[0], IDCT_ONE);
    Wide sum = add_product(dc, in[1], IDCT_ONE), difference = add_product(dc, in[1], -IDCT_ONE);
    Wide outer = add_product(product(in[2], IDCT_8_EVEN[0][0]), in[3], IDCT_8_EVEN[0][1]);
    Wide inner = add_product(product(in[2], IDCT_8_EVEN[1][0]), in[3], IDCT_8_EVEN[1][1]);
    Wide even[4] = {add(sum, outer), add(difference, inner), subtract(difference, inner),
                    subtract(sum, outer)};
    UNROLL
    for (int i = 0; i < 4; i++) {
        Wide odd = product(in[4], IDCT_8_ODD[i][0]);
        UNROLL
        for (int j = 1; j < 4; j++)
            odd = add_product(odd, in[4 + j], IDCT_8_ODD[i][j]);
        out[i] = add(even[i], odd);
        out[7 - i] = subtract(even[i], odd);
    }
}

/* Interleaves the first half of 64 values with the second. Doing so three times transposes them. */
INLINE void riffle_words(int16x8_t v[8]) {
    int16x8_t before[8] = {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]};
    UNROLL
    for (int i = 0; i < 4; i++) {
        v[2 * i] = vzip1q_s16(before[i], before[i + 4]);
        v[2 * i + 1] = vzip2q_s16(before[i], before[i + 4]);
    }
}

INLINE void riffle_bytes(uint8x16_t v[4]) {
    uint8x16_t before[4] = {v[0], v[1], v[2], v[3]};
    UNROLL
    for (int i = 0; i < 2; i++) {
        v[2 * i] = vzip1q_u8(before[i], before[i + 2]);
        v[2 * i + 1] = vzip2q_u8(before[i], before[i + 2]);
    }
}

INLINE int16x8_t descale_first(Wide sums) {
    return vqshrn_high_n_s32(vqshrn_n_s32(sums.low, IDCT_SHIFT_1), sums.high, IDCT_SHIFT_1);
}

/* One instruction shifts by 16 at most, so the sums' upper halves are taken first. */
INLINE uint8x8_t descale_second(Wide sums) {
    int16x8_t upper = vuzp2q_s16(vreinterpretq_s16_s32(sums.low), vreinterpretq_s16_s32(sums.high));
    return vqshrun_n_s16(upper, IDCT_SHIFT_2 - 16);
}

INLINE int16x8_t dequantise(const int16_t *coefficients, const int16_t *quantisers) {
    return vreinterpretq_s16_u16(vld1q_u16((const uint16_t *)coefficients) *
                                 vld1q_u16((const uint16_t *)quantisers));
}

void idct_8_neon(const int16_t *coefficients, const int16_t *quantisers, uint8_t *out,
                 ptrdiff_t stride) {
    int16x8_t v[8];
    Wide sums[8];
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        int16x8_t left = dequantise(coefficients + 8 * i, quantisers + 8 * i);
        int16x8_t right = dequantise(coefficients + 8 * i + 8, quantisers + 8 * i + 8);
        v[i] = vuzp1q_s16(left, right);
        v[i + 1] = vuzp2q_s16(left, right);
    }
    pass_8(v, sums, IDCT_ROUND_1);
    UNROLL
    for (int i = 0; i < 8; i++)
        v[i] = descale_first(sums[i]);
    UNROLL
    for (int i = 0; i < 3; i++)
        riffle_words(v);
    pass_8(v, sums, IDCT_ROUND_2);

    uint8x16_t bytes[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        bytes[i] = vcombine_u8(descale_second(sums[2 * i]), descale_second(sums[2 * i + 1]));
    UNROLL
    for (int i = 0; i < 3; i++)
        riffle_bytes(bytes);
    UNROLL
    for (int i = 0; i < 4; i++, out += 2 * stride) {
        vst1_u8(out, vget_low_u8(bytes[i]));
        vst1_u8(out + stride, vget_high_u8(bytes[i]));
    }
}

/* Four transforms at once, from frequencies 0 and 2 in pairs, and 1 and 3 in pairs.
 * `out` has samples 0 and 1, then 2 and 3. */
INLINE void pass_4(int16x8_t even_pairs, int16x8_t odd_pairs, Wide out[2], int rounding) {
    int16x8_t lower = vuzp1q_s16(even_pairs, odd_pairs), upper = vuzp2q_s16(even_pairs, odd_pairs);
    int32x4_t dc = vmlal_n_s16(vdupq_n_s32(rounding), vget_low_s16(lower), IDCT_ONE);
    int32x4_t bend = vmull_n_s16(vget_low_s16(upper), IDCT_4_EVEN), odd[2];
    UNROLL
    for (int i = 0; i < 2; i++)
        odd[i] =
            vmlal_high_n_s16(vmull_high_n_s16(lower, IDCT_4_ODD[i][0]), upper, IDCT_4_ODD[i][1]);
    out[0] = (Wide){dc + bend + odd[0], dc - bend + odd[1]};
    out[1] = (Wide){dc - bend - odd[1], dc + bend - odd[0]};
}

void idct_4_neon(const int16_t *coefficients, const int16_t *quantisers, uint8_t *out,
                 ptrdiff_t stride) {
    static const uint8x16_t transpose = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    Wide sums[2];
    pass_4(dequantise(coefficients, quantisers), dequantise(coefficients + 8, quantisers + 8), sums,
           IDCT_ROUND_1);
    /* The columns were in the order of the pairs, so moving 32-bit lanes transposes them. */
    int32x4_t top = vreinterpretq_s32_s16(descale_first(sums[0]));
    int32x4_t bottom = vreinterpretq_s32_s16(descale_first(sums[1]));
    pass_4(vreinterpretq_s16_s32(vuzp1q_s32(top, bottom)),
           vreinterpretq_s16_s32(vuzp2q_s32(top, bottom)), sums, IDCT_ROUND_2);
    uint8x16_t columns = vcombine_u8(descale_second(sums[0]), descale_second(sums[1]));
    uint32x4_t rows = vreinterpretq_u32_u8(vqtbl1q_u8(columns, transpose));
    UNROLL
    for (int y = 0; y < 4; y++)
        memcpy(out + y * stride, &(uint32_t){rows[y]}, 4);
}
#endif
