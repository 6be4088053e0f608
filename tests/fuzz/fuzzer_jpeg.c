/* libFuzzer's entry point. An input is a `Settings` and then a JPEG file; see seeds_jpeg.py.
 * Besides what the sanitizers find, it fails if the portable and the fastest routines disagree. */
#include <assert.h>

#include "check.h"
#include "encode.h"

typedef struct {
    uint8_t left, top, width, height; /* of the box, in 255ths of what is available */
    uint8_t out_width, out_height;    /* 0 for the box's own */
    uint8_t flags, shrink, margin, channels, quality, layout;
} Settings;

enum { SWAP = 1, ACROSS = 2, DOWN = 4, CHECKED = 8, WHOLE_PIXELS = 16 };
enum { PACKED, PLANAR, FLOATS, JPEG, LAYOUTS };

static Job make_job(Settings settings, const Header *header) {
    Job job = {
        .left = header->width * (settings.left / 255.0),
        .top = header->height * (settings.top / 255.0),
        .swap = settings.flags & SWAP,
        .across = settings.flags & ACROSS,
        .down = settings.flags & DOWN,
        .checked = settings.flags & CHECKED,
        .shrink = 1 << settings.shrink % 4,
        .bicubic = settings.shrink & 4,
    };
    job.right = job.left + (header->width - job.left) * (settings.width / 255.0);
    job.bottom = job.top + (header->height - job.top) * (settings.height / 255.0);
    if (settings.flags & WHOLE_PIXELS) {
        job.left = (int)job.left;
        job.top = (int)job.top;
        job.right = (int)job.right;
        job.bottom = (int)job.bottom;
    }
    int columns = min(job.right - job.left, 300), rows = min(job.bottom - job.top, 300);
    job.width = settings.out_width ? settings.out_width % 80 : job.swap ? rows : columns;
    job.height = settings.out_height ? settings.out_height % 80 : job.swap ? columns : rows;
    return job;
}

/* The pixels or the JPEG file, in memory of exactly their size. Empty if it was declined. */
static Buffer run(Workspace *workspace, const Job *job, Settings settings) {
    static float levels[4 * 256];
    for (int i = 0; i < 4 * 256; i++)
        levels[i] = i;
    int layout = settings.layout % LAYOUTS, quality = 1 + settings.quality % 100;
    int width = job->width + settings.margin % 4, height = job->height + settings.margin / 64;
    int channels = (int[]){1, 3, 4}[settings.channels % (layout == JPEG ? 2 : 3)];
    Buffer result = {0};
    workspace->encoded_size = 0;
    if (layout == JPEG) {
        if (transcode(workspace, job, width, height, channels, quality))
            memcpy(reserve(&result, workspace->encoded_size),
                   workspace->buffers[BUFFER_ENCODED].data, workspace->encoded_size);
        return result;
    }
    ptrdiff_t size = layout == FLOATS ? sizeof(float) : 1;
    Picture picture = {
        .data = reserve(&result, size * channels * width * height),
        .width = width,
        .height = height,
        .channels = channels,
        .row_stride = size * channels * width,
        .pixel_stride = layout == PACKED ? channels : size,
        .channel_stride = layout == PACKED ? 1 : size * width,
        .levels = layout == FLOATS ? levels : NULL,
    };
    if (!picture.data || !render(workspace, job, &picture))
        result.capacity = 0;
    else if (layout != FLOATS && channels != 4)
        assert(encode(workspace, &picture, quality));
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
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
    Job job = make_job(settings, &header);
    job.data = data;
    job.size = size;

    Workspace *workspace = calloc(1, sizeof *workspace);
    workspace->routines = fastest;
    Buffer first = run(workspace, &job, settings);
    /* Nothing may depend on what an earlier picture left in memory. */
    for (int i = 0; i < BUFFER_COUNT; i++)
        if (workspace->buffers[i].data)
            memset(workspace->buffers[i].data, 0x55, workspace->buffers[i].capacity);
    workspace->routines = &PORTABLE_ROUTINES;
    Buffer second = run(workspace, &job, settings);
    assert(first.capacity == second.capacity);
    compare("a picture", first.data, second.data, first.capacity);

    free(first.data);
    free(second.data);
    trim_workspace(workspace, 0);
    free(workspace);
    return 0;
}
