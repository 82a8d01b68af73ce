/* The points of a stencil are its centre; a step ahead along each effect; perhaps a step back along each; for
 * Laplace's method, a step ahead and a step back along each pair of effects together; and, without
 * interaction, the point where all effects are 0, which gives the residual SDs. */
#include "population/stencil.h"

#include "population/sums.h"

static bool is_two_sided(const dk_population *p) { return p->has_corners || p->approximation == DK_LAPLACE; }

/* Whether there is a point for the SDs alone. Under the first-order method, the centre is that point. */
static bool has_origin(const dk_population *p) {
    return !p->interaction && p->approximation != DK_FIRST_ORDER;
}

static int points_about_centre(const dk_population *p, bool whole) {
    int n = p->effects;
    if (!whole) return 1;
    if (p->approximation == DK_LAPLACE) return 1 + n * (n + 1);
    return 1 + (is_two_sided(p) ? 2 * n : n);
}

/* The point that is a step ahead along effects k and l, with l < k. The next one is a step back. */
static int pair_point(int n, int k, int l) { return 1 + 2 * n + k * (k - 1) + 2 * l; }

int dk_stencil_points(const dk_population *p, bool whole) {
    return points_about_centre(p, whole) + has_origin(p);
}

void dk_stencil_place(const dk_population *p, bool whole, const double *centre, const double *spacings,
                      double *inputs, int64_t stride) {
    int n = p->effects;
    int count = points_about_centre(p, whole);
    for (int k = 0; k < n; k++) {
        double *own = inputs + k * stride;
        for (int j = 0; j < count; j++) own[j] = centre[k];
        if (has_origin(p)) own[count] = 0;
        if (!whole) continue;
        own[1 + k] += spacings[k];
        if (is_two_sided(p)) own[1 + n + k] -= spacings[k];
        for (int l = 0; l < n && p->approximation == DK_LAPLACE; l++) {
            if (l == k) continue;
            int pair = l < k ? pair_point(n, k, l) : pair_point(n, l, k);
            own[pair] += spacings[k];
            own[pair + 1] -= spacings[k];
        }
    }
}

/* A term's size, in numbers. */
enum { TERM_SIZE = (sizeof(dk_term) + sizeof(double) - 1) / sizeof(double) };

int64_t dk_stencil_scratch(const dk_population *p) {
    int64_t points = dk_stencil_points(p, true);
    return points * (TERM_SIZE + 3 * p->directions) + 2 * p->directions + dk_population_size(p);
}

/* To the lower triangle, from the centre. */
static void add_information(int m, const sums *s, double *restrict information) {
    for (int x = 0; x < m; x++)
        for (int y = 0; y <= x; y++) information[x * m + y] += information_entry(s, m, 0, x, y);
}

/* The derivative of entry x along effect k, from `values` [point][direction]. */
static inline double difference(const dk_population *p, const double *values, const double *per_spacing,
                                int x, int k) {
    int m = p->directions;
    int behind = is_two_sided(p) ? 1 + p->effects + k : 0;
    return (values[(1 + k) * m + x] - values[behind * m + x]) * per_spacing[k];
}

/* A normal measurement adds shift shift' + 2 spread spread' to M. This adds one half of that term's
 * derivatives, whose transpose is the other.
 *
 * The stencil moves only the effects. But second derivatives are symmetric, so the derivative of entry k in
 * direction x follows from that of entry x along effect k. */
static void add_slopes(const dk_population *p, const double *shift, const double *spread,
                       const double *per_spacing, double *slopes) {
    int n = p->effects;
    for (int x = 0; x < p->directions; x++) {
        for (int k = 0; k < n; k++) {
            double of_shift = difference(p, shift, per_spacing, x, k);
            of_shift += shift[x] * spread[k] - shift[k] * spread[x];
            double of_spread = 2 * difference(p, spread, per_spacing, x, k);
            if (of_shift == 0 && of_spread == 0) continue; /* as for the effects of later occasions */
            double *restrict row = slopes + (x * n + k) * n;
            for (int l = 0; l < n; l++) row[l] += of_shift * shift[l] + of_spread * spread[l];
        }
    }
}

/* Replaces a matrix by its sum with its transpose, times `factor`. */
static void symmetrise(int n, double factor, double *a) {
    for (int k = 0; k < n; k++)
        for (int l = 0; l <= k; l++) a[k * n + l] = a[l * n + k] = factor * (a[k * n + l] + a[l * n + k]);
}

/* D's third derivatives, from its `gradients` [point][direction]. */
static void third_derivatives(const dk_population *p, const double *gradients, const double *spacings,
                              double *slopes) {
    int n = p->effects;
    int m = p->directions;
    for (int x = 0; x < m; x++) {
        const double *g = gradients + x;
        double *own = slopes + x * n * n;
        for (int k = 0; k < n; k++) {
            double bend_k = g[(1 + k) * m] + g[(1 + n + k) * m] - 2 * g[0];
            own[k * n + k] = bend_k / (spacings[k] * spacings[k]);
            for (int l = 0; l < k; l++) {
                int pair = pair_point(n, k, l);
                double bend_l = g[(1 + l) * m] + g[(1 + n + l) * m] - 2 * g[0];
                double bend = g[pair * m] + g[(pair + 1) * m] - 2 * g[0];
                own[k * n + l] = own[l * n + k] = (bend - bend_k - bend_l) / (2 * spacings[k] * spacings[l]);
            }
        }
    }
}

