#include "encode.h"

#include "stuffing.h"

/* Tables K.1 and K.2 of the JPEG standard, row by row: for luma and chroma at quality 50. */
static const uint8_t BASE_QUANTISERS[2][64] = {
    {16, 11, 10, 16, 24,  40,  51,  61,  12, 12, 14, 19, 26,  58,  60,  55,
     14, 13, 16, 24, 40,  57,  69,  56,  14, 17, 22, 29, 51,  87,  80,  62,
     18, 22, 37, 56, 68,  109, 103, 77,  24, 35, 55, 64, 81,  104, 113, 92,
     49, 64, 78, 87, 103, 121, 120, 101, 72, 92, 95, 98, 112, 100, 103, 99},
    {17, 18, 24, 47, 99, 99, 99, 99, 18, 21, 26, 66, 99, 99, 99, 99, 24, 26, 56, 99, 99, 99,
     99, 99, 47, 66, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99,
     99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99}};

#define MAX_HEADER_BYTES 1024

/* The picture is encoded in strips, each one row of MCUs. */
typedef struct {
    const Routines *routines;
    const Picture *picture;
    bool colour;
    uint8_t quantisers[2][64]; /* in zigzag order */
    float factors[2][64];
    int mcu_size, width; /* the strip's height, and its width in whole MCUs */
    ptrdiff_t stride;
    uint8_t *luma, *chroma[2], *rgb[2][3];
    int predictors[3];
    const QualityBand *band;
    int interval; /* in MCUs */
    BitWriter writer;
} Encoder;

static void scale_quantisers(Encoder *encoder, int quality) {
    int percent = quality < 50 ? 5000 / quality : 200 - 2 * quality;
    for (int chroma = 0; chroma < 2; chroma++) {
        for (int place = 0; place < 64; place++) {
            int index = ZIGZAG[place];
            int quantiser = clamp((BASE_QUANTISERS[chroma][index] * percent + 50) / 100, 1, 255);
            float gain = 8 * FDCT_GAINS[index / 8] * FDCT_GAINS[index % 8];
            encoder->quantisers[chroma][place] = quantiser;
            encoder->factors[chroma][transposed(index)] = 1 / (quantiser * gain);
        }
    }
}

/* Writes a segment that has one byte and then `size` more. Returns its end. */
static uint8_t *write_segment(uint8_t *out, int marker, int first, const void *rest, size_t size) {
    memcpy(out, (uint8_t[]){0xFF, marker, (size + 3) >> 8, (size + 3) & 255, first}, 5);
    memcpy(out + 5, rest, size);
    return out + 5 + size;
}

static uint8_t *write_header(const Encoder *encoder, uint8_t *out) {
    int width = encoder->picture->width, height = encoder->picture->height;
    int count = encoder->picture->channels, tables = encoder->colour ? 2 : 1;
    *out++ = 0xFF;
    *out++ = MARKER_SOI;
    out = write_segment(out, MARKER_APP0, 'J', "FIF\0\1\1\0\0\1\0\1\0\0", 13);
    for (int table = 0; table < tables; table++)
        out = write_segment(out, MARKER_DQT, table, encoder->quantisers[table], 64);

    /* The size, then each component's number, sampling factors and quantisers. */
    int sampling = encoder->colour ? 0x22 : 0x11;
    uint8_t frame[] = {height >> 8, height & 255, width >> 8, width & 255, count, 1, sampling, 0,
                       2,           0x11,         1,          3,           0x11,  1};
    out = write_segment(out, MARKER_SOF0, 8, frame, 5 + 3 * count);
    for (int table = 0; table < tables; table++) {
        HuffmanSpec dc = encoder->band->dc[table], ac = encoder->band->ac[table];
        out = write_segment(out, MARKER_DHT, table, dc.data, dc.size);
        out = write_segment(out, MARKER_DHT, 0x10 | table, ac.data, ac.size);
    }
    out = write_segment(out, MARKER_DRI, 0, (uint8_t[]){encoder->interval}, 1);
    /* Each component's number and Huffman tables, then the range of coefficients. */
    static const uint8_t grey[] = {1, 0x00, 0, 63, 0};
    static const uint8_t colour[] = {1, 0x00, 2, 0x11, 3, 0x11, 0, 63, 0};
    return write_segment(out, MARKER_SOS, count, encoder->colour ? colour : grey, 3 + 2 * count);
}

