/* Brings each member from a predicted mode to the true one, and expands D there.
 *
 * The steps are Newton's. Their Hessian is the information, plus an *excess* that the last expansion measured
 * and that secants keep up to date. All members step together, so that the engine's lanes are full. */
#include <stdlib.h>

#include "platform.h"
#include "population/stencil.h"
#include "prepared/api.h"
#include "prepared/sharing.h"

/* A step that is at most this many tolerances long is expected to end within one. */
#define HANDOVER 10.0
/* In prior SDs. From further out than this, a step may be as long as the way back to 0. */
#define LONGEST_STEP 2.0
#define SUFFICIENT_FALL 1e-4 /* the usual share of the fall that the slope promises */
#define LEAST_CUT 0.1        /* a rejected step is cut to between these fractions */
#define MOST_CUT 0.6
/* A symmetric rank-one update is skipped at a smaller cosine than this (Nocedal and Wright, section 6.2). */
#define LEAST_COSINE 1e-3
/* A saddle is left by a step of this many prior SDs. Symmetry can put one exactly at 0. */
#define NUDGE 0.1
#define USUAL_SD 0.1          /* of a posterior, in prior SDs */
#define VALLEY_TOLERANCE 0.05 /* in spacings */
#define NEAR_SPACINGS 2.0     /* a step that is cut to so few ends in an expansion */
#define MOST_TRIALS 200
#define MOST_EXPANSIONS 20
#define POLL_SECONDS 0.02

typedef struct {
    int64_t member; /* counted from the work's first */
    bool whole;     /* whether the next trial is an expansion */
    bool has_point; /* whether a trial has been accepted */
    bool from_zero; /* whether it has started there */
    bool is_last;   /* whether it is accepted at any value, since the steps have stalled */
    int trials;
    int expansions;

    double value; /* D + z'z / 2 at the point */
    double impossible;
    double slope;    /* of the value, along the whole step */
    double length;   /* of the step, in posterior SDs */
    double fraction; /* of the step, at which the trial lies */

    double *point; /* z */
    double *trial;
    double *step;
    double *gradient;    /* D's at the point, by the effects */
    double *information; /* [effect][effect] */
    double *excess;
} search;

typedef struct {
    const dk_population *p;
    dk_expanding *work;
    search *searches;
    int64_t active; /* the first of them */
    double *scratch;

    /* The engine's batch. */
    int64_t *original;
    int64_t *out_start;
    double *inputs;
    double *out;
} crowd;

int64_t dk_population_memory(const dk_population *p) {
    return DK_EXPANSION_HEAD + (int64_t)p->directions * (1 + p->effects + p->directions);
}

int64_t dk_population_size(const dk_population *p) {
    return dk_population_memory(p) + (int64_t)(1 + p->directions) * p->effects * p->effects;
}

static int64_t subject_of(const crowd *c, const search *s) {
    return c->p->subject[c->work->first + s->member];
}

static int64_t rows_of(const crowd *c, const search *s) {
    const int64_t *start = c->p->observations->start + subject_of(c, s);
    return start[1] - start[0];
}

static expansion expansion_of(const crowd *c, const search *s) {
    return expansion_at(c->p, c->work->expansions + s->member * dk_population_size(c->p));
}

/* Each effect's spacing is a fraction of its posterior SD, were the others known. That differs between the
 * sides of a corner, whose rounding must not. */
static void set_spacings(const crowd *c, const search *s) {
    const dk_population *p = c->p;
    int n = p->effects;
    for (int k = 0; k < n; k++) {
        double sd = 1 / sqrt(s->information[k * n + k] + 1 / (p->reach[k] * p->reach[k]));
        c->work->spacings[s->member * n + k] = p->spacing * (p->has_corners ? USUAL_SD * p->reach[k] : sd);
    }
}

/* The most that a fraction of the step moves any effect, in its spacings. */
static double spacings_moved(const crowd *c, const search *s, double fraction) {
    int n = c->p->effects;
    set_spacings(c, s);
    double most = 0;
    for (int k = 0; k < n; k++)
        most =
            fmax(most, fabs(dot(n, c->work->factor + k * n, s->step)) / c->work->spacings[s->member * n + k]);
    return fraction * most;
}

/* Whether the step is short beside the width of any valley in which the point's expansion lies. */
static bool keeps_to_valley(const crowd *c, const search *s) {
    int n = c->p->effects;
    int k = (int)expansion_of(c, s).head[DK_EXPANSION_VALLEY] - 1;
    if (k < 0) return true;
    return fabs(dot(n, c->work->factor + k * n, s->step)) <
           VALLEY_TOLERANCE * c->work->spacings[s->member * n + k];
}

