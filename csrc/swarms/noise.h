/* The random numbers of a round. */
#ifndef DK_SWARMS_NOISE_H
#define DK_SWARMS_NOISE_H
#include <math.h>

#include "swarms/api.h"

/* The normals that follow those of a particle's point. */
enum { CHOICE, ACCEPTANCE, SPARE_NORMALS };

#define BELOW_ONE (1 - 1e-16)

static inline const double *noise_of(const dk_swarms *s, const dk_swarm_round *round, int64_t row,
                                     int64_t n) {
    return round->noise + (row * s->count + n) * (s->size + SPARE_NORMALS);
}

/* Below 1, so that it can index. */
static inline double uniform_from(double normal) {
    double u = 0.5 * erfc(normal / sqrt(2));
    return u < BELOW_ONE ? u : BELOW_ONE;
}

#endif
