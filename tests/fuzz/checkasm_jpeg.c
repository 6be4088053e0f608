/* Calls each vector routine beside its plain C twin on random and extreme input. */
#include "check.h"
#include "routines.h"

#define ROUNDS 2000
#define WIDTH 256
#define ROW (4 * WIDTH + ROW_PADDING)

/* The portable routines, then the fastest. */
static const Routines *routines[2];

static void check_idct(void) {
    int scale = 2 + below(2), range = 1 << below(16), count = below(64);
    int16_t coefficients[64], quantisers[64];
    uint8_t out[2][64] = {0};
    for (int i = 0; i < 64; i++) {
        quantisers[i] = below(256);
        coefficients[i] = i <= count ? below(2 * range) - range : 0;
    }
    for (int i = 0; i < 2; i++)
        routines[i]->idct[scale](coefficients, quantisers, out[i], 8);
    compare("idct", out[0], out[1], 64);
}

static void check_fdct(void) {
    uint8_t samples[64];
    float factors[64];
    Block out[2];
    uint64_t nonzero[2];
    randomise(samples, sizeof samples);
    for (int i = 0; i < 64; i++)
        factors[i] = 1.0f / (8 * (1 + below(1 << below(9))));
    for (int i = 0; i < 2; i++)
        nonzero[i] = routines[i]->fdct(samples, 8, factors, out[i].values);
    compare("fdct", out[0].values, out[1].values, 64 * sizeof(int16_t));
    compare("fdct's mask", &nonzero[0], &nonzero[1], sizeof nonzero[0]);
}

static void check_colour(void) {
    static uint8_t in[6][ROW], out[2][4][ROW];
    randomise(in, sizeof in);
    uint8_t *upper[3] = {in[0], in[1], in[2]}, *lower[3] = {in[3], in[4], in[5]};
    uint8_t *planes[2][4] = {{out[0][0], out[0][1], out[0][2], out[0][3]},
                             {out[1][0], out[1][1], out[1][2], out[1][3]}};
    int width = 1 + below(WIDTH), bias = below(9);

    for (int i = 0; i < 2; i++) {
        routines[i]->upsample_row(in[0] + 1, in[1] + 1, out[i][0], width, bias, 8 - bias);
        routines[i]->rgb_to_grey((const uint8_t **)upper, out[i][2], width);
    }
    compare("rgb_to_grey", out[0][2], out[1][2], width);
    compare("upsample_row", out[0][0], out[1][0], 2 * width);

    for (int i = 0; i < 2; i++)
        routines[i]->ycc_to_rgb((const uint8_t **)upper, planes[i], width);
    for (int c = 0; c < 3; c++)
        compare("ycc_to_rgb", out[0][c], out[1][c], width);

    width = round_up(width, 16);
    for (int i = 0; i < 2; i++)
        routines[i]->rgb_to_ycc(upper, lower, planes[i], planes[i] + 2, width);
    for (int c = 0; c < 4; c++)
        compare("rgb_to_ycc", out[0][c], out[1][c], c < 2 ? width : width / 2);
}

/* These two have no padding on the side of the packed pixels. */
static void check_packing(void) {
    static uint8_t planes[2][3][ROW];
    int width = 1 + below(WIDTH), pixel_stride = 3 + below(2);
    size_t size = pixel_stride * (width - 1) + 3;
    uint8_t *pixels = malloc(size), *packed[2];
    randomise(pixels, size);
    for (int i = 0; i < 2; i++) {
        uint8_t *rgb[3] = {planes[i][0], planes[i][1], planes[i][2]};
        routines[i]->deinterleave(pixels, pixel_stride, rgb, width);
        routines[i]->interleave((const uint8_t **)rgb, packed[i] = malloc(3 * width), width);
    }
    for (int c = 0; c < 3; c++)
        compare("deinterleave", planes[0][c], planes[1][c], width);
    compare("interleave", packed[0], packed[1], 3 * width);
    free(pixels);
    free(packed[0]);
    free(packed[1]);
}

/* The vector routines round in other ways, so chance is not enough: try each Cb with each Cr. */
static void check_all_chroma(void) {
    static uint8_t in[3][ROW], out[2][3][ROW];
    for (int round = 0; round < 3 * 256; round++) {
        for (int x = 0; x < 256; x++) {
            in[0][x] = (uint8_t[]){0, 128, 255}[round / 256];
            in[1][x] = x;
            in[2][x] = round % 256;
        }
        for (int i = 0; i < 2; i++)
            routines[i]->ycc_to_rgb((const uint8_t *[]){in[0], in[1], in[2]},
                                    (uint8_t *[]){out[i][0], out[i][1], out[i][2]}, 256);
        for (int c = 0; c < 3; c++)
            compare("ycc_to_rgb", out[0][c], out[1][c], 256);
    }
}

static void check_resize(void) {
    static uint8_t in[ROW + 5], out[2][2 * ROW];
    static Buffer memory[2];
    const uint8_t *rows[WIDTH + 1];
    randomise(in, sizeof in);
    int available = 1 + below(WIDTH), width = 1 + below(WIDTH);
    double start = below(8 * available) / 8.0;
    Axis axis = {start,    available, available, 1 + below(1 << below(9)),
                 below(2), below(2),  below(2)};
    Filter filter;
    if (!build_filter(&filter, axis, &memory[0]) || !group_filter(&filter, &memory[1]))
        exit(1);
    for (int i = 0; i < 2; i++)
        routines[i]->resize_rows(in, 5, 2, &filter, out[i], ROW);
    for (int y = 0; y < 2; y++)
        compare("resize_rows", out[0] + y * ROW, out[1] + y * ROW, axis.count);

    for (int i = 0; i <= WIDTH; i++)
        rows[i] = in + below(WIDTH);
    for (int i = 0; i < 2; i++)
        routines[i]->blend_rows(rows, filter.weights, filter.used[0], out[i], width);
    compare("blend_rows", out[0], out[1], width);
}

int main(void) {
    routines[0] = &PORTABLE_ROUTINES;
    routines[1] = init_routines();
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 20; i++) {
            check_idct();
            check_fdct();
        }
        check_colour();
        check_packing();
        check_resize();
    }
    check_all_chroma();
    printf("JPEG: %s agrees with portable\n", routines[1]->name);
    return 0;
}
