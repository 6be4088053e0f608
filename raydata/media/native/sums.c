#include "sums.h"

/* So many squares of at most 1020 * 1020 fit in 32 bits. Compilers vectorise the loops below only
 * if each does one thing. */
#define RUN 2048

INLINE int32_t sum_of_squares(const int16_t *values, size_t count) {
    int32_t squares = 0;
    for (size_t x = 0; x < count; x++)
        squares += values[x] * values[x];
    return squares;
}

INLINE void add_levels(const uint8_t *restrict row, int width, uint32_t *restrict band,
                       Sums *sums) {
    int16_t levels[RUN];
    for (int start = 0; start < width; start += RUN, row += RUN, band += RUN) {
        size_t count = min(RUN, width - start);
        for (size_t x = 0; x < count; x++) {
            levels[x] = row[x];
            band[x] += row[x];
        }
        sums->squares += sum_of_squares(levels, count);
    }
}

INLINE void add_laplacian(const uint8_t *row, int width, Sums *sums) {
    int16_t values[RUN];
    for (int start = 1; start < width - 1; start += RUN) {
        const uint8_t *at = row + start, *above = at - width, *below = at + width, *left = at - 1;
        size_t count = min(RUN, width - 1 - start);
        for (size_t x = 0; x < count; x++)
            values[x] = (int16_t)(above[x] + below[x] + left[x] + at[x + 1] - 4 * at[x]);
        int32_t total = 0;
        for (size_t x = 0; x < count; x++)
            total += values[x];
        sums->laplacian += total;
        sums->laplacian_squares += sum_of_squares(values, count);
    }
}

INLINE bool sum_luma(const uint8_t *luma, int width, int height, uint8_t *cells, int rows,
                     int columns, Sums *sums) {
    uint32_t *band = malloc(width * sizeof *band); /* each column's sum in one row of cells */
    if (!band)
        return false;
    *sums = (Sums){0};
    for (int64_t row = 0, y = 0; row < rows; row++) {
        memset(band, 0, width * sizeof *band);
        for (int64_t end = (row + 1) * height / rows; y < end; y++) {
            add_levels(luma + y * width, width, band, sums);
            if (y > 0 && y < height - 1)
                add_laplacian(luma + y * width, width, sums);
        }
        int64_t total = 0, reach = width; /* a cell's right edge, times `columns` */
        for (int64_t x = 0; x < width; x++) {
            total += band[x];
            if ((x + 2) * columns > reach) {
                memcpy(cells, &total, sizeof total);
                cells += sizeof total;
                total = 0;
                reach += width;
            }
        }
    }
    free(band);
    return true;
}

bool sum_luma_c(const uint8_t *luma, int width, int height, void *cells, int rows, int columns,
                Sums *sums) {
    return sum_luma(luma, width, height, cells, rows, columns, sums);
}

#ifdef HAVE_AVX2
AVX2 bool sum_luma_avx2(const uint8_t *luma, int width, int height, void *cells, int rows,
                        int columns, Sums *sums) {
    return sum_luma(luma, width, height, cells, rows, columns, sums);
}
#endif
