/* Drawing from each subject's proposal, and its density. */
#include <math.h>

#include "engine/api.h"
#include "sampling/api.h"

#define LOGISTIC_SCALE 0.5513288954217921 /* sqrt(3) / pi, which gives a variance of 1 */
#define ROOT_OF_TWO_PI 2.5066282746310002
#define PRIOR_SHARE (1.0 / DK_DRAWS_PER_PRIOR_DRAW)
#define LEAST_PROBABILITY 0x1p-53 /* keeps a point of a lattice off 0 and 1 */

static inline double logistic_quantile(double p) { return LOGISTIC_SCALE * log(p / (1 - p)); }

/* Replace u by mean + root u in the draws from `first` up to `stop` of one subject. */
static void colour(dk_draws draws, dk_approximations proposal, int64_t subject, int64_t first, int64_t stop) {
    int64_t size = draws.size;
    double *points = draws.points + subject * size * draws.count;
    for (int64_t i = size - 1; i >= 0; i--) { /* a row needs those above it as they were */
        const double *root = proposal.root + (subject * size + i) * size;
        double *row = points + i * draws.count;
        double mean = proposal.mean[subject * size + i];
        for (int64_t k = first; k < stop; k++) row[k] = mean + root[i] * row[k];
        for (int64_t j = 0; j < i; j++)
            for (int64_t k = first; k < stop; k++) row[k] += root[j] * points[j * draws.count + k];
    }
}

void dk_draws_scatter(dk_draws draws, dk_approximations proposal, const uint64_t *seeds) {
    for (int64_t subject = 0; subject < draws.subjects; subject++) {
        double *points = draws.points + subject * draws.size * draws.count;
        uint64_t seed = seeds[subject];
        uint64_t position = 0;
        for (int64_t k = 0; k < draws.size * draws.count; k++)
            points[k] = logistic_quantile(dk_uniform(seed, position++));
        colour(draws, proposal, subject, 0, draws.count);
        for (int64_t k = 0; k < draws.count; k++) {
            if (dk_uniform(seed, position++) >= PRIOR_SHARE) continue;
            for (int64_t i = 0; i < draws.size; i++) points[i * draws.count + k] = dk_normal(seed, k, i);
        }
    }
}

/* Each dimension takes the fractional parts of the multiples of its stride (Richtmyer 1951), from a random
 * start, which leaves every draw with the proposal's distribution. The draws come in opposite pairs. */
void dk_draws_spread(dk_draws draws, dk_approximations proposal, const uint64_t *seeds, int64_t replicates,
                     const double *strides) {
    int64_t length = draws.count / replicates;
    int64_t core = length - length / DK_DRAWS_PER_PRIOR_DRAW;
    for (int64_t subject = 0; subject < draws.subjects; subject++) {
        uint64_t seed = seeds[subject];
        for (int64_t first = 0; first < draws.count; first += length) {
            for (int64_t i = 0; i < draws.size; i++) {
                double *row = draws.points + (subject * draws.size + i) * draws.count + first;
                double p = dk_uniform(seed, first * draws.size + i);
                for (int64_t k = 0; k < core; k += 2) {
                    row[k] = logistic_quantile(p < LEAST_PROBABILITY ? LEAST_PROBABILITY : p);
                    p += strides[i];
                    p -= (int64_t)p;
                }
                for (int64_t k = core; k < length; k += 2) row[k] = dk_normal(seed, first + k, i);
                for (int64_t k = 0; k < length; k += 2) row[k + 1] = -row[k];
            }
            colour(draws, proposal, subject, first, first + core);
        }
    }
}

/* Solve mean + root u = draw for u, which is [size][count], for one subject. Returns ln |det root|. */
static double whiten(dk_draws draws, dk_approximations proposal, int64_t subject, double *restrict u) {
    int64_t size = draws.size;
    int64_t count = draws.count;
    double log_determinant = 0;
    for (int64_t i = 0; i < size; i++) {
        const double *root = proposal.root + (subject * size + i) * size;
        const double *row = draws.points + (subject * size + i) * count;
        double mean = proposal.mean[subject * size + i];
        for (int64_t k = 0; k < count; k++) u[i * count + k] = row[k] - mean;
        for (int64_t j = 0; j < i; j++)
            for (int64_t k = 0; k < count; k++) u[i * count + k] -= root[j] * u[j * count + k];
        for (int64_t k = 0; k < count; k++) u[i * count + k] /= root[i];
        log_determinant += log(fabs(root[i]));
    }
    return log_determinant;
}

void dk_draws_density(dk_draws draws, dk_approximations proposal, double *room, double *costs) {
    int64_t count = draws.count;
    double log_height = log(1 - PRIOR_SHARE) + draws.size * log(ROOT_OF_TWO_PI / LOGISTIC_SCALE);
    for (int64_t subject = 0; subject < draws.subjects; subject++) {
        const double *points = draws.points + subject * draws.size * count;
        double log_peak = log_height - whiten(draws, proposal, subject, room);
        for (int64_t k = 0; k < count; k++) {
            /* The logistic density is e / (1 + e)^2 with e = exp(-|u|). The divisors are multiplied up, to
             * save logarithms: each is at most 2, so a thousand of them do not overflow. */
            double log_core = log_peak;
            double log_prior = log(PRIOR_SHARE);
            double divisor = 1;
            for (int64_t i = 0; i < draws.size; i++) {
                double distance = fabs(room[i * count + k]) * (1 / LOGISTIC_SCALE);
                log_core -= distance;
                divisor *= 1 + exp(-distance);
                log_prior -= 0.5 * points[i * count + k] * points[i * count + k];
            }
            double larger = log_core > log_prior ? log_core : log_prior;
            double lesser = exp(-fabs(log_core - log_prior));
            double shape = 1 / divisor / divisor;
            double total = log_core > log_prior ? shape + lesser : shape * lesser + 1;
            costs[subject * count + k] = -2 * (larger + log(total));
        }
    }
}
