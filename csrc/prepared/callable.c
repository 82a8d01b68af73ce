/* Divides a call into pieces for its solver's entry. */
#include <math.h>
#include <signal.h>

#include "platform.h"
#include "prepared/sharing.h"

/* The most units in a piece. It is enough that few lanes stand empty at its end. */
#define LONGEST_PIECE 2048
#define POLL_SECONDS 0.02

/* A solver polls only in a long piece, so many short ones need this. */
static bool is_interrupted(dk_poll poll, double *polled) {
    double seconds = dk_seconds();
    if (!*polled) *polled = seconds;
    if (seconds - *polled < POLL_SECONDS) return false;
    *polled = seconds;
    return poll();
}

static dk_status solve_piece(const dk_callable *callable, const dk_call *call, piece units) {
    int8_t unwanted[LONGEST_PIECE];
    int8_t *status = call->status ? call->status + units.first : unwanted;
    dk_poll poll = call->poll ? call->poll : never_stop;
    int reason =
        callable->entry(callable->context, units.first, units.end, call->x, call->y, call->dy, status, poll);
    if (reason) return is_given_up((dk_status)reason) ? (dk_status)reason : DK_INTERRUPTED;
    for (int64_t k = 0; k < units.end - units.first; k++)
        if (status[k]) return (dk_status)status[k];
    return DK_OK;
}

dk_status dk_callable_work(const dk_callable *callable, dk_call *call) {
    int64_t units = call->count * callable->parts;
    dk_status outcome = DK_OK;
    double polled = 0;
    for (piece own = {0, 0}; take_piece(&call->sharing, units, LONGEST_PIECE, &own);) {
        bool interrupted = own.first && call->poll && is_interrupted(call->poll, &polled);
        outcome = outcome_of(outcome, interrupted ? DK_INTERRUPTED : solve_piece(callable, call, own));
        if (is_given_up(outcome)) {
            stop_sharing(&call->sharing, units);
            break;
        }
    }
    return outcome;
}

dk_status dk_callable_solve(const dk_callable *callable, int64_t count, const void *x, double *y, double *dy,
                            dk_poll poll) {
    dk_call call = {.count = count, .x = x, .y = y, .dy = dy, .poll = poll};
    if (count < callable->threaded_from) return dk_callable_work(callable, &call);
    return ask(&callable->python, DK_ASK_THREADS, (intptr_t)&call) ? call.outcome : DK_INTERRUPTED;
}

int64_t dk_callable_checked(const dk_callable *callable, const double *x, int64_t x_size, int64_t x_last,
                            double *y, int64_t y_size, int64_t y_last, double *dy, int64_t dy_size,
                            int64_t dy_last) {
    int64_t count = x_size == callable->inputs ? 1 : x_size / callable->inputs;
    bool fits = x_last == callable->x_last && x_size == count * callable->inputs;
    fits &= (y_last == callable->y_last || y_last == y_size) && y_size == count * callable->values;
    fits &= dy_last == callable->directions && dy_size == y_size * callable->directions;
    dk_status outcome =
        fits ? dk_callable_solve(callable, count, x, y, dy_size ? dy : NULL, NULL) : DK_WRONG_SHAPE;
    if (outcome != DK_WRONG_SHAPE && !is_given_up(outcome)) return outcome;
    /* If Python has taken a Ctrl-C that was meant for the caller's own loop, it is sent again. */
    const char *reason = outcome == DK_INTERRUPTED ? ask(&callable->python, DK_ASK_REASON, 0) : NULL;
    if (reason && !*reason) raise(SIGINT);
    fill(y, y_size, NAN);
    fill(dy, dy_size, NAN);
    return outcome == DK_OUT_OF_MEMORY ? DK_NO_MEMORY : outcome;
}
