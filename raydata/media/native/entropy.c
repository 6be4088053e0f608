#include "entropy.h"

#include "stuffing.h"

/* Makes all 64 bits valid, and counts at least 56 of them. Where it loads from does not depend on
 * the latest lookups, so the load need not wait for them. */
INLINE void refill(BitReader *reader) {
    uint64_t word;
    memcpy(&word, reader->next, 8);
    reader->bits |= __builtin_bswap64(word) >> reader->count;
    reader->next += (reader->count ^ 63) >> 3;
    reader->count |= 56;
}

int start_interval(Scan *scan, const uint8_t **at, const uint8_t *end, uint8_t *unstuffed) {
    /* In the data, each 0xFF is followed by a zero that is not part of it. */
    const uint8_t *from = *at;
    uint8_t *to = unstuffed;
    int marker = 0;
    while (marker == 0) {
        size_t size = copy_until_ff(to, from, end);
        from += size;
        to += size;
        if (end - from < 2)
            return -1;
        marker = from[1];
        *to = 0xFF;
        to += marker == 0;
        from += 2;
    }
    while (marker == 0xFF && from < end) /* any number of these may precede a marker */
        marker = *from++;
    if (marker == 0)
        return -1;
    memset(to, 0, 16);
    *at = from;
    scan->reader = (BitReader){.next = unstuffed};
    refill(&scan->reader);
    scan->limit = to;
    memset(scan->predictors, 0, sizeof scan->predictors);
    return marker;
}

INLINE ptrdiff_t bits_left(const BitReader *reader, const uint8_t *limit) {
    return (limit - reader->next) * 8 + (ptrdiff_t)reader->count;
}

bool interval_is_finished(const Scan *scan) {
    ptrdiff_t left = bits_left(&scan->reader, scan->limit);
    return left >= 0 && left < 8;
}

/* `length` is at least 1. */
INLINE uint64_t peek(const BitReader *reader, uint64_t length) {
    return reader->bits >> (-length & 63);
}

INLINE void consume(BitReader *reader, uint64_t length) {
    reader->bits <<= length;
    reader->count -= length;
}

/* Reads any one code and its value. Returns the symbol, or -1 if there is no such code. */
INLINE int read_slowly(BitReader *reader, const Codes *codes, int *value) {
    refill(reader);
    uint32_t prefix = peek(reader, 16);
    int length = 1;
    for (int i = 1; i <= 16; i++)
        length += prefix >= codes->limits[i];
    if (length > 16)
        return -1;
    int symbol = codes->spec[(int)(prefix >> (16 - length)) + codes->offsets[length]];
    int size = symbol & 15;
    *value = extend(peek(reader, length + size) & ((1u << size) - 1), size);
    consume(reader, length + size);
    return symbol;
}

/* One lookup. Returns true, with nothing consumed, if the entry reaches the block's last place. */
INLINE bool step(BitReader *reader, const AcTable *table, const AcEntry **found, size_t *place,
                 const uint8_t *slots, int16_t *values, bool keep, bool refills) {
    size_t index = peek(reader, AC_BITS), length = table->lengths[index];
    if (refills) /* after the lookup has started, so that it does not wait */
        refill(reader);
    const AcEntry *entry = *found = &table->entries[index];
    size_t next = *place + entry->advance;
    if (keep) {
        values[slots[*place + entry->first_advance]] = entry->first_value;
        values[slots[next]] = (int16_t)(peek(reader, length) + entry->bias);
    }
    if (next >= 63)
        return true;
    consume(reader, length);
    *place = next;
    return false;
}

/* Adds the difference to the block's predictor, and leaves enough bits for two steps. */
INLINE bool read_dc(BitReader *reader, const McuBlock *block) {
    int difference;
    DcEntry entry = block->dc->entries[peek(reader, DC_BITS)];
    refill(reader);
    if (UNLIKELY(!entry.length)) {
        if (read_slowly(reader, &block->dc->codes, &difference) < 0)
            return false;
        refill(reader);
    } else {
        difference = (int16_t)(peek(reader, entry.length) + entry.bias);
        consume(reader, entry.length);
    }
    *block->predictor += difference;
    return true;
}

