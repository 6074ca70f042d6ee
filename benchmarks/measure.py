"""Measurements of one contestant on one task. Each is meant for a fresh process (see `isolate`)."""

import ctypes
import gc
import importlib
import math
import re
import statistics
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.isolate import GaveUp, time_limit

ACCURACY = 1e-6
SLOW = 3  # a contestant that is still inaccurate at this many times the best time cannot win
LOOSEST, TIGHTEST = 0, 32  # rung k of the ladder is a tolerance of 10^(-k / 2)
COMPILE_SECONDS = 60


class Runner:
    """Calls a contestant on its own layout of the task, for at most `cap` seconds a call."""

    def __init__(self, contestant, task, cap):
        importlib.import_module(contestant.module)
        warnings.simplefilter("ignore")  # accuracy is judged, not taken from a library's word
        self.contestant, self.task, self.cap = contestant, task.cast(task.X.dtype, contestant.order), cap
        self.grace = COMPILE_SECONDS

    def _call(self, function, tol, cap):
        settings = self.contestant.options | ({} if tol is None else {"tol": tol})
        with time_limit(cap + self.grace):
            start = time.perf_counter()
            answer = function(self.task, **settings)
            seconds = time.perf_counter() - start
        self.grace = 0
        return seconds, answer

    def solve(self, tol, cap=math.inf):
        """Seconds taken, and the objectives reached."""
        seconds, answer = self._call(self.contestant.solve, tol, min(cap, self.cap))
        return seconds, self.task.objectives(answer)

    def work(self, tol):
        return self._call(self.contestant.work or self.contestant.solve, tol, self.cap)[0]

    def warm(self, tol, budget=1.5):
        return median_time(lambda: self.work(tol), budget)


def median_time(timed, budget):
    """Of as many calls as fill the budget, and of at least three unless they are long. Each returns its seconds."""
    time.sleep(0.2)  # idle BLAS threads spin for a while, and would take a core
    times = []
    while sum(times) < budget * (1 if len(times) >= 3 else 3):
        times.append(timed())
    return statistics.median(times)


def optimum(contestant, task, cap):
    objectives = Runner(contestant, task.cast(np.float64), cap).solve(contestant.tight)[1]
    if not np.isfinite(objectives).all():
        raise GaveUp(f"{contestant.name} did not find the optimum")
    return objectives.tolist()


def measure(contestant, task, cap, optimum, start, best, quick):
    """The first call, the loosest accurate tolerance, searched from `start`, and the warm time there.

    For jaxerm, unless `quick`, also the time at default settings and the memory in copies of X. `best` is the time of
    the fastest accurate solve so far.
    """
    runner = Runner(contestant, task, cap)
    first = runner.work(start if contestant.solve else None)
    if contestant.solve is None:
        return {"tol": None, "solve": 0.0, "warm": runner.warm(None)}
    result = {"first": first} | _tune(runner, optimum, start, best)
    if contestant.ours and not quick:
        # A warm call, since the compiler's own memory would hide the copies of a small X.
        result["copies"] = _peak_bytes(lambda: runner.work(result["tol"])) / task.nbytes
        runner.work(None)  # in case another tolerance compiles anew
        result["default"] = runner.warm(None, budget=0.5)
    return result


def _tune(runner, optimum, start, best):
    contestant = runner.contestant

    @cache
    def attempt(rung):
        seconds, objectives = runner.solve(10 ** (-rung / 2), cap=1 + 2 * SLOW * best)
        if np.min(objectives - optimum) < -ACCURACY / 10:
            raise GaveUp("it beat the reference optimum, so the case needs a tighter reference")
        return seconds, np.max(objectives - optimum) <= ACCURACY

    rung = round(-2 * math.log10(start))
    if contestant.work and contestant.ours:
        runner.grace = COMPILE_SECONDS
        runner.solve(start)  # compiles
    while not attempt(rung)[1]:
        if attempt(rung)[0] > SLOW * best:
            raise GaveUp(f"still inaccurate after {attempt(rung)[0]:.3g} s")
        if rung >= TIGHTEST:
            raise GaveUp("inaccurate at every tolerance")
        rung += 2
    while rung > LOOSEST and attempt(rung - 1)[1]:
        rung -= 1

    tol, seconds = 10 ** (-rung / 2), attempt(rung)[0]
    if contestant.work is None and seconds > min(2, SLOW * best):
        return {"tol": tol, "solve": seconds, "warm": seconds}  # too long for a second run to tell more
    if contestant.work and contestant.ours:
        runner.work(tol)  # compiles
    return {"tol": tol, "solve": seconds, "warm": runner.warm(tol)}


def time_again(contestant, task, cap, tol):
    """The warm time at a known tolerance."""
    runner = Runner(contestant, task, cap)
    runner.work(tol)  # it may compile, or make the fit whose predictions are timed
    return {"warm": runner.warm(tol)}


def _peak_bytes(call):
    """How far resident memory rises during the call. Needs Linux and glibc; NaN elsewhere."""

    def status(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed blocks would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    except OSError:
        return math.nan
    before = status("VmRSS")
    call()
    return status("VmHWM") - before
