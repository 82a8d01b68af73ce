/* Doses: lag, bioavailability, infusions, transit and additional doses, with their sensitivities. */
#ifndef DK_DOSES_H
#define DK_DOSES_H
#include "engine/events/agenda.h"

#define MODELLED_RATE (-1.0) /* NONMEM's codes for RATE */
#define MODELLED_DURATION (-2.0)

/* A factor on the tolerances in the search for a steady state, where a slow state magnifies the error. */
#define STEADY_TIGHTER 0.01

/* doses.c */
void dk_dose_give(block *b, lane *ln, const dose_order *order, double time);
void dk_dose_repeat(block *b, lane *ln, const dose_order *order, double first, double interval, double count);
void dk_dose_next(block *b, lane *ln);
void dk_dose_leftovers(block *b, lane *ln, const dose_order *order, double last, double interval);
void dk_dose_infuse(block *b, lane *ln, const dose_order *order, double until);
void dk_dose_follow_rates(block *b, lane *ln);
void dk_remember(block *b, lane *ln);

/* inflows.c */
void dk_inflows_update(block *b, lane *ln);
void dk_inflows_end(block *b, lane *ln, int state);

/* The first slot of one of a compartment's dose parts, or -1. */
static inline int dose_part(const block *b, int state, int part) {
    return b->model->dose_part_at[state * DK_DOSE_PARTS + part];
}

static inline int dose_slope_count(const dk_model *model) {
    return model->dose_slopes_at < 0 ? 0 : (1 + model->states) * DK_SLOPE_SLOTS;
}

static inline void set_open(block *b, lane *ln, int state, bool open) {
    int slot = dose_part(b, state, DK_OPEN);
    if (slot >= 0) AT(b, ln, slot) = open;
}

/* A row's dose. Its amount is NaN for a patient whom the row leaves out. */
static inline dose_order order_of(const block *b, const lane *ln, const double *row) {
    dose_order order = {row[DK_ROW_STATE], row[DK_ROW_AMOUNT], row[DK_ROW_RATE], row[DK_ROW_DURATION], 0, 0};
    if (!row[DK_ROW_SCALE]) return order;
    int64_t scale = (int64_t)row[DK_ROW_SCALE];
    if (scale > 0) {
        order.amount *= b->job->scales[(scale - 1) * b->job->patients + ln->patient];
    } else {
        int64_t parameter = -scale - 1;
        order.direction = b->model->direction_of[parameter];
        order.slope = order.amount;
        order.amount *= AT(b, ln, b->model->parameters_at + parameter);
    }
    return order;
}

/* Notes a jump. The solution starts quite differently after a dose and after an infusion's end, so each kind
 * remembers its own first step. */
static inline void note_jump(block *b, lane *ln, bool is_end) {
    bool was_end = AT(b, ln, AFTER_END) != 0;
    bool follows_dose = is_end && AT(b, ln, JUMPED);
    if (is_end != was_end && !follows_dose) {
        double other = AT(b, ln, OTHER_RESTART);
        AT(b, ln, OTHER_RESTART) = AT(b, ln, RESTART);
        AT(b, ln, RESTART) = other;
        AT(b, ln, AFTER_END) = is_end;
        if (is_end) AT(b, ln, STEP) = INFINITY; /* the infusion's own steps say nothing of what follows */
    }
    AT(b, ln, JUMPED) = 1;
}

/* Notes a dose, and that amounts of its size matter. */
static inline void note_amount(block *b, lane *ln, double amount) {
    note_jump(b, ln, false);
    if (!b->job->scale_atol || amount == 0) return;
    double size = smaller(fabs(amount), 1) * (ln->settling ? STEADY_TIGHTER : 1);
    if (size < AT(b, ln, ATOL) || AT(b, ln, PEAK) != NO_PEAK) {
        AT(b, ln, ATOL) = size;
        AT(b, ln, PEAK) = NO_PEAK;
    }
}

/* Most doses are boluses that the model does not modify. */
static inline bool is_plain(const block *b, const dose_order *order) {
    return order->rate == 0 && order->duration == 0 && !order->direction &&
           b->model->plain[(int)order->state];
}

/* Gives such a dose, and returns whether it was one. */
static inline bool give_plainly(block *b, lane *ln, const dose_order *order, double time) {
    if (!is_plain(b, order)) return false;
    AT(b, ln, DK_SLOT_DOSE_TIME) = time;
    AT(b, ln, DK_SLOT_DOSE) = order->amount;
    AT(b, ln, b->model->state_at + (int)order->state) += order->amount;
    note_amount(b, ln, order->amount);
    return true;
}

#endif
