#include "neon.h"

#ifdef HAVE_NEON
/* Three times 8 near samples, plus the far ones. */
INLINE uint16x8_t between_rows(const uint8_t *near, const uint8_t *far) {
    return vmlal_u8(vmovl_u8(vld1_u8(far)), vld1_u8(near), vdup_n_u8(3));
}

void upsample_row_neon(const uint8_t *near, const uint8_t *far, uint8_t *out, int count,
                       int even_bias, int odd_bias) {
    uint16x8_t before = between_rows(near - 1, far - 1);
    for (ptrdiff_t x = 0; x < count; x += 8) {
        uint16x8_t next = between_rows(near + x + 7, far + x + 7);
        uint16x8_t centre = vextq_u16(before, next, 1), after = vextq_u16(before, next, 2);
        uint16x8_t even = vmlaq_n_u16(before + vdupq_n_u16(even_bias), centre, 3);
        uint16x8_t odd = vmlaq_n_u16(after + vdupq_n_u16(odd_bias), centre, 3);
        vst1q_u8(out + 2 * x, vreinterpretq_u8_u16(vsliq_n_u16(even >> 4, odd >> 4, 8)));
        before = next;
    }
}

/* `value` times a factor between 1 and 2 with 16 fractional bits. */
INLINE int16x8_t amplify(int16x8_t value, int factor) {
    return value + vqrdmulhq_n_s16(value, (int16_t)((factor - 65536 + 1) / 2));
}

void ycc_to_rgb_neon(const uint8_t *const ycc[3], uint8_t *const rgb[3], int width) {
    const uint8_t *luma = ycc[0], *blueness = ycc[1], *redness = ycc[2];
    uint8_t *out[3] = {rgb[0], rgb[1], rgb[2]};
    int16x8_t centre = vdupq_n_s16(128);
    for (ptrdiff_t x = 0; x < width; x += 16) {
        int16x8_t halves[3][2];
        UNROLL
        for (int high = 0; high < 2; high++) {
            int16x8_t y = widen(vld1q_u8(luma + x), high);
            int16x8_t cb = widen(vld1q_u8(blueness + x), high) - centre;
            int16x8_t cr = widen(vld1q_u8(redness + x), high) - centre;
            /* The green plus Cr: CR_TO_G itself does not fit in 16 bits. */
            Wide green = add_product(product(cb, CB_TO_G), cr, CR_TO_G + 65536);
            halves[0][high] = y + amplify(cr, CR_TO_R);
            halves[1][high] =
                y - cr + vrshrn_high_n_s32(vrshrn_n_s32(green.low, 16), green.high, 16);
            halves[2][high] = y + amplify(cb, CB_TO_B);
        }
        UNROLL
        for (int c = 0; c < 3; c++)
            vst1q_u8(out[c] + x, narrow(halves[c][0], halves[c][1]));
    }
}

/* A weighted sum of 16 pixels, rounded. The weights' upper bytes add up to 255 and their lower
 * bytes to 256, so that each kind has a sum that fits in 16 bits. */
INLINE uint8x16_t mix_bytes(const uint8x16_t rgb[3], int red, int green, int blue) {
    int weights[3] = {red, green, blue};
    uint16x8_t sums[2][2] = {0}; /* by the weights' byte, then by half */
    UNROLL
    for (int i = 0; i < 6; i++) {
        int byte = i / 3, c = i % 3;
        uint8x16_t weight = vdupq_n_u8((uint8_t)(weights[c] >> 8 * byte));
        sums[byte][0] = vmlal_u8(sums[byte][0], vget_low_u8(rgb[c]), vget_low_u8(weight));
        sums[byte][1] = vmlal_high_u8(sums[byte][1], rgb[c], weight);
    }
    return vrshrn_high_n_u16(vrshrn_n_u16(vsraq_n_u16(sums[1][0], sums[0][0], 8), 8),
                             vsraq_n_u16(sums[1][1], sums[0][1], 8), 8);
}

