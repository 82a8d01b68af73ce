/* One measurement at each point of a stencil, and the sums over a member's measurements. */
#ifndef DK_POPULATION_SUMS_H
#define DK_POPULATION_SUMS_H
#include "likelihood/term.h"
#include "population/expansion.h"

/* The points start with the centre, a step ahead along each effect, and any step back along each. */
typedef struct {
    const double *spacings; /* [effect] */
    double *per_spacing;    /* [effect]: the reciprocal of the length of its difference */

    /* Of the present measurement. */
    dk_term *terms; /* [point] */
    double *shift;  /* [point][direction] */
    double *spread; /* [point][direction] */
    double *held_spread;

    dk_losses losses;
    double *gradients; /* [point][direction]: of the measurements that are smooth across the stencil */
    expansion broken;  /* what the others add to the gradient, the curvature, Laplace's M and the slopes */
} sums;

/* The derivative of the measurement's loss in direction x, at a point. */
static inline double loss_slope(const sums *s, int m, int point, int x) {
    const dk_normal_term *term = &s->terms[point].normal;
    return (1 - term->square) * s->spread[point * m + x] - term->residual * s->shift[point * m + x];
}

/* Entry (x, y) of its information there. */
static inline double information_entry(const sums *s, int m, int point, int x, int y) {
    const dk_normal_term *term = &s->terms[point].normal;
    const double *shift = s->shift + point * m;
    const double *spread = s->spread + point * m;
    double with_shift = term->mean_curvature * shift[x] + term->cross_curvature * spread[x];
    double with_spread = term->cross_curvature * shift[x] + term->spread_curvature * spread[x];
    return with_shift * shift[y] + with_spread * spread[y];
}

/* Adds the measurement to `e` and to `broken` if it is not smooth across a two-sided stencil, and returns
 * whether it has. With `is_cut`, it does not count at some of the points. */
bool dk_add_if_broken(const dk_population *p, sums *s, bool is_cut, expansion e);

#endif
