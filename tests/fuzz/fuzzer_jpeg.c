/* Decodes, resizes and encodes. An input is a `Settings` and then a JPEG file; see seeds_jpeg.py.
 * Besides what the sanitizers find, it fails if two ways to the same picture disagree. */
#include <assert.h>

#include "check.h"
#include "encode.h"

#define MAX_WINDOWS 3

typedef struct {
    uint8_t left, top, width, height; /* of the box, in 255ths of what is available */
    uint8_t out_width, out_height;    /* see `side` */
    uint8_t flags, shrink, margin, channels, quality, layout;
} Window;

typedef struct {
    uint8_t flags, count;
    Window windows[MAX_WINDOWS];
} Settings;

enum { CHECKED = 1, PORTABLE_IS_FRESH = 2, LARGE = 0xF0 };               /* for `Settings` */
enum { SWAP = 1, ACROSS = 2, DOWN = 4, CROPPED = 8, WHOLE_PIXELS = 16 }; /* for a `Window` */
enum { PACKED, PLANAR, FLOATS, JPEG, LAYOUTS };

/* 0 stands for the box's own side. Large pictures are slow, so they need all the bits of LARGE. */
static int side(int setting, double own, bool large) {
    if (setting == 0)
        return min(own, large ? MAX_SIDE : 300);
    return large ? 1 + setting * setting * setting / 253 : setting % 80;
}

static Job make_job(const Settings *settings, Window window, const Header *header) {
    Job job = {
        .left = header->width * (window.left / 255.0),
        .top = header->height * (window.top / 255.0),
        .swap = window.flags & SWAP,
        .across = window.flags & ACROSS,
        .down = window.flags & DOWN,
        .checked = settings->flags & CHECKED,
        .shrink = 1 << window.shrink % 4,
        .bicubic = window.shrink & 4,
    };
    job.right = job.left + (header->width - job.left) * (window.width / 255.0);
    job.bottom = job.top + (header->height - job.top) * (window.height / 255.0);
    if (window.flags & WHOLE_PIXELS) {
        job.left = (int)job.left;
        job.top = (int)job.top;
        job.right = (int)job.right;
        job.bottom = (int)job.bottom;
    }
    bool large = (settings->flags & LARGE) == LARGE;
    double columns = job.right - job.left, rows = job.bottom - job.top;
    job.width = side(window.out_width, job.swap ? rows : columns, large);
    job.height = side(window.out_height, job.swap ? columns : rows, large);
    int *shorter = job.width < job.height ? &job.width : &job.height;
    *shorter = min(*shorter, (1 << 19) / max(1, max(job.width, job.height)));
    return job;
}

/* In memory of exactly its size, so that any stray access is found. */
static Picture make_picture(const Job *job, Window window, Buffer *memory) {
    static float levels[4 * 256];
    for (int i = 0; i < 4 * 256 && levels[4 * 256 - 1] == 0; i++)
        levels[i] = i;
    int layout = window.layout % LAYOUTS;
    int width = job->width + window.margin % 4, height = job->height + window.margin / 64;
    int channels = (int[]){1, 3, 4}[window.channels % (layout == JPEG ? 2 : 3)];
    ptrdiff_t size = layout == FLOATS ? sizeof(float) : 1;
    return (Picture){
        .data = reserve(memory, size * channels * width * height),
        .width = width,
        .height = height,
        .channels = channels,
        .row_stride = size * channels * width,
        .pixel_stride = layout == PACKED ? channels : size,
        .channel_stride = layout == PACKED ? 1 : size * width,
        .levels = layout == FLOATS ? levels : NULL,
    };
}

/* What one job gave. Both are empty if it was declined. */
typedef struct {
    Buffer pixels, file;
} Result;

static void release(Result result) {
    free(result.pixels.data);
    free(result.file.data);
}

static Result run(Workspace *workspace, const Job *job, Window window) {
    Result result = {0};
    Picture out = make_picture(job, window, &result.pixels);
    int quality = 1 + window.quality % 100;
    workspace->encoded_size = 0;
    if (window.layout % LAYOUTS == JPEG) {
        result.pixels.capacity = 0;
        transcode(workspace, job, out.width, out.height, out.channels, quality);
    } else if (!out.data || !render(workspace, job, &out)) {
        result.pixels.capacity = 0;
    } else if (!out.levels && out.channels != 4) {
        assert(encode(workspace, &out, quality));
    }
    if (workspace->encoded_size > 0)
        memcpy(reserve(&result.file, workspace->encoded_size),
               workspace->buffers[BUFFER_ENCODED].data, workspace->encoded_size);
    return result;
}

