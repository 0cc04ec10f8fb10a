"""The one way in which loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import overload

_USUAL: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Callable[..., Any] | None = None, inner: bool = False, **options: Any) -> Any:
    """A decorator, bare or with numba's options. The code releases the interpreter's lock, divides as NumPy
    does, and is kept on disk; where no folder can be written, each process compiles it anew. An `inner`
    function compiles faster, but must only be called by compiled ones."""
    if function is None:
        return partial(compiled, inner=inner, **options)
    dispatcher: Any = njit(**_USUAL | options | {"no_cpython_wrapper": inner})(function)
    if not inner:
        with suppress(RuntimeError):  # numba found no folder for its cache
            dispatcher._cache = _Cache(function)
    return dispatcher


def compiled_for(general: Callable[..., Any], kind: type, **options: Any) -> Any:
    """A decorator for what compiled code runs in place of `general`, if an argument is a named tuple of that
    kind. The others are then not compiled."""

    def register(function: Callable[..., Any]) -> None:
        @overload(general, _USUAL | options, strict=False)
        def chosen(*types: Any) -> Any:
            return function if any(getattr(each, "instance_class", None) is kind for each in types) else None

    return register


class _Cache(FunctionCache):
    """numba loads its whole compiler and SciPy's BLAS before it reads compiled code, which takes as long as a
    small job. Only its runtime is needed."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # these are numba's internals, so its own way stays open
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        return super().load_overload(signature, context)
