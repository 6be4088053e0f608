/* Holds the sums of luma to their definition. An input is a `Settings`, and then levels, which are
 * repeated to fill the picture. */
#include "check.h"
#include "routines.h"

typedef struct {
    uint16_t width, height, columns, rows;
    uint16_t offset; /* of the cells, from an aligned address */
} Settings;

static Sums plain_sums(const uint8_t *luma, int width, int height) {
    Sums sums = {0};
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            const uint8_t *at = luma + y * width + x;
            sums.squares += *at * *at;
            if (x == 0 || y == 0 || x == width - 1 || y == height - 1)
                continue;
            int laplacian = at[-width] + at[width] + at[-1] + at[1] - 4 * *at;
            sums.laplacian += laplacian;
            sums.laplacian_squares += laplacian * laplacian;
        }
    }
    return sums;
}

static int64_t *plain_cells(const uint8_t *luma, int width, int height, int rows, int columns) {
    int64_t *cells = calloc(rows * columns, sizeof *cells), *cell = cells;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++, cell++)
            for (int y = row * height / rows, bottom = (row + 1) * height / rows; y < bottom; y++)
                for (int x = column * width / columns, right = (column + 1) * width / columns;
                     x < right; x++)
                    *cell += luma[y * width + x];
    return cells;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const Routines *routines[2] = {&PORTABLE_ROUTINES};
    if (!routines[1])
        routines[1] = init_routines();
    Settings settings;
    if (size <= sizeof settings)
        return 0;
    memcpy(&settings, data, sizeof settings);
    data += sizeof settings;
    size -= sizeof settings;
    int width = 1 + settings.width % 8192, height = 1 + settings.height % (32768 / width);
    int columns = 1 + settings.columns % width, rows = 1 + settings.rows % height;
    size_t area = width * height, cells_size = sizeof(int64_t) * rows * columns;
    uint8_t *luma = malloc(area);
    for (size_t at = 0; at < area; at += size)
        memcpy(luma + at, data, min(size, area - at));

    Sums expected = plain_sums(luma, width, height), sums;
    int64_t *expected_cells = plain_cells(luma, width, height, rows, columns);
    for (int i = 0; i < 2; i++) {
        uint8_t *memory = malloc(settings.offset % 8 + cells_size);
        void *cells = memory + settings.offset % 8;
        if (!routines[i]->sum_luma(luma, width, height, cells, rows, columns, &sums))
            abort();
        compare("sum_luma", &expected, &sums, sizeof sums);
        compare("sum_luma's cells", expected_cells, cells, cells_size);
        free(memory);
    }
    free(expected_cells);
    free(luma);
    return 0;
}
