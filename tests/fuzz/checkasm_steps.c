/* Calls each loop of the augmentation steps beside its portable twin on random and extreme input.
 */
#include "check.h"
#include "steps/canvas.h"

#define ROUNDS 400
#define COUNT 512
#define MARGIN (8 * COUNT)

/* The portable loops, then the fastest. */
static const Loops *loops[2];

static uint8_t in[3][COUNT + 2 * MARGIN], out[2][3][COUNT];

static double between(double low, double high) {
    return low + (high - low) * below(1 << 20) / (1 << 20);
}

static void reset(void) {
    for (int i = 0; i < 6; i++)
        memcpy(out[i / 3][i % 3], in[i % 3], COUNT);
}

#define CHECK(loop, ...)                                                                           \
    do {                                                                                           \
        reset();                                                                                   \
        for (int i = 0; i < 2; i++)                                                                \
            loops[i]->loop(__VA_ARGS__);                                                           \
        compare(#loop, out[0], out[1], sizeof out[0]);                                             \
    } while (0)

static void check_bytes(void) {
    size_t count = 1 + below(COUNT);
    uint8_t *rgb[3] = {in[0], in[1], in[2]}, table[256];
    Luma luma = {19589 + below(7), below(2) << 15};
    Mix mix = mix_for(&(Step){.flavour = below(3), .v = {between(0, 1 << below(6))}});
    double turns = between(-0.5, 0.5);
    int stride = below(COUNT);
    randomise(table, sizeof table);
    CHECK(look_up, out[i][0], table, count);
    for (size_t i = 0; i < count; i++)
        compare("look_up", &out[0][0][i], &table[in[0][i]], 1);
    CHECK(luma, rgb, luma, out[i][0], count);
    CHECK(mix, out[i][0], in[1], mix, count);
    CHECK(smooth, in[0] + MARGIN, stride, out[i][0], count);
    CHECK(hue, out[i][0], out[i][1], out[i][2], turns, count % 2, count);
    CHECK(pillow_hue, out[i][0], out[i][1], out[i][2], (int)(turns * 255), count);
    CHECK(extremes, in[1], count, &out[i][0][0], &out[i][0][1]);
    CHECK(reverse, in[1], out[i][0], count);
    uint32_t sums[2] = {loops[0]->sum(in[0], count), loops[1]->sum(in[0], count)};
    compare("sum", &sums[0], &sums[1], sizeof *sums);
}

static void check_convolve(void) {
    static uint16_t wide[2][COUNT + 2 * MARGIN], filtered[2][COUNT];
    size_t count = 1 + below(COUNT);
    int step = below(2) ? 1 : 1 + below(200);
    Taps taps = {.radius = below(20), .bias = below(128), .mask = below(2) ? 0xFF80 : 0xFFFF};
    randomise(taps.weights, sizeof taps.weights);
    for (int i = 0; i < 2; i++) {
        loops[i]->widen(in[0], wide[i], COUNT + 2 * MARGIN);
        loops[i]->convolve(wide[i] + MARGIN, step, &taps, filtered[i], count);
    }
    compare("widen", wide[0], wide[1], sizeof wide[0]);
    compare("convolve", filtered[0], filtered[1], count * sizeof(uint16_t));
    CHECK(narrow, filtered[i], out[i][0], count);
}

static void check_affine(void) {
    enum { SIDE = 32, STRIDE = SIDE + 2 * BORDER };
    static uint32_t pixels[2][STRIDE * STRIDE + 32], rows[2][COUNT];
    static int32_t points[2][3][COUNT];
    int16_t weights[(1 << POINT_BITS) + 1][4];
    for (int i = 0; i < 4 * ((1 << POINT_BITS) + 1); i++)
        weights[i / 4][i % 4] = below(7000) - 2000;
    int count = 1 + below(COUNT), taps = 2 + 2 * below(2), y = below(SIDE);
    double scale = below(8) ? 1 : 1e8;
    double line[4] = {between(-9, 40), between(-1, 1) * scale, between(-9, 40), between(-1, 1)};
    Grid grid = {line[1] / 16, line[3] / 16, line[0] / 16, 20.5f, 7, SIDE / 2};
    for (int i = 0; i < 2; i++) {
        Texture texture = {pixels[i], STRIDE, weights, taps, 1 << 19};
        loops[i]->pack((uint8_t *[]){in[0], in[1], in[2]}, pixels[i], STRIDE * STRIDE);
        loops[i]->locate(line[0], line[1], SIDE - 2, points[i][0], count);
        loops[i]->locate(line[2], line[3], SIDE - 2, points[i][1], count);
        loops[i]->locate_on_grid(grid, y, points[i][2], count);
        loops[i]->interpolate(&texture, points[i][0], points[i][1], rows[i], count);
    }
    compare("pack", pixels[0], pixels[1], sizeof pixels[0]);
    compare("locate", points[0], points[1], sizeof points[0]);
    compare("interpolate", rows[0], rows[1], count * sizeof(uint32_t));
}

int main(void) {
    loops[0] = &PORTABLE_LOOPS;
    loops[1] = loops_for(init_routines());
    for (int round = 0; round < ROUNDS; round++) {
        randomise(in, sizeof in);
        check_bytes();
        check_convolve();
        check_affine();
    }
    printf("the steps' %s loops agree with portable\n", loops[1]->name);
    return 0;
}
