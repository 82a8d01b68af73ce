/* Draws of subjects' random effects, for SAEM and importance sampling. This file is also the cffi
 * declaration.
 *
 * Effects are standardised, so that their prior is the standard normal. A cost is -2 ln of a density or of a
 * weight. Matrices that act on draws are lower triangular. Densities leave out the normal's 2 pi, since it
 * cancels between the prior and the proposal. */
#ifndef DK_SAMPLING_API_H
#define DK_SAMPLING_API_H
#include "kernel.h"

/* One draw in so many is as wide as the prior, to reach modes and tails that the proposal's core misses. */
enum { DK_DRAWS_PER_WIDE_DRAW = 8 };

/* Some draws of each of some subjects. */
typedef struct {
    int64_t subjects;
    int64_t size;   /* the dimensions of a draw */
    int64_t count;  /* the draws of each subject */
    double *points; /* [subject][size][count] */
} dk_draws;

/* Each subject's approximate posterior. Its core is mean + root u, and its wide part is u itself, which has
 * independent logistic entries of variance 1. Their tails outlast the prior's, so the weights are bounded
 * wherever the likelihood is. */
typedef struct {
    const double *mean; /* [subject][size] */
    const double *root; /* [subject][size][size], lower triangular */
} dk_approximations;

/* Independent draws from the proposal, by the sequence of each subject's seed. */
void dk_draws_scatter(dk_draws draws, dk_approximations proposal, const uint64_t *seeds);

/* Draws that cover the proposal evenly, in `replicates` independent runs, each of which has a multiple of
 * 2 DK_DRAWS_PER_WIDE_DRAW. `strides` has an irrational number for each dimension. */
void dk_draws_spread(dk_draws draws, dk_approximations proposal, const uint64_t *seeds, int64_t replicates,
                     const double *strides);

/* costs[subject][count] gets the cost of each draw under the proposal. `room` holds size x count numbers. */
void dk_draws_density(dk_draws draws, dk_approximations proposal, double *room, double *costs);

/* out[size][subject][count] = offsets[subject] + matrix times each draw. Its rows lie `stride` apart. */
void dk_draws_map(dk_draws draws, const double *offsets, const double *matrix, double *out, int64_t stride);

/* Add to costs[subject][count] the prior's cost of offsets[subject] + matrix times each draw. */
void dk_draws_add_prior(dk_draws draws, const double *offsets, const double *matrix, double *costs);

/* Turn each row of costs[row][count] into weights that sum to 1. pooled[row] gets the cost of their mean,
 * which is infinite, and the weights 0, if no draw is possible. */
void dk_costs_pool(double *costs, int64_t rows, int64_t count, double *pooled);

/* The mean[subject][size] and the covariance[subject][size][size] under weights[subject][count]. */
void dk_draws_moments(dk_draws draws, const double *weights, double *mean, double *covariance);

#endif
