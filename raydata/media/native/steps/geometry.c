/* The steps that move pixels along rows and columns. */
#include "canvas.h"

/* So many rows are blended before their columns are resized. */
#define STRIP_ROWS 16

/* `from` may be any part of other planes. */
bool resize_planes(Canvas *canvas, Planes from, Axis columns, Axis rows) {
    const Routines *routines = canvas->workspace->routines;
    Buffer *buffers = canvas->workspace->buffers;
    Filter across, down;
    if (!build_filter(&across, columns, &buffers[BUFFER_COLUMN_FILTER]) ||
        !group_filter(&across, &buffers[BUFFER_COLUMN_GROUPS]) ||
        !build_filter(&down, rows, &buffers[BUFFER_ROW_FILTER]))
        return false;
    int width = across.high - across.low;
    size_t stride = round_up(width, 32),
           size = STRIP_ROWS * stride + round_up(across.stride, 64) + ROW_PADDING;
    uint8_t *strip =
        reserve_padded(canvas, BUFFER_STEP_SCRATCH, size + (down.taps + 1) * sizeof(uint8_t *));
    if (!strip || !renew_planes(canvas, columns.count, rows.count))
        return false;
    const uint8_t **taps = (const uint8_t **)(strip + size);
    const Planes *to = &canvas->planes;
    for (int c = 0; c < from.channels; c++) {
        for (int y = 0; y < rows.count; y++) {
            int used = down.used[y], line = y % STRIP_ROWS;
            uint8_t *blended = across.copies ? row_at(to, c, y) : strip + line * stride;
            for (int tap = 0; tap <= used; tap++)
                taps[tap] =
                    row_at(&from, c, down.low + down.first[y] + min(tap, used - 1)) + across.low;
            if (used == 1)
                memcpy(blended, taps[0], width);
            else
                routines->blend_rows(taps, down.weights + (size_t)y * down.stride, used, blended,
                                     width);
            if (!across.copies && (line == STRIP_ROWS - 1 || y == rows.count - 1))
                routines->resize_rows(strip, stride, line + 1, &across, row_at(to, c, y - line),
                                      to->stride);
        }
    }
    return true;
}

/* Which sample each output takes, with the rounding errors of the library that the step follows. */
static void nearest_places(Axis axis, const Step *step, int *places) {
    double whole = round_down(axis.start), scale = axis_scale(axis);
    double point = axis.start - whole + scale / 2;
    for (int i = 0; i < axis.count; i++, point += scale) {
        double place = step->mode == NEAREST_FLOOR ? axis.start - whole + i * (float)scale
                       : step->flavour == PILLOW   ? point
                                                   : axis.start - whole + (i + 0.5f) * (float)scale;
        places[i] = min((int)(whole + place), (int)-round_down(-axis.stop) - 1);
    }
}

static bool resize_nearest(Canvas *canvas, const Step *step, Axis columns, Axis rows) {
    Planes from = canvas->planes;
    int *xs =
        reserve_padded(canvas, BUFFER_STEP_SCRATCH, (columns.count + rows.count) * sizeof *xs);
    if (!xs || !renew_planes(canvas, columns.count, rows.count))
        return false;
    int *ys = xs + columns.count;
    nearest_places(columns, step, xs);
    nearest_places(rows, step, ys);
    for (int c = 0; c < from.channels; c++) {
        for (int y = 0; y < rows.count; y++) {
            const uint8_t *in = row_at(&from, c, ys[y]);
            uint8_t *restrict out = row_at(&canvas->planes, c, y);
            for (int x = 0; x < columns.count; x++)
                out[x] = in[xs[x]];
        }
    }
    return true;
}

Axis resize_axis(const Step *step, int down, int side) {
    bool whole = !has_box(step);
    return (Axis){
        .start = step->v[down],
        .stop = whole || step->v[2 + down] > side ? side : step->v[2 + down],
        .available = side,
        .count = step->n[down],
        .bicubic = step->mode == BICUBIC,
        .cropped = step->flag,
    };
}

bool resize(Canvas *canvas, const Step *step) {
    Axis columns = resize_axis(step, 0, canvas->planes.width);
    Axis rows = resize_axis(step, 1, canvas->planes.height);
    if (step->mode == NEAREST || step->mode == NEAREST_FLOOR)
        return resize_nearest(canvas, step, columns, rows);
    apply_tables(canvas);
    return resize_planes(canvas, canvas->planes, columns, rows);
}

bool crop(Canvas *canvas, const Step *step) {
    const int32_t *box = step->n;
    Planes from = canvas->planes, *to = &canvas->planes;
    if (!renew_planes(canvas, box[2] - box[0], box[3] - box[1]))
        return false;
    for (int c = 0; c < to->channels; c++)
        for (int y = 0; y < to->height; y++)
            memcpy(row_at(to, c, y), row_at(&from, c, box[1] + y) + box[0], to->width);
    return true;
}

bool flip(Canvas *canvas, const Step *step) {
    Planes from = canvas->planes, *to = &canvas->planes;
    if (!renew_planes(canvas, from.width, from.height))
        return false;
    for (int c = 0; c < to->channels; c++) {
        for (int y = 0; y < to->height; y++) {
            if (step->mode)
                memcpy(row_at(to, c, y), row_at(&from, c, to->height - 1 - y), to->width);
            else
                canvas->loops->reverse(row_at(&from, c, y), row_at(to, c, y), to->width);
        }
    }
    return true;
}

bool pad(Canvas *canvas, const Step *step) {
    int left = step->n[0], top = step->n[1], padding = step->mode;
    if (padding == CONSTANT)
        apply_tables(canvas);
    Planes from = canvas->planes, *to = &canvas->planes;
    if (!renew_planes(canvas, left + from.width + step->n[2], top + from.height + step->n[3]))
        return false;
    for (int c = 0; c < to->channels; c++) {
        if (padding == CONSTANT) {
            memset(to->data[c], step->fill[c], plane_size(to));
            for (int y = 0; y < from.height; y++)
                memcpy(row_at(to, c, top + y) + left, row_at(&from, c, y), from.width);
            continue;
        }
        for (int y = 0; y < to->height; y++) {
            const uint8_t *in = row_at(&from, c, padded_place(y - top, from.height, padding));
            uint8_t *out = row_at(to, c, y) + left;
            memcpy(out, in, from.width);
            for (int x = -left; x < 0; x++)
                out[x] = in[padded_place(x, from.width, padding)];
            for (int x = from.width; x < to->width - left; x++)
                out[x] = in[padded_place(x, from.width, padding)];
        }
    }
    return true;
}
