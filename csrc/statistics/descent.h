/* Coordinate descent on a penalised quadratic. */
#ifndef DK_DESCENT_H
#define DK_DESCENT_H
#include <stdbool.h>
#include <string.h>

#include "simd.h"
#include "statistics/api.h"

/* A sum is kept in this many parts, which vectors of any width add in the same order. */
#define PARTS 32
#define FLOATS (2 * DK_WIDTH)

typedef float floats __attribute__((vector_size(4 * FLOATS), aligned(4), may_alias));

DK_INLINE float factor(const float *values, int64_t i) { return values ? values[i] : 1; }

/* The sum of a * b * c. The last two may be NULL. */
DK_INLINE double sum_of_products(int64_t n, const float *a, const float *b, const float *c) {
    floats parts[PARTS / FLOATS] = {0};
    int64_t whole = n - n % PARTS;
    for (int64_t i = 0; i < whole; i += PARTS)
        for (int k = 0; k < PARTS / FLOATS; k++) {
            int64_t at = i + k * FLOATS;
            floats product = *(const floats *)(a + at);
            if (b) product *= *(const floats *)(b + at);
            if (c) product *= *(const floats *)(c + at);
            parts[k] += product;
        }
    for (int half = PARTS / FLOATS / 2; half; half /= 2)
        for (int k = 0; k < half; k++) parts[k] += parts[k + half];
    float last[FLOATS];
    memcpy(last, parts, sizeof last);
    for (int half = FLOATS / 2; half; half /= 2)
        for (int k = 0; k < half; k++) last[k] += last[k + half];
    float rest = 0;
    for (int64_t i = whole; i < n; i++) rest += a[i] * factor(b, i) * factor(c, i);
    return last[0] + rest;
}

/* What a move of a term's coefficient does to the residuals. The intercept's `term` is NULL. */
DK_INLINE void move_residuals(const dk_descent *p, float move, const float *restrict term) {
    float *restrict residual = p->residual;
    const float *restrict curvature = p->curvature;
    int64_t rows = p->rows;
#pragma GCC unroll 4
    for (int64_t i = 0; i < rows; i++) residual[i] -= move * curvature[i] * factor(term, i);
}

/* Move each coefficient in turn to its best value, and return the largest gain. `squares` caches each term's
 * weighted square, and is negative until that is needed. */
DK_FN double sweep(const dk_descent *p, double *squares, bool every_term) {
    double largest = 0;
    for (int64_t j = 0; j < p->terms; j++) {
        double coef = p->coef[j];
        if (!every_term && coef == 0) continue;
        const float *term = p->z + j * p->rows;
        double slope = sum_of_products(p->rows, p->residual, term, NULL);
        if (coef == 0 && fabs(slope) <= p->lasso) continue;
        if (squares[j] < 0) squares[j] = sum_of_products(p->rows, term, term, p->curvature);
        double pull = slope + squares[j] * coef;
        double stiffness = squares[j] + p->ridge;
        p->coef[j] = fabs(pull) > p->lasso ? (pull - copysign(p->lasso, pull)) / stiffness : 0;
        float move = (float)(p->coef[j] - coef);
        if (stiffness * move * move > largest) largest = stiffness * move * move;
        move_residuals(p, move, term);
    }
    return largest;
}

DK_FN void move_scores(const dk_descent *p, const double *before) {
    double *restrict score = p->score;
    double shift = p->shift;
    int64_t rows = p->rows;
    for (int64_t i = 0; i < rows; i++) score[i] += shift;
    for (int64_t j = 0; j < p->terms; j++) {
        double change = p->coef[j] - before[j];
        if (change == 0) continue;
        const float *term = p->z + j * rows;
#pragma GCC unroll 4
        for (int64_t i = 0; i < rows; i++) score[i] += change * term[i];
    }
}

DK_FN void descend(dk_descent *p) {
    double *before = p->scratch;
    double *squares = before + p->terms;
    for (int64_t j = 0; j < p->terms; j++) {
        before[j] = p->coef[j];
        squares[j] = -1;
    }
    double weight = sum_of_products(p->rows, p->curvature, NULL, NULL);
    p->shift = 0;
    for (int64_t round = 0; round < p->sweeps; round++) {
        float move = (float)(sum_of_products(p->rows, p->residual, NULL, NULL) / weight);
        move_residuals(p, move, NULL);
        p->shift += move;
        double gain = fmax(sweep(p, squares, round == 0), weight * move * move);
        if (round == 0) p->first_gain = gain;
        if (gain < p->tolerance) break;
    }
    move_scores(p, before);
}

#endif
