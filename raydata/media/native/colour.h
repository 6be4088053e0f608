/* Rows from one colour space or layout to another. Decoding rounds exactly as libjpeg does.
 * Unless it says otherwise, a routine may read a row's padding, and write up to a multiple of 32.
 */
#pragma once

#include "common.h"

/* Doubles `count` chroma samples with a triangle filter. `near` weighs three times as much as
 * `far`, and both have a sample before and after. The biases round even and odd outputs. */
typedef void UpsampleRow(const uint8_t *near, const uint8_t *far, uint8_t *out, int count,
                         int even_bias, int odd_bias);
typedef void YccToRgb(const uint8_t *const ycc[3], uint8_t *const rgb[3], int width);
/* Two rows, of a width that is a multiple of 16, to two of luma and a half row of each chroma. */
typedef void RgbToYcc(uint8_t *const upper[3], uint8_t *const lower[3], uint8_t *const luma[2],
                      uint8_t *const chroma[2], int width);
/* Three planes to three bytes for each pixel. It writes nothing past the last one. */
typedef void Interleave(const uint8_t *const rgb[3], uint8_t *out, int width);
/* The reverse, from 3 or 4 bytes for each pixel. It reads nothing past the last blue byte. */
typedef void Deinterleave(const uint8_t *pixels, int pixel_stride, uint8_t *const rgb[3],
                          int width);
/* Pillow's conversion to mode L. */
typedef void RgbToGrey(const uint8_t *const rgb[3], uint8_t *out, int width);

UpsampleRow upsample_row_c, upsample_row_avx2;
YccToRgb ycc_to_rgb_c, ycc_to_rgb_avx2;
RgbToYcc rgb_to_ycc_c, rgb_to_ycc_avx2;
Interleave interleave_c, interleave_avx2;
Deinterleave deinterleave_c, deinterleave_avx2;
RgbToGrey rgb_to_grey_c, rgb_to_grey_avx2;

/* To RGB, with 16 fractional bits. */
enum { CR_TO_R = 91881, CB_TO_G = -22554, CR_TO_G = -46802, CB_TO_B = 116130 };
/* From RGB, with 15 fractional bits. */
static const int16_t RGB_TO_Y[3] = {9798, 19235, 3735};
static const int16_t RGB_TO_CHROMA[2][3] = {{-5529, -10855, 16384}, {16384, -13720, -2664}};
/* For the sum of four pixels. It is just under a half, so that no result reaches 256. */
#define CHROMA_SHIFT 17
#define CHROMA_ROUNDING ((128 << CHROMA_SHIFT) + (1 << (CHROMA_SHIFT - 1)) - 1)
