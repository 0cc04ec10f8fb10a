"""Questions about the cells, answered on an exported model, which may have further states."""

from dataclasses import dataclass, replace

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.rows import SMALLEST_BOUND
from npe2storm.abstraction.ties import SAFE_STEPS, break_ties, danger
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.bellman import row_values
from npe2storm.engines.native.engine import NativeEngine
from npe2storm.engines.recursion import Expect, Reaching, backwards
from npe2storm.imdp import IntervalMDP, spans
from npe2storm.pctl.task import Engine, Solution, Task

TIE = 1e-14  # rounding in a row's sum


@dataclass(frozen=True, eq=False)
class OnCells:
    """A landing state takes its sets from its cell. So a nested threshold, which must hold at every point,
    is judged on the cells alone."""

    engine: Engine
    states: ModelStates

    def solve(self, task: Task) -> Solution:
        solution, own = self.engine.solve(_handed_down(task, self.states)), slice(self.states.space.n_states)
        return replace(solution, low=solution.low[own], high=solution.high[own], policy=None)


class CellPolicies:
    """The model's own best policy may differ among a cell's landing states, and breaks ties as they come.
    These take one action per cell and step, and only those that are `supported` there."""

    def __init__(self, model: IntervalMDP, states: ModelStates, supported: Bools) -> None:
        self.model, self.states, self.space = model, states, states.space
        self.tried = supported.T & (self._by_cell(np.ones(model.n_rows), slice(self.space.n_cells)) > 0)
        self._risks: dict[tuple[bytes, bytes, bool], Floats] = {}

    def attained(self, task: Task) -> Solution:
        """The bound that such a policy attains, with the policy."""
        if task.last is None:
            return self._for_ever(task)
        space, sign = self.space, 1 if task.maximise_policy else -1
        policy = np.zeros((task.last, space.n_cells), np.int16)

        def expect(values: Floats, step: int) -> Floats:
            by_row = row_values(self.model, values, task.maximise_intervals)
            merit = np.where(self.tried, sign * self._by_cell(by_row, self._at_step(step)), -np.inf)
            decided = (~task.stay | (task.goal & (step >= task.first)))[: space.n_cells]
            policy[step] = self._choose(task, self.tried & (decided | (merit >= merit.max(0) - TIE)))
            return by_row[self._rows_taken(policy[step])]

        values = self._backwards(task, expect, task.last)[: space.n_states]
        values[values < 1e10 * SMALLEST_BOUND] = 0  # only the stand-ins for 0 got here
        return Solution(values, values, policy, task.last)

    def _for_ever(self, task: Task) -> Solution:
        """The model's own policy, as most of a cell's states have it. A tie may hide a loop, so it is broken
        only where nothing is left to gain, and the policy must then prove its value."""
        model, space = self.model, self.space
        best = NativeEngine(model, SMALLEST_BOUND).solve(_handed_down(task, self.states))
        # Pruning may have left one action in every state.
        choices = np.zeros((task.first + 1, model.n_states), int) if best.policy is None else best.policy
        lost = (
            (best.low <= 0 if task.maximise_policy else best.high >= 1)[: space.n_states]
            | ~task.stay
            | task.goal
        )
        policy = np.zeros((len(choices), space.n_cells), np.int16)
        for step, choice in enumerate(choices):
            is_taken = np.arange(model.n_rows) == (model.state_start[:-1] + choice)[model.state_of_row]
            votes = self._by_cell(is_taken * 1.0, self._at_step(step + (step == task.first))) * self.tried
            is_open = lost[: space.n_cells] & (task.first == 0)
            policy[step] = self._choose(task, self.tried & (is_open | (votes == votes.max(0))))

        rows = self._rows_taken(policy[-1])
        entries = spans(model.row_start, rows)
        chain = IntervalMDP(
            np.arange(model.n_states + 1), np.r_[0, np.cumsum(np.diff(model.row_start)[rows])],
            model.target[entries], model.lower[entries], model.upper[entries],
            {}, model.initial, model.action_names, model.action[rows],
        )  # fmt: skip
        rest = NativeEngine(chain, SMALLEST_BOUND).solve(replace(_handed_down(task, self.states), first=0))

        def expect(values: Floats, step: int) -> Floats:
            return row_values(model, values, task.maximise_intervals)[self._rows_taken(policy[step])]

        values = self._backwards(task, expect, task.first, rest.high if task.maximise_intervals else rest.low)
        return Solution(values[: space.n_states], values[: space.n_states], policy, best.iterations)

    def _rows_taken(self, choice: Ints) -> Ints:
        """Each state's. Where no action was tried, all lead to `unknown`."""
        model, cells = self.model, self.space.n_cells
        taken = np.where(choice < 0, model.action[model.state_start[:cells]], choice)
        owner = self.states.owner[model.state_of_row]
        return np.flatnonzero((owner >= cells) | (model.action == taken.take(owner, mode="clip")))

    def _choose(self, task: Task, best: Bools) -> Ints:
        shape = (len(best), *self.space.grid.shape)
        key = task.stay.tobytes(), task.goal.tobytes(), task.maximise_policy
        if key not in self._risks:
            self._risks[key] = self._risk(danger(task, self.space.n_cells))
        return np.where(
            best.any(0), break_ties(best.reshape(shape), self._risks[key].reshape(shape)).ravel(), -1
        )

    def _risk(self, task: Task) -> Floats:
        """Midway between its bounds, since either alone may be the same for all actions."""

        def by_row(values: Floats) -> Floats:
            return (row_values(self.model, values, False) + row_values(self.model, values, True)) / 2

        def safest(values: Floats, _: int) -> Floats:
            return np.minimum.reduceat(by_row(values), self.model.state_start[:-1])

        values = self._backwards(replace(task, first=0), safest, SAFE_STEPS - 1)
        return self._by_cell(by_row(values), slice(self.space.n_cells))

    def _backwards(self, task: Task, expect: Expect, steps: int, values: Floats | None = None) -> Floats:
        task = _handed_down(task, self.states)
        values = task.goal * 1.0 if values is None else values
        return backwards(
            expect, Reaching(task.stay, task.goal, task.first), values, steps, "Choosing actions"
        )

    def _at_step(self, step: int) -> slice:
        """The states in which a run can be."""
        is_start = step == 0 or self.states.landing is None
        return slice(self.space.n_cells) if is_start else slice(self.space.n_states, self.states.count)

    def _by_cell(self, by_row: Floats, states: slice) -> Floats:
        """(actions, cells) the mean over the rows of these states."""
        model, cells = self.model, self.space.n_cells
        rows = slice(model.state_start[states.start or 0], model.state_start[states.stop])
        index = model.action[rows].astype(int) * cells + self.states.owner[model.state_of_row[rows]]
        size = len(model.action_names) * cells
        return (np.bincount(index, by_row[rows], size) / np.bincount(index, None, size).clip(1)).reshape(
            -1, cells
        )


def _handed_down(task: Task, states: ModelStates) -> Task:
    return replace(task, stay=task.stay[states.owner], goal=task.goal[states.owner])
