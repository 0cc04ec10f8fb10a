"""Both cores, for work that releases the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from multiprocessing.pool import ThreadPool
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")
CORES = min(os.cpu_count() or 1, 8)


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPool(CORES) as pool:  # its threads are daemons, so Ctrl-C need not wait for them
        results = pool.map_async(work, items, chunksize=1)
        while not results.ready():  # polars makes an untimed wait deaf to Ctrl-C
            results.wait(0.2)
        return results.get()


def one_blas_thread() -> AbstractContextManager[object]:
    """Our products are small and our own threads fill the cores, so BLAS's would only spin against them."""
    return threadpool_limits(1, "blas")
