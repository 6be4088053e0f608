/* The loops that are plain C for every CPU. A file defines LOOP, with its target, and includes
 * this. Their 16-bit types let the compiler use 16-bit lanes. */
#pragma once

#include "loops.h"

INLINE int16_t min_16(int16_t a, int16_t b) {
    return a < b ? a : b;
}

INLINE int16_t max_16(int16_t a, int16_t b) {
    return a > b ? a : b;
}

INLINE uint8_t min_8(uint8_t a, uint8_t b) {
    return a < b ? a : b;
}

INLINE uint8_t max_8(uint8_t a, uint8_t b) {
    return a > b ? a : b;
}

LOOP void mix(uint8_t *restrict values, const uint8_t *restrict others, Mix by, size_t count) {
    int16_t scale = (int16_t)(4 << by.shift), weight = by.weight, rounding = by.rounding;
    for (size_t i = 0; i < whole_vectors(count); i++) {
        int16_t distance = (int16_t)((int16_t)(values[i] - others[i]) * scale);
        int16_t halves = (int16_t)((distance * weight) >> 16);
        values[i] = clip((int16_t)(values[i] + (int16_t)((int16_t)(halves + rounding) >> 1)));
    }
}

/* The mean of 3 by 3 values, of which the middle one counts five times. */
LOOP void smooth(const uint8_t *restrict in, ptrdiff_t stride, uint8_t *restrict out,
                 size_t count) {
    const uint8_t *above = in - stride - 1, *row = in - 1, *below = in + stride - 1;
    for (size_t i = 0; i < whole_vectors(count); i++) {
        uint16_t sum = above[i] + above[i + 1] + above[i + 2] + row[i] + 5 * row[i + 1] +
                       row[i + 2] + below[i] + below[i + 1] + below[i + 2] + 6;
        out[i] = (uint8_t)(sum / 13);
    }
}

/* The hue in sixths of a turn, times the range of the channels: from -1 to 5 times that. */
INLINE int16_t scaled_hue(int16_t r, int16_t g, int16_t b, int16_t highest, int16_t range) {
    int16_t if_red = g - b, if_green = b - r + 2 * range, if_blue = r - g + 4 * range;
    return r == highest ? if_red : g == highest ? if_green : if_blue;
}

/* How far a channel is above the lowest, given how far the hue is from the channel's own. */
INLINE int16_t rise(int16_t distance, int16_t range) {
    int16_t near = 2 * range - max_16(distance, (int16_t)-distance);
    return min_16(max_16(near, 0), range);
}

/* A shift keeps the highest and the lowest channel, so it needs no division. It works in sixteenths
 * of a level. torchvision multiplies by 255.999 and rounds down. */
LOOP void hue(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, double turns,
              bool rounded, size_t count) {
    uint16_t shift = (uint16_t)(int)((turns < 0 ? turns + 1 : turns) * 49152 + 0.5);
    int16_t rounding = rounded ? 8 : 0, stretch = rounded ? 0 : -1;
    for (size_t i = 0; i < whole_vectors(count); i++) {
        uint8_t high = max_8(max_8(red[i], green[i]), blue[i]);
        uint8_t low = min_8(min_8(red[i], green[i]), blue[i]);
        int16_t levels = high - low, range = 16 * levels;
        uint16_t turn = 6 * range, wide = levels << 8;
        uint16_t angle = 16 * scaled_hue(red[i], green[i], blue[i], high, levels);
        angle += (uint16_t)((uint16_t)(((uint32_t)wide * shift) >> 16) + 1) >> 1;
        uint16_t above = angle + turn, below = angle - turn;
        angle = angle < above ? angle : above;
        angle = angle < below ? angle : below;
        int16_t base = 16 * low;
        int16_t r = base + range - rise((int16_t)(angle - 3 * range), range);
        int16_t g = base + rise((int16_t)(angle - 2 * range), range);
        int16_t b = base + rise((int16_t)(angle - 4 * range), range);
        red[i] = (uint8_t)((int16_t)(r + rounding + (stretch & (r >> 8))) >> 4);
        green[i] = (uint8_t)((int16_t)(g + rounding + (stretch & (g >> 8))) >> 4);
        blue[i] = (uint8_t)((int16_t)(b + rounding + (stretch & (b >> 8))) >> 4);
    }
}

