/* The likelihood of a study's measurements, given what the engine sampled at them.
 *
 * term.h has the one definition of a measurement's share, for C. This header is what Python sees of it. */
#ifndef DK_LIKELIHOOD_API_H
#define DK_LIKELIHOOD_API_H
#include <stdint.h>

/* As `EndpointFamily` in pkpd/_model/endpoints.py. */
typedef enum { DK_NORMAL, DK_OWN_LIKELIHOOD, DK_CATEGORICAL, DK_COUNT, DK_EVENT } dk_family;

/* The scale on which a normal error is added. */
typedef enum { DK_AS_MEASURED, DK_LOG_SCALE, DK_BOX_COX, DK_YEO_JOHNSON, DK_LOGIT, DK_PROBIT } dk_scale;

/* What the model may say of an output. A transformation has one or two shapes: its lambda, or its ends. */
typedef enum {
    DK_PART_PREDICTION,
    DK_PART_PROPORTIONAL,
    DK_PART_ADDITIVE, /* or the SD of the logarithm */
    DK_PART_VARIANCE,
    DK_PART_LLOQ,
    DK_PART_SHAPE,
    DK_PART_SECOND_SHAPE,
    DK_PART_FAMILY,
    DK_PART_LOG_LIKELIHOOD,
    DK_PART_COUNT_MEAN,
    DK_PART_DISPERSION,
    DK_PART_HAZARD,
    DK_PART_CUMULATIVE_HAZARD,
    DK_PARTS
} dk_part;

/* The value of a row of events. It covers the time since the output's previous row. */
typedef enum { DK_NO_EVENT, DK_EVENT_AT_END, DK_EVENT_WITHIN } dk_event_code;

/* How one output is observed. */
typedef struct {
    int64_t slot[DK_PARTS];    /* each part's place among the sampled quantities, or -1 for a constant */
    double constant[DK_PARTS]; /* 0 for a part that the model lacks, or -infinity for the LLOQ */
    int64_t scale;
    int64_t first_category, categories; /* the slots of their probabilities */
} dk_endpoint;

/* One measurement. */
typedef struct {
    double value;         /* the limit, if it is censored; NaN stands for the model's LLOQ */
    double other_limit;   /* the far end of a censored interval, or NaN */
    double zero;          /* a measured 0 keeps the proportional SD of this value */
    double log_factorial; /* of a count */
    int32_t output;
    int32_t side;     /* 1 below the limit, -1 above it, or else 0 */
    int32_t category; /* the slot of its value's probability, or -1 */
    int32_t previous; /* for events, how many rows back the output's last one is, or 0 */
} dk_measurement;

/* The measurements of some patients, one patient after another. */
typedef struct {
    const dk_endpoint *endpoints; /* by output */
    const dk_measurement *rows;
    const int64_t *start; /* where each patient's rows start, and then the end */
} dk_observations;

/* Values from the engine. A run's measurements are consecutive samples. */
typedef struct {
    const double *at;   /* the first quantity at the first sample */
    int64_t sample;     /* the stride to the next sample, */
    int64_t quantity;   /* to the next quantity, */
    int64_t direction;  /* and from a value to its first derivative, and on to the next */
    int64_t directions; /* 0 if there are no derivatives */
} dk_sampled;

/* -2 ln p(measurements) for each run, of which `patients` names the patient. Their samples follow one
 * another. As in NONMEM there is no ln 2 pi. It is infinite where a measurement is impossible or the model
 * undefined.
 */
void dk_deviances(const dk_observations *observed, const dk_sampled *sampled, const int64_t *patients,
                  int64_t runs, double *out);

/* What `dk_describe` writes for each measurement. */
typedef enum {
    DK_ROW_VALUE, /* or its limit */
    DK_ROW_SIDE,
    DK_ROW_PREDICTION,
    DK_ROW_RESIDUAL, /* in SDs, or Pearson's for a count; NaN if there is none */
    DK_ROW_FAMILY,
    DK_ROW_SD,     /* on the error's own scale */
    DK_ROW_PER_SD, /* by how many SDs the mean on that scale moves with the prediction */
    DK_ROW_DEVIANCE,
    DK_ROW_FIELDS
} dk_row_field;

/* Writes `out` as (field, row), from a sample at each of the first `rows` measurements. */
void dk_describe(const dk_observations *observed, const dk_sampled *sampled, int64_t rows, double *out);

/* The count at each probability of a negative binomial distribution, which is Poisson at a dispersion of 0.
 */
void dk_count_quantiles(const double *mean, const double *dispersion, const double *probability,
                        int64_t count, double *out);

/* The six fields of `dk_normal_term` as (field, count), for residuals between limits. */
void dk_censored_fill(const double *lower, const double *upper, int64_t count, double *out);

#endif
