/* A step of augmentation, as raydata/media/steps.py packs it. A program is a list of steps. */
#pragma once

#include "common.h"

/* Beside each kind are the fields that it uses. */
enum {
    RESIZE,       /* flavour; mode: interpolation; flag: cropped; n: size; v: box, or zeros */
    CROP,         /* n: box */
    FLIP,         /* mode: whether down */
    PAD,          /* mode: padding; fill; n: margins */
    AFFINE,       /* flavour; mode: interpolation; flag: whether filled; fill; n: size; v: matrix */
    BRIGHTNESS,   /* flavour; v: factor */
    CONTRAST,     /* flavour; v: factor */
    SATURATION,   /* flavour; v: factor */
    HUE,          /* flavour; v: turns */
    GREY,         /* flavour; mode: channels */
    SOLARISE,     /* v: threshold */
    SOLARISE_ADD, /* n: amount, threshold */
    POSTERISE,    /* mode: bits */
    INVERT,
    EQUALISE,
    AUTOCONTRAST, /* flavour */
    SHARPNESS,    /* flavour; v: factor */
    BLUR,         /* n: taps across and down; v: sigma across and down */
    BOX_BLUR,     /* v: radius */
    ERASE,        /* fill; n: box */
    ERASE_FLOATS, /* seed; n: box; v: three means, three deviations */
};
enum { TENSOR, PILLOW, FLOAT };
enum { NEAREST, BILINEAR, BICUBIC, NEAREST_FLOOR };
enum { CONSTANT, EDGE, REFLECT, SYMMETRIC };

#define MAX_AREA (16384 * 16384)
#define MAX_FACTOR 32 /* of saturation and sharpness */
#define MAX_RADIUS 255

typedef struct {
    uint8_t kind, flavour, mode, flag;
    union {
        uint8_t fill[4];
        uint32_t seed;
    };
    int32_t n[4];
    double v[6];
} Step;
_Static_assert(sizeof(Step) == 72, "steps.py packs 72 bytes");

typedef struct {
    int width, height, channels;
} Shape;

/* Whether one step can run on `shape`, which becomes what the step makes of it. */
bool check_step(const Step *step, Shape *shape);

/* Whether the steps can run on a picture of `shape`, and fill `out`. Nothing else checks them. */
bool check_program(const Step *steps, size_t count, Shape shape, const Picture *out);

/* Whether a resize names a box, in place of the whole picture. */
INLINE bool has_box(const Step *step) {
    return step->v[0] != 0 || step->v[1] != 0 || step->v[2] != 0 || step->v[3] != 0;
}

/* The functions of libm differ between machines in their last bit. This is for `x` up to 0. */
INLINE double exponential(double x) {
    if (x < -40)
        return 0;
    double small = x / 1024,
           value = 1 + small * (1 + small / 2 * (1 + small / 3 * (1 + small / 4)));
    for (int i = 0; i < 10; i++)
        value *= value;
    return value;
}

/* For numbers that fit in 63 bits. */
INLINE double round_down(double x) {
    double whole = (double)(int64_t)x;
    return whole > x ? whole - 1 : whole;
}
