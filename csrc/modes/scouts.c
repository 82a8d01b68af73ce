/* Scouts: a few Gauss-Newton steps on the rough objective, which show where a start leads. */
#include "modes/score.h"

/* In prior SDs: from one side of the population to the other. */
static const double LONGEST_STEP = 6;

/* Moves scout k from its trial, and notes whether it has come home. */
static void step_scout(const dk_scouts *scouts, int64_t k, int64_t n, position trial, double *spare) {
    double *step = spare, *product = spare + n, *lower = spare + 2 * n;
    double *point = scouts->point + k * n;
    const double *mode = scouts->modes + scouts->owner[k] * n;
    double fraction = 0.5; /* where the model fails, come halfway back */
    if (trial.score[DK_SCORE_VALUE] < INFINITY) {
        factorise(n, trial.information, lower, LEAST_PIVOT);
        solve(n, lower, trial.gradient, step);
        fraction = smaller(LONGEST_STEP / sqrt(dot(n, step, step)), 1);
    } else {
        add_multiple(n, point, -1, mode, step);
    }
    add_multiple(n, point, -fraction, step, point);

    double home = scouts->home[scouts->taken[k]++];
    add_multiple(n, point, -1, mode, step);
    scouts->is_home[k] =
        multiply(n, scouts->information + scouts->owner[k] * n * n, step, product) < home * home;
}

dk_status dk_modes_scout(const dk_posterior *posterior, const dk_scouts *scouts, int64_t first, int64_t end) {
    int64_t n = posterior->size;
    dk_scorer scorer;
    dk_status status = dk_scorer_open(&scorer, posterior, end - first) ? DK_OK : DK_OUT_OF_MEMORY;
    int64_t begun = first, active = 0;
    while (status == DK_OK && (active || begun < end)) {
        while (active < scorer.runs && begun < end) scorer.tasks[active++] = begun++;
        for (int64_t place = 0; place < active; place++) {
            int64_t k = scorer.tasks[place];
            copy(n, scouts->point + k * n, trial_at(&scorer, place).point);
            scorer.patients[place] = scouts->patients[scouts->owner[k]];
        }
        status = dk_scorer_run(&scorer, active, 1);
        int64_t out = 0;
        for (int64_t place = 0; place < active && status == DK_OK; place++) {
            int64_t k = scorer.tasks[place];
            step_scout(scouts, k, n, trial_at(&scorer, place), scorer.spare);
            if (!scouts->is_home[k] && scouts->taken[k] < scouts->steps) scorer.tasks[out++] = k;
        }
        active = out;
    }
    dk_scorer_close(&scorer);
    return status;
}
