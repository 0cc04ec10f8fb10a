"""The one question that every engine answers. All of PCTL is reduced to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from npe2storm.arrays import Bools, Floats, Ints

PRECISION = 1e-6  # the widest enclosure of an unbounded value, unless a solver reaches its work limit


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


class Engine(Protocol):
    def solve(self, task: Task) -> Solution: ...


# Solves a pessimistic task (surely-sets, minimising intervals) and its optimistic twin
# (possibly-sets, maximising intervals) together.
PairSolver = Callable[[Task, Task], tuple[Solution, Solution]]
