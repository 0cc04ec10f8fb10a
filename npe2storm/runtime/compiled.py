"""The one way in which loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


def compiled(function: Callable[..., Any] | None = None, inner: bool = False, **options: Any) -> Any:
    """A decorator, bare or with numba's options. The code releases the interpreter's lock, divides as NumPy
    does, and is kept on disk; where no folder can be written, each process compiles it anew. An `inner`
    function compiles faster, but must only be called by compiled ones."""
    if function is None:
        return partial(compiled, inner=inner, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    options["no_cpython_wrapper"] = inner
    dispatcher: Any = njit(**options)(function)
    if not inner:
        with suppress(RuntimeError):  # numba found no folder for its cache
            dispatcher._cache = _Cache(function)
    return dispatcher


class _Cache(FunctionCache):
    """numba loads its whole compiler and SciPy's BLAS before it reads compiled code, which takes as long as a
    small job. Only its runtime is needed."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # these are numba's internals, so its own way stays open
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        return super().load_overload(signature, context)
