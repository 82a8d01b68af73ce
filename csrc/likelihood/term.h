/* One measurement's share of minus the log-likelihood, with its derivatives: the one definition of it.
 *
 * A normal measurement depends on the model through its mean and its SD. Their derivatives in any direction,
 * in units of the SD, are the shift and the spread. In these terms, with the fields of `dk_normal_term`,
 *
 *     the loss's derivative   = (1 - square) spread - residual shift
 *     the information         = mean_curvature shift shift' + cross_curvature (shift spread' + spread shift')
 *                               + spread_curvature spread spread'
 *
 * The information is FOCE-I's for a value that was measured. Every other kind of measurement is put in the
 * same form, with an exact derivative and an information that is never negative.
 *
 * The rough term takes a residual on the scale on which the SD is constant: the logarithm, under proportional
 * error. Its minima lie near the true ones, and far from them it is much closer to a parabola. */
#ifndef DK_TERM_H
#define DK_TERM_H
#include "likelihood/api.h"
#include "likelihood/censoring.h"

/* Beyond this the SD counts as 0. Its fourth power, which an information may hold, is still finite. */
static const double DK_LARGEST_RESIDUAL = 1e50;
/* The SDs are multiplied up to save logarithms, until their product or its reciprocal passes this. */
static const double DK_LARGEST_PRODUCT = 1e100;

typedef enum {
    DK_COUNTED,   /* only then do the loss and its derivatives mean anything */
    DK_CERTAIN,   /* the model allows no other value, so it adds nothing */
    DK_RULED_OUT, /* it cannot occur at this point */
    DK_OFF_SCALE, /* it cannot occur at any point, as a 0 cannot under log_sd */
    DK_UNDEFINED, /* the model is not finite here */
} dk_verdict;

/* What the derivative of one sampled number adds to the shift and to the spread. */
typedef struct {
    int64_t offset; /* from the measurement's first quantity */
    double shift, spread;
} dk_lever;

enum { DK_MOST_LEVERS = 6 }; /* a prediction, three parts of its SD, and two shapes */

typedef struct {
    dk_verdict verdict;
    dk_family family;
    dk_normal_term normal; /* its loss lacks ln divisor */
    double divisor;        /* the SD of a value that was measured, over any Jacobian; or else 1 */
    double value;          /* or its limit */
    int side;
    int is_blank; /* a measured 0 that is predicted to be 0, and has its SD from the row's `zero` alone */
    double prediction;
    double proportional, floor; /* a normal variance is (proportional prediction)^2 + floor */
    double sd;                  /* on the error's own scale */
    int levers;                 /* the first is the prediction's, for a normal measurement */
    dk_lever lever[DK_MOST_LEVERS];
} dk_term;

/* The rarer kinds, in scales.c and others.c. `at` is as in `dk_term_of`. */
void dk_transformed_term(const dk_endpoint *, const dk_measurement *, const dk_sampled *, const double *at,
                         dk_term *);
void dk_other_term(const dk_endpoint *, const dk_measurement *, const dk_sampled *, const double *at,
                   dk_term *);
/* Twice the loss, less that of a model which predicts this count exactly. */
double dk_count_deviance(double count, double mean, double dispersion);

static inline double dk_part_of(const dk_endpoint *e, dk_part part, const dk_sampled *s, const double *at) {
    return e->slot[part] < 0 ? e->constant[part] : at[e->slot[part] * s->quantity];
}

static inline void dk_add_lever(dk_term *t, int64_t slot, const dk_sampled *s, double shift, double spread) {
    if (slot >= 0) t->lever[t->levers++] = (dk_lever){slot * s->quantity, shift, spread};
}

/* Whether the measurement can occur if the SD is 0. */
static inline dk_verdict dk_without_noise(const dk_term *t, double other_limit) {
    int within_limit = t->side * (t->value - t->prediction) > 0;
    int beyond_other_limit = t->side * (other_limit - t->prediction) > 0;
    return t->value == t->prediction || (within_limit && !beyond_other_limit) ? DK_CERTAIN : DK_RULED_OUT;
}

