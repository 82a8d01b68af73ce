/* The terms of many measurements at once. */
#include "likelihood/term.h"

double dk_deviance(const dk_observations *observed, int64_t patient, const dk_sampled *sampled,
                   const double *at) {
    dk_sampled values = *sampled;
    values.directions = 0;
    dk_losses losses = {0, 1};
    for (int64_t row = observed->start[patient]; row < observed->start[patient + 1]; row++) {
        dk_term term;
        dk_term_of(observed, row, &values, at, 0, 0, &term);
        if (term.verdict == DK_COUNTED) dk_add_loss(&losses, &term);
        if (term.verdict == DK_RULED_OUT || term.verdict == DK_UNDEFINED) return INFINITY;
        at += values.sample;
    }
    double deviance = 2 * dk_total_loss(&losses);
    return isfinite(deviance) ? deviance : INFINITY;
}

void dk_deviances(const dk_observations *observed, const dk_sampled *sampled, const int64_t *patients,
                  int64_t runs, double *out) {
    const double *at = sampled->at;
    for (int64_t run = 0; run < runs; run++) {
        out[run] = dk_deviance(observed, patients[run], sampled, at);
        at += (observed->start[patients[run] + 1] - observed->start[patients[run]]) * sampled->sample;
    }
}

void dk_describe(const dk_observations *observed, const dk_sampled *sampled, int64_t rows, double *out) {
    dk_sampled values = *sampled;
    values.directions = 1; /* which asks for the levers; no derivative is read */
    for (int64_t row = 0; row < rows; row++) {
        dk_term term;
        dk_term_of(observed, row, &values, values.at + row * values.sample, 0, 0, &term);
        int counted = term.verdict == DK_COUNTED;
        int has_mean = counted && (term.family == DK_NORMAL || term.family == DK_COUNT) && term.levers;
        double *field = out + row;
        field[DK_ROW_VALUE * rows] = term.value;
        field[DK_ROW_SIDE * rows] = term.side;
        field[DK_ROW_PREDICTION * rows] = term.prediction;
        field[DK_ROW_RESIDUAL * rows] = has_mean && term.side == 0 ? term.normal.residual : NAN;
        field[DK_ROW_FAMILY * rows] = term.family;
        field[DK_ROW_SD * rows] = term.sd;
        field[DK_ROW_PER_SD * rows] = has_mean ? term.lever[0].shift : NAN;
        field[DK_ROW_DEVIANCE * rows] = counted                      ? 2 * dk_loss(&term)
                                        : term.verdict == DK_CERTAIN ? 0
                                                                     : INFINITY;
    }
}

void dk_censored_fill(const double *lower, const double *upper, int64_t count, double *out) {
    for (int64_t k = 0; k < count; k++) {
        dk_normal_term term = dk_censored_term(lower[k], upper[k]);
        out[k] = term.loss;
        out[count + k] = term.residual;
        out[2 * count + k] = term.square;
        out[3 * count + k] = term.mean_curvature;
        out[4 * count + k] = term.cross_curvature;
        out[5 * count + k] = term.spread_curvature;
    }
}
