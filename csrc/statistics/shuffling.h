/* The random choices of a forest: Knuth's 64-bit congruential generator. */
#ifndef DK_SHUFFLING_H
#define DK_SHUFFLING_H
#include <stdint.h>

#define MULTIPLIER UINT64_C(6364136223846793005)
#define INCREMENT UINT64_C(1442695040888963407)
#define RANDOM_BITS 31 /* only the high bits are used, since the low ones repeat */

static inline int64_t random_below(int64_t limit, uint64_t *state) {
    *state = *state * MULTIPLIER + INCREMENT;
    int64_t fraction = (int64_t)(*state >> (64 - RANDOM_BITS));
    return fraction * limit >> RANDOM_BITS;
}

#endif
