/* Errors that are normal once both sides are transformed: h(measurement) = h(prediction) + error. */
#include "likelihood/term.h"

/* A value on the transformed scale. Outside the transformation's domain `value` is infinite. */
typedef struct {
    double value;
    double slope;           /* by the untransformed value */
    double by_shape[2];     /* the derivatives of `value` by the shapes, */
    double log_by_shape[2]; /* and those of ln slope */
} dk_transformed;

/* Below this, four terms of a series are more exact than the difference that they replace. */
static const double SERIES_BELOW = 1e-3;
/* Halley's method triples the digits of the first guess, which has three. */
static const int QUANTILE_STEPS = 2;

/* (x^lambda - 1) / lambda, from ln x. */
static dk_transformed power(double log_x, double lambda) {
    double u = lambda * log_x;
    double bend = fabs(u) < SERIES_BELOW ? 0.5 + u * (1 / 3. + u * (1 / 8. + u / 30))
                                         : (u * exp(u) - expm1(u)) / (u * u);
    double value = lambda == 0 ? log_x : expm1(u) / lambda;
    return (dk_transformed){value, exp(u - log_x), {log_x * log_x * bend}, {log_x}};
}

static dk_transformed box_cox(double x, double lambda) {
    if (x > 0) return power(log(x), lambda);
    /* A prediction before the first dose is 0 whatever the effects, so its infinite slope does not count. */
    if (x == 0 && lambda > 0)
        return (dk_transformed){.value = -1 / lambda, .by_shape = {1 / (lambda * lambda)}};
    return (dk_transformed){.value = -INFINITY};
}

static dk_transformed yeo_johnson(double x, double lambda) {
    if (x >= 0) return power(log1p(x), lambda);
    dk_transformed mirrored = power(log1p(-x), 2 - lambda);
    mirrored.value = -mirrored.value;
    mirrored.log_by_shape[0] = -mirrored.log_by_shape[0];
    return mirrored;
}

/* `above` and `below` are the distances from the low end and to the high one. */
static dk_transformed logit(double above, double below) {
    double per_width = 1 / (above + below);
    return (dk_transformed){log(above / below),
                            1 / above + 1 / below,
                            {-1 / above, -1 / below},
                            {1 / above - per_width, per_width - 1 / below}};
}

/* For a probability up to a half. The first guess is Abramowitz and Stegun's 26.2.23. */
static double normal_quantile(double p) {
    double t = sqrt(-2 * log(p));
    double z =
        (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t;
    for (int k = 0; k < QUANTILE_STEPS; k++) {
        double newton = (0.5 * erfc(-z / DK_ROOT_TWO) - p) * DK_ROOT_TWO_PI * exp(0.5 * z * z);
        z -= newton / (1 + 0.5 * z * newton);
    }
    return z;
}

static dk_transformed probit(double above, double below) {
    double width = above + below;
    double z = above < below ? normal_quantile(above / width) : -normal_quantile(below / width);
    double slope = DK_ROOT_TWO_PI * exp(0.5 * z * z) / width;
    double by_low = -slope * below / width;
    double by_high = -slope * above / width;
    return (dk_transformed){z, slope, {by_low, by_high}, {z * by_low + 1 / width, z * by_high - 1 / width}};
}

static dk_transformed transform(int64_t scale, double x, const double shape[2]) {
    if (scale == DK_BOX_COX) return box_cox(x, shape[0]);
    if (scale == DK_YEO_JOHNSON) return yeo_johnson(x, shape[0]);
    if (x <= shape[0]) return (dk_transformed){.value = -INFINITY};
    if (x >= shape[1]) return (dk_transformed){.value = INFINITY};
    return scale == DK_LOGIT ? logit(x - shape[0], shape[1] - x) : probit(x - shape[0], shape[1] - x);
}

void dk_transformed_term(const dk_endpoint *e, const dk_measurement *m, const dk_sampled *s, const double *at,
                         dk_term *t) {
    double shape[2] = {dk_part_of(e, DK_PART_SHAPE, s, at), dk_part_of(e, DK_PART_SECOND_SHAPE, s, at)};
    dk_transformed mean = transform(e->scale, t->prediction, shape);
    dk_transformed value = transform(e->scale, t->value, shape);
    double residual = (value.value - mean.value) / t->sd;
    if (isnan(mean.value + shape[0] + shape[1])) {
        t->verdict = DK_UNDEFINED;
        return;
    }
    if (value.slope == 0) {
        t->verdict = t->value == t->prediction ? DK_CERTAIN : DK_OFF_SCALE;
        return;
    }
    if (!(fabs(residual) < DK_LARGEST_RESIDUAL)) {
        t->verdict = dk_without_noise(t, m->other_limit);
        return;
    }

    t->verdict = DK_COUNTED;
    dk_transformed other = {.value = t->side > 0 ? -INFINITY : INFINITY};
    if (t->side && !isnan(m->other_limit)) other = transform(e->scale, m->other_limit, shape);
    dk_set_loss(t, residual, (other.value - mean.value) / t->sd);
    if (t->side == 0) t->divisor /= value.slope;
    if (!s->directions) return;

    t->lever[0].shift *= mean.slope;
    for (int k = 0; k < 2; k++) {
        /* A shape that stretches the scale at the value, or across the interval, acts as a smaller SD. */
        double stretch = t->side ? (value.by_shape[k] - other.by_shape[k]) / (value.value - other.value)
                                 : value.log_by_shape[k];
        double shift = (mean.by_shape[k] - value.by_shape[k]) / t->sd + residual * stretch;
        dk_add_lever(t, e->slot[DK_PART_SHAPE + k], s, shift, -stretch);
    }
}
