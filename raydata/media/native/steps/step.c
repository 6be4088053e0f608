#include "step.h"

#include "markers.h"

/* Written so that a NaN fails. */
static bool within(double value, double low, double high) {
    return value >= low && value <= high;
}

static bool all_within(const double *values, int count, double low, double high) {
    for (int i = 0; i < count; i++)
        if (!within(values[i], low, high))
            return false;
    return true;
}

static bool set_size(Shape *shape, int64_t width, int64_t height) {
    if (!within(width, 1, MAX_SIDE) || !within(height, 1, MAX_SIDE) || width * height > MAX_AREA)
        return false;
    shape->width = (int)width;
    shape->height = (int)height;
    return true;
}

/* The box may be empty. */
static bool is_inside(const int32_t box[4], const Shape *shape) {
    return within(box[0], 0, box[2]) && box[2] <= shape->width && within(box[1], 0, box[3]) &&
           box[3] <= shape->height;
}

/* A box that was computed in floats may pass the edge by a rounding error. */
static bool spans(double start, double stop, int side) {
    return start >= 0 && start + 1e-3 <= stop && stop <= side + 1e-6;
}

static bool check_pad(const Step *step, Shape *shape) {
    const int32_t *n = step->n;
    return step->mode <= SYMMETRIC && min(min(n[0], n[1]), min(n[2], n[3])) >= 0 &&
           set_size(shape, (int64_t)shape->width + n[0] + n[2],
                    (int64_t)shape->height + n[1] + n[3]);
}

bool check_step(const Step *step, Shape *shape) {
    const int32_t *n = step->n;
    const double *v = step->v;
    switch (step->kind) {
    case RESIZE:
        return step->mode <= NEAREST_FLOOR &&
               (!has_box(step) ||
                (spans(v[0], v[2], shape->width) && spans(v[1], v[3], shape->height))) &&
               set_size(shape, n[0], n[1]);
    case CROP:
        return is_inside(n, shape) && set_size(shape, n[2] - n[0], n[3] - n[1]);
    case PAD:
        return check_pad(step, shape);
    case AFFINE:
        return step->mode <= (step->flavour == PILLOW ? BICUBIC : BILINEAR) &&
               all_within(v, 6, -1e9, 1e9) && set_size(shape, n[0], n[1]);
    case BRIGHTNESS:
    case CONTRAST:
    case SOLARISE:
        return within(v[0], -1e6, 1e6);
    case SATURATION:
    case SHARPNESS:
        return within(v[0], 2 - MAX_FACTOR, MAX_FACTOR);
    case HUE:
        return within(v[0], -0.5, 0.5);
    case GREY:
        shape->channels = step->mode;
        return step->mode == 1 || step->mode == 3;
    case SOLARISE_ADD:
        return within(n[0], -1e6, 1e6);
    case POSTERISE:
        return step->mode <= 8;
    case BLUR:
        return n[0] % 2 == 1 && n[1] % 2 == 1 && max(n[0], n[1]) / 2 <= MAX_RADIUS &&
               all_within(v, 2, 1e-30, 1e30);
    case BOX_BLUR:
        return within(v[0], 0, MAX_RADIUS - 5);
    case ERASE:
        return is_inside(n, shape);
    case ERASE_FLOATS:
        return is_inside(n, shape) && all_within(v, 6, -1e30, 1e30);
    case FLIP:
    case INVERT:
    case EQUALISE:
    case AUTOCONTRAST:
        return true;
    default:
        return false;
    }
}

bool check_program(const Step *steps, size_t count, Shape shape, const Picture *out) {
    if (!set_size(&shape, shape.width, shape.height))
        return false;
    bool in_floats = false;
    for (const Step *step = steps; step < steps + count; step++) {
        if (step->flavour > FLOAT || !check_step(step, &shape) ||
            (in_floats && step->kind != ERASE_FLOATS))
            return false;
        in_floats = step->kind == ERASE_FLOATS;
    }
    return shape.width == out->width && shape.height == out->height &&
           (out->channels == 3 || (out->channels == 1 && shape.channels == 1)) &&
           (out->levels || !in_floats);
}
