"""Problems with known answers, and slow and obvious solvers to compare with."""

import numpy as np
from pymittagleffler import mittag_leffler
from scipy.optimize import fsolve
from scipy.special import gamma

UNIFORM = ["trapezoid", "pece", "gl", "gl-explicit", "l1"]


def decay(t, y, rate):
    return -rate * y


def relaxation(t, order, rate=1.0, beta=1.0):
    """t^(beta - 1) E(-rate t^order): the answer to y0 = 1 for beta 1, and to a slope of 1 for beta 2."""
    t = np.maximum(np.asarray(t, dtype=float), 0)
    return t ** (beta - 1) * mittag_leffler(-rate * t**order, order, beta).real


def step_response(t, order, rate=1.0):
    """Of D^order y = u - rate y, to u = 1 from time 0."""
    return relaxation(t, order, rate, 1 + order)


def linear_system(t, order, matrix, y0):
    rates, vectors = np.linalg.eig(matrix)
    factors = np.array([mittag_leffler(complex(rate) * np.asarray(t) ** order, order, 1.0) for rate in rates])
    return (vectors @ (np.linalg.solve(vectors, y0)[:, None] * factors.reshape(len(rates), -1))).real


def diethelm(order):
    """The nonlinear problem of Diethelm, Ford and Freed. From y(0) = 0 it reaches y(1) = 0.25."""
    first, second = 40320 / gamma(9 - order), 3 * gamma(5 + order / 2) / gamma(5 - order / 2)
    third = 2.25 * gamma(order + 1)

    def f(t, y):
        cube = (1.5 * t ** (order / 2) - t**4) ** 3
        return first * t ** (8 - order) - second * t ** (4 - order / 2) + third + cube - np.abs(y) ** 1.5

    return f


def diethelm_solution(t, order):
    return t**8 - 3 * t ** (4 + order / 2) + 2.25 * t**order


def grunwald_weights(power, count):
    """The coefficients of (1 - z)^power."""
    return np.cumprod([1, *(1 - (power + 1) / np.arange(1, count))])


def direct_sum(method, f, y0, order, step, steps, slope=0.0):
    """The textbook form of each method, summing over the whole history at each step. Gives (state, time)."""
    t, lag = step * np.arange(steps + 1), np.arange(steps + 2.0)
    y, rhs = np.zeros((2, steps + 1, len(y0)))
    y[0], rhs[0] = y0, f(0.0, np.array(y0))
    base = y0 + np.outer(t, slope * np.ones(len(y0)))
    power, grunwald, top = step**order, grunwald_weights(order, steps + 1), np.ceil(order)
    for n in range(1, steps + 1):
        if method in ("trapezoid", "pece"):
            weight = power / gamma(order + 2)
            first = (n - 1) ** (order + 1) - (n - 1 - order) * n**order
            known = base[n] + weight * (
                first * rhs[0] + np.diff(lag ** (order + 1), 2)[: n - 1][::-1] @ rhs[1:n]
            )
        elif method == "l1":
            weight = power * gamma(top + 1 - order)
            past = np.diff([y[0] - step * slope, *y[:n]], 2, axis=0) if order > 1 else np.diff(y[:n], axis=0)
            carried = (y[n - 1] - y[n - 2] if n > 1 else step * slope) if order > 1 else 0
            known = y[n - 1] + carried - np.diff(lag ** (top - order))[1:n][::-1] @ past
        else:
            weight, known = power, base[n] - grunwald[n:0:-1] @ (y[:n] - base[:n])
        if method == "pece":
            guess = base[n] + power / gamma(order + 1) * np.diff(lag**order)[:n][::-1] @ rhs[:n]
            y[n] = known + weight * np.array(f(t[n], guess))
        elif method == "gl-explicit":
            y[n] = known + weight * rhs[n - 1]
        else:
            y[n] = fsolve(_residual, y[n - 1], (f, t[n], known, weight), xtol=1e-14, full_output=True)[0]
        rhs[n] = f(t[n], y[n])
    return y.T


def _residual(y, f, t, known, weight):
    return y - known - weight * np.array(f(t, y))


def predator_prey(t, y):
    return [y[0] * (1 - 0.5 * y[0] - y[1]) + 0.1 * np.cos(t), y[1] * (y[0] - 1)]


def backward_rectangles(root, y0, order, *, end, points, steps=2400):
    """One state at `points` even times, by a direct sum in which f holds its value at each step's end.

    `root(t, known, weight)` solves y = known + weight f(t, y), so it settles each jump and pole.
    The error goes as the step, and extrapolation from two lengths of step removes that.
    """

    def run(steps):
        step = end / steps
        weights = np.diff(np.arange(steps + 1.0) ** order)[::-1] * step**order / gamma(order + 1)
        weights = np.ascontiguousarray(weights)
        f = np.zeros(steps)
        y = np.zeros(steps)
        for n in range(steps):
            known = y0 + weights[steps - 1 - n : -1] @ f[:n]
            y[n] = root((n + 1) * step, known, weights[-1])
            f[n] = (y[n] - known) / weights[-1]
        return y[steps // points - 1 :: steps // points]

    return np.linspace(0, end, points + 1)[1:], 2 * run(2 * steps) - run(steps)


def saturable_root(vmax, km):
    """That `root` for f = -vmax y / (km + y): the one above the pole."""

    def root(t, known, weight):
        b = known - km - weight * vmax
        spread = np.sqrt(b * b + 4 * km * known)
        return (b + spread) / 2 if b > 0 else 2 * km * known / (spread - b)

    return root
