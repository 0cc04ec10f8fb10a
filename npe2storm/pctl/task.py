"""The two questions that engines answer on a plain model: those that Storm takes."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.imdp import IntervalMDP

# The widest enclosure of an unbounded value, as a share of one above 1, short of a solver's work limit.
PRECISION = 1e-6


@dataclass(frozen=True, eq=False)
class Task:
    """The chance of `stay U[first, last] goal`. Next is `true U[1, 1] goal`."""

    stay: Bools
    goal: Bools
    first: int
    last: int | None  # None: unbounded
    maximise_policy: bool
    maximise_intervals: bool
    # Whether values may be 0 or 1 only where they are exactly that, as a threshold of 0 or 1 needs.
    exact_ends: bool = False
    sharp: bool = False  # whether an enclosure must be narrow enough to tell a tie with a threshold


@dataclass(frozen=True, eq=False)
class RewardTask:
    """The expectation of what `last` steps earn, plus `final` where they end. With a `goal` instead, of
    what the steps before it earn, which is infinite on a run that never gets there."""

    earned: Floats  # per row
    final: Floats  # per state
    last: int | None
    goal: Bools | None
    maximise_policy: bool
    maximise_intervals: bool
    sharp: bool = False


@dataclass(frozen=True, eq=False)
class Solution:
    """Per state, an enclosure of the value; `low` equals `high` for a bounded task."""

    low: Floats
    high: Floats
    # policy[step, state] is the position of an action among the state's own. Steps count from 0;
    # an unbounded task has first + 1 of them, and the last one applies from then on.
    policy: Ints | None = None
    iterations: int = 0
    cut_short: bool = False  # whether a limit of work ended an unbounded recursion before it had settled

    @property
    def widths(self) -> Floats:
        """0 where the value is known to be infinite."""
        return np.subtract(self.high, self.low, out=np.zeros(len(self.low)), where=self.low < np.inf)


class Engine(Protocol):
    def solve(self, task: Task) -> Solution: ...


class ModelEngine(Engine, Protocol):
    """For a model taken as it is."""

    def expect(self, task: RewardTask) -> Solution: ...

    def for_model(self, model: IntervalMDP) -> "ModelEngine":
        """An engine like this one for another model, such as a product with an automaton."""
        ...