/* Sets the loss from the residual of the value or its limit, and from that of any other limit. */
static inline void dk_set_loss(dk_term *t, double residual, double other) {
    if (t->side == 0) {
        t->normal = (dk_normal_term){0.5 * residual * residual, residual, residual * residual, 1, 0, 2};
        t->divisor = t->sd;
    } else {
        t->normal = t->side > 0 ? dk_censored_term(other, residual) : dk_censored_term(residual, other);
    }
}

/* How many SDs `level`, which is the value or a limit, lies above the prediction. */
static inline double dk_residual(double level, const dk_term *t, int logged, int rough) {
    if (logged) {
        if (level <= 0) return -INFINITY;
        return t->prediction > 0 ? log(level / t->prediction) / t->sd : INFINITY;
    }
    if (rough && t->proportional != 0) {
        /* The integral of 1/SD from the prediction to the level, which is a difference of inverse sinhs. */
        double cv = copysign(t->proportional, t->prediction);
        double level_sd = sqrt(cv * level * cv * level + t->floor);
        return log((cv * level + level_sd) / (cv * t->prediction + t->sd)) / cv;
    }
    return (level - t->prediction) / t->sd;
}

/* Finds the proportional part of a variance that the model gives whole, from how it moves with the
 * prediction. The SD stays as it is. */
static inline void dk_split_variance(const dk_endpoint *e, const dk_sampled *s, const double *at,
                                     dk_term *t) {
    double together = 0, alone = 0;
    for (int64_t d = 1; d <= s->directions; d++) {
        double slope = at[d * s->direction + e->slot[DK_PART_PREDICTION] * s->quantity];
        together += slope * at[d * s->direction + e->slot[DK_PART_VARIANCE] * s->quantity];
        alone += slope * slope;
    }
    double square = t->prediction * t->prediction;
    double part = 0.5 * t->prediction * together / alone;
    if (!(part > 0 && square > 0)) return;
    if (part > t->floor) part = t->floor;
    t->proportional = sqrt(t->proportional * t->proportional + part / square);
    t->floor -= part;
}

/* The term of measurement `row`, whose first quantity is at `at` among the sampled values.
 *
 * A `held_sd` above 0 replaces the model's SD and has no spread, as in FOCE without interaction. */
