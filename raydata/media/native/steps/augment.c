#include "canvas.h"
#include "output.h"
#include "window.h"

void init_steps(void) {
    init_affine();
    init_noise();
}

const Loops *loops_for(const Routines *routines) {
#ifdef HAVE_AVX2
    if (routines != &PORTABLE_ROUTINES)
        return &AVX2_LOOPS;
#endif
    (void)routines;
    return &PORTABLE_LOOPS;
}

static bool run_step(Canvas *canvas, const Step *step) {
    switch (step->kind) {
    case RESIZE:
        return resize(canvas, step);
    case CROP:
        return crop(canvas, step);
    case FLIP:
        return flip(canvas, step);
    case PAD:
        return pad(canvas, step);
    case AFFINE:
        return affine(canvas, step);
    case SHARPNESS:
        return sharpen(canvas, step);
    case BLUR:
        return blur(canvas, step);
    case BOX_BLUR:
        return box_blur(canvas, step);
    case BRIGHTNESS:
    case CONTRAST:
    case SOLARISE:
    case SOLARISE_ADD:
    case POSTERISE:
    case INVERT:
        map_levels(canvas, step);
        break;
    case SATURATION:
        saturate(canvas, step);
        break;
    case HUE:
        shift_hue(canvas, step);
        break;
    case GREY:
        make_grey(canvas, step);
        break;
    case EQUALISE:
        equalise(canvas);
        break;
    case AUTOCONTRAST:
        autocontrast(canvas, step);
        break;
    case ERASE:
        erase(canvas, step);
        break;
    }
    return true;
}

static void write_planes(Canvas *canvas, Picture out) {
    const Planes *planes = &canvas->planes;
    apply_tables(canvas);
    Output output = {.routines = canvas->workspace->routines,
                     .picture = &out,
                     .width = out.width,
                     .height = out.height,
                     .channels = planes->channels};
    find_ramps(&output);
    for (int y = 0; y < out.height; y++) {
        const uint8_t *rows[3] = {row_at(planes, 0, y), row_at(planes, 1, y), row_at(planes, 2, y)};
        write_row(&output, y, rows);
    }
    finish_rows();
}

static bool changes_bytes(const View *view, const Window *window) {
    return window->steps < view->count && view->steps[window->steps].kind != ERASE_FLOATS;
}

static void erase_output(const View *view) {
    for (const Step *step = view->steps; step < view->steps + view->count; step++)
        if (step->kind == ERASE_FLOATS)
            erase_floats(&view->out, step);
}

/* The canvas has the window. */
static bool finish_view(Canvas *canvas, const View *view, const Window *window) {
    canvas->has_tables = false;
    for (size_t i = window->steps; i < view->count; i++)
        if (!run_step(canvas, &view->steps[i]))
            return false;
    write_planes(canvas, view->out);
    erase_output(view);
    return true;
}

static Picture picture_of(const Planes *planes) {
    return (Picture){
        .data = planes->data[0],
        .width = planes->width,
        .height = planes->height,
        .channels = planes->channels,
        .row_stride = planes->stride,
        .pixel_stride = 1,
        .channel_stride = planes->data[1] - planes->data[0],
    };
}

/* The window of a part of the source, which begins at `left`, `top`. */
static bool take_window(Canvas *canvas, const Planes *part, int left, int top, Window window) {
    Planes from = *part;
    for (int i = 0; i < 2; i++) {
        window.axes[i].start -= i ? top : left;
        window.axes[i].stop -= i ? top : left;
        window.axes[i].available = i ? from.height : from.width;
    }
    canvas->planes.channels = from.channels;
    return resize_planes(canvas, from, window.axes[0], window.axes[1]);
}

/* The part of the source that a window reads. */
static Region region_of(const Window *window) {
    Region region;
    axis_span(window->axes[0], &region.left, &region.right);
    axis_span(window->axes[1], &region.top, &region.bottom);
    return region;
}

static Region joint_region(const Window *windows, int count) {
    Region all = region_of(windows);
    for (int i = 1; i < count; i++) {
        Region one = region_of(&windows[i]);
        all = (Region){min(all.left, one.left), min(all.top, one.top), max(all.right, one.right),
                       max(all.bottom, one.bottom)};
    }
    return all;
}

