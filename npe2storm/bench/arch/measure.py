"""Time and peak memory of a job, each in a process of its own."""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

from npe2storm.engines.storm_process import stop_idle
from npe2storm.runtime.executors import awaited

T = TypeVar("T")


def in_fresh_process(job: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return awaited(pool.submit(job, *arguments))


def cost(work: Callable[[], T]) -> tuple[T, float, float]:
    """The result, the CPU seconds on all cores, and the peak memory so far in GB, with Storm's."""
    import resource  # not on Windows, where the other suites still run

    def used() -> tuple[float, float]:
        stop_idle()
        both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        return sum(each.ru_utime + each.ru_stime for each in both), sum(each.ru_maxrss for each in both)

    (start, _), result, (end, peak) = used(), work(), used()
    return result, end - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e9
