/* One pass over a picture's luma, for its statistics and its perceptual hash. */
#pragma once

#include "common.h"

/* The Laplacian is that of the pixels that have four neighbours. */
typedef struct {
    int64_t squares, laplacian, laplacian_squares;
} Sums;

/* Also fills `cells` with the sums of the levels in a grid of `rows` by `columns`, whose edges are
 * rounded down. They are int64_t, at any address. `luma` is contiguous. Returns false if there is
 * no memory. */
typedef bool SumLuma(const uint8_t *luma, int width, int height, void *cells, int rows, int columns,
                     Sums *sums);

SumLuma sum_luma_c, sum_luma_avx2;
