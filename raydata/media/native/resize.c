#include "resize.h"

INLINE double triangle(double distance) {
    double height = 1 - __builtin_fabs(distance);
    return height > 0 ? height : 0;
}

/* Sets one output's weights, and returns how many. Its first sample goes to `*first`. */
static int build_output(double centre, double radius, int available, int *first, int16_t *weights) {
    int low = clamp((int)(centre - radius + 0.5), 0, available - 1);
    int high = clamp((int)(centre + radius + 0.5), low + 1, available);
    double step = 1 / radius, origin = 0.5 - centre, total = 0;
    for (int x = low; x < high; x++)
        total += triangle((x + origin) * step);
    *first = low;
    if (total <= 0) {
        weights[0] = 1 << WEIGHT_BITS;
        return 1;
    }
    /* Rounding the running sum, not each weight, keeps the total exact. */
    double scale = (1 << WEIGHT_BITS) / total, sum = 0;
    int given = 0, used = 0;
    for (int x = low; x < high && given < 1 << WEIGHT_BITS; x++) {
        sum += triangle((x + origin) * step);
        int rounded = (int)(sum * scale + 0.5);
        if (rounded == 0)
            ++*first;
        else
            weights[used++] = (int16_t)(rounded - given);
        given = rounded;
    }
    return used;
}

