/* From the engine's values at a member's points to D and its derivatives. */
#ifndef DK_POPULATION_STENCIL_H
#define DK_POPULATION_STENCIL_H
#include "population/expansion.h"

/* Where the engine has put one member's values. Its points follow one another. */
typedef struct {
    int64_t subject;
    const double *first; /* the first sample of the centre */
    int64_t stride;      /* between two quantities */
} sampled_points;

/* How many points a member needs: for D, its gradient and its information alone, or for a whole expansion. */
int dk_stencil_points(const dk_population *p, bool whole);

/* Writes those points about `centre`. Effect k of point j goes to inputs[k * stride + j]. */
void dk_stencil_place(const dk_population *p, bool whole, const double *centre, const double *spacings,
                      double *inputs, int64_t stride);

/* The numbers of `scratch` that dk_stencil_read needs. */
int64_t dk_stencil_scratch(const dk_population *p);

/* Fills in an expansion, or only its head, its gradient and its information. Returns whether all is finite.
 */
bool dk_stencil_read(const dk_population *p, bool whole, sampled_points sampled, const double *spacings,
                     double *scratch, expansion e);

#endif
