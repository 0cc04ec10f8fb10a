"""Both cores, for work that releases the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
CORES = min(os.cpu_count() or 1, 8)


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPool(CORES) as pool:  # its threads are daemons, so Ctrl-C need not wait for them
        return pool.map(work, items, chunksize=1)