/* Keys's cubic with a = -0.5. */
INLINE double cubic(double distance) {
    double x = __builtin_fabs(distance);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/* As `build_output`, for a filter that reaches twice as far. */
static int build_cubic_output(double centre, double radius, int available, int *first,
                              int16_t *weights) {
    int low = clamp((int)(centre - 2 * radius + 0.5), 0, available - 1);
    int high = clamp((int)(centre + 2 * radius + 0.5), low + 1, available);
    double step = 1 / radius, origin = 0.5 - centre, total = 0;
    for (int x = low; x < high; x++)
        total += cubic((x + origin) * step);
    *first = low;
    if (total <= 0) {
        weights[0] = 1 << WEIGHT_BITS;
        return 1;
    }
    double scale = (1 << WEIGHT_BITS) / total, sum = 0;
    int given = 0;
    for (int x = low; x < high; x++) {
        sum += cubic((x + origin) * step);
        int rounded = (int)(sum * scale + (sum < 0 ? -0.5 : 0.5));
        weights[x - low] = (int16_t)(rounded - given);
        given = rounded;
    }
    return high - low;
}

void axis_span(Axis axis, int *low, int *high) {
    double scale = axis_scale(axis);
    double reach = (axis.bicubic ? 2 : 1) * (scale > 1 ? scale : 1);
    double first = axis.start + 0.5 * scale, last = axis.start + (axis.count - 0.5) * scale;
    *low = clamp((int)(first - reach + 0.5), 0, axis.available - 1);
    *high = clamp((int)(last + reach + 0.5), *low + 1, axis.available);
}

bool build_filter(Filter *filter, Axis axis, Buffer *memory) {
    double scale = axis_scale(axis), radius = scale > 1 ? scale : 1;
    size_t count = axis.count;
    int stride = round_up((int)((axis.bicubic ? 4 : 2) * radius) + 2, 8);
    int *first = reserve(memory, count * (2 * sizeof(int) + stride * sizeof(int16_t)));
    if (!first)
        return false;
    *filter = (Filter){
        .count = axis.count,
        .low = axis.available,
        .stride = stride,
        .first = first,
        .used = first + count,
        .weights = (int16_t *)(first + 2 * count),
    };
    memset(filter->weights, 0, count * stride * sizeof(int16_t));
    for (size_t i = 0; i < count; i++) {
        double centre = axis.start + ((int)(axis.reversed ? count - 1 - i : i) + 0.5) * scale;
        int16_t *weights = filter->weights + i * stride;
        int used = axis.bicubic
                       ? build_cubic_output(centre, radius, axis.available, &first[i], weights)
                       : build_output(centre, radius, axis.available, &first[i], weights);
        filter->used[i] = used;
        filter->taps = max(filter->taps, used);
        filter->low = min(filter->low, first[i]);
        filter->high = max(filter->high, first[i] + used);
    }
    filter->copies = filter->taps == 1;
    for (int i = 0; i < axis.count; i++) {
        first[i] -= filter->low;
        filter->copies &= first[i] == i;
    }
    return true;
}

bool group_filter(Filter *filter, Buffer *memory) {
    size_t count = round_up(filter->count, 32) / 8, pairs = divide_up(filter->taps, 2);
    FilterGroup *groups = reserve(memory, count * (sizeof *groups + pairs * 8 * sizeof(uint32_t)));
    if (!groups)
        return false;
    uint32_t *weights = (uint32_t *)(groups + count);
    for (size_t half = 0; half < 2 * count; half++) {
        FilterGroup *group = &groups[half / 2];
        int outputs[4], offset = filter->high;
        for (int i = 0; i < 4; i++) { /* the last output is repeated to fill the groups */
            outputs[i] = min(4 * (int)half + i, filter->count - 1);
            offset = min(offset, filter->first[outputs[i]]);
        }
        group->offsets[half % 2] = offset;
        for (int i = 0; i < 4; i++) {
            int lane = half % 2 * 4 + i, at = filter->first[outputs[i]] - offset;
            if (at > 14)
                return true;
            /* Two neighbouring samples, each followed by a zero byte. */
            memcpy(&group->shuffle[4 * lane], (uint8_t[]){at, 0x80, at + 1, 0x80}, 4);
            const int16_t *own = filter->weights + (size_t)outputs[i] * filter->stride;
            for (size_t pair = 0; pair < pairs; pair++)
                memcpy(&weights[(half / 2 * pairs + pair) * 8 + lane], own + 2 * pair, 4);
        }
    }
    filter->groups = groups;
    filter->group_weights = weights;
    return true;
}

/* A bicubic sum may overshoot. */
INLINE uint8_t to_byte(int32_t sum) {
    return (uint8_t)clamp(sum >> WEIGHT_BITS, 0, 255);
}

INLINE void blend_rows(const uint8_t *const *rows, const int16_t *weights, int taps,
                       uint8_t *restrict out, int width) {
    for (int x = 0; x < round_up(width, 16); x++) {
        int32_t sum = WEIGHT_HALF;
        for (int tap = 0; tap < taps; tap++)
            sum += rows[tap][x] * weights[tap];
        out[x] = to_byte(sum);
    }
}

static void blend_many_rows(const uint8_t *const *rows, const int16_t *weights, int taps,
                            uint8_t *restrict out, int width) {
    for (ptrdiff_t x = 0; x < width; x += 64) {
        int32_t sums[64] = {0};
        for (int tap = 0; tap < taps; tap += 2) {
            const uint8_t *upper = rows[tap] + x, *lower = rows[tap + 1] + x;
            for (int i = 0; i < 64; i++)
                sums[i] += upper[i] * weights[tap] + lower[i] * weights[tap + 1];
        }
        for (int i = 0; i < 64; i++)
            out[x + i] = to_byte(sums[i] + WEIGHT_HALF);
    }
}

void blend_rows_c(const uint8_t *const *rows, const int16_t *weights, int taps,
                  uint8_t *restrict out, int width) {
    /* With a constant number of taps, the compiler unrolls the sum. */
    if (taps <= 2)
        blend_rows(rows, weights, 2, out, width);
    else if (taps <= 4)
        blend_rows(rows, weights, 4, out, width);
    else
        blend_many_rows(rows, weights, taps, out, width);
}

INLINE void resize_row(const uint8_t *row, const Filter *filter, uint8_t *restrict out, int taps) {
    const int16_t *weights = filter->weights;
    for (int x = 0; x < filter->count; x++, weights += filter->stride) {
        const uint8_t *samples = row + filter->first[x];
        int32_t sum = WEIGHT_HALF;
        for (int tap = 0; tap < taps; tap++)
            sum += samples[tap] * weights[tap];
        out[x] = to_byte(sum);
    }
}

void resize_row_c(const uint8_t *row, const Filter *filter, uint8_t *out) {
    if (filter->taps <= 2)
        resize_row(row, filter, out, 2);
    else if (filter->taps <= 4)
        resize_row(row, filter, out, 4);
    else if (filter->taps <= 8)
        resize_row(row, filter, out, 8);
    else
        resize_row(row, filter, out, filter->taps);
}
