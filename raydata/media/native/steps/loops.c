#define LOOP static
#include "loops_shared.h"

#ifdef __aarch64__
#include <arm_neon.h>

static void look_up(uint8_t *values, const uint8_t table[256], size_t count) {
    uint8x16x4_t quarters[4];
    for (int i = 0; i < 4; i++)
        quarters[i] = vld1q_u8_x4(table + 64 * i);
    for (size_t i = 0; i < whole_vectors(count); i += 16) {
        uint8x16_t places = vld1q_u8(values + i), found = vqtbl4q_u8(quarters[0], places);
        for (int quarter = 1; quarter < 4; quarter++)
            found =
                vqtbx4q_u8(found, quarters[quarter], veorq_u8(places, vdupq_n_u8(64 * quarter)));
        vst1q_u8(values + i, found);
    }
}
#else
static void look_up(uint8_t *restrict values, const uint8_t table[256], size_t count) {
    for (size_t i = 0; i < whole_vectors(count); i++)
        values[i] = table[values[i]];
}
#endif

static void luma(uint8_t *const rgb[3], Luma weights, uint8_t *restrict out, size_t count) {
    const uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    uint16_t weight = (uint16_t)weights.red;
    for (size_t i = 0; i < whole_vectors(count); i++)
        out[i] =
            (weight * red[i] + LUMA_GREEN * green[i] + LUMA_BLUE * blue[i] + weights.rounding) >>
            16;
}

static void convolve(const uint16_t *in, ptrdiff_t step, const Taps *taps, uint16_t *restrict out,
                     size_t count) {
    for (size_t x = 0; x < count; x += 64) {
        uint16_t sums[64] = {0};
        for (int tap = 0; tap <= taps->radius; tap++) {
            const uint16_t *before = in + x - tap * step, *after = in + x + tap * step;
            uint16_t weight = taps->weights[tap];
            for (int i = 0; i < 64; i++)
                sums[i] += ((uint32_t)(uint16_t)(before[i] + after[i]) * weight) >> 16;
        }
        for (int i = 0; i < 64; i++)
            out[x + i] = (sums[i] + taps->bias) & taps->mask;
    }
}

INLINE void interpolate_with(const Texture *texture, int taps, const int32_t *xs, const int32_t *ys,
                             uint32_t *restrict out, int count) {
    for (int i = 0; i < count; i++) {
        const int16_t *across = texture->weights[xs[i] & 255],
                      *down = texture->weights[ys[i] & 255];
        const uint32_t *first =
            texture->pixels + (ys[i] >> POINT_BITS) * texture->stride + (xs[i] >> POINT_BITS);
        int32_t sums[4] = {0};
        for (int y = 0; y < taps; y++) {
            const uint8_t *bytes = (const uint8_t *)(first + y * texture->stride);
            int32_t row[4] = {0};
            for (int x = 0; x < taps; x++) {
                VECTORISE
                for (int c = 0; c < 4; c++)
                    row[c] += bytes[4 * x + c] * across[x];
            }
            VECTORISE
            for (int c = 0; c < 4; c++)
                sums[c] += (row[c] >> 8) * down[y];
        }
        for (int c = 0; c < 4; c++)
            ((uint8_t *)&out[i])[c] = clamp((sums[c] + texture->rounding) >> 20, 0, 255);
    }
}

static void interpolate(const Texture *texture, const int32_t *xs, const int32_t *ys, uint32_t *out,
                        int count) {
    if (texture->taps == 2)
        interpolate_with(texture, 2, xs, ys, out, count);
    else
        interpolate_with(texture, 4, xs, ys, out, count);
}

const Loops PORTABLE_LOOPS = LOOPS("portable");
