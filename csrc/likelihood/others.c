/* The measurements that are not normal: categories, counts, events, and likelihoods of the user's own.
 * Each is put in the form that term.h describes. */
#include "likelihood/term.h"

/* Below this, five terms of a series are more exact than the difference that they replace. */
static const double SERIES_BELOW = 1e-3;
/* A count's first terms are summed. Beyond so many, Euler and Maclaurin's formula is good to 1e-10. */
static const int SUMMED_TERMS = 32;

/* Probabilities that were typed with six digits may be this far out. */
static const double ROUNDING = 1e-6;
/* Less than 1e-15 of a count's distribution lies so many SDs below its mean. */
static const double TAIL_SDS = 8;
/* The exponential of anything less loses digits. */
static const double LEAST_LOG = -700;

/* Ends the term of a row whose probability is 0, or is none. */
static void rule_out(dk_term *t, int is_defined) { t->verdict = is_defined ? DK_RULED_OUT : DK_UNDEFINED; }

/* The shift is the slope of ln L, so the information is its outer product, whose mean is Fisher's. */
static void set_log_likelihood(dk_term *t, double log_likelihood) {
    t->normal = (dk_normal_term){-log_likelihood, 1, 1, 1, 0, 0};
    if (!isfinite(log_likelihood)) rule_out(t, log_likelihood < 0);
}

/* Otherwise a search would gain by leaving the range in which the model means something. */
static int are_probabilities(const dk_endpoint *e, const dk_sampled *s, const double *at) {
    double total = 0;
    for (int64_t k = 0; k < e->categories; k++) {
        double probability = at[(e->first_category + k) * s->quantity];
        if (!(probability >= -ROUNDING)) return 0;
        total += probability;
    }
    return fabs(total - 1) <= ROUNDING * (double)e->categories;
}

static void category(const dk_endpoint *e, const dk_measurement *m, const dk_sampled *s, const double *at,
                     dk_term *t) {
    if (m->category < 0) {
        t->verdict = DK_OFF_SCALE;
        return;
    }
    double probability = at[m->category * s->quantity];
    set_log_likelihood(t, log(probability));
    dk_add_lever(t, m->category, s, 1 / probability, 0);
    if (probability < 1 / DK_LARGEST_PRODUCT) rule_out(t, 1);
    if (!are_probabilities(e, s, at)) t->verdict = DK_UNDEFINED;
}

/* (u - ln(1 + u)) / u^2 */
static double log_shortfall(double u) {
    if (u < SERIES_BELOW) return 0.5 - u * (1 / 3. - u * (1 / 4. - u * (1 / 5. - u / 6)));
    return (u - log1p(u)) / (u * u);
}

/* A sum over whole numbers k, and its derivative by the dispersion d. */
typedef struct {
    double value, slope;
} rising_sum;

/* The sum of ln(1 + k d) up to k = x - 1/2, less a constant: its integral, with two corrections. */
static rising_sum rising_integral(double x, double d) {
    double u = x * d;
    double shortfall = log_shortfall(u);
    double w = 1 / (1 + u);
    double rate = d * w;
    return (rising_sum){x * u * (1 - (1 + u) * shortfall) - rate / 24 + 7 * rate * rate * rate / 2880,
                        x * x * shortfall - w * w / 24 + 7 * rate * rate * w * w / 960};
}

/* The sum of ln(1 + k d) for k below `count`. Unlike a difference of ln gamma, it is exact as d goes to 0. */
static rising_sum rising(double count, double d) {
    if (d == 0) return (rising_sum){0, 0.5 * count * (count - 1)};
    rising_sum sum = {0, 0};
    for (int k = 1; k < count && k < SUMMED_TERMS; k++) {
        sum.value += log1p(k * d);
        sum.slope += k / (1 + k * d);
    }
    if (count > SUMMED_TERMS) {
        rising_sum from = rising_integral(SUMMED_TERMS - 0.5, d);
        rising_sum to = rising_integral(count - 0.5, d);
        sum.value += to.value - from.value;
        sum.slope += to.slope - from.slope;
    }
    return sum;
}

/* The part of a count's loss that depends on its mean. */
static double loss_at_mean(double count, double mean, double dispersion) {
    double spent = dispersion == 0 ? mean : (count + 1 / dispersion) * log1p(dispersion * mean);
    return count == 0 ? spent : spent - count * log(mean);
}

double dk_count_deviance(double count, double mean, double dispersion) {
    return 2 * (loss_at_mean(count, mean, dispersion) - loss_at_mean(count, count, dispersion));
}

/* Negative binomial, or Poisson at a dispersion of 0. The shift is in its SDs, and the spread is the slope of
 * the loss through the dispersion. */
static void count(const dk_endpoint *e, const dk_measurement *m, const dk_sampled *s, const double *at,
                  dk_term *t) {
    double y = t->value;
    double mean = t->prediction = dk_part_of(e, DK_PART_COUNT_MEAN, s, at);
    double dispersion = dk_part_of(e, DK_PART_DISPERSION, s, at);
    double u = dispersion * mean;
    t->sd = sqrt(mean * (1 + u));
    double residual = (y - mean) / t->sd;
    if (!(y >= 0 && y == floor(y))) {
        t->verdict = DK_OFF_SCALE;
    } else if (!isfinite(u) || dispersion < 0) {
        t->verdict = DK_UNDEFINED;
    } else if (!(mean > 0 && fabs(residual) < DK_LARGEST_RESIDUAL)) {
        t->verdict = mean == 0 && y == 0 ? DK_CERTAIN : DK_RULED_OUT;
    } else {
        rising_sum sum = rising(y, dispersion);
        double loss = loss_at_mean(y, mean, dispersion) - sum.value + m->log_factorial;
        t->normal = (dk_normal_term){loss, residual, 0, 1, 0, 1};
        dk_add_lever(t, e->slot[DK_PART_COUNT_MEAN], s, 1 / t->sd, 0);
        if (s->directions && e->slot[DK_PART_DISPERSION] >= 0) {
            double slope = mean * (y - mean) / (1 + u) + mean * mean * log_shortfall(u) - sum.slope;
            dk_add_lever(t, e->slot[DK_PART_DISPERSION], s, 0, slope);
        }
    }
}

