/* The two passes of a running summary over a block of columns. `x == x` is false for NaN. */
#ifndef DK_SUMMARY_H
#define DK_SUMMARY_H
#include <string.h>

#include "simd.h"
#include "statistics/api.h"

#define SIGN_BIT (UINT64_C(1) << 63)

/* A double's bits, changed so that they sort as the number does. */
static inline uint64_t sorting_key(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits ^ (-(bits >> 63) | SIGN_BIT); /* all bits flip if it is negative, and else only the sign */
}

/* Its place among the octaves of all columns. */
static inline int64_t octave_of(int64_t column, uint64_t key) {
    return column * DK_OCTAVES + (int64_t)(key >> DK_FRACTION_BITS);
}

typedef double loose_vec __attribute__((vector_size(8 * DK_WIDTH), aligned(8), may_alias));

/* The row of `moments` for the mean holds the total. */
DK_INLINE void add_to_moments(const double *x, int64_t columns, double *moments) {
    double *size = moments + DK_MOMENT_SIZE * columns;
    double *total = moments + DK_MOMENT_MEAN * columns;
    double *low = moments + DK_MOMENT_LOW * columns;
    double *high = moments + DK_MOMENT_HIGH * columns;
    int64_t j = 0;
    for (; j + DK_WIDTH <= columns; j += DK_WIDTH) {
        vec values = *(const loose_vec *)(x + j);
        *(loose_vec *)(size + j) += choose(is_number(values), splat(1), splat(0));
        *(loose_vec *)(total + j) += choose(is_number(values), values, splat(0));
        *(loose_vec *)(low + j) = vmin(values, *(loose_vec *)(low + j));
        *(loose_vec *)(high + j) = vmax(values, *(loose_vec *)(high + j));
    }
    for (; j < columns; j++) {
        if (x[j] != x[j]) continue;
        size[j] += 1;
        total[j] += x[j];
        low[j] = x[j] < low[j] ? x[j] : low[j];
        high[j] = x[j] > high[j] ? x[j] : high[j];
    }
}

DK_FN void survey(const dk_table *table, _Bool *seen, double *moments) {
    int64_t columns = table->columns;
    for (int64_t j = 0; j < columns; j++) {
        moments[DK_MOMENT_LOW * columns + j] = INFINITY;
        moments[DK_MOMENT_HIGH * columns + j] = -INFINITY;
    }
    for (int64_t i = 0; i < table->rows; i++) {
        const double *x = table->x + i * columns;
        add_to_moments(x, columns, moments);
        for (int64_t j = 0; j < columns; j++)
            if (x[j] == x[j]) seen[octave_of(j, sorting_key(x[j]))] = 1;
    }
    for (int64_t j = 0; j < columns; j++)
        moments[DK_MOMENT_MEAN * columns + j] /= fmax(moments[DK_MOMENT_SIZE * columns + j], 1);
}

DK_FN void tally(const dk_table *table, const int32_t *starts, int kept, int64_t *bins, double *moments) {
    int64_t columns = table->columns;
    const double *mean = moments + DK_MOMENT_MEAN * columns;
    double *squares = moments + DK_MOMENT_SQUARES * columns;
    int dropped = DK_FRACTION_BITS - kept;
    uint64_t last_bin = (UINT64_C(1) << kept) - 1;
    for (int64_t i = 0, rows = table->rows; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) {
            double x = table->x[i * columns + j];
            if (x != x) continue;
            uint64_t key = sorting_key(x);
            bins[starts[octave_of(j, key)] + (int64_t)(key >> dropped & last_bin)]++;
            squares[j] += (x - mean[j]) * (x - mean[j]);
        }
}

#endif
