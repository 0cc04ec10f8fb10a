"""Bounds for every point of each cell, by the recursion on sub-cells q:

    V_k(q) = best over actions a of  min over x in q of  [ E_{x,a} V_{k+1} - margin(x, a) ]

Every recursion here finds a lower bound; an upper bound is 1 minus the lower bound on failing. Without
a horizon, iterates rise from 0 until none moves by more than SETTLED, and each of them is a bound.
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from itertools import islice

import numpy as np

from npe2storm.abstraction.ties import break_ties, danger
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.recursion import Reaching, backwards, iterates
from npe2storm.estimation.adaptive.tuning import TUNING
from npe2storm.methods.adaptive.subcells.bellman import Allowance
from npe2storm.methods.adaptive.subcells.operator import Findings, SubcellOperator
from npe2storm.pctl.task import Solution, Task
from npe2storm.runtime.progress import track

SETTLED = 2e-6  # twice the transforms' rounding
SWEEP_WORK = 3e8  # points in all sweeps of an unbounded recursion, each sweep counting as 20,000 more
SWEEPS = 60, 5000  # at least and at most; an estimate gets at most 300, and is then extrapolated
TITLE = "Bounding on sub-cells"

# Sees each step: the values after it; those per action and sub-cell; the chosen ones; and the choice per
# cell, if any.
Watch = Callable[[Floats, Floats, Floats, Ints | None], None]


def bound_on_sub_cells(
    operator: SubcellOperator, task: Task, allowance: Allowance, watch: Watch | None = None
) -> Solution:
    recursion = _Recursion(operator, task, allowance)
    recursion.watch = watch
    values = recursion.run()
    policy = None
    if recursion.commits:
        policy = np.zeros((len(recursion.choices), operator.space.n_states), np.int16)
        for step, choice in recursion.choices.items():
            policy[step, : operator.space.n_cells] = choice.ravel()
    return Solution(values, values, policy, recursion.sweeps, cut_short=recursion.cut_short)


def estimate_at_centres(operator: SubcellOperator, task: Task, without_data: float | None = None) -> Floats:
    """Per cell. A place without data is worth `without_data`, by default as much as `unknown`."""
    return _Recursion(operator, task, Allowance.NOTHING, without_data).run()[: operator.space.n_cells]


class _Recursion:
    def __init__(
        self, operator: SubcellOperator, task: Task, allowance: Allowance, without_data: float | None = None
    ) -> None:
        self.operator, self.task, self.allowance, self.without_data = operator, task, allowance, without_data
        self.is_bound = allowance is not Allowance.NOTHING
        self.flipped = task.maximise_intervals and self.is_bound
        self.maximise = task.maximise_policy != self.flipped
        # A bound that the policy is to attain takes one action per cell; any other, the best per point.
        self.commits = self.maximise and self.is_bound and operator.coverage.n_actions > 1
        self.objective = Reaching(
            operator.places(task.stay), operator.places(task.goal), task.first, won=float(not self.flipped)
        )
        self.wholly, self.partly = (
            known.T.reshape(-1, *operator.space.grid.shape)
            for known in (operator.coverage.wholly, operator.coverage.partly)
        )
        self.findings, self.choices = Findings(), dict[int, Ints]()
        self.keeps_choice = self.is_looping = self.cut_short = False
        self.sweeps = 0
        self.watch: Watch | None = None

    def run(self) -> Floats:
        """The value of every state."""
        task, operator = self.task, self.operator
        if task.last is None:
            values, steps = self.fixed_point(), max(task.first, 1)
        else:
            values, steps = self.at_the_end(self.objective.lost), task.last
        values = backwards(self.expect, self.objective, values, steps, TITLE)
        inside = operator.gather(np.minimum, values[: operator.n_sub_cells].reshape(operator.shape))
        result = np.r_[inside.ravel(), values[operator.n_sub_cells :]].astype(float)
        return 1 - result if self.flipped else result

    def at_the_end(self, undecided: float) -> Floats:
        values = np.full(len(self.objective.stay), self.objective.lost, np.float32)
        values[: self.operator.n_sub_cells] = undecided
        return self.objective.settle(values, self.task.first)

    def fixed_point(self) -> Floats:
        self.is_looping = True
        values = self.iterate()
        if self.commits:  # its actions changed on the way, so the last ones must prove their value
            self.keeps_choice = True
            values = self.iterate()
        self.is_looping = False
        return values

    def iterate(self) -> Floats:
        careful, beyond = self.allowance is Allowance.EVERYTHING, slice(self.operator.n_sub_cells, None)
        values = self.at_the_end(0 if careful else self.objective.lost)
        values[beyond] = self.objective.at(beyond).settle(values[-1], self.task.first)  # these change no more
        most = np.clip(
            SWEEP_WORK / (self.operator.n_points + 20_000), SWEEPS[0], SWEEPS[1] if careful else 300
        )
        stride, recent = int(most) // 6, deque[Floats](maxlen=3)

        def expect(values: Floats, step: int) -> Floats:
            expected = self.expect(values, step)
            return np.maximum(expected, values) if careful else expected  # or rounding would never settle

        sweeps = islice(iterates(expect, self.objective, values, self.task.first), 6 * stride)
        for sweep, (values, moved) in enumerate(track(sweeps, TITLE), 1):
            if moved < SETTLED:
                return values
            if sweep % stride == 0:
                recent.append(values)
        self.cut_short = True
        return values if careful else _limit(*recent)

    def expect(self, values: Floats, step: int) -> Floats:
        """Every state beyond the cells leads to `unknown`."""
        is_start = step == 0 and not self.is_looping
        by_action = self.by_action(values, step, is_start)
        if self.commits:
            if not (self.keeps_choice and step == self.task.first):
                self.choices[step] = self.choose(by_action, step, is_start)
            chosen = self.operator.spread(self.choices[step].clip(0))
            expected = np.take_along_axis(by_action, chosen[None], 0)[0]
        else:
            expected = by_action.max(0) if self.maximise else by_action.min(0)
        if self.watch and not self.is_looping:
            self.watch(values, by_action, expected, self.choices.get(step))
        return np.r_[expected.ravel(), np.full(len(values) - expected.size, values[-1])].astype(
            np.float32, copy=False
        )

    def by_action(self, values: Floats, step: int, is_start: bool) -> Floats:
        """(actions, *sub-cells)"""
        operator, self.sweeps = self.operator, self.sweeps + 1
        at_points = operator.at_points(values, step, self.objective, self.allowance, self.findings, is_start)
        blank = np.float32(values[-1] if self.without_data is None else self.without_data)
        if is_start and not self.is_bound:
            return operator.spread(np.where(self.wholly, operator.central(at_points), blank))
        # A start may be at its cell's worst point; later, noise has spread the run over the sub-cell.
        roughness = np.ones_like(operator.roughness) if is_start else operator.roughness * self.is_bound
        by_action = operator.across(at_points, roughness)
        if operator.without_data is not None:
            by_action[operator.without_data] = blank
        return by_action

    def choose(self, by_action: Floats, step: int, is_start: bool) -> Ints:
        """Per cell, an action that is best on average; at the start, best at its worst point. -1 for none."""
        operator, task = self.operator, self.task
        scores = [operator.gather(np.minimum, by_action)] if is_start else []
        scores.append(operator.gather(np.add, by_action) / self.sub_cells_per_cell)
        decided = ~task.stay | (task.goal & (step >= task.first))
        decided = decided[: operator.space.n_cells].reshape(operator.space.grid.shape)
        best = self.partly
        for score in scores:
            best = best & (decided | self.nearly_best(np.where(best, score, -1)))
        if self.allowance is not Allowance.EVERYTHING:
            return best.argmax(0)
        return np.where(best.any(0), break_ties(best, self.risk), -1)

    def nearly_best(self, score: Floats) -> Bools:
        top = score.max(0)
        if self.task.last is None:  # waiting for ever would be nearly as good at every step
            return (score == top) | (top <= TUNING.rounding)
        return score >= top - TUNING.tie * np.minimum(top, 1 - top).clip(0) - TUNING.rounding

    @cached_property
    def sub_cells_per_cell(self) -> Floats:
        return self.operator.gather(np.add, np.ones(self.operator.shape, np.float32))

    @cached_property
    def risk(self) -> Floats:
        """(actions, *cells)"""
        ahead = _Recursion(self.operator, danger(self.task, self.operator.space.n_cells), Allowance.NOTHING)
        values = ahead.at_the_end(0)
        for step in range((ahead.task.last or 0) - 1, 0, -1):
            values = ahead.objective.settle(ahead.expect(values, step), step)
        return self.operator.gather(np.add, ahead.by_action(values, 0, False)) / self.sub_cells_per_cell


def _limit(first: Floats, second: Floats, third: Floats) -> Floats:
    """Where evenly spaced iterates end if they go on slowing as they do (Aitken). It is no bound."""
    earlier, later = (np.abs(change).sum(dtype=float) for change in (second - first, third - second))
    ratio = min(later / max(earlier, 1e-30), 1 - 1e-6)
    return (third + (third - second) * np.float32(ratio / (1 - ratio))).clip(0, 1)
