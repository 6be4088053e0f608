#include "resize.h"

/* Filters are built for two outputs at once, and without branches, which would be mispredicted. */
typedef double Doubles __attribute__((vector_size(16)));
typedef int64_t Masks __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(8)));

INLINE Doubles only_if(Masks condition, Doubles values) {
    return (Doubles)(condition & (Masks)values);
}

/* The triangle, or Keys's cubic with a = -0.5. */
INLINE Doubles filter_height(Doubles distance, bool bicubic) {
    Doubles x = (Doubles)((Masks)distance & INT64_MAX);
    Masks near = (Masks)(x < 1);
    if (!bicubic)
        return only_if(near, 1 - x);
    Doubles inner = (1.5 * x - 2.5) * x * x + 1, outer = ((-0.5 * x + 2.5) * x - 4) * x + 2;
    return only_if(near, inner) + only_if((Masks)(x >= 1), only_if((Masks)(x < 2), outer));
}

/* The samples within `reach` of the centres from `first` to `last`, that the axis may use. */
INLINE void span(const Axis *axis, double first, double last, double reach, int *low, int *high) {
    int least = 0, most = axis->available;
    if (axis->cropped) {
        least = clamp((int)axis->start, 0, most - 1);
        most = clamp((int)axis->stop + ((int)axis->stop < axis->stop), least + 1, most);
    }
    *low = clamp((int)(first - reach + 0.5), least, most - 1);
    *high = clamp((int)(last + reach + 0.5), *low + 1, most);
}

void axis_span(Axis axis, int *low, int *high) {
    double scale = axis_scale(axis);
    double reach = (axis.bicubic ? 2 : 1) * (scale > 1 ? scale : 1);
    span(&axis, axis.start + 0.5 * scale, axis.start + (axis.count - 0.5) * scale, reach, low,
         high);
}

INLINE double centre_of(const Axis *axis, double scale, int output) {
    return axis->start + ((axis->reversed ? axis->count - 1 - output : output) + 0.5) * scale;
}

/* Sets the weights of all outputs, none of which has over `taps` samples. `heights` holds as many.
 */
INLINE void set_weights(const Filter *filter, const Axis *axis, double scale, int taps,
                        Doubles *heights, bool bicubic) {
    double step = 1 / (scale > 1 ? scale : 1);
    for (int i = 0; i < axis->count; i += 2) {
        int j = min(i + 1, axis->count - 1);
        Doubles origin = 0.5 - (Doubles){centre_of(axis, scale, i), centre_of(axis, scale, j)};
        Doubles x = {filter->first[i], filter->first[j]}, total = {0};
        Doubles high = x + (Doubles){filter->used[i], filter->used[j]};
        for (int tap = 0; tap < taps; tap++, x += 1)
            total += heights[tap] =
                only_if((Masks)(x < high), filter_height((x + origin) * step, bicubic));

        /* Rounding the running sum, not each weight, keeps the total exact. */
        Doubles factor = only_if((Masks)(total > 0), (1 << WEIGHT_BITS) / total), sum = {0};
        int16_t *weights[2] = {filter->weights + (size_t)i * filter->stride,
                               filter->weights + (size_t)j * filter->stride};
        Ints given = {0};
        for (int tap = 0; tap < taps; tap++) {
            sum += heights[tap];
            Doubles half = (Doubles)(((Masks)sum & INT64_MIN) | (Masks)(Doubles){0.5, 0.5});
            Ints rounded = __builtin_convertvector(sum * factor + half, Ints);
            weights[0][tap] = (int16_t)(rounded[0] - given[0]);
            weights[1][tap] = (int16_t)(rounded[1] - given[1]);
            given = rounded;
        }
        for (int k = 0; k < 2; k++)
            if (UNLIKELY(!given[k]))
                weights[k][0] = 1 << WEIGHT_BITS;
    }
}

