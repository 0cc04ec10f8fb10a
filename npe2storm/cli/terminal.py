"""Progress bars, and results as text. Users' text is never read as markup."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

import typer

from npe2storm.runtime import progress

if TYPE_CHECKING:
    from npe2storm.report.summary import Summary

QUIET_SECONDS = 10  # between progress lines, where standard error is no terminal
COLOURS = {"holds": "green", "fails": "red", "undecided": "yellow"}


@contextmanager
def showing_progress() -> Iterator[None]:
    """On standard error: bars on a terminal, and otherwise a line now and then."""
    with _bars() if sys.stderr.isatty() else _lines() as show:
        token, log, handler = progress.display.set(show), logging.getLogger("npe2storm"), _Announcer()
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)
            progress.display.reset(token)


def print_summary(summary: "Summary") -> None:
    from npe2storm.report.text import summary_lines

    for line, stress in summary_lines(summary):
        typer.secho(line, fg=COLOURS.get(stress or ""), bold=stress is not None or None)


class _Announcer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up now: the bars redirect it while they show


def _total(items: Iterable[Any], total: int | None) -> int | None:
    return len(items) if total is None and isinstance(items, Sized) else total


@contextmanager
def _bars() -> Iterator[progress.Display]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)

    def show(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
        task = bars.add_task(description, total=_total(items, total))
        bars.start()
        try:
            for item in items:
                yield item
                bars.advance(task)
        finally:
            bars.remove_task(task)
            if not bars.tasks:  # so that commands may print between their loops
                bars.stop()

    try:
        yield show
    finally:
        bars.stop()


@contextmanager
def _lines() -> Iterator[progress.Display]:
    """A thread of its own prints them, so that one long step is not silent either."""
    under_way: list[list[Any]] = []  # description, items done, their total
    ended = Event()

    def report() -> None:
        while not ended.wait(QUIET_SECONDS):
            for description, done, total in under_way[-1:]:
                of = f" of {total:,}" if total else ""
                print(f"{description}: {done:,}{of}" if done else f"{description}...", file=sys.stderr)

    def show(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
        entry: list[Any] = [description, 0, _total(items, total)]
        under_way.append(entry)
        try:
            for item in items:
                yield item
                entry[1] += 1
        finally:
            under_way[:] = [other for other in under_way if other is not entry]

    Thread(target=report, daemon=True).start()
    try:
        yield show
    finally:
        ended.set()
