/* Local searches for the mode of each patient's posterior. pkpd/_estimate/_search says where they start.
 *
 * A point is a patient's standardised effects, whose prior is the standard normal, so a plain length is in
 * prior SDs. A length in the metric of the information H is in posterior SDs. Values are half the objective.
 *
 * Each function runs its searches in step, so that the engine's lanes are full. A search's result does not
 * depend on the others. They return DK_OK, or why the engine gave up. All are re-entrant. */
#ifndef DK_MODES_API_H
#define DK_MODES_API_H
#include "kernel.h"
#include "likelihood/api.h"
#include "status.h"

/* The posteriors of some patients: effects = centre + factor point. */
typedef struct {
    const void *frozen; /* a dk_frozen whose inputs are the effects; it samples at the measurements */
    int64_t directions; /* the number of effects, or 0 if it has no sensitivities */
    const dk_observations *observed;
    int64_t effects;
    int64_t size;           /* of a point */
    const double *factor;   /* [effect][size], lower triangular but for dimensions left out */
    const double *centre;   /* [patient][effect], or NULL for 0 */
    const double *held_sds; /* [measurement], as in `dk_term_of`; or NULL */
    dk_poll poll;
} dk_posterior;

/* A position is these, and then a point, the gradient there, and the information. */
enum {
    DK_SCORE_VALUE,
    DK_SCORE_IMPOSSIBLE, /* how many measurements cannot occur at this point */
    DK_SCORE_LEFT_OUT,   /* how many the value leaves out: those, and any that cannot occur at any point */
    DK_SCORE_MISFIT, /* the sum of the squared residuals and point. At the mode it is about chi-squared. */
    DK_SCORE_BLANKS, /* the part of the value that comes from zeros which were also predicted to be 0 */
    DK_SCORES
};

/* A search is these, its best position, a matrix and two vectors. */
enum {
    DK_SEARCH_STATUS,
    DK_SEARCH_EVALUATIONS,
    DK_SEARCH_DISTANCE,     /* to the minimum, in posterior SDs, as estimated */
    DK_SEARCH_RADIUS,       /* the longest step allowed, in prior SDs */
    DK_SEARCH_BEYOND_VALUE, /* at the point beyond a corner, or NaN if no corner is in sight */
    DK_SEARCH_HEAD
};

/* A search's status. Those from 0 up are values of `Convergence`. */
enum {
    DK_SEARCH_REPEATED = -2, /* it was given up on its way to a mode that is known */
    DK_SEARCH_RUNNING = -1,
    DK_SEARCH_CONVERGED = 0,
    DK_SEARCH_STALLED = 3,
    DK_SEARCH_FAILED = 5
};

/* At a corner, or where the solver's error hides further progress, this many posterior SDs count as
 * converged.
 */
static const double DK_SEARCH_ACCEPTABLE = 1e-3;
/* A difference in the value that may be the solver's error. */
static const double DK_SEARCH_NOISE = 1e-4;

/* Fills in `count` positions from their points. Without directions, a position ends with its point. The
 * patients must have measurements. */
dk_status dk_modes_score(const dk_posterior *posterior, const int64_t *patients, int64_t count,
                         double *positions);

/* Writes a search of at most `limit` trial points from each of `starts`. One that makes for its row of
 * `known` modes is given up, and scores infinity. `known` may be NULL, and may have NaN for none. */
dk_status dk_modes_descend(const dk_posterior *posterior, const int64_t *patients, int64_t count,
                           const double *starts, const double *known, int64_t limit, double *searches);

/* Some scouts, and the modes of their owners. */
typedef struct {
    const int64_t *patients;   /* [owner] */
    const double *modes;       /* [owner][size] */
    const double *information; /* [owner][size][size] */
    const double *home;        /* [step]: within how many posterior SDs of the mode it must land */
    int64_t steps;

    const int64_t *owner; /* [scout] */
    double *point;        /* [scout][size] */
    int64_t *taken;       /* [scout]: how many steps */
    int8_t *is_home;      /* [scout] */
} dk_scouts;

/* Moves the scouts from `first` up to `end` by Gauss-Newton steps on the rough objective. */
dk_status dk_modes_scout(const dk_posterior *posterior, const dk_scouts *scouts, int64_t first, int64_t end);

/* Replaces each of `count` information matrices by its lower Cholesky factor. It survives rounding. */
void dk_modes_roots(double *information, int64_t count, int64_t size);

/* For each information H, writes factor inv(H) factor' and ln det H. That is NaN if a pivot is below `least`,
 * which is 0 for a matrix that is known to be an information. */
dk_status dk_modes_invert(const dk_posterior *posterior, const double *information, int64_t count,
                          double least, double *covariance, double *log_determinant);

#endif
