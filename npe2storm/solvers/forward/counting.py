"""Bounds from counting independent runs. They are theorems, and assume nothing of the system.

A chance gets Clopper and Pearson's interval, and a mean Hoeffding's or Maurer and Pontil's (2009).
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from math import inf, nextafter

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.binomial import chernoff_upper, clopper_pearson
from npe2storm.pctl.evaluate import verdict_of
from npe2storm.pctl.syntax import Threshold
from npe2storm.solvers.forward.objective import Objective
from npe2storm.solvers.forward.runs import Recorder, Run, Tally

ONE_SIDED = (
    0.98  # of the risk, for the test that a threshold holds; it then takes 0.7% more runs than with all
)
LEAVING = 0.1  # of a reward's risk, for how much of it is earned beyond the ranges
EXAMPLES, COUNTEREXAMPLES = 12, 5
MOST_RUNS = 2**31  # that are ever asked for


@dataclass(frozen=True, eq=False)
class Count:
    """What some runs gained, each as a mean over them."""

    runs: int
    sure: float
    possible: float
    squares: Floats  # of those two
    leaving: float  # the parts of the gap between those two, from runs that left the ranges or broke off
    lost: float
    steps: float
    exits: Floats  # states beyond the ranges that runs reached, with the furthest past each face
    examples: tuple[Run, ...]
    counterexamples: tuple[Run, ...]

    @classmethod
    def of(cls, tally: Tally, recorder: Recorder, weights: Floats | None = None) -> "Count":
        """With unequal `weights`, the runs count as Kish's effective number."""
        gains = np.clip([tally.sure, tally.possible], 0, 1)
        parts = [*gains, *gains**2, tally.open * tally.left, tally.open * tally.lost, tally.took]
        means = np.average(parts, 1, weights).tolist()
        exits = [recorder.starts[tally.left & (tally.took == 0)]]
        for step, (runs, _, y) in enumerate(recorder.steps if tally.left.any() else (), 1):
            exits.append(y[tally.left[runs] & (tally.took[runs] == step)])
        return cls(
            len(tally.sure) if weights is None else int(weights.sum() ** 2 / np.sum(weights**2) + 1e-9),
            means[0], means[1], np.array(means[2:4]), means[4], means[5], means[6], _furthest(exits),
            tuple(recorder.run(tally, run) for run in range(min(len(tally.sure), EXAMPLES))),
            tuple(recorder.run(tally, run) for run in np.flatnonzero(tally.broke)[:COUNTEREXAMPLES]),
        )  # fmt: skip

    def __add__(self, other: "Count") -> "Count":
        runs = self.runs + other.runs
        means = {
            key: (self.runs * getattr(self, key) + other.runs * getattr(other, key)) / runs
            for key in ("sure", "possible", "squares", "leaving", "lost", "steps")
        }
        return Count(
            runs,
            **means,
            exits=_furthest([self.exits, other.exits]),
            examples=(self.examples + other.examples)[:EXAMPLES],
            counterexamples=(self.counterexamples + other.counterexamples)[:COUNTEREXAMPLES],
        )

    def bounds(self, objective: Objective, risk: float, threshold: Threshold | None) -> tuple[float, float]:
        """On the property's value. Without a threshold, each side has half of the risk."""
        if objective.is_chance:
            least, most = (round(self.runs * end) for end in objective.values(self.sure, self.possible))
            return chance_bounds(least, most, self.runs, risk, threshold)
        risk *= 1 - LEAVING
        variance = (self.squares - np.square([self.sure, self.possible])).clip(0)
        lower = 1 - _most_mean(1 - self.sure, variance[0], self.runs, risk / 2)
        return objective.values(lower, _most_mean(self.possible, variance[1], self.runs, risk / 2))

    @property
    def error(self) -> float:
        """The standard error of `sure`."""
        return float(np.sqrt(max(self.squares[0] - self.sure**2, 0) / self.runs))

    def most_leaving(self, risk: float) -> float:
        return float(chernoff_upper(np.array([self.leaving]), np.array([self.runs]), LEAVING * risk)[0])

    def runs_to_decide(
        self, objective: Objective, risk: float, threshold: Threshold, two_sided: bool
    ) -> int | None:
        """If they go on as these did."""

        def decide(runs: int) -> bool:
            bounds = replace(self, runs=runs).bounds(objective, risk, None if two_sided else threshold)
            return verdict_of(*bounds, threshold) != "undecided"

        runs = self.runs
        while not decide(runs):
            if (runs := 2 * runs) > MOST_RUNS:
                return None
        return bisect_left(range(runs), True, max(runs // 2, 1), key=decide)


def chance_bounds(
    least: int, most: int, runs: int, risk: float, threshold: Threshold | None
) -> tuple[float, float]:
    """From the runs that surely succeeded, and those that possibly did.

    The interval is all the chances that their own test does not reject. Each test is two-sided, with half of
    the risk on each side. But the chances that just fail a threshold spend nearly all of it on rejecting
    "holds", so that takes no more runs than a one-sided test. Every chance is still rejected with at most
    the whole risk, so both bounds hold together."""

    def bound(count: int, side: int, share: float) -> float:
        return float(clopper_pearson(np.array([count]), np.array([runs]), share * risk)[side][0])

    counts, ends = (least, most), [bound(least, 0, 0.5), bound(most, 1, 0.5)]
    if threshold is None:
        return ends[0], ends[1]

    def holds(value: float) -> bool:
        return verdict_of(value, value, threshold) == "holds"

    own, other = (0, 1) if threshold.from_below else (1, 0)
    near = threshold.value, nextafter(threshold.value, -inf), nextafter(threshold.value, inf)
    if not holds(ends[own]) and holds(bound(counts[own], own, ONE_SIDED)):
        ends[own] = next(filter(holds, near))
    elif not holds(ends[other]):
        best_first = range(runs + 1) if own else range(runs, -1, -1)
        passing = bisect_left(best_first, True, key=lambda count: not holds(bound(count, own, ONE_SIDED)))
        wider = bound(counts[other], other, 1 - ONE_SIDED)
        # Beyond the two-sided bound of the worst count that passes, the one-sided test changes nothing.
        if passing and (own - other) * (bound(best_first[passing - 1], own, 0.5) - wider) >= 0:
            ends[other] = next(value for value in near if not holds(value)) if holds(wider) else wider
    return ends[0], ends[1]


def _most_mean(mean: float, variance: float, runs: int, risk: float) -> float:
    """Hoeffding's bound, or Maurer and Pontil's where gains scatter little; each at half the risk."""
    level, hoeffding = np.log(4 / risk), chernoff_upper(np.array([mean]), np.array([runs]), risk / 2)[0]
    if runs < 2:
        return float(hoeffding)
    return float(
        min(hoeffding, mean + np.sqrt(2 * variance * level / (runs - 1)) + 7 * level / 3 / (runs - 1))
    )


def _furthest(states: list[Floats]) -> Floats:
    rows = np.concatenate(states)
    return rows[np.unique(np.r_[rows.argmin(0), rows.argmax(0)])] if len(rows) else rows
