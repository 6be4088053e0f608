/* Runs the programs of one sample, from a JPEG file or from pixels, into the caller's arrays. */
#pragma once

#include "step.h"
#include "workspace.h"

typedef struct {
    const Step *steps;
    size_t count;
    Picture out;
} View;

typedef struct {
    const uint8_t *file; /* NULL for pixels */
    size_t size;
    bool swap, across, down; /* the turn that makes the file upright */
    bool checked;            /* whether reading may stop below the windows */
    Picture pixels;          /* bytes, with 1 or 3 channels */
    int channels;            /* that the programs begin with: 1 or 3 */
    const View *views;
    int view_count;
} Sample;

typedef enum { AUGMENTED, FILE_DECLINED, BAD_PROGRAM, OUT_OF_MEMORY } Result;

/* Call once, before `augment`. */
void init_steps(void);

Result augment(Workspace *workspace, const Sample *sample);
