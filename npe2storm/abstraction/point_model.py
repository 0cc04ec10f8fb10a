"""Best single values from an ordinary MDP, for the methods that have no recursion of their own."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.on_model import ModelSolver
from npe2storm.abstraction.protocol import Estimate
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Bools
from npe2storm.pctl.course import Course
from npe2storm.space.states import StateSpace


class PointModel:
    """`rows` hold single probabilities. `sampling_error` says whether the method's intervals allow for
    any; if not, all of the gap that has no other cause is the grid's."""

    def __init__(
        self, space: StateSpace, supported: Bools, rows: Iterable[Rows], sampling_error: bool
    ) -> None:
        self.solver, self.sampling_error = ModelSolver(Layers.flat(space, supported, rows)), sampling_error

    def estimate(self, pessimistic: Course, optimistic: Course) -> Estimate:
        found = self.solver.estimate(pessimistic, optimistic)
        return replace(found, grid=np.full(len(found.grid), float(not self.sampling_error)))
