/* The inner loops of statistics that NumPy cannot vectorise: regression trees, coordinate descent, areas
 * under ranked curves, and running summaries. Arrays are contiguous, with their last axis fastest.
 *
 * A `width` is that of the CPU's vectors. */
#ifndef DK_STATISTICS_API_H
#define DK_STATISTICS_API_H
#include <stdint.h>

#include "status.h"

enum { DK_LEAF = -1 };

/* A row goes to node `left` if its `feature` is at most `value`, and to `left + 1` otherwise. At a leaf,
 * `feature` is DK_LEAF and `value` is the prediction. */
typedef struct {
    int64_t count;
    int32_t *roots;   /* [tree] */
    int32_t *feature; /* [node] */
    double *value;
    int32_t *left;
} dk_trees;

typedef struct {
    int64_t rows, columns;
    const double *x; /* [row][column] */
} dk_table;

/* The features by rank. */
typedef struct {
    int64_t rows, features, most_bins;
    const uint16_t *codes;      /* [feature][row]: each value's bin */
    const int64_t *bins;        /* [feature]: how many there are */
    const double *least, *most; /* [feature][most_bins]: the values at a bin's ends */
} dk_binned;

/* `tried` features compete at each node. The sizes count distinct rows. */
typedef struct {
    int64_t tried, min_split, min_leaf;
} dk_tree_limits;

/* Below, `bags` is [tree][row]: how often the tree drew the row. */

/* Fill `trees` with one tree for each bag. Returns the number of nodes, or -1 if memory is short. */
int64_t dk_trees_grow(const dk_trees *trees, const dk_binned *binned, const double *y, const int64_t *bags,
                      const dk_tree_limits *limits, uint64_t seed);

/* Add each tree's predictions to `total`. With `bags`, only those for the rows that it did not draw. */
void dk_trees_add(const dk_trees *trees, const dk_table *table, const int64_t *bags, double *total);

/* Add to `rise`, [tree][feature], the rise in the out-of-bag mean squared error when a feature is shuffled.
 */
dk_status dk_trees_shuffle(const dk_trees *trees, const dk_table *table, const double *y, const int64_t *bags,
                           uint64_t seed, double *rise);

/* A quadratic approximation to a loss, plus lasso * |coef|_1 + ridge * |coef|^2 / 2. */
typedef struct {
    int64_t terms, rows, sweeps;
    double lasso, ridge;
    double tolerance;       /* a sweep that gains less is the last */
    const float *z;         /* [term][row] */
    const float *curvature; /* [row] */
    float *residual;        /* [row] */
    double *coef;           /* [term] */
    double *score;          /* [row]: moves with the coefficients and the intercept */
    double *scratch;        /* [2][term] */
    double shift;           /* set to the intercept's move */
    double first_gain;      /* set to the first sweep's largest gain */
} dk_descent;

void dk_descend(dk_descent *problem, int width);

/* What ends at a ranked entry: a run of tied risks, or that and a block of comparable entries too. */
enum { DK_TIE_ENDS = 1, DK_BLOCK_ENDS = 2 };

/* Entries in order of falling risk within each block. A part is a set of blocks that is scored as one. */
typedef struct {
    int64_t entries, parts;
    const uint32_t *patient, *part; /* [entry] */
    const uint8_t *outcome, *ends;  /* [entry] */
} dk_ranking;

/* Set `sums`, [2][part][resample], to the AUC and the AUPRC under `weights`, [patient][resample]. `totals`
 * has the same shape and `scratch` is [4][resample]. All three start at 0. */
void dk_ranked_areas(const dk_ranking *ranking, const double *weights, int64_t resamples, double *sums,
                     double *totals, double *scratch, int width);

/* The rows of an array of moments, [DK_MOMENTS][column]. Squares are those of the differences from the mean,
 * summed. NaN is left out. */
enum { DK_MOMENT_SIZE, DK_MOMENT_MEAN, DK_MOMENT_SQUARES, DK_MOMENT_LOW, DK_MOMENT_HIGH, DK_MOMENTS };

/* A double's octave is its sign and exponent, which lie above the bits of its fraction. Each column has
 * room for all 4096. A power of two would put all columns in one cache set. */
enum { DK_FRACTION_BITS = 52, DK_OCTAVES = 4176 };

/* Mark the octaves in use in `seen`, [column][DK_OCTAVES], and fill in the moments but for the squares. */
void dk_summary_survey(const dk_table *table, _Bool *seen, double *moments, int width);

/* Count each value in its bin, and sum the squares. `starts`, shaped as `seen`, has each octave's first bin,
 * and the `kept` leading bits of a fraction choose among its bins. */
void dk_summary_tally(const dk_table *table, const int32_t *starts, int kept, int64_t *bins, double *moments,
                      int width);

#endif
