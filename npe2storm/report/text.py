"""A result's summary as lines of text."""

from collections.abc import Iterator
from shutil import get_terminal_size
from textwrap import fill

from npe2storm.report.summary import TO_PASTE, Summary, summarise
from npe2storm.results.result import Result

INDENT = 16


def summary_text(result: Result) -> str:
    return "\n".join(line for line, _ in summary_lines(summarise(result)))


def summary_lines(summary: Summary) -> Iterator[tuple[str, str | None]]:
    """Each with its stress: None for none, "" for a plain one, or else a verdict that gives it a colour."""
    if summary.alarm:
        yield summary.alarm + "\n", "fails"
    for finding in summary.findings:
        yield _filled(f"{finding.name}: {finding.question}", "", 2), ""
        yield from ((_filled(term, " " * 4, 6), None) for term in finding.terms)
        yield _filled(finding.headline, "  ", 2), finding.status
        yield from ((fact_text(f"  {title}", text), None) for title, text in finding.facts)
        yield "", None
    facts = [("Guarantee", ". ".join(summary.guarantee).rstrip()), *summary.facts.items()]
    yield from ((fact_text(*fact), None) for fact in [*facts, *(("Note", note) for note in summary.remarks)])
    if summary.to_paste:
        yield f"\n{TO_PASTE}", ""
        yield from ((line, None) for line in summary.to_paste)


def fact_text(title: str, text: str) -> str:
    return _filled(text, f"{title:{INDENT - 1}} ", INDENT)


def _filled(text: str, start: str, indent: int) -> str:
    return fill(
        text,
        width=max(60, min(get_terminal_size((110, 0)).columns, 120)),
        initial_indent=start,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
