/* libFuzzer's entry point for the augmentation steps. An input is a `Settings`, each view's steps,
 * and then a JPEG file or pixels; see seeds_steps.py. Besides what the sanitizers find, it fails if
 * the portable and the fastest loops disagree, or if a result depends on what was in memory. */
#include <assert.h>

#include "check.h"
#include "markers.h"
#include "steps/augment.h"

#define VIEWS 3
#define MOST_STEPS 8
#define MOST_PIXELS 100000 /* larger pictures would only be slow */

typedef struct {
    uint8_t flags, width, height, views;
    uint8_t counts[VIEWS], unused;
} Settings;

enum { SWAP = 1, ACROSS = 2, DOWN = 4, FILE_GIVEN = 8, GREY_IN = 16, GREY_READ = 32 };
enum { FLOATS = 64, PLANAR = 128 };

/* Pixels in memory of exactly their size. */
static Picture allocate(Shape shape, bool planar, const float *levels) {
    ptrdiff_t size = levels ? sizeof(float) : 1, row = size * shape.width * shape.channels;
    return (Picture){
        .data = calloc(shape.height, row),
        .width = shape.width,
        .height = shape.height,
        .channels = shape.channels,
        .row_stride = row,
        .pixel_stride = planar ? size : size * shape.channels,
        .channel_stride = planar ? size * shape.width : size,
        .levels = levels,
    };
}

/* What the steps end in, or one pixel if they are invalid. False if they are too much work. */
static bool final_shape(const View *view, Shape *shape) {
    for (size_t i = 0; i <= view->count; i++) {
        if ((int64_t)shape->width * shape->height > MOST_PIXELS)
            return false;
        if (i < view->count && !check_step(&view->steps[i], shape)) {
            *shape = (Shape){1, 1, 1};
            break;
        }
    }
    return true;
}

static void run_twice(Sample *sample, View *views, const Shape *shapes, int flags) {
    static const Routines *fastest;
    static float levels[3 * 256];
    if (!fastest) {
        fastest = init_routines();
        init_steps();
        for (int i = 0; i < 3 * 256; i++)
            levels[i] = i < 256 ? i * i : i;
    }
    Workspace *workspace = calloc(1, sizeof *workspace);
    Picture pictures[2][VIEWS];
    Result results[2];
    for (int run = 0; run < 2; run++) {
        for (int i = 0; i < sample->view_count; i++)
            views[i].out = pictures[run][i] =
                allocate(shapes[i], flags & PLANAR, flags & FLOATS ? levels : NULL);
        for (int i = 0; i < BUFFER_COUNT; i++)
            if (workspace->buffers[i].data)
                memset(workspace->buffers[i].data, 0x55, workspace->buffers[i].capacity);
        workspace->routines = run ? &PORTABLE_ROUTINES : fastest;
        results[run] = augment(workspace, sample);
    }
    assert(results[0] != OUT_OF_MEMORY);
    compare("the result", &results[0], &results[1], sizeof(Result));
    for (int i = 0; i < sample->view_count; i++) {
        const Picture *first = &pictures[0][i];
        compare("a view", first->data, pictures[1][i].data, first->height * first->row_stride);
        free(first->data);
        free(pictures[1][i].data);
    }
    trim_workspace(workspace, 0);
    free(workspace);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Settings settings;
    Step steps[VIEWS][MOST_STEPS];
    View views[VIEWS];
    if (size < sizeof settings)
        return 0;
    memcpy(&settings, data, sizeof settings);
    const uint8_t *end = data + size;
    data += sizeof settings;
    int flags = settings.flags;
    Sample sample = {
        .swap = flags & SWAP,
        .across = flags & ACROSS,
        .down = flags & DOWN,
        .channels = flags & GREY_READ ? 1 : 3,
        .views = views,
        .view_count = 1 + settings.views % VIEWS,
    };
    for (int i = 0; i < sample.view_count; i++) {
        views[i] = (View){.steps = steps[i], .count = settings.counts[i] % (MOST_STEPS + 1)};
        size_t length = views[i].count * sizeof(Step);
        if ((size_t)(end - data) <= length)
            return 0;
        memcpy(steps[i], data, length);
        data += length;
    }
    size = end - data;

    Shape source = {1 + settings.width, 1 + settings.height, sample.channels}, shapes[VIEWS];
    Header header;
    if (flags & FILE_GIVEN) {
        if (!read_header(data, size, &header))
            return 0;
        sample.file = data;
        sample.size = size;
        source.width = sample.swap ? header.height : header.width;
        source.height = sample.swap ? header.width : header.height;
    }
    for (int i = 0; i < sample.view_count; i++) {
        shapes[i] = source;
        if (!final_shape(&views[i], &shapes[i]))
            return 0;
    }
    if (!sample.file) {
        source.channels = flags & GREY_IN ? 1 : 3;
        sample.pixels = allocate(source, sample.swap, NULL);
        for (ptrdiff_t i = 0; i < source.height * sample.pixels.row_stride; i++)
            sample.pixels.data[i] = data[i % size];
    }
    run_twice(&sample, views, shapes, flags);
    free(sample.pixels.data);
    return 0;
}
