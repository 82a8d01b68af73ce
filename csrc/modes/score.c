#include "modes/score.h"

#include <stdlib.h>

#include "likelihood/term.h"
#include "prepared/api.h"

/* About how many numbers the runs of one batch may hold: 512 kB, which stays in a core's own cache. */
static const int64_t CACHED = 1 << 16;
/* A batch is at least long enough to fill the engine's lanes several times, unless that takes 128 MB. */
static const int64_t FEWEST_RUNS = 128;
static const int64_t MOST_NUMBERS = 1 << 24;

/* Under proportional error no residual of a positive value is below -1/CV, however small the value. So where
 * the prediction's SD is over this many times the value's own, the misfit gains the deviance of the excess.
 * With 10, the misfit keeps about the upper tail of chi-squared for CVs up to 50%. */
static const double SHORTFALL = 10;

int dk_scorer_open(dk_scorer *s, const dk_posterior *posterior, int64_t count) {
    const dk_frozen *frozen = posterior->frozen;
    int64_t n = posterior->size, effects = posterior->effects;
    int64_t length = posterior->directions ? position_length(n) : DK_SCORES + n;
    int64_t values = frozen->outputs * frozen->most_samples;
    int64_t each = length + effects + values;
    int64_t runs = CACHED / each;
    if (runs < FEWEST_RUNS) runs = FEWEST_RUNS * each < MOST_NUMBERS ? FEWEST_RUNS : MOST_NUMBERS / each + 1;
    if (runs > count) runs = count;

    int64_t spare = 3 * n + n * n;
    int64_t by_effect = 3 * effects + effects * effects;
    *s = (dk_scorer){.posterior = posterior, .runs = runs, .length = length};
    s->positions = malloc(sizeof(double) * (size_t)(runs * each + spare + by_effect + 1));
    s->patients = malloc(sizeof(int64_t) * (size_t)(3 * runs + 1));
    if (!s->positions || !s->patients) return 0;
    s->effects = s->positions + runs * length;
    s->values = s->effects + runs * effects;
    s->spare = s->values + runs * values;
    s->by_effect = s->spare + spare;
    s->tasks = s->patients + runs;
    s->starts = s->tasks + runs;
    return 1;
}

void dk_scorer_close(dk_scorer *s) {
    free(s->positions);
    free(s->patients);
}

/* One patient's derivatives by the random effects. Only the information's lower triangle is summed. */
typedef struct {
    double *restrict shift, *restrict spread, *restrict gradient, *restrict information;
} by_effect;

static inline void add_derivatives(int64_t n, const dk_term *t, const dk_sampled *sampled, const double *at,
                                   by_effect by) {
    const dk_normal_term *term = &t->normal;
    if (t->levers == 1) {
        /* As is usual, the error's parts are constants, so everything is a multiple of one slope. */
        dk_lever lever = t->lever[0];
        double pull = (1 - term->square) * lever.spread - term->residual * lever.shift;
        double weight =
            lever.shift * (term->mean_curvature * lever.shift + 2 * term->cross_curvature * lever.spread) +
            term->spread_curvature * lever.spread * lever.spread;
        for (int64_t i = 0; i < n; i++) {
            double slope = by.shift[i] = at[(i + 1) * sampled->direction + lever.offset];
            by.gradient[i] += pull * slope;
            for (int64_t j = 0; j <= i; j++) by.information[i * n + j] += weight * slope * by.shift[j];
        }
        return;
    }
    dk_slopes(t, sampled, at, by.shift, by.spread);
    for (int64_t i = 0; i < n; i++) {
        by.gradient[i] += (1 - term->square) * by.spread[i] - term->residual * by.shift[i];
        double with_shift = term->mean_curvature * by.shift[i] + term->cross_curvature * by.spread[i];
        double with_spread = term->cross_curvature * by.shift[i] + term->spread_curvature * by.spread[i];
        for (int64_t j = 0; j <= i; j++) {
            by.information[i * n + j] += with_shift * by.shift[j] + with_spread * by.spread[j];
        }
    }
}

/* What a counted measurement adds to the misfit. One that has no residual adds what is expected of it. */
static inline double misfit(const dk_term *t, const dk_endpoint *e, const dk_sampled *sampled,
                            const double *at) {
    if (t->family == DK_COUNT) {
        return dk_count_deviance(t->value, t->prediction, dk_part_of(e, DK_PART_DISPERSION, sampled, at));
    }
    if (t->family != DK_NORMAL) return 1;
    double own_sd = t->proportional * t->value;
    double allowed = SHORTFALL * SHORTFALL * (own_sd * own_sd + t->floor);
    double variance = t->sd * t->sd;
    return t->normal.square + (t->side == 0 && variance > allowed ? log(variance / allowed) : 0);
}

