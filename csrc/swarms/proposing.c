/* Draws trial points, and gives the proposal's density at them. */
#include <string.h>

#include "swarms/noise.h"

/* A share of each mode's normal approximation is made this many times as wide, to cover its tails. */
#define WIDE 0.18
#define WIDENING 1.8

/* Each move takes a multiple of the stride between these, more often a small one. */
#define SHORTEST_STRIDE 0.1
#define LONGEST_STRIDE 1.9
/* The noise added to such a move, in posterior SDs, so that copies of one particle can part. */
#define JITTER 0.01

/* One patient's part of the proposal. */
static dk_proposal mixture_of(const dk_proposal *all, int64_t patient, int64_t size) {
    dk_proposal q = *all;
    int64_t first = patient * q.modes;
    q.weight += first;
    q.log_height += first;
    q.mean += first * size;
    q.root += first * size * size;
    return q;
}

/* Write `width` times a draw from the normal whose precision has this `root`. */
static void draw_offset(int64_t size, const double *root, double width, const double *noise, double *out) {
    for (int64_t i = size - 1; i >= 0; i--) {
        double rest = width * noise[i];
        for (int64_t j = i + 1; j < size; j++) rest -= root[j * size + i] * out[j];
        out[i] = rest / root[i * size + i];
    }
}

/* The uniform `u` picks the part of the mixture: a narrow mode, a wide one, or the prior. */
static void draw_independent(const dk_proposal *q, int64_t size, double u, const double *noise, double *out) {
    if (u >= 1 - q->prior) {
        memcpy(out, noise, (size_t)size * sizeof(double));
        return;
    }
    double narrow = (1 - q->prior) * (1 - WIDE);
    double within = u < narrow ? u / narrow : (u - narrow) / ((1 - q->prior) * WIDE);
    int64_t mode = 0;
    while (within > q->weight[mode] && mode + 1 < q->modes && q->weight[mode + 1] > 0)
        within -= q->weight[mode++];
    draw_offset(size, q->root + mode * size * size, u < narrow ? 1 : WIDENING, noise, out);
    for (int64_t i = 0; i < size; i++) out[i] += q->mean[mode * size + i];
}

/* Add to `out` a move of particle `own`. The uniform `u` picks two others, and the length. */
static void follow_gap(const dk_swarms *s, int64_t patient, int64_t own, double u, double *out) {
    const double *points = s->particles.point + patient * s->count * s->size;
    int64_t others = s->count - 1;
    double scaled = u * (double)(others * others);
    int64_t pair = (int64_t)scaled;
    double spare = scaled - (double)pair;
    const double *one = points + (own + 1 + pair / others) % s->count * s->size;
    const double *other = points + (own + 1 + pair % others) % s->count * s->size;
    double length =
        s->stride[patient] * (SHORTEST_STRIDE + (LONGEST_STRIDE - SHORTEST_STRIDE) * spare * spare);
    for (int64_t i = 0; i < s->size; i++) out[i] += points[own * s->size + i] + length * (one[i] - other[i]);
}

/* From a mode's mean, in its SDs. */
static double squared_distance(int64_t size, const double *root, const double *mean, const double *point) {
    double squares = 0;
    for (int64_t i = 0; i < size; i++) {
        double along = 0;
        for (int64_t j = i; j < size; j++) along += root[j * size + i] * (point[j] - mean[j]);
        squares += along * along;
    }
    return squares;
}

/* ln q, less a constant. `wide` is the height of the wide part of a mode whose height is 1. */
static double log_density(const dk_proposal *q, int64_t size, const double *point, double wide) {
    double narrow = (1 - q->prior) * (1 - WIDE);
    /* The density so far is total exp(top), with top the largest exponent, so that nothing underflows. */
    double top = 0;
    for (int64_t i = 0; i < size; i++) top -= 0.5 * point[i] * point[i];
    double total = q->prior;
    for (int64_t mode = 0; mode < q->modes && q->weight[mode] != 0; mode++) {
        double squares = squared_distance(size, q->root + mode * size * size, q->mean + mode * size, point);
        double exponent = q->log_height[mode] - 0.5 * squares / (WIDENING * WIDENING);
        double part = wide + narrow * exp(-0.5 * squares * (1 - 1 / (WIDENING * WIDENING)));
        if (exponent > top) {
            total = total * exp(top - exponent) + part;
            top = exponent;
        } else {
            total += part * exp(exponent - top);
        }
    }
    return top + log(total);
}

void dk_swarms_propose(const dk_swarms *s, const dk_proposal *proposal, const dk_swarm_round *round) {
    int64_t size = s->size;
    double wide = (1 - proposal->prior) * WIDE / pow(WIDENING, (double)size);
    for (int64_t row = 0; row < round->rows; row++) {
        int64_t patient = round->active[row];
        dk_proposal q = mixture_of(proposal, patient, size);
        for (int64_t n = 0; n < s->count; n++) {
            const double *noise = noise_of(s, round, row, n);
            double *trial = round->trials.point + (row * s->count + n) * size;
            double u = uniform_from(noise[size + CHOICE]);
            if (s->independent[patient]) {
                draw_independent(&q, size, u, noise, trial);
            } else {
                draw_offset(size, q.root, JITTER, noise, trial);
                follow_gap(s, patient, n, u, trial);
            }
            round->trials.log_q[row * s->count + n] = log_density(&q, size, trial, wide);
        }
    }
}
