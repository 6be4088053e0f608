/* The Huffman tables of the files that the kernel writes. Each has a code for every symbol. */
#pragma once

#include "markers.h"

#define QUALITY_BANDS 3

/* What suits photos in one range of qualities. */
typedef struct {
    int highest_quality;
    /* In MCUs of colour. A read can jump to any restart marker, which costs about 4 bytes. */
    int restart_interval;
    HuffmanSpec dc[2], ac[2]; /* for luma, then for chroma */
} QualityBand;

extern const QualityBand BANDS[QUALITY_BANDS];

/* `quality` is from 1 to 100. */
const QualityBand *band_of(int quality);
