/* The crops, flips and resize that begin a program, joined so that only their part is decoded. */
#pragma once

#include "augment.h"
#include "render.h"

typedef struct {
    Axis axes[2]; /* across and down the upright source */
    size_t steps; /* how many of the program's it stands for */
} Window;

Window leading_window(const View *view, int width, int height);

/* The same window of the sample's file. */
Job job_for(const Sample *sample, const Window *window);
