"""Which fit speaks for each cell and action."""

import numpy as np

from npe2storm.arrays import Bools
from npe2storm.data.transitions import Actions
from npe2storm.laws.learned.system_law import Law
from npe2storm.runtime.progress import track
from npe2storm.solvers.adaptive.doubts import Doubts
from npe2storm.solvers.adaptive.levels import Levels
from npe2storm.solvers.adaptive.trend_boxes import ActionLaw
from npe2storm.space.grid import Grid

SUPPORT_POINTS = 60_000  # at which one action's support is judged


class Coverage:
    """`among_samples`: we drew the samples ourselves, all over this grid and under these actions."""

    def __init__(self, grid: Grid, law: Law, actions: Actions, among_samples: bool) -> None:
        self.grid, self.n_actions = grid, len(actions)
        self.levels = Levels.of(actions, [part.law for part in law.parts], among_samples)
        self.actions = [
            ActionLaw(part, index, inputs if part.action is None else inputs[:0], among_samples, level)
            for part in law.parts
            for index, (name, inputs) in enumerate(zip(actions.names, actions.inputs))
            if part.action in (None, name)
            for level in self.levels
        ]
        self._position = {action: index for index, action in enumerate(self.actions)}
        points = SUPPORT_POINTS // int(np.sqrt(len(actions) * len(self.levels)))
        self.known = {
            action: action.cells_known(grid, points) for action in track(self.actions, "Locating the data")
        }
        known = np.zeros((len(self.levels), 2, grid.n_cells, len(actions)), bool)
        for action, cells in self.known.items():
            known[action.level.index, ..., action.action] |= cells
        # Per cell and action: whether the data speak for all of the cell, and for any of it, at every level.
        self.wholly, self.partly = np.logical_and.reduce(known)
        self.doubts = Doubts()

    def at_all_levels(self, action: ActionLaw) -> list[ActionLaw]:
        first = self._position[action] - action.level.index
        return self.actions[first : first + len(self.levels)]

    @property
    def cells_in_doubt(self) -> Bools:
        found = np.zeros(self.grid.n_cells, bool)
        for action, (_, partly) in self.known.items():
            found |= partly & self.doubts.anywhere_in(action, self.grid)
        return found
