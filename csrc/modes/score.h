/* The objective at some points, through the engine. */
#ifndef DK_MODES_SCORE_H
#define DK_MODES_SCORE_H
#include "modes/api.h"
#include "modes/matrices.h"

/* The parts of a position, which lie in this order. */
typedef struct {
    double *score, *point, *gradient, *information;
} position;

static inline int64_t position_length(int64_t n) { return DK_SCORES + 2 * n + n * n; }

static inline position position_at(double *start, int64_t n) {
    double *point = start + DK_SCORES;
    return (position){start, point, point + n, point + 2 * n};
}

/* Room for up to `runs` runs of the engine at a time, and for as many positions. */
typedef struct {
    const dk_posterior *posterior;
    int64_t runs;
    int64_t length; /* of a position */
    double *positions;
    int64_t *patients; /* whose each position is */
    int64_t *tasks;    /* for the caller: what each position is a trial of */
    double *spare;     /* for the caller: three vectors and a matrix */

    int64_t *starts;
    double *effects, *values, *by_effect;
} dk_scorer;

static inline position trial_at(const dk_scorer *scorer, int64_t place) {
    return position_at(scorer->positions + place * scorer->length, scorer->posterior->size);
}

/* For `count` runs, or as many as suit the cache. Whether there was memory. Close it in either case. */
int dk_scorer_open(dk_scorer *scorer, const dk_posterior *posterior, int64_t count);
void dk_scorer_close(dk_scorer *scorer);

/* Fills in the first `count` positions from their points. term.h explains the `rough` objective. */
dk_status dk_scorer_run(dk_scorer *scorer, int64_t count, int rough);

#endif
