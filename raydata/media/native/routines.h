/* The inner loops, in a table that is filled for the CPU. All tables give the same bytes. */
#pragma once

#include "colour.h"
#include "entropy.h"
#include "entropy_writer.h"
#include "fdct.h"
#include "idct.h"
#include "resize.h"
#include "sums.h"

typedef struct {
    const char *name;
    ReadMcus *decode_mcus, *skip_mcus;
    InverseDct *idct[4]; /* for sizes 1, 2, 4 and 8 */
    UpsampleRow *upsample_row;
    YccToRgb *ycc_to_rgb;
    BlendRows *blend_rows;
    ResizeRows *resize_rows;
    Interleave *interleave;
    Deinterleave *deinterleave;
    RgbToYcc *rgb_to_ycc;
    ForwardDct *fdct;
    WriteBlock *write_block;
    RgbToGrey *rgb_to_grey;
    SumLuma *sum_luma;
} Routines;

extern const Routines PORTABLE_ROUTINES;

/* Call once, before anything else. Returns the fastest routines that this CPU can run. */
const Routines *init_routines(void);
