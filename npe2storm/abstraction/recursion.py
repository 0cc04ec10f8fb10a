"""The one recursion backwards through the stages s of a course, on the places q of a model:

    V_s(q) = best over actions a of  [ share_s r(q, a) + (1 - share_s) E_a V_next ]

E is the least expectation that the intervals allow, layer by layer. Every recursion here finds a lower bound;
an upper bound is 1 minus the lower bound on failing. Where stages repeat, iterates rise from 0, and each of
them is a bound. Source: Zhang and Soudjani, (2.11) and (2.12).
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npe2storm.abstraction.step import Step
from npe2storm.abstraction.ties import break_ties, danger
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.course import DONE, WON, Course
from npe2storm.pctl.task import Solution
from npe2storm.runtime.progress import track

TIE = 1e-13  # rounding in a step's sums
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


class Recursion:
    """With `allowed`, which is (stages, cells, actions), it chooses only among those; with
    `any_choice`, its bound holds whichever of them is taken. With `per_cell`, all of a cell takes one action.
    A step without data is worth as much as a run that reads `blank_letter` for ever, by default that of
    `unknown`. Stages that repeat get at most so many `sweeps`."""

    def __init__(
        self,
        step: Step,
        course: Course,
        allowed: Bools | None = None,
        any_choice: bool = False,
        per_cell: bool = False,
        blank_letter: int | None = None,
        watch: Callable[[Seen], None] | None = None,
        chooses: bool = True,
        sweeps: int = 2000,
    ) -> None:
        self.step, self.course, self.allowed, self.any_choice = step, course, allowed, any_choice
        self.states, self.space, self.watch = step.layers.states, step.layers.states.space, watch
        self.per_cell, self.most_sweeps = per_cell, sweeps
        self.flipped = course.maximise_intervals and step.is_bound
        self.maximise = course.maximise_policy != self.flipped
        has_choice = step.layers.has_row.shape[1] > 1
        self.commits = chooses and has_choice and self.maximise and step.is_bound and not any_choice
        self.order, self.letter = course.order(self.space.n_cells), course.letter[self.states.owner]
        worth = np.zeros(3)
        worth[[WON, DONE]] = 1, course.earning.scaled(np.zeros(1))[0] if course.earning else 0
        self.worth = 1 - worth if self.flipped else worth
        self.unknown = self.worth[course.ends_on(course.letter[-1])]  # per stage
        self.blank = None if blank_letter is None else self.worth[course.ends_on(blank_letter)]
        self.expected = dict[int, Floats]()  # at the arrivals
        shape = course.decisions * self.commits, self.states.count
        self.choices = np.full(shape, -2, np.int16)  # until one is made
        self.sweeps, self.cut_short = 0, False
        self._risks: dict[tuple[bytes, bytes, bool], Floats] = {}

    def solve(self, from_starts: bool = True) -> Solution:
        """The values hold at the starts and beyond the cells. The policy is by stage and place."""
        order, at_start = self.order, dict[int, Floats]()
        waiting = Counter(after for successors in order.successors.values() for after in successors)
        for block, repeats in track(order.blocks, "Solving", len(order.blocks)):
            if repeats:
                self._fixed_point(block)
            elif waiting[block[0]] or block[0] not in order.starts or not from_starts:
                self._report(self._settle(block[0]))
            for stage in order.starts.intersection(block) if from_starts else ():
                self._report(seen := self._back(stage, is_start=True, keeps_choice=True))
                at_start[stage] = seen.expected
            used = [after for stage in block for after in order.successors[stage]]
            waiting.subtract(used)
            for stage in {*used, *block}:  # each may be large
                if not waiting[stage]:
                    self.expected.pop(stage, None)
        values = self._entering(self.course.first, at_start, self.states.starts)
        values = 1 - values if self.flipped else values
        policy = self.completed(self.choices) if self.commits else None
        return Solution(values, values, policy, self.sweeps, self.cut_short)

    def completed(self, choices: Ints) -> Ints:
        """With the safest action wherever none was chosen, but a policy may be asked for one."""
        for stage, row in enumerate(choices):
            for is_start, places in enumerate((self.states.arrivals, self.states.starts)):
                is_asked = self.per_cell or bool(self.course.automaton) or is_start != bool(stage)
                if is_asked and (lacking := row[places] == -2).any():
                    alone = row[places, None] == np.arange(self.step.layers.tried.shape[1])
                    best = np.where(lacking[:, None], self.step.layers.tried[places], alone)
                    row[places] = self._safest(best, stage, bool(is_start))
        return choices.clip(-1)

    def _report(self, seen: Seen) -> None:
        if self.watch:
            self.watch(seen)

    def _fixed_point(self, block: list[int]) -> None:
        last = self._iterate(block, keeps_choice=False)
        # A place changes its action only for a better one, so its last attains the value. A cell's may be
        # worse for some of its places, and must prove its value anew.
        if self.commits and self.per_cell:
            last = self._iterate(block, keeps_choice=True)
        for seen in last:
            self._report(seen)

    def _iterate(self, block: list[int], keeps_choice: bool) -> list[Seen]:
        is_bound, stride = self.step.is_bound, max(self.most_sweeps // 6, 1)
        for stage in block:
            self.expected[stage] = np.zeros(len(self.states.arrivals))
        # A steady rise would hide behind a faster one. It comes to little only if it is far below the leak.
        layers = self.step.layers
        drift = layers.leak / 100 if layers.leaks and is_bound else 1.0
        recent, moves = deque[Floats](maxlen=3), deque([1.0], maxlen=8)
        for sweep in track(iter(range(1, 6 * stride + 1)), "Solving"):
            moved, last = 0.0, []
            for stage in block:
                before = self.expected[stage]
                last.append(seen := self._settle(stage, keeps_choice, min(sweep, 30)))
                moved = max(moved, float(np.abs(seen.expected - before).max(where=seen.is_open, initial=0)))
            rate = min(moved / moves[0], 1) ** (1 / len(moves))
            if moved <= min((SETTLED if is_bound else 100 * SETTLED) * (1 - rate), drift):
                return last
            moves.append(moved)
            if sweep % stride == 0 and not is_bound:
                recent.append(np.array([seen.expected * seen.is_open for seen in last]))
        self.cut_short = True
        if not is_bound:
            self.expected |= dict(zip(block, _limit(*recent)))
        return last

    def _settle(self, stage: int, keeps_choice: bool = False, repeats: int = 0) -> Seen:
        seen = self._back(stage, False, keeps_choice, repeats)
        self.expected[stage] = seen.expected
        return seen

    def _back(self, stage: int, is_start: bool, keeps_choice: bool, repeats: int = 0) -> Seen:
        places = self.states.starts if is_start else self.states.arrivals
        values = self._entering(self.course.moves[stage], self.expected, self.states.arrivals)
        if self.blank is not None:
            values[self.space.unknown] = self.blank[stage]
        by_action, is_open = (
            self._by_action(values, stage, is_start),
            self.course.open_in(stage)[self.letter[places]],
        )
        if self.commits and stage < len(self.choices):
            earlier = self.choices[stage, places]
            if not keeps_choice or ((earlier == -2).any() and not repeats):
                chosen = self._choose(by_action, is_open, stage, is_start, bool(repeats))
                self._keep(stage, places, np.where(keeps_choice & (earlier > -2), earlier, chosen))
            taken = np.take_along_axis(by_action, self.choices[stage, places, None].clip(0), 1)[:, 0]
            expected = np.where(self.choices[stage, places] < 0, np.fmin.reduce(by_action, 1), taken)
        elif self.any_choice:
            allowed = self._allowed(stage)[self.states.owner[places]]
            expected = np.fmin.reduce(by_action, 1, where=allowed | ~allowed.any(1, keepdims=True), initial=1)
        else:
            expected = (np.fmax if self.maximise else np.fmin).reduce(by_action, 1)
        return Seen(stage, places, values, by_action, expected, is_open, max(repeats, 1))

    def _entering(self, moves: Ints, expected: dict[int, Floats], places: Ints) -> Floats:
        """The value of entering each place, if it is one of those or lies beyond the cells."""
        values, onward = np.r_[self.unknown, self.worth][moves][self.letter], moves[self.letter[places]]
        for stage in expected.keys() & set(moves[self.order.letters].tolist()):
            values[places[onward == stage]] = expected[stage][onward == stage]
        return values

    def _by_action(self, values: Floats, stage: int, is_start: bool) -> Floats:
        earning, self.sweeps = self.course.earning, self.sweeps + 1
        by_action = self.step(values, is_start)
        if not (share := earning.share[stage] if earning else 0):
            return by_action
        earned = self._earned[self.states.starts if is_start else self.states.arrivals]
        return share * earned + (1 - share) * by_action

    @cached_property
    def _earned(self) -> Floats:
        assert (earning := self.course.earning)
        least, greatest = earning.scaled(self.states.earnings(earning.reward))
        return (1 - greatest if self.flipped else least if self.step.is_bound else (least + greatest) / 2).T

    def _choose(self, by_action: Floats, is_open: Bools, stage: int, is_start: bool, repeats: bool) -> Ints:
        """-1 where no action was tried."""
        places = self.states.starts if is_start else self.states.arrivals
        owner, best = self.states.owner[places], self.step.layers.tried[places]
        if self.per_cell:  # best on average
            by_action = np.column_stack(
                [np.bincount(owner, each) / np.bincount(owner) for each in by_action.T]
            )
            best = np.column_stack([np.bincount(owner, each) > 0 for each in best.T])
            by_action, best = (
                by_action[owner],
                (best if self.allowed is None else self._allowed(stage))[owner],
            )
        top = np.where(best, by_action, -1).max(1, keepdims=True)
        best = best & (~is_open[:, None] | (by_action >= top - TIE))
        if not repeats:
            return self._safest(best, stage, is_start)
        # Waiting for ever would be as good at every step; the first to get there makes progress.
        earlier = self.choices[stage, places]
        is_kept = np.take_along_axis(best, earlier.clip(0)[:, None], 1)[:, 0] & (earlier >= 0)
        return np.where(is_open & (top[:, 0] > TIE), np.where(is_kept, earlier, best.argmax(1)), -2)

    def _allowed(self, stage: int) -> Bools:
        assert self.allowed is not None
        return self.allowed[min(stage, len(self.allowed) - 1)]

    def _keep(self, stage: int, places: Ints, choice: Ints) -> None:
        if self.per_cell:  # any of a cell's places has one of its best actions
            by_cell = np.full(self.space.n_states, -2)
            by_cell[self.states.owner[places]] = choice
            self.choices[stage] = by_cell[self.states.owner]
        else:
            self.choices[stage, places] = choice

    def _safest(self, best: Bools, stage: int, is_start: bool) -> Ints:
        task = danger(self.course.as_until(stage), self.space.n_cells)
        if (key := (task.stay.tobytes(), task.goal.tobytes(), is_start)) not in self._risks:
            ahead = Recursion(self.step.estimating(helped=True), Course.of_until(task))
            for later in range(len(ahead.course.moves) - 1, 0, -1):
                ahead._settle(later)
            self._risks[key] = ahead._back(0, is_start, False).by_action
        grid = self.space.grid if is_start else self.states.grid
        return np.where(best.any(1), break_ties(best, self._risks[key], grid.shape), -1)


def _limit(first: Floats, second: Floats, third: Floats) -> Floats:
    """Where evenly spaced iterates end if they go on slowing as they do (Aitken). It is no bound."""
    earlier, later = (np.abs(change).sum() for change in (second - first, third - second))
    ratio = min(later / max(earlier, 1e-30), 1 - 1e-9)
    return (third + (third - second) * ratio / (1 - ratio)).clip(0, 1)
