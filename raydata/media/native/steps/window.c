#include "window.h"

#include "canvas.h"

static bool is_scaled(const Axis *axis) {
    return axis->stop - axis->start != axis->count || axis->start != round_down(axis->start);
}

static bool is_whole(const Axis *axis) {
    return axis->start == 0 && axis->stop == axis->available;
}

/* Keeps the outputs from `start` to `stop`. */
static void narrow_axis(Axis *axis, double start, double stop) {
    double scale = axis_scale(*axis), origin = axis->start;
    double first = axis->reversed ? axis->count - stop : start;
    double last = axis->reversed ? axis->count - start : stop;
    axis->start = origin + first * scale;
    if (origin + last * scale < axis->stop && last < axis->count)
        axis->stop = origin + last * scale;
}

/* A filter stops either at the box or at the picture's edge. A step that needs it to stop anywhere
 * else, or that scales a second time, cannot be joined. */
static bool join_step(Axis axes[2], const Step *step) {
    bool scaled = is_scaled(&axes[0]) || is_scaled(&axes[1]);
    bool whole = is_whole(&axes[0]) && is_whole(&axes[1]);
    if (step->kind == FLIP) {
        axes[step->mode != 0].reversed ^= true;
        return true;
    }
    if (step->kind == CROP && (!scaled || whole || !axes[0].cropped)) {
        for (int i = 0; i < 2; i++) {
            narrow_axis(&axes[i], step->n[i], step->n[2 + i]);
            axes[i].count = step->n[2 + i] - step->n[i];
            axes[i].cropped = !scaled;
        }
        return true;
    }
    bool cropped = step->flag || !has_box(step);
    if (step->kind == RESIZE && (step->mode == BILINEAR || step->mode == BICUBIC) && !scaled &&
        (cropped || whole)) {
        for (int i = 0; i < 2; i++) {
            Axis part = resize_axis(step, i, axes[i].count);
            narrow_axis(&axes[i], part.start, part.stop);
            axes[i].count = part.count;
            axes[i].bicubic = part.bicubic;
            axes[i].cropped = cropped;
        }
        return true;
    }
    return false;
}

Window leading_window(const View *view, int width, int height) {
    Window window = {.axes = {{.stop = width, .available = width, .count = width},
                              {.stop = height, .available = height, .count = height}}};
    while (window.steps < view->count && join_step(window.axes, &view->steps[window.steps]))
        window.steps++;
    return window;
}

/* As `shrink_for` in jpeg.py. */
static int shrink_for(const Axis axes[2]) {
    int shrink = 8;
    for (int i = 0; i < 2; i++) {
        int least = max(max(2 * axes[i].count, min(4 * axes[i].count, 448)), 192);
        while (shrink > 1 && axes[i].stop - axes[i].start < shrink * least)
            shrink /= 2;
    }
    return shrink;
}

static Axis mirrored_if(bool mirrored, Axis axis) {
    double start = axis.start;
    if (mirrored) {
        axis.start = axis.available - axis.stop;
        axis.stop = axis.available - start;
        axis.reversed ^= true;
    }
    return axis;
}

Job job_for(const Sample *sample, const Window *window) {
    Axis across = mirrored_if(sample->across, window->axes[0]);
    Axis down = mirrored_if(sample->down, window->axes[1]);
    Axis columns = sample->swap ? down : across, rows = sample->swap ? across : down;
    return (Job){
        .data = sample->file,
        .size = sample->size,
        .left = columns.start,
        .top = rows.start,
        .right = columns.stop,
        .bottom = rows.stop,
        .width = across.count,
        .height = down.count,
        .swap = sample->swap,
        .across = across.reversed,
        .down = down.reversed,
        .shrink = shrink_for(window->axes),
        .checked = sample->checked,
        .bicubic = across.bicubic,
        .cropped = across.cropped,
    };
}
