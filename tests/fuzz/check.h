/* What the checkasm programs and the fuzzers share: seeded random input, and comparison. */
#pragma once

#include <stdio.h>

#include "common.h"

/* A number from 0 to `limit` - 1. */
int below(int limit);

/* Fills memory with random bytes: half of the time, only the two most likely to overflow. */
void randomise(void *memory, size_t size);

/* Aborts unless two ways, such as the portable and the fastest routines, gave the same bytes. */
void compare(const char *name, const void *first, const void *second, size_t size);

/* A hash of all that was compared, by which replay.c holds one CPU to another. */
extern bool hashing;
extern uint64_t digest;
