"""A prepared call inside `@njit` functions."""

import gc
import subprocess
import sys

import numba
import numpy as np
import pytest

import pkpd
from tests.dosekit import prepared_models as given
from tests.dosekit.prepared_models import FAILING, STIFF, TIMES, X, members


@numba.njit
def call(solve, x, out):
    return solve(x, out)


def test_it_fills_out_and_returns_a_status():
    solve = given.prepared(workers=2).numba
    x = members(3000)
    x[5] = STIFF
    out = np.zeros((3000, len(TIMES)))
    assert call(solve, x, out) == 0
    assert out.tolist() == given.simulated(x).tolist()
    assert call(solve, FAILING[None], out[:1]) not in (0, pkpd.Status.WRONG_SHAPE)
    assert np.isnan(out[0]).all()
    for wrong_x, wrong_out in ((x[:2], out[:3]), (np.ones((3, 2)), out[:2]), (x[:2], np.zeros((5, 2)))):
        assert call(solve, wrong_x, wrong_out) == solve(wrong_x, wrong_out) == pkpd.Status.WRONG_SHAPE
        assert np.isnan(wrong_out).all()


def test_a_global_outlives_its_prepared_call():
    fast = given.prepared()
    expected = fast.with_jacobian(X)
    solve = fast.numba_with_jacobian

    @numba.njit
    def both(x):
        y = np.empty(5)
        dy = np.empty((5, 3))
        return solve(x, y, dy), y, dy

    both(X)
    solve = fast = None
    gc.collect()
    status, y, dy = both(X)
    assert (status, y.tolist(), dy.tolist()) == (0, *(part.tolist() for part in expected))


@pytest.mark.slow
def test_other_arrays_are_converted_or_refused():
    fast = given.prepared()
    out = np.zeros(10, np.float32)
    assert call(fast.numba, np.array([1, 0, 70, 0, 0])[::2], out[::2]) == 0
    assert out[::2].tolist() == fast([1, 70, 0]).astype(np.float32).tolist()
    out.flags.writeable = False
    with pytest.raises(numba.TypingError, match="out is read-only"):
        call(fast.numba, X, out)


SCRIPT = """
import sys
import numba, numpy as np
from dosekit import ode

fast = ode.prepare(lambda t, y, k: -k * y / (1 + y), (0, 9), [float(sys.argv[1])], [1, 9])
solve = fast.numba

@numba.njit(cache=True)
def cached(solve, x, out):
    return solve(x, out)

@numba.njit(parallel=True)
def each(x, out):
    failures = 0
    for k in numba.prange(len(x)):
        failures += solve(x[k], out[k]) != 0
    return failures

x = np.geomspace(0.1, 1e7, 40)[:, None]
out = np.empty((40, 1, 2))
if sys.argv[1] == "1":
    assert each(x, out) == 0 and (out == fast(x)).all()
assert cached(solve, x, out) == 0 and (out == fast(x)).all()
print(len(cached.stats.cache_hits))
"""


@pytest.mark.slow
@pytest.mark.subprocess
def test_prange_reroutes_and_a_cached_function_takes_another_model(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = tmp_path / "script.py"
    script.write_text(SCRIPT, encoding="utf-8")
    for hits, start in enumerate("12"):
        done = subprocess.run([sys.executable, script, start], capture_output=True, text=True, timeout=300)
        assert done.stdout.split() == [str(hits)], done.stderr
