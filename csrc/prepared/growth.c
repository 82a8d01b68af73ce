/* Finds each patient's negative factors, and looks up the groups that go with them. */
#include "prepared/growth.h"

#include <math.h>
#include <string.h>

#include "platform.h"

dk_growth *dk_growth_of(dk_router *router) {
    dk_growth *growth = __atomic_load_n(&router->growth, __ATOMIC_ACQUIRE);
    if (!growth && (growth = ask(&router->python, DK_ASK_GROWTH, 0)))
        __atomic_store_n(&router->growth, growth, __ATOMIC_RELEASE);
    return growth;
}

static bool may_matter(const dk_growth *growth, int factor) {
    return __atomic_load_n(&growth->may_matter[factor], __ATOMIC_RELAXED);
}

static bool differences_matter(const dk_growth *growth) {
    for (int k = 0; k < growth->differences; k++)
        if (may_matter(growth, growth->parameters + k)) return true;
    return false;
}

static bool has_negative(const dk_job *job, const double *column, piece positions) {
    if (job->chosen) {
        for (int64_t k = positions.first; k < positions.end; k++)
            if (column[job->chosen[k]] < 0) return true;
        return false;
    }
    uint64_t bits = 0; /* this loop is vectorised, which one of comparisons would not be */
    for (int64_t k = positions.first; k < positions.end; k++) {
        uint64_t own;
        memcpy(&own, column + k, sizeof own);
        bits |= own;
    }
    return bits >> 63;
}

bool dk_growth_is_usual(const dk_run *run, const dk_growth *growth, piece positions) {
    const dk_job *job = &run->job;
    if (!growth->parameters) return true;
    if (differences_matter(growth)) return false;
    for (int j = 0; j < growth->parameters; j++)
        if (job->parameters[j] < 0 && may_matter(growth, j)) return false;
    for (int j = 0; j < job->covariate_count; j++) {
        bool is_signed = !run->signed_covariates || run->signed_covariates[j];
        if (is_signed && may_matter(growth, job->covariate_which[j])) return false;
    }
    for (int j = 0; j < job->varying_count; j++)
        if (may_matter(growth, job->varying_which[j]) && has_negative(job, job->varying[j], positions))
            return false;
    return true;
}

bool dk_sorter_open(sorter *s, const dk_run *run, dk_growth *growth, int parameter_count) {
    size_t doubles = (size_t)(parameter_count + growth->differences) * run->router->width;
    size_t factors = (size_t)(growth->parameters + growth->differences);
    double *pack = dk_allocate_aligned(doubles * sizeof(double) + factors);
    *s = (sorter){.run = run, .growth = growth, .parameter_count = parameter_count, .pack = pack};
    if (!pack) return false;
    memset(pack, 0, doubles * sizeof(double));
    s->negative = (int8_t *)(s->pack + doubles);
    return true;
}

void dk_sorter_close(sorter *s) { dk_free_aligned(s->pack); }

static double *value_of(const sorter *s, int slot) { return s->pack + slot * s->run->router->width; }

/* Adds the factors that are negative at the values in the pack. */
static void note_negatives(sorter *s) {
    const dk_growth *growth = s->growth;
    for (int j = 0; j < growth->parameters; j++) s->negative[j] |= *value_of(s, j) < 0;
    if (!differences_matter(growth)) return;
    growth->subtract(s->pack, s->pack, value_of(s, s->parameter_count), 1, 0);
    bool is_kept = s->run->job.suspend.fields; /* and so may get any covariates later */
    for (int k = 0; k < growth->differences; k++)
        s->negative[growth->parameters + k] |= is_kept || *value_of(s, s->parameter_count + k) < 0;
}

static bool sets_covariates(const double *row) {
    return row[DK_ROW_EVENT] == DK_COVARIATES || row[DK_ROW_EVENT] == DK_COVARIATES_FIRST;
}

/* Finds the factors that are negative at any time. */
static void find_negatives(sorter *s, int64_t patient) {
    const dk_job *job = &s->run->job;
    memset(s->negative, 0, (size_t)(s->growth->parameters + s->growth->differences));
    for (int j = 0; j < s->parameter_count; j++) *value_of(s, j) = job->parameters[j];
    for (int j = 0; j < job->varying_count; j++)
        *value_of(s, job->varying_which[j]) = job->varying[j][patient];

    const int64_t *start = job->row_start + schedule_of(job, patient);
    const double *row = job->rows + start[0] * DK_ROW_COLUMNS;
    const double *end = job->rows + start[1] * DK_ROW_COLUMNS;
    bool starts_otherwise = !job->resume.fields && sets_covariates(row);
    if (!starts_otherwise || !job->covariate_count) note_negatives(s);
    for (; job->covariate_count && row < end; row += DK_ROW_COLUMNS) {
        if (!sets_covariates(row)) continue;
        int64_t source = (int64_t)row[DK_ROW_SOURCE] + (job->first_source ? job->first_source[patient] : 0);
        for (int j = 0; j < job->covariate_count; j++)
            *value_of(s, job->covariate_which[j]) = job->covariates[source * job->covariate_count + j];
        note_negatives(s);
    }
}

const dk_groups *dk_sorter_groups(sorter *s, int64_t patient) {
    dk_growth *growth = s->growth;
    int factors = growth->parameters + growth->differences;
    find_negatives(s, patient);
    bool any = false;
    for (int j = 0; j < factors; j++) any |= s->negative[j] &= may_matter(growth, j);
    if (!any) return growth->usual;

    dk_signs *first = __atomic_load_n(&growth->known, __ATOMIC_ACQUIRE);
    for (const dk_signs *signs = first; signs; signs = signs->next)
        if (!memcmp(signs->negative, s->negative, (size_t)factors)) return signs->groups;
    dk_router *router = s->run->router;
    dk_signs *found = ask(&router->python, DK_ASK_SIGNS, (intptr_t)s->negative);
    if (!found) return NULL;
    do found->next = first;
    while (!__atomic_compare_exchange_n(&growth->known, &first, found, true, __ATOMIC_RELEASE,
                                        __ATOMIC_ACQUIRE));
    return found->groups;
}

bool dk_growth_note(const dk_run *run, const dk_model *model, const dk_groups *groups, int64_t patient) {
    const dk_job *job = &run->job;
    int states = model->states - model->areas;
    for (int i = 0; i < states; i++) {
        if (!groups->unusual[i]) continue;
        if (run->multiplying) run->multiplying[patient * states + i] = 1;
        if (!job->resume.fields || (run->multiplied && run->multiplied[patient * states + i])) continue;
        double size = fabs(job->resume.fields[(DK_KEPT_HEAD + i) * job->patients + patient]);
        if (size > 0 && size < run->router->growth->faded[i]) return true;
    }
    return false;
}
