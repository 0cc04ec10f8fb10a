"""The one way in which loops are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A decorator, bare or with numba's options. The code releases the interpreter's lock, divides as NumPy
    does, and is kept on disk; where no folder can be written, each process compiles it anew."""
    if function is None:
        return partial(compiled, **options)
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no folder for its cache
        return njit(**options)(function)
