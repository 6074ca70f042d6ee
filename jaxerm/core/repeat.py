"""Many solves in one direct call."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def timed[T](job: Callable[[], T]) -> tuple[T, bool]:
    """A job's result, and whether it was quick. Only such jobs suit a thread, where Ctrl-C cannot stop them."""
    start = time.perf_counter()
    return job(), time.perf_counter() - start < 2


def run_each[T](job: Callable[[int], T], count: int, bar: Any, threads: bool) -> list[T]:
    """job(0), ..., job(count - 1), each a step of the bar.

    A solver's inner loop uses one core, so with `threads` two jobs run at once. JAX's contexts do not reach another
    thread, so such a job must set its own precision.
    """
    pool, results = ThreadPoolExecutor(2), []
    try:
        for result in (pool.map if threads else map)(job, range(count)):
            results.append(result)
            advance(bar)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # after Ctrl-C or an error, no further job starts
    return results


def advance(bar: Any, steps: int = 1) -> None:
    """Move a progress bar, if there is one."""
    if bar is not None:
        bar.update(steps)
