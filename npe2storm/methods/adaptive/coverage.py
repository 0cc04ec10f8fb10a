"""Which fit speaks for each cell and action."""

import numpy as np

from npe2storm.arrays import Bools
from npe2storm.data.transitions import Actions
from npe2storm.estimation.adaptive.system_law import Law
from npe2storm.methods.adaptive.doubts import Doubts
from npe2storm.methods.adaptive.trend_boxes import ActionLaw
from npe2storm.runtime.progress import track
from npe2storm.space.grid import Grid

SUPPORT_POINTS = 60_000  # at which one action's support is judged


class Coverage:
    """`among_samples`: we drew the samples ourselves, all over this grid and under these actions."""

    def __init__(self, grid: Grid, law: Law, actions: Actions, among_samples: bool) -> None:
        self.grid, self.n_actions = grid, len(actions)
        self.actions = [
            ActionLaw(part, index, inputs if part.action is None else inputs[:0], among_samples)
            for part in law.parts
            for index, (name, inputs) in enumerate(zip(actions.names, actions.inputs))
            if part.action in (None, name)
        ]
        points = SUPPORT_POINTS // int(np.sqrt(len(actions)))
        self.known = {
            action: action.cells_known(grid, points) for action in track(self.actions, "Locating the data")
        }
        # Per cell and action: whether the data speak for all of the cell, and for any of it.
        self.wholly: Bools = np.zeros((grid.n_cells, len(actions)), bool)
        self.partly: Bools = self.wholly.copy()
        for action, (wholly, partly) in self.known.items():
            self.wholly[:, action.action] |= wholly
            self.partly[:, action.action] |= partly
        self.doubts = Doubts()

    @property
    def cells_in_doubt(self) -> Bools:
        found = np.zeros(self.grid.n_cells, bool)
        for action, (_, partly) in self.known.items():
            found |= partly & self.doubts.anywhere_in(action, self.grid)
        return found
