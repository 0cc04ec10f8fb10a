"""A bound on a property at the start, with what it rests on.

Each question has one source, which the problem picks before any result is seen. Showing the tighter of two
would pick out the one that has gone wrong, so two claims meet only in `join`.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from npe2storm.abstraction.protocol import Guarantee
from npe2storm.arrays import Floats
from npe2storm.pctl.evaluate import verdict_of
from npe2storm.pctl.syntax import Threshold
from npe2storm.solvers.forward.runs import Run

Scope = Literal["every point", "on average"]  # of the initial set; over the initial law
Side = Literal["lower", "upper"]
# "cells" only sums up the initial cells' bounds; "model" is the value of the start's own state.
Source = Literal["cells", "model", "plain runs", "fitted runs", "episodes"]
SOURCES: dict[Source, str] = {
    "cells": "the initial cells",
    "model": "the interval model",
    "plain runs": "plain runs",
    "fitted runs": "runs of a fitted law",
    "episodes": "the recorded episodes",
}
WEAKEST_FIRST = ("none", "observed", "cell-average", "asymptotic", "approximate", "certified", "model-based")
CONTRADICTED = "The bounds from {} and those from {} contradict each other, so one of them is wrong. {}"


def strength(guarantee: Guarantee) -> int:
    return WEAKEST_FIRST.index(guarantee.kind)


def is_proof(guarantee: Guarantee) -> bool:
    return guarantee.kind in ("certified", "model-based")


@dataclass(frozen=True)
class Basis:
    """What one side of a claim rests on."""

    source: Source
    guarantee: Guarantee
    risk: float | None  # its share of the chance that the claim is wrong; None where none is stated

    @classmethod
    def half_of(cls, source: Source, guarantee: Guarantee) -> "Basis":
        """For either side of a pair that holds with the guarantee's confidence."""
        return cls(
            source, guarantee, None if guarantee.confidence is None else (1 - guarantee.confidence) / 2
        )


@dataclass(frozen=True)
class PlainRuns:
    """A proof, from counting real runs, of what the answer's policy attains from the start."""

    runs: int
    lower: float
    upper: float
    examples: tuple[Run, ...] = field(default=(), repr=False)  # the first few


@dataclass(frozen=True, eq=False)
class Claim:
    lower: float
    upper: float
    estimate: float  # at the worst start
    box: tuple[Floats, Floats]  # the lowest and the highest corner of the starts
    below: Basis
    above: Basis
    scope: Scope = "every point"
    range: tuple[float, float] = 0.0, 1.0  # of all the values that it could have
    verdict: str | None = None  # as in `Answer`
    samples_to_decide: int | None = None  # in all, if the estimate stays; None if no number would
    failures: tuple[Run, ...] = field(default=(), repr=False)  # a few real runs that broke the property
    plain_runs: PlainRuns | None = None
    more_samples: str = ""  # a sentence on where further samples would narrow it most
    notes: tuple[str, ...] = ()

    @property
    def counterexamples(self) -> list[Floats]:
        """Each has a row per state, up to the step that decided it."""
        return [run.states for run in self.failures]

    @property
    def lower_guarantee(self) -> Guarantee:
        return self.below.guarantee

    @property
    def upper_guarantee(self) -> Guarantee:
        return self.above.guarantee

    @property
    def guarantee(self) -> Guarantee:
        """The weaker side's, with the confidence at which both hold."""
        weaker = min(self.lower_guarantee, self.upper_guarantee, key=strength)
        if self.below == self.above or self.below.risk is None or self.above.risk is None:
            return weaker
        return replace(weaker, confidence=round(1 - self.below.risk - self.above.risk, 15))

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple(dict.fromkeys([self.below.source, self.above.source]))

    @property
    def is_point(self) -> bool:
        return self.scope == "every point" and np.array_equal(*self.box)

    def judged(self, threshold: Threshold | None) -> "Claim":
        if threshold is None or self.guarantee.kind == "none":
            return replace(self, verdict=None)
        return replace(self, verdict=verdict_of(self.lower, self.upper, threshold))


def join(own: Claim, other: Claim, takes: Side | None = None) -> Claim:
    """`own`, with the side that it `takes` from `other`, each side at its own risk. With no side to take,
    `other` only checks it. The result is yet to be `judged`.

    If they contradict each other, a proof stands and takes nothing; any other claim widens to hold both."""
    if max(own.lower, other.lower) <= min(own.upper, other.upper):
        joined = own
        if takes:  # the end of the range needs no guarantee, so it cannot weaken one
            is_end = getattr(other, takes) == other.range[takes == "upper"]
            joined = (_widened if is_end else _with_side)(replace(own, range=other.range), takes, other)
        return replace(joined, estimate=float(np.clip(own.estimate, joined.lower, joined.upper)))
    if is_proof(own.guarantee) and not is_proof(other.guarantee):
        joined, outcome = own, "The first are a proof, and the others are set aside."
    else:
        joined = own if own.lower <= other.lower else _widened(own, "lower", other)
        joined = joined if own.upper >= other.upper else _widened(joined, "upper", other)
        outcome = "The bounds for the start hold both."
    if takes:
        joined = _with_side(joined, takes, replace(joined, lower=other.range[0], upper=other.range[1]))
    note = CONTRADICTED.format(SOURCES[own.sources[0]], SOURCES[other.sources[0]], outcome)
    return replace(joined, notes=(*own.notes, note))


def _with_side(claim: Claim, side: Side, other: Claim) -> Claim:
    if side == "lower":
        return replace(claim, lower=other.lower, below=other.below)
    return replace(claim, upper=other.upper, above=other.above)


def _widened(claim: Claim, side: Side, other: Claim) -> Claim:
    """A wider bound still rests on what the narrower one did."""
    return _with_side(claim, side, replace(other, below=claim.below, above=claim.above))