static void compare_buffers(const char *name, Buffer first, Buffer second) {
    assert(first.capacity == second.capacity);
    compare(name, first.data, second.data, first.capacity);
}

/* A file that is whole gives the same pixels when the parts outside the window are passed over. */
static void check_skipping(Workspace *workspace, Job job, Window window, bool must_be_whole) {
    window.layout = PLANAR;
    Buffer pixels[2] = {0};
    Picture whole = make_picture(&job, window, &pixels[0]);
    Picture skipped = make_picture(&job, window, &pixels[1]);
    job.checked = false;
    if (whole.data && render(workspace, &job, &whole)) {
        job.checked = true;
        assert(render(workspace, &job, &skipped));
        compare_buffers("a read that skips", pixels[0], pixels[1]);
    } else {
        assert(!must_be_whole);
    }
    free(pixels[0].data);
    free(pixels[1].data);
}

/* Whatever the kernel writes, it can read. */
static void check_written(Workspace *workspace, Buffer file, Window window) {
    Header header;
    assert(read_header(file.data, file.capacity, &header));
    window = (Window){window.left % 255,
                      window.top % 255,
                      clamp(window.width, 1, 254),
                      clamp(window.height, 1, 254),
                      9,
                      9,
                      .shrink = window.shrink,
                      .channels = 1};
    Job job = make_job(&(Settings){0}, window, &header);
    job.data = file.data;
    job.size = file.capacity;
    check_skipping(workspace, job, window, true);
}

/* Each of several windows from one decode is what it would be alone, without shrinking. */
static void check_windows(Workspace *shared, Workspace *alone, Job *jobs, const Window *windows,
                          int count) {
    Decoded decoded;
    if (!decode_windows(shared, jobs, count, &decoded))
        return;
    for (int i = 0; i < count; i++) {
        Buffer pixels[2] = {0};
        Picture first = make_picture(&jobs[i], windows[i], &pixels[0]);
        Picture second = make_picture(&jobs[i], windows[i], &pixels[1]);
        bool fits = max(first.width, first.height) <= MAX_SIDE;
        assert(render_window(shared, &decoded, &jobs[i], &first) == fits);
        jobs[i].shrink = decoded.shrink;
        if (render(alone, &jobs[i], &second))
            compare_buffers("one of several windows", pixels[0], pixels[1]);
        free(pixels[0].data);
        free(pixels[1].data);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* `used` has the tables and the memory of all earlier inputs, which must not matter. A finding
     * that does not repeat from its file alone depends on those. */
    static Workspace used;
    static const Routines *fastest;
    if (!fastest)
        fastest = init_routines();
    Settings settings;
    Header header;
    if (size < sizeof settings)
        return 0;
    memcpy(&settings, data, sizeof settings);
    data += sizeof settings;
    size -= sizeof settings;
    if (!read_header(data, size, &header))
        return 0;
    Job jobs[MAX_WINDOWS];
    for (int i = 0; i < MAX_WINDOWS; i++) {
        jobs[i] = make_job(&settings, settings.windows[i], &header);
        jobs[i].data = data;
        jobs[i].size = size;
    }

    /* The buffers of `fresh` are no larger than this input needs, so that overruns are found. */
    Workspace *fresh = calloc(1, sizeof *fresh);
    fresh->routines = settings.flags & PORTABLE_IS_FRESH ? &PORTABLE_ROUTINES : fastest;
    used.routines = settings.flags & PORTABLE_IS_FRESH ? fastest : &PORTABLE_ROUTINES;
    Window window = settings.windows[0];
    Result first = run(fresh, jobs, window), second = run(&used, jobs, window);
    compare_buffers("a picture", first.pixels, second.pixels);
    compare_buffers("a file", first.file, second.file);

    trim_workspace(fresh, 0);
    int choice = settings.count % (MAX_WINDOWS + 1);
    if (choice >= 2)
        check_windows(fresh, &used, jobs, settings.windows, choice);
    else if (choice == 1)
        check_skipping(fresh, jobs[0], window, false);
    else if (first.file.data)
        check_written(fresh, first.file, settings.windows[1]);

    release(first);
    release(second);
    trim_workspace(fresh, 0);
    free(fresh);
    trim_workspace(&used, 1 << 20);
    return 0;
}
