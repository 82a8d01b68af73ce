/* Steps at a corner of the objective, as where a lag passes a sample's time.
 *
 * The gradient jumps there, so plain steps would zigzag across for ever. A search that meets a corner keeps a
 * point beyond it, and steps to the minimum of the larger of two quadratic models, one from each side. */
#ifndef DK_MODES_CORNERS_H
#define DK_MODES_CORNERS_H
#include "modes/search.h"

/* The two models put the minimum within this share of what is acceptable. The margin allows for their errors.
 */
static const double AT_CORNER = 0.3;
/* The same for the step that checks such a minimum, if the point beyond is too far off to be trusted. */
static const double LOOK_ACROSS = 0.5;
/* A point beyond that is this many posterior SDs away is forgotten. */
static const double OUT_OF_SIGHT = 1;

static inline int is_cornered(const search *s) { return !isnan(s->progress->beyond_value); }

/* Keeps a position as the one beyond the corner. */
static inline void remember(const search *s, position other_side) {
    copy(s->n, other_side.point, s->beyond_point);
    copy(s->n, other_side.gradient, s->beyond_gradient);
    s->progress->beyond_value = other_side.score[DK_SCORE_VALUE];
}

/* Whether a gradient is more like that on the other side of the corner than the best position's. */
static inline int has_crossed(const search *s, const double *gradient) {
    double nearer = 0;
    for (int64_t i = 0; i < s->n; i++) {
        double from_here = gradient[i] - s->best.gradient[i];
        double from_beyond = gradient[i] - s->beyond_gradient[i];
        nearer += from_here * from_here - from_beyond * from_beyond;
    }
    return nearer > 0;
}

/* Changes the plain step, which is `remaining` posterior SDs long, to one that minds the corner. The search
 * may converge, or lose sight of the corner. */
static inline void turn(const search *s, double remaining) {
    int64_t n = s->n;
    position best = s->best;
    search_progress *progress = s->progress;

    /* The other side's model, at this point: how far it lies below the value, and how its gradient differs.
     */
    double *gap = s->vector, *jump = s->product;
    add_multiple(n, best.point, -1, s->beyond_point, gap);
    double gap_squared = multiply(n, best.information, gap, jump);
    double fall = best.score[DK_SCORE_VALUE] - progress->beyond_value;
    double below = fabs(fall - dot(n, s->beyond_gradient, gap) - 0.5 * gap_squared);
    for (int64_t i = 0; i < n; i++) jump[i] += s->beyond_gradient[i] - best.gradient[i];

    /* The step is Newton's for a blend of the two gradients. The other side's share solves the dual problem.
     */
    double *step = gap, *blend = jump;
    factorise(n, best.information, s->lower, LEAST_PIVOT);
    double bend = solve(n, s->lower, jump, step);
    double share = bend > 0 ? smaller(larger(-(dot(n, step, best.gradient) + below) / bend, 0), 1) : 0;
    add_multiple(n, best.gradient, share, jump, blend);
    double distance = sqrt(solve(n, s->lower, blend, step) + 2 * share * below);

    double apart = sqrt(gap_squared);
    int is_there = distance < AT_CORNER * DK_SEARCH_ACCEPTABLE;
    if (is_there && apart < DK_SEARCH_ACCEPTABLE) {
        progress->status = DK_SEARCH_CONVERGED;
        progress->distance = distance;
    } else if (is_there) {
        double fraction = smaller(LOOK_ACROSS * DK_SEARCH_ACCEPTABLE / remaining, 1);
        for (int64_t i = 0; i < n; i++) s->step[i] *= fraction;
        progress->beyond_value = NAN;
    } else if (apart > OUT_OF_SIGHT) {
        progress->beyond_value = NAN;
    } else {
        copy(n, step, s->step);
    }
}

#endif