bool build_filter(Filter *filter, Axis axis, Buffer *memory) {
    double scale = axis_scale(axis), reach = (axis.bicubic ? 2 : 1) * (scale > 1 ? scale : 1);
    size_t count = axis.count;
    int stride = round_up((int)(2 * reach) + 2, 8);
    Doubles *heights = reserve(memory, stride * sizeof *heights +
                                           count * (2 * sizeof(int) + stride * sizeof(int16_t)));
    if (!heights)
        return false;
    int *first = (int *)(heights + stride), *used = first + count, taps = 0;
    *filter = (Filter){
        .count = axis.count,
        .stride = stride,
        .first = first,
        .used = used,
        .weights = (int16_t *)(first + 2 * count),
    };
    memset(filter->weights, 0, count * stride * sizeof(int16_t));
    for (int i = 0; i < axis.count; i++) {
        double centre = centre_of(&axis, scale, i);
        int low, high;
        span(&axis, centre, centre, reach, &low, &high);
        first[i] = low;
        taps = max(taps, used[i] = high - low);
    }
    if (axis.bicubic)
        set_weights(filter, &axis, scale, taps, heights, true);
    else
        set_weights(filter, &axis, scale, taps, heights, false);

    int low = axis.available, high = 0, most = 0;
    for (size_t i = 0; i < count; i++) {
        while (UNLIKELY(filter->weights[i * stride + used[i] - 1] == 0))
            used[i]--;
        most = max(most, used[i]);
        low = min(low, first[i]);
        high = max(high, first[i] + used[i]);
    }
    int moved = 0;
    for (int i = 0; i < axis.count; i++)
        moved |= (first[i] -= low) ^ i;
    filter->low = low;
    filter->high = high;
    filter->taps = most;
    filter->copies = most == 1 && !moved;
    return true;
}

bool group_filter(Filter *filter, Buffer *memory) {
    size_t count = round_up(filter->count, 32) / 8, pairs = divide_up(filter->taps, 2);
    FilterGroup *groups = reserve(memory, count * (sizeof *groups + pairs * 8 * sizeof(uint32_t)));
    if (!groups)
        return false;
    uint32_t *weights = (uint32_t *)(groups + count);
    const int *first = filter->first;
    int last = filter->count - 1; /* it is repeated to fill the groups */
    /* The outputs' first samples rise or fall throughout, so those of a group's ends bound it. */
    bool narrow = true;
    for (int at = 0; at <= last; at += 8)
        narrow &= abs(first[min(at + 7, last)] - first[at]) <= 14;
    int together = narrow ? 8 : 4;
    for (size_t half = 0; half < 2 * count; half++) {
        FilterGroup *group = &groups[half / 2];
        int start = 4 * (int)half & -together;
        int one_end = first[min(start, last)], other_end = first[min(start + together - 1, last)];
        if (abs(other_end - one_end) > 14)
            return true;
        int offset = group->offsets[half % 2] = min(one_end, other_end);
        for (int i = 0; i < 4; i++) {
            int lane = half % 2 * 4 + i, output = min(4 * (int)half + i, last);
            /* Two neighbouring samples, each followed by a zero byte. */
            uint32_t places = 0x80018000 + 0x00010001 * (first[output] - offset);
            memcpy(&group->shuffle[4 * lane], &places, 4);
            const int16_t *own = filter->weights + (size_t)output * filter->stride;
            for (size_t pair = 0; pair < pairs; pair++)
                memcpy(&weights[(half / 2 * pairs + pair) * 8 + lane], own + 2 * pair, 4);
        }
    }
    filter->narrow = narrow;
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

static void resize_row_c(const uint8_t *row, const Filter *filter, uint8_t *out) {
    if (filter->taps <= 2)
        resize_row(row, filter, out, 2);
    else if (filter->taps <= 4)
        resize_row(row, filter, out, 4);
    else if (filter->taps <= 8)
        resize_row(row, filter, out, 8);
    else
        resize_row(row, filter, out, filter->taps);
}

void resize_rows_c(const uint8_t *rows, ptrdiff_t stride, int count, const Filter *filter,
                   uint8_t *out, ptrdiff_t out_stride) {
    for (int y = 0; y < count; y++)
        resize_row_c(rows + y * stride, filter, out + y * out_stride);
}
