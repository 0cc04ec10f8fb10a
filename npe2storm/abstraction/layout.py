"""The states and actions of an exported model.

The cells come first, then `outside` and `unknown`, as in the `StateSpace`. *Landing states* may follow: a
grid as fine as the cells or finer, to which every step leads. A cell's rows hold for each of its points,
since a run may start at any. A landing state's need only hold for a run that noise has just put there.
"""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Bools, Ints
from npe2storm.pctl.names import LANDING_LABEL, fresh_name
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace


@dataclass(frozen=True)
class Allowed:
    """What a model may take."""

    budget: int  # transitions up to which landing states are made finer
    limit: int  # transitions beyond which there is no model
    landing: bool = True
    actions: Literal["auto", "all", "useful"] = "auto"  # auto: all, if they fit within the limit


@dataclass(frozen=True, eq=False)
class ModelStates:
    space: StateSpace
    landing: Grid | None = None
    # In a model that follows path formulas: the original of each further state, and for each formula what
    # remains to be shown in every state.
    copied: Ints = field(default_factory=lambda: np.zeros(0, int))
    progress: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def cell_of_landing(self) -> Ints:
        return np.zeros(0, int) if self.landing is None else self.space.grid.cell_of(self.landing.centres)

    @cached_property
    def owner(self) -> Ints:
        """For each state, the one among the cells, `outside` and `unknown` whose labels it has."""
        return np.r_[: self.space.n_states, self.cell_of_landing][self.original]

    @cached_property
    def original(self) -> Ints:
        return np.r_[: self.space.n_states + len(self.cell_of_landing), self.copied]

    @property
    def count(self) -> int:
        return len(self.owner)

    @cached_property
    def labels(self) -> dict[str, Bools]:
        labels = {name: states[self.owner] for name, states in self.space.labels.items()}
        if self.landing is not None:
            is_landing, name = self.original >= self.space.n_states, fresh_name(LANDING_LABEL, labels)
            labels |= {"start": labels["start"] & ~is_landing, name: is_landing}
        return labels

    @cached_property
    def target_owner(self) -> Ints:
        """`owner`, for the states of `targets`."""
        space = self.space
        return (
            self.owner
            if self.landing is None
            else np.r_[self.cell_of_landing, space.n_cells : space.n_states]
        )

    @cached_property
    def targets(self) -> StateSpace:
        """Where steps lead, numbered as the methods build their rows: a grid, `outside`, and `unknown`."""
        space, grid = self.space, self.landing
        if grid is None:
            return space
        slots = [
            np.r_[0, cells.slot(fine.centres), cells.cells + 1]
            for cells, fine in zip(space.grid.axes, grid.axes)
        ]
        coarse = space.state_of_slot[np.ix_(*slots)]
        folded = [np.r_[axis.end_slots[0], 1 : axis.cells + 1, axis.end_slots[1]] for axis in grid.axes]
        own = np.pad(np.arange(grid.n_cells, dtype=np.int32).reshape(grid.shape), 1)[np.ix_(*folded)]
        state_of_slot = np.where(coarse < space.n_cells, own, coarse - space.n_cells + grid.n_cells)
        labels = {name: states[self.target_owner] for name, states in space.labels.items()}
        return replace(space, grid=grid, state_of_slot=state_of_slot, labels=labels)

    @cached_property
    def of_target(self) -> Ints:
        """The model's number for each state of `targets`."""
        first = self.space.n_states
        return self.owner if self.landing is None else np.r_[first : self.count, self.space.n_cells : first]


@dataclass(frozen=True, eq=False)
class Layout:
    """`rows` gives the cells' rows and then the landing states', over `states.targets`, state by state."""

    states: ModelStates
    transitions: int  # as foreseen
    rows: Callable[[Executor], Iterable[Rows]]
    kept: Bools | None = None  # (cells, actions) those that have a row; None for all
