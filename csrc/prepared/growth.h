/* Which states can multiply in a patient, by the signs of their numbers. */
#ifndef DK_GROWTH_H
#define DK_GROWTH_H
#include "prepared/places.h"

/* What one thread needs to tell. */
typedef struct {
    const dk_run *run;
    dk_growth *growth;
    int parameter_count; /* with the model's own numbers */
    double *pack;        /* the parameters and then the differences, in the first lane */
    int8_t *negative;
} sorter;

/* NULL if Python gives no answer. */
dk_growth *dk_growth_of(dk_router *router);

/* Whether these patients surely have the usual groups. It is much quicker than to ask of each. */
bool dk_growth_is_usual(const dk_run *run, const dk_growth *growth, piece positions);

bool dk_sorter_open(sorter *s, const dk_run *run, dk_growth *growth, int parameter_count);
/* NULL if Python gives no answer. */
const dk_groups *dk_sorter_groups(sorter *s, int64_t patient);
void dk_sorter_close(sorter *s);

/* Notes the states that multiply only for a negative factor. Returns whether an earlier run, which did not
 * foresee that, has let one of them fade away. */
bool dk_growth_note(const dk_run *run, const dk_model *model, const dk_groups *groups, int64_t patient);

#endif