static void measure_excess(const dk_population *p, expansion e, search *s) {
    int n = p->effects;
    for (int k = 0; k < n; k++)
        for (int l = 0; l < n; l++)
            s->excess[k * n + l] = e.curvature[k * n + l] - e.information[k * p->directions + l];
}

static void start(const crowd *c, search *s) {
    const dk_population *p = c->p;
    const dk_expanding *work = c->work;
    int n = p->effects;
    work->status[s->member] = DK_MODE_FOUND;
    s->whole = work->tolerance == 0 || n == 0;
    if (s->whole || p->approximation == DK_FIRST_ORDER) return;
    if (work->starts) {
        copy(n, work->starts + s->member * n, s->trial);
    } else if (work->earlier) {
        expansion e = expansion_at(p, work->earlier + s->member * dk_population_memory(p));
        const double *effects = work->effects + s->member * n;
        double *root = c->scratch + n * (n + 1);
        if (predict_mode(p, e, effects, work->parameter_change, work->factor, c->scratch, root, s->trial))
            measure_excess(p, e, s);
        else
            clear(n, s->trial);
    }
    s->from_zero = dot(n, s->trial, s->trial) == 0;
}

/* Makes the excess agree with the change of gradient between the point and the trial. */
static void learn_excess(const crowd *c, search *s, expansion e) {
    int n = c->p->effects;
    double *scratch = c->scratch;
    double *moved = take(&scratch, n);
    double *unexplained = take(&scratch, n);
    multiply_rows(n, n, c->work->factor, n, s->step, moved);
    for (int k = 0; k < n; k++) moved[k] *= s->fraction;
    double size_moved = 0;
    double size_unexplained = 0;
    for (int k = 0; k < n; k++) {
        double at_trial = dot(n, e.information + k * c->p->directions, moved);
        double expected = 0.5 * (at_trial + dot(n, s->information + k * n, moved));
        unexplained[k] = e.gradient[k] - s->gradient[k] - expected - dot(n, s->excess + k * n, moved);
        size_moved += pow(moved[k] / c->p->reach[k], 2);
        size_unexplained += pow(unexplained[k] * c->p->reach[k], 2);
    }
    double product = dot(n, unexplained, moved);
    if (!(fabs(product) > LEAST_COSINE * sqrt(size_moved * size_unexplained))) return;
    for (int k = 0; k < n; k++) accumulate(n, unexplained[k] / product, unexplained, s->excess + k * n);
}

/* Plans the step from the point. Returns whether the Hessian there, with its excess, is positive definite. */
static bool plan_step(const crowd *c, search *s) {
    int n = c->p->effects;
    const double *factor = c->work->factor;
    double *scratch = c->scratch;
    double *hessian = take(&scratch, n * n);
    double *root = take(&scratch, n * n);
    double *gradient = take(&scratch, n);
    for (int i = 0; i < n * n; i++) hessian[i] = s->information[i] + s->excess[i];
    bool is_convex = posterior_root(n, factor, hessian, n, scratch, root);
    if (!is_convex) {
        clear(n * n, s->excess);
        if (!posterior_root(n, factor, s->information, n, scratch, root)) {
            clear(n * n, root); /* the information is too large for its digits */
            for (int k = 0; k < n; k++) root[k * n + k] = 1;
        }
    }
    to_standard(n, factor, s->gradient, gradient);
    accumulate(n, 1, s->point, gradient);
    for (int k = 0; k < n; k++) s->step[k] = -gradient[k];
    solve(n, root, s->step, s->step);
    s->slope = dot(n, gradient, s->step);

    /* The length goes by the information, which a corner does not inflate. */
    double *moved = take(&scratch, n);
    multiply_rows(n, n, factor, n, s->step, moved);
    multiply_rows(n, n, s->information, n, moved, scratch);
    double in_prior_sds = dot(n, s->step, s->step);
    s->length = sqrt(in_prior_sds + dot(n, moved, scratch));
    s->fraction = fmin(1, fmax(LONGEST_STEP, sqrt(dot(n, s->point, s->point))) / sqrt(in_prior_sds));
    return is_convex;
}

static void aim(const crowd *c, search *s) {
    copy(c->p->effects, s->point, s->trial);
    accumulate(c->p->effects, s->fraction, s->step, s->trial);
}

