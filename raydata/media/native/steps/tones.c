/* The steps that change each pixel by itself. Their tables repeat the libraries' rounding errors,
 * since a later step may magnify a difference of one level. */
#include "canvas.h"

/* So many pixels are made grey at a time, to stay in the cache. */
#define RUN 2048

static Luma luma_for(const Step *step) {
    return (Luma){step->flavour == PILLOW ? 19595 : 19589, step->flavour == TENSOR ? 0 : 1 << 15};
}

void apply_tables(Canvas *canvas) {
    const Planes *planes = &canvas->planes;
    for (int c = 0; canvas->has_tables && c < planes->channels; c++)
        canvas->loops->look_up(planes->data[c], canvas->tables[c], plane_size(planes));
    canvas->has_tables = false;
}

static void begin_tables(Canvas *canvas) {
    for (int c = 0; !canvas->has_tables && c < 3; c++)
        for (int level = 0; level < 256; level++)
            canvas->tables[c][level] = level;
    canvas->has_tables = true;
}

static void join_table(Canvas *canvas, int channel, const uint8_t table[256]) {
    begin_tables(canvas);
    canvas->loops->look_up(canvas->tables[channel], table, 256);
}

/* The pixels as runs of neighbouring bytes: one, unless the rows have gaps between them. */
static int count_runs(const Planes *planes, size_t *length) {
    bool joined = planes->stride == planes->width;
    *length = joined ? plane_size(planes) : (size_t)planes->width;
    return joined ? 1 : planes->height;
}

static void grey_run(const Canvas *canvas, const Step *step, size_t start, size_t count,
                     uint8_t *out) {
    uint8_t *const *data = canvas->planes.data;
    uint8_t *rgb[3] = {data[0] + start, data[1] + start, data[2] + start};
    canvas->loops->luma(rgb, luma_for(step), out, count);
}

static double mean_grey(Canvas *canvas, const Step *step) {
    const Planes *planes = &canvas->planes;
    uint8_t grey[RUN] ALIGNED;
    uint64_t total = 0;
    size_t length;
    apply_tables(canvas);
    for (int y = 0, runs = count_runs(planes, &length); y < runs; y++) {
        for (size_t x = 0; x < length; x += RUN) {
            size_t start = y * planes->stride + x, count = length - x < RUN ? length - x : RUN;
            if (planes->channels == 3)
                grey_run(canvas, step, start, count, grey);
            total +=
                canvas->loops->sum(planes->channels == 3 ? grey : planes->data[0] + start, count);
        }
    }
    return (double)total / ((double)planes->width * planes->height);
}

/* `value` is within the range of an int. */
INLINE uint8_t to_level(float value) {
    return (uint8_t)clamp((int)value, 0, 255);
}

/* Moves each level away from `mean`. */
static void scale_levels(const Step *step, double mean, uint8_t *restrict table) {
    float factor = (float)step->v[0];
    if (step->flavour == PILLOW) {
        int middle = (int)(mean + 0.5);
        for (int level = 0; level < 256; level++)
            table[level] = to_level(middle + factor * (level - middle));
        return;
    }
    double offset = (double)(float)mean * (float)(1 - step->v[0]) + (step->flavour == FLOAT) * 0.5;
    for (int level = 0; level < 256; level++)
        table[level] = to_level((float)(level * factor + offset));
}

void map_levels(Canvas *canvas, const Step *step) {
    uint8_t table[256];
    int kind = step->kind, amount = step->n[0], limit = step->n[1], bits = step->mode;
    if (kind == BRIGHTNESS || kind == CONTRAST) {
        scale_levels(step, kind == CONTRAST ? mean_grey(canvas, step) : 0, table);
    } else if (kind == SOLARISE_ADD) {
        for (int level = 0; level < 256; level++)
            table[level] = level < limit ? clamp(level + amount, 0, 255) : level;
    } else if (kind == POSTERISE) {
        for (int level = 0; level < 256; level++)
            table[level] = level & 0xFF00 >> bits;
    } else {
        int threshold = kind == SOLARISE ? (int)-round_down(-step->v[0]) : 0;
        for (int level = 0; level < 256; level++)
            table[level] = level < threshold ? level : 255 - level;
    }
    for (int c = 0; c < canvas->planes.channels; c++)
        join_table(canvas, c, table);
}

