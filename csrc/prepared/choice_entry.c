/* An entry that sorts members by their inputs, and has each kind solved by a callable of its own. */
#include <math.h>
#include <string.h>

#include "platform.h"
#include "prepared/scratch.h"
#include "prepared/sharing.h"

#define NO_OPTION (-1)
/* The members that are sorted at a time. Their results are held twice, so these are not many. */
#define SORTED_AT_ONCE (4 * FULL_BLOCK)

/* Some members, with all arrays from the first of them. */
typedef struct {
    dk_choice *choice;
    int64_t count;
    int64_t directions;
    const double *x;
    double *y;
    double *dy;
    int8_t *status;
    dk_poll poll;
    int8_t option[SORTED_AT_ONCE];
} members;

static bool choose_options(members *m) {
    const dk_choice *choice = m->choice;
    int width = choice->width;
    int64_t slots = choice->inputs + choice->number_count;
    scratch s;
    if (!open_scratch(&s, (slots + 1) * width + DK_CACHE_LINE / sizeof(double))) return false;
    double *pack = (double *)(s.next + (-(uintptr_t)s.next & (DK_CACHE_LINE - 1)));
    double *chosen = pack + slots * width;
    for (int j = 0; j < choice->number_count; j++)
        fill(pack + (choice->inputs + j) * width, width, choice->numbers[j]);
    for (int64_t first = 0; first < m->count; first += width) {
        for (int lane = 0; lane < width; lane++) {
            const double *inputs = m->x + fewer(first + lane, m->count - 1) * choice->inputs;
            for (int64_t j = 0; j < choice->inputs; j++) pack[j * width + lane] = inputs[j];
        }
        choice->choose(pack, pack, chosen, 1, 0);
        for (int lane = 0; lane < fewer(width, m->count - first); lane++)
            m->option[first + lane] = chosen[lane] >= 0 ? (int8_t)chosen[lane] : NO_OPTION;
    }
    close_scratch(&s);
    return true;
}

static const dk_callable *callable_of(dk_choice *choice, int option) {
    const dk_callable *callable = __atomic_load_n(&choice->options[option], __ATOMIC_ACQUIRE);
    if (!callable && (callable = ask(&choice->python, DK_ASK_OPTION, option)))
        __atomic_store_n(&choice->options[option], callable, __ATOMIC_RELEASE);
    return callable;
}

/* Solves those who have this option. Any who pass the limit are left with the fallback. */
static int solve_option(members *m, int option) {
    const dk_choice *choice = m->choice;
    int64_t count = 0;
    for (int64_t k = 0; k < m->count; k++) count += m->option[k] == option;
    if (!count) return DK_OK;
    const dk_callable *callable = callable_of(m->choice, option);
    if (!callable) return DK_INTERRUPTED;

    int64_t inputs = choice->inputs;
    int64_t all_values = choice->hidden + choice->values;
    scratch s;
    if (!open_scratch(&s, count * (inputs + all_values * (1 + m->directions) + 1))) return DK_OUT_OF_MEMORY;
    double *x = take_words(&s, count * inputs);
    double *y = take_words(&s, count * all_values);
    double *dy = m->dy ? take_words(&s, count * all_values * m->directions) : NULL;
    int8_t *status = take_words(&s, count);
    for (int64_t k = 0, own = 0; k < m->count; k++)
        if (m->option[k] == option)
            memcpy(x + own++ * inputs, m->x + k * inputs, (size_t)inputs * sizeof(double));
    int reason = callable->entry(callable->context, 0, count, x, y, dy, status, m->poll);

    size_t bytes = (size_t)choice->values * sizeof(double);
    for (int64_t k = 0, own = 0; k < m->count && !reason; k++) {
        if (m->option[k] != option) continue;
        int64_t first = own * all_values + choice->hidden;
        m->status[k] = status[own++];
        memcpy(m->y + k * choice->values, y + first, bytes);
        if (dy)
            memcpy(m->dy + k * choice->values * m->directions, dy + first * m->directions,
                   bytes * (size_t)m->directions);
        if (!(y[first - 1] <= choice->limit)) m->option[k] = (int8_t)choice->fallback;
    }
    close_scratch(&s);
    return reason;
}

static int solve_members(members *m) {
    const dk_choice *choice = m->choice;
    if (!choose_options(m)) return DK_OUT_OF_MEMORY;
    for (int64_t k = 0; k < m->count; k++) {
        if (m->option[k] != NO_OPTION) continue;
        m->status[k] = DK_BAD_INPUT;
        fill(m->y + k * choice->values, choice->values, NAN);
        if (m->dy) fill(m->dy + k * choice->values * m->directions, choice->values * m->directions, NAN);
    }
    int reason = DK_OK;
    for (int option = 0; option < DK_OPTIONS && !reason; option++)
        if (option != choice->fallback) reason = solve_option(m, option);
    return reason ? reason : solve_option(m, choice->fallback);
}

int dk_choice_entry(void *context, int64_t first, int64_t end, const double *x, double *y, double *dy,
                    int8_t *status, dk_poll poll) {
    dk_choice *choice = context;
    members m;
    m.choice = choice;
    m.directions = dy ? choice->inputs : 0;
    m.poll = poll;
    int reason = DK_OK;
    for (int64_t next = first; next < end && !reason; next += SORTED_AT_ONCE) {
        m.count = fewer(SORTED_AT_ONCE, end - next);
        m.x = x + next * choice->inputs;
        m.y = y + next * choice->values;
        m.dy = dy ? dy + next * choice->values * m.directions : NULL;
        m.status = status + (next - first);
        reason = solve_members(&m);
    }
    return reason;
}
