/* The NEON routines, and shorthands for their files. Every 64-bit ARM CPU can run them. */
#pragma once

#include "routines.h"

#if defined(__aarch64__) && defined(__ARM_NEON)
#define HAVE_NEON 1
#include <arm_neon.h>

InverseDct idct_8_neon, idct_4_neon;
ForwardDct fdct_neon;
UpsampleRow upsample_row_neon;
YccToRgb ycc_to_rgb_neon;
RgbToYcc rgb_to_ycc_neon;
Interleave interleave_neon;
Deinterleave deinterleave_neon;
RgbToGrey rgb_to_grey_neon;
BlendRows blend_rows_neon;
ResizeRows resize_rows_neon;

/* Before a short loop over vectors, which stay in registers only if it is unrolled. */
#define UNROLL _Pragma("GCC unroll 16")

/* Eight 32-bit sums. */
typedef struct {
    int32x4_t low, high;
} Wide;

INLINE Wide wide_of(int32_t value) {
    return (Wide){vdupq_n_s32(value), vdupq_n_s32(value)};
}

INLINE Wide product(int16x8_t values, int16_t weight) {
    return (Wide){vmull_n_s16(vget_low_s16(values), weight), vmull_high_n_s16(values, weight)};
}

INLINE Wide add_product(Wide sums, int16x8_t values, int16_t weight) {
    return (Wide){vmlal_n_s16(sums.low, vget_low_s16(values), weight),
                  vmlal_high_n_s16(sums.high, values, weight)};
}

/* The first or the second 8 bytes, as 16-bit numbers. */
INLINE int16x8_t widen(uint8x16_t bytes, bool high) {
    return vreinterpretq_s16_u16(high ? vmovl_high_u8(bytes) : vmovl_u8(vget_low_u8(bytes)));
}

/* The reverse, clipped to 0..255. */
INLINE uint8x16_t narrow(int16x8_t low, int16x8_t high) {
    return vqmovun_high_s16(vqmovun_s16(low), high);
}
#endif
