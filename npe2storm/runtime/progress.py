"""Progress of long work. The library is silent until the command line installs a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Display = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """`items` unchanged, behind a progress bar if one is installed."""
    show = display.get()
    return show(items, description, total) if show else items


@contextmanager
def stage(description: str) -> Iterator[None]:
    """Shows that some work is under way, which has no items to count."""
    shown = iter(track(iter([None]), description))
    next(shown)
    try:
        yield
    finally:
        next(shown, None)
