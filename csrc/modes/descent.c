/* The local search: Fisher scoring with a secant correction, inside a trust region.
 *
 * Constants with no source named were chosen by counting evaluations on simulated studies. They bear on the
 * speed of a search, and not on where it may end. */
#include "modes/corners.h"

/* A search aims to end within this many posterior SDs of the minimum. */
static const double TOLERANCE = 1e-6;

/* Armijo's condition, with the usual constant: the share of the fall that the gradient promises. */
static const double SUFFICIENT_FALL = 1e-4;
/* Where noise hides the fall, the distance to the minimum must shrink by this factor. */
static const double CLEARLY_NEARER = 0.5;

/* The longest first step. It reaches almost any patient of the population. */
static const double FIRST_RADIUS = 3;
/* After an accepted step, the next may be this many times as long. */
static const double GROWTH = 2.5;
static const double LARGEST_RADIUS = 10;
/* After a rejected step the next goes to the minimum of a parabola, within the usual safeguards. */
static const double LEAST_SHRINK = 0.5;
static const double MOST_SHRINK = 0.1;
/* The factor where there is no parabola, because the model failed or ruled out a measurement. */
static const double BLIND_SHRINK = 0.3;

/* Rejected steps, by their length in posterior SDs. A smooth objective would have fallen over one this short,
 * so it has crossed a corner. */
static const double CORNER_STEP = 0.05;
/* Next to the minimum, one this short fails because of the solver's error. */
static const double NOISY_STEP = 0.01;
static const double NO_STEP = 1e-9;
/* The radius over the length of a step that crossed a corner. At first it leaves room to slide along. */
static const double NEW_CORNER_RADIUS = 4;
static const double SAME_CORNER_RADIUS = 0.7;

/* After a step of this many posterior SDs the old secant correction is stale. */
static const double LONG_STEP = 2;
/* A long step gives a new one only if it met less than this share of the curvature that H expected. */
static const double FLAT = 0.3;
/* Powell's constant: one update keeps at least this share of the curvature along the step. */
static const double DAMPING = 0.2;
/* An old correction is dropped if it makes the curvature in some direction less than this. */
static const double LEAST_KEPT_PIVOT = 1e-3;
static const double LEAST_STEP_PIVOT = 1e-6;

/* A search is given up if it heads to within so many posterior SDs of a known mode, by a step of at most so
 * many. */
static const double SAME_MODE = 0.3;
static const double TRUSTED_STEP = 3;

/* How a trial compares with the search's best position. */
typedef struct {
    int better;
    int comparable;   /* whether both values leave out as many impossible measurements */
    double length;    /* of the step, in prior SDs */
    double distance;  /* from the trial to the minimum, in posterior SDs */
    double lowest_at; /* the fraction of the step at which a parabola through both has its minimum */
} judgement;

/* The step to the trial is left in `step`. */
static judgement judge(const search *s, position trial) {
    int64_t n = s->n;
    add_multiple(n, trial.point, -1, s->best.point, s->step);
    factorise(n, trial.information, s->lower, LEAST_PIVOT);
    double distance = sqrt(solve_lower(n, s->lower, trial.gradient, s->vector));
    double rise = trial.score[DK_SCORE_VALUE] - s->best.score[DK_SCORE_VALUE];
    double promised_rise = dot(n, s->step, s->best.gradient);
    double more_impossible = trial.score[DK_SCORE_IMPOSSIBLE] - s->best.score[DK_SCORE_IMPOSSIBLE];

    int falls = rise < SUFFICIENT_FALL * promised_rise;
    int nears = rise < DK_SEARCH_NOISE && distance < CLEARLY_NEARER * s->progress->distance;
    int comparable = more_impossible == 0;
    return (judgement){.better = more_impossible < 0 || (comparable && (falls || nears)),
                       .comparable = comparable,
                       .length = sqrt(dot(n, s->step, s->step)),
                       .distance = distance,
                       .lowest_at = 0.5 * promised_rise / (promised_rise - rise)};
}

/* Carries the correction over to the trial's information, and applies a damped BFGS update. Whether the
 * result can be used. */
static int update_hessian(const search *s, position trial) {
    int64_t n = s->n;
    double *hessian = s->hessian, *change = s->vector, *expected_change = s->product;
    add_multiple(n, trial.gradient, -1, s->best.gradient, change);
    double curvature = dot(n, s->step, change);
    double expected = multiply(n, trial.information, s->step, expected_change);
    if (expected > LONG_STEP * LONG_STEP && curvature > FLAT * expected) return 0;

    for (int64_t k = 0; k < n * n; k++)
        hessian[k] = trial.information[k] + (hessian[k] - s->best.information[k]);
    if (!factorise(n, hessian, s->lower, LEAST_KEPT_PIVOT)) copy(n * n, trial.information, hessian);
    expected = multiply(n, hessian, s->step, expected_change);
    double share = curvature >= DAMPING * expected ? 1 : (1 - DAMPING) * expected / (expected - curvature);
    double gain = 1 / (share * curvature + (1 - share) * expected);
    double loss = 1 / expected;
    for (int64_t i = 0; i < n; i++) {
        change[i] = share * change[i] + (1 - share) * expected_change[i];
        for (int64_t j = 0; j <= i; j++) {
            hessian[i * n + j] +=
                gain * change[i] * change[j] - loss * expected_change[i] * expected_change[j];
            hessian[j * n + i] = hessian[i * n + j];
        }
    }
    return expected > 0;
}

