/* A member's share of the objective and its gradient, from its expansion.
 *
 * With H = I + L'ML, the share is D + z'z / 2 + ln det H / 2. The first two terms are stationary in z, but
 * the third is not. The implicit function theorem gives the mode's motion from the true Hessian A of the
 * first two, and one solve with A, for the *adjoint*, carries it to all coordinates at once. */
#include <stdlib.h>

#include "population/expansion.h"

typedef struct {
    const dk_population *p;
    const dk_scoring *work;
    expansion e;     /* a copy, which is moved to the mode */
    double *effects; /* where it is */
    double *z;
    double *move;       /* [direction] */
    double *true_root;  /* of A */
    double *root;       /* of H */
    double *gain;       /* L inv(H) */
    double *covariance; /* L inv(H) L' */
    double *by_direction;
    double *adjoint;
    double *scratch;
} scorer;

/* Moves the expansion by `move`. Its own derivatives carry D, M and the gradient by the effects. The rest can
 * move only if there are `slopes` [direction][stride] of the whole expansion. */
static void move_expansion(scorer *s, const double *slopes, int64_t stride) {
    int n = s->p->effects;
    int m = s->p->directions;
    expansion e = s->e;
    double *change = s->scratch;
    multiply_rows(m, n, e.curvature, n, s->move, change);
    for (int x = n; x < m; x++) accumulate(n, s->move[x], e.curvature + x * n, change);
    for (int x = 0; x < m; x++) accumulate(n * n, s->move[x], e.slopes + x * n * n, e.hessian);
    for (int x = 0; slopes && x < m; x++) {
        if (s->move[x] == 0) continue;
        expansion slope = expansion_at(s->p, slopes + x * stride);
        if (x >= n) accumulate(m - n, s->move[x], slope.gradient + n, change + n);
        accumulate(m * n, s->move[x], slope.curvature, e.curvature);
        accumulate(m * n * n, s->move[x], slope.slopes, e.slopes);
    }
    e.head[DK_EXPANSION_LOSS] += dot(m, e.gradient, s->move) + 0.5 * dot(m, change, s->move);
    accumulate(m, 1, change, e.gradient);
    accumulate(n, 1, s->move, s->effects);
}

/* The z for which L z is `effects`. */
static void in_standard_units(int n, const double *factor, const double *effects, double *z) {
    for (int k = 0; k < n; k++) {
        double pivot = factor[k * n + k];
        z[k] = pivot == 0 ? 0 : (effects[k] - dot(k, factor + k * n, z)) / pivot;
    }
}

/* Finds z, and the `move` to it. */
static bool find_mode(scorer *s, const double *parameter_change) {
    int n = s->p->effects;
    const double *factor = s->work->factor;
    if (!predict_mode(s->p, s->e, s->effects, parameter_change, factor, s->scratch, s->true_root, s->z))
        return false;
    clear(s->p->directions, s->move);
    multiply_rows(n, n, factor, n, s->z, s->move);
    accumulate(n, -1, s->effects, s->move);
    if (parameter_change) copy(s->p->directions - n, parameter_change, s->move + n);
    return true;
}

/* Returns ln det H / 2, or infinity. */
static double invert_hessian(scorer *s) {
    int n = s->p->effects;
    const double *factor = s->work->factor;
    if (!posterior_root(n, factor, s->e.hessian, n, s->scratch, s->root)) return INFINITY;
    double half_log_determinant = 0;
    copy(n * n, factor, s->gain);
    for (int k = 0; k < n; k++) {
        half_log_determinant -= log(s->root[k * n + k]);
        solve(n, s->root, s->gain + k * n, s->gain + k * n);
        multiply_rows(n, n, factor, n, s->gain + k * n, s->covariance + k * n);
    }
    return half_log_determinant;
}

/* The share's derivatives in each direction, with the mode following unless it `is_pinned`. */
static void conditional_slopes(scorer *s, bool is_pinned) {
    int n = s->p->effects;
    int m = s->p->directions;
    expansion e = s->e;
    for (int x = 0; x < m; x++) s->by_direction[x] = 0.5 * dot(n * n, s->covariance, e.slopes + x * n * n);
    to_standard(n, s->work->factor, s->by_direction, s->adjoint);
    solve(n, s->true_root, s->adjoint, s->adjoint);
    if (is_pinned) clear(n, s->adjoint);
    multiply_rows(n, n, s->work->factor, n, s->adjoint, s->scratch);
    for (int x = 0; x < m; x++) s->by_direction[x] += e.gradient[x] - dot(n, e.curvature + x * n, s->scratch);
}

/* The same for the first-order method, whose expansion stays at 0. Returns D at the linear model's mode. */
static double first_order_slopes(scorer *s) {
    int n = s->p->effects;
    expansion e = s->e;
    const double *mode = s->move;
    for (int x = 0; x < s->p->directions; x++) {
        s->by_direction[x] = e.gradient[x] + dot(n, e.curvature + x * n, mode);
        if (x < n) continue;
        multiply_rows(n, n, e.slopes + x * n * n, n, mode, s->scratch);
        s->by_direction[x] +=
            0.5 * (dot(n * n, s->covariance, e.slopes + x * n * n) + dot(n, s->scratch, mode));
    }
    clear(n, s->adjoint);
    copy(n, mode, s->effects);
    return e.head[DK_EXPANSION_LOSS] + 0.5 * (dot(n, e.gradient, mode) + dot(n, s->by_direction, mode));
}

