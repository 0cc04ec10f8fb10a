"""Outputs are written whole or not at all."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from npe2storm.errors import InputError
from npe2storm.runtime.locks import try_lock

SCRATCH_PREFIX = ".npe2storm-scratch-"


@contextmanager
def staged(folder: Path, superseded: Callable[[list[str]], Iterable[str]] | None = None) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` once the block has ended without error.
    `superseded` sees their names first: it may refuse them, and it names the old files to remove."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder for the output")
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with _scratch(folder) as scratch:
            yield scratch
            names = sorted(file.name for file in scratch.iterdir())
            stale = list(superseded(names)) if superseded else []
            with _uninterrupted():
                for name in stale:
                    (folder / name).unlink()
                for name in names:
                    (scratch / name).replace(folder / name)
    except BaseException as error:
        with suppress(OSError):
            for path in created:
                path.rmdir()
        if isinstance(error, OSError) and error.filename is None:  # such as a full disk
            raise InputError(
                f"{error.strerror or error}; nothing was written to {folder.resolve()}"
            ) from error
        raise


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A live run keeps its scratch folder locked, which tells it from one that a killed run left."""
    for old in folder.glob(SCRATCH_PREFIX + "*"):
        with suppress(OSError), _locked(old) as abandoned:
            if abandoned and any(old.iterdir()):  # an empty one may be too new to be locked yet
                shutil.rmtree(old)
    with TemporaryDirectory(dir=folder, prefix=SCRATCH_PREFIX) as name, _locked(Path(name)):
        yield Path(name)


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    if os.name != "posix":  # elsewhere a folder cannot be opened
        yield False
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        yield try_lock(handle) == "ours"
    finally:
        os.close(handle)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and termination wait until the block has ended."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
