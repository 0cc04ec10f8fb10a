"""The native solver: bounded values exact up to rounding, unbounded ones as a guaranteed enclosure."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.bellman import Step, threads
from npe2storm.errors import InputError
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.task import RewardTask, Solution, Task
from npe2storm.runtime.progress import track

if TYPE_CHECKING:
    from npe2storm.engines.native.graph import Graph

MAX_POLICY_ENTRIES = 10**9
_NEARLY_ZERO = 2.0**-53  # 1 minus it is still not 1


class NativeEngine:
    """Lower bounds up to `zero` stand for 0. With `policies`, a solution carries a policy if the model
    has several actions."""

    def __init__(self, model: IntervalMDP, zero: float = 0.0, policies: bool = True) -> None:
        self.model, self.zero = model, zero
        self.policies = policies and model.several_actions

    @cached_property
    def _graph(self) -> "Graph":
        from npe2storm.engines.native.graph import Graph

        return Graph(self.model, self.zero)

    def solve(self, task: Task) -> Solution:
        policy = self._empty_policy(task.first + 1 if task.last is None else task.last)
        if task.last is None:
            from npe2storm.engines.native.unbounded.enclose import enclose_chance

            rest, certainty = enclose_chance(self.model, self.zero, task)
            never, surely = certainty.never, certainty.surely
            if policy is not None and rest.policy is not None:
                policy[-1:] = rest.policy
            # The policy must keep to the bound that it promises, so that bound chooses it.
            promised = rest.low if task.maximise_policy else rest.high
            low, high = (
                self._recur(task, values, policy if values is promised else None)
                for values in (rest.low, rest.high)
            )
            iterations = task.first + rest.iterations
        else:
            low = high = self._recur(task, task.goal.astype(float), policy)
            never, surely, iterations = ~task.goal, task.goal, task.last
        if task.exact_ends:
            positive = self._possible(task, ~never, towards_goal=True)
            below_one = self._possible(task, ~surely, towards_goal=False)
            low, high = (
                np.where(positive & below_one, values.clip(_NEARLY_ZERO, 1 - _NEARLY_ZERO), positive)
                for values in (low, high)
            )
        elif self.zero and not task.maximise_intervals and task.last is not None:
            low = high = np.where(low < 1e10 * self.zero, 0.0, low)  # only the stand-ins got here
        return Solution(low, high, policy, iterations)

    def expect(self, task: RewardTask) -> Solution:
        if task.last is None:
            from npe2storm.engines.native.unbounded.enclose import enclose_total

            solution = enclose_total(self.model, self.zero, task)
            return solution if self.policies else replace(solution, policy=None)
        policy, everywhere = self._empty_policy(task.last), np.ones(self.model.n_states, bool)
        values = task.final.astype(float)
        with threads() as pool:
            step = Step(
                self.model, everywhere, task.maximise_policy, task.maximise_intervals, pool, task.earned
            )
            for now in track(range(task.last - 1, -1, -1), "Solving", task.last):
                values = step(values)
                if policy is not None:
                    policy[now] = step.choice
        values += 0.0  # turns -0 into 0
        return Solution(values, values, policy, task.last)

    def for_model(self, model: IntervalMDP) -> "NativeEngine":
        return NativeEngine(model, self.zero, self.policies)

    def _empty_policy(self, steps: int) -> Ints | None:
        if not self.policies:
            return None
        if steps * self.model.n_states > MAX_POLICY_ENTRIES:
            raise InputError(
                f"a policy for {steps:,} steps and {self.model.n_states:,} states exceeds the limit of "
                f"{MAX_POLICY_ENTRIES:,} entries; shorten the horizon, or leave it unbounded"
            )
        few = np.diff(self.model.state_start).max() < 2**15
        return np.zeros((steps, self.model.n_states), np.int16 if few else np.int32)

    def _recur(self, task: Task, values: Floats, policy: Ints | None) -> Floats:
        """From the values at the end of the task's finite part back to step 0, filling in `policy`."""
        with threads() as pool:
            for begin, end, active in _phases(task):
                step = Step(self.model, active, task.maximise_policy, task.maximise_intervals, pool)
                for now in track(range(end - 1, begin - 1, -1), "Solving", end - begin):
                    previous, values = values, step(values)
                    if begin < task.first:
                        values[~task.stay] = 0
                    settled = np.array_equal(values, previous)
                    if policy is not None:
                        policy[begin if settled else now : now + 1] = step.choice
                    if settled:
                        break
        return values

    def _possible(self, task: Task, states: Bools, towards_goal: bool) -> Bools:
        """The same recursion on sets: where success, or else failure, has positive probability."""
        model = self.model
        nowhere, every_row = np.zeros(model.n_states, bool), np.ones(model.n_rows, bool)
        over_actions = np.logical_or if task.maximise_policy == towards_goal else np.logical_and
        intervals_help = task.maximise_intervals == towards_goal
        for begin, end, active in _phases(task):
            for _ in range(begin, end):
                hit = self._graph.attractor(states, nowhere, every_row, False, intervals_help).hit
                decided = np.full_like(states, not towards_goal) if begin < task.first else states
                previous = states
                states = np.where(active, over_actions.reduceat(hit, model.state_start[:-1]), decided)
                if np.array_equal(states, previous):
                    break
        return states


def _phases(task: Task) -> list[tuple[int, int, Bools]]:
    """The finite ranges of steps, last first, and the states that are undecided in each: within the
    window the goal counts, and before it only staying does."""
    phases = [(task.first, task.last or 0, task.stay & ~task.goal), (0, task.first, task.stay)]
    return [(begin, end, active) for begin, end, active in phases if begin < end]
