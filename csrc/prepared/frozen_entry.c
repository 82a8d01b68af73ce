/* A frozen job as a callable's entry: turns members' rows into the engine's columns, and its results back. */
#include <math.h>

#include "prepared/places.h"
#include "prepared/scratch.h"

/* Inputs and results are rearranged a few units at a time: as many as fit the level 2 cache, but at
 * least those that keep the lanes full, unless that would take much memory. In doubles. */
#define CACHED_WORDS (1 << 15)
#define FEWEST_UNITS (2 * FULL_BLOCK)
#define MOST_WORDS (1 << 23)

/* The words that a unit needs besides its numbers: its original, its start and its status. */
#define WORDS_A_UNIT 3

typedef struct {
    const dk_frozen_member *member;
    const dk_job *job;
    int inputs;
    const double *x;
    double *y;
    double *dy;
} request;

/* Where a unit lies. These are counted up, as a division would cost as much as a small patient's set-up. */
typedef struct {
    int64_t member;
    int64_t part;
} unit;

static unit unit_at(const request *r, int64_t number) {
    int64_t parts = r->job->patients;
    return parts == 1 ? (unit){number, 0} : (unit){number / parts, number % parts};
}

static unit next_unit(const request *r, unit u) {
    return u.part + 1 < r->job->patients ? (unit){u.member, u.part + 1} : (unit){u.member + 1, 0};
}

static int64_t sample_count(const request *r, int64_t part) {
    piece samples = samples_of(r->job, part);
    return samples.end - samples.first;
}

static const double *inputs_of(const request *r, unit u) {
    return r->x + (r->member->own_inputs ? u.member * r->job->patients + u.part : u.member) * r->inputs;
}

static bool is_valid(const request *r, const double *inputs) {
    bool valid = true;
    for (int j = 0; j < r->inputs; j++) valid &= isfinite(inputs[j]) && inputs[j] >= r->member->lowest[j];
    return valid;
}

/* Moves a unit's results to their places. Each output's lie `stride` after the last; with NULL, all are NaN.
 */
static void deliver(const request *r, unit u, const double *results, int64_t stride) {
    const dk_frozen_member *member = r->member;
    piece samples = samples_of(r->job, u.part);
    int directions = r->dy ? r->inputs : 0;
    int64_t next_direction = member->outputs * stride;
    for (int64_t j = 0; j < member->outputs; j++) {
        int64_t first = (u.member * member->outputs + j) * member->samples;
        for (int64_t s = samples.first; s < samples.end; s++) {
            int64_t value = first + (member->place ? member->place[s] : s);
            double *slopes = directions ? r->dy + value * directions : NULL;
            if (!results) {
                r->y[value] = NAN;
                fill(slopes, directions, NAN);
                continue;
            }
            const double *result = results + j * stride + (s - samples.first);
            r->y[value] = *result;
            for (int d = 0; d < directions; d++) slopes[d] = result[(1 + d) * next_direction];
            for (int d = 0; member->per && d < directions; d++) slopes[d] /= member->per[d];
        }
    }
}

/* Solves `count` units from `first` on. Unless the results go straight to y, they have `samples` in all. */
static dk_status solve_units(const request *r, unit first, int64_t count, int64_t samples, int8_t *status,
                             dk_poll poll) {
    const dk_frozen_member *member = r->member;
    bool direct = !r->dy && !member->place;
    int64_t result_words = direct ? 0 : samples * member->frozen->outputs;
    scratch s;
    if (!open_scratch(&s, count * (r->inputs + WORDS_A_UNIT) + result_words)) return DK_OUT_OF_MEMORY;
    double *inputs = take_words(&s, count * r->inputs);
    int64_t *original = take_words(&s, count);
    int64_t *out_start = take_words(&s, count);
    dk_batch batch = {
        .original = original,
        .inputs = inputs,
        .input_stride = count,
        .out = direct ? r->y : take_words(&s, result_words),
        .out_start = out_start,
        .output_stride = direct ? member->samples : samples,
        .status = take_words(&s, count),
        .poll = poll,
    };

    int64_t packed = 0;
    unit u = first;
    for (int64_t k = 0; k < count; k++, u = next_unit(r, u)) {
        const double *own = inputs_of(r, u);
        status[k] = is_valid(r, own) ? DK_OK : DK_BAD_INPUT;
        if (status[k]) continue;
        int64_t copy = batch.count++;
        for (int j = 0; j < r->inputs; j++)
            inputs[j * count + copy] = member->unit ? own[j] / member->unit[j] : own[j];
        original[copy] = u.part;
        int64_t in_y = u.member * member->outputs * member->samples + samples_of(r->job, u.part).first;
        out_start[copy] = direct ? in_y : packed;
        packed += sample_count(r, u.part);
    }
    dk_status outcome = dk_frozen_work(member->frozen, &batch);

    u = first;
    for (int64_t k = 0, copy = 0; k < count && !is_given_up(outcome); k++, u = next_unit(r, u)) {
        if (status[k]) {
            deliver(r, u, NULL, 0);
            continue;
        }
        if (!direct) deliver(r, u, batch.out + out_start[copy], samples);
        status[k] = batch.status[copy++];
    }
    close_scratch(&s);
    return is_given_up(outcome) ? outcome : DK_OK;
}

static bool has_room(int64_t units, int64_t words) {
    bool ends_a_block = units % FULL_BLOCK == 0;
    return words < MOST_WORDS && (words < CACHED_WORDS || units < FEWEST_UNITS || !ends_a_block);
}

int dk_frozen_entry(void *context, int64_t first, int64_t end, const double *x, double *y, double *dy,
                    int8_t *status, dk_poll poll) {
    const dk_frozen_member *member = context;
    request r = {member, &member->frozen->run.job, member->frozen->inputs, x, y, dy};
    unit next = unit_at(&r, first);
    int64_t words_a_sample = dy || member->place ? member->frozen->outputs : 0;

    for (int64_t done = 0; done < end - first;) {
        unit start = next;
        int64_t count = 0;
        int64_t samples = 0;
        while (done + count < end - first && has_room(count, count * r.inputs + samples * words_a_sample)) {
            samples += sample_count(&r, next.part);
            next = next_unit(&r, next);
            count++;
        }
        dk_status outcome = solve_units(&r, start, count, samples, status + done, poll);
        if (outcome) return outcome;
        done += count;
    }
    return DK_OK;
}
