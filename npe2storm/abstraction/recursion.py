"""The recursion's step on the places q of a model, and the policy that it finds:

    V_s(q) = best over actions a of  [ share_s r(q, a) + (1 - share_s) E_a V_next ]

E is the least expectation that the intervals allow, layer by layer. So it always finds a lower bound; an
upper bound is 1 minus the lower bound on failing.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from npe2storm.abstraction.step import Step
from npe2storm.abstraction.ties import break_ties, danger
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.recursion import Backwards, Seen
from npe2storm.pctl.course import Course
from npe2storm.pctl.task import Solution

TIE = 1e-13  # rounding in a step's sums


class Recursion(Backwards):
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
        self.step, self.allowed, self.any_choice, self.per_cell = step, allowed, any_choice, per_cell
        self.states, self.space = (states := step.layers.states), states.space
        # A steady rise would hide behind a faster one. It comes to little only if it is far below the leak.
        drift = step.layers.leak / 100 if step.layers.leaks and step.is_bound else 1.0
        super().__init__(
            course, self.space.n_cells, states.owner, states.starts, states.arrivals, sweeps,
            course.maximise_intervals and step.is_bound, step.is_bound, drift, watch,
        )  # fmt: skip
        self.maximise = course.maximise_policy != self.flipped
        has_choice = step.layers.has_row.shape[1] > 1
        self.commits = chooses and has_choice and self.maximise and step.is_bound and not any_choice
        self.blank = None if blank_letter is None else self.worth[course.ends_on(blank_letter)]
        shape = course.decisions * self.commits, self.states.count
        self.choices = np.full(shape, -2, np.int16)  # until one is made
        self._risks: dict[tuple[bytes, bytes, bool], Floats] = {}

    def solve(self, from_starts: bool = True) -> Solution:
        """The values hold at the starts and beyond the cells. The policy is by stage and place."""
        solution = super().solve(from_starts)
        return replace(solution, policy=self.completed(self.choices)) if self.commits else solution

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

    def _fixed_point(self, block: list[int], keeps_choice: bool = False) -> list[Seen]:
        last = super()._fixed_point(block)
        # A place changes its action only for a better one, so its last attains the value. A cell's may be
        # worse for some of its places, and must prove its value anew.
        return super()._fixed_point(block, keeps_choice=True) if self.commits and self.per_cell else last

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

    def _by_action(self, values: Floats, stage: int, is_start: bool) -> Floats:
        earning, self.sweeps = self.course.earning, self.sweeps + 1
        by_action = self.step(values, is_start)
        if not (share := earning.share[stage] if earning else 0):
            return by_action
        earned = self._earned[self.states.starts if is_start else self.states.arrivals]
        return share * earned + (1 - share) * by_action

    @cached_property
    def _earned(self) -> Floats:
        earning = self.course.earning
        assert earning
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
