/* The widest vectors that this CPU has and that the operating system saves between threads.
 *
 * __builtin_cpu_supports would say the same, but it needs a run-time library that not every linker has. */
#include "engine/api.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* Bits of the register XCR0: the SSE and AVX registers, and then also the three parts of AVX-512's. */
#define SAVES_AVX 0x06u
#define SAVES_AVX512 0xe6u

#define BASIC_FEATURES 1 /* leaves of the CPUID instruction */
#define EXTENDED_FEATURES 7

static int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

int dk_cpu_width(void) {
    unsigned basic, extended, saved, unused;
    if (!__get_cpuid(BASIC_FEATURES, &unused, &unused, &basic, &unused)) return 2;
    if (!has_all(basic, bit_OSXSAVE | bit_AVX | bit_FMA)) return 2;
    if (!__get_cpuid_count(EXTENDED_FEATURES, 0, &unused, &extended, &unused, &unused)) return 2;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    if (!has_all(saved, SAVES_AVX) || !has_all(extended, bit_AVX2)) return 2;

    unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_BMI | bit_BMI2;
    return has_all(saved, SAVES_AVX512) && has_all(extended, avx512) ? 8 : 4;
}
#else
int dk_cpu_width(void) { return 2; }
#endif
