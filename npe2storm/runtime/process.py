"""Settings for a process that is ours alone. Together they save a third of a small job."""

import atexit
import ctypes
import gc
import os
import sys
from contextlib import suppress

# glibc's `mallopt`: the blocks with pages of their own, the free memory that is kept, and the heaps.
_MMAP_MAX, _TRIM_THRESHOLD, _ARENA_MAX = -4, -1, -8


def set_up() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin from the moment that it is loaded
    _spare_modules()
    with suppress(AttributeError, OSError, TypeError):  # another C library
        # Or the system would clear new pages for each of NumPy's temporaries.
        for setting in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, 512 << 20), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(*setting)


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
