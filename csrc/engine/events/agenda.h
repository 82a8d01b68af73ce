/* A lane's agenda: the doses that are yet to be given, to arrive or to finish, in order of time. */
#ifndef DK_AGENDA_H
#define DK_AGENDA_H
#include <string.h>

#include "engine/block.h"

/* A dose as it was ordered. Everything on an agenda is a double, so that a suspended patient is an array. */
typedef struct {
    double state;
    double amount;
    double rate;
    double duration;
    double direction; /* the one in which the amount has a derivative, counted from 1, or 0 */
    double slope;     /* that derivative */
} dose_order;

/*                due               size     length       steps
 *   REPEAT       the next dose     -        their lag    -         additional doses
 *   ARRIVAL      the lag's end     -        -            -         a lagged dose
 *   INFUSION     its end           rate     -            -         one that is running
 *   TRANSIT      when it is spent  amount   mean time    steps     a dose that is arriving as a gamma density
 *
 * Each of the four is a value and then its derivatives. For TRANSIT, those of `due` belong to `first`. */
enum { REPEAT, ARRIVAL, INFUSION, TRANSIT };
enum { SIZE = 1, LENGTH, TRANSIT_STEPS, ITEM_VECTORS };

typedef struct {
    double kind;
    dose_order order;
    double first;    /* when the first dose is given; for TRANSIT, when it set out */
    double interval; /* this and the next two are for REPEAT */
    double given;
    double left;
    double due[];
} pending;

#define ITEM_SIZE(terms) ((int)(sizeof(pending) / sizeof(double)) + ITEM_VECTORS * (terms)) /* in doubles */
_Static_assert(ITEM_SIZE(1) == DK_KEPT_PER_DOSE, "DK_KEPT_PER_DOSE is stale");

/* One of SIZE, LENGTH and TRANSIT_STEPS. */
static inline double *vector_of(pending *item, int which, int terms) { return item->due + which * terms; }

/* An item of zeros, in `memory`, which has ITEM_SIZE(terms) doubles. */
ALWAYS_INLINE pending *new_item(double *memory, int terms, int kind, const dose_order *order) {
    pending *item = memset(memory, 0, (size_t)ITEM_SIZE(terms) * sizeof(double));
    item->kind = kind;
    item->order = *order;
    return item;
}

static inline pending *agenda_item(const block *b, const agenda *list, int index) {
    return (pending *)(list->items + (ptrdiff_t)index * b->item_size);
}

static inline double agenda_next(const block *b, const agenda *list) {
    return list->count ? agenda_item(b, list, list->count - 1)->due[0] : INFINITY;
}

bool dk_agenda_grow(block *b, lane *ln);
void dk_agenda_add(block *b, lane *ln, const pending *item);
void dk_agenda_sort(block *b, lane *ln);
void dk_agenda_remove(block *b, lane *ln, int index);

/* dk_agenda_add, for a caller that may know `terms` as it is compiled. Items due at one time leave in the
 * order in which they came. */
ALWAYS_INLINE void schedule(block *b, lane *ln, int terms, const pending *item) {
    agenda *list = &ln->waiting;
    if (list->count == list->room && !dk_agenda_grow(b, ln)) return;
    size_t bytes = (size_t)ITEM_SIZE(terms) * sizeof(double);
    int place = list->count;
    while (place && agenda_item(b, list, place - 1)->due[0] <= item->due[0]) place--;
    pending *target = agenda_item(b, list, place);
    if (place < list->count)
        memmove(agenda_item(b, list, place + 1), target, (size_t)(list->count - place) * bytes);
    memcpy(target, item, bytes);
    list->count++;
}

#endif