/* Copies one row to a plane for each channel. The picture's edges are repeated to fill the MCUs. */
static void read_row(const Encoder *encoder, int y, uint8_t *const planes[]) {
    const Picture *picture = encoder->picture;
    const uint8_t *row = picture->data + min(y, picture->height - 1) * picture->row_stride;
    ptrdiff_t width = picture->width, stride = picture->pixel_stride;
    bool packed = encoder->colour && picture->channel_stride == 1 && (stride == 3 || stride == 4);
    if (packed)
        encoder->routines->deinterleave(row, (int)stride, planes, (int)width);
    for (int c = 0; c < picture->channels; c++) {
        const uint8_t *values = row + c * picture->channel_stride;
        uint8_t *plane = planes[c];
        if (stride == 1)
            memcpy(plane, values, width);
        else if (!packed)
            for (ptrdiff_t x = 0; x < width; x++)
                plane[x] = values[x * stride];
        if (width < encoder->width)
            memset(plane + width, plane[width - 1], encoder->width - width);
    }
}

static void read_strip(const Encoder *encoder, int top) {
    for (int y = 0; y < encoder->mcu_size; y += 2) {
        uint8_t *luma[2] = {encoder->luma + y * encoder->stride,
                            encoder->luma + (y + 1) * encoder->stride};
        for (int i = 0; i < 2; i++)
            read_row(encoder, top + y + i, encoder->colour ? encoder->rgb[i] : &luma[i]);
        if (encoder->colour) {
            ptrdiff_t offset = y / 2 * encoder->stride;
            uint8_t *chroma[2] = {encoder->chroma[0] + offset, encoder->chroma[1] + offset};
            encoder->routines->rgb_to_ycc(encoder->rgb[0], encoder->rgb[1], luma, chroma,
                                          encoder->width);
        }
    }
}

static void write_mcu(Encoder *encoder, int x) {
    static const uint8_t components[6] = {0, 0, 0, 0, 1, 2};
    const uint8_t *upper = encoder->luma + x, *lower = upper + 8 * encoder->stride;
    const uint8_t *blocks[6] = {
        upper, upper + 8, lower, lower + 8, encoder->chroma[0] + x / 2, encoder->chroma[1] + x / 2};
    int count = encoder->colour ? 6 : 1;
    int16_t coefficients[6][64] ALIGNED;
    uint64_t nonzero[6];
    for (int i = 0; i < count; i++)
        nonzero[i] = encoder->routines->fdct(blocks[i], encoder->stride,
                                             encoder->factors[components[i] > 0], coefficients[i]);
    for (int i = 0; i < count; i++) {
        int *predictor = &encoder->predictors[components[i]], dc = coefficients[i][0];
        encoder->routines->write_block(&encoder->writer, components[i] > 0, dc - *predictor,
                                       coefficients[i], nonzero[i]);
        *predictor = dc;
    }
}

/* Copies the bytes with a zero after each 0xFF, so that none looks like a marker. */
static uint8_t *write_stuffed(uint8_t *out, const uint8_t *from, const uint8_t *end) {
    while (from < end) {
        size_t size = copy_until_ff(out, from, end);
        from += size;
        out += size;
        if (from < end) {
            *out++ = *from++;
            *out++ = 0;
        }
    }
    return out;
}

/* Room for `more` bytes after the first `used`. Doubling keeps the copying in proportion. */
static uint8_t *grow(Buffer *buffer, size_t used, size_t more) {
    if (used + more > buffer->capacity && !reserve(buffer, 2 * used + more))
        return NULL;
    return buffer->data + used;
}