/* The counts of the levels that the tables will give. */
static void count_levels(Canvas *canvas, int channel, int counts[256]) {
    int parts[4][256] = {0}; /* so that a run of one level does not wait on one counter */
    size_t length;
    for (int y = 0, runs = count_runs(&canvas->planes, &length); y < runs; y++) {
        const uint8_t *row = row_at(&canvas->planes, channel, y);
        size_t x = 0;
        for (; x + 4 <= length; x += 4)
            for (int i = 0; i < 4; i++)
                parts[i][row[x + i]]++;
        for (; x < length; x++)
            parts[0][row[x]]++;
    }
    begin_tables(canvas);
    memset(counts, 0, 256 * sizeof *counts);
    for (int level = 0; level < 256; level++)
        for (int i = 0; i < 4; i++)
            counts[canvas->tables[channel][level]] += parts[i][level];
}

/* A level's share of the range is its share of the pixels that are below the highest level. */
void equalise(Canvas *canvas) {
    for (int c = 0; c < canvas->planes.channels; c++) {
        int counts[256], highest = 255;
        count_levels(canvas, c, counts);
        while (!counts[highest])
            highest--;
        int share = (canvas->planes.width * canvas->planes.height - counts[highest]) / 255;
        if (!share)
            continue;
        uint8_t table[256];
        for (int level = 0, below = share / 2; level < 256; below += counts[level++])
            table[level] = min(below / share, 255);
        join_table(canvas, c, table);
    }
}

void autocontrast(Canvas *canvas, const Step *step) {
    apply_tables(canvas);
    for (int c = 0; c < canvas->planes.channels; c++) {
        uint8_t low = 255, high = 0, table[256];
        size_t length;
        for (int y = 0, runs = count_runs(&canvas->planes, &length); y < runs; y++)
            canvas->loops->extremes(row_at(&canvas->planes, c, y), length, &low, &high);
        if (low == high)
            continue;
        double scale = 255.0 / (high - low);
        float range = (high - low) * (float)(1.0 / 255), rounding = (step->flavour == FLOAT) * 0.5f;
        for (int level = 0; level < 256; level++)
            table[level] = step->flavour == PILLOW
                               ? clamp((int)(level * scale - low * scale), 0, 255)
                               : to_level((level - low) / range + rounding);
        join_table(canvas, c, table);
    }
}

void make_grey(Canvas *canvas, const Step *step) {
    Planes *planes = &canvas->planes;
    size_t size = plane_size(planes);
    uint8_t grey[RUN] ALIGNED;
    apply_tables(canvas);
    for (size_t x = 0; x < size; x += RUN) {
        size_t count = size - x < RUN ? size - x : RUN;
        if (planes->channels == 3)
            grey_run(canvas, step, x, count, grey);
        else
            memcpy(grey, planes->data[0] + x, count);
        for (int c = 0; c < step->mode; c++)
            memcpy(planes->data[c] + x, grey, count);
    }
    planes->channels = step->mode;
}

Mix mix_for(const Step *step) {
    double weight = (step->v[0] - 1) * 32768;
    int16_t shift = 0;
    for (; __builtin_fabs(weight) > 32767; weight /= 2)
        shift++;
    return (Mix){(int16_t)round_down(weight + 0.5), shift, step->flavour == FLOAT};
}

void saturate(Canvas *canvas, const Step *step) {
    const Planes *planes = &canvas->planes;
    size_t size = planes->channels == 3 ? plane_size(planes) : 0;
    uint8_t grey[RUN] ALIGNED;
    Mix mix = mix_for(step);
    apply_tables(canvas);
    for (size_t x = 0; x < size; x += RUN) {
        size_t count = size - x < RUN ? size - x : RUN;
        grey_run(canvas, step, x, count, grey);
        for (int c = 0; c < 3; c++)
            canvas->loops->mix(planes->data[c] + x, grey, mix, count);
    }
}

void shift_hue(Canvas *canvas, const Step *step) {
    uint8_t *const *rgb = canvas->planes.data;
    size_t size = plane_size(&canvas->planes);
    if (canvas->planes.channels == 1)
        return;
    apply_tables(canvas);
    if (step->flavour == PILLOW)
        canvas->loops->pillow_hue(rgb[0], rgb[1], rgb[2], (int)(step->v[0] * 255), size);
    else
        canvas->loops->hue(rgb[0], rgb[1], rgb[2], step->v[0], step->flavour == FLOAT, size);
}
