#include "entropy_writer.h"

#include "fdct.h"

/* Up to 26 bits to write, above 6 that say how many. */
typedef uint32_t Code;
#define LENGTH_BITS 6

/* Bytes cannot give an AC coefficient beyond this, whatever the quality. */
#define MAX_AC 1023
#define VALUES (2 * MAX_AC + 1)

typedef struct Tables {
    Code dc[256], symbols[256];
    Code ac[VALUES][16]; /* by value and by preceding zeros: the symbol and the value's bits */
} Tables;

static Tables tables[QUALITY_BANDS][2];
static uint8_t coefficient_at[64]; /* by place in zigzag order */

static void assign_codes(HuffmanSpec spec, Code codes[256]) {
    const uint8_t *symbol = spec.data + 16;
    uint32_t code = 0;
    for (int length = 1; length <= 16; length++, code <<= 1)
        for (int n = spec.data[length - 1]; n > 0; n--)
            codes[*symbol++] = code++ << LENGTH_BITS | length;
}

/* The code for the size of `value`, followed by its bits. */
INLINE Code with_value(const Code *by_size, int value) {
    int size = 31 - __builtin_clz(2 * abs(value) + 1);
    uint32_t bits = (value - (value < 0)) & ((1 << size) - 1);
    Code code = by_size[size];
    return (code >> LENGTH_BITS << size | bits) << LENGTH_BITS | ((code & 63) + size);
}

static void build_tables(Tables *table, HuffmanSpec dc, HuffmanSpec ac) {
    assign_codes(dc, table->dc);
    assign_codes(ac, table->symbols);
    for (int value = -MAX_AC; value <= MAX_AC; value++)
        for (int zeros = 0; zeros < 16; zeros++)
            table->ac[MAX_AC + value][zeros] = with_value(table->symbols + 16 * zeros, value);
}

void init_entropy_writer(void) {
    for (int place = 0; place < 64; place++)
        coefficient_at[place] = transposed(ZIGZAG[place]);
    for (int band = 0; band < QUALITY_BANDS; band++)
        for (int chroma = 0; chroma < 2; chroma++)
            build_tables(&tables[band][chroma], BANDS[band].dc[chroma], BANDS[band].ac[chroma]);
}

BitWriter bit_writer(const QualityBand *band) {
    return (BitWriter){.tables = tables[band - BANDS]};
}

/* Two codes fit between flushes. */
INLINE void put(BitWriter *writer, Code code) {
    writer->bits = writer->bits << (code & 63) | code >> LENGTH_BITS;
    writer->count += code & 63;
}

INLINE void flush(BitWriter *writer) {
    uint64_t word = __builtin_bswap64(writer->bits << (-writer->count & 63));
    memcpy(writer->next, &word, 8);
    writer->next += writer->count >> 3;
    writer->count &= 7;
}

/* Puts the first coefficient that is left in `nonzero`. `place` is that of the one before. */
INLINE void put_next(BitWriter *writer, const Tables *table, const int16_t *coefficients,
                     uint64_t *nonzero, size_t *place) {
    size_t next = (unsigned)__builtin_ctzll(*nonzero), zeros = next - *place - 1;
    for (; UNLIKELY(zeros >= 16); zeros -= 16) {
        put(writer, table->symbols[0xF0]);
        flush(writer);
    }
    put(writer, (table->ac + MAX_AC)[coefficients[coefficient_at[next]]][zeros]);
    *nonzero &= *nonzero - 1;
    *place = next;
}

INLINE void write_block(BitWriter *shared, bool chroma, int dc_difference,
                        const int16_t *coefficients, uint64_t nonzero) {
    BitWriter writer = *shared; /* a copy, so that it can stay in registers */
    const Tables *table = &writer.tables[chroma];
    size_t place = 0;
    put(&writer, with_value(table->dc, dc_difference));
    for (nonzero &= ~(uint64_t)1; nonzero;) {
        put_next(&writer, table, coefficients, &nonzero, &place);
        flush(&writer);
        if (!nonzero)
            break;
        put_next(&writer, table, coefficients, &nonzero, &place);
    }
    put(&writer, place < 63 ? table->symbols[0x00] : 0);
    flush(&writer);
    *shared = writer;
}

void write_block_c(BitWriter *writer, bool chroma, int dc_difference, const int16_t *coefficients,
                   uint64_t nonzero) {
    write_block(writer, chroma, dc_difference, coefficients, nonzero);
}

#ifdef HAVE_AVX2
/* The same code, with the faster bit instructions that CPUs with AVX2 have. */
AVX2 void write_block_avx2(BitWriter *writer, bool chroma, int dc_difference,
                           const int16_t *coefficients, uint64_t nonzero) {
    write_block(writer, chroma, dc_difference, coefficients, nonzero);
}
#endif

void finish_bits(BitWriter *writer) {
    put(writer, 0x7F << LENGTH_BITS | 7);
    flush(writer);
    writer->count = 0;
}
