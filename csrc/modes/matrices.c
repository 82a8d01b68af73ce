/* What Python needs of an information matrix. */
#include <stdlib.h>

#include "modes/api.h"
#include "modes/matrices.h"

void dk_modes_roots(double *information, int64_t count, int64_t size) {
    for (double *root = information; root < information + count * size * size; root += size * size) {
        factorise(size, root, root, LEAST_PIVOT);
        for (int64_t i = 0; i < size; i++) {
            root[i * size + i] = 1 / root[i * size + i];
            for (int64_t j = i + 1; j < size; j++) root[i * size + j] = 0;
        }
    }
}

dk_status dk_modes_invert(const dk_posterior *posterior, const double *information, int64_t count,
                          double least, double *covariance, double *log_determinant) {
    int64_t n = posterior->size, effects = posterior->effects;
    double *lower = malloc(sizeof(double) * (size_t)((n + effects) * n + 1));
    if (!lower) return DK_OUT_OF_MEMORY;
    double *rows = lower + n * n;
    for (int64_t k = 0; k < count; k++, covariance += effects * effects) {
        int definite = factorise(n, information + k * n * n, lower, least > 0 ? least : LEAST_PIVOT);
        log_determinant[k] = definite || least == 0 ? 0 : NAN;
        for (int64_t i = 0; i < n; i++) log_determinant[k] -= 2 * log(lower[i * n + i]);
        for (int64_t a = 0; a < effects; a++) {
            solve_lower(n, lower, posterior->factor + a * n, rows + a * n);
            for (int64_t b = 0; b <= a; b++) {
                covariance[a * effects + b] = covariance[b * effects + a] =
                    dot(n, rows + a * n, rows + b * n);
            }
        }
    }
    free(lower);
    return DK_OK;
}
