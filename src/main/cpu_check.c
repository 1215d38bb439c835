/* On a CPU older than the build's, a message takes the place of "Illegal instruction". */
#include <stdio.h>
#include <stdlib.h>

#if defined(__x86_64__) && defined(__AVX2__)

#ifdef __AVX512F__
#define NEWEST_FEATURE "avx512f"
#else
#define NEWEST_FEATURE "avx2"
#endif

/* Runs before all else, and itself uses only what every x86-64 has. */
__attribute__((constructor(101), target("arch=x86-64"))) static void check_cpu(void)
{
    __builtin_cpu_init();
    if (__builtin_cpu_supports(NEWEST_FEATURE) && __builtin_cpu_supports("bmi2"))
        return;
    fputs("weir: error: this build needs a CPU with " NEWEST_FEATURE " and bmi2; build for this "
          "one with `meson configure build -Dcpu=native`\n",
          stderr);
    _Exit(EXIT_FAILURE);
}

#endif
