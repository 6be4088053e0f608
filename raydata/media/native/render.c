#include "render.h"

#include "output.h"

/* Each step is done for this many output rows before the next. That spares calls, and a load of
 * bytes that were only just stored in other pieces would stall. */
#define STRIP_ROWS 8
/* More rows than this would not stay in the cache from one window to the next. */
#define MAX_SHARED_PIXELS (1 << 20)

typedef struct {
    const Routines *routines;
    int channels; /* of the file */
    RgbRows source;
    Filter columns, rows;
    int strip_rows;
    /* A strip's lines, each one channel of a row: before and after the columns are resized. */
    uint8_t *blended, *resized;
    ptrdiff_t blended_stride, resized_stride;
    uint8_t *turned[3], *grey; /* one row of the output */
    const uint8_t **taps;      /* the rows that an output row is blended from */
} Renderer;

/* Repeats the samples at the picture's sides, for the upsampling to read. */
static void extend_sides(const Plane *plane) {
    bool has_right_side = plane->width - plane->left <= plane->stride - ROW_PADDING;
    for (int y = plane->top; y < plane->bottom; y++) {
        uint8_t *row = sample_at(plane, plane->left, y);
        row[-1] = row[0];
        if (has_right_side)
            row[plane->width - plane->left] = row[plane->width - plane->left - 1];
    }
}

/* The row below the last that `count` output rows from `y` on may use. */
static int strip_bottom(const Filter *rows, int y, int count) {
    return min(rows->low + rows->first[y + count - 1] + rows->taps, rows->high);
}

/* Writes the lines of output row `y`, with the columns as they are in the source. */
static void blend_row(const Renderer *renderer, int y, uint8_t *out) {
    const Filter *rows = &renderer->rows, *columns = &renderer->columns;
    const RgbRows *source = &renderer->source;
    const uint8_t **taps = renderer->taps;
    int count = rows->used[y], width = columns->high - columns->low, calls = renderer->channels;
    for (int tap = 0; tap < count; tap++)
        taps[tap] = rgb_at(source, columns->low, rows->low + rows->first[y] + tap);
    if (source->channel_stride == renderer->blended_stride) { /* the lines are one long row */
        width += 2 * (int)source->channel_stride;
        calls = 1;
    }
    for (int c = 0; c < calls; c++, out += renderer->blended_stride) {
        for (int tap = 0; c && tap < count; tap++)
            taps[tap] += source->channel_stride;
        taps[count] = taps[0];
        if (count == 1)
            memcpy(out, taps[0], width);
        else
            renderer->routines->blend_rows(taps, rows->weights + (size_t)y * rows->stride, count,
                                           out, width);
    }
}

/* Resizes the strip from row `y` of the window, before it is turned. Returns how many rows it has.
 */
static int resize_strip(Renderer *renderer, int y) {
    int count = min(renderer->strip_rows, renderer->rows.count - y), channels = renderer->channels;
    convert_rows(&renderer->source, strip_bottom(&renderer->rows, y, count));
    for (int i = 0; i < count; i++)
        blend_row(renderer, y + i, renderer->blended + i * channels * renderer->blended_stride);
    if (!renderer->columns.copies)
        renderer->routines->resize_rows(renderer->blended, renderer->blended_stride,
                                        count * channels, &renderer->columns, renderer->resized,
                                        renderer->resized_stride);
    return count;
}

static const uint8_t *resized_line(const Renderer *renderer, int row, int channel) {
    return renderer->resized + (row * renderer->channels + channel) * renderer->resized_stride;
}

static bool prepare_source(Workspace *workspace, Renderer *renderer, const Decoded *decoded) {
    const Filter *rows = &renderer->rows, *columns = &renderer->columns;
    /* A strong reduction has shorter strips, so that the rows that one uses stay in the cache. */
    renderer->strip_rows = clamp(4 * STRIP_ROWS / rows->taps, 1, STRIP_ROWS);
    renderer->source = decoded->shared;
    if (decoded->shared.data)
        return true;
    int kept = 1;
    for (int y = 0; y < rows->count; y += renderer->strip_rows)
        kept = max(kept, strip_bottom(rows, y, min(renderer->strip_rows, rows->count - y)) -
                             rows->low - rows->first[y]);
    Region region = {columns->low, rows->low, columns->high, rows->high};
    return start_rgb_rows(&renderer->source, workspace->routines, &decoded->header, decoded->planes,
                          region, kept, &workspace->buffers[BUFFER_RGB]);
}

