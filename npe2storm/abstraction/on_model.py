"""Questions about the cells, answered on an exported model, which may have further states."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.parts import Parts
from npe2storm.abstraction.rows import MOST_TRANSITIONS, SMALLEST_BOUND
from npe2storm.abstraction.stages import Recursion, Step
from npe2storm.abstraction.tracking import Tracking
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.bellman import row_values
from npe2storm.engines.native.engine import NativeEngine
from npe2storm.engines.recursion import Expect, Objective, Reaching, backwards
from npe2storm.imdp import IntervalMDP, spans
from npe2storm.pctl.course import LOST, WON, Course, Question, as_course
from npe2storm.pctl.names import reward_structure
from npe2storm.pctl.task import ModelEngine, RewardTask, Solution, Task

TIE = 1e-14  # rounding in a row's sum


@dataclass(frozen=True, eq=False)
class Exported:
    """`plain` has the cells and the landing states. The model that is written may have copies of them too,
    with which it follows some courses."""

    plain: IntervalMDP
    model: IntervalMDP
    states: ModelStates  # of `model`
    ends: Mapping[object, tuple[str, str]]  # by a followed course's key, the labels where it is lost and won

    @classmethod
    def of(cls, model: IntervalMDP, states: ModelStates) -> "Exported":
        return cls(model, model, states, {})

    @property
    def plain_states(self) -> ModelStates:
        return ModelStates(self.states.space, self.states.landing)


@dataclass(frozen=True, eq=False)
class OnCells:
    """A landing state takes its sets from its cell. So a nested threshold, which must hold at every point,
    is judged on the cells alone."""

    engine: ModelEngine
    exported: Exported

    def solve(self, question: Question) -> Solution:
        if isinstance(question, Task):
            solution = self.engine.solve(_handed_down(question, self.exported.states))
        else:
            solution = self._expected(question) if question.earning else self._accepted(question)
        own = slice(self.exported.states.space.n_states)
        return replace(solution, low=solution.low[own], high=solution.high[own], policy=None)

    def _accepted(self, course: Course) -> Solution:
        exported, aims = self.exported, (course.maximise_policy, course.maximise_intervals)
        if course.key in exported.ends:
            lost, won = (exported.model.labels[name] for name in exported.ends[course.key])
            return self.engine.solve(Task(~lost, won, 0, None, *aims))
        own = Tracking(exported.plain_states, [course]).product(exported.plain, MOST_TRANSITIONS)
        (stage,) = own.stages
        return self.engine.for_model(own.model).solve(Task(stage != LOST, stage == WON, 0, None, *aims))

    def _expected(self, course: Course) -> Solution:
        earning, model = course.earning, self.exported.model
        assert earning
        reward = model.rewards[reward_structure(earning.reward, course.maximise_intervals)]
        earned = (reward.state[model.state_of_row] + reward.action) * (not earning.is_final)
        aims = course.maximise_policy, course.maximise_intervals
        task = RewardTask(earned, reward.state * earning.is_final, course.decisions, None, *aims)
        solution = self.engine.expect(task)
        values = earning.scaled(solution.low / max(earning.steps, 1)) * (earning.steps > 0)
        return replace(solution, low=values, high=values)


class ModelStep(Step):
    """For policies that take one action per cell, and only one that is `supported` there."""

    title, rounding, tie = "Choosing actions", TIE, 0.0

    def __init__(
        self, model: IntervalMDP, states: ModelStates, supported: Bools, is_bound: bool = True
    ) -> None:
        self.model, self.states, self.supported, space = model, states, supported, states.space
        self.is_bound = self.is_careful = is_bound
        self.parts, self.points = Parts(space, states.landing or space.grid), model.n_transitions // 10
        self.has_row = np.zeros((len(model.action_names), model.n_states), bool)
        self.has_row[model.action, model.state_of_row] = True
        self.tried = (supported.T & self.has_row[:, : space.n_cells]).reshape(-1, *space.grid.shape)

    def by_action(self, values: Floats, blank: float, until: Objective, stage: int, is_start: bool) -> Floats:
        model, space, at_states = self.model, self.states.space, np.zeros(self.model.n_states)
        at_states[self.states.of_target] = values
        by_row = row_values(model, at_states, False)
        if not self.is_bound:  # midway, since either bound alone may be the same for all actions
            by_row = (by_row + row_values(model, at_states, True)) / 2
        table = np.full(self.has_row.shape, blank)
        table[model.action, model.state_of_row] = np.where(by_row < 1e10 * SMALLEST_BOUND, 0, by_row)
        if is_start:
            return self.parts.spread(table[:, : space.n_cells].reshape(self.tried.shape))
        return table[:, self.states.of_target[: self.parts.count]].reshape(-1, *self.parts.shape)

    def estimating(self) -> "ModelStep":
        return ModelStep(self.model, self.states, self.supported, is_bound=False)


class CellPolicies:
    """The model's own best policy may differ among a cell's landing states, and breaks ties as they come.
    These take one action per cell and step, and only those that are `supported` there."""

    def __init__(self, model: IntervalMDP, states: ModelStates, supported: Bools) -> None:
        self.model, self.states, self.space, self.supported = model, states, states.space, supported
        self.tried = self.step().tried.reshape(-1, self.space.n_cells)

    def step(self) -> Step:
        return ModelStep(self.model, self.states, self.supported)

    def attained(self, question: Question) -> Solution:
        """The bound that such a policy attains, with the policy."""
        if isinstance(question, Task) and question.last is None:
            return self._for_ever(question)
        return Recursion(self.step(), as_course(question)).solve()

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
        ties = Recursion(self.step(), as_course(task))
        for step, choice in enumerate(choices):
            is_taken = np.arange(model.n_rows) == (model.state_start[:-1] + choice)[model.state_of_row]
            votes = self._by_cell(is_taken * 1.0, self._at_step(step + (step == task.first))) * self.tried
            is_open = lost[: space.n_cells] & (task.first == 0)
            as_good = self.tried & (is_open | (votes == votes.max(0)))
            policy[step] = ties.safest(as_good.reshape(-1, *space.grid.shape), step).ravel()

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

    def _backwards(self, task: Task, expect: Expect, steps: int, values: Floats) -> Floats:
        task = _handed_down(task, self.states)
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
