/* Runs a fuzzer's entry point on the given files, and prints a hash of each one's results. */
#include <inttypes.h>

#include "check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int count, char **paths) {
    hashing = true;
    for (int i = 1; i < count; i++) {
        FILE *file = fopen(paths[i], "rb");
        long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
        uint8_t *data = size < 0 ? NULL : malloc(size);
        if (!data || fseek(file, 0, SEEK_SET) != 0 || (long)fread(data, 1, size, file) != size) {
            perror(paths[i]);
            return 1;
        }
        digest = 0;
        LLVMFuzzerTestOneInput(data, size);
        printf("%016" PRIx64 " %s\n", digest, paths[i]);
        free(data);
        fclose(file);
    }
    return 0;
}
