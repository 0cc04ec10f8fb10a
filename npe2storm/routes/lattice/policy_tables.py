"""A shield and a policy as an answer holds them."""

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.shield import Guarded, Shielded
from npe2storm.arrays import Floats, Ints
from npe2storm.pctl.course import Course
from npe2storm.pctl.evaluate import Bounds
from npe2storm.problem.schema import PolicyKeys
from npe2storm.results.progress import Progress
from npe2storm.results.result import Choices, LandingPolicy, Shield


class PolicyTables:
    """From a row for each stage of the course to the tables that users get. With an automaton their rows go
    by the progress before a cell is entered, so that one look-up gives the action and the next progress."""

    def __init__(self, states: ModelStates, course: Course) -> None:
        self.states, self.space, self.progress, self._stage = states, states.space, None, None
        if course.automaton:
            self.progress, kept = Progress.of(course.automaton, course.letter, self.space.n_cells)
            self._stage = kept[self.progress.after[:, :-1]]

    def actions(self, policy: Ints) -> Ints:
        """Of one that takes one action in each cell."""
        return self._arranged(policy[:, : self.space.n_cells].astype(np.int16))

    def on_places(self, policy: Ints) -> tuple[Ints, LandingPolicy | None]:
        """Of one that goes by the model's places."""
        states, at_cells = self.states, self.actions(policy)
        if (states.landing is None and states.start is None) or not len(policy):
            return at_cells, None
        table = self._by_progress(policy, states.arrivals)
        at_cells.reshape(len(table), -1)[1:] = table[1:, states.grid.cell_of(self.space.grid.centres)]
        start = (
            None
            if states.start is None
            else (states.start, int(self._by_progress(policy, states.starts[-1:])[0, 0]))
        )
        return at_cells, LandingPolicy(states.grid, table, start)

    def _by_progress(self, policy: Ints, places: Ints) -> Ints:
        return (
            policy[:, places]
            if self._stage is None
            else policy[self._stage[:, self.states.owner[places]], places]
        )

    def shield(self, shielded: Shielded, keys: PolicyKeys, bounds: Bounds, is_upper: bool) -> Shield:
        """`bounds` are the shield's own, and `is_upper` says which of them a policy attains."""
        cells = slice(self.space.n_cells)

        def shaped(per_state: Floats) -> Floats:
            return per_state[cells].reshape(self.space.grid.shape)

        def choices(guarded: Guarded) -> Choices:
            attained = shaped(1 - guarded.values if bounds.complement else guarded.values).clip(0, 1)
            other = shaped(bounds.lower if is_upper else bounds.upper).clip(0, 1)
            return Choices(
                self.actions(guarded.policy),
                self._arranged(guarded.allowed),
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
