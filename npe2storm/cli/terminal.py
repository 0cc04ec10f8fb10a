"""Progress bars, and results as text. Users' text is never read as markup."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

import typer

from npe2storm.runtime import progress

if TYPE_CHECKING:
    from npe2storm.report.summary import Summary

# Off a terminal, the first line comes after so long. Each pause is twice the last, up to the longest.
QUIET_SECONDS, LONGEST_PAUSE = 5, 600
COLOURS = {"holds": "green", "fails": "red", "undecided": "yellow"}


@contextmanager
def showing_progress() -> Iterator[None]:
    """On standard error: one line that moves on a terminal, and otherwise a few plain ones."""
    work = progress.Work()
    with _bar(work) if sys.stderr.isatty() else _lines(work) as show:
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
        print(record.getMessage(), file=sys.stderr)  # looked up now: the bar redirects it while it shows


@contextmanager
def _bar(work: progress.Work) -> Iterator[progress.Display]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def line() -> Table:
        table, status = Table.grid(padding=(0, 1)), work.status()
        if status:
            bar = ProgressBar(None if status.share is None else 1, status.share or 0, width=20)
            table.add_row(bar, Text(str(status), no_wrap=True, overflow="ellipsis"))
        return table

    live = Live(get_renderable=line, console=Console(stderr=True), transient=True, redirect_stdout=False)

    def show(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
        live.start()
        try:
            yield from work.follow(items, description, total)
        finally:
            if not work.loops:  # so that commands may print between their loops
                live.stop()

    try:
        yield show
    finally:
        live.stop()


@contextmanager
def _lines(work: progress.Work) -> Iterator[progress.Display]:
    """A thread of its own prints them, so that one long step is not silent either."""
    ended = Event()

    def report() -> None:
        pause = QUIET_SECONDS
        while not ended.wait(pause):
            if status := work.status():
                print(status, file=sys.stderr)
                pause = min(2 * pause, LONGEST_PAUSE)

    Thread(target=report, daemon=True).start()
    try:
        yield work.follow
    finally:
        ended.set()
