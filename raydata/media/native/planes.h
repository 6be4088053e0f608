/* Decodes the part of a scan that a window needs into planes of Y, Cb and Cr. */
#pragma once

#include "workspace.h"

/* In samples of the shrunk picture. `right` and `bottom` are not included. */
typedef struct {
    int left, top, right, bottom;
} Region;

typedef struct {
    uint8_t *data; /* the sample at `left`, `top`; rows have padding on both sides */
    ptrdiff_t stride;
    int left, top, bottom; /* what was decoded, in this component's own samples */
    int width, height;     /* of the whole component, decoded or not */
    int mcu_width, mcu_height;
} Plane;

INLINE uint8_t *sample_at(const Plane *plane, int x, int y) {
    return plane->data + (y - plane->top) * plane->stride + (x - plane->left);
}

typedef enum {
    DECODED,
    DECLINED,     /* the file is damaged, or memory has run out */
    TOO_DETAILED, /* it must be shrunk less; see detail.h, also for `reduction` */
} Outcome;

/* Decodes `region`, and the chroma samples around it, at 1/`shrink` of the size. Unless the file is
 * `checked`, all of it is read. If it is, only the markers of the other restart intervals are. */
Outcome decode_planes(Workspace *workspace, const Header *header, int shrink, double reduction,
                      Region region, bool checked, Plane planes[3]);