static void complete(const dk_population *p, const double *gradients, const double *spacings,
                     const double *per_spacing, expansion e) {
    int n = p->effects;
    int m = p->directions;
    for (int x = 0; x < m; x++)
        for (int k = 0; k < n; k++) e.curvature[x * n + k] = difference(p, gradients, per_spacing, x, k);
    symmetrise(n, 0.5, e.curvature);
    if (p->approximation == DK_LAPLACE) {
        copy(n * n, e.curvature, e.hessian);
        third_derivatives(p, gradients, spacings, e.slopes);
        return;
    }
    for (int k = 0; k < n; k++) copy(n, e.information + k * m, e.hessian + k * n);
    for (int x = 0; x < m; x++) symmetrise(n, 1, e.slopes + x * n * n);
    /* The first-order model is linear in the effects. */
    if (p->approximation == DK_FIRST_ORDER) copy(n * n, e.hessian, e.curvature);
}

/* The SD where the effects are 0, with its spread. It is 0 for a measurement that has none. */
static double held_sd_of(const dk_population *p, int64_t row, const dk_sampled *sampled, const double *at,
                         sums *s) {
    dk_term term;
    dk_term_of(p->observations, row, sampled, at, 0, false, &term);
    if (term.verdict != DK_COUNTED || term.family != DK_NORMAL) return 0;
    dk_slopes(&term, sampled, at, s->shift, s->held_spread);
    return term.sd;
}

/* Adds the measurement `row`, whose samples at the points lie `gap` apart. Returns whether it is defined. */
static bool add_measurement(const dk_population *p, bool whole, int64_t row, const dk_sampled *sampled,
                            const double *at, int64_t gap, sums *s, expansion e) {
    int n = p->effects;
    int m = p->directions;
    int count = points_about_centre(p, whole);
    double held_sd = p->interaction ? 0 : held_sd_of(p, row, sampled, at + has_origin(p) * count * gap, s);
    bool is_cut = false;
    for (int j = 0; j < count; j++, at += gap) {
        dk_term *term = &s->terms[j];
        dk_term_of(p->observations, row, sampled, at, held_sd, false, term);
        if (term->verdict == DK_UNDEFINED && j == 0) return false;
        if (term->verdict != DK_COUNTED && j == 0) {
            e.head[DK_EXPANSION_IMPOSSIBLE] += term->verdict != DK_CERTAIN;
            return true;
        }
        if ((is_cut = term->verdict != DK_COUNTED)) break;
        dk_slopes(term, sampled, at, s->shift + j * m, s->spread + j * m);
        if (held_sd > 0) copy(m - n, s->held_spread + n, s->spread + j * m + n);
    }
    dk_add_loss(&s->losses, &s->terms[0]);
    if ((is_cut || (whole && p->has_corners)) && dk_add_if_broken(p, s, is_cut, e)) return true;

    for (int j = 0; j < count; j++)
        for (int x = 0; x < m; x++) s->gradients[j * m + x] += loss_slope(s, m, j, x);
    add_information(m, s, e.information);
    if (whole && p->approximation != DK_LAPLACE) add_slopes(p, s->shift, s->spread, s->per_spacing, e.slopes);
    return true;
}

bool dk_stencil_read(const dk_population *p, bool whole, sampled_points points, const double *spacings,
                     double *scratch, expansion e) {
    int n = p->effects;
    int m = p->directions;
    int count = points_about_centre(p, whole);
    int64_t size = whole ? dk_population_size(p) : dk_population_memory(p);
    sums s = {.spacings = spacings, .losses = {0, 1}};
    s.terms = (dk_term *)take(&scratch, count * TERM_SIZE);
    s.shift = take(&scratch, count * m);
    s.spread = take(&scratch, count * m);
    s.gradients = take(&scratch, count * m);
    s.held_spread = take(&scratch, m);
    s.per_spacing = take(&scratch, n);
    for (int k = 0; whole && k < n; k++) s.per_spacing[k] = (is_two_sided(p) ? 0.5 : 1) / spacings[k];
    clear(count * m, s.gradients);
    clear(size, e.head);
    s.broken = expansion_at(p, scratch);
    if (whole) clear(size, s.broken.head);

    const int64_t *start = p->observations->start + points.subject;
    int64_t rows = start[1] - start[0];
    dk_sampled sampled = {points.first, 1, points.stride, p->quantities * points.stride, m};
    for (int64_t r = 0; r < rows; r++)
        if (!add_measurement(p, whole, start[0] + r, &sampled, points.first + r, rows, &s, e)) return false;

    e.head[DK_EXPANSION_LOSS] = dk_total_loss(&s.losses);
    copy(m, s.gradients, e.gradient);
    for (int x = 0; x < m; x++)
        for (int y = 0; y < x; y++) e.information[y * m + x] = e.information[x * m + y];
    if (whole) {
        complete(p, s.gradients, spacings, s.per_spacing, e);
        accumulate(size, 1, s.broken.head, e.head);
    }
    double sum = 0;
    for (int64_t i = 0; i < size; i++) sum += e.head[i];
    return isfinite(sum);
}
