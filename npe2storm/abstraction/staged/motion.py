"""What the staged model needs of a law.

From a box of states, under an action, the next state is

    y = clamp(m + e)

where the trend m lies within an `Image`, and e is the noise of a `Leaf`. A `Fork` mixes several such laws.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.space.grid import Grid

if TYPE_CHECKING:
    from npe2storm.abstraction.staged.stages import Plan, Site

Span = tuple[Floats, Floats]  # along one axis, the lower and upper ends of some intervals


@dataclass(frozen=True, eq=False)
class Sources:
    """The boxes that intervals on each axis make, in row-major order, and the places that they are."""

    spans: tuple[Span, ...]
    places: Ints
    # Per axis and interval, how far a run's mean place may lie from the middle towards a side. With 1, or
    # with none given, the rows hold for every point.
    roughness: tuple[Floats, ...] | None = None

    @classmethod
    def of(
        cls, grid: Grid, places: Ints, roughness: tuple[Floats, ...] | None = None, is_closed: bool = False
    ) -> "Sources":
        """Unless it `is_closed`, a box lacks the lines that have no point mass."""
        spans = [
            (axis.lines[:-1], np.r_[np.nextafter(axis.lines[1:-1], -np.inf), axis.hi])
            if is_closed and axis.values is None
            else (axis.slot_ends[0][1:-1], axis.slot_ends[1][1:-1])
            for axis in grid.axes
        ]
        return cls(tuple(spans), places, roughness)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(lo) for lo, _ in self.spans)

    def __len__(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True, eq=False)
class Image:
    """Per row, and per axis unless it is of one. The trend is spread evenly over `spread` on either side of a
    centre, which lies anywhere from `lo` to `hi`. At best guess, it is spread by `usual` around `nominal`."""

    lo: Floats
    hi: Floats
    spread: Floats
    nominal: Floats
    usual: Floats

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, index: Any) -> "Image":
        return Image(*(each[index] for each in vars(self).values()))

    @classmethod
    def around(cls, points: Floats, lo: Floats | None = None, hi: Floats | None = None) -> "Image":
        """With no spread."""
        none = np.broadcast_to(0.0, points.shape)
        return cls(points if lo is None else lo, points if hi is None else hi, none, points, none)

    @classmethod
    def joined(cls, images: Sequence["Image"], join: Callable[[Any], Floats] = np.concatenate) -> "Image":
        return cls(*map(join, zip(*(vars(each).values() for each in images))))

    def widened(self, below: Floats, above: Floats) -> "Image":
        return replace(self, lo=self.lo - below, hi=self.hi + above)

    def rescaled(self, origin: float, unit: float) -> "Image":
        lo, hi, nominal = ((each - origin) / unit for each in (self.lo, self.hi, self.nominal))
        return Image(lo, hi, self.spread / unit, nominal, self.usual / unit)

    def clipped(self, lo: Floats | float, hi: Floats | float) -> "Image":
        """With its centre within these."""
        least, greatest = self.lo.clip(lo, hi), self.hi.clip(lo, hi)
        nominal = self.nominal.clip(least, greatest)
        usual = np.minimum(self.usual, self.spread + np.minimum(nominal - least, greatest - nominal))
        return Image(least, greatest, self.spread, nominal, usual)


class Marginal(Protocol):
    """The law of the noise on one axis. It may differ from row to row; `rows` then says which are meant."""

    @property
    def grain(self) -> float:
        """The shift over which it changes as much as a Gaussian does over one deviation."""

    @property
    def unseen(self) -> float:
        """c^2 / n, for n samples and a confidence of c standard errors; 0 if it is known."""

    @property
    def smooth_share(self) -> float:
        """Of the band around its distribution function, the share that a smooth value function needs."""

    def reach(self) -> Floats:
        """Its least and its greatest value, along the first axis."""

    def cdf(self, x: Floats, rows: Ints, spread: Floats | None = None) -> Floats:
        """For (..., rows), with even noise of that half width added."""


class Leaf(Protocol):
    """Steps that have one noise."""

    def plan(self, site: "Site") -> "Plan": ...


@dataclass(frozen=True, eq=False)
class Branch:
    """Step i of `onward` follows step `step[i]` of the fork, with a chance within these bounds. With no
    `onward`, nothing is known of what follows."""

    step: Ints
    lower: Floats
    upper: Floats
    chance: Floats
    onward: "Leaf | Fork | None"


@dataclass(frozen=True, eq=False)
class Fork:
    count: int
    branches: Sequence[Branch]


@dataclass(frozen=True, eq=False)
class Steps:
    """Of which the law says something. With disturbances, the first fork is their choice."""

    place: Ints
    action: Ints
    law: Leaf | Fork


@dataclass(frozen=True, eq=False)
class Scales:
    """What decides how fine the landing states should be, and what they cost. Arrays are per axis."""

    grain: Floats
    reach: Floats  # of the noise, from end to end
    error: Floats  # the shift of the next state that sampling errors amount to
    slopes: Floats  # [j, k] how far the trend on axis j usually moves with the state on k
    driven: Floats  # on an axis without noise, by how much the others' noise spreads a run
    abruptness: Floats  # from 0 to 1, of the end of a noise that is bounded
    branches: float = 1.0  # leaves that a step may take
    noises: float = 1.0  # whose draws a landing state needs
    dependent: Sequence[int] = ()
    usual_grain: Floats | None = None  # if noises differ, and `grain` is one of the finest
    shares_draws: bool = True  # whether the cells' rows have the same draws as the landing states'
    has_sets: bool = False  # whether a step draws sets of places, which a flat model would blur
    effort: float = 1.0  # how many times the usual transitions its model is worth


class Motion(Protocol):
    n_actions: int
    is_disturbed: bool
    is_proved: bool  # whether every entry must hold exactly, and not only as well as measured

    @property
    def scales(self) -> Scales: ...

    @property
    def cuts(self) -> Sequence[Floats]:
        """Per axis, where the law or the spread of runs changes abruptly."""

    def steps(self, sources: Sequence[Sources]) -> list[Steps]: ...
