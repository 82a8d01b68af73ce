/* Working memory that is on the stack for a small call, where malloc would be a good part of the cost. */
#ifndef DK_SCRATCH_H
#define DK_SCRATCH_H
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define WORDS_ON_THE_STACK 2048

/* It is handed out in words of 8 bytes: a double, an int64_t or a pointer. */
typedef struct {
    char *next;
    char *allocated;
    _Alignas(8) char own[8 * WORDS_ON_THE_STACK];
} scratch;

static inline bool open_scratch(scratch *s, int64_t words) {
    s->allocated = words > WORDS_ON_THE_STACK ? malloc((size_t)words * 8) : NULL;
    s->next = words > WORDS_ON_THE_STACK ? s->allocated : s->own;
    return s->next;
}

static inline void *take_words(scratch *s, int64_t words) {
    s->next += words * 8;
    return s->next - words * 8;
}

static inline void close_scratch(scratch *s) {
    if (s->allocated) free(s->allocated);
}

#endif
