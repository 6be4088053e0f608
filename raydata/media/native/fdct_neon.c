#include "neon.h"

#ifdef HAVE_NEON
INLINE void transpose(const float32x4_t in[4], float32x4_t out[4]) {
    float32x4_t left[2] = {vzip1q_f32(in[0], in[2]), vzip1q_f32(in[1], in[3])};
    float32x4_t right[2] = {vzip2q_f32(in[0], in[2]), vzip2q_f32(in[1], in[3])};
    out[0] = vzip1q_f32(left[0], left[1]);
    out[1] = vzip2q_f32(left[0], left[1]);
    out[2] = vzip1q_f32(right[0], right[1]);
    out[3] = vzip2q_f32(right[0], right[1]);
}

INLINE int16x8_t quantise(float32x4_t top, float32x4_t bottom, const float *factors) {
    int32x4_t low = vcvtnq_s32_f32(top * vld1q_f32(factors));
    int32x4_t high = vcvtnq_s32_f32(bottom * vld1q_f32(factors + 4));
    return vuzp1q_s16(vreinterpretq_s16_s32(low), vreinterpretq_s16_s32(high));
}

/* A bit for each byte that is not zero, from columns to zigzag order. */
INLINE uint64_t zigzag_mask(uint8x16x4_t bytes) {
    static const uint8x16_t bits = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16_t parts[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        uint8x16_t places;
        memcpy(&places, ZIGZAG + 16 * i, 16);
        uint8x16_t zigzag = vqtbl4q_u8(bytes, (places & 7) << 3 | places >> 3);
        parts[i] = vtstq_u8(zigzag, zigzag) & bits;
    }
    uint8x16_t nibbles = vpaddq_u8(vpaddq_u8(parts[0], parts[1]), vpaddq_u8(parts[2], parts[3]));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(nibbles, nibbles)), 0);
}

uint64_t fdct_neon(const uint8_t *samples, ptrdiff_t stride, const float *factors,
                   int16_t *coefficients) {
    float32x4_t left[8], right[8], top[8], bottom[8];
    UNROLL
    for (int y = 0; y < 8; y++) {
        uint16x8_t row = vmovl_u8(vld1_u8(samples + y * stride));
        left[y] = vcvtq_f32_u32(vmovl_u16(vget_low_u16(row)));
        right[y] = vcvtq_f32_u32(vmovl_high_u16(row));
    }
    FDCT_PASS(float32x4_t, left);
    FDCT_PASS(float32x4_t, right);
    transpose(left, top);
    transpose(right, top + 4);
    transpose(left + 4, bottom);
    transpose(right + 4, bottom + 4);
    FDCT_PASS(float32x4_t, top);
    FDCT_PASS(float32x4_t, bottom);
    top[0] -= (float32x4_t){FDCT_DC_OFFSET, 0, 0, 0};

    uint8x16x4_t bytes;
    UNROLL
    for (int x = 0; x < 8; x += 2) {
        int16x8_t first = quantise(top[x], bottom[x], factors + 8 * x);
        int16x8_t second = quantise(top[x + 1], bottom[x + 1], factors + 8 * x + 8);
        vst1q_s16(coefficients + 8 * x, first);
        vst1q_s16(coefficients + 8 * x + 8, second);
        /* Saturation keeps them apart from zero. */
        bytes.val[x / 2] = vreinterpretq_u8_s8(vqmovn_high_s16(vqmovn_s16(first), second));
    }
    return zigzag_mask(bytes);
}
#endif
