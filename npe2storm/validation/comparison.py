"""Counts of what happened, held against what was predicted."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from html import escape
from itertools import groupby
from textwrap import fill
from typing import Any, Literal

import numpy as np
from scipy.special import bdtr, stdtrit

from npe2storm.arrays import Bools, Floats
from npe2storm.laws.binomial import clopper_pearson
from npe2storm.report.question import count
from npe2storm.report.rounding import interval, rounded

CONFIDENCE = 0.99  # of all of a validation's intervals together
GROSS = 0.3  # a row that would miss an error this far beyond its bounds tests nothing
TOTALS_ROUNDING = 1e-6  # bounds on a total are worked out in single precision


@dataclass(frozen=True, eq=False)
class Trial:
    """Some runs, and per run the prediction and the outcome."""

    property: str
    group: str
    lower: Floats
    upper: Floats
    estimate: Floats
    surely: Bools | Floats  # of a reward, the least and the greatest total
    possibly: Bools | Floats


@dataclass(frozen=True)
class Comparison:
    property: str
    group: str  # where the runs started, or what was predicted for them
    lower: float  # these three are means over the runs
    upper: float
    estimate: float
    runs: int
    events: int  # runs on which the path formula held
    open: int  # runs that could not be followed to a decision; they may count either way
    observed_lower: float  # the Clopper-Pearson interval
    observed_upper: float
    contradicted: bool  # whether that interval misses the bounds
    mean: float | None = None  # of a reward's totals, whose interval is Student's; it has no events
    # How far beyond the bounds the truth could lie and more likely than not go unnoticed; None if no outcome
    # could have contradicted them.
    detectable: float | None = None

    def is_test(self) -> bool:
        return self.detectable is not None and (self.mean is not None or self.detectable < GROSS)

    @classmethod
    def of(cls, trial: Trial, risk: float) -> "Comparison":
        n, mean = len(trial.surely), None
        if trial.surely.dtype == bool:
            events, most = int(trial.surely.sum()), int(trial.possibly.sum())
            (low, _), (_, high) = np.array(
                clopper_pearson(np.array([events, most]), np.full(2, n), risk / 2)
            ).tolist()
        else:
            sides, reach = np.array([trial.surely, trial.possibly]), stdtrit(n - 1, 1 - risk / 2) / np.sqrt(n)
            low, high = (sides.mean(1) + [-reach, reach] * sides.std(1, ddof=1)).tolist()
            events, most, mean = 0, int(np.sum(sides[0] < sides[1])), float(sides.mean())
        lower, upper, estimate = (float(np.mean(side)) for side in (trial.lower, trial.upper, trial.estimate))
        rounding = 1e-9 if mean is None else TOTALS_ROUNDING * max(abs(lower), abs(upper), 1)
        missed = high < lower - rounding or low > upper + rounding
        detectable = _detectable(lower, upper, n, most - events, risk) if mean is None else (high - low) / 2
        return cls(
            trial.property,
            trial.group,
            lower,
            upper,
            estimate,
            n,
            events,
            most - events,
            low,
            high,
            missed,
            mean,
            detectable,
        )


def _detectable(lower: float, upper: float, runs: int, open_runs: int, risk: float) -> float | None:
    """Of a chance: from each bound to the nearest count that would contradict it, or else to 0 or 1."""
    counts, errors, possible = np.arange(runs + 1), [], False
    for bound in np.clip([lower, 1 - upper], 0, 1):
        fewest = np.sum(bdtr(counts, runs, bound) < risk / 2) - 1 - open_runs
        errors.append(bound - max(fewest, 0) / runs)
        possible |= fewest >= 0
    return float(max(errors)) if possible else None


def compare(trials: Sequence[Trial]) -> tuple[Comparison, ...]:
    return tuple(Comparison.of(trial, (1 - CONFIDENCE) / len(trials)) for trial in trials)


@dataclass(frozen=True)
class Validation:
    kind: Literal["simulator", "held-out"]
    description: str
    comparisons: tuple[Comparison, ...]
    notes: tuple[str, ...] = ()
    not_markov: bool = False  # the log failed the test of the Markov property; the notes say how
    asked: tuple[str, ...] = ()  # the properties that were to be tested, unless they are those of the rows

    @property
    def contradicted(self) -> bool:
        return any(row.contradicted for row in self.comparisons)

    @property
    def untested(self) -> list[str]:
        """The properties of which no row could have shown even a gross error."""
        tested = {row.property for row in self.comparisons if row.is_test() or row.contradicted}
        names = self.asked or dict.fromkeys(row.property for row in self.comparisons)
        return [name for name in names if name not in tested]

    @property
    def calibrated(self) -> bool | None:
        """On held-out data, whether the estimates too fit every count; None with too little to go by."""
        if self.kind == "simulator" or not self.comparisons:
            return None
        if self.not_markov or self.contradicted:
            return False
        return None if self.untested else not any(map(self._is_off, self.comparisons))

    @property
    def conclusion(self) -> str:
        rows = self.comparisons
        if self.not_markov and not self.contradicted:
            return "NOT CALIBRATED: the log fails the Markov test, so do not rely on the bounds."
        if not rows:
            return (
                "The bounds were not tested: no held-out run starts where there is an undecided prediction."
            )
        if self.contradicted:
            wrong = sum(row.contradicted for row in rows)
            cause = (
                "Check that the state has all that the future depends on"
                if self.kind == "held-out"
                else "The samples may have missed a small feature: draw more"
            )
            return f"CONTRADICTED: {wrong} of {len(rows)} rows miss the bounds; do not rely on them. {cause}."
        sentences = []
        if self.untested:
            mend = "ask for more runs" if self.kind == "simulator" else "record more, or shorten the horizon"
            sentences.append(
                f"The bounds of {' and '.join(self.untested)} were not tested: they are too wide, or the "
                f"runs too few, to show an error of {GROSS:g}; {mend}."
            )
        if self.calibrated:
            sentences.append("Calibrated: every observed frequency fits the bounds and the estimate.")
        elif self.calibrated is False:
            sentences.append(
                "No bound is contradicted, but the estimates are not calibrated in the rows marked; "
                "rely on the bounds there. More cells or more data may mend it."
            )
        elif tests := sum(row.is_test() for row in rows):
            sentences.append(f"No contradiction in {count(tests, 'comparison')}.")
        if errors := [row.detectable or 0 for row in rows if row.is_test() and row.mean is None]:
            sizes = " to ".join(dict.fromkeys(f"{error:.2g}" for error in (min(errors), max(errors))))
            sentences.append(f"An error of {sizes} beyond a tested row's bounds would likely have shown.")
        return " ".join(sentences)

    def document(self) -> dict[str, Any]:
        verdicts = {
            key: getattr(self, key) for key in ("contradicted", "untested", "calibrated", "conclusion")
        }
        return verdicts | {"confidence": CONFIDENCE} | asdict(self)

    def __str__(self) -> str:
        legend = (
            "An event is a run on which the path formula held. The observed frequencies' intervals "
            f"(Clopper-Pearson, {CONFIDENCE:.0%} jointly) should overlap the bounds."
        )
        if any(row.mean is not None for row in self.comparisons):
            legend += " For a reward, the mean total is observed, with Student's interval."
        blocks = [fill(f"{self.description} {legend}", 110, break_on_hyphens=False)]
        first = "start" if self.kind == "simulator" else "predicted"
        for name, rows in groupby(self.comparisons, lambda row: row.property):
            table = [[first, "bounds", "estimate", "runs", "events", "open", "observed", "interval", ""]]
            table += map(self._cells, rows)
            widths = [max(map(len, column)) for column in zip(*table)]
            lines = ("  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
            blocks.append("\n".join([name, *lines]))
        notes = list(self.notes)
        if any(row.open for row in self.comparisons):
            notes.append("Open runs left the ranges or ended before a decision; they may count either way.")
        return "\n\n".join([*blocks, *(fill(text, 110) for text in [*notes, self.conclusion])])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"

    def _cells(self, row: Comparison) -> list[str]:
        counts = f"{row.runs:,}", f"{row.events:,}" if row.mean is None else "", f"{row.open:,}"
        is_chance = row.mean is None
        seen = row.events / row.runs if row.mean is None else row.mean
        observed = rounded(seen, is_chance), interval(row.observed_lower, row.observed_upper, is_chance)
        return [
            row.group,
            interval(row.lower, row.upper, is_chance),
            rounded(row.estimate, is_chance),
            *counts,
            *observed,
            self._remark(row),
        ]

    def _remark(self, row: Comparison) -> str:
        if row.contradicted:
            return "CONTRADICTED"
        return "estimate off" if self._is_off(row) else "" if row.is_test() else "not tested"

    def _is_off(self, row: Comparison) -> bool:
        fits = row.observed_lower - 1e-9 <= row.estimate <= row.observed_upper + 1e-9
        return not fits and self.kind != "simulator"
