/* The picture that a program works on, and the steps that change it.
 *
 * Steps take what `check_program` has passed. Those that return false have run out of memory.
 */
#pragma once

#include "loops.h"
#include "workspace.h"

/* A plane for each channel. The stride is a multiple of 32, and each plane has room around it, so
 * a loop may treat a whole plane as one long row. */
typedef struct {
    uint8_t *data[3];
    int width, height, channels;
    ptrdiff_t stride;
} Planes;

typedef struct {
    Workspace *workspace;
    const Loops *loops;
    Planes planes;
    int side; /* which of two buffers has the planes */
    /* Neighbouring steps that map levels are joined in these, which are applied as late as can be.
     */
    bool has_tables;
    uint8_t tables[3][256];
} Canvas;

/* The loops for the same CPU as `routines`. */
const Loops *loops_for(const Routines *routines);

INLINE size_t plane_size(const Planes *planes) {
    return (size_t)planes->stride * planes->height;
}

INLINE uint8_t *row_at(const Planes *planes, int channel, int y) {
    return planes->data[channel] + y * planes->stride;
}

/* `size` bytes on a cache line, with 256 to spare on both sides. */
INLINE void *reserve_padded(Canvas *canvas, int buffer, size_t size) {
    uint8_t *data = reserve(&canvas->workspace->buffers[buffer], size + 576);
    return data ? data + 256 + -(uintptr_t)data % 64 : NULL;
}

/* Three planes are laid out, so that a grey picture can become a colour one in place. */
static inline bool reserve_planes(Canvas *canvas, int buffer, Shape shape, Planes *planes) {
    *planes = (Planes){{0}, shape.width, shape.height, shape.channels, round_up(shape.width, 32)};
    size_t size = (plane_size(planes) + 383) / 64 * 64;
    uint8_t *data = reserve_padded(canvas, buffer, 3 * size);
    for (int c = 0; data && c < 3; c++)
        planes->data[c] = data + c * size;
    return data != NULL;
}

/* Gives the canvas new planes to fill. The earlier ones last until the next such call. */
static inline bool renew_planes(Canvas *canvas, int width, int height) {
    canvas->side = !canvas->side;
    return reserve_planes(canvas, canvas->side ? BUFFER_STEP_BACK : BUFFER_STEP_FRONT,
                          (Shape){width, height, canvas->planes.channels}, &canvas->planes);
}

/* Which of `count` places stands at `place`, which may be outside, under any padding but CONSTANT.
 */
INLINE int padded_place(int place, int count, int padding) {
    if (place >= 0 && place < count)
        return place;
    if (padding == EDGE || count == 1)
        return clamp(place, 0, count - 1);
    int repeated = padding == SYMMETRIC, period = 2 * (count - 1 + repeated);
    place = (place < 0 ? -place - repeated : place) % period;
    return place < count ? place : period - repeated - place;
}

/* tones.c */
void apply_tables(Canvas *canvas);
void map_levels(Canvas *canvas, const Step *step);
void equalise(Canvas *canvas);
void autocontrast(Canvas *canvas, const Step *step);
void make_grey(Canvas *canvas, const Step *step);
void saturate(Canvas *canvas, const Step *step);
void shift_hue(Canvas *canvas, const Step *step);
Mix mix_for(const Step *step);

/* filters.c */
bool sharpen(Canvas *canvas, const Step *step);
bool blur(Canvas *canvas, const Step *step);
bool box_blur(Canvas *canvas, const Step *step);

/* geometry.c */
Axis resize_axis(const Step *step, int down, int side);
bool resize_planes(Canvas *canvas, Planes from, Axis columns, Axis rows);
bool resize(Canvas *canvas, const Step *step);
bool crop(Canvas *canvas, const Step *step);
bool flip(Canvas *canvas, const Step *step);
bool pad(Canvas *canvas, const Step *step);

/* affine.c */
void init_affine(void);
bool affine(Canvas *canvas, const Step *step);

/* erase.c */
void init_noise(void);
void erase(Canvas *canvas, const Step *step);
void erase_floats(const Picture *out, const Step *step);