/* Adds up the probabilities from the lower tail, each from the one before. */
static double count_quantile(double mean, double dispersion, double wanted) {
    if (!(mean >= 0 && dispersion >= 0 && isfinite(mean + dispersion))) return NAN;
    double odds = mean / (1 + dispersion * mean);
    double k = fmax(0, floor(mean - TAIL_SDS * sqrt(mean * (1 + dispersion * mean))));
    double log_probability = rising(k, dispersion).value - loss_at_mean(k, mean, dispersion);
    if (k > 0) log_probability -= rising(k, 1).value; /* which is ln k! */
    for (; log_probability < LEAST_LOG && k < mean; k++) {
        log_probability += log(odds * (1 + k * dispersion) / (k + 1));
    }
    double probability = exp(log_probability);
    for (double total = probability; total < wanted; k++) {
        probability *= odds * (1 + k * dispersion) / (k + 1);
        if (k > mean && total + probability == total) break; /* rounding has left the sum short */
        total += probability;
    }
    return k;
}

void dk_count_quantiles(const double *mean, const double *dispersion, const double *probability,
                        int64_t count, double *out) {
    for (int64_t k = 0; k < count; k++) out[k] = count_quantile(mean[k], dispersion[k], probability[k]);
}

/* How many rows back the last row of these events is, or 0. Rows of another family may lie between. */
static int64_t rows_back(const dk_endpoint *e, const dk_measurement *m, const dk_sampled *s,
                         const double *at) {
    for (int64_t back = 0; m[-back].previous;) {
        back += m[-back].previous;
        if (dk_part_of(e, DK_PART_FAMILY, s, at - back * s->sample) == DK_EVENT) return back;
    }
    return 0;
}

/* The shift is the slope of ln hazard, and the spread that of ln exposure: the hazard summed since the last
 * row.
 */
static void event(const dk_endpoint *e, const dk_measurement *m, const dk_sampled *s, const double *at,
                  dk_term *t) {
    int64_t slot = e->slot[DK_PART_CUMULATIVE_HAZARD];
    int64_t back = rows_back(e, m, s, at);
    double cumulative = at[slot * s->quantity];
    double exposure = back ? cumulative - at[slot * s->quantity - back * s->sample] : cumulative;
    if (!isfinite(exposure)) {
        t->verdict = DK_UNDEFINED;
        return;
    }
    int is_exposed = fabs(exposure) > 1 / DK_LARGEST_PRODUCT;
    if (is_exposed) {
        dk_add_lever(t, slot, s, 0, 1 / exposure);
        if (back) t->lever[t->levers++] = (dk_lever){slot * s->quantity - back * s->sample, 0, -1 / exposure};
    }
    /* The solver's error can leave an exposure just below 0, where there is no hazard. */
    t->normal = (dk_normal_term){exposure, 1, 1 - exposure, 0, 0, fabs(exposure)};

    if (t->value == DK_EVENT_AT_END) {
        double hazard = dk_part_of(e, DK_PART_HAZARD, s, at);
        t->normal.loss -= log(hazard);
        dk_add_lever(t, e->slot[DK_PART_HAZARD], s, 1 / hazard, 0);
        if (!(hazard > 1 / DK_LARGEST_PRODUCT && hazard < INFINITY)) rule_out(t, isfinite(hazard));
    } else if (t->value == DK_EVENT_WITHIN) {
        double probability = -expm1(-exposure);
        double pull = exposure / expm1(exposure);
        t->normal =
            (dk_normal_term){-log(probability), 1, 1 + pull, 0, 0, pull * (exposure / probability - 1)};
        if (!(is_exposed && exposure > 0)) rule_out(t, 1);
    } else if (t->value != DK_NO_EVENT) {
        t->verdict = DK_OFF_SCALE;
    }
}

void dk_other_term(const dk_endpoint *e, const dk_measurement *m, const dk_sampled *s, const double *at,
                   dk_term *t) {
    double family = dk_part_of(e, DK_PART_FAMILY, s, at);
    t->verdict = DK_COUNTED;
    t->sd = NAN;
    t->side = 0;
    if (family == DK_CATEGORICAL) {
        t->family = DK_CATEGORICAL;
        category(e, m, s, at, t);
    } else if (family == DK_COUNT) {
        t->family = DK_COUNT;
        count(e, m, s, at, t);
    } else if (family == DK_EVENT) {
        t->family = DK_EVENT;
        event(e, m, s, at, t);
    } else {
        t->family = DK_OWN_LIKELIHOOD;
        set_log_likelihood(t,
                           family == DK_OWN_LIKELIHOOD ? dk_part_of(e, DK_PART_LOG_LIKELIHOOD, s, at) : NAN);
        dk_add_lever(t, e->slot[DK_PART_LOG_LIKELIHOOD], s, 1, 0);
    }
}
