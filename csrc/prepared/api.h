/* Runs that need no Python, in three layers. This file is also the cffi declaration.
 *
 *   dk_run       takes a job to its end, and sends each patient down whatever route they need
 *   dk_frozen    keeps a job, and runs any of its patients again with new numbers
 *   dk_callable  is any solver as a function from inputs to values, for users' own loops
 *
 * All are re-entrant. Python is asked only for what no patient has needed before, such as the stiff form of a
 * model, and its answer is kept. To ask is to take the interpreter's lock, so no caller may hold that while
 * it waits for another thread's run. */
#ifndef DK_PREPARED_API_H
#define DK_PREPARED_API_H
#include "engine/api.h"

/* The ways in which a patient has left the first route: some bits, and above them a count of the times that
 * they needed more room for doses in transit. */
enum {
    DK_DETOUR_GENERAL = 1,
    DK_DETOUR_STIFF = 2,
    DK_DETOUR_SLIDING = 4,
    DK_DETOUR_HELD = 8,
    DK_DETOUR_PULSES = 16,
    DK_DETOURS = 80 /* for five sizes of that room */
};

/* The states that can multiply, in some patients. See dosekit/_engine/growth.py. */
typedef struct {
    const int32_t *group;  /* as in a job */
    const int8_t *unusual; /* [state]: whether it multiplies only for a negative factor; NULL if none does */
} dk_groups;

/* The groups of those in whom just these factors are negative. */
typedef struct dk_signs {
    const int8_t *negative; /* [factor] */
    const dk_groups *groups;
    struct dk_signs *next;
} dk_signs;

/* The factors are the model's parameters, and then some differences of them. */
typedef struct {
    int32_t parameters;
    int32_t differences;
    dk_kernel subtract; /* from a job's `parameters` at `in`, the differences */
    int8_t *may_matter; /* [factor]: cleared once its sign is known not to */
    const dk_groups *usual;
    const double *faded; /* [state]: the size below which it loses its accuracy, unless it can multiply */
    dk_signs *known;
} dk_growth;

/* What Python may be asked. */
typedef enum {
    DK_ASK_FORM,   /* the dk_model for some detours */
    DK_ASK_GROWTH, /* the dk_growth */
    DK_ASK_SIGNS,  /* the dk_signs for the `negative` at an address */
    DK_ASK_OPTION, /* the dk_callable that has some number in a dk_choice */
    DK_ASK_REASON, /* the text of what the last question raised on this thread; empty for Ctrl-C */
    DK_ASK_THREADS /* to work on the dk_call at an address with some threads, and to give it back */
} dk_question;

/* The one to ask. An answer of NULL abandons the run. */
typedef struct {
    void *owner;
    void *(*ask)(void *owner, dk_question question, intptr_t argument);
} dk_python;

/* The compiled forms of one model and request. Each is NULL until a patient needs it. */
typedef struct {
    int32_t width;
    const dk_model *forms[DK_DETOURS];
    dk_growth *growth;
    dk_python python;
} dk_router;

/* How some threads divide the items of one piece of work. Start it with zeros, which is right for one. */
typedef struct {
    int32_t threads;
    int64_t next;
} dk_sharing;

typedef struct {
    dk_job job; /* its `next` and `share` are not read; its `poll` may be NULL */
    dk_router *router;
    dk_sharing sharing;
    const int8_t *signed_covariates; /* [covariate]: whether any of its values is negative; NULL if unknown */

    /* For patients who are suspended or resumed. Each may be NULL. */
    int8_t *detours;          /* [patient]: those so far, to which the run adds */
    const int8_t *multiplied; /* [patient][state]: the `unusual` of the last run */
    int8_t *multiplying;      /* the same of this run, which starts as zeros */
} dk_run;

/* Works on the run until no patient is left. A patient who fails has a status, and NaN for all results.
 *
 * Returns DK_OK if all that this thread took went well. Otherwise it is the status of the first that did not,
 * or why the run was given up. Those whom it took and did not finish have the status DK_INTERRUPTED. One with
 * DK_NEEDS_ROOM is to be run again, once `suspend` has the room that their DK_KEPT_COUNT asks for. */
dk_status dk_run_work(dk_run *run);

/* A job that neither resumes nor suspends. Its patients are the *originals*. It is never written to. */
typedef struct {
    dk_run run;
    int32_t inputs;       /* how many of the job's `varying`, from the first, each batch gives anew */
    int32_t scales;       /* how many the job has */
    int32_t outputs;      /* the request's, and then the same for each direction */
    int64_t most_samples; /* of any original */
} dk_frozen;

/* Some copies of the originals, with new numbers. Start it with zeros. */
typedef struct {
    int64_t count;
    const int64_t *original;  /* [count], in any order and with repeats; if NULL, copy k is of k % patients */
    const double *parameters; /* as in the job, with the model's own numbers last; if NULL, the job's */
    const double *inputs;     /* [input * input_stride + k]; if NULL, the originals' */
    int64_t input_stride;

    double *out;              /* sample s of output j goes to [out_start + j * output_stride + s] */
    const int64_t *out_start; /* [count], or else k * patient_stride */
    int64_t patient_stride;
    int64_t output_stride;
    double *exposure;  /* [count][window][DK_EXPOSURES], if the job has windows */
    int8_t *status;    /* [count]; may be NULL */
    double *failed_at; /* [count]; may be NULL */

    dk_poll poll; /* may be NULL */
    dk_sharing sharing;
} dk_batch;

