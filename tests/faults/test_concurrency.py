import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fracsim
from dosekit import ode
from dosekit._runtime.lazy import cached_property
from tests.faults.calls import CALLS, everything, patients


@pytest.mark.parametrize("name", CALLS)
def test_read_only_arrays_are_taken_and_writable_ones_are_left_alone(name):
    writable, frozen = patients(50), patients(50)
    frozen.flags.writeable = False
    np.testing.assert_array_equal(CALLS[name](frozen), CALLS[name](writable))
    np.testing.assert_array_equal(writable, frozen)


@pytest.mark.parametrize("name", CALLS)
def test_strided_and_single_precision_arrays_are_read_as_their_values(name):
    awkward = patients(100).astype(">f4")[::-2]
    np.testing.assert_array_equal(CALLS[name](awkward), CALLS[name](np.array(awkward.tolist())))


def test_threads_that_call_at_once_get_what_each_would_alone():
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: everything(seed, workers=2), range(4)))
    np.testing.assert_equal(together, [everything(seed, workers=1) for seed in range(4)])


def test_threads_compile_new_models_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("DOSEKIT_CACHE", str(tmp_path))
    barrier = threading.Barrier(6)

    def decay(k):
        def f(t, y):
            return [-y[i] * np.cbrt(8 + 0 * y[i]) for i in range(1 + k % 2)]

        barrier.wait()
        y0 = np.ones(1 + k % 2)
        return (ode.solve(f, (0, 1), y0) if k < 4 else fracsim.solve(f, (0, 1), y0, order=1)).y[0, -1]

    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_allclose(list(pool.map(decay, range(6))), np.exp(-2), rtol=1e-4)


def _child(seed):
    return everything(seed, workers=2)


def compare_with_children(method):
    """Children start after the parent's thread pool has, and while another of its threads is simulating."""
    expected, done = [_child(seed) for seed in range(2)], threading.Event()

    def keep_busy():
        while not done.is_set():
            _child(9)

    threading.Thread(target=keep_busy).start()
    try:
        with multiprocessing.get_context(method).Pool(2) as pool:
            np.testing.assert_equal(pool.map_async(_child, range(2)).get(200), expected)
    finally:
        done.set()


@pytest.mark.subprocess
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_child_processes_get_what_the_parent_does(method, request):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {method}")
    code = f"from tests.faults.test_concurrency import compare_with_children as run; run({method!r})"
    done = subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath, timeout=300)
    assert done.returncode == 0


def test_one_thread_computing_a_cached_property_does_not_hold_up_another():
    """A lock held here would never be released in a forked child."""
    barrier = threading.Barrier(2, timeout=10)

    class Meeting:
        @cached_property
        def place(self):
            return barrier.wait()

    meetings = [Meeting(), Meeting()]
    with ThreadPoolExecutor(2) as pool:
        places = list(pool.map(lambda meeting: meeting.place, meetings))
    assert sorted(places) == [0, 1] and places == [meeting.place for meeting in meetings]


@pytest.mark.subprocess
def test_a_thread_can_simulate_after_the_main_thread_has_ended():
    code = """
import threading, numpy as np
from dosekit.ode import solve

def late():
    threading.main_thread().join()
    print(solve(lambda t, y: -y * y, (0, 1), np.ones((5000, 1)), [1], workers=2).y.mean())

threading.Thread(target=late).start()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert float(done.stdout) == pytest.approx(0.5, rel=1e-5), done.stderr
