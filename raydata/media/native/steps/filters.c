/* The steps that mix each pixel with its neighbours. */
#include "canvas.h"

/* The outermost pixels stay as they are. */
bool sharpen(Canvas *canvas, const Step *step) {
    const Planes *planes = &canvas->planes;
    ptrdiff_t stride = planes->stride, last = planes->width - 1;
    if (planes->width < 3 || planes->height < 3)
        return true;
    size_t size = plane_size(planes) - 2 * stride;
    uint8_t *smooth = reserve_padded(canvas, BUFFER_STEP_SCRATCH, size);
    if (!smooth)
        return false;
    apply_tables(canvas);
    for (int c = 0; c < planes->channels; c++) {
        uint8_t *inner = row_at(planes, c, 1);
        canvas->loops->smooth(inner, stride, smooth, size);
        for (size_t row = 0; row < size; row += stride) {
            smooth[row] = inner[row];
            smooth[row + last] = inner[row + last];
        }
        canvas->loops->mix(inner, smooth, mix_for(step), size);
    }
    return true;
}

/* `shares` are those of the centre and of each distance from it, on any scale. If `rounded`, the
 * filter gives whole levels. */
static void build_taps(Taps *taps, const double *shares, int radius, bool rounded) {
    double total = shares[0], outer = 0;
    for (int i = 1; i <= radius; i++)
        total += 2 * shares[i];
    /* The outermost taps are left out while together they cannot add half a level. */
    for (double left_out = 0; radius > 0 && (left_out += 2 * shares[radius]) < total / 512;)
        radius--;
    total = shares[0];
    for (int i = 1; i <= radius; i++)
        total += 2 * shares[i];
    int given = 0;
    for (int i = radius; i > 0; i--) { /* rounding the running sum keeps the total exact */
        outer += shares[i];
        taps->weights[i] = (uint16_t)((int)(outer / total * 65536 + 0.5) - given);
        given += taps->weights[i];
    }
    taps->weights[0] = (uint16_t)(32768 - given);
    taps->radius = radius;
    /* Each product is rounded down. The bias stays too small to carry two values past 16 bits. */
    taps->bias = rounded ? 64 + min(radius / 2, 63) : min((radius + 1) / 2, 127);
    taps->mask = rounded ? 0xFF80 : 0xFFFF;
}

/* `rows` has levels times 128, and margins for the filters. */
static void extend_sides(uint16_t *rows, ptrdiff_t stride, const Planes *planes, int radius,
                         int padding) {
    for (int i = 1, last = planes->width - 1; i <= radius; i++) {
        int left = padded_place(-i, last + 1, padding), right = last - left;
        for (uint16_t *row = rows; row < rows + planes->height * stride; row += stride) {
            row[-i] = row[left];
            row[last + i] = row[right];
        }
    }
}

static void extend_ends(uint16_t *rows, ptrdiff_t stride, const Planes *planes, int radius,
                        int padding) {
    size_t size = planes->width * sizeof *rows;
    for (int i = 1, last = planes->height - 1; i <= radius; i++) {
        int top = padded_place(-i, last + 1, padding);
        memcpy(rows - i * stride, rows + top * stride, size);
        memcpy(rows + (last + i) * stride, rows + (last - top) * stride, size);
    }
}

/* Filters `passes` times across, and then as often down. */
static bool filter(Canvas *canvas, const Taps taps[2], int passes, int padding) {
    const Planes *planes = &canvas->planes;
    const Loops *loops = canvas->loops;
    if (!taps[0].radius && !taps[1].radius)
        return true;
    ptrdiff_t stride = round_up(planes->width + 2 * taps[0].radius, 16);
    size_t count = stride * planes->height, margin = (taps[1].radius + 1) * stride + 64;
    uint16_t *memory =
        reserve_padded(canvas, BUFFER_STEP_SCRATCH, (2 * count + 4 * margin) * sizeof *memory);
    if (!memory)
        return false;
    apply_tables(canvas);
    for (int c = 0; c < planes->channels; c++) {
        uint16_t *rows = memory + margin, *spare = rows + count + 2 * margin;
        for (int y = 0; y < planes->height; y++)
            loops->widen(row_at(planes, c, y), rows + y * stride, planes->width);
        for (int pass = 0; pass < 2 * passes; pass++) {
            bool down = pass >= passes;
            (down ? extend_ends : extend_sides)(rows, stride, planes, taps[down].radius, padding);
            loops->convolve(rows, down ? stride : 1, &taps[down], spare, count);
            uint16_t *filtered = spare;
            spare = rows;
            rows = filtered;
        }
        for (int y = 0; y < planes->height; y++)
            loops->narrow(rows + y * stride, row_at(planes, c, y), planes->width);
    }
    return true;
}

bool blur(Canvas *canvas, const Step *step) {
    Taps taps[2];
    double shares[MAX_RADIUS + 1];
    for (int axis = 0; axis < 2; axis++) {
        int radius = step->n[axis] / 2;
        for (int i = 0; i <= radius; i++)
            shares[i] = exponential(-0.5 * i * i / (step->v[axis] * step->v[axis]));
        build_taps(&taps[axis], shares, radius, false);
    }
    return filter(canvas, taps, 1, REFLECT);
}

/* Each box has a third of the variance: whole taps out to `inner`, and a fraction of the next. */
bool box_blur(Canvas *canvas, const Step *step) {
    double variance = step->v[0] * step->v[0] / 3, shares[MAX_RADIUS + 1] = {1};
    int inner = 0;
    while ((inner + 1) * (inner + 2) <= 3 * variance)
        shares[++inner] = 1;
    shares[inner + 1] = (2 * inner + 1) * (3 * variance - inner * (inner + 1)) /
                        (6 * ((inner + 1) * (inner + 1) - variance));
    Taps taps[2];
    build_taps(&taps[0], shares, inner + 1, true);
    taps[1] = taps[0];
    return filter(canvas, taps, 3, EDGE);
}
