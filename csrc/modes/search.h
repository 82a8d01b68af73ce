/* One local search. */
#ifndef DK_MODES_SEARCH_H
#define DK_MODES_SEARCH_H
#include "modes/score.h"

typedef struct {
    double status, evaluations, distance, radius, beyond_value; /* as api.h lists them */
} search_progress;

typedef struct {
    int64_t n;
    search_progress *progress;
    position best;
    double *hessian; /* the information, corrected by what the last steps showed of the true curvature */
    double *beyond_point, *beyond_gradient; /* on the other side of a corner */

    /* Room for arithmetic. */
    double *step; /* the one just tried, and then minus the next */
    double *vector, *product;
    double *lower; /* a Cholesky factor */
} search;

static inline int64_t search_length(int64_t n) { return DK_SEARCH_HEAD + position_length(n) + n * n + 2 * n; }

/* `spare` is a scorer's. */
static inline search search_at(double *start, int64_t n, double *spare) {
    double *hessian = start + DK_SEARCH_HEAD + position_length(n);
    return (search){.n = n,
                    .progress = (search_progress *)start,
                    .best = position_at(start + DK_SEARCH_HEAD, n),
                    .hessian = hessian,
                    .beyond_point = hessian + n * n,
                    .beyond_gradient = hessian + n * n + n,
                    .step = spare,
                    .vector = spare + n,
                    .product = spare + 2 * n,
                    .lower = spare + 3 * n};
}

static inline int is_running(const search *s) { return s->progress->status == DK_SEARCH_RUNNING; }

#endif
