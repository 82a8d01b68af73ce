/* What the layers have in common: above all, how the threads that share some work divide its items. */
#ifndef DK_SHARING_H
#define DK_SHARING_H
#include <stdbool.h>

#include "prepared/api.h"

/* As many as a block has lanes. */
#define FULL_BLOCK 64
/* A thread takes this part of its fair share of what is left. So the first pieces are long, which keeps the
 * lanes full, and the last are short, so that the threads end together. */
#define PIECES_OF_A_SHARE 4

typedef struct {
    int64_t first;
    int64_t end;
} piece;

static inline int64_t fewer(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t piece_size(int threads, int64_t count, int64_t left) {
    int64_t blocks = left / (threads * PIECES_OF_A_SHARE * FULL_BLOCK);
    return blocks ? blocks * FULL_BLOCK : fewer(FULL_BLOCK, (count + threads - 1) / threads);
}

/* Moves `own`, which starts as zeros, on to at most `most` further items. Returns whether there were any.
 * One thread alone writes nothing to `sharing`, so its work can be done again as it stands. */
static inline bool take_piece(dk_sharing *sharing, int64_t count, int64_t most, piece *own) {
    int64_t size = fewer(most, count);
    if (sharing->threads <= 1) {
        own->first = own->end;
    } else {
        int64_t left = count - __atomic_load_n(&sharing->next, __ATOMIC_RELAXED);
        if (left <= 0) return false;
        size = fewer(most, piece_size(sharing->threads, count, left));
        own->first = __atomic_fetch_add(&sharing->next, size, __ATOMIC_RELAXED);
    }
    own->end = fewer(own->first + size, count);
    return own->first < count;
}

/* Leaves nothing for the other threads to take. */
static inline void stop_sharing(dk_sharing *sharing, int64_t count) {
    if (sharing->threads > 1) __atomic_store_n(&sharing->next, count, __ATOMIC_RELAXED);
}

/* Whether a status ends the whole work, and not only one patient's. */
static inline bool is_given_up(dk_status status) {
    return status >= DK_INTERRUPTED && status < DK_NEEDS_STIFF;
}

/* What to report of two pieces, the `earlier` and the `later`. */
static inline dk_status outcome_of(dk_status earlier, dk_status later) {
    return earlier && !is_given_up(later) ? earlier : later;
}

static inline int never_stop(void) { return 0; }

static inline void *ask(const dk_python *python, dk_question question, intptr_t argument) {
    return python->ask(python->owner, question, argument);
}

static inline void fill(double *values, int64_t count, double value) {
    for (int64_t k = 0; k < count; k++) values[k] = value;
}

#endif
