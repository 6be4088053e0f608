#include "planes.h"

#include "stuffing.h"

/* How one component's coefficients are laid out and scaled for its IDCT. */
typedef struct {
    int16_t quantisers[64] ALIGNED;
    uint8_t slots[PLACES];
    int size;
} Transform;

/* The scan, and where it stands among the restart intervals. */
typedef struct {
    Scan scan;
    const Header *header;
    const uint8_t *at;
    uint8_t *unstuffed;
    bool jumps;         /* whether an interval that is not needed is passed over unread */
    int columns, total; /* MCUs in a row, and in the picture */
    int interval;       /* MCUs between markers */
    int intervals;      /* how many have been started or passed over */
    int next, limit;    /* the MCU that is read next, and the first of the next interval */
} Reader;

static void prepare_transform(Transform *transform, const Component *component, int size) {
    transform->size = size;
    memset(transform->slots, UNUSED_SLOT, PLACES);
    int spare = size * size; /* the coefficients that the IDCT does not use follow the others */
    for (int place = 0; place < 64; place++) {
        int row = ZIGZAG[place] / 8, column = ZIGZAG[place] % 8;
        int slot = max(row, column) < size ? coefficient_slot(size, row, column) : spare++;
        transform->slots[place] = slot;
        transform->quantisers[slot] = component->quantisers[place];
    }
}

/* Components with the same Huffman tables share them, which leaves more room in the cache. */
static bool prepare_tables(Workspace *workspace, const Component *components, int c,
                           McuBlock *block) {
    const Component *component = &components[c];
    int dc = c > 0 && component->dc.data == components[c - 1].dc.data ? c - 1 : c;
    int ac = c > 0 && component->ac.data == components[c - 1].ac.data ? c - 1 : c;
    block->dc = &workspace->dc[dc];
    block->ac = &workspace->ac[ac];
    return build_dc_table(&workspace->dc[dc], component->dc) &&
           build_ac_table(&workspace->ac[ac], component->ac);
}

/* Counts the next interval, which `marker` ends. False unless that is the marker that is due. */
static bool count_interval(Reader *reader, int marker) {
    int restart = MARKER_RST0 + reader->intervals++ % 8;
    reader->next = reader->limit;
    reader->limit = min(reader->limit + reader->interval, reader->total);
    return marker == (reader->limit == reader->total ? MARKER_EOI : restart);
}

/* Reads the MCUs before `stop`. */
static bool read_until(Reader *reader, ReadMcus *read, int stop) {
    Scan *scan = &reader->scan;
    while (reader->next < stop) {
        if (reader->next == reader->limit &&
            !count_interval(
                reader, start_interval(scan, &reader->at, reader->header->end, reader->unstuffed)))
            return false;
        int count = min(min(stop, reader->limit) - reader->next, reader->columns);
        reader->next += count;
        if (!read(scan, count) || (reader->next == reader->limit && !interval_is_finished(scan)))
            return false;
    }
    return true;
}

/* Of the intervals that end by `stop`, checks only the markers. */
static bool jump_towards(Reader *reader, int stop) {
    if (reader->limit > stop)
        return true;
    while (reader->limit < reader->total &&
           min(reader->limit + reader->interval, reader->total) <= stop)
        if (!count_interval(reader, next_marker(&reader->at, reader->header->end)))
            return false;
    reader->next = reader->limit;
    return true;
}

static bool skip_until(Reader *reader, ReadMcus *skip, int stop) {
    return (!reader->jumps || jump_towards(reader, stop)) && read_until(reader, skip, stop);
}

/* Points each block of the MCU at the start of one row of MCUs in the planes. */
static void aim_blocks(Scan *scan, const Header *header, const Transform *transforms,
                       const Plane *planes, int mcu_row) {
    McuBlock *block = scan->blocks;
    for (int c = 0; c < header->component_count; c++) {
        const Plane *plane = &planes[c];
        for (int y = 0; y < plane->mcu_height; y += transforms[c].size)
            for (int x = 0; x < plane->mcu_width; x += transforms[c].size)
                (block++)->out = sample_at(plane, plane->left + x, mcu_row * plane->mcu_height + y);
    }
}

