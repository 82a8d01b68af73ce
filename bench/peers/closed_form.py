"""The oral two-compartment model as a sum of three exponentials, written in Numba for one patient."""

import math

import numba
import numpy as np


@numba.njit(fastmath=True, error_model="numpy")
def oral_two_compartments(x, dose_times, amount, times):
    """The concentration, for x = (KA, V2, Q, V3, CL). Each term is carried from one dose to the next."""
    ka, v2, q, v3, cl = x[0], x[1], x[2], x[3], x[4]
    k21 = q / v3
    total = (cl + q) / v2 + k21
    root = math.sqrt(total * total - 4 * k21 * cl / v2)
    alpha = (total + root) / 2
    beta = (total - root) / 2
    scale = amount * ka / v2
    fast_step = scale * (k21 - alpha) / ((ka - alpha) * (beta - alpha))
    slow_step = scale * (k21 - beta) / ((ka - beta) * (alpha - beta))

    out = np.empty(len(times))
    fast = slow = absorbing = last = 0.0
    given = 0
    for k, time in enumerate(times):
        while given < len(dose_times) and dose_times[given] < time:
            gap = dose_times[given] - last
            fast = fast * math.exp(-alpha * gap) + fast_step
            slow = slow * math.exp(-beta * gap) + slow_step
            absorbing = absorbing * math.exp(-ka * gap) - fast_step - slow_step
            last = dose_times[given]
            given += 1
        gap = time - last
        out[k] = (
            fast * math.exp(-alpha * gap) + slow * math.exp(-beta * gap) + absorbing * math.exp(-ka * gap)
        )
    return out
