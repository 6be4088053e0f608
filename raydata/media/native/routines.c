#include "routines.h"

#include "neon.h"

/* `vector` names the hand-written routines. `plain` names the C that the compiler fits to the CPU.
 */
#define ROUTINES(label, vector, plain)                                                             \
    {                                                                                              \
        .name = label, .decode_mcus = decode_mcus_##plain, .skip_mcus = skip_mcus_##plain,         \
        .idct = {idct_1_c, idct_2_c, idct_4_##vector, idct_8_##vector},                            \
        .upsample_row = upsample_row_##vector, .ycc_to_rgb = ycc_to_rgb_##vector,                  \
        .blend_rows = blend_rows_##vector, .resize_rows = resize_rows_##vector,                    \
        .interleave = interleave_##vector, .deinterleave = deinterleave_##vector,                  \
        .rgb_to_ycc = rgb_to_ycc_##vector, .fdct = fdct_##vector,                                  \
        .write_block = write_block_##plain, .rgb_to_grey = rgb_to_grey_##vector,                   \
        .sum_luma = sum_luma_##plain,                                                              \
    }

const Routines PORTABLE_ROUTINES = ROUTINES("portable", c, c);

const Routines *init_routines(void) {
    init_entropy_writer();
#ifdef HAVE_AVX2
    static const Routines avx2 = ROUTINES("avx2", avx2, avx2);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
        __builtin_cpu_supports("bmi2")) {
        init_fdct_avx2();
        return &avx2;
    }
#endif
#ifdef HAVE_NEON
    static const Routines neon = ROUTINES("neon", neon, c);
    return &neon;
#else
    return &PORTABLE_ROUTINES;
#endif
}