/* Sizes the planes for the MCUs in `mcus`. */
static bool allocate_planes(Workspace *workspace, const Header *header, const Transform *transforms,
                            Region mcus, Plane *planes) {
    const Component *luma = &header->components[0];
    size_t offsets[3], total = ROW_PADDING;
    for (int c = 0; c < header->component_count; c++) {
        int mcu_width = header->components[c].across * transforms[c].size;
        int mcu_height = header->components[c].down * transforms[c].size;
        planes[c] = (Plane){
            .stride = round_up((mcus.right - mcus.left) * mcu_width, 32) + ROW_PADDING,
            .left = mcus.left * mcu_width,
            .top = mcus.top * mcu_height,
            .bottom = mcus.bottom * mcu_height,
            .width = divide_up(header->width * mcu_width, 8 * luma->across),
            .height = divide_up(header->height * mcu_height, 8 * luma->down),
            .mcu_width = mcu_width,
            .mcu_height = mcu_height,
        };
        offsets[c] = total;
        total += (size_t)planes[c].stride * (mcus.bottom - mcus.top) * mcu_height;
    }
    uint8_t *memory = reserve(&workspace->buffers[BUFFER_PLANES], total);
    for (int c = 0; memory && c < header->component_count; c++)
        planes[c].data = memory + offsets[c];
    return memory != NULL;
}

static bool prepare_scan(Workspace *workspace, const Header *header, const Transform *transforms,
                         const Plane *planes, Scan *scan) {
    for (int c = 0; c < header->component_count; c++) {
        McuBlock block = {
            .predictor = &scan->predictors[c],
            .chroma = c > 0,
            .size = transforms[c].size,
            .slots = transforms[c].slots,
            .quantisers = transforms[c].quantisers,
            .inverse_dct = workspace->routines->idct[__builtin_ctz(transforms[c].size)],
            .stride = planes[c].stride,
            .step = planes[c].mcu_width,
        };
        if (!prepare_tables(workspace, header->components, c, &block))
            return false;
        for (int n = header->components[c].across * header->components[c].down; n > 0; n--)
            scan->blocks[scan->block_count++] = block;
    }
    return true;
}

Outcome decode_planes(Workspace *workspace, const Header *header, int shrink, double reduction,
                      Region region, bool checked, Plane planes[3]) {
    const Component *luma = &header->components[0];
    int columns = divide_up(header->width, 8 * luma->across);
    int rows = divide_up(header->height, 8 * luma->down);
    size_t scan_size = header->end - header->scan;
    /* A block takes at least two bits. A file that is too short gets no memory for its claims. */
    if ((size_t)columns * rows * luma->across * luma->down / 4 > scan_size)
        return DECLINED;

    /* Subsampled chroma is shrunk less, so that it keeps as much detail as luma. */
    int size = 8 / shrink, chroma_size = min(8, size * max(luma->across, luma->down));
    Transform transforms[3];
    for (int c = 0; c < header->component_count; c++)
        prepare_transform(&transforms[c], &header->components[c], c ? chroma_size : size);

    /* Upsampling reads the chroma sample beyond the nearest one. */
    int mcu_width = size * luma->across, mcu_height = size * luma->down;
    int margin_x = mcu_width > chroma_size, margin_y = mcu_height > chroma_size;
    Region mcus = {
        .left = max(region.left - margin_x, 0) / mcu_width,
        .top = max(region.top - margin_y, 0) / mcu_height,
        .right = min(divide_up(region.right + margin_x, mcu_width), columns),
        .bottom = min(divide_up(region.bottom + margin_y, mcu_height), rows),
    };

    Reader reader = {
        .header = header,
        .at = header->scan,
        .scan.shrinks = shrink > 1,
        .jumps = checked && header->restart_interval,
        .columns = columns,
        .total = columns * rows,
        .interval = header->restart_interval ? header->restart_interval : columns * rows,
    };
    reader.unstuffed = reserve(&workspace->buffers[BUFFER_UNSTUFFED], scan_size + SCAN_PADDING);
    if (!reader.unstuffed || !allocate_planes(workspace, header, transforms, mcus, planes) ||
        !prepare_scan(workspace, header, transforms, planes, &reader.scan))
        return DECLINED;

    double mcu_count = (double)(mcus.right - mcus.left) * (mcus.bottom - mcus.top);
    ReadMcus *skip = workspace->routines->skip_mcus, *decode = workspace->routines->decode_mcus;
    for (int row = mcus.top; row < mcus.bottom; row++) {
        aim_blocks(&reader.scan, header, transforms, planes, row);
        if (!skip_until(&reader, skip, row * columns + mcus.left) ||
            !read_until(&reader, decode, row * columns + mcus.right))
            return DECLINED;
        if (shrink > 1 && too_detailed(reader.scan.detail, mcu_count * luma->across * luma->down,
                                       mcu_count, shrink, reduction))
            return TOO_DETAILED;
    }
    if (checked && !reader.jumps && mcus.bottom < rows)
        return DECODED;
    return skip_until(&reader, skip, reader.total) ? DECODED : DECLINED;
}
