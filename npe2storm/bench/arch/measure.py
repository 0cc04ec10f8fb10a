"""Time and peak memory of a job, each in a process of its own."""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter
from typing import Any, TypeVar

from npe2storm.runtime.executors import awaited

T = TypeVar("T")


def in_fresh_process(job: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return awaited(pool.submit(job, *arguments))


def cost(work: Callable[[], T]) -> tuple[T, float, float]:
    """The result, the seconds that it took, and this process's peak memory so far in GB."""
    import resource  # not on Windows, where the other suites still run

    start = perf_counter()
    result = work()
    seconds, unit = perf_counter() - start, 1 if sys.platform == "darwin" else 1024
    return result, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
