/* Writes baseline JPEG files with libjpeg's quantisers, and 4:2:0 for colour.
 *
 * They are made to be read quickly: see huffman_tables.h.
 */
#pragma once

#include "render.h"

/* Both append the file to the workspace's BUFFER_ENCODED. `quality` is from 1 to 100. */

/* `picture` has 1 or 3 channels of bytes. False if it is too large, or if memory has run out. */
bool encode(Workspace *workspace, const Picture *picture, int quality);

/* Renders `job` on planes of the given size, and encodes those. False declines the file. */
bool transcode(Workspace *workspace, const Job *job, int width, int height, int channels,
               int quality);