/* Pillow rounds hue and saturation down to bytes on the way. */
LOOP void pillow_hue(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue,
                     int shift, size_t count) {
    for (size_t i = 0; i < whole_vectors(count); i++) {
        uint8_t high = max_8(max_8(red[i], green[i]), blue[i]);
        int16_t range = high - min_8(min_8(red[i], green[i]), blue[i]);
        int16_t angle = scaled_hue(red[i], green[i], blue[i], high, range);
        angle += angle < 0 ? 6 * range : 0;
        int16_t byte = (int16_t)(int)(angle * 42.5f / max_16(range, 1));
        uint16_t saturation = (uint16_t)(int)(range * 255.0f / max_8(high, 1));
        /* A sixth of a turn is now 85, and `depth` is the new range, times 255. */
        angle = 2 * ((byte + shift) & 255);
        uint16_t depth = saturation * high;
        uint16_t falls[3] = {rise(angle - 255, 85), 85 - rise(angle - 170, 85),
                             85 - rise(angle - 340, 85)};
        uint8_t out[3];
        for (int c = 0; c < 3; c++) {
            uint16_t share = falls[c] * 771;
            uint16_t fall = (uint16_t)(((uint32_t)depth * share) >> 16) + 128;
            out[c] = high - (uint8_t)((uint16_t)(fall + (fall >> 8)) >> 8);
        }
        red[i] = out[0];
        green[i] = out[1];
        blue[i] = out[2];
    }
}

LOOP void widen(const uint8_t *restrict in, uint16_t *restrict out, size_t count) {
    for (size_t i = 0; i < whole_vectors(count); i++)
        out[i] = in[i] << 7;
}

LOOP void narrow(const uint16_t *restrict in, uint8_t *restrict out, size_t count) {
    for (size_t i = 0; i < whole_vectors(count); i++)
        out[i] = clip((int16_t)((uint16_t)(in[i] + 64) >> 7));
}

/* The fourth byte is 255. */
LOOP void pack(uint8_t *const rgb[3], uint32_t *restrict out, size_t count) {
    const uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    uint8_t *bytes = (uint8_t *)out;
    for (size_t i = 0; i < whole_vectors(count); i++) {
        bytes[4 * i] = red[i];
        bytes[4 * i + 1] = green[i];
        bytes[4 * i + 2] = blue[i];
        bytes[4 * i + 3] = 255;
    }
}

LOOP void locate(double start, double step, int side, int32_t *restrict out, int count) {
    double unit = 1 << POINT_BITS, first = (start + BORDER) * unit, next = step * unit;
    double low = (BORDER - 1.5) * unit, high = (BORDER + side + 1.5) * unit;
    double last = first + (round_up(count, 32) - 1) * next;
    if (__builtin_fabs(first) < 2e9 && __builtin_fabs(last) < 2e9) {
        int32_t lowest = (int32_t)low, highest = (int32_t)high;
        for (int i = 0; i < round_up(count, 32); i++)
            out[i] = clamp((int32_t)(first + i * next), lowest, highest);
        return;
    }
    for (int i = 0; i < round_up(count, 32); i++) {
        double point = first + i * next;
        out[i] = (int32_t)(point < low ? low : point > high ? high : point);
    }
}

/* A shear puts many points on the line between two pixels, where rounding errors decide. So these
 * are torch's operations, in its order. Adding 2^23 and half of it rounds a half to even. */
LOOP void locate_on_grid(Grid grid, int y, int32_t *restrict out, int count) {
    float row = (y - grid.middle_y) * grid.down;
    int32_t side = (int32_t)(2 * grid.half);
    for (int x = 0; x < round_up(count, 32); x++) {
        float unit = (x - grid.middle_x) * grid.across + row + grid.shift;
        float rounded = (unit + 1) * grid.half - 0.5f + 0x1.8p23f;
        int32_t bits;
        memcpy(&bits, &rounded, sizeof bits);
        out[x] = (clamp(bits, 0x4B400000 - 1, 0x4B400000 + side) - 0x4B400000 + BORDER)
                 << POINT_BITS;
    }
}

LOOP uint32_t sum(const uint8_t *values, size_t count) {
    uint32_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += values[i];
    return total;
}

LOOP void extremes(const uint8_t *values, size_t count, uint8_t *lowest, uint8_t *highest) {
    uint8_t low = *lowest, high = *highest;
    for (size_t i = 0; i < count; i++) {
        low = min_8(low, values[i]);
        high = max_8(high, values[i]);
    }
    *lowest = low;
    *highest = high;
}

LOOP void reverse(const uint8_t *restrict in, uint8_t *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = in[count - 1 - i];
}

/* A table of the loops above, and of those that the including file defines. */
#define LOOPS(label)                                                                               \
    {                                                                                              \
        .name = label, .look_up = look_up, .luma = luma, .convolve = convolve,                     \
        .interpolate = interpolate, .mix = mix, .smooth = smooth, .hue = hue,                      \
        .pillow_hue = pillow_hue, .widen = widen, .narrow = narrow, .pack = pack,                  \
        .locate = locate, .locate_on_grid = locate_on_grid, .sum = sum, .extremes = extremes,      \
        .reverse = reverse,                                                                        \
    }
