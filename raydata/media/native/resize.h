/* Pillow's antialiased bilinear and bicubic resize, one axis at a time, on planes of bytes. */
#pragma once

#include "common.h"

#define WEIGHT_BITS 14
#define WEIGHT_HALF (1 << (WEIGHT_BITS - 1))

/* Scale the samples from `start` to `stop`, of `available`, to `count`. */
typedef struct {
    double start, stop;
    int available, count;
    bool reversed, bicubic;
    bool cropped; /* whether the samples beyond `start` and `stop` are left out, as after a crop */
} Axis;

/* Samples for each output. */
INLINE double axis_scale(Axis axis) {
    return (axis.stop - axis.start) / axis.count;
}

/* How AVX2 gathers the samples of 8 outputs: 4 from each of two 16-byte loads. */
typedef struct {
    uint8_t shuffle[32];
    int offsets[2];
} FilterGroup;

/* Each output is a weighted sum of neighbouring samples. */
typedef struct {
    int count;
    int low, high;    /* the samples that any output uses */
    int taps;         /* the most samples that one output uses */
    int stride;       /* between outputs' weights: a multiple of 8, filled with zeros */
    int *first;       /* by output: its first sample, counted from `low` */
    int *used;        /* by output: how many samples */
    int16_t *weights; /* each output's add up to 1 << WEIGHT_BITS; a bicubic's may be negative */
    bool copies;      /* whether the outputs are just the samples from `low` on */
    /* The same filter for AVX2, if `group_filter` found that 4 outputs fit in 16 samples. */
    FilterGroup *groups;
    bool narrow;             /* whether 8 do, so that each group's two offsets are the same */
    uint32_t *group_weights; /* by group, then by pair of taps, then by output */
} Filter;

/* The samples that the outputs may use: from `*low` to before `*high`. */
void axis_span(Axis axis, int *low, int *high);

/* Both return false if memory has run out. */
bool build_filter(Filter *filter, Axis axis, Buffer *memory);
bool group_filter(Filter *filter, Buffer *memory);

/* The weighted sum of `taps` rows. If that is odd, a further row and a zero weight must follow. */
typedef void BlendRows(const uint8_t *const *rows, const int16_t *weights, int taps, uint8_t *out,
                       int width);
/* Each of `count` rows starts at sample `low`. They may lie side by side, and the last has the
 * filter's `stride` bytes more than the usual padding. */
typedef void ResizeRows(const uint8_t *rows, ptrdiff_t stride, int count, const Filter *filter,
                        uint8_t *out, ptrdiff_t out_stride);

BlendRows blend_rows_c, blend_rows_avx2;
ResizeRows resize_rows_c, resize_rows_avx2;
