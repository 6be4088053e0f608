/* Rotation, shear, translation and any other affine map. */
#include "canvas.h"

#define FRACTIONS (1 << POINT_BITS)

/* Bilinear and bicubic, with a spare entry for vector loads. */
static int16_t weight_tables[2][FRACTIONS + 1][4];

/* Pillow's cubic for transforms is Keys's with a = -1. */
void init_affine(void) {
    for (int i = 0; i < FRACTIONS; i++) {
        double t = (double)i / FRACTIONS, u = 1 - t, shares[3] = {-t * u * u, 0, -t * t * u};
        int16_t *linear = weight_tables[0][i], *cubic = weight_tables[1][i];
        linear[1] = (int16_t)(t * 16384);
        linear[0] = 16384 - linear[1];
        shares[1] = t + t * t * u;
        cubic[1] = 16384;
        for (int j = 0; j < 3; j++) {
            int16_t weight = (int16_t)round_down(shares[j] * 16384 + 0.5);
            cubic[j ? j + 1 : 0] = weight;
            cubic[1] -= weight;
        }
    }
}

/* One coordinate of the source, for each pixel of the output. */
typedef struct {
    double across, down, first; /* `first` is that of the first pixel's centre */
    int side;                   /* of the source */
} Line;

static Line line_of(const Step *step, int axis, int side) {
    const double *v = step->v + 3 * axis;
    return (Line){v[0], v[1], v[2] + v[0] * 0.5 + v[1] * 0.5, side};
}

/* Pillow finds the nearest pixel with 16 fractional bits, unless the map only scales. */
static Line in_fixed_point(Line line) {
    return (Line){round_down(line.across * 65536 + 0.5) / 65536,
                  round_down(line.down * 65536 + 0.5) / 65536,
                  round_down(line.first * 65536 + 0.5) / 65536, line.side};
}

static Grid grid_of(Line line, int width, int height) {
    float half = 0.5f * line.side, middle_x = 0.5f * (width - 1), middle_y = 0.5f * (height - 1);
    double shift = line.first + line.across * middle_x + line.down * middle_y - half;
    return (Grid){(float)line.across / half,
                  (float)line.down / half,
                  (float)shift / half,
                  middle_x,
                  middle_y,
                  half};
}

/* Whether a point, counted from the border, is in the picture. */
INLINE bool is_within(int32_t point, int side) {
    return (uint32_t)(point - BORDER * FRACTIONS) < (uint32_t)side * FRACTIONS;
}

static bool affine_nearest(Canvas *canvas, const Step *step, Line lines[2]) {
    Planes from = canvas->planes, *to = &canvas->planes;
    int width = step->n[0], height = step->n[1], room = round_up(width, 32);
    int32_t *xs = reserve_padded(canvas, BUFFER_STEP_SCRATCH, 2 * room * sizeof *xs);
    if (!xs || !renew_planes(canvas, width, height))
        return false;
    int32_t *points[2] = {xs, xs + room}, *ys = points[1], stride = (int32_t)from.stride;
    for (int i = 0; i < 2 && step->flavour == PILLOW && (step->v[1] != 0 || step->v[3] != 0); i++)
        lines[i] = in_fixed_point(lines[i]);
    for (int c = 0; c < from.channels; c++)
        from.data[c][-1] = step->fill[c];
    for (int y = 0; y < height; y++) {
        for (int i = 0; i < 2; i++) {
            Line line = lines[i];
            if (step->flavour == PILLOW)
                canvas->loops->locate(line.first + y * line.down, line.across, line.side, points[i],
                                      width);
            else
                canvas->loops->locate_on_grid(grid_of(line, width, height), y, points[i], width);
        }
        for (int x = 0; x < room; x++) {
            int32_t place =
                ((ys[x] >> POINT_BITS) - BORDER) * stride + (xs[x] >> POINT_BITS) - BORDER;
            bool across = is_within(xs[x], from.width), down = is_within(ys[x], from.height);
            xs[x] = across && down ? place : -1;
        }
        for (int c = 0; c < from.channels; c++) {
            const uint8_t *in = from.data[c];
            uint8_t *restrict out = row_at(to, c, y);
#pragma GCC unroll 8
            for (int x = 0; x < room; x++)
                out[x] = in[xs[x]];
        }
    }
    return true;
}

/* Pillow repeats the picture's edge in the border. torch has zeros there, in all four bytes. */
static void fill_texture(const Canvas *canvas, bool repeated, uint32_t *pixels, ptrdiff_t stride) {
    const Planes *from = &canvas->planes;
    int last = from->channels - 1;
    for (int y = -BORDER; y < from->height + BORDER; y++) {
        uint32_t *row = pixels + (y + BORDER) * stride + BORDER;
        int inner = clamp(y, 0, from->height - 1);
        uint8_t *rgb[3] = {row_at(from, 0, inner), row_at(from, last / 2, inner),
                           row_at(from, last, inner)};
        if (repeated || y == inner)
            canvas->loops->pack(rgb, row, from->width);
        else
            memset(row, 0, from->width * sizeof *row);
        for (int x = 0; x < BORDER; x++) {
            row[-1 - x] = repeated ? row[0] : 0;
            row[from->width + x] = repeated ? row[from->width - 1] : 0;
        }
    }
}

