/* The parts of an expansion, and the algebra on them. Matrices are stored by rows. */
#ifndef DK_POPULATION_EXPANSION_H
#define DK_POPULATION_EXPANSION_H
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "modes/matrices.h"
#include "population/api.h"

typedef struct {
    double *head;
    double *gradient;    /* [direction]: of D */
    double *curvature;   /* [direction][effect]: D's second derivatives */
    double *information; /* [direction][direction]: their expectation, which is never indefinite */
    double *hessian;     /* [effect][effect]: M */
    double *slopes;      /* [direction][effect][effect]: M's derivatives */
} expansion;

static inline expansion expansion_at(const dk_population *p, const double *memory) {
    expansion e;
    e.head = (double *)memory;
    e.gradient = e.head + DK_EXPANSION_HEAD;
    e.curvature = e.gradient + p->directions;
    e.information = e.curvature + p->directions * p->effects;
    e.hessian = e.information + p->directions * p->directions;
    e.slopes = e.hessian + p->effects * p->effects;
    return e;
}

/* Takes `count` numbers from a stretch of scratch memory. */
static inline double *take(double **scratch, int64_t count) {
    *scratch += count;
    return *scratch - count;
}

static inline void clear(int64_t count, double *target) { memset(target, 0, (size_t)count * sizeof(double)); }

/* y += factor x. */
static inline void accumulate(int64_t n, double factor, const double *restrict x, double *restrict y) {
    for (int64_t i = 0; i < n; i++) y[i] += factor * x[i];
}

/* y = A x, for n columns of A, whose rows lie `stride` apart. */
static inline void multiply_rows(int rows, int n, const double *a, int stride, const double *x, double *y) {
    for (int i = 0; i < rows; i++) y[i] = dot(n, a + i * stride, x);
}

/* y = L'x. */
static inline void to_standard(int n, const double *factor, const double *x, double *y) {
    clear(n, y);
    for (int i = 0; i < n; i++) accumulate(i + 1, x[i], factor + i * n, y);
}

/* What `factorise` gives for I + L'ML, where M's rows lie `stride` apart. It needs n * n of `scratch`.
 * Returns whether there is one. */
static inline bool posterior_root(int n, const double *factor, const double *m, int stride, double *scratch,
                                  double *root) {
    for (int i = 0; i < n; i++) to_standard(n, factor, m + i * stride, scratch + i * n);
    clear(n * n, root);
    for (int k = 0; k < n; k++)
        for (int i = 0; i <= k; i++)
            if (factor[k * n + i] != 0) accumulate(i + 1, factor[k * n + i], scratch + k * n, root + i * n);
    for (int i = 0; i < n; i++) root[i * n + i] += 1;
    return factorise(n, root, root, DBL_MIN);
}

/* The mode z that an expansion at `effects` predicts, once the parameters have changed by `change`, which may
 * be NULL. Where the objective is not convex it goes by the information. `root` is left as the factor of the
 * Hessian that was used. It needs n * (n + 1) of `scratch`. Returns whether there is a prediction. */
static inline bool predict_mode(const dk_population *p, expansion e, const double *effects,
                                const double *change, const double *factor, double *scratch, double *root,
                                double *z) {
    int n = p->effects;
    const double *hessian = e.curvature;
    int stride = n;
    if (!posterior_root(n, factor, hessian, stride, scratch, root)) {
        hessian = e.information;
        stride = p->directions;
        if (!posterior_root(n, factor, hessian, stride, scratch, root)) return false;
    }
    double *pull = scratch;
    multiply_rows(n, n, hessian, stride, effects, pull);
    accumulate(n, -1, e.gradient, pull);
    for (int x = n; change && x < p->directions; x++)
        accumulate(n, -change[x - n], hessian + x * stride, pull);
    to_standard(n, factor, pull, z);
    solve(n, root, z, z);
    return isfinite(dot(n, z, z));
}

#endif
