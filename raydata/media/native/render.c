#include "render.h"

#include "output.h"

typedef struct {
    const Routines *routines;
    int channels; /* of the file */
    const Plane *planes;
    Filter columns, rows;
    /* Converted rows begin this many samples before `columns.low`, on a chroma sample. */
    int lead;
    ptrdiff_t stride;   /* of the rows below */
    uint8_t *chroma[2]; /* upsampled */
    uint8_t *ring;      /* the latest rows of R, G and B: at least `rows.taps` of each */
    int ring_mask;      /* from a row's number to its place in the ring */
    int *ring_rows;     /* which row each place in the ring has */
    uint8_t *blended, *grey;
    uint8_t *resized[3];
    const uint8_t **taps[3]; /* by channel, the rows that the output row is blended from */
} Renderer;

/* The `width` chroma samples that go with luma from `x`, `y` on. They follow libjpeg, which uses a
 * triangle filter only to double, and not on the narrowest pictures. */
static const uint8_t *chroma_row(const Renderer *renderer, const Plane *plane, int x, int y,
                                 int width, uint8_t *restrict out) {
    const Plane *luma = &renderer->planes[0];
    if (plane->mcu_height > luma->mcu_height) { /* shrunk 4:2:2 has rows to spare */
        const uint8_t *upper = sample_at(plane, x, 2 * y), *lower = upper + plane->stride;
        for (int i = 0; i < width; i++)
            out[i] = (upper[i] + lower[i] + (i & 1)) >> 1;
        return out;
    }
    if (plane->mcu_width > luma->mcu_width) { /* shrunk 4:4:0 has columns to spare */
        const uint8_t *pairs = sample_at(plane, 2 * x, y);
        for (ptrdiff_t i = 0; i < width; i++)
            out[i] = (pairs[2 * i] + pairs[2 * i + 1] + (i & 1)) >> 1;
        return out;
    }
    if (plane->mcu_width == luma->mcu_width && plane->mcu_height == luma->mcu_height)
        return sample_at(plane, x, y);

    int across = luma->mcu_width / plane->mcu_width, down = luma->mcu_height / plane->mcu_height;
    int left = x / across, near_y = y / down;
    int far_y = down == 2 ? clamp(near_y + (y & 1 ? 1 : -1), 0, plane->height - 1) : near_y;
    uint8_t *near = sample_at(plane, left, near_y), *far = sample_at(plane, left, far_y);
    if (across == 2 && down <= 2 && plane->width > 2) {
        int count = divide_up(width, 2);
        renderer->routines->upsample_row(near, far, out, count, down == 2 ? 8 : 4,
                                         down == 2 ? 7 : 8);
    } else if (across == 1 && down == 2) {
        for (int i = 0; i < width; i++)
            out[i] = (3 * near[i] + far[i] + 1 + (y & 1)) >> 2;
    } else {
        for (int i = 0; i < width; i++)
            out[i] = near[i >> across / 2];
    }
    return out;
}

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

/* Sets tap `tap` to row `y` in grey or RGB. Each row is converted once. */
static void fetch_row(Renderer *renderer, int y, int tap) {
    const Plane *planes = renderer->planes;
    if (renderer->channels == 1) {
        renderer->taps[0][tap] = sample_at(&planes[0], renderer->columns.low, y);
        return;
    }
    int place = y & renderer->ring_mask;
    uint8_t *rgb[3];
    for (int c = 0; c < 3; c++) {
        rgb[c] = renderer->ring + (3 * place + c) * renderer->stride;
        renderer->taps[c][tap] = rgb[c] + renderer->lead;
    }
    if (renderer->ring_rows[place] == y)
        return;
    renderer->ring_rows[place] = y;
    int x = renderer->columns.low - renderer->lead, width = renderer->columns.high - x;
    const uint8_t *ycc[3] = {sample_at(&planes[0], x, y)};
    for (int c = 1; c < 3; c++)
        ycc[c] = chroma_row(renderer, &planes[c], x, y, width, renderer->chroma[c - 1]);
    renderer->routines->ycc_to_rgb(ycc, rgb, width);
}