static void read_row(const Canvas *canvas, const Picture *pixels, const uint8_t *first,
                     const Planes *part, int y) {
    uint8_t *rgb[3] = {row_at(part, 0, y), row_at(part, 1, y), row_at(part, 2, y)};
    ptrdiff_t stride = pixels->pixel_stride;
    int width = part->width;
    if (pixels->channels == 3 && pixels->channel_stride == 1 && (stride == 3 || stride == 4)) {
        canvas->workspace->routines->deinterleave(first, (int)stride, rgb, width);
    } else {
        for (int c = 0; c < max(pixels->channels, part->channels); c++) {
            const uint8_t *in = first + (pixels->channels == 3 ? c : 0) * pixels->channel_stride;
            if (stride == 1)
                memcpy(rgb[c], in, width);
            for (int x = 0; stride != 1 && x < width; x++)
                rgb[c][x] = in[x * stride];
        }
    }
}

static Result augment_pixels(Canvas *canvas, const Sample *sample, const Window *windows) {
    const Picture *pixels = &sample->pixels;
    Region region = joint_region(windows, sample->view_count);
    Planes part;
    Shape shape = {region.right - region.left, region.bottom - region.top, sample->channels};
    if (!reserve_planes(canvas, BUFFER_STEP_SOURCE, shape, &part))
        return OUT_OF_MEMORY;
    const uint8_t *first =
        pixels->data + region.top * pixels->row_stride + region.left * pixels->pixel_stride;
    for (int y = 0; y < part.height; y++)
        read_row(canvas, pixels, first + y * pixels->row_stride, &part, y);
    if (pixels->channels > part.channels) {
        canvas->planes = part;
        canvas->planes.channels = 3;
        make_grey(canvas, &(Step){.flavour = PILLOW, .mode = 1});
    }
    for (int i = 0; i < sample->view_count; i++)
        if (!take_window(canvas, &part, region.left, region.top, windows[i]) ||
            !finish_view(canvas, &sample->views[i], &windows[i]))
            return OUT_OF_MEMORY;
    return AUGMENTED;
}

static Result augment_file(Canvas *canvas, const Sample *sample, const Window *windows, Job *jobs) {
    int count = sample->view_count;
    Decoded decoded;
    for (int i = 0; i < count; i++)
        jobs[i] = job_for(sample, &windows[i]);
    if (!decode_windows(canvas->workspace, jobs, count, &decoded))
        return FILE_DECLINED;
    for (int i = 0; i < count; i++) {
        const View *view = &sample->views[i];
        bool direct = !changes_bytes(view, &windows[i]) && view->out.channels == sample->channels;
        canvas->planes.channels = sample->channels;
        if (!direct && !renew_planes(canvas, jobs[i].width, jobs[i].height))
            return OUT_OF_MEMORY;
        Picture picture = direct ? view->out : picture_of(&canvas->planes);
        if (!render_window(canvas->workspace, &decoded, &jobs[i], &picture))
            return FILE_DECLINED;
        if (direct)
            erase_output(view);
        else if (!finish_view(canvas, view, &windows[i]))
            return OUT_OF_MEMORY;
    }
    return AUGMENTED;
}

Result augment(Workspace *workspace, const Sample *sample) {
    Shape shape = {sample->pixels.width, sample->pixels.height, sample->channels};
    int count = sample->view_count;
    if (!count)
        return AUGMENTED;
    if (sample->file) {
        Header header;
        if (!read_header(sample->file, sample->size, &header))
            return FILE_DECLINED;
        shape.width = sample->swap ? header.height : header.width;
        shape.height = sample->swap ? header.width : header.height;
    }
    Window *windows =
        reserve(&workspace->buffers[BUFFER_STEP_WINDOWS], count * (sizeof(Window) + sizeof(Job)));
    if (!windows)
        return OUT_OF_MEMORY;
    for (int i = 0; i < count; i++) {
        const View *view = &sample->views[i];
        if (!check_program(view->steps, view->count, shape, &view->out))
            return BAD_PROGRAM;
        windows[i] = leading_window(view, shape.width, shape.height);
    }
    Canvas canvas = {.workspace = workspace, .loops = loops_for(workspace->routines)};
    return sample->file ? augment_file(&canvas, sample, windows, (Job *)(windows + count))
                        : augment_pixels(&canvas, sample, windows);
}
