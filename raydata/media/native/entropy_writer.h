/* Writes blocks of coefficients as the bits of a scan. */
#pragma once

#include "huffman_tables.h"

/* The most that one block takes, and that writing touches past its end. */
#define MAX_BLOCK_BYTES (64 * 4 + 8)

/* It does not add the zero that must follow each 0xFF. */
typedef struct {
    uint64_t bits; /* the latest bit is the lowest */
    uint64_t count;
    uint8_t *next;
    const struct Tables *tables; /* for luma, then for chroma */
} BitWriter;

/* Call once, before any block is written. */
void init_entropy_writer(void);

/* A writer of the band's codes. Its `next` is still to be set. */
BitWriter bit_writer(const QualityBand *band);

/* `coefficients` and `nonzero` come from a ForwardDct. */
typedef void WriteBlock(BitWriter *writer, bool chroma, int dc_difference,
                        const int16_t *coefficients, uint64_t nonzero);

WriteBlock write_block_c, write_block_avx2;

/* Fills the last byte with ones. The next bit begins a new byte. */
void finish_bits(BitWriter *writer);