/* Row `y` of the resized window, before it is turned. */
static void resized_row(Renderer *renderer, int y, const uint8_t *out[3]) {
    const Filter *rows = &renderer->rows, *columns = &renderer->columns;
    const int16_t *weights = rows->weights + (size_t)y * rows->stride;
    int taps = rows->used[y];
    for (int tap = 0; tap < taps; tap++)
        fetch_row(renderer, rows->low + rows->first[y] + tap, tap);
    for (int c = 0; c < renderer->channels; c++) {
        out[c] = renderer->taps[c][taps] = renderer->taps[c][0];
        if (taps > 1 || !columns->copies) {
            uint8_t *blended = columns->copies ? renderer->resized[c] : renderer->blended;
            renderer->routines->blend_rows(renderer->taps[c], weights, taps, blended,
                                           columns->high - columns->low);
            if (!columns->copies)
                renderer->routines->resize_row(blended, columns, renderer->resized[c]);
            out[c] = renderer->resized[c];
        }
    }
}

static bool allocate_rows(Workspace *workspace, Renderer *renderer, const Job *job) {
    const Filter *columns = &renderer->columns;
    int widest = max(columns->high - columns->low + columns->stride, max(job->width, job->height));
    size_t stride = round_up(widest, 32) + ROW_PADDING, taps = renderer->rows.taps + 1, places = 1;
    while (places < (size_t)renderer->rows.taps)
        places *= 2;
    size_t ring_size = renderer->channels == 3 ? 3 * places * stride : 0;
    size_t lists_size = 3 * taps * sizeof(uint8_t *) + places * sizeof(int);
    const uint8_t **lists =
        reserve(&workspace->buffers[BUFFER_ROWS], lists_size + 31 + 7 * stride + ring_size);
    if (!lists)
        return false;
    uint8_t *rows = (uint8_t *)lists + lists_size;
    rows += -(uintptr_t)rows % 32;
    for (int c = 0; c < 3; c++) {
        renderer->taps[c] = lists + c * taps;
        renderer->resized[c] = rows + c * stride;
    }
    renderer->chroma[0] = rows + 3 * stride;
    renderer->chroma[1] = rows + 4 * stride;
    renderer->blended = rows + 5 * stride;
    renderer->grey = rows + 6 * stride;
    renderer->ring = rows + 7 * stride;
    renderer->ring_rows = memset(lists + 3 * taps, -1, places * sizeof(int));
    renderer->ring_mask = (int)places - 1;
    renderer->stride = stride;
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
    for (int y = 0; y < job->height; y++) {
        resized_row(renderer, y, rows);
        write_row(output, job->down ? job->height - 1 - y : y, rows);
    }
}

/* Keeps the whole resized window in `unturned`, and writes its columns as rows. */
static void write_swapped(Renderer *renderer, const Job *job, const Output *output,
                          uint8_t *unturned) {
    const uint8_t *rows[3];
    size_t width = job->width, stride = job->height | 1; /* odd, to spread over the cache */
    for (size_t x = 0; x < width; x++) {
        resized_row(renderer, (int)x, rows);
        size_t place = job->across ? width - 1 - x : x;
        for (int c = 0; c < renderer->channels; c++)
            memcpy(unturned + (c * width + place) * stride, rows[c], job->height);
    }
    for (int y = 0; y < job->height; y++) {
        for (int c = 0; c < renderer->channels; c++) {
            const uint8_t *column = unturned + c * width * stride + y;
            uint8_t *row = renderer->resized[c];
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
    return outcome == DECODED;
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
        .planes = decoded->planes,
    };
    Buffer *buffers = workspace->buffers;
    if (!build_filter(&renderer.columns, column_axis(header, job, decoded->shrink),
                      &buffers[BUFFER_COLUMN_FILTER]) ||
        !group_filter(&renderer.columns, &buffers[BUFFER_COLUMN_GROUPS]) ||
        !build_filter(&renderer.rows, row_axis(header, job, decoded->shrink),
                      &buffers[BUFFER_ROW_FILTER]) ||
        !allocate_rows(workspace, &renderer, job))
        return false;
    renderer.lead = renderer.columns.low % header->components[0].across;

    size_t unturned_size = (size_t)renderer.channels * job->width * (job->height | 1);
    if (job->swap && !reserve(&workspace->buffers[BUFFER_UNTURNED], unturned_size))
        return false;
    Output output = {workspace->routines, out,          job->width, job->height,
                     renderer.channels,   renderer.grey};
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
