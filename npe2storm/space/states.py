"""The states of an abstraction: the cells in row-major order, then `outside`, then `unknown`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Region
from npe2storm.space.rewards import StepReward

BUILT_IN_LABELS = ("outside", "unknown", "start")
TERMINATED = "terminated"  # built in too, for an environment
MAYBE_PREFIX = "maybe_"  # labels the states that are possibly, but not surely, in a region


@dataclass(frozen=True, eq=False)
class StateSpace:
    """There is one `outside` state for each combination of regions that the faces of the ranges meet."""

    grid: Grid
    regions: Mapping[str, Region]
    # The state of each slot of the grid extended by one unbounded slot at both ends of each axis.
    # Beyond a clipped edge that is the edge's own state; beyond a wrapped one, the opposite edge's.
    state_of_slot: Ints
    labels: dict[str, Bools]  # as exported: the regions, their `maybe_` twins and the built-in labels
    maybe: dict[str, str]  # region -> its `maybe_` label, for those that have one
    rewards: Mapping[str, StepReward] = field(default_factory=dict)
    unseparated: Grid | None = None  # the grid as it was, if this one's lines were moved

    @property
    def ranges(self) -> Grid:
        """A grid that covers the state ranges."""
        return self.grid

    @property
    def n_cells(self) -> int:
        return self.grid.n_cells

    @property
    def n_states(self) -> int:
        return len(self.labels["unknown"])

    @property
    def unknown(self) -> int:
        return self.n_states - 1

    @property
    def initial(self) -> Ints:
        return np.flatnonzero(self.labels["start"])

    @cached_property
    def kinds(self) -> Ints:
        """A number for each state, the same for those whose labels are."""
        named = [states for name, states in self.labels.items() if name != "start"]
        return np.unique(np.column_stack(named), axis=0, return_inverse=True)[1].ravel()

    def has_cells_of(self, other: "StateSpace") -> bool:
        pairs = zip(self.grid.axes, other.grid.axes)
        return type(self) is type(other) and all(np.array_equal(a.borders, b.borders) for a, b in pairs)

    def state_of(self, points: Floats) -> Ints:
        return self.state_of_slot[tuple(axis.slot(x) for axis, x in zip(self.grid.axes, points.T))]

    def speaks_for(self, points: Floats) -> Bools:
        """Whether each point lies in a cell whose labels are true of it. A point on the edges of two
        regions may be like neither of the cells beside it."""
        state, points = self.state_of(points), self.grid.fold(points)
        agrees = state < self.n_cells
        for axis, column in zip(self.grid.axes, points.T):
            agrees &= ~axis.unlisted(column)
        for name, region in self.regions.items():
            undecided = self.labels[self.maybe[name]][state] if name in self.maybe else False
            agrees &= undecided | (self.labels[name][state] == region.contains(points))
        return agrees

    def separated(self) -> "StateSpace":
        """The same states, on a grid whose lines carry no probability."""
        return replace(self, grid=self.grid.separated(), unseparated=self.unseparated or self.grid)

    def earnings(
        self, reward: str, parts: Grid, roughness: tuple[Floats, ...] | None = None
    ) -> tuple[Floats, Floats]:
        """As `StepReward.over`, for another grid over the ranges."""
        return self.rewards[reward].over(self.unseparated or self.grid, parts, roughness)


def state_space(
    grid: Grid, regions: Mapping[str, Region], initial: tuple[Floats, Floats] | None = None
) -> StateSpace:
    """`initial` is a box's lowest and highest corner (equal for a point); by default all cells start."""
    extended = tuple(cells + 2 for cells in grid.shape)
    slots = [np.r_[axis.end_slots[0], 1 : axis.cells + 1, axis.end_slots[1]] for axis in grid.axes]
    folded = np.ravel_multi_index(tuple(mesh(slots).T), extended)
    inner = np.pad(np.ones(grid.shape, bool), 1).ravel()
    outer = ~inner & (folded == np.arange(len(folded)))

    # Per slot and region: 0 not in it, 1 possibly, 2 surely.
    membership = np.zeros((len(folded), len(regions)), np.int8)
    for column, region in enumerate(regions.values()):
        membership[:, column] = np.sum(region.classify(grid), axis=0)
    faces, face_of = np.unique(membership[outer], axis=0, return_inverse=True)
    if not len(faces):  # nothing can leave, but the layout of states stays the same
        faces = np.zeros((1, len(regions)), np.int8)

    state = np.zeros(len(folded), np.int32)
    state[inner] = np.arange(grid.n_cells)
    state[outer] = grid.n_cells + face_of.ravel()
    by_state = np.vstack([membership[inner], faces, np.zeros((1, len(regions)), np.int8)])
    index = np.arange(len(by_state))

    labels = {name: by_state[:, column] == 2 for column, name in enumerate(regions)}
    maybe = {}
    for column, name in enumerate(regions):
        if (partly := by_state[:, column] == 1).any():
            maybe[name] = MAYBE_PREFIX + name
            labels[maybe[name]] = partly
    labels["outside"] = (index >= grid.n_cells) & (index < index[-1])
    labels["unknown"] = index == index[-1]
    labels["start"] = np.r_[_cells_meeting(grid, initial), np.zeros(len(faces) + 1, bool)]
    return StateSpace(grid, regions, state[folded].reshape(extended), labels, maybe)


def _cells_meeting(grid: Grid, box: tuple[Floats, Floats] | None) -> Bools:
    """A side that ends on a grid line brings in the cell beyond it only for a point mass on that line."""
    if box is None:
        return np.ones(grid.n_cells, bool)
    spans = []
    for axis, lo, hi in zip(grid.axes, np.maximum(box[0], grid.lo), np.minimum(box[1], grid.hi)):
        least, greatest = (ends[1:-1] for ends in axis.slot_ends)
        met = np.flatnonzero((least <= hi) & (lo <= greatest))
        first, last = met[[0, -1]] if len(met) else axis.slot(np.full(2, (lo + hi) / 2)) - 1
        spans.append(slice(first, last + 1))
    chosen = np.zeros(grid.shape, bool)
    chosen[tuple(spans)] = True
    return chosen.ravel()
