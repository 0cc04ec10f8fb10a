"""Best single values from an ordinary MDP, for the methods that have no recursion of their own."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.on_model import ModelSolver
from npe2storm.abstraction.protocol import Estimate
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Bools, Floats
from npe2storm.pctl.task import Task
from npe2storm.space.states import StateSpace


class PointModel:
    """`rows` hold single probabilities. `sampling_error` says whether the method's intervals allow for
    any; if not, all of the gap that has no other cause is the grid's."""

    def __init__(
        self, space: StateSpace, supported: Bools, rows: Iterable[Rows], sampling_error: bool
    ) -> None:
        self.solver, self.sampling_error = ModelSolver(Layers.flat(space, supported, rows)), sampling_error

    def estimate(self, pessimistic: Task, optimistic: Task) -> Estimate:
        found = self.solver.estimate(pessimistic, optimistic)
        return replace(found, grid=np.full(len(found.grid), float(not self.sampling_error)))


def alike(space: StateSpace, one: Task, other: Task) -> bool:
    """Whether the tasks differ only in `unknown`, and no outside state's value depends on it."""
    decided = ~one.stay | (one.goal & (one.first == 0))
    same = (one.stay == other.stay) & (one.goal == other.goal)
    return bool(same[:-1].all() and decided[space.labels["outside"]].all())


def estimate_with_causes(
    space: StateSpace, pessimistic: Task, optimistic: Task, solve: Callable[[Task], Floats], grid: Floats
) -> Estimate:
    """`solve` gives a single value per state. What lies beyond the cells is made hopeful in two stages:
    first `unknown` as the cells reach it directly, then `outside` too."""

    def value(hopeful: Bools, barred: Bools) -> Floats:
        stay = np.where(hopeful, optimistic.stay, pessimistic.stay) & ~barred
        goal = np.where(hopeful, optimistic.goal, pessimistic.goal) & ~barred
        return solve(replace(pessimistic, stay=stay, goal=goal))

    outside, cells = space.labels["outside"], slice(space.n_cells)
    nowhere, beyond = np.zeros_like(outside), outside | space.labels["unknown"]
    least, most = value(nowhere, nowhere), value(beyond, nowhere)
    undecided = outside & (most > least + 0.5)
    staying = (value(beyond, undecided) if undecided.any() else most).clip(least, most)
    left, possibly = least + most - staying, np.maximum(solve(optimistic), most)
    return Estimate.between(least[cells], left[cells], most[cells], possibly[cells], grid)