/* torchvision fades a pixel that zeros have already darkened to the fill, by its fourth byte. */
static void fade_to_fill(uint32_t *pixels, int count, const Step *step) {
    for (int x = 0; x < count; x++) {
        uint8_t *bytes = (uint8_t *)&pixels[x];
        if (bytes[3] < 255)
            for (int c = 0; c < 3; c++)
                bytes[c] = (bytes[c] * bytes[3] + step->fill[c] * (255 - bytes[3]) + 127) / 255;
    }
}

/* Pillow fills a pixel whose centre falls outside. On the very edge its rounding errors decide. */
static bool falls_inside(const Step *step, const Line lines[2], int x, int y) {
    const double *v = step->v;
    double across = v[0] * (x + 0.5) + v[1] * (y + 0.5) + v[2];
    double down = v[3] * (x + 0.5) + v[4] * (y + 0.5) + v[5];
    return across >= 0 && across < lines[0].side && down >= 0 && down < lines[1].side;
}

/* The pixels of a row that are not just the fill: from `*left` to before `*right`. */
static void find_span(const Step *step, const Line lines[2], int y, int *left, int *right) {
    double low = 0, high = step->n[0];
    for (const Line *line = lines; line < lines + 2; line++) {
        double start = line->first + y * line->down, before = -1 - start,
               after = line->side + 1 - start;
        if (__builtin_fabs(line->across) < 1e-9) {
            high = before > 0 || after < 0 ? 0 : high;
            continue;
        }
        double first = (line->across > 0 ? before : after) / line->across;
        double last = (line->across > 0 ? after : before) / line->across + 1;
        low = first > low ? first : low;
        high = last < high ? last : high;
    }
    *left = low < high ? (int)low : 0;
    *right = low < high ? (int)high : 0;
    while (step->flavour == PILLOW && *left < *right && !falls_inside(step, lines, *left, y))
        ++*left;
    while (step->flavour == PILLOW && *left < *right && !falls_inside(step, lines, *right - 1, y))
        --*right;
}

static bool affine_smooth(Canvas *canvas, const Step *step, const Line lines[2]) {
    Planes *to = &canvas->planes;
    bool pillow = step->flavour == PILLOW, bicubic = step->mode == BICUBIC;
    int width = step->n[0], room = round_up(width, 32) + 32;
    ptrdiff_t stride = round_up(to->width, 32) + 2 * BORDER;
    size_t count = 3 * room + stride * (to->height + 2 * BORDER);
    int32_t *xs = reserve_padded(canvas, BUFFER_STEP_SCRATCH, count * sizeof *xs);
    if (!xs)
        return false;
    int32_t *ys = xs + room;
    uint32_t *row = (uint32_t *)ys + room, *pixels = row + room;
    fill_texture(canvas, pillow, pixels, stride);
    if (!renew_planes(canvas, width, step->n[1]))
        return false;
    /* Pillow rounds down. */
    Texture texture = {pixels - bicubic * (stride + 1), stride, weight_tables[bicubic],
                       bicubic ? 4 : 2, pillow ? 1 << 13 : 1 << 19};
    for (int y = 0; y < to->height; y++) {
        int left, right;
        find_span(step, lines, y, &left, &right);
        for (int i = 0; i < 2; i++)
            canvas->loops->locate(lines[i].first + y * lines[i].down + left * lines[i].across - 0.5,
                                  lines[i].across, lines[i].side, i ? ys : xs, right - left);
        canvas->loops->interpolate(&texture, xs, ys, row, right - left);
        if (!pillow && step->flag)
            fade_to_fill(row, right - left, step);
        uint8_t *rgb[3];
        for (int c = 0; c < 3; c++)
            rgb[c] = row_at(to, c, y) + left;
        canvas->workspace->routines->deinterleave((uint8_t *)row, 4, rgb, right - left);
        for (int c = 0; c < to->channels; c++) {
            memset(rgb[c] - left, step->fill[c], left);
            memset(rgb[c] - left + right, step->fill[c], width - right);
        }
    }
    return true;
}

bool affine(Canvas *canvas, const Step *step) {
    Line lines[2] = {line_of(step, 0, canvas->planes.width),
                     line_of(step, 1, canvas->planes.height)};
    apply_tables(canvas);
    return step->mode == NEAREST ? affine_nearest(canvas, step, lines)
                                 : affine_smooth(canvas, step, lines);
}
