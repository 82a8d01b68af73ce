/* Linear algebra on the small matrices of one patient, which are square and stored by rows.
 *
 * BLAS would cost more to call than to run, and would make a patient's last bits depend on the batch. */
#ifndef DK_MODES_MATRICES_H
#define DK_MODES_MATRICES_H
#include <math.h>
#include <stdint.h>
#include <string.h>

/* An information matrix is the identity plus squares, so only rounding can bring a pivot below 1. */
static const double LEAST_PIVOT = 0.5;
/* A pivot below this fraction of its diagonal entry has lost all its digits. */
static const double ROUNDING = 1e-15;

/* As Python's, so a NaN in `b` is passed over. */
static inline double larger(double a, double b) { return b > a ? b : a; }
static inline double smaller(double a, double b) { return b < a ? b : a; }

/* Writes Cholesky's factor, with reciprocals on its diagonal. Whether no pivot was raised to `least`. */
static inline int factorise(int64_t n, const double *matrix, double *lower, double least) {
    int definite = 1;
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = 0; j <= i; j++) {
            double rest = matrix[i * n + j];
            for (int64_t m = 0; m < j; m++) rest -= lower[i * n + m] * lower[j * n + m];
            if (j < i) {
                lower[i * n + j] = rest * lower[j * n + j];
            } else {
                double floor = larger(least, ROUNDING * matrix[i * n + i]);
                definite &= rest >= floor;
                lower[i * n + i] = 1 / sqrt(larger(floor, rest));
            }
        }
    }
    return definite;
}

/* Writes inv(L) vector, for a factor from `factorise`. Returns its length squared. */
static inline double solve_lower(int64_t n, const double *lower, const double *vector, double *out) {
    double squares = 0;
    for (int64_t i = 0; i < n; i++) {
        double rest = vector[i];
        for (int64_t j = 0; j < i; j++) rest -= lower[i * n + j] * out[j];
        out[i] = rest * lower[i * n + i];
        squares += out[i] * out[i];
    }
    return squares;
}

/* Writes inv(M) vector, for the factor of M. Returns vector' inv(M) vector. */
static inline double solve(int64_t n, const double *lower, const double *vector, double *out) {
    double squares = solve_lower(n, lower, vector, out);
    for (int64_t i = n - 1; i >= 0; i--) {
        double rest = out[i];
        for (int64_t j = i + 1; j < n; j++) rest -= lower[j * n + i] * out[j];
        out[i] = rest * lower[i * n + i];
    }
    return squares;
}

static inline double dot(int64_t n, const double *a, const double *b) {
    double total = 0;
    for (int64_t i = 0; i < n; i++) total += a[i] * b[i];
    return total;
}

/* Writes matrix vector. Returns vector' matrix vector. */
static inline double multiply(int64_t n, const double *matrix, const double *vector, double *out) {
    for (int64_t i = 0; i < n; i++) out[i] = dot(n, matrix + i * n, vector);
    return dot(n, out, vector);
}

/* Writes the vector a + factor b. */
static inline void add_multiple(int64_t n, const double *a, double factor, const double *b, double *out) {
    for (int64_t i = 0; i < n; i++) out[i] = a[i] + factor * b[i];
}

static inline void copy(int64_t n, const double *from, double *to) {
    for (int64_t i = 0; i < n; i++) to[i] = from[i];
}

#endif
