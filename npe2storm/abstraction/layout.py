"""The *places* of a model: the states in which a run is between two steps of the system.

The cells come first, then `outside` and `unknown`, as in the `StateSpace`. *Landing states* may follow: a
grid of their own, to which every step leads. Then comes the start, if that is a point. A cell's rows hold for
each of its points, since a run may start at any. A landing state's need only hold for a run that noise has
just put there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.names import LANDING_LABEL, fresh_name
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace


@dataclass(frozen=True, eq=False)
class ModelStates:
    """No label changes within a landing state, though it may span several cells."""

    space: StateSpace
    landing: Grid | None = None
    start: Floats | None = None
    # Per axis and slab of landing states, how far a run's mean place may lie from the middle towards a side.
    roughness: tuple[Floats, ...] | None = None
    losses: tuple[Floats, ...] = ()  # likewise, the shift of a next state that costs as much as the slab does
    # In a model that follows path formulas: the original of each further state, and for each formula what
    # remains to be shown in every state.
    copied: Ints = field(default_factory=lambda: np.zeros(0, int))
    progress: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def grid(self) -> Grid:
        """That of the `arrivals`."""
        return self.landing or self.space.grid

    @cached_property
    def arrivals(self) -> Ints:
        """The places within the ranges to which steps lead."""
        return np.arange(self.grid.n_cells) + (0 if self.landing is None else self.space.n_states)

    @cached_property
    def starts(self) -> Ints:
        """The places whose values are bounds on the system."""
        return np.r_[: self.space.n_cells, self.originals - (self.start is not None) : self.originals]

    @property
    def beyond(self) -> Ints:
        return np.arange(self.space.n_cells, self.space.n_states)

    @property
    def originals(self) -> int:
        return self.space.n_states + (self.landing.n_cells if self.landing else 0) + (self.start is not None)

    @property
    def count(self) -> int:
        return self.originals + len(self.copied)

    @cached_property
    def original(self) -> Ints:
        return np.r_[: self.originals, self.copied]

    @cached_property
    def owner(self) -> Ints:
        """For each place, the one among the cells, `outside` and `unknown` whose labels it has."""
        points = [self.landing.centres] if self.landing else []
        points += [] if self.start is None else [self.start[None]]
        owners = [np.arange(self.space.n_states), *map(self.space.state_of, points)]
        return np.concatenate(owners)[self.original]

    @cached_property
    def labels(self) -> dict[str, Bools]:
        labels = {name: states[self.owner] for name, states in self.space.labels.items()}
        is_landing = np.isin(self.original, self.arrivals) & (self.landing is not None)
        if self.landing is not None:
            labels[fresh_name(LANDING_LABEL, labels)] = is_landing
        is_own = np.arange(self.count) == self.originals - 1
        return labels | {"start": labels["start"] & ~is_landing if self.start is None else is_own}

    @property
    def initial(self) -> Ints:
        return self.space.initial if self.start is None else self.starts[-1:]

    @cached_property
    def place_of_slot(self) -> Ints:
        """As `StateSpace.state_of_slot`, for the grid of the arrivals."""
        space, grid = self.space, self.grid
        pairs = zip(space.grid.axes, grid.axes)
        coarse = space.state_of_slot[np.ix_(*(np.r_[0, a.slot(b.centres), a.cells + 1] for a, b in pairs))]
        folded = [np.r_[axis.end_slots[0], 1 : axis.cells + 1, axis.end_slots[1]] for axis in grid.axes]
        own = np.pad(self.arrivals.reshape(grid.shape), 1)[np.ix_(*folded)]
        return np.where(coarse < space.n_cells, own, coarse)

    def place_of(self, points: Floats) -> Ints:
        """Where a step to each point arrives."""
        return self.place_of_slot[tuple(axis.slot(x) for axis, x in zip(self.grid.axes, points.T))]

    def earnings(self, name: str) -> Floats:
        """(2, actions or 1, places) the least and the greatest that a step earns."""
        space, reward = self.space, self.space.rewards[name]
        choices = reward.fixed.shape[1] if reward.depends_on_action else 1

        def on(grid: Grid, roughness: tuple[Floats, ...] | None = None) -> Floats:
            ends = space.earnings(name, grid, roughness)
            return np.array(
                [np.broadcast_to(end, (choices, *grid.shape)).reshape(choices, -1) for end in ends]
            )

        tables = [on(space.grid), np.tile(np.reshape(reward.range, (2, 1, 1)), (choices, len(self.beyond)))]
        if self.landing is not None:
            tables.append(on(self.landing, self.roughness))
        if self.start is not None:
            tables.append(
                np.array(reward.at(np.tile(self.start, (choices, 1)), np.arange(choices)))[..., None]
            )
        return np.concatenate(tables, axis=2)[..., self.original]
