/* Runs copies of a frozen job's patients. Each piece of a batch becomes a small job of its own. */
#include "prepared/places.h"
#include "prepared/scratch.h"

/* The words that a copy may need besides its numbers: original, schedule, first source, failure and status.
 */
#define WORDS_A_COPY 5

static const double *doubles_of(const double *column, const int64_t *originals, int64_t count, scratch *s) {
    double *copies = take_words(s, count);
    for (int64_t k = 0; k < count; k++) copies[k] = column[originals[k]];
    return copies;
}

static const int64_t *integers_of(const int64_t *column, const int64_t *originals, int64_t count,
                                  scratch *s) {
    if (!column) return NULL;
    int64_t *copies = take_words(s, count);
    for (int64_t k = 0; k < count; k++) copies[k] = column[originals[k]];
    return copies;
}

static const int64_t *originals_of(const dk_job *job, const dk_batch *batch, piece copies, scratch *s) {
    if (batch->original) return batch->original + copies.first;
    int64_t *originals = take_words(s, copies.end - copies.first);
    int64_t next = copies.first ? copies.first % job->patients : 0;
    for (int64_t k = 0; k < copies.end - copies.first; k++) {
        originals[k] = next++;
        if (next == job->patients) next = 0;
    }
    return originals;
}

static void copy_patients(dk_job *job, const dk_frozen *frozen, const dk_batch *batch, piece copies,
                          scratch *s) {
    const dk_job *whole = &frozen->run.job;
    int64_t count = copies.end - copies.first;
    const int64_t *originals = originals_of(whole, batch, copies, s);
    job->patients = count;
    job->count = count;
    if (batch->parameters) job->parameters = batch->parameters;

    const double **varying = take_words(s, whole->varying_count);
    int given = batch->inputs ? frozen->inputs : 0;
    for (int j = 0; j < given; j++) varying[j] = batch->inputs + j * batch->input_stride + copies.first;
    for (int j = given; j < whole->varying_count; j++)
        varying[j] = doubles_of(whole->varying[j], originals, count, s);
    job->varying = varying;

    job->scales = (const double *)s->next; /* each follows the last */
    for (int j = 0; j < frozen->scales; j++)
        doubles_of(whole->scales + j * whole->patients, originals, count, s);
    job->first_source = integers_of(whole->first_source, originals, count, s);
    if (whole->schedules > 1)
        job->schedule_of =
            whole->schedule_of ? integers_of(whole->schedule_of, originals, count, s) : originals;
    else
        job->schedule_of = NULL;
}

static void direct_results(dk_job *job, const dk_batch *batch, piece copies, scratch *s) {
    int64_t first = copies.first;
    job->out = batch->out_start ? batch->out : batch->out + first * batch->patient_stride;
    job->out_start = batch->out_start ? batch->out_start + first : NULL;
    job->patient_stride = batch->patient_stride;
    job->output_stride = batch->output_stride;
    job->exposure = job->windows ? batch->exposure + first * job->windows * DK_EXPOSURES : NULL;
    job->status = batch->status ? batch->status + first : take_words(s, job->count);
    job->failed_at = batch->failed_at ? batch->failed_at + first : take_words(s, job->count);
}

static dk_status run_copies(const dk_frozen *frozen, const dk_batch *batch, piece copies) {
    int varying = frozen->run.job.varying_count;
    int copied = varying - (batch->inputs ? frozen->inputs : 0) + frozen->scales;
    scratch s;
    if (!open_scratch(&s, varying + (copies.end - copies.first) * (copied + WORDS_A_COPY)))
        return DK_OUT_OF_MEMORY;
    dk_run run = frozen->run;
    run.job.poll = batch->poll;
    copy_patients(&run.job, frozen, batch, copies, &s);
    direct_results(&run.job, batch, copies, &s);
    dk_status outcome = dk_run_work(&run);
    close_scratch(&s);
    return outcome;
}

dk_status dk_frozen_work(const dk_frozen *frozen, dk_batch *batch) {
    dk_status outcome = DK_OK;
    for (piece own = {0, 0}; take_piece(&batch->sharing, batch->count, INT64_MAX, &own);) {
        outcome = outcome_of(outcome, run_copies(frozen, batch, own));
        if (is_given_up(outcome)) {
            stop_sharing(&batch->sharing, batch->count);
            break;
        }
    }
    return outcome;
}

int64_t dk_frozen_starts(const dk_frozen *frozen, const dk_batch *batch, int64_t *starts) {
    const dk_job *job = &frozen->run.job;
    starts[0] = 0;
    for (int64_t k = 0; k < batch->count; k++) {
        piece samples = samples_of(job, batch->original ? batch->original[k] : k % job->patients);
        starts[k + 1] = starts[k] + samples.end - samples.first;
    }
    return starts[batch->count];
}