static bool allocate_strip(Workspace *workspace, Renderer *renderer, const Job *job) {
    const Filter *columns = &renderer->columns;
    size_t lines = 3 * renderer->strip_rows,
           taps_size = (renderer->rows.taps + 1) * sizeof(uint8_t *);
    size_t narrow = round_up(columns->high - columns->low, 32),
           wide = renderer->source.channel_stride;
    size_t blended_stride = wide >= narrow && wide <= narrow + 32 ? wide : narrow;
    size_t stride = round_up(max(job->width, job->height), 32) + ROW_PADDING;
    size_t blended_size = lines * blended_stride + round_up(columns->stride, 32) + ROW_PADDING;
    renderer->taps = reserve(&workspace->buffers[BUFFER_ROWS],
                             taps_size + 31 + (4 + lines) * stride + blended_size);
    if (!renderer->taps)
        return false;
    uint8_t *rows = (uint8_t *)renderer->taps + taps_size;
    rows += -(uintptr_t)rows % 32;
    for (int c = 0; c < 3; c++)
        renderer->turned[c] = rows + c * stride;
    renderer->grey = rows + 3 * stride;
    renderer->blended = rows + (4 + lines) * stride;
    renderer->blended_stride = blended_stride;
    renderer->resized = columns->copies ? renderer->blended : rows + 4 * stride;
    renderer->resized_stride = columns->copies ? blended_stride : stride;
    return true;
}

static Axis column_axis(const Header *header, const Job *job, int shrink) {
    return (Axis){
        .start = job->left / shrink,
        .stop = job->right / shrink,
        .available = divide_up(header->width, shrink),
        .count = job->swap ? job->height : job->width,
        .reversed = job->swap ? job->down : job->across,
        .bicubic = job->bicubic,
        .cropped = job->cropped,
    };
}

static Axis row_axis(const Header *header, const Job *job, int shrink) {
    return (Axis){
        .start = job->top / shrink,
        .stop = job->bottom / shrink,
        .available = divide_up(header->height, shrink),
        .count = job->swap ? job->width : job->height,
        .bicubic = job->bicubic,
        .cropped = job->cropped,
    };
}

static void write_upright(Renderer *renderer, const Job *job, const Output *output) {
    const uint8_t *rows[3];
    for (int y = 0; y < job->height;) {
        for (int i = 0, count = resize_strip(renderer, y); i < count; i++, y++) {
            for (int c = 0; c < renderer->channels; c++)
                rows[c] = resized_line(renderer, i, c);
            write_row(output, job->down ? job->height - 1 - y : y, rows);
        }
    }
}

/* Keeps the whole resized window in `unturned`, and writes its columns as rows. */
static void write_swapped(Renderer *renderer, const Job *job, const Output *output,
                          uint8_t *unturned) {
    const uint8_t *rows[3];
    size_t width = job->width, stride = job->height | 1; /* odd, to spread over the cache */
    for (size_t x = 0; x < width;) {
        for (int i = 0, count = resize_strip(renderer, (int)x); i < count; i++, x++) {
            size_t place = job->across ? width - 1 - x : x;
            for (int c = 0; c < renderer->channels; c++)
                memcpy(unturned + (c * width + place) * stride, resized_line(renderer, i, c),
                       job->height);
        }
    }
    for (int y = 0; y < job->height; y++) {
        for (int c = 0; c < renderer->channels; c++) {
            const uint8_t *column = unturned + c * width * stride + y;
            uint8_t *row = renderer->turned[c];
            for (size_t x = 0; x < width; x++)
                row[x] = column[x * stride];
            rows[c] = row;
        }
        write_row(output, y, rows);
    }
}

/* Written so that a NaN fails. */
static bool job_fits(const Job *job, const Header *header) {
    return job->left >= 0 && job->left < job->right && job->right <= header->width &&
           job->top >= 0 && job->top < job->bottom && job->bottom <= header->height &&
           min(job->width, job->height) >= 1 && max(job->width, job->height) <= MAX_SIDE &&
           (job->shrink == 1 || job->shrink == 2 || job->shrink == 4 || job->shrink == 8);
}

static bool picture_fits(const Job *job, const Picture *out) {
    return job->width <= out->width && job->height <= out->height &&
           max(out->width, out->height) <= MAX_SIDE;
}

/* The samples that a job reads. They begin on a chroma sample. */
static Region region_of(const Header *header, const Job *job, int shrink) {
    Region region;
    axis_span(column_axis(header, job, shrink), &region.left, &region.right);
    axis_span(row_axis(header, job, shrink), &region.top, &region.bottom);
    region.left -= region.left % header->components[0].across;
    return region;
}

