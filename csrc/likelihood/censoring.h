/* The likelihood of a normal measurement that is known only to lie below, above or between limits.
 *
 * Limits are in SDs from the mean, and an open end is infinite. With r the unknown residual, the slopes of
 * the loss have the same form as for a value that was measured: -E[r] in the mean, and 1 - E[r^2] in ln SD.
 */
#ifndef DK_CENSORING_H
#define DK_CENSORING_H
#include <math.h>

static const double DK_ROOT_TWO = 1.4142135623730951;
static const double DK_ROOT_TWO_PI = 2.5066282746310002;

/* Below this, five terms of the asymptotic series are good to 1e-10, and erfc is on its way to underflow. */
static const double DK_FAR_TAIL = -25.0;

/* One measurement's share of minus the log-likelihood, with its derivatives.
 *
 * The curvatures are Gauss-Newton ones, which treat the limits as linear in the mean and in ln SD. So they
 * are never negative in any direction. */
typedef struct {
    double loss;
    double residual; /* E[r], given the limits */
    double square;   /* E[r^2] */
    double mean_curvature, cross_curvature, spread_curvature;
} dk_normal_term;

/* The residual is below `limit`. */
static inline dk_normal_term dk_lower_tail(double limit) {
    double loss, ratio, curvature; /* the ratio is Mills's inverse one */
    if (limit > DK_FAR_TAIL) {
        double probability = 0.5 * erfc(-limit / DK_ROOT_TWO);
        loss = -log(probability);
        ratio = exp(-0.5 * limit * limit) / DK_ROOT_TWO_PI / probability;
        curvature = ratio * (ratio + limit);
    } else {
        double w = 1 / (limit * limit);
        double excess = (1 - w * (2 - w * (10 - w * (74 - 706 * w)))) / -limit;
        ratio = excess - limit;
        loss = 0.5 * limit * limit + log(ratio * DK_ROOT_TWO_PI);
        curvature = ratio * excess;
    }
    double cross = curvature * limit;
    return (dk_normal_term){loss, -ratio, 1 - limit * ratio, curvature, cross, cross * limit};
}

/* Takes the tail `beyond` out of the tail `term`, which holds it. */
static inline void dk_remove_tail(dk_normal_term *term, dk_normal_term beyond) {
    double odds = 1 / expm1(beyond.loss - term->loss); /* of the tail beyond, against the interval */
    if (!(odds > 0)) return;
    double by_mean = beyond.residual - term->residual;
    double by_spread = beyond.square - term->square;
    term->loss += log1p(odds);
    term->residual -= odds * by_mean;
    term->square -= odds * by_spread;
    term->mean_curvature +=
        odds * (term->mean_curvature - beyond.mean_curvature + (1 + odds) * by_mean * by_mean);
    term->cross_curvature +=
        odds * (term->cross_curvature - beyond.cross_curvature + (1 + odds) * by_mean * by_spread);
    term->spread_curvature +=
        odds * (term->spread_curvature - beyond.spread_curvature + (1 + odds) * by_spread * by_spread);
}

/* The residual is between `lower` and `upper`, of which one may be infinite. */
static inline dk_normal_term dk_censored_term(double lower, double upper) {
    /* Mirror the interval into the lower tail, where probabilities keep their precision. */
    int mirrored = lower + upper > 0;
    dk_normal_term term = dk_lower_tail(mirrored ? -lower : upper);
    double far_limit = mirrored ? -upper : lower;
    if (far_limit > -INFINITY) dk_remove_tail(&term, dk_lower_tail(far_limit));
    if (mirrored) {
        term.residual = -term.residual;
        term.cross_curvature = -term.cross_curvature;
    }
    return term;
}

#endif
