/* Measurements whose slope jumps within a stencil, as when a lag crosses the time of a sample.
 *
 * Differences across a jump mean nothing. Such a measurement is mostly taken as it is at the centre. But
 * where the jump makes a valley, the mode may lie in it, and stay there as the parameters change. So that
 * corner is rounded over one spacing each way: the slope and the information pass linearly from one side's to
 * the other's. The mode then has one place, and the objective moves without a jump from one side to the
 * other. */
#include "population/sums.h"

/* Across a smooth stencil, a slope changes by a few times the spacing. By this many, it may have jumped. */
#define ABRUPT 10.0
/* A slope below this, in residual SDs for each prior SD, is rounding. */
#define LEAST_SHIFT 1e-6
/* A valley is rounded if that takes this many times the measurement's own curvature. */
#define SHARP 100.0

/* By how much the shift jumps along effect k, for each spacing; or 0 if it is smooth. */
static double jump_along(const dk_population *p, const sums *s, int k) {
    int m = p->directions;
    double centre = s->shift[k];
    double ahead = s->shift[(1 + k) * m + k];
    double behind = s->shift[(1 + p->effects + k) * m + k];
    double change = fabs(ahead - behind);
    bool is_large =
        change > ABRUPT * p->spacing * fmax(fabs(ahead), fabs(behind)) + LEAST_SHIFT / p->reach[k];
    bool is_on_one_side = fabs(ahead + behind - 2 * centre) > change / 2;
    return is_large && is_on_one_side ? change * s->spacings[k] : 0;
}

/* Whether the residual itself jumps along effect k: by far more than its slopes explain. */
static bool has_cliff(const dk_population *p, const sums *s, int k) {
    int m = p->directions;
    int ahead = 1 + k;
    int behind = 1 + p->effects + k;
    double slopes = fabs(loss_slope(s, m, ahead, k)) + fabs(loss_slope(s, m, behind, k));
    double change = dk_loss(&s->terms[ahead]) - dk_loss(&s->terms[behind]);
    return fabs(change) > ABRUPT * slopes * s->spacings[k] + p->noise;
}

/* Adds the measurement as it is at a point, times a `weight`, with its information for its curvature. */
static void add_side(const dk_population *p, sums *s, int point, double weight, expansion e) {
    int n = p->effects;
    int m = p->directions;
    for (int x = 0; x < m; x++) {
        s->broken.gradient[x] += weight * loss_slope(s, m, point, x);
        for (int y = 0; y < m; y++) {
            double entry = weight * information_entry(s, m, point, x, y);
            if (y <= x) e.information[x * m + y] += entry;
            if (y < n) s->broken.curvature[x * n + y] += entry;
            if (x < n && y < n && p->approximation == DK_LAPLACE) s->broken.hessian[x * n + y] += entry;
        }
    }
}

/* Rounds a valley that the stencil crosses along effect k. Returns whether there is one. */
static bool add_valley(const dk_population *p, sums *s, int k, expansion e) {
    int n = p->effects;
    int m = p->directions;
    int ahead = 1 + k;
    int behind = 1 + n + k;
    double h = s->spacings[k];
    double jump = loss_slope(s, m, ahead, k) - loss_slope(s, m, behind, k);
    double curvature = information_entry(s, m, ahead, k, k) + information_entry(s, m, behind, k, k);
    if (!(jump > SHARP * h * curvature)) return false;

    /* The corner is where the two sides' tangents meet. */
    double rise = dk_loss(&s->terms[ahead]) - dk_loss(&s->terms[behind]);
    double corner = (h * (loss_slope(s, m, ahead, k) + loss_slope(s, m, behind, k)) - rise) / jump;
    double share_ahead = fmin(1, fmax(0, 0.5 - corner / (2 * h)));
    add_side(p, s, ahead, share_ahead, e);
    add_side(p, s, behind, 1 - share_ahead, e);
    s->losses.sum += jump * h * pow(fmin(share_ahead, 1 - share_ahead), 2);

    for (int x = 0; x < m; x++) {
        /* The slopes jump at right angles to the valley, which shows how fast each direction crosses it. */
        double crossing = (loss_slope(s, m, ahead, x) - loss_slope(s, m, behind, x)) / (jump * 2 * h);
        for (int i = 0; i < n; i++) {
            s->broken.curvature[x * n + i] +=
                crossing * (loss_slope(s, m, ahead, i) - loss_slope(s, m, behind, i));
            for (int j = 0; j < n; j++) {
                double change = information_entry(s, m, ahead, i, j) - information_entry(s, m, behind, i, j);
                s->broken.slopes[(x * n + i) * n + j] += crossing * change;
            }
        }
    }
    e.head[DK_EXPANSION_VALLEY] = 1 + k;
    return true;
}

bool dk_add_if_broken(const dk_population *p, sums *s, bool is_cut, expansion e) {
    int steepest = -1;
    double largest = 0;
    for (int k = 0; k < p->effects && !is_cut; k++) {
        is_cut = has_cliff(p, s, k);
        double jump = jump_along(p, s, k);
        if (jump > largest) {
            largest = jump;
            steepest = k;
        }
    }
    if (!is_cut && steepest < 0) return false;
    if (is_cut || !add_valley(p, s, steepest, e)) add_side(p, s, 0, 1, e);
    return true;
}
