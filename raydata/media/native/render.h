/* A window of a JPEG file to pixels.
 *
 * Colour is converted and clipped before the resize, as in Pillow. Resizing Y, Cb and Cr would be
 * a little faster, but is wrong where colours are saturated.
 */
#pragma once

#include "rgb_rows.h"

typedef struct {
    const uint8_t *data;
    size_t size;
    double left, top, right, bottom; /* the box, in the picture as it is stored */
    int width, height;               /* what the box becomes, once turned */
    bool swap, across, down;         /* the turn: swap the axes, then mirror */
    int shrink;                      /* 1, 2, 4 or 8: the most that the IDCT may scale down */
    bool checked;                    /* whether what the box does not need may go unread */
    bool cropped;                    /* whether the resize sees nothing outside the box */
    bool bicubic;                    /* in place of bilinear */
} Job;

/* Centres the window on `out`, with zeros around it. False declines the file, with `out` as it was.
 */
bool render(Workspace *workspace, const Job *job, const Picture *out);

/* The samples that some windows of one file need. They last until the workspace decodes again. */
typedef struct {
    Header header;
    int shrink;
    Region region;
    Plane planes[3];
    RgbRows shared; /* has `data` if the windows overlap so much that the region was converted */
} Decoded;

/* The first half of `render`, once for several jobs with the same file. False declines the file.
 * Only a lone window is shrunk by the IDCT, since the error of that is judged over all of them. */
bool decode_windows(Workspace *workspace, const Job *jobs, int count, Decoded *decoded);

/* The second half, for one of those jobs. False if `out` is too small, or memory has run out. */
bool render_window(Workspace *workspace, const Decoded *decoded, const Job *job,
                   const Picture *out);
