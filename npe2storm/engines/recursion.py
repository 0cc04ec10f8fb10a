"""The one recursion backwards through the stages s of a course:

    V_s = step_s( the value of entering each place, from stage s )

A subclass has the step: on a model's layers, or on a certificate's sub-cells. Where stages repeat, iterates
rise from 0, and each of them is a bound. Source: Zhang and Soudjani, (2.11) and (2.12).
"""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.course import DONE, WON, Course
from npe2storm.pctl.task import Solution
from npe2storm.runtime.progress import track

# The most that all further sweeps are foreseen to move a value, if they go on slowing as they do.
SETTLED = 1e-7


@dataclass(frozen=True, eq=False)
class Seen:
    """One stage, once it is settled."""

    stage: int
    places: Ints  # the starts, or else the arrivals
    values: Floats  # of entering each of all places
    by_action: Floats  # (places, actions); NaN where there is no row
    expected: Floats  # under the choice
    is_open: Bools  # whether a run can be there in this stage, with nothing decided
    weight: int  # the steps that it stands for


class Backwards(ABC):
    """Each place has the letter of the state that is its `owner`. Runs begin in `starts`, and steps lead to
    `arrivals`. If `flipped`, it works on the chances of failing. Stages that repeat are settled once a sweep
    moves them by less than the `drift`; unless it `is_bound`, their limit may be guessed."""

    def __init__(
        self,
        course: Course,
        n_cells: int,
        owner: Ints,
        starts: Ints,
        arrivals: Ints,
        most_sweeps: int,
        flipped: bool = False,
        is_bound: bool = True,
        drift: float = 1.0,
        watch: Callable[[Seen], None] | None = None,
    ) -> None:
        self.course, self.order, self.letter = course, course.order(n_cells), course.letter[owner]
        self.starts, self.arrivals, self.watch = starts, arrivals, watch or (lambda seen: None)
        self.most_sweeps, self.flipped, self.is_bound, self.drift = most_sweeps, flipped, is_bound, drift
        worth = np.zeros(3)
        worth[[WON, DONE]] = 1, course.earning.scaled(np.zeros(1))[0] if course.earning else 0
        self.worth = 1 - worth if flipped else worth
        self.unknown = self.worth[course.ends_on(course.letter[-1])]  # per stage
        self.expected, self.first_iterate = dict[int, Floats](), np.zeros(len(arrivals))  # at the arrivals
        self.sweeps, self.cut_short = 0, False

    @abstractmethod
    def _back(self, stage: int, is_start: bool, keeps_choice: bool, repeats: int = 0) -> Seen:
        """One step, at the starts or else at the arrivals. `repeats` counts the sweeps of its block."""

    def solve(self, from_starts: bool = True) -> Solution:
        order, at_start = self.order, dict[int, Floats]()
        waiting = Counter(after for successors in order.successors.values() for after in successors)
        for block, repeats in track(order.blocks, "Solving", len(order.blocks)):
            if repeats:
                for seen in self._fixed_point(block):
                    self.watch(seen)
            elif waiting[block[0]] or block[0] not in order.starts or not from_starts:
                self.watch(self._settle(block[0]))
            for stage in order.starts.intersection(block) if from_starts else ():
                self.watch(seen := self._back(stage, is_start=True, keeps_choice=True))
                at_start[stage] = seen.expected
            used = [after for stage in block for after in order.successors[stage]]
            waiting.subtract(used)
            for stage in {*used, *block}:  # each may be large
                if not waiting[stage]:
                    self.expected.pop(stage, None)
        values = self._entering(self.course.first, at_start, self.starts)
        values = 1 - values if self.flipped else values
        return Solution(values, values, None, self.sweeps, self.cut_short)

    def _fixed_point(self, block: list[int], keeps_choice: bool = False) -> list[Seen]:
        stride, settled = max(self.most_sweeps // 6, 1), SETTLED if self.is_bound else 100 * SETTLED
        self.expected |= dict.fromkeys(block, self.first_iterate)
        recent, moves = deque[Floats](maxlen=3), deque([1.0], maxlen=8)
        for sweep in track(iter(range(1, 6 * stride + 1)), "Solving"):
            moved, last = 0.0, []
            for stage in block:
                before = self.expected[stage]
                last.append(seen := self._settle(stage, keeps_choice, min(sweep, 30)))
                moved = max(moved, float(np.abs(seen.expected - before).max(where=seen.is_open, initial=0)))
            rate = min(moved / moves[0], 1) ** (1 / len(moves))
            if moved <= min(settled * (1 - rate), self.drift):
                return last
            moves.append(moved)
            if sweep % stride == 0 and not self.is_bound:
                recent.append(np.array([seen.expected * seen.is_open for seen in last]))
        self.cut_short = True
        if not self.is_bound:
            self.expected |= dict(zip(block, _limit(*recent)))
        return last

    def _settle(self, stage: int, keeps_choice: bool = False, repeats: int = 0) -> Seen:
        seen = self._back(stage, False, keeps_choice, repeats)
        self.expected[stage] = seen.expected
        return seen

    def _entering(self, moves: Ints, expected: dict[int, Floats], places: Ints) -> Floats:
        """The value of entering each place, if it is one of those or lies beyond the cells."""
        values, onward = np.r_[self.unknown, self.worth][moves][self.letter], moves[self.letter[places]]
        for stage in expected.keys() & set(moves[self.order.letters].tolist()):
            values[places[onward == stage]] = expected[stage][onward == stage]
        return values


def _limit(first: Floats, second: Floats, third: Floats) -> Floats:
    """Where evenly spaced iterates end if they go on slowing as they do (Aitken). It is no bound."""
    earlier, later = (np.abs(change).sum() for change in (second - first, third - second))
    ratio = min(later / max(earlier, 1e-30), 1 - 1e-9)
    return (third + (third - second) * ratio / (1 - ratio)).clip(0, 1)
