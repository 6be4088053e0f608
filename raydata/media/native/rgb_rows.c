#include "rgb_rows.h"

/* The `width` chroma samples that go with luma from `x`, `y` on. They follow libjpeg, which uses a
 * triangle filter only to double, and not on the narrowest pictures. */
INLINE const uint8_t *chroma_row(const RgbRows *rows, const Plane *plane, int x, int y, int width,
                                 uint8_t *restrict out) {
    const Plane *luma = &rows->planes[0];
    if (plane->mcu_height > luma->mcu_height) { /* shrunk 4:2:2 has rows to spare */
        const uint8_t *upper = sample_at(plane, x, 2 * y), *lower = upper + plane->stride;
        for (int i = 0; i < width; i++)
            out[i] = (upper[i] + lower[i] + (i & 1)) >> 1;
        return out;
    }
    if (plane->mcu_width > luma->mcu_width) { /* shrunk 4:4:0 has columns to spare */
        const uint8_t *pairs = sample_at(plane, 2 * x, y);
        for (ptrdiff_t i = 0; i < width; i++)
            out[i] = (pairs[2 * i] + pairs[2 * i + 1] + (i & 1)) >> 1;
        return out;
    }
    if (plane->mcu_width == luma->mcu_width && plane->mcu_height == luma->mcu_height)
        return sample_at(plane, x, y);

    /* These are powers of two, and a division takes as long as a narrow row. */
    int across = luma->mcu_width >> __builtin_ctz(plane->mcu_width);
    int down = luma->mcu_height >> __builtin_ctz(plane->mcu_height);
    int left = x >> across / 2, near_y = y >> down / 2;
    int far_y = down == 2 ? clamp(near_y + (y & 1 ? 1 : -1), 0, plane->height - 1) : near_y;
    uint8_t *near = sample_at(plane, left, near_y), *far = sample_at(plane, left, far_y);
    if (across == 2 && down <= 2 && plane->width > 2) {
        int count = divide_up(width, 2);
        rows->routines->upsample_row(near, far, out, count, down == 2 ? 8 : 4, down == 2 ? 7 : 8);
    } else if (across == 1 && down == 2) {
        for (int i = 0; i < width; i++)
            out[i] = (3 * near[i] + far[i] + 1 + (y & 1)) >> 2;
    } else {
        for (int i = 0; i < width; i++)
            out[i] = near[i >> across / 2];
    }
    return out;
}

bool start_rgb_rows(RgbRows *rows, const Routines *routines, const Header *header,
                    const Plane *planes, Region region, int kept, Buffer *memory) {
    int left = region.left - region.left % header->components[0].across;
    *rows = (RgbRows){
        .routines = routines,
        .planes = planes,
        .left = left,
        .width = region.right - left,
        .top = region.top,
        .bottom = region.top,
        .mask = -1,
    };
    if (header->component_count == 1) {
        rows->data = sample_at(planes, left, region.top);
        rows->row_stride = planes->stride;
        rows->bottom = region.bottom;
        return true;
    }
    int places = 1;
    while (places < kept)
        places *= 2;
    rows->mask = places - 1;
    size_t stride = round_up(rows->width, 32),
           lines = 2 + 3 * min(places, region.bottom - region.top);
    uint8_t *data = reserve(memory, 31 + lines * stride + ROW_PADDING);
    if (!data)
        return false;
    data += -(uintptr_t)data % 32;
    rows->chroma[0] = data;
    rows->chroma[1] = data + stride;
    rows->data = data + 2 * stride;
    rows->channel_stride = stride;
    rows->row_stride = 3 * stride;
    return true;
}

void convert_rows(RgbRows *rows, int bottom) {
    for (; rows->bottom < bottom; rows->bottom++) {
        int x = rows->left, y = rows->bottom;
        const uint8_t *ycc[3] = {sample_at(&rows->planes[0], x, y)};
        for (int c = 1; c < 3; c++)
            ycc[c] = chroma_row(rows, &rows->planes[c], x, y, rows->width, rows->chroma[c - 1]);
        uint8_t *red = (uint8_t *)rgb_at(rows, x, y);
        uint8_t *rgb[3] = {red, red + rows->channel_stride, red + 2 * rows->channel_stride};
        rows->routines->ycc_to_rgb(ycc, rgb, rows->width);
    }
}
