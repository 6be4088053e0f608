/* The tables and memory that one thread works with, kept from one picture to the next. */
#pragma once

#include "routines.h"

enum {
    BUFFER_UNSTUFFED,
    BUFFER_PLANES,
    BUFFER_RGB,
    BUFFER_COLUMN_FILTER,
    BUFFER_COLUMN_GROUPS,
    BUFFER_ROW_FILTER,
    BUFFER_ROWS,
    BUFFER_UNTURNED,
    BUFFER_CANVAS,
    BUFFER_STRIP,
    BUFFER_ENCODED,
    BUFFER_STEP_WINDOWS,
    BUFFER_STEP_SOURCE,
    BUFFER_STEP_FRONT,
    BUFFER_STEP_BACK,
    BUFFER_STEP_SCRATCH,
    BUFFER_COUNT,
};

typedef struct Workspace {
    const Routines *routines;
    DcTable dc[3];
    AcTable ac[3];
    Buffer buffers[BUFFER_COUNT];
    size_t encoded_size;    /* how much of BUFFER_ENCODED is in use */
    struct Workspace *next; /* for a list of idle ones */
} Workspace;

/* Frees the buffers that are larger than `limit` bytes. */
static inline void trim_workspace(Workspace *workspace, size_t limit) {
    for (Buffer *buffer = workspace->buffers; buffer < workspace->buffers + BUFFER_COUNT;
         buffer++) {
        if (buffer->capacity > limit) {
            free(buffer->data);
            *buffer = (Buffer){0};
        }
    }
    workspace->encoded_size = 0;
}
