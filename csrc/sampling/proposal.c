/* Drawing from each subject's proposal, and its density. */
#include <math.h>

#include "engine/api.h"
#include "sampling/api.h"

#define LOGISTIC_SCALE 0.5513288954217921 /* sqrt(3) / pi, which gives a variance of 1 */
#define ROOT_OF_TWO_PI 2.5066282746310002
#define WIDE_SHARE (1.0 / DK_DRAWS_PER_WIDE_DRAW)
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
        uint64_t position = 0;
        for (int64_t k = 0; k < draws.size * draws.count; k++)
            points[k] = logistic_quantile(dk_uniform(seeds[subject], position++));
        for (int64_t k = 0; k < draws.count; k++)
            if (dk_uniform(seeds[subject], position++) >= WIDE_SHARE)
                colour(draws, proposal, subject, k, k + 1);
    }
}

/* The fractional parts of the multiples of `stride` (Richtmyer 1951), from a random start. That leaves each
 * one uniform, and so each draw with the proposal's distribution. The draws come in opposite pairs. */
static void lattice(double start, double stride, int64_t count, double *out) {
    double p = start;
    for (int64_t k = 0; k < count; k += 2) {
        out[k] = logistic_quantile(p < LEAST_PROBABILITY ? LEAST_PROBABILITY : p);
        out[k + 1] = -out[k];
        p += stride;
        p -= (int64_t)p;
    }
}

void dk_draws_spread(dk_draws draws, dk_approximations proposal, const uint64_t *seeds, int64_t replicates,
                     const double *strides) {
    int64_t length = draws.count / replicates;
    int64_t wide = length / DK_DRAWS_PER_WIDE_DRAW;
    for (int64_t subject = 0; subject < draws.subjects; subject++) {
        uint64_t position = 0;
        for (int64_t first = 0; first < draws.count; first += length) {
            for (int64_t i = 0; i < draws.size; i++) {
                double *row = draws.points + (subject * draws.size + i) * draws.count + first;
                lattice(dk_uniform(seeds[subject], position++), strides[i], wide, row);
                lattice(dk_uniform(seeds[subject], position++), strides[i], length - wide, row + wide);
            }
            colour(draws, proposal, subject, first + wide, first + length);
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

/* The logistic density of draw k of u[size][count], but for its constant, is exp(-distance) / divisor^2. The
 * divisor is multiplied up to save logarithms: each factor is at most 2, so hundreds do not overflow. */
typedef struct {
    double distance;
    double divisor;
} logistic_density;

static inline logistic_density density_at(const double *u, int64_t size, int64_t count, int64_t k) {
    logistic_density density = {0, 1};
    for (int64_t i = 0; i < size; i++) {
        double distance = fabs(u[i * count + k]) * (1 / LOGISTIC_SCALE);
        density.distance += distance;
        density.divisor *= 1 + exp(-distance);
    }
    return density;
}

void dk_draws_density(dk_draws draws, dk_approximations proposal, double *room, double *costs) {
    int64_t size = draws.size;
    int64_t count = draws.count;
    double log_height = size * log(ROOT_OF_TWO_PI / LOGISTIC_SCALE);
    for (int64_t subject = 0; subject < draws.subjects; subject++) {
        const double *points = draws.points + subject * size * count;
        double log_determinant = whiten(draws, proposal, subject, room);
        for (int64_t k = 0; k < count; k++) {
            logistic_density core = density_at(room, size, count, k);
            logistic_density wide = density_at(points, size, count, k);
            core.distance += log_determinant;
            double of_core = (1 - WIDE_SHARE) / (core.divisor * core.divisor);
            double of_wide = WIDE_SHARE / (wide.divisor * wide.divisor);
            double ratio = exp(-fabs(core.distance - wide.distance));
            int is_core = core.distance < wide.distance;
            double total = is_core ? of_core + of_wide * ratio : of_core * ratio + of_wide;
            double distance = is_core ? core.distance : wide.distance;
            costs[subject * count + k] = -2 * (log_height - distance + log(total));
        }
    }
}