INLINE uint8x8_t mix_chroma(const uint16x8_t rgb[3], const int16_t weights[3]) {
    Wide sums = wide_of(CHROMA_ROUNDING);
    UNROLL
    for (int c = 0; c < 3; c++)
        sums = add_product(sums, vreinterpretq_s16_u16(rgb[c]), weights[c]);
    uint16x8_t upper =
        vuzp2q_u16(vreinterpretq_u16_s32(sums.low), vreinterpretq_u16_s32(sums.high));
    return vshrn_n_u16(upper, CHROMA_SHIFT - 16);
}

void rgb_to_ycc_neon(uint8_t *const upper[3], uint8_t *const lower[3], uint8_t *const luma[2],
                     uint8_t *const chroma[2], int width) {
    const uint8_t *in[2][3] = {{upper[0], upper[1], upper[2]}, {lower[0], lower[1], lower[2]}};
    uint8_t *out[4] = {luma[0], luma[1], chroma[0], chroma[1]};
    for (size_t x = 0; x < (size_t)width; x += 16) {
        uint16x8_t sums[3] = {0};
        UNROLL
        for (int row = 0; row < 2; row++) {
            uint8x16_t rgb[3];
            UNROLL
            for (int c = 0; c < 3; c++) {
                rgb[c] = vld1q_u8(in[row][c] + x);
                sums[c] = vpadalq_u8(sums[c], rgb[c]);
            }
            vst1q_u8(out[row] + x,
                     mix_bytes(rgb, 2 * RGB_TO_Y[0], 2 * RGB_TO_Y[1], 2 * RGB_TO_Y[2]));
        }
        vst1_u8(out[2] + x / 2, mix_chroma(sums, RGB_TO_CHROMA[0]));
        vst1_u8(out[3] + x / 2, mix_chroma(sums, RGB_TO_CHROMA[1]));
    }
}

void rgb_to_grey_neon(const uint8_t *const rgb[3], uint8_t *out, int width) {
    const uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    for (ptrdiff_t x = 0; x < width; x += 16) {
        uint8x16_t pixels[3] = {vld1q_u8(red + x), vld1q_u8(green + x), vld1q_u8(blue + x)};
        vst1q_u8(out + x, mix_bytes(pixels, 19595, 38470, 7471));
    }
}

void interleave_neon(const uint8_t *const rgb[3], uint8_t *out, int width) {
    const uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    ptrdiff_t x = 0;
    for (; x + 16 <= width; x += 16) {
        uint8x16x3_t pixels = {{vld1q_u8(red + x), vld1q_u8(green + x), vld1q_u8(blue + x)}};
        vst3q_u8(out + 3 * x, pixels);
    }
    if (x < width)
        interleave_c((const uint8_t *[]){red + x, green + x, blue + x}, out + 3 * x, width - x);
}

void deinterleave_neon(const uint8_t *pixels, int pixel_stride, uint8_t *const rgb[3], int width) {
    uint8_t *out[3] = {rgb[0], rgb[1], rgb[2]};
    ptrdiff_t x = 0;
    for (; pixel_stride == 3 && x + 16 <= width; x += 16) {
        uint8x16x3_t planes = vld3q_u8(pixels + 3 * x);
        UNROLL
        for (int c = 0; c < 3; c++)
            vst1q_u8(out[c] + x, planes.val[c]);
    }
    /* The last pixel may have no fourth byte. */
    for (; pixel_stride == 4 && x + 16 < width; x += 16) {
        uint8x16x4_t planes = vld4q_u8(pixels + 4 * x);
        UNROLL
        for (int c = 0; c < 3; c++)
            vst1q_u8(out[c] + x, planes.val[c]);
    }
    if (x < width)
        deinterleave_c(pixels + pixel_stride * x, pixel_stride,
                       (uint8_t *[]){out[0] + x, out[1] + x, out[2] + x}, width - x);
}
#endif
