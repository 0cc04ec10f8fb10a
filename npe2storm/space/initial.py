"""The states of an answer without a lattice: the initial set as the only cell, `outside` and `unknown`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.space.axis import axis_over
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Region
from npe2storm.space.rewards import StepReward
from npe2storm.space.states import MAYBE_PREFIX, StateSpace

Box = tuple[Floats, Floats]  # the lowest and the highest corner
ROUNDING = 1e-12  # of a range


@dataclass(frozen=True, eq=False)
class InitialSpace(StateSpace):
    """It has no `state_of_slot`, which would take 3^d entries. A point within the ranges but beyond the
    initial set is `unknown`."""

    domain: Grid = field(kw_only=True)

    @property
    def ranges(self) -> Grid:
        return self.domain

    def state_of(self, points: Floats) -> Ints:
        return np.where(self.speaks_for(points), 0, np.where(self.domain.cell_of(points) < 0, 1, 2))

    def speaks_for(self, points: Floats) -> Bools:
        return in_box(self.domain, (self.grid.lo, self.grid.hi), points)


def initial_box(domain: Grid, initial: Box | None) -> Box:
    """With finite sides, which end on values where a variable takes only some."""
    lo, hi = np.clip(initial or (domain.lo, domain.hi), domain.lo, domain.hi)
    for index, axis in enumerate(domain.axes):
        if axis.values is not None:
            within = axis.values[(lo[index] <= axis.values) & (axis.values <= hi[index])]
            lo[index], hi[index] = (
                within[[0, -1]] if len(within) else axis.snapped(np.r_[lo[index], hi[index]])
            )
    return lo, hi


def in_box(domain: Grid, box: Box, points: Floats) -> Bools:
    points, slack = domain.fold(points), ROUNDING * (domain.hi - domain.lo)
    within = ((box[0] - slack <= points) & (points <= box[1] + slack)).all(1)
    return within & ~np.any([axis.unlisted(column) for axis, column in zip(domain.axes, points.T)], axis=0)


def initial_space(
    domain: Grid, regions: Mapping[str, Region], box: Box, rewards: Mapping[str, StepReward]
) -> InitialSpace:
    labels, maybe = {}, {}
    for name, region in regions.items():
        surely, possibly = map(bool, region.over(list(zip(*box))))
        labels[name], maybe[name] = np.array([surely, False, False]), MAYBE_PREFIX + name
        labels[maybe[name]] = np.array([possibly and not surely, True, False])
    labels |= dict(zip(("start", "outside", "unknown"), np.eye(3, dtype=bool)))
    grid = Grid(tuple(map(axis_over, domain.names, *box)))
    return InitialSpace(grid, regions, np.zeros(0, np.int32), labels, maybe, rewards, domain=domain)
