#include "check.h"

bool hashing;
uint64_t digest;

int below(int limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % limit);
}

void randomise(void *memory, size_t size) {
    bool extreme = below(2);
    for (uint8_t *byte = memory; size > 0; size--)
        *byte++ = extreme ? 255 * below(2) : below(256);
}

void compare(const char *name, const void *first, const void *second, size_t size) {
    if (size > 0 && memcmp(first, second, size) != 0) {
        fprintf(stderr, "the results differ for %s\n", name);
        abort();
    }
    if (hashing)
        for (const uint8_t *byte = first; size > 0; size--)
            digest = (digest + *byte++ + 1) * 1099511628211u;
}
