/* A job as a function from some inputs to its outputs, for prepared calls. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fractional/api.h"

#define CHUNK 16 /* members at a time: two of the widest vectors */

/* One caller's copy of the job, with rows for a chunk of members. */
typedef struct {
    fs_job job;
    fs_solver *solver;
    double *rows;
    double *out; /* of all the job's states, if there are derivatives */
    int32_t status[CHUNK];
    double failed_at[CHUNK];
} workspace;

static int64_t row_length(const fs_job *job) { return 2 * job->model.states + job->model.args + job->events; }

static void close_workspace(workspace *w) {
    if (!w) return;
    if (w->solver) fs_solver_close(w->solver);
    free(w->rows);
    free(w->out);
    free(w);
}

static workspace *open_workspace(const fs_function *function) {
    workspace *w = calloc(1, sizeof *w);
    if (!w) return NULL;
    fs_job *job = &w->job;
    *job = function->job;
    int64_t states = job->model.states;
    int64_t length = row_length(job);
    w->rows = malloc((size_t)(CHUNK * length) * sizeof(double));
    if (function->directions) w->out = malloc((size_t)(CHUNK * states * job->outputs) * sizeof(double));
    if (w->rows && (w->out || !function->directions)) {
        job->y = (fs_rows){w->rows, length};
        job->order = (fs_rows){w->rows + states, length};
        job->args = (fs_rows){w->rows + 2 * states, length};
        job->event_value = (fs_rows){w->rows + 2 * states + job->model.args, length};
        job->status = w->status;
        job->failed_at = w->failed_at;
        job->halt = 0;
        w->solver = fs_solver_open(job);
    }
    if (w->solver) return w;
    close_workspace(w);
    return NULL;
}

/* The method changes at order 1, and there is none beyond 0 and 2, so a stencil keeps to one side of each. */
static int stencil_for(double order) {
    double clearance = 2 * FS_ORDER_GAP;
    double above_edge = order > 1 ? order - 1 : order;
    if (above_edge < clearance) return FS_STENCIL_ABOVE;
    return 1 - above_edge < clearance ? FS_STENCIL_BELOW : FS_STENCIL_ABOUT;
}

/* The stencils' states are the job's last, and their kinds its last arguments. */
static void place_stencils(const fs_function *function, double *order, double *args) {
    const fs_model *model = &function->job.model;
    int64_t n = function->states;
    for (int64_t i = 0; i < n; i++) {
        int kind = stencil_for(order[i]);
        args[model->args - n + i] = kind;
        for (int point = 0; point < FS_STENCIL; point++) {
            int gaps = 2 * (kind - FS_STENCIL_ABOUT) + point - 1;
            order[model->states - (FS_STENCIL - point) * n + i] = order[i] + gaps * FS_ORDER_GAP;
        }
    }
}

static void fill_row(const fs_function *function, const double *x, double *row) {
    const fs_job *job = &function->job;
    memcpy(row, function->row, (size_t)row_length(job) * sizeof(double));
    for (int64_t k = 0; k < function->places; k++) row[function->place[k]] = x[function->input[k]];
    for (int64_t k = 0; k < function->inputs; k++)
        if (!isfinite(x[k])) row[0] = NAN; /* which the solver reports as bad input */
    if (function->by_order) place_stencils(function, row + job->model.states, row + 2 * job->model.states);
}

/* From one member's `out`, which has the states, then each direction's, and then any stencil's. */
static void unpack(const fs_function *function, const double *out, double *y, double *dy) {
    int64_t times = function->job.outputs;
    int64_t values = function->states * times;
    int64_t directions = function->directions;
    const double *stencil = out + (1 + directions) * values;
    memcpy(y, out, (size_t)values * sizeof(double));
    for (int64_t d = 0; d < directions; d++) {
        for (int64_t v = 0; v < values; v++) {
            double slope = out[(1 + d) * values + v];
            if (function->by_order && function->by_order[d * function->states + v / times])
                slope += stencil[v] + stencil[values + v] + stencil[2 * values + v];
            dy[v * directions + d] = slope;
        }
    }
}

int fs_function_entry(void *context, int64_t first, int64_t end, const double *x, double *y, double *dy,
                      int8_t *status, dk_poll poll) {
    fs_function *function = context;
    workspace *w = __atomic_exchange_n(&function->spare, NULL, __ATOMIC_ACQUIRE);
    if (!w && !(w = open_workspace(function))) return DK_OUT_OF_MEMORY;

    const fs_job *job = &w->job;
    int64_t values = function->states * job->outputs;
    int outcome = DK_OK;
    for (int64_t start = first; start < end && !outcome; start += CHUNK) {
        int64_t count = end - start < CHUNK ? end - start : CHUNK;
        for (int64_t k = 0; k < count; k++) {
            fill_row(function, x + (start + k) * function->inputs, w->rows + k * row_length(job));
            w->status[k] = DK_INTERRUPTED; /* as it stays for those whom the solver does not finish */
        }
        w->job.out = w->out ? w->out : y + start * values;
        fs_solver_advance(w->solver, 0, count, 0, poll);
        for (int64_t k = 0; k < count; k++) {
            int64_t member = start + k;
            status[member - first] = (int8_t)w->status[k];
            if (w->status[k] == DK_INTERRUPTED) outcome = DK_INTERRUPTED;
            if (w->out)
                unpack(function, w->out + k * job->model.states * job->outputs, y + member * values,
                       dy + member * values * function->directions);
        }
    }
    close_workspace(__atomic_exchange_n(&function->spare, w, __ATOMIC_ACQ_REL));
    return outcome;
}

void fs_function_close(fs_function *function) { close_workspace(function->spare); }