static Outcome decode_shrunk(Workspace *workspace, const Job *jobs, int count, Decoded *decoded) {
    const Header *header = &decoded->header;
    int shrink = decoded->shrink;
    Region all = region_of(header, jobs, shrink);
    for (const Job *job = jobs + 1; job < jobs + count; job++) {
        Region one = region_of(header, job, shrink);
        all = (Region){min(all.left, one.left), min(all.top, one.top), max(all.right, one.right),
                       max(all.bottom, one.bottom)};
    }
    decoded->region = all;
    double across = axis_scale(column_axis(header, jobs, shrink));
    double down = axis_scale(row_axis(header, jobs, shrink));
    return decode_planes(workspace, header, shrink, across < down ? across : down, all,
                         jobs->checked, decoded->planes);
}

static double area(Region region) {
    return (double)(region.right - region.left) * (region.bottom - region.top);
}

/* Converts the whole region once, if that is less work than converting each window. */
static bool share_rows(Workspace *workspace, const Job *jobs, int count, Decoded *decoded) {
    Region all = decoded->region;
    double total = 0;
    for (const Job *job = jobs; job < jobs + count; job++)
        total += area(region_of(&decoded->header, job, decoded->shrink));
    decoded->shared.data = NULL;
    if (total < 1.5 * area(all) || area(all) > MAX_SHARED_PIXELS)
        return true;
    if (!start_rgb_rows(&decoded->shared, workspace->routines, &decoded->header, decoded->planes,
                        all, all.bottom - all.top, &workspace->buffers[BUFFER_RGB]))
        return false;
    convert_rows(&decoded->shared, all.bottom);
    return true;
}

bool decode_windows(Workspace *workspace, const Job *jobs, int count, Decoded *decoded) {
    const Component *luma = &decoded->header.components[0];
    if (count < 1 || !read_header(jobs->data, jobs->size, &decoded->header))
        return false;
    for (const Job *job = jobs; job < jobs + count; job++)
        if (!job_fits(job, &decoded->header))
            return false;
    /* 4:1:1 has no chroma to spare. */
    decoded->shrink = count > 1 || max(luma->across, luma->down) > 2 ? 1 : jobs->shrink;
    Outcome outcome;
    while ((outcome = decode_shrunk(workspace, jobs, count, decoded)) == TOO_DETAILED)
        decoded->shrink /= 2;
    if (outcome == DECODED && decoded->shrink == 1 && luma->across == 2) {
        extend_sides(&decoded->planes[1]);
        extend_sides(&decoded->planes[2]);
    }
    return outcome == DECODED && share_rows(workspace, jobs, count, decoded);
}

static bool was_decoded(const Decoded *decoded, const Job *job) {
    Region all = decoded->region, one = region_of(&decoded->header, job, decoded->shrink);
    return one.left >= all.left && one.top >= all.top && one.right <= all.right &&
           one.bottom <= all.bottom;
}

bool render_window(Workspace *workspace, const Decoded *decoded, const Job *job,
                   const Picture *out) {
    const Header *header = &decoded->header;
    if (!job_fits(job, header) || !picture_fits(job, out) || !was_decoded(decoded, job))
        return false;
    Renderer renderer = {
        .routines = workspace->routines,
        .channels = header->component_count,
    };
    Buffer *buffers = workspace->buffers;
    if (!build_filter(&renderer.columns, column_axis(header, job, decoded->shrink),
                      &buffers[BUFFER_COLUMN_FILTER]) ||
        !group_filter(&renderer.columns, &buffers[BUFFER_COLUMN_GROUPS]) ||
        !build_filter(&renderer.rows, row_axis(header, job, decoded->shrink),
                      &buffers[BUFFER_ROW_FILTER]) ||
        !prepare_source(workspace, &renderer, decoded) ||
        !allocate_strip(workspace, &renderer, job))
        return false;

    size_t unturned_size = (size_t)renderer.channels * job->width * (job->height | 1);
    if (job->swap && !reserve(&workspace->buffers[BUFFER_UNTURNED], unturned_size))
        return false;
    Output output = {
        .routines = workspace->routines,
        .picture = out,
        .width = job->width,
        .height = job->height,
        .channels = renderer.channels,
        .scratch = renderer.grey,
    };
    find_ramps(&output);
    clear_margins(&output);
    if (job->swap)
        write_swapped(&renderer, job, &output, workspace->buffers[BUFFER_UNTURNED].data);
    else
        write_upright(&renderer, job, &output);
    finish_rows();
    return true;
}

bool render(Workspace *workspace, const Job *job, const Picture *out) {
    Decoded decoded;
    return picture_fits(job, out) && decode_windows(workspace, job, 1, &decoded) &&
           render_window(workspace, &decoded, job, out);
}
