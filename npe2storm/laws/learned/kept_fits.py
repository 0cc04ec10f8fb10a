"""The fits of a run stay in its folder, where the next run finds those that it would make again.

A fit's file is named by a digest of all that it was made from: the samples, the variables and the fitting
code. So a change to any of those asks for another file, and no fit can be stale.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.laws.learned.tuning import TUNING
from npe2storm.runtime.outputs import Output

Fit = tuple[Any, ...]

_folders: ContextVar[tuple[Output, Path] | None] = ContextVar("folders", default=None)


@contextmanager
def keeping_fits(output: Output) -> Iterator[Path]:
    """As `output.writing`."""
    with output.writing() as scratch:
        token = _folders.set((output, scratch))
        try:
            yield scratch
        finally:
            _folders.reset(token)


def kept(fit: Callable[..., Fit], *arguments: Any) -> Fit:
    """`fit(*arguments)`, unless this run or the one before has it."""
    from npe2storm.laws.learned.law_file import read_fit, write_archive

    if not ((folders := _folders.get()) and (digest := _digest(arguments))):
        return fit(*arguments)
    (output, scratch), name = folders, f"fit-{digest}.npz"
    if (earlier := output.folder / name).is_file() and output.is_ours(earlier):
        shutil.copyfile(earlier, scratch / name)
    if (scratch / name).exists():
        return read_fit(scratch / name)
    write_archive(scratch / name, {}, fit=(found := fit(*arguments)))
    return found


def _digest(arguments: tuple[Any, ...]) -> str | None:
    """None where they hold the user's code, such as a controller."""
    from npe2storm.laws.learned.law_file import fitter, packed

    arrays: dict[str, Any] = {}
    try:
        text = json.dumps(packed(arguments, arrays))
    except (KeyError, TypeError):
        return None
    digest = sha256(_code() + f"{fitter()} {TUNING} {text}".encode())
    for array in arrays.values():
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:20]


@cache
def _code() -> bytes:
    return b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
