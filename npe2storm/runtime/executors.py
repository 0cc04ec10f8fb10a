"""Where work runs: in this process, on local processes, or on a dask cluster."""

import logging
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from threading import Thread
from typing import Any, TypeVar

from npe2storm.errors import InputError

T = TypeVar("T")
CONNECT_SECONDS = 10
TASKS_PER_WORKER = 4  # in flight: enough to keep a worker busy, few enough to bound the memory


class InProcess(Executor):
    """Runs each task as it is submitted."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(function(*args, **kwargs))
        return future

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **_: Any) -> Iterator[T]:
        return map(fn, *iterables)


@contextmanager
def open_executor(workers: int = 1, scheduler: str | None = None) -> Iterator[Executor]:
    """`workers` local processes, or the dask cluster whose scheduler is at the address `scheduler`."""
    if workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}")
    if scheduler and workers > 1:
        raise InputError("--workers starts local processes and --scheduler uses a cluster's; give only one")
    if scheduler:
        with _cluster(scheduler) as executor:
            yield executor
    elif workers > 1:
        with _processes(workers) as executor:
            yield executor
    else:
        yield InProcess()


def in_order(executor: Executor | None, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Like `executor.map`, but lazy: only a few results wait in memory at a time."""
    if executor is None or isinstance(executor, InProcess):
        yield from map(function, items)
        return
    window = TASKS_PER_WORKER * getattr(executor, "workers", 2)
    pending: deque[Future[T]] = deque()
    # After an error the tasks in flight end with the executor. Cancelling them can hang a process pool.
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) >= window:
            yield awaited(pending.popleft())
    while pending:
        yield awaited(pending.popleft())


def awaited(future: Future[T]) -> T:
    """Its result. Polars makes an endless wait restart after Ctrl-C, so this one looks up now and then."""
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()


class LocalProcesses(ProcessPoolExecutor):
    def __init__(self, workers: int) -> None:
        # Spawned, because a fork would copy the locks of polars' and BLAS's threads.
        super().__init__(workers, get_context("spawn"), _start_worker)
        self.workers = workers

    def stop_now(self) -> None:
        for process in list(self._processes.values()):
            process.terminate()


def _start_worker() -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _processes(workers: int) -> Iterator[Executor]:
    with LocalProcesses(workers) as pool:
        try:
            yield pool
        except BrokenExecutor:
            raise InputError(
                "a worker process died. Try --workers 1 to see why; a Python script that uses workers "
                'needs its code under `if __name__ == "__main__":`'
            ) from None
        except BaseException:
            pool.stop_now()
            raise


class Cluster(Executor):
    """Dask's own executor fails when a worker dies with a finished result. Asking the client for that
    result has it computed again."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.workers = max(2, sum(client.nthreads().values()))

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def fetch(remote: Any) -> None:
            try:
                future.set_result(remote.result())
            except BaseException as error:
                future.set_exception(error)

        self.client.submit(function, *args, pure=False, **kwargs).add_done_callback(fetch)
        return future


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs dask: install npe2storm with its [cluster] extra") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address}: no dask scheduler answers there ({error})") from None
    with client:
        if not client.nthreads():  # a cluster may add them only once there is work
            logging.getLogger("npe2storm").warning(
                "The scheduler has no workers, so the work waits for one; start it with `dask worker %s`.",
                address,
            )
        try:
            yield Cluster(client)
        except KilledWorker:
            raise InputError("one task killed several of the cluster's workers; see their logs") from None
        except CancelledError:
            raise InputError(f"the scheduler at {address} has gone; restart it and run again") from None