/* Adds up one run's measurements, whose first is at `at`. */
static inline __attribute__((always_inline)) void add_measurements(const dk_posterior *posterior,
                                                                   int64_t patient, const dk_sampled *sampled,
                                                                   const double *at, int rough, double *score,
                                                                   by_effect by) {
    const dk_observations *observed = posterior->observed;
    dk_losses losses = {0, 1};
    double misfits = 0;
    for (int64_t row = observed->start[patient]; row < observed->start[patient + 1]; row++, at++) {
        dk_term t;
        dk_term_of(observed, row, sampled, at, posterior->held_sds ? posterior->held_sds[row] : 0, rough, &t);
        if (t.verdict != DK_COUNTED) {
            if (t.verdict == DK_UNDEFINED) losses.sum = INFINITY;
            score[DK_SCORE_IMPOSSIBLE] += t.verdict == DK_RULED_OUT;
            score[DK_SCORE_LEFT_OUT] += t.verdict == DK_RULED_OUT || t.verdict == DK_OFF_SCALE;
            continue;
        }
        dk_add_loss(&losses, &t);
        misfits += misfit(&t, &observed->endpoints[observed->rows[row].output], sampled, at);
        if (t.is_blank) score[DK_SCORE_BLANKS] += log(t.sd);
        if (sampled->directions) add_derivatives(sampled->directions, &t, sampled, at, by);
    }
    score[DK_SCORE_VALUE] = dk_total_loss(&losses);
    score[DK_SCORE_MISFIT] = misfits;
}

/* Writes the gradient and the information by the point, with the prior's. Whether they are finite. */
static int to_point(const dk_posterior *posterior, by_effect by, position p) {
    int64_t n = posterior->size, effects = posterior->effects;
    const double *factor = posterior->factor;
    double *column = by.shift; /* of H factor */
    double total = 0;
    for (int64_t i = 0; i < n; i++) {
        /* The factor is lower triangular, so a dimension moves no effect before its own. */
        p.gradient[i] = p.point[i];
        for (int64_t b = 0; b < effects; b++) column[b] = 0;
        for (int64_t a = i; a < effects; a++) {
            double weight = factor[a * n + i];
            if (weight == 0) continue;
            p.gradient[i] += weight * by.gradient[a];
            for (int64_t b = 0; b < a; b++) column[b] += weight * by.information[a * effects + b];
            for (int64_t b = a; b < effects; b++) column[b] += weight * by.information[b * effects + a];
        }
        for (int64_t j = 0; j <= i; j++) {
            double entry = i == j;
            for (int64_t b = j; b < effects; b++) entry += column[b] * factor[b * n + j];
            p.information[i * n + j] = p.information[j * n + i] = entry;
        }
        total += p.gradient[i] + p.information[i * n + i];
    }
    return isfinite(total);
}

static void score_run(const dk_scorer *s, int64_t run, dk_sampled sampled, int rough) {
    const dk_posterior *posterior = s->posterior;
    int64_t n = posterior->size, effects = posterior->effects;
    position p = trial_at(s, run);
    by_effect by = {s->by_effect, s->by_effect + effects, s->by_effect + 2 * effects,
                    s->by_effect + 3 * effects};
    const double *at = s->values + s->starts[run];
    for (int k = 0; k < DK_SCORES; k++) p.score[k] = 0;
    int is_finite = 1;
    if (sampled.directions) {
        memset(by.gradient, 0, sizeof(double) * (size_t)(effects + effects * effects));
        add_measurements(posterior, s->patients[run], &sampled, at, rough, p.score, by);
        is_finite = to_point(posterior, by, p);
    } else {
        add_measurements(posterior, s->patients[run], &sampled, at, rough, p.score, by);
    }
    double squares = dot(n, p.point, p.point);
    p.score[DK_SCORE_VALUE] += 0.5 * squares;
    p.score[DK_SCORE_MISFIT] += squares;
    if (!is_finite || !isfinite(p.score[DK_SCORE_VALUE])) {
        p.score[DK_SCORE_VALUE] = p.score[DK_SCORE_IMPOSSIBLE] = INFINITY;
    }
}

dk_status dk_scorer_run(dk_scorer *s, int64_t count, int rough) {
    const dk_posterior *posterior = s->posterior;
    const dk_frozen *frozen = posterior->frozen;
    int64_t n = posterior->size, effects = posterior->effects;
    for (int64_t run = 0; run < count; run++) {
        const double *point = trial_at(s, run).point;
        for (int64_t a = 0; a < effects; a++) {
            double centre = posterior->centre ? posterior->centre[s->patients[run] * effects + a] : 0;
            s->effects[a * count + run] = centre + dot(n, posterior->factor + a * n, point);
        }
    }
    dk_batch batch = {.count = count,
                      .original = s->patients,
                      .inputs = s->effects,
                      .input_stride = count,
                      .out = s->values,
                      .out_start = s->starts,
                      .poll = posterior->poll};
    int64_t samples = batch.output_stride = dk_frozen_starts(frozen, &batch, s->starts);
    dk_status status = dk_frozen_work(frozen, &batch);
    if (status == DK_INTERRUPTED || status == DK_OUT_OF_MEMORY || status == DK_FADED) return status;

    int64_t quantities = frozen->outputs / (1 + posterior->directions);
    dk_sampled sampled = {s->values, 1, samples, quantities * samples, posterior->directions};
    for (int64_t run = 0; run < count; run++) score_run(s, run, sampled, rough);
    return DK_OK;
}

dk_status dk_modes_score(const dk_posterior *posterior, const int64_t *patients, int64_t count,
                         double *positions) {
    dk_scorer s;
    dk_status status = dk_scorer_open(&s, posterior, count) ? DK_OK : DK_OUT_OF_MEMORY;
    for (int64_t first = 0; first < count && status == DK_OK; first += s.runs) {
        int64_t runs = count - first < s.runs ? count - first : s.runs;
        dk_scorer in_place = s;
        in_place.positions = positions + first * s.length;
        memcpy(s.patients, patients + first, sizeof(int64_t) * (size_t)runs);
        status = dk_scorer_run(&in_place, runs, 0);
    }
    dk_scorer_close(&s);
    return status;
}
