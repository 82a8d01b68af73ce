/* What differs between operating systems: aligned memory and the clock.
 *
 * The rest of the C is the same everywhere. It takes its integers from stdint.h, since Windows' `long` has
 * 32 bits, and shares counters through the __atomic builtins. Python starts all threads. */
#ifndef DK_PLATFORM_H
#define DK_PLATFORM_H
#include <stdlib.h>
#include <time.h>

#if defined(_WIN32)
#include <malloc.h>
#endif

#define DK_CACHE_LINE 64

/* Memory that starts on a cache line, and so suits any vector, or NULL. Only `dk_free_aligned` frees it. */
static inline void *dk_allocate_aligned(size_t bytes) {
    size_t whole_lines = (bytes / DK_CACHE_LINE + 1) * DK_CACHE_LINE;
#if defined(_WIN32)
    return _aligned_malloc(whole_lines, DK_CACHE_LINE);
#else
    return aligned_alloc(DK_CACHE_LINE, whole_lines);
#endif
}

static inline void dk_free_aligned(void *memory) {
#if defined(_WIN32)
    _aligned_free(memory);
#else
    free(memory);
#endif
}

/* A clock for pacing polls, in seconds. It is never set back. */
static inline double dk_seconds(void) {
#if defined(_WIN32)
    return (double)clock() / CLOCKS_PER_SEC; /* on Windows this is elapsed time, not CPU time */
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#endif
}

#endif
