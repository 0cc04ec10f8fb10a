"""Progress bars, and results as text. Users' text is never read as markup."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from shutil import get_terminal_size
from textwrap import fill
from typing import TYPE_CHECKING, Any

import typer

from npe2storm.runtime import progress

if TYPE_CHECKING:
    from npe2storm.report.summary import Summary

QUIET_SECONDS = 10  # between progress lines, where standard error is no terminal
COLOURS = {"holds": "green", "fails": "red", "undecided": "yellow"}
INDENT = 16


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
    if summary.alarm:
        typer.secho(summary.alarm + "\n", fg="red", bold=True)
    for finding in summary.findings:
        typer.echo(f"{typer.style(finding.name, bold=True)}: {finding.text}")
        typer.secho(f"  {finding.headline}", fg=COLOURS.get(finding.status), bold=True)
        for title, text in finding.facts:
            print_fact(f"  {title}", text)
        typer.echo()
    print_fact("Guarantee", ". ".join(summary.guarantee))
    for title, text in [*summary.facts.items(), *(("Note", remark) for remark in summary.remarks)]:
        print_fact(title, text)


def print_fact(title: str, text: str) -> None:
    width = max(60, min(get_terminal_size((110, 0)).columns, 120))
    indents = {"initial_indent": f"{title:{INDENT - 1}} ", "subsequent_indent": " " * INDENT}
    typer.echo(fill(text, width, break_long_words=False, break_on_hyphens=False, **indents))  # type: ignore[arg-type]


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
    last = time.monotonic()

    def show(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
        nonlocal last
        total = _total(items, total)
        for done, item in enumerate(items, 1):
            yield item
            if done != total and time.monotonic() - last > QUIET_SECONDS:
                print(f"{description}: {done:,}" + (f" of {total:,}" if total else ""), file=sys.stderr)
                last = time.monotonic()

    yield show
