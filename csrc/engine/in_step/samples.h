/* Samples are read from inside a step, and never cause a stop. */
#ifndef DK_SAMPLES_H
#define DK_SAMPLES_H
#include "engine/in_step/dense.h"

#define SAMPLES_PER_POLL 64

/* Copying a lone patient into every lane costs about as much as one sample, so it pays from this many. */
#define SAMPLES_TO_SPREAD 3

DK_INLINE vec elapsed_at(const vec *f, vec time) {
    return vmin(vmax(time - f[DK_SLOT_START], splat(0)), f[TO]);
}

/* Whether all the outputs in b->out are numbers. Minus infinity is one: the logarithm of no drug. */
DK_INLINE mask has_outputs(const block *b, const vec *f) {
    mask defined = vlt(f[b->out], splat(INFINITY));
    for (int j = 1; j < b->model->outputs; j++) defined &= vlt(f[b->out + j], splat(INFINITY));
    return defined;
}

/* Those of `which` that lack an output which the model is not lenient about. */
DK_FN lanes lacking_outputs(const block *b, lanes which) {
    lanes lacking = 0;
    ALL_PACKS(p, b, which) {
        for (int j = 0; j < b->model->outputs; j++)
            if (!b->model->lenient[j]) lacking |= those(p, ~vlt(p.slot[b->out + j], splat(INFINITY)));
    }
    return lacking;
}

/* Those of `which` whose next sample is within REACH. Their DK_SLOT_ELAPSED is set to it. */
DK_INLINE lanes samples_due(const block *b, lanes which) {
    lanes due = 0;
    ALL_PACKS(p, b, which) {
        vec *f = p.slot;
        due |= those(p, vle(f[SAMPLE], f[REACH]));
        f[DK_SLOT_ELAPSED] = elapsed_at(f, f[SAMPLE]);
    }
    return due;
}

/* Fails those of `which` whose outputs in b->out are undefined, and returns the others. */
DK_INLINE lanes with_outputs(block *b, lanes which) {
    lanes undefined = 0;
    ALL_PACKS(p, b, which) undefined |= those(p, ~has_outputs(b, p.slot));
    if (undefined) undefined = lacking_outputs(b, undefined);
    if (undefined) fail(b, undefined, DK_OUTPUT_NAN, DK_SLOT_ELAPSED);
    return which & ~undefined;
}

/* Stores the outputs in b->out as these lanes' next sample. Returns the lanes that may go on. */
DK_INLINE lanes store_samples(block *b, lanes which) {
    const int outputs = b->model->outputs;
    const int out = b->out;
    const int64_t gap = b->job->output_stride;
    lanes defined = with_outputs(b, which);
    ALL_PACKS(p, b, which) put(p, SAMPLE, p.slot[SAMPLE_AFTER]);
    EACH_LANE(rest, which) {
        lane *ln = lowest_lane(b, rest);
        double *frame = ln->frame;
        double *target = ln->out++;
        const double *next = ++ln->sample;
        target[0] = frame[out * DK_WIDTH];
        for (int j = 1; j < outputs; j++) target[j * gap] = frame[(out + j) * DK_WIDTH];
        frame[SAMPLE_AFTER * DK_WIDTH] = ln->sample_limit - next > 1 ? next[1] : INFINITY;
    }
    return defined;
}

/* One step may hold so many samples that Ctrl-C has to be heard among them. */
DK_INLINE void count_samples(block *b, int round) {
    if (round % SAMPLES_PER_POLL) return;
    b->work += SAMPLES_PER_POLL * b->stride;
    dk_block_poll(b);
}

/* Whether the job's one patient, who is in the first lane, has `count` more samples within REACH. */
DK_INLINE bool lone_patient_has(const block *b, int count) {
    const lane *ln = b->lane;
    return b->alone && ln->sample_limit - ln->sample >= count && ln->sample[count - 1] <= AT(b, ln, REACH);
}

/* Copies all that `evaluate` reads from the first lane to the others. */
DK_INLINE void spread_lone_patient(const block *b, int m) {
    vec *f = (vec *)b->memory;
    const vec *end = b->model->method == DK_MATRIX ? matrix_rung(b, f, m, b->rungs[0]) : f + b->out;
    for (vec *slot = f; slot < end; slot++) *slot = splat(*(const double *)slot);
}

/* A lone patient lends its samples to the empty lanes, which take one each. Each lane's arithmetic is the
 * same, and so are the results. One that is not a number is left to `store_samples`, which reports it. */
DK_FN void take_lone_samples(block *b, int m) {
    lane *ln = b->lane;
    vec *f = (vec *)b->memory;
    spread_lone_patient(b, m);
    for (int round = 1; lone_patient_has(b, 1) && !b->abandoned; round++) {
        vec times = load_first(ln->sample, ln->sample_limit - ln->sample, INFINITY);
        lanes due = mask_bits(vle(times, f[REACH]) & vlt(times, splat(INFINITY)));
        f[DK_SLOT_ELAPSED] = elapsed_at(f, times);
        evaluate(b, b->model->observe, due, m);
        if (due & ~mask_bits(has_outputs(b, f))) break;

        int count = count_of(due);
        for (int j = 0; j < b->model->outputs; j++)
            store_first(ln->out + j * b->job->output_stride, count, f[b->out + j]);
        ln->out += count;
        ln->sample += count;
        count_samples(b, round);
    }
    f[SAMPLE] = splat(ln->sample < ln->sample_limit ? ln->sample[0] : INFINITY);
    f[SAMPLE_AFTER] = splat(ln->sample_limit - ln->sample > 1 ? ln->sample[1] : INFINITY);
}

/* Stores every sample within REACH, for lanes that samples_due has just returned. */
DK_INLINE void take_samples(block *b, lanes due, int m) {
    if (due && lone_patient_has(b, SAMPLES_TO_SPREAD)) {
        take_lone_samples(b, m);
        due = samples_due(b, due);
    }
    for (int round = 1; due && !b->abandoned; round++) {
        evaluate(b, b->model->observe, due, m);
        due = samples_due(b, store_samples(b, due));
        count_samples(b, round);
    }
}

#endif