/* Returns where an interval's bits go, or NULL. */
static uint8_t *allocate_strip(Encoder *encoder, Buffer *buffer) {
    size_t stride = round_up(encoder->width, 32) + ROW_PADDING;
    size_t blocks = encoder->interval * (encoder->colour ? 6 : 1);
    uint8_t *rows = reserve(buffer, (16 + 8 + 8 + 6) * stride + blocks * MAX_BLOCK_BYTES);
    if (!rows)
        return NULL;
    encoder->stride = stride;
    encoder->luma = rows;
    encoder->chroma[0] = rows + 16 * stride;
    encoder->chroma[1] = rows + 24 * stride;
    for (int i = 0; i < 6; i++)
        encoder->rgb[i / 3][i % 3] = rows + (32 + i) * stride;
    return rows + 38 * stride;
}

/* Moves the interval's `bits` to the file, after `out`, and then a marker. Returns the end, or
 * NULL. */
static uint8_t *end_interval(Encoder *encoder, uint8_t *bits, Buffer *file, uint8_t *out,
                             int marker) {
    finish_bits(&encoder->writer);
    out = grow(file, out - file->data, 2 * (encoder->writer.next - bits) + 2);
    if (!out)
        return NULL;
    out = write_stuffed(out, bits, encoder->writer.next);
    *out++ = 0xFF;
    *out++ = marker;
    encoder->writer.next = bits;
    memset(encoder->predictors, 0, sizeof encoder->predictors);
    return out;
}

static bool size_fits(int width, int height) {
    return min(width, height) >= 1 && max(width, height) <= MAX_SIDE;
}

bool encode(Workspace *workspace, const Picture *picture, int quality) {
    if (!size_fits(picture->width, picture->height))
        return false;
    Encoder encoder = {.routines = workspace->routines, .picture = picture};
    encoder.colour = picture->channels == 3;
    encoder.mcu_size = encoder.colour ? 16 : 8;
    encoder.width = round_up(picture->width, encoder.mcu_size);
    encoder.band = band_of(quality);
    encoder.interval = encoder.band->restart_interval * (encoder.colour ? 1 : 4);
    encoder.writer = bit_writer(encoder.band);
    scale_quantisers(&encoder, quality);

    Buffer *file = &workspace->buffers[BUFFER_ENCODED];
    uint8_t *bits = allocate_strip(&encoder, &workspace->buffers[BUFFER_STRIP]);
    uint8_t *out = grow(file, workspace->encoded_size, MAX_HEADER_BYTES);
    if (!bits || !out)
        return false;
    out = write_header(&encoder, out);
    encoder.writer.next = bits;
    int room = encoder.interval, restarts = 0;
    for (int top = 0; top < picture->height; top += encoder.mcu_size) {
        read_strip(&encoder, top);
        for (int x = 0; x < encoder.width; x += encoder.mcu_size, room--) {
            if (room == 0) {
                if (!(out = end_interval(&encoder, bits, file, out, MARKER_RST0 + restarts++ % 8)))
                    return false;
                room = encoder.interval;
            }
            write_mcu(&encoder, x);
        }
    }
    if (!(out = end_interval(&encoder, bits, file, out, MARKER_EOI)))
        return false;
    workspace->encoded_size = out - file->data;
    return true;
}

bool transcode(Workspace *workspace, const Job *job, int width, int height, int channels,
               int quality) {
    if (!size_fits(width, height))
        return false;
    Picture canvas = {
        .data = reserve(&workspace->buffers[BUFFER_CANVAS], (size_t)channels * width * height),
        .width = width,
        .height = height,
        .channels = channels,
        .row_stride = (ptrdiff_t)channels * width,
        .pixel_stride = 1,
        .channel_stride = width,
    };
    return canvas.data && render(workspace, job, &canvas) && encode(workspace, &canvas, quality);
}
