"""A shield and a policy as an answer holds them."""

import numpy as np

from npe2storm.abstraction.shield import Guarded, Shielded
from npe2storm.arrays import Floats, Ints
from npe2storm.pctl.course import Course
from npe2storm.pctl.evaluate import Bounds
from npe2storm.problem.schema import PolicyKeys
from npe2storm.results.progress import Progress
from npe2storm.results.result import Choices, Shield
from npe2storm.space.states import StateSpace


class PolicyTables:
    """From a row for each stage of the course to the tables that users get. With an automaton their rows go
    by the progress before a cell is entered, so that one look-up gives the action and the next progress."""

    def __init__(self, space: StateSpace, course: Course) -> None:
        self.space, self.progress, self._stage = space, None, None
        if course.automaton:
            self.progress, kept = Progress.of(course.automaton, course.letter, space.n_cells)
            self._stage = kept[self.progress.after[:, :-1]]

    def actions(self, policy: Ints) -> Ints:
        return self._arranged(policy[:, : self.space.n_cells].astype(np.int16))

    def shield(self, shielded: Shielded, keys: PolicyKeys, bounds: Bounds, is_upper: bool) -> Shield:
        """`bounds` are the shield's own, and `is_upper` says which of them a policy attains."""
        cells = slice(self.space.n_cells)

        def shaped(per_state: Floats) -> Floats:
            return per_state[cells].reshape(self.space.grid.shape)

        def choices(guarded: Guarded) -> Choices:
            attained = shaped(1 - guarded.values if bounds.complement else guarded.values).clip(0, 1)
            other = shaped(bounds.lower if is_upper else bounds.upper).clip(0, 1)
            allowed = guarded.allowed.reshape(*guarded.allowed.shape[:2], -1).swapaxes(1, 2)
            return Choices(
                self.actions(guarded.policy),
                self._arranged(allowed),
                np.minimum(attained, other),
                np.maximum(attained, other),
                guarded.cost and (shaped(guarded.cost[0]), shaped(guarded.cost[1])),
            )

        own, rule = choices(shielded.by_stage), choices(shielded.rule) if shielded.rule else None
        return Shield(keys.slack, keys.prefer, own.allowed, own.cost, choices(shielded.best), rule)

    def _arranged(self, table: np.ndarray) -> np.ndarray:
        if self._stage is not None:
            table = table[self._stage, np.arange(self.space.n_cells)]
        return table.reshape(len(table), *self.space.grid.shape, *table.shape[2:])
