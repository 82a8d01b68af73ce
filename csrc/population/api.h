/* Each subject's share of a population's objective, and its gradient. This file is also the cffi declaration.
 *
 * A *member* is a subject in one class of a mixture. D is half the deviance of its measurements, as a
 * function of its random effects and of some parameters, which together are the *directions*. The effects are
 * L z, with z standard normal. The member's share is half of NONMEM's:
 *
 *     D + z'z / 2 + ln det(I + L'ML) / 2,   at the z that minimises the first two terms.
 *
 * M is D's Hessian in the effects under Laplace's method, and its expectation under the others.
 *
 * An *expansion* holds D and M with their derivatives at one point. `dk_population_expand` finds it beside
 * the mode, and is all that runs the engine. `dk_population_score` is algebra on it. Members never affect
 * each other, so a result is the same to the last bit in any batch. */
#ifndef DK_POPULATION_API_H
#define DK_POPULATION_API_H
#include "kernel.h"
#include "likelihood/api.h"
#include "status.h"

typedef enum { DK_FIRST_ORDER, DK_CONDITIONAL, DK_LAPLACE } dk_approximation;

/* How the search for a member's mode ended. */
typedef enum { DK_MODE_FOUND, DK_MODE_STALLED, DK_MODE_FAILED } dk_mode_status;

/* An expansion is these numbers, and then the arrays that expansion.h lists. */
enum {
    DK_EXPANSION_LOSS,
    DK_EXPANSION_IMPOSSIBLE, /* how many measurements the model rules out */
    DK_EXPANSION_VALLEY,     /* the effect, from 1, along which it lies in a corner (corners.c); or 0 */
    DK_EXPANSION_HEAD
};

typedef struct {
    dk_approximation approximation;
    int32_t interaction; /* if 0, each residual SD stays as it is where the effects are 0 */
    int32_t effects;
    int32_t directions; /* the effects, and then the parameters */

    const void *frozen; /* a dk_frozen, whose originals are the members, and whose inputs are their effects */
    int32_t quantities; /* that it samples */
    const dk_observations *observations;
    const int64_t *subject; /* [member], among the observations' patients */

    /* The engine gives first derivatives. Higher ones are differences of those, between nearby points. */
    double spacing;      /* of the points, in posterior SDs */
    int32_t has_corners; /* whether D may; the points then lie on both sides */
    const double *reach; /* [effect]: a prior SD that is not near 0 */
    double noise;        /* how far the solver's error may move D */
} dk_population;

/* Its arrays start at the member `first`. */
typedef struct {
    int64_t first;
    int64_t count;
    const double *parameters; /* as in a dk_batch */
    const double *factor;     /* L: [effect][effect] */

    /* How near the mode an expansion must be, in posterior SDs. With 0 there is no search, and each is taken
     * at the `effects` and `spacings` as they are given. */
    double tolerance;
    const double *earlier; /* [member][dk_population_memory]: from expansions at `effects`; or NULL */
    const double *parameter_change; /* [direction - effects], since those */
    const double *starts;           /* [member][effect]: values of z. Without `earlier` or these, 0. */

    double *effects;    /* [member][effect]: where each expansion is */
    double *spacings;   /* [member][effect] */
    double *expansions; /* [member][dk_population_size] */
    uint8_t *status;    /* [member]: a dk_mode_status */
    dk_poll poll;
} dk_expanding;

/* Derivatives are by the `coordinates` of the fit's search. Any output but the first two may be NULL. */
typedef struct {
    int64_t count;
    int32_t coordinates;
    const double *factor;
    const double *factor_slopes;    /* [effect][effect][coordinate] */
    const double *centre_slopes;    /* [member][effect][coordinate]: of each effect's mu */
    const double *parameter_slopes; /* [direction - effects][coordinate] */

    const double *effects;
    const double *expansions;
    const uint8_t *stalled; /* [member]: whether its search stopped short of the mode; may be NULL */
    /* To score at other parameters than the expansions have, with no run of the engine. Or else NULL. */
    const double *parameter_change;
    const double *expansion_slopes; /* [direction][member][dk_population_size] */

    double *values;      /* [member]; infinite if the Hessian is not positive definite */
    double *gradients;   /* [member][coordinate] */
    double *modes;       /* [member][effect] */
    double *standard;    /* the same as z */
    double *variances;   /* [member][effect]: the diagonal of L inv(I + L'ML) L' */
    double *information; /* [member][direction][direction]: Fisher's, with the effects integrated out */
} dk_scoring;

/* The numbers in an expansion, and how many of them, from the first, predict the next mode. */
int64_t dk_population_size(const dk_population *population);
int64_t dk_population_memory(const dk_population *population);

/* Each returns DK_OK, or why it gave up. */
dk_status dk_population_expand(const dk_population *population, dk_expanding *work);
dk_status dk_population_score(const dk_population *population, dk_scoring *work);

#endif
