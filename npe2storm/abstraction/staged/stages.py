"""The stages that a law's steps take, one after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.chances import Ruler
from npe2storm.abstraction.staged.rulers import Rulers
from npe2storm.abstraction.staged.sharing import Alike
from npe2storm.abstraction.tracking import TooLarge
from npe2storm.arrays import Floats, Ints
from npe2storm.space.grid import Grid

# An axis gets aims if a direct row would have more entries than this, and it needs at most this many aims
# for each landing state.
FEWEST_ENTRIES, MOST_AIMS = 4, 2.5
# In a proof, a landing state costs half its width, but aims only about their spacing squared over 4 grains.
# So they lie this many times the geometric mean of a width and a grain apart.
PROVED_AIMS = 0.6
EDGE = 0.1  # a bend, in spacings, that no smooth noise has: a Gaussian's is at most 0.075, and an edge's 0.25


@dataclass(frozen=True, eq=False)
class Nodes:
    """The states of one layer."""

    step: Ints  # within a move, whose it is
    slots: dict[int, Ints] = field(default_factory=dict)  # on the axes that are decided
    pending: dict[Any, Ints] = field(default_factory=dict)  # what later stages need, such as each axis's aim
    noises: dict[int, tuple[Floats, Floats]] = field(
        default_factory=dict
    )  # drawn, where an axis depends on it

    def take(self, nodes: Ints) -> "Nodes":
        slots, pending = (
            {key: own[nodes] for key, own in each.items()} for each in (self.slots, self.pending)
        )
        noises = {axis: (lo[nodes], hi[nodes]) for axis, (lo, hi) in self.noises.items()}
        return Nodes(self.step[nodes], slots, pending, noises)

    def aimed(self, rows: Rows, axis: int) -> "Outcome":
        after = self.take(rows.row)
        after.pending[axis] = rows.target
        return Outcome(rows, after)

    def landed(self, rows: Rows, axis: int, ruler: Ruler) -> "Outcome":
        after = self.take(rows.row)
        after.slots[axis] = ruler.slot[rows.target]
        return Outcome(rows, after)


class Outcome(NamedTuple):
    """A row for each node, and a node for each of their entries."""

    rows: Rows
    after: Nodes
    doubt: Floats | None = None  # the share of each entry that may go to `unknown`


Stage = Callable[[Nodes], Outcome]


@dataclass(frozen=True, eq=False)
class Plan:
    """The `moves` are each step's own. The `draws` serve all steps that come to the same node."""

    leak: Floats  # per step
    moves: Sequence[Stage]
    draws: Sequence[Stage]
    remaining: Sequence[Ints | None]  # see sharing.py


@dataclass(eq=False)
class Site:
    """The model that is being built."""

    rulers: Rulers
    flat: bool  # then no axis gets aims
    has_choice: bool
    is_disturbed: bool
    room: int  # the transitions that are left

    @property
    def grid(self) -> Grid:
        return self.rulers.states.grid

    def taken(self, rows: Rows, own: Ints) -> Rows:
        self.require(rows.lengths[own].sum())
        return rows.take(own)

    def require(self, transitions: float) -> None:
        if transitions > self.room:
            raise TooLarge("the interval model would not fit in memory")

    def spacings(self, marginals: Sequence[Any], dependent: Sequence[int] = ()) -> Floats:
        """Of each axis's aims, for these noises; 0 where it is taken directly."""
        counts = np.array(
            [axis.cells * (axis.most_values > 1 and not self.flat) for axis in self.grid.axes], float
        )
        grain, reach = np.transpose([(each.grain, np.ptp(each.reach())) for each in marginals])
        spacing = aim_spacings(
            counts, self.grid.hi - self.grid.lo, grain, reach, dependent, self.rulers.states.roughness is None
        )
        if np.count_nonzero(spacing) <= 2:  # with more, finer aims cost more than they gain
            for axis, (own, each) in enumerate(zip(spacing, marginals)):
                if own and bend(each, own) > EDGE * own:
                    spacing[axis] /= MOST_AIMS
        return spacing

    def order(self, marginals: Sequence[Any], spacing: Floats, alike: Sequence[Alike]) -> list[int]:
        """Few entries first, which keeps the tree small; and few distinct images last, where steps share."""
        reach = np.array([np.ptp(each.reach()) for each in marginals])
        entries = np.where(spacing > 0, 3, 2 + reach * self.grid.shape / (self.grid.hi - self.grid.lo))
        return np.argsort(entries / [len(each.images) for each in alike]).tolist()


def aim_spacings(
    counts: Floats, lengths: Floats, grain: Floats, reach: Floats, dependent: Sequence[int], is_proved: bool
) -> Floats:
    """Per axis, 0 where it is taken directly. `counts` of landing states are 0 where no aims can serve."""
    spacing = np.minimum(lengths / counts.clip(1), grain)
    if is_proved:
        spacing = np.maximum(spacing, PROVED_AIMS * np.sqrt(spacing * grain))
    entries = np.minimum(1 + reach * counts / lengths, counts + 2)
    pays = (entries > FEWEST_ENTRIES) & (spacing * MOST_AIMS * counts >= lengths)
    pays[list(dependent)] = pays[list(dependent)].all()  # a draw cannot see the noise of a move
    return spacing * pays


def bend(noise: Any, spacing: float) -> float:
    """The shift that interpolating between aims may amount to: of second order in their spacing where the
    density is smooth, but of first order at an edge."""
    least, greatest = noise.reach()
    x = np.linspace(
        least, greatest, int(np.clip(16 * (greatest - least) / spacing, 50, 1000))
    ) + spacing / 2 * np.array([[-1], [0], [1]])
    before, at, after = noise.cdf(x, np.zeros(x.shape[1], int))
    return float(np.abs(before + after - 2 * at).max() / 2 * spacing / (after - before).max())