/* As dk_run_work. A patient's result is the same to the last bit in any batch. */
dk_status dk_frozen_work(const dk_frozen *frozen, dk_batch *batch);

/* Fills in starts[count + 1], as the `out_start` for copies that lie one after another. Returns the last. */
int64_t dk_frozen_starts(const dk_frozen *frozen, const dk_batch *batch, int64_t *starts);

/* A call has `count` members, each with its own inputs and values. A member has one or more parts that can be
 * solved apart, such as the patients of a record table. Unit u is part u % parts of member u / parts.
 *
 * An entry solves the units from `first` up to `end`. x is [member][input] and y is [member][value], both
 * from member 0. dy is [member][value][direction], or NULL for an entry that gives no derivatives. It sets
 * the status of each unit, from status[0] for `first`, and gives NaN for one that fails. It returns 0 unless
 * it gave up, as when `poll`, which is never NULL, told it to. Any number of threads may be in it at once. */
typedef int (*dk_entry)(void *context, int64_t first, int64_t end, const double *x, double *y, double *dy,
                        int8_t *status, dk_poll poll);

typedef struct {
    dk_entry entry;
    void *context;
    int64_t parts;
    int64_t inputs; /* of one member, over all its parts */
    int64_t values; /* of one member */
    int64_t x_last; /* the length of the last axis of x */
    int64_t y_last;
    int64_t directions;    /* 0 if the entry gives no derivatives */
    int64_t threaded_from; /* the fewest members that are worth a second thread */
    dk_python python;      /* which starts the threads */
} dk_callable;

/* Start it with zeros. */
typedef struct {
    int64_t count;
    const double *x;
    double *y;
    double *dy;
    int8_t *status; /* [unit]; may be NULL */
    dk_poll poll;   /* may be NULL */
    dk_sharing sharing;
    dk_status outcome; /* with the answer to DK_ASK_THREADS */
} dk_call;

/* As dk_run_work. */
dk_status dk_callable_work(const dk_callable *callable, dk_call *call);

/* A whole call, on as many threads as it is worth. x holds doubles. */
dk_status dk_callable_solve(const dk_callable *callable, int64_t count, const void *x, double *y, double *dy,
                            dk_poll poll);

/* The same for arrays whose shapes are checked: of each, its size and the length of its last axis. Returns 0
 * or a status that users know, and NaN in all results unless the call was made in full. */
int64_t dk_callable_checked(const dk_callable *callable, const double *x, int64_t x_size, int64_t x_last,
                            double *y, int64_t y_size, int64_t y_last, double *dy, int64_t dy_size,
                            int64_t dy_last);

/* A handler for XLA's foreign function interface. Its one attribute is the address of a dk_callable, its
 * operand is x, and its results are y and, if the callable gives them, dy. */
void *dk_xla_handler(void *call_frame);

/* The context of dk_frozen_entry. A member's parts are the originals, and its values are [output][sample].
 * The frozen job's directions, if it has any, are its inputs. */
typedef struct {
    const dk_frozen *frozen;
    int64_t outputs;      /* in each direction */
    int64_t samples;      /* of all the originals */
    const int64_t *place; /* [sample]: where each goes among the member's; NULL if in order */
    int32_t own_inputs;   /* whether x is [member][part][input] */
    const double *lowest; /* [input]: anything below it, or not finite, is DK_BAD_INPUT */
    const double *unit;   /* [input]: how much of it is 1 to the job; NULL for ones */
    const double *per;    /* [input]: by how much of it the job's derivatives are; NULL for ones */
} dk_frozen_member;

int dk_frozen_entry(void *context, int64_t first, int64_t end, const double *x, double *y, double *dy,
                    int8_t *status, dk_poll poll);

/* The context of dk_choice_entry: callables of one part, among which each member's own inputs choose.
 *
 * Their values start with `hidden` that are not passed on. If the last of those is not at most `limit`, as
 * after a failure, the member is solved again by the option `fallback`. */
enum { DK_OPTIONS = 8 };
typedef struct {
    dk_kernel choose; /* from the inputs and then `numbers` at `in`, an option; if negative, DK_BAD_INPUT */
    int32_t width;
    int32_t number_count;
    const double *numbers;
    int64_t inputs;
    int64_t values; /* that are passed on */
    int64_t hidden;
    double limit;
    int32_t fallback;
    const dk_callable *options[DK_OPTIONS]; /* NULL until a member needs it */
    dk_python python;
} dk_choice;

int dk_choice_entry(void *context, int64_t first, int64_t end, const double *x, double *y, double *dy,
                    int8_t *status, dk_poll poll);

#endif