static inline __attribute__((always_inline)) void dk_term_of(const dk_observations *observed, int64_t row,
                                                             const dk_sampled *s, const double *at,
                                                             double held_sd, int rough, dk_term *t) {
    const dk_measurement *m = &observed->rows[row];
    const dk_endpoint *e = &observed->endpoints[m->output];
    double family = dk_part_of(e, DK_PART_FAMILY, s, at);
    t->value = m->value;
    t->side = m->side;
    t->prediction = at[e->slot[DK_PART_PREDICTION] * s->quantity];
    t->divisor = 1;
    t->levers = 0;
    t->is_blank = 0;
    if (family != DK_NORMAL) {
        dk_other_term(e, m, s, at, t);
        return;
    }

    t->family = DK_NORMAL;
    double lloq = dk_part_of(e, DK_PART_LLOQ, s, at);
    if (isnan(t->value) || (t->side == 0 && t->value < lloq)) {
        t->value = lloq;
        t->side = 1;
    }
    double proportional = dk_part_of(e, DK_PART_PROPORTIONAL, s, at);
    double additive = dk_part_of(e, DK_PART_ADDITIVE, s, at);
    double floor = additive * additive + dk_part_of(e, DK_PART_VARIANCE, s, at);
    double scaled = proportional * t->prediction;
    double reach = t->prediction * t->prediction; /* what the proportional part multiplies, squared */
    if (t->value == 0 && t->side == 0 && floor == 0) {
        floor = proportional * m->zero * proportional * m->zero;
        reach += m->zero * m->zero;
        t->is_blank = t->prediction == 0;
    }
    int held = held_sd > 0;
    t->proportional = held ? 0 : proportional;
    t->floor = held ? held_sd * held_sd : floor;
    t->sd = held ? held_sd : sqrt(scaled * scaled + floor);
    if (!isfinite(t->prediction + t->sd)) {
        t->verdict = DK_UNDEFINED;
        return;
    }

    int logged = e->scale == DK_LOG_SCALE;
    rough = rough && e->scale == DK_AS_MEASURED;
    if (s->directions) {
        double per_sd = 1 / t->sd;
        double per_variance = per_sd * per_sd;
        double spread = rough ? 0 : t->proportional * scaled * per_variance;
        dk_add_lever(t, e->slot[DK_PART_PREDICTION], s, logged ? per_sd / t->prediction : per_sd, spread);
        if (!held) {
            dk_add_lever(t, e->slot[DK_PART_PROPORTIONAL], s, 0, proportional * reach * per_variance);
            dk_add_lever(t, e->slot[DK_PART_ADDITIVE], s, 0, additive * per_variance);
            if (!rough) dk_add_lever(t, e->slot[DK_PART_VARIANCE], s, 0, 0.5 * per_variance);
            if (rough && e->slot[DK_PART_VARIANCE] >= 0) dk_split_variance(e, s, at, t);
        }
    }
    if (e->scale > DK_LOG_SCALE) {
        dk_transformed_term(e, m, s, at, t);
        return;
    }

    double residual = dk_residual(t->value, t, logged, rough);
    if (logged && t->value <= 0) {
        t->verdict = t->value == t->prediction ? DK_CERTAIN : DK_OFF_SCALE;
    } else if (!(fabs(residual) < DK_LARGEST_RESIDUAL)) {
        t->verdict = dk_without_noise(t, m->other_limit);
    } else {
        t->verdict = DK_COUNTED;
        double other = t->side > 0 ? -INFINITY : INFINITY;
        if (t->side && !isnan(m->other_limit)) other = dk_residual(m->other_limit, t, logged, rough);
        dk_set_loss(t, residual, other);
    }
}

/* Minus the log-likelihood of a measurement that counts. A normal one lacks ln sqrt(2 pi). */
static inline double dk_loss(const dk_term *t) { return t->normal.loss + log(t->divisor); }

/* Writes a counted term's shift and spread in each of the sampled directions. */
static inline void dk_slopes(const dk_term *t, const dk_sampled *s, const double *at, double *restrict shift,
                             double *restrict spread) {
    for (int64_t d = 0; d < s->directions; d++) {
        const double *slopes = at + (d + 1) * s->direction;
        double shifted = 0, widened = 0;
        for (int k = 0; k < t->levers; k++) {
            shifted += t->lever[k].shift * slopes[t->lever[k].offset];
            widened += t->lever[k].spread * slopes[t->lever[k].offset];
        }
        shift[d] = shifted;
        spread[d] = widened;
    }
}

/* A sum of losses, which takes one logarithm for many divisors. It starts as {0, 1}. */
typedef struct {
    double sum, product;
} dk_losses;

static inline void dk_add_loss(dk_losses *losses, const dk_term *t) {
    losses->sum += t->normal.loss;
    losses->product *= t->divisor;
    if (!(losses->product > 1 / DK_LARGEST_PRODUCT && losses->product < DK_LARGEST_PRODUCT)) {
        losses->sum += log(losses->product);
        losses->product = 1;
    }
}

static inline double dk_total_loss(const dk_losses *losses) { return losses->sum + log(losses->product); }

/* As `dk_deviances`, for one run whose first sample is at `at`. */
double dk_deviance(const dk_observations *observed, int64_t patient, const dk_sampled *sampled,
                   const double *at);

#endif
