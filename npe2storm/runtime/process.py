"""Settings for a process that is ours alone. Together they save a third of a small job."""

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader

# glibc's `mallopt`: the blocks with pages of their own, the free memory that is kept, and the heaps.
_MMAP_MAX, _TRIM_THRESHOLD, _ARENA_MAX = -4, -1, -8


def set_up() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin from the moment that it is loaded
    _spare_modules()
    sys.meta_path.insert(0, _OnFirstUse)
    with suppress(AttributeError, OSError, TypeError):  # another C library
        # Or the system would clear new pages for each of NumPy's temporaries.
        for setting in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, 512 << 20), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(*setting)


class _OnFirstUse:
    """SciPy imports these, and neither it nor we use them."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        is_unused = name in ("numpy.f2py", "numpy.testing", "scipy.spatial.transform")
        if (spec := PathFinder.find_spec(name, path) if is_unused else None) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def _spare_modules() -> None:
    """Imports make half a million objects and no garbage, so the collector need not search those."""
    known = 0

    def before_collecting(*_: object) -> None:
        nonlocal known
        if known < (known := len(sys.modules)):
            gc.freeze()

    gc.set_threshold(20_000)
    gc.callbacks.append(before_collecting)
    atexit.register(gc.freeze)
