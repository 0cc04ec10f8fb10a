"""Progress of long work. The library is silent until the command line installs a display."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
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


@dataclass(frozen=True)
class Status:
    title: str
    seconds: float  # since the work began
    share: float | None = None  # of the outermost loop whose length is known
    left: float | None = None  # seconds until that loop ends

    def __str__(self) -> str:
        share = "" if self.share is None else f": {int(100 * self.share)}%"
        left = "" if self.left is None else f", about {_duration(self.left)} left"
        return f"{self.title}{share}{left} ({_duration(self.seconds)} so far)"


@dataclass(eq=False)
class _Loop:
    description: str
    total: int | None
    started: float
    done: int = 0
    spent: float = 0.0  # on the items that are done
    shown: float = 0.0  # its share, which never falls


class Work:
    """The loops that are under way, outermost first. `follow` is a `Display`."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self.clock, self.started = clock, clock()
        self.loops: list[_Loop] = []

    def follow(self, items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
        loop = _Loop(
            description, len(items) if total is None and isinstance(items, Sized) else total, self.clock()
        )
        self.loops.append(loop)
        try:
            for item in items:
                yield item
                loop.done, loop.spent = loop.done + 1, self.clock() - loop.started
        finally:
            self.loops.remove(loop)

    def status(self) -> Status | None:
        """An inner loop counts as a part of the outer one's present item. The innermost one's is taken to
        last as long as its earlier ones did."""
        loops, now = self.loops.copy(), self.clock()
        if not loops:
            return None
        counted = [(loop, loop.total) for loop in loops if loop.total and loop.total > 1]
        outer, inner = loops[0].description, (counted[0][0] if counted else loops[-1]).description
        title = inner if inner.split()[0] == outer.split()[0] else f"{outer}, {inner[:1].lower()}{inner[1:]}"
        if not counted:
            return Status(title + f": step {loops[-1].done + 1:,}" * (loops[-1].done > 0), now - self.started)
        first, last = counted[0][0], counted[-1][0]
        share = min((now - last.started - last.spent) * last.done / last.spent, 0.95) if last.spent else 0.0
        for loop, total in reversed(counted):
            share = min((loop.done + share) / total, 1)
        share = first.shown = max(first.shown, share)
        spent = now - first.started
        left = spent * (1 - share) / share if share and spent >= 1 else None  # sooner, it would mislead
        return Status(title, now - self.started, share, left)


def _duration(seconds: float) -> str:
    size, unit = (1, "s") if seconds < 100 else (60, "min") if seconds < 6000 else (3600, "h")
    return f"{max(seconds / size, 1):.0f} {unit}"
