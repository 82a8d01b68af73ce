/* Moving draws with the population's parameters, and weighing them. Sums run in one order, with no BLAS, so a
 * subject's result does not depend on who shares the call. */
#include <math.h>

#include "sampling/api.h"

#define BATCH 128      /* draws whose running sums stay on the stack */
#define NEGLIGIBLE 100 /* a draw that costs this much more than the best has a weight below 2e-22 */

/* out[k] = offset + the sum over j of weights[j] points[j][k], for `length` draws. */
static inline void combine(const double *restrict points, int64_t stride, const double *weights,
                           int64_t terms, double offset, int64_t length, double *restrict out) {
    for (int64_t k = 0; k < length; k++) out[k] = offset;
    for (int64_t j = 0; j < terms; j++) {
        double weight = weights[j];
        if (weight == 0) continue;
        for (int64_t k = 0; k < length; k++) out[k] += weight * points[j * stride + k];
    }
}

void dk_draws_map(dk_draws draws, const double *offsets, const double *matrix, double *out, int64_t stride) {
    for (int64_t subject = 0; subject < draws.subjects; subject++) {
        const double *points = draws.points + subject * draws.size * draws.count;
        for (int64_t i = 0; i < draws.size; i++)
            combine(points, draws.count, matrix + i * draws.size, i + 1, offsets[subject * draws.size + i],
                    draws.count, out + i * stride + subject * draws.count);
    }
}

void dk_draws_add_prior(dk_draws draws, const double *offsets, const double *matrix, double *costs) {
    double moved[BATCH];
    for (int64_t subject = 0; subject < draws.subjects; subject++) {
        for (int64_t first = 0; first < draws.count; first += BATCH) {
            int64_t length = draws.count - first < BATCH ? draws.count - first : BATCH;
            const double *points = draws.points + subject * draws.size * draws.count + first;
            double *cost = costs + subject * draws.count + first;
            for (int64_t i = 0; i < draws.size; i++) {
                double offset = offsets[subject * draws.size + i];
                combine(points, draws.count, matrix + i * draws.size, i + 1, offset, length, moved);
                for (int64_t k = 0; k < length; k++) cost[k] += moved[k] * moved[k];
            }
        }
    }
}

void dk_costs_pool(double *costs, int64_t rows, int64_t count, double *pooled) {
    for (int64_t row = 0; row < rows; row++, costs += count) {
        double least = INFINITY;
        for (int64_t k = 0; k < count; k++) least = costs[k] < least ? costs[k] : least;
        double total = 0;
        for (int64_t k = 0; k < count; k++) {
            double excess = costs[k] - least; /* NaN if the draw failed, or if all are impossible */
            costs[k] = excess < NEGLIGIBLE ? exp(-0.5 * excess) : 0;
            total += costs[k];
        }
        pooled[row] = total > 0 ? least - 2 * log(total / count) : INFINITY;
        double share = total > 0 ? 1 / total : 0;
        for (int64_t k = 0; k < count; k++) costs[k] *= share;
    }
}

void dk_draws_moments(dk_draws draws, const double *weights, double *mean, double *covariance) {
    int64_t size = draws.size;
    int64_t count = draws.count;
    for (int64_t subject = 0; subject < draws.subjects; subject++) {
        const double *points = draws.points + subject * size * count;
        for (int64_t i = 0; i < size; i++) {
            const double *row = points + i * count;
            mean[i] = 0;
            for (int64_t k = 0; k < count; k++) mean[i] += weights[k] * row[k];
            for (int64_t j = 0; j <= i; j++) {
                double sum = 0;
                for (int64_t k = 0; k < count; k++)
                    sum += weights[k] * (row[k] - mean[i]) * (points[j * count + k] - mean[j]);
                covariance[i * size + j] = sum;
                covariance[j * size + i] = sum;
            }
        }
        weights += count;
        mean += size;
        covariance += size * size;
    }
}