/* Gives up stepping, and takes the expansion at the point. */
static void stall(const crowd *c, search *s) {
    copy(c->p->effects, s->point, s->trial);
    s->whole = true;
    s->is_last = true;
}

/* Cuts a step whose trial has the `value`, where its slope is `slope`. */
static void cut_step(const crowd *c, search *s, double value, double slope) {
    double fall = -s->slope * s->fraction;
    double rise = value - s->value;
    double cut = fmin(MOST_CUT, fmax(LEAST_CUT, 0.5 * fall / (rise + fall)));
    /* The two tangents meet at a corner. If they do not meet between the ends, it is a cliff. */
    double corner = (slope * s->fraction - rise) / (slope * s->fraction + fall);
    bool has_corner = c->p->has_corners && slope > 0 && corner > 0;
    s->fraction *= has_corner ? fmin(MOST_CUT, corner) : cut;
    s->whole = false;
    aim(c, s);
    if (spacings_moved(c, s, s->fraction) > NEAR_SPACINGS) return;
    if (!has_corner) copy(c->p->effects, s->point, s->trial);
    s->whole = s->is_last = true;
}

static void accept(const crowd *c, search *s, expansion e, double value) {
    int n = c->p->effects;
    if (s->whole)
        measure_excess(c->p, e, s);
    else if (s->has_point)
        learn_excess(c, s, e);
    s->has_point = true;
    s->value = value;
    s->impossible = e.head[DK_EXPANSION_IMPOSSIBLE];
    copy(n, s->trial, s->point);
    copy(n, e.gradient, s->gradient);
    for (int k = 0; k < n; k++) copy(n, e.information + k * c->p->directions, s->information + k * n);
}

static bool end(const crowd *c, const search *s, dk_mode_status status) {
    c->work->status[s->member] = (uint8_t)status;
    return false;
}

/* Plans the trial after an accepted one. Returns whether there is one. */
static bool go_on(const crowd *c, search *s) {
    int n = c->p->effects;
    double tolerance = c->work->tolerance;
    bool is_convex = plan_step(c, s);
    if (s->whole) {
        bool is_short = s->length <= tolerance && keeps_to_valley(c, s);
        if (is_convex && is_short) return false;
        if (++s->expansions == MOST_EXPANSIONS || s->trials >= MOST_TRIALS) return end(c, s, DK_MODE_STALLED);
        if (is_short) {
            for (int k = 0; k < n; k++) s->trial[k] = s->point[k] + NUDGE / (1 + k);
            s->has_point = s->whole = s->is_last = false;
            return true;
        }
    }
    /* Only an expansion sees the valley that it lies in. */
    bool is_in_valley = s->whole && expansion_of(c, s).head[DK_EXPANSION_VALLEY] > 0;
    s->is_last = false;
    s->whole = is_in_valley || s->length <= HANDOVER * tolerance;
    aim(c, s);
    if (s->trials >= MOST_TRIALS) stall(c, s);
    return true;
}

/* Takes in what the engine found at the trial. Returns whether the search goes on. */
static bool advance(const crowd *c, search *s, sampled_points sampled) {
    const dk_population *p = c->p;
    int n = p->effects;
    expansion e = expansion_of(c, s);
    bool is_finite = dk_stencil_read(p, s->whole, sampled, c->work->spacings + s->member * n, c->scratch, e);
    s->trials++;
    if (c->work->tolerance == 0 || n == 0 || p->approximation == DK_FIRST_ORDER) {
        if (!is_finite) return end(c, s, DK_MODE_FAILED);
        if (s->whole) return false;
        accept(c, s, e, 0);
        return s->whole = true;
    }
    if (!is_finite && (s->is_last || (!s->has_point && s->from_zero))) return end(c, s, DK_MODE_FAILED);
    if (!is_finite && !s->has_point) {
        clear(n, s->trial);
        clear(n * n, s->excess);
        return s->from_zero = true;
    }

    double value = is_finite ? e.head[DK_EXPANSION_LOSS] + 0.5 * dot(n, s->trial, s->trial) : INFINITY;
    double impossible = is_finite ? e.head[DK_EXPANSION_IMPOSSIBLE] : INFINITY;
    bool falls = value <= s->value + SUFFICIENT_FALL * s->fraction * s->slope + p->noise;
    if (!s->has_point || s->is_last || impossible < s->impossible || (impossible == s->impossible && falls)) {
        accept(c, s, e, value);
        return go_on(c, s);
    }
    if (impossible > s->impossible) {
        cut_step(c, s, s->value, 0);
    } else {
        to_standard(n, c->work->factor, e.gradient, c->scratch);
        cut_step(c, s, value, dot(n, c->scratch, s->step) + dot(n, s->trial, s->step));
    }
    if (s->trials >= MOST_TRIALS) stall(c, s);
    return true;
}

