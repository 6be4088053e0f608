/* Writes rows of grey or RGB to the caller's pixels, in their layout, mode and type. */
#pragma once

#include "routines.h"

/* A channel's levels, if each is exactly `byte * times + plus`. That is quicker than a lookup. */
typedef struct {
    bool exact;
    float times, plus;
} Ramp;

typedef struct {
    const Routines *routines;
    const Picture *picture;
    int width, height; /* of the window, which is centred on the picture */
    int channels;      /* of the rows: 1 or 3 */
    uint8_t *scratch;  /* room for one row */
    Ramp ramps[3];
} Output;

/* Sets the `ramps`, which may also be left as zeros. */
void find_ramps(Output *output);

/* Sets every channel to zero around the window. */
void clear_margins(const Output *output);

/* `y` is counted from the top of the window. */
void write_row(const Output *output, int y, const uint8_t *const rows[3]);

/* Call after the last row, so that other threads see them all. */
void finish_rows(void);
