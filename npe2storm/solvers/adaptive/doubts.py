"""What the check on the value function found, kept so that the interval model can allow for it too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.laws.learned.system_law import Part
from npe2storm.laws.learned.value_check import Shared, Shortfall
from npe2storm.laws.learned.windows import Field
from npe2storm.solvers.adaptive.evidence import greatest
from npe2storm.solvers.adaptive.trend_boxes import ActionLaw
from npe2storm.space.grid import Grid

MOST_VALUES = 32  # value functions that are kept for a fit


@dataclass(frozen=True, eq=False)
class FailedValues:
    """Rows lean from their higher values towards their lower ones. Probability sent to `unknown` would
    explain their shortfall too, but at a cost to the opposite bound."""

    grid: Grid
    values: Floats  # on its cells, and then the states beyond them
    shortfalls: Sequence[Shortfall]

    def at(self, targets: Grid) -> Floats:
        return np.r_[self.values[self.grid.cell_of(targets.centres)], self.values[self.grid.n_cells :]]


Leaning = tuple[FailedValues, Floats, Floats]  # per state the shortfall, and the mass if a row cannot lean


class Doubts:
    def __init__(self) -> None:
        self._masses: dict[Part, list[Field | Shared]] = defaultdict(list)
        self._failed: dict[Part, list[FailedValues]] = defaultdict(list)

    def add_masses(self, part: Part, masses: Iterable[Field | Shared]) -> None:
        self._masses[part] += masses

    def add_values(self, part: Part, failed: FailedValues) -> None:
        if len(self._failed[part]) == MOST_VALUES:
            self.add_masses(part, (each.mass for each in failed.shortfalls))
        elif failed.shortfalls:
            self._failed[part].append(failed)

    def on(self, action: ActionLaw, grid: Grid, cells: Sequence[Ints]) -> tuple[Floats, list[Leaning]]:
        """For the mesh of these cells, flat: the probability that may go to `unknown`, and how to lean."""
        spans = [
            (axis.slot_ends[0][own + 1], axis.slot_ends[1][own + 1]) for axis, own in zip(grid.axes, cells)
        ]

        def most(fields: Sequence[Field | Shared]) -> Floats:
            return greatest(fields, spans, action.spans).ravel().clip(0, 1).astype(float)

        leanings = [
            (failed, value, most([each.mass for each in failed.shortfalls]))
            for failed in self._failed[action.part]
            if (value := most([each.value for each in failed.shortfalls])).any()
        ]
        return most(self._masses[action.part]), leanings

    def anywhere_in(self, action: ActionLaw, grid: Grid) -> Bools:
        doubt, leanings = self.on(action, grid, list(map(np.arange, grid.shape)))
        return np.any([doubt, *(mass for _, _, mass in leanings)], axis=0)
