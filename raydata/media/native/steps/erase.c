/* The steps that fill a box. */
#include "canvas.h"

#define QUANTILE_BITS 12
#define QUANTILES (1 << QUANTILE_BITS)

/* Equally likely values of a normal distribution: the mean of each slice of it. */
static float quantiles[QUANTILES];

void init_noise(void) {
    double step = 1e-4, mass = 0, moment = 0, slice = 1.0 / QUANTILES;
    for (int i = 0, found = 0; found < QUANTILES / 2; i++) {
        double x = (i + 0.5) * step, more = 0.3989422804014327 * exponential(-x * x / 2) * step;
        mass += more;
        moment += more * x;
        if (mass < slice && x < 7)
            continue;
        mass -= slice;
        quantiles[2 * found] = (float)((moment - mass * x) / slice);
        quantiles[2 * found + 1] = -quantiles[2 * found];
        moment = mass * x;
        found++;
    }
}

void erase(Canvas *canvas, const Step *step) {
    const int32_t *box = step->n;
    apply_tables(canvas);
    for (int c = 0; c < canvas->planes.channels; c++)
        for (int y = box[1]; y < box[3]; y++)
            memset(row_at(&canvas->planes, c, y) + box[0], step->fill[c], box[2] - box[0]);
}

/* SplitMix64. */
INLINE uint64_t next_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

void erase_floats(const Picture *out, const Step *step) {
    int left = step->n[0], width = step->n[2] - left;
    ptrdiff_t stride = out->pixel_stride;
    uint64_t state = step->seed;
    for (int c = 0; c < out->channels; c++) {
        float mean = (float)step->v[c], deviation = (float)step->v[3 + c];
        for (int y = step->n[1]; y < step->n[3]; y++) {
            uint8_t *row =
                out->data + c * out->channel_stride + y * out->row_stride + left * stride;
            for (int x = 0; deviation == 0 && x < width; x++)
                memcpy(row + x * stride, &mean, sizeof mean);
            for (int x = 0; deviation != 0 && x < width; x += 5) {
                uint64_t bits = next_bits(&state);
                for (int i = 0; i < min(5, width - x); i++, bits >>= QUANTILE_BITS) {
                    float value = mean + deviation * quantiles[bits % QUANTILES];
                    memcpy(row + (x + i) * stride, &value, sizeof value);
                }
            }
        }
    }
}