INLINE bool read_ac(BitReader *reader, const McuBlock *block, int16_t *values, bool keep) {
    const AcTable *table = block->ac;
    const uint8_t *slots = block->slots;
    const AcEntry *entry;
    size_t place = 0;
#define STEP(refills) step(reader, table, &entry, &place, slots, values, keep, refills)
    for (;;) {
        bool ended = STEP(false) || STEP(false);
        while (!ended)
            ended = STEP(true) || STEP(false) || STEP(false);
        size_t first = place + entry->first_advance, second = place + entry->advance;
        if (first < 63 && second >= END_OF_BLOCK) {
            consume(reader, entry->length);
            return true;
        }
        /* A full block has no end code, so what follows its last place is the next block's. */
        if ((first == 63) | (second == 63)) {
            consume(reader, first == 63 ? entry->first_length : entry->length);
            return true;
        }

        /* The code is too long for the table, or runs past the block. */
        int value;
        int symbol = read_slowly(reader, &table->codes, &value), size = symbol & 15;
        if (symbol <= 0)
            return symbol == 0;
        place += (symbol >> 4) + 1;
        if (place > 63 || size > MAX_AC_SIZE || (size == 0 && symbol != 0xF0))
            return false;
        if (keep)
            values[slots[place]] = (int16_t)value;
        if (place == 63)
            return true;
        refill(reader);
    }
#undef STEP
}

INLINE void fill_square(uint8_t *out, ptrdiff_t stride, uint64_t samples, int size) {
    for (int y = 0; y < size; y++, out += stride)
        memcpy(out, &samples, size);
}

/* Skies and backdrops are mostly blocks without AC coefficients, which need no IDCT. */
INLINE void fill_flat(const McuBlock *block, uint8_t *out) {
    uint8_t sample = flat_sample((int16_t)*block->predictor, block->quantisers[0]);
    uint64_t samples = sample * UINT64_C(0x0101010101010101);
    if (block->size == 4)
        fill_square(out, block->stride, samples, 4);
    else if (block->size == 8)
        fill_square(out, block->stride, samples, 8);
    else if (block->size == 2)
        fill_square(out, block->stride, samples, 2);
    else
        *out = sample;
}

INLINE void finish_pending(Scan *scan, const Pending *end) {
    for (Pending *pending = scan->pending; pending < end; pending++) {
        const McuBlock *block = pending->block;
        int16_t *values = pending->coefficients.values;
        if (scan->shrinks)
            add_detail(&scan->detail, values, block->quantisers, block->chroma);
        block->inverse_dct(values, block->quantisers, pending->out, block->stride);
        /* In halves, because GCC clears 128 bytes with a slow string instruction. */
        memset(values, 0, 64);
        memset(values + 32, 0, 64);
    }
}

INLINE bool read_mcus(Scan *scan, int count, bool keep) {
    BitReader reader = scan->reader; /* a copy, so that it can stay in registers */
    McuBlock *end = scan->blocks + scan->block_count;
    Pending *pending = scan->pending;
    for (; count > 0; count--) {
        for (McuBlock *block = scan->blocks; block < end; block++) {
            if (!read_dc(&reader, block))
                return false;
            uint8_t *out = block->out;
            if (keep)
                block->out += block->step;
            if (reader.bits - block->ac->end_code < block->ac->end_range) {
                consume(&reader, block->ac->end_length);
                if (keep)
                    fill_flat(block, out);
                continue;
            }
            int16_t *values = pending->coefficients.values;
            if (keep) {
                values[0] = (int16_t)*block->predictor;
                pending->block = block;
                pending->out = out;
                pending++;
            }
            if (!read_ac(&reader, block, values, keep))
                return false;
        }
        if (bits_left(&reader, scan->limit) < 0)
            return false;
        if (keep && (count == 1 || pending - scan->pending > MAX_PENDING - MAX_MCU_BLOCKS)) {
            finish_pending(scan, pending);
            pending = scan->pending;
        }
    }
    scan->reader = reader;
    /* No picture has a larger DC, and one row of MCUs cannot overflow an int from here. */
    for (int c = 0; c < 3; c++)
        if (abs(scan->predictors[c]) >= 1 << MAX_DC_SIZE)
            return false;
    return true;
}

bool decode_mcus_c(Scan *scan, int count) {
    return read_mcus(scan, count, true);
}

bool skip_mcus_c(Scan *scan, int count) {
    return read_mcus(scan, count, false);
}

#ifdef HAVE_AVX2
/* The same code, with the faster shifts that CPUs with AVX2 have. */
AVX2 bool decode_mcus_avx2(Scan *scan, int count) {
    return read_mcus(scan, count, true);
}

AVX2 bool skip_mcus_avx2(Scan *scan, int count) {
    return read_mcus(scan, count, false);
}
#endif