static void chain_to_coordinates(const scorer *s, int64_t member, double *gradient) {
    const dk_scoring *work = s->work;
    int n = s->p->effects;
    int size = work->coordinates;
    clear(size, gradient);
    for (int x = n; x < s->p->directions; x++)
        accumulate(size, s->by_direction[x], work->parameter_slopes + (x - n) * size, gradient);
    for (int k = 0; k < n; k++) {
        accumulate(size, s->by_direction[k], work->centre_slopes + (member * n + k) * size, gradient);
        for (int l = 0; l <= k; l++) {
            double by_entry = s->by_direction[k] * s->z[l] - s->e.gradient[k] * s->adjoint[l];
            for (int j = 0; j < n; j++) by_entry += s->e.hessian[k * n + j] * s->gain[j * n + l];
            accumulate(size, by_entry, work->factor_slopes + (k * n + l) * size, gradient);
        }
    }
}

/* The information about the directions, less what the effects can absorb: a Schur complement. */
static void marginal_information(scorer *s, double *out) {
    int n = s->p->effects;
    int m = s->p->directions;
    const double *information = s->e.information;
    copy(m * m, information, out);
    if (!posterior_root(n, s->work->factor, information, m, s->scratch, s->root)) return;
    for (int x = 0; x < m; x++) {
        double *absorbed = s->scratch + x * n;
        to_standard(n, s->work->factor, information + x * m, absorbed);
        solve_lower(n, s->root, absorbed, absorbed);
        for (int y = 0; y <= x; y++) out[y * m + x] = out[x * m + y] -= dot(n, absorbed, s->scratch + y * n);
    }
}

static double score(scorer *s, int64_t member) {
    const dk_population *p = s->p;
    const dk_scoring *work = s->work;
    int n = p->effects;
    int64_t size = dk_population_size(p);
    bool is_first_order = p->approximation == DK_FIRST_ORDER;
    copy(size, work->expansions + member * size, s->e.head);
    copy(n, work->effects + member * n, s->effects);
    if (work->expansion_slopes) {
        if (!find_mode(s, work->parameter_change)) return INFINITY;
        if (is_first_order) clear(n, s->move);
        move_expansion(s, work->expansion_slopes + member * size, work->count * size);
        if (is_first_order) copy(n * n, s->e.hessian, s->e.curvature);
    }
    if (!find_mode(s, NULL)) return INFINITY;
    /* Where a search has stalled, as at the edge of the model's domain, the expansion cannot be followed. */
    bool is_pinned = work->stalled && work->stalled[member];
    if (is_pinned)
        in_standard_units(n, work->factor, s->effects, s->z);
    else if (!is_first_order)
        move_expansion(s, NULL, 0);
    double half_log_determinant = invert_hessian(s);
    if (half_log_determinant == INFINITY) return INFINITY;

    double posterior = s->e.head[DK_EXPANSION_LOSS];
    if (is_first_order)
        posterior = first_order_slopes(s);
    else
        conditional_slopes(s, is_pinned);
    posterior += 0.5 * dot(n, s->z, s->z);
    chain_to_coordinates(s, member, work->gradients + member * work->coordinates);

    if (work->modes) copy(n, s->effects, work->modes + member * n);
    if (work->standard) copy(n, s->z, work->standard + member * n);
    for (int k = 0; work->variances && k < n; k++) work->variances[member * n + k] = s->covariance[k * n + k];
    if (work->information)
        marginal_information(s, work->information + member * p->directions * p->directions);
    return posterior + half_log_determinant;
}

dk_status dk_population_score(const dk_population *p, dk_scoring *work) {
    int n = p->effects;
    int m = p->directions;
    int64_t scratch = (int64_t)m * (n + 1);
    double *memory =
        malloc((size_t)(dk_population_size(p) + 3 * n + 2 * m + 4 * n * n + scratch) * sizeof(double));
    if (!memory) return DK_OUT_OF_MEMORY;
    double *rest = memory;
    scorer s = {.p = p, .work = work, .e = expansion_at(p, take(&rest, dk_population_size(p)))};
    s.effects = take(&rest, n);
    s.z = take(&rest, n);
    s.adjoint = take(&rest, n);
    s.move = take(&rest, m);
    s.by_direction = take(&rest, m);
    s.true_root = take(&rest, n * n);
    s.root = take(&rest, n * n);
    s.gain = take(&rest, n * n);
    s.covariance = take(&rest, n * n);
    s.scratch = rest;
    for (int64_t member = 0; member < work->count; member++) work->values[member] = score(&s, member);
    free(memory);
    return DK_OK;
}
