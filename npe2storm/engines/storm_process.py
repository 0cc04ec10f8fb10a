"""Storm runs in a process of its own, so that its crash is an error of ours, and Ctrl-C need not wait."""

import atexit
import os
import pickle
import re
import select
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

# For glibc. Each query copies the model twice, and fresh pages for that take a fifth of its time.
_KEEP_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
_idle: list[subprocess.Popen] = []  # one is kept, since starting it takes a tenth of a second


class Refusal(RuntimeError):
    """Storm did not do what was asked."""


class StormProcess:
    """Has the methods of `storm_server.Storm`. It starts at once, and gets ready while we work."""

    def __init__(self) -> None:
        try:
            self._process = _idle.pop()
        except IndexError:
            self._process = _start()
        if self._process.poll() is not None:
            self._process = _start()
        weakref.finalize(self, _release, self._process, os.getpid())

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def _call(self, method: str, *arguments: Any) -> Any:
        process = self._process
        assert process.stdout
        try:
            _send(process, method, *arguments)
            while not select.select([process.stdout], [], [], 0.2)[0]:
                pass  # polars makes an untimed wait deaf to Ctrl-C
            result, error = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            _stop(process)
            cause = signal.strsignal(-process.returncode) if process.returncode < 0 else "it did not start"
            hint = ", perhaps for lack of memory" * (process.returncode == -signal.SIGKILL)
            raise Refusal(f"Storm crashed ({cause}{hint})") from None
        except BaseException:
            process.kill()
            _stop(process)
            raise
        if error is not None:
            raise Refusal(error)
        return result


def reason(error: BaseException) -> str:
    """Storm's message on one line, without the name of its exception."""
    return " ".join(re.sub(r"^\w+Exception: ", "", str(error)).split()).rstrip(".")[:300] or "out of memory"


def _start() -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("storm_server.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=_KEEP_MEMORY | os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
    )


def _send(process: subprocess.Popen, method: str, *arguments: Any) -> None:
    assert process.stdin
    pickle.dump((method, arguments), process.stdin)
    process.stdin.flush()


def _release(process: subprocess.Popen, owner: int) -> None:
    if owner != os.getpid():
        return
    if not _idle and process.poll() is None:
        with suppress(OSError):
            _send(process, "forget")
            _idle.append(process)
            return
    _stop(process)


def _stop(process: subprocess.Popen) -> None:
    """It ends when its input does."""
    with suppress(OSError), process:
        pass


@atexit.register
def stop_idle() -> None:
    """Only then does its work count as that of our children."""
    while _idle:
        (process := _idle.pop()).kill()  # a forked child may hold its input open
        _stop(process)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
