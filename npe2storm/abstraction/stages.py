"""The recursion through the stages of a course, on the parts q of the cells:

    V_s(q) = best over actions a of  [ share_s r(q, a) + (1 - share_s) step_a(V_next)(q) ]

A `Step` says what a step is: on sub-cells, or in an interval model. Every recursion here finds a lower
bound; an upper bound is 1 minus the lower bound on failing. Where stages repeat, iterates rise from 0 until
none moves by more than SETTLED, and each of them is a bound.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from npe2storm.abstraction.parts import Parts
from npe2storm.abstraction.ties import break_ties, danger
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.recursion import Objective, Reaching
from npe2storm.pctl.course import DONE, LOST, WON, Course
from npe2storm.pctl.task import Solution
from npe2storm.runtime.progress import track

SETTLED = 2e-6  # twice the rounding of single-precision transforms
UNFINISHED = 1e-3  # a loop counts as cut short if as many sweeps again might move a bound by so much
SWEEP_WORK = 3e8  # points in all sweeps of a loop, each sweep counting as 20,000 more
SWEEPS = 60, 5000  # at least and at most; an estimate gets at most 300, and is then extrapolated


class Step(Protocol):
    """It serves one recursion."""

    parts: Parts
    tried: Bools  # (actions, *cells) those that a policy may take
    is_bound: bool  # or else it gives the best single value
    is_careful: bool  # whether its bound is one that we report
    points: int  # the work of a step
    rounding: float
    tie: float  # actions count as equally good within this share of the distance to 0 or 1
    title: str

    def by_action(self, values: Floats, blank: float, until: Objective, stage: int, is_start: bool) -> Floats:
        """(actions, *parts) from the values of entering each place. Without data a step is worth `blank`.
        `until` judges rows that a step passes over. A start may lie at its cell's worst point, while later
        noise has spread the run over a part."""

    def estimating(self) -> "Step":
        """Its twin for the best single value."""


@dataclass(frozen=True, eq=False)
class Seen:
    """One stage, once it is settled."""

    stage: int
    values: Floats  # of entering each place
    by_action: Floats
    expected: Floats  # per part, under the choice
    choice: Ints | None  # per cell, if the recursion makes one
    is_start: bool
    repeats: bool


class Recursion:
    """With `allowed`, which gives each stage's (actions, *cells), it chooses only among those; with
    `any_choice`, its bound holds whichever of them is taken. A place without data is worth as much as a run
    that reads `blank_letter` for ever, by default that of `unknown`."""

    def __init__(
        self,
        step: Step,
        course: Course,
        allowed: Callable[[int], Bools] | None = None,
        any_choice: bool = False,
        blank_letter: int | None = None,
        watch: Callable[[Seen], None] | None = None,
    ) -> None:
        self.step, self.course, self.allowed, self.any_choice = step, course, allowed, any_choice
        self.parts, self.space, self.watch = step.parts, step.parts.space, watch
        self.flipped = course.maximise_intervals and step.is_bound
        self.maximise = course.maximise_policy != self.flipped
        # A bound that the policy is to attain takes one action per cell; any other, the best per point.
        self.commits = self.maximise and step.is_bound and len(step.tried) > 1 and not any_choice
        self.order, self.letter = course.order(self.space.n_cells), self.parts.places(course.letter)
        self.dtype = np.float32 if step.rounding > 1e-9 else np.float64

        worth = np.zeros(3)
        worth[[WON, DONE]] = 1, course.earning.scaled(np.zeros(1))[0] if course.earning else 0
        self.worth = 1 - worth if self.flipped else worth
        self.unknown = self.worth[course.ends_on(course.letter[-1])]  # per stage
        self.blank = self.unknown if blank_letter is None else self.worth[course.ends_on(blank_letter)]
        self.expected, self.choices = dict[int, Floats](), dict[int, Ints]()
        self.sweeps, self.cut_short = 0, False
        self._risks: dict[tuple[bytes, bytes], Floats] = {}

    def solve(self) -> Solution:
        """The value of every state. The policy has a row for each stage."""
        order, at_start = self.order, dict[int, Floats]()
        waiting = Counter(after for successors in order.successors.values() for after in successors)
        for block, repeats in track(order.blocks, self.step.title, len(order.blocks)):
            if repeats:
                self._fixed_point(block)
            elif waiting[block[0]] or block[0] not in order.starts:
                self._report(self._settle(block[0]))
            for stage in order.starts.intersection(block):
                self._report(seen := self._back(stage, is_start=True, keeps_choice=stage in self.expected))
                at_start[stage] = seen.expected
            used = [after for stage in block for after in order.successors[stage]]
            waiting.subtract(used)
            for stage in {*used, *block}:  # each may be large
                if not waiting[stage]:
                    self.expected.pop(stage, None)
        values = self._entering(self.course.first, at_start)
        inside = self.parts.gather(np.minimum, values[: self.parts.count].reshape(self.parts.shape))
        values = np.r_[inside.ravel(), values[self.parts.count :]].astype(float)
        values = 1 - values if self.flipped else values
        return Solution(values, values, self._policy(), self.sweeps, self.cut_short)

    def _policy(self) -> Ints | None:
        if not self.commits:
            return None
        policy = np.zeros((self.course.decisions, self.space.n_states), np.int16)
        for stage, row in enumerate(policy):
            choice = self.choices[stage] if stage in self.choices else self.safest(self.step.tried, stage)
            row[: self.space.n_cells] = choice.ravel()
        return policy

    def _report(self, seen: Seen) -> None:
        if self.watch:
            self.watch(seen)

    def _fixed_point(self, block: list[int]) -> None:
        last = self._iterate(block, keeps_choice=False)
        if self.commits and self.step.is_careful:  # its actions changed, so the last must prove their value
            last = self._iterate(block, keeps_choice=True)
        for seen in last:
            self._report(seen)

    def _iterate(self, block: list[int], keeps_choice: bool) -> list[Seen]:
        careful = self.step.is_careful
        for stage in block:
            self.expected[stage] = np.full(self.parts.shape, 0 if careful else self.worth[LOST], self.dtype)
        most = min(SWEEP_WORK / (self.step.points + 20_000), SWEEPS[1] if careful else 300)
        stride = int(max(most / len(block), SWEEPS[0])) // 6
        recent, letter = deque[Floats](maxlen=3), self.letter[: self.parts.count].reshape(self.parts.shape)
        is_open = [self.course.open_in(stage)[letter] for stage in block]
        for sweep in track(iter(range(1, 6 * stride + 1)), self.step.title):
            moved, last = 0.0, []
            for stage, matters in zip(block, is_open):
                before = self.expected[stage]
                last.append(self._settle(stage, keeps_choice, repeats=True))
                if careful:  # or rounding would never settle
                    self.expected[stage] = np.maximum(self.expected[stage], before)
                moved = max(moved, float(np.abs(self.expected[stage] - before).max(where=matters, initial=0)))
            if moved < SETTLED:
                return last
            if sweep % stride == 0 and not careful:
                recent.append(np.array([self.expected[stage] * each for stage, each in zip(block, is_open)]))
        self.cut_short |= moved * 6 * stride > UNFINISHED
        if not careful:
            self.expected |= dict(zip(block, _limit(*recent)))
        return last

    def _settle(self, stage: int, keeps_choice: bool = False, repeats: bool = False) -> Seen:
        seen = self._back(stage, False, keeps_choice, repeats)
        self.expected[stage] = seen.expected
        return seen

    def _back(self, stage: int, is_start: bool, keeps_choice: bool, repeats: bool = False) -> Seen:
        values = self._entering(self.course.moves[stage], self.expected)
        by_action = self._by_action(values, stage, is_start)
        if self.commits:
            if not keeps_choice:
                self.choices[stage] = self._choose(by_action, stage, is_start, repeats)
            chosen = self.parts.spread(self.choices[stage].clip(0))
            expected = np.take_along_axis(by_action, chosen[None], 0)[0]
        elif self.allowed and self.any_choice:
            allowed = self.allowed(stage)
            expected = by_action.min(0, where=self.parts.spread(allowed | ~allowed.any(0)), initial=1)
        else:
            expected = by_action.max(0) if self.maximise else by_action.min(0)
        return Seen(stage, values, by_action, expected, self.choices.get(stage), is_start, repeats)

    def _entering(self, moves: Ints, expected: dict[int, Floats]) -> Floats:
        """The value of entering each place. Every state beyond the cells leads to `unknown`."""
        values = np.r_[self.unknown, self.worth].astype(self.dtype)[moves][self.letter]
        inside = slice(self.parts.count)
        for stage in expected.keys() & set(moves[self.order.letters].tolist()):
            np.copyto(values[inside], expected[stage].ravel(), where=(moves == stage)[self.letter[inside]])
        return values

    def _by_action(self, values: Floats, stage: int, is_start: bool) -> Floats:
        earning, self.sweeps = self.course.earning, self.sweeps + 1
        share = earning.share[stage] if earning else 0
        if share == 1:
            return np.broadcast_to(self._earned, (len(self.step.tried), *self.parts.shape))
        by_action = self.step.by_action(values, self.blank[stage], self._until, stage, is_start)
        return self.dtype(share) * self._earned + self.dtype(1 - share) * by_action if share else by_action

    @cached_property
    def _earned(self) -> Floats:
        assert (earning := self.course.earning)
        least, greatest = map(earning.scaled, self.space.earnings(earning.reward, self.parts.grid))
        earned = 1 - greatest if self.flipped else least if self.step.is_bound else (least + greatest) / 2
        return earned.astype(self.dtype)

    @cached_property
    def _until(self) -> Objective:
        task = self.course.as_until(0)
        stay, goal = self.parts.places(task.stay), self.parts.places(task.goal)
        return Reaching(stay, goal, task.first, won=float(not self.flipped))

    def _choose(self, by_action: Floats, stage: int, is_start: bool, repeats: bool) -> Ints:
        """Per cell, an action that is best on average; at the start, best at its worst point. -1 for none."""
        scores = [self.parts.gather(np.minimum, by_action)] if is_start else []
        scores.append(self.parts.mean(by_action))
        decided = ~self.course.open_in(stage)[self.course.letter[: self.space.n_cells]]
        best = self.allowed(stage) if self.allowed else self.step.tried
        for score in scores:
            top = (score := np.where(best, score, -1)).max(0)
            if repeats:  # waiting for ever would be nearly as good at every step
                is_good = (score == top) | (top <= self.step.rounding)
            else:
                tie = 0 if self.course.earning else self.step.tie
                is_good = score >= top - tie * np.minimum(top, 1 - top).clip(0) - self.step.rounding
            best = best & (decided.reshape(top.shape) | is_good)
        if not self.step.is_careful:
            return best.argmax(0)
        choice = self.safest(best, stage)
        if repeats and stage in self.choices:  # of equals, the first to get there makes progress
            earlier = self.choices[stage]
            is_kept = np.take_along_axis(best, earlier.clip(0)[None], 0)[0] & (top > self.step.rounding)
            choice = np.where(is_kept, earlier, choice)
        return choice

    def safest(self, best: Bools, stage: int) -> Ints:
        task = danger(self.course.as_until(stage), self.space.n_cells)
        if (key := (task.stay.tobytes(), task.goal.tobytes())) not in self._risks:
            ahead = Recursion(self.step.estimating(), Course.of_until(task))
            for later in range(len(ahead.course.moves) - 1, -1, -1):
                seen = ahead._settle(later)
            self._risks[key] = self.parts.mean(seen.by_action)
        return np.where(best.any(0), break_ties(best, self._risks[key]), -1)


def _limit(first: Floats, second: Floats, third: Floats) -> Floats:
    """Where evenly spaced iterates end if they go on slowing as they do (Aitken). It is no bound."""
    earlier, later = (np.abs(change).sum(dtype=float) for change in (second - first, third - second))
    ratio = min(later / max(earlier, 1e-30), 1 - 1e-6)
    return (third + (third - second) * np.float32(ratio / (1 - ratio))).clip(0, 1)
