#include "output.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

static uint8_t *pixel_at(const Picture *picture, int x, int y) {
    return picture->data + y * picture->row_stride + x * picture->pixel_stride;
}

static Ramp ramp_of(const float *levels) {
    float guess = (float)(((double)levels[255] - levels[0]) / 255);
    /* The levels were rounded, so the factor that made them may be a neighbour of the guess. */
    static const int8_t steps[] = {0, 1, -1, 2, -2, 3, -3};
    for (size_t i = 0; i < sizeof steps; i++) {
        uint32_t bits;
        Ramp ramp = {.exact = true, .plus = levels[0]};
        memcpy(&bits, &guess, sizeof bits);
        bits += steps[i];
        memcpy(&ramp.times, &bits, sizeof bits);
        int wrong = 0;
        for (int byte = 0; byte < 256; byte++)
            wrong |= byte * ramp.times + ramp.plus != levels[byte];
        if (!wrong)
            return ramp;
    }
    return (Ramp){0};
}

void find_ramps(Output *output) {
    const Picture *picture = output->picture;
    if (picture->levels && picture->pixel_stride == sizeof(float))
        for (int c = 0; c < min(picture->channels, 3); c++)
            output->ramps[c] = ramp_of(picture->levels + 256 * c);
}

static void write_ramp(Ramp ramp, const uint8_t *values, uint8_t *restrict out, ptrdiff_t count) {
    ptrdiff_t x = 0;
#ifdef __SSE2__
    __m128i zero = _mm_setzero_si128();
    for (; (uintptr_t)out % sizeof(__m128) == 0 && x + 16 <= count; x += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(values + x));
        __m128i halves[2] = {_mm_unpacklo_epi8(bytes, zero), _mm_unpackhi_epi8(bytes, zero)};
        for (int i = 0; i < 4; i++) {
            __m128i four = i % 2 ? _mm_unpackhi_epi16(halves[i / 2], zero)
                                 : _mm_unpacklo_epi16(halves[i / 2], zero);
            _mm_stream_ps((float *)out + x + 4 * i, _mm_cvtepi32_ps(four) * ramp.times + ramp.plus);
        }
    }
    /* A plain store to a line that is being streamed would be slow. */
    for (; (uintptr_t)out % sizeof(__m128) == 0 && x + 4 <= count; x += 4)
        _mm_stream_ps((float *)out + x,
                      _mm_setr_ps(values[x], values[x + 1], values[x + 2], values[x + 3]) *
                              ramp.times +
                          ramp.plus);
#endif
    for (; x < count; x++) {
        float level = values[x] * ramp.times + ramp.plus;
        memcpy(out + x * sizeof level, &level, sizeof level);
    }
}

/* Writes one channel of `count` pixels. A `step` of 0 repeats one value. */
INLINE void write_channel(const Picture *picture, uint8_t *pixel, int channel,
                          const uint8_t *values, int step, ptrdiff_t count) {
    uint8_t *out = pixel + channel * picture->channel_stride;
    ptrdiff_t stride = picture->pixel_stride;
    if (picture->levels) {
        const float *levels = picture->levels + 256 * channel;
        ptrdiff_t x = 0;
#ifdef __SSE2__
        /* A batch of floats overflows the cache. These stores do not first read what they cover. */
        if (stride == sizeof(float) && step == 1 && (uintptr_t)out % sizeof(__m128) == 0)
            for (; x + 4 <= count; x += 4)
                _mm_stream_ps((float *)out + x,
                              _mm_setr_ps(levels[values[x]], levels[values[x + 1]],
                                          levels[values[x + 2]], levels[values[x + 3]]));
#endif
#pragma GCC unroll 4
        for (; x < count; x++)
            memcpy(out + x * stride, &levels[values[x * step]], sizeof(float));
    } else if (stride == 1 && step == 1) {
        memcpy(out, values, count);
    } else if (stride == 1) {
        memset(out, *values, count);
    } else {
        for (ptrdiff_t x = 0; x < count; x++)
            out[x * stride] = values[x * step];
    }
}

static void clear(const Picture *picture, int x, int y, int count) {
    for (int c = 0; count > 0 && c < picture->channels; c++)
        write_channel(picture, pixel_at(picture, x, y), c, (uint8_t[]){0}, 0, count);
}

void clear_margins(const Output *output) {
    const Picture *picture = output->picture;
    int left = (picture->width - output->width) / 2, right = left + output->width;
    int top = (picture->height - output->height) / 2, bottom = top + output->height;
    for (int y = 0; y < picture->height; y++) {
        if (y < top || y >= bottom) {
            clear(picture, 0, y, picture->width);
        } else {
            clear(picture, 0, y, left);
            clear(picture, right, y, picture->width - right);
        }
    }
}

static void write_rgba(const uint8_t *const rgb[3], uint8_t *restrict out, ptrdiff_t width) {
    const uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    for (ptrdiff_t x = 0; x < width; x++) {
        out[4 * x] = red[x];
        out[4 * x + 1] = green[x];
        out[4 * x + 2] = blue[x];
        out[4 * x + 3] = 255;
    }
}

void write_row(const Output *output, int y, const uint8_t *const rows[3]) {
    const Picture *picture = output->picture;
    int width = output->width, channels = picture->channels;
    uint8_t *pixel =
        pixel_at(picture, (picture->width - width) / 2, (picture->height - output->height) / 2 + y);
    const uint8_t *sources[3];
    for (int c = 0; c < 3; c++)
        sources[c] = rows[output->channels == 3 ? c : 0];
    if (channels == 1 && output->channels == 3) {
        output->routines->rgb_to_grey(rows, output->scratch, width);
        sources[0] = output->scratch;
    }

    bool packed =
        !picture->levels && picture->channel_stride == 1 && picture->pixel_stride == channels;
    if (packed && channels == 3) {
        output->routines->interleave(sources, pixel, width);
    } else if (packed && channels == 4) {
        write_rgba(sources, pixel, width);
    } else {
        for (int c = 0; c < min(channels, 3); c++) {
            if (output->ramps[c].exact)
                write_ramp(output->ramps[c], sources[c], pixel + c * picture->channel_stride,
                           width);
            else
                write_channel(picture, pixel, c, sources[c], 1, width);
        }
        if (channels == 4)
            write_channel(picture, pixel, 3, (uint8_t[]){255}, 0, width);
    }
}

void finish_rows(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}
