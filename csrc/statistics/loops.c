/* The choice of code for a vector width. The narrowest is compiled here. */
#include "statistics/loops.h"

static const dk_loops *loops_for(int width) {
    static const dk_loops narrowest = DK_LOOPS;
    switch (width) {
#if defined(__x86_64__)
        case 8: return &dk_loops_8;
        case 4: return &dk_loops_4;
#endif
        default: return &narrowest;
    }
}

void dk_descend(dk_descent *problem, int width) { loops_for(width)->descend(problem); }

void dk_ranked_areas(const dk_ranking *ranking, const double *weights, int64_t resamples, double *sums,
                     double *totals, double *scratch, int width) {
    loops_for(width)->ranked_areas(ranking, weights, resamples, sums, totals, scratch);
}

void dk_summary_survey(const dk_table *table, _Bool *seen, double *moments, int width) {
    loops_for(width)->survey(table, seen, moments);
}

void dk_summary_tally(const dk_table *table, const int32_t *starts, int kept, int64_t *bins, double *moments,
                      int width) {
    loops_for(width)->tally(table, starts, kept, bins, moments);
}