/* Runs the engine on each active search's trial, and advances them. */
static dk_status take_round(crowd *c) {
    const dk_population *p = c->p;
    dk_expanding *work = c->work;
    int n = p->effects;
    int64_t count = 0;
    for (int64_t i = 0; i < c->active; i++) count += dk_stencil_points(p, c->searches[i].whole);

    int64_t lane = 0;
    int64_t samples = 0;
    for (int64_t i = 0; i < c->active; i++) {
        search *s = &c->searches[i];
        double *effects = work->effects + s->member * n;
        if (work->tolerance > 0) multiply_rows(n, n, work->factor, n, s->trial, effects);
        if (work->tolerance > 0 && s->whole) set_spacings(c, s);
        dk_stencil_place(p, s->whole, effects, work->spacings + s->member * n, c->inputs + lane, count);
        for (int j = dk_stencil_points(p, s->whole); j--; lane++) {
            c->original[lane] = work->first + s->member;
            c->out_start[lane] = samples;
            samples += rows_of(c, s);
        }
    }
    dk_batch batch = {
        .count = count,
        .original = c->original,
        .parameters = work->parameters,
        .inputs = c->inputs,
        .input_stride = count,
        .out = c->out,
        .out_start = c->out_start,
        .output_stride = samples,
        .poll = work->poll,
    };
    dk_status status = dk_frozen_work(p->frozen, &batch);
    if (is_given_up(status)) return status;

    int64_t kept = 0;
    lane = 0;
    for (int64_t i = 0; i < c->active; i++) {
        search *s = &c->searches[i];
        sampled_points sampled = {subject_of(c, s), c->out + c->out_start[lane], samples};
        lane += dk_stencil_points(p, s->whole);
        if (advance(c, s, sampled)) c->searches[kept++] = *s;
    }
    c->active = kept;
    return DK_OK;
}

static dk_status take_rounds(crowd *c) {
    double polled = dk_seconds();
    while (c->active) {
        dk_status status = take_round(c);
        if (status) return status;
        if (dk_seconds() - polled < POLL_SECONDS) continue;
        if (c->work->poll()) return DK_INTERRUPTED;
        polled = dk_seconds();
    }
    return DK_OK;
}

dk_status dk_population_expand(const dk_population *p, dk_expanding *work) {
    int n = p->effects;
    int64_t lanes = work->count * dk_stencil_points(p, true);
    int64_t samples = 0;
    for (int64_t i = 0; i < work->count; i++) {
        const int64_t *start = p->observations->start + p->subject[work->first + i];
        samples += (start[1] - start[0]) * dk_stencil_points(p, true);
    }
    int64_t scratch = dk_stencil_scratch(p) + 3 * n * (n + 1);
    int64_t each = 2 * n * (n + 2);

    crowd c = {.p = p, .work = work, .active = work->count};
    c.searches = calloc((size_t)work->count + 1, sizeof(search));
    c.original = malloc((size_t)(2 * lanes + 1) * sizeof(int64_t));
    int64_t numbers =
        work->count * each + scratch + lanes * n + samples * p->quantities * (1 + p->directions);
    double *memory = malloc((size_t)(numbers + 1) * sizeof(double));
    dk_status status = DK_OUT_OF_MEMORY;
    if (c.searches && c.original && memory) {
        double *rest = memory;
        clear(work->count * each, memory);
        for (int64_t i = 0; i < work->count; i++) {
            search *s = &c.searches[i];
            s->member = i;
            s->point = take(&rest, n);
            s->trial = take(&rest, n);
            s->step = take(&rest, n);
            s->gradient = take(&rest, n);
            s->information = take(&rest, n * n);
            s->excess = take(&rest, n * n);
        }
        c.scratch = take(&rest, scratch);
        c.inputs = take(&rest, lanes * n);
        c.out = rest;
        c.out_start = c.original + lanes;
        for (int64_t i = 0; i < work->count; i++) start(&c, &c.searches[i]);
        status = take_rounds(&c);
    }
    free(memory);
    free(c.original);
    free(c.searches);
    return status;
}
