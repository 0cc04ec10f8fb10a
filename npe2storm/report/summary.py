"""A result in words. The terminal, the page and the notebook all show these same sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from npe2storm.problem.writing import entry_line
from npe2storm.report.cells import holds_initially
from npe2storm.report.extent import extent_of
from npe2storm.report.finding import Finding, findings
from npe2storm.report.fit import fit_verdict
from npe2storm.report.headline import Fact
from npe2storm.report.question import count
from npe2storm.report.trust import guarantees, known_and_learned
from npe2storm.results.result import Answer, Result

TO_PASTE = "The log passes its tests with this added to [state]:"


@dataclass(frozen=True)
class Summary:
    findings: list[Finding]
    guarantee: Fact
    facts: dict[str, str]
    remarks: list[str]
    alarm: str  # comes before all else
    to_paste: list[str]  # lines for [state]


def summarise(result: Result) -> Summary:
    guarantee, parts = guarantees(result)
    parts |= known_and_learned(result.problem)
    fit = {"Fit": str(verdict)} if (verdict := fit_verdict(result)) else {}
    return Summary(
        list(findings(result)),
        guarantee,
        {
            **parts,
            "Data": _data(result),
            **fit,
            "Model": extent_of(result).model(),
            "Cross-check": _cross_check(result),
        },
        remarks(result),
        "The engines disagree: do not use these numbers." if result.cross_check.agree is False else "",
        [entry_line(name, keys) for name, keys in result.suggested_state.items()],
    )


def exit_status(result: Result) -> int:
    """3 if the engines disagree; 1 if a threshold is not shown to hold in every initial cell; else 0."""
    if result.cross_check.agree is False:
        return 3
    return int(any(holds_initially(result, answer) is False for answer in result.answers.values()))


def remarks(result: Result) -> list[str]:
    found = [*result.notes, *result.data.notes]
    if "state search" in result.timings and not result.suggested_state:
        found.append("A search among lagged copies, fading means and clocks found no state that passes.")
    about: dict[str, list[str]] = {}  # so that a note on several properties stands once
    for answer in result.answers.values():
        for note in (*answer.notes, *(answer.start.notes if answer.start else ()), *_untried(result, answer)):
            about.setdefault(note, []).append(answer.name)
    return list(dict.fromkeys([*found, *(f"{', '.join(names)}: {note}" for note, names in about.items())]))


def _untried(result: Result, answer: Answer) -> Iterator[str]:
    if answer.policy is None:
        return
    tried = result.supported.sum(-1)[answer.lower < answer.upper]
    if alone := np.sum(tried == 1):
        yield (
            f"in {count(alone, 'cell')} the policy's action wins only because it is the only one tried "
            "there. Try the others there before calling it the best."
        )
    if some := np.sum((tried > 1) & (tried < len(result.data.actions))):
        yield (
            f"in {count(some, 'cell')} the policy chose among only some of the actions, since the rest were "
            "not tried there."
        )


def _data(result: Result) -> str:
    data = result.data
    if not (len(data) or "simulator_calls" in result.settings):
        return "none; the transition law is known"
    is_drawn = data.drawn_from is not None or "simulator_calls" in result.settings
    origin = (
        f"from the {'environment' if result.problem.environment else 'simulator'}"
        if is_drawn
        else "as recorded"
    )
    if data.stretch is not None:
        origin = f"from a log, in {count(len(np.unique(data.stretch)), 'unbroken stretch')}"
    parts = [f"{count(result.settings.get('simulator_calls', len(data)), 'transition')} {origin}"]
    if data.skipped_rows:
        parts.append(f"skipped {count(data.skipped_rows, 'row')} with an empty cell")
    if data.started_outside:
        parts.append(f"left out {count(data.started_outside, 'transition')} starting beyond the ranges")
    return "; ".join(parts + extent_of(result).holes())


def _cross_check(result: Result) -> str:
    check = result.cross_check
    engines = " and ".join(
        "the native solver" if name == "native" else f"{name.capitalize()} {version}"
        for name, version in sorted(check.versions.items(), reverse=True)
    )
    difference = f"largest difference {check.largest_disagreement or 0:.2g}"
    if result.model is None:
        return "None: there is no model to check."
    if check.agree is None and check.largest_disagreement is not None:
        text = f"In part: {engines} agree on the queries that both could take ({difference})."
    elif check.agree is None:
        text = (
            f"None: only {engines} answered." if len(check.versions) == 1 else "None: nothing was compared."
        )
    elif check.agree:
        text = f"{engines} agree on the interval MDP's bounds in every state ({difference})."
    else:
        text = f"{engines} DISAGREE on the interval MDP's bounds ({difference})."
    if any(answer.tighter for answer in result.answers.values()):
        text += " The answer's own bounds are not that model's; bounds.csv has both."
    if any(a.guarantee.kind == "observed" for a in result.answers.values()):
        text += " Observed bounds do not come from that model, and are not checked by Storm."
    return " ".join([text, *check.remarks])
