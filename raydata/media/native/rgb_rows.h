/* Turns decoded planes into rows of R, G and B, from the top down. Grey rows stay where they are.
 */
#pragma once

#include "planes.h"

typedef struct {
    const Routines *routines;
    const Plane *planes;
    int left, width; /* of the rows; `left` is on a chroma sample */
    int top, bottom; /* the rows that have been converted */
    uint8_t *data;
    int mask; /* from a row's distance to `top` to its place, where only the latest are kept */
    ptrdiff_t row_stride, channel_stride;
    uint8_t *chroma[2]; /* upsampled */
} RgbRows;

/* Prepares to convert `region`, keeping the latest `kept` rows. False if memory has run out. */
bool start_rgb_rows(RgbRows *rows, const Routines *routines, const Header *header,
                    const Plane *planes, Region region, int kept, Buffer *memory);

/* Converts the rows above `bottom` that have not been. */
void convert_rows(RgbRows *rows, int bottom);

/* The first channel's sample at `x`, `y`. */
INLINE const uint8_t *rgb_at(const RgbRows *rows, int x, int y) {
    return rows->data + ((y - rows->top) & rows->mask) * rows->row_stride + (x - rows->left);
}