/* Moves the search to the trial. */
static void accept_trial(const search *s, position trial, judgement verdict) {
    search_progress *progress = s->progress;
    if (is_cornered(s) && has_crossed(s, trial.gradient)) remember(s, s->best);
    if (progress->evaluations > 1) {
        progress->radius = larger(progress->radius, smaller(GROWTH * verdict.length, LARGEST_RADIUS));
    }
    progress->distance = verdict.distance;
    copy(position_length(s->n), trial.score, s->best.score);
}

/* Ends the search, notes a corner, or shortens the next step. */
static void reject_trial(const search *s, position trial, judgement verdict) {
    search_progress *progress = s->progress;
    double reach = sqrt(multiply(s->n, s->best.information, s->step, s->product));
    int cornered = is_cornered(s);
    int on_this_side = cornered && !has_crossed(s, trial.gradient);
    if (progress->evaluations == 1) {
        progress->status = DK_SEARCH_FAILED;
    } else if (progress->distance < DK_SEARCH_ACCEPTABLE && reach < NOISY_STEP) {
        progress->status = DK_SEARCH_CONVERGED;
    } else if (!(reach > NO_STEP)) {
        progress->status = DK_SEARCH_STALLED;
    } else if (verdict.comparable && reach < CORNER_STEP && !on_this_side) {
        remember(s, trial);
        progress->radius = verdict.length * (cornered ? SAME_CORNER_RADIUS : NEW_CORNER_RADIUS);
    } else if (verdict.comparable && !isnan(verdict.lowest_at)) {
        progress->radius = verdict.length * smaller(larger(verdict.lowest_at, MOST_SHRINK), LEAST_SHRINK);
    } else {
        progress->radius = verdict.length * BLIND_SHRINK;
    }
}

/* Leaves minus the step in `step`, and returns how many posterior SDs remain. The search may converge. */
static double newton_step(const search *s) {
    factorise(s->n, s->hessian, s->lower, LEAST_STEP_PIVOT);
    double remaining = larger(s->progress->distance, sqrt(solve(s->n, s->lower, s->best.gradient, s->step)));
    if (remaining < TOLERANCE) s->progress->status = DK_SEARCH_CONVERGED;
    return remaining;
}

static int is_near(const search *s, const double *point, const double *mode) {
    add_multiple(s->n, point, -1, mode, s->vector);
    return multiply(s->n, s->hessian, s->vector, s->product) < SAME_MODE * SAME_MODE;
}

/* Judges a trial. If the search goes on, writes its `next` trial point, which may replace this one's. */
static void advance(const search *s, position trial, const double *known, double *next) {
    int64_t n = s->n;
    s->progress->evaluations++;
    judgement verdict = judge(s, trial);
    int corrected = verdict.better && verdict.comparable && !is_cornered(s) && update_hessian(s, trial);
    if (verdict.better) {
        accept_trial(s, trial, verdict);
    } else {
        reject_trial(s, trial, verdict);
    }
    if (!is_running(s)) return;
    if (!corrected) copy(n * n, s->best.information, s->hessian);

    double remaining = newton_step(s);
    if (is_running(s) && is_cornered(s)) turn(s, remaining);
    if (!is_running(s)) return;
    double fraction = smaller(s->progress->radius / sqrt(dot(n, s->step, s->step)), 1);
    add_multiple(n, s->best.point, -fraction, s->step, next);

    int trusted = verdict.better && fraction == 1 && remaining < TRUSTED_STEP;
    if (trusted && known && is_near(s, next, known)) {
        s->progress->status = DK_SEARCH_REPEATED;
        for (int k = 0; k < DK_SCORES; k++) s->best.score[k] = INFINITY;
    }
}

static void begin(double *start, int64_t n) {
    memset(start, 0, sizeof(double) * (size_t)search_length(n));
    *(search_progress *)start = (search_progress){DK_SEARCH_RUNNING, 0, NAN, FIRST_RADIUS, NAN};
    for (int k = 0; k < DK_SCORES; k++) start[DK_SEARCH_HEAD + k] = INFINITY;
}

dk_status dk_modes_descend(const dk_posterior *posterior, const int64_t *patients, int64_t count,
                           const double *starts, const double *known, int64_t limit, double *searches) {
    int64_t n = posterior->size;
    dk_scorer scorer;
    dk_status status = dk_scorer_open(&scorer, posterior, count) ? DK_OK : DK_OUT_OF_MEMORY;
    int64_t begun = 0, active = 0;
    while (status == DK_OK && (active || begun < count)) {
        /* New searches take the places of those that have ended. */
        for (; active < scorer.runs && begun < count; active++, begun++) {
            begin(searches + begun * search_length(n), n);
            copy(n, starts + begun * n, trial_at(&scorer, active).point);
            scorer.tasks[active] = begun;
            scorer.patients[active] = patients[begun];
        }
        status = dk_scorer_run(&scorer, active, 0);
        int64_t running = 0;
        for (int64_t place = 0; place < active && status == DK_OK; place++) {
            int64_t k = scorer.tasks[place];
            search s = search_at(searches + k * search_length(n), n, scorer.spare);
            advance(&s, trial_at(&scorer, place), known ? known + k * n : NULL,
                    trial_at(&scorer, running).point);
            if (is_running(&s) && s.progress->evaluations < limit) {
                scorer.tasks[running] = k;
                scorer.patients[running++] = patients[k];
            }
        }
        active = running;
    }
    dk_scorer_close(&scorer);
    return status;
}
