"""Time and peak memory of a job, each in a process of its own."""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import process_time
from typing import Any, TypeVar

from npe2storm.runtime.executors import awaited

T = TypeVar("T")


def in_fresh_process(job: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return awaited(pool.submit(job, *arguments))


def cost(work: Callable[[], T]) -> tuple[T, float, float]:
    """The result, the CPU seconds that it took on all cores, and this process's peak memory so far in GB."""
    import resource  # not on Windows, where the other suites still run

    start = process_time()
    result = work()
    seconds, unit = process_time() - start, 1 if sys.platform == "darwin" else 1024
    return result, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
