"""Probability bounds and policies for unknown stochastic systems, from samples."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `npe2storm --help` imports nothing heavy.
_HOMES = {
    "InputError": "errors",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
