"""One state variable: its cells, and what becomes of a value beyond them.

Users see an axis's `lines`. Which cell a value belongs to is decided by its `borders`, which are the
lines moved just far enough that no value with positive probability lies on one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from npe2storm.arrays import Bools, Edges, Floats, Ints
from npe2storm.errors import InputError, suggest

ROUNDING = 1e-9  # of an axis's length: lines closer than this are one line
SLIVER = 1e-7  # of an axis's length: the room that is kept around a point mass
# A variable with at most this many values is a mode, and selects a law. With more, each would have too few
# samples, so it is a count, whose steps are pooled.
MOST_MODES = 8


@dataclass(frozen=True, eq=False)
class Axis:
    """A plain range: a value beyond it has left. The range is closed, and so is each cell's lower side,
    unless `shifts` say otherwise."""

    edge: ClassVar[str] = "leave"  # as problem files and results call the kind
    leaves: ClassVar[bool] = True
    wraps: ClassVar[bool] = False
    clips: ClassVar[bool] = False
    labels = tuple[str, ...]()  # only a `ValueAxis` has any

    name: str
    lines: Floats  # ascending, with both ends of the range; a line that repeats encloses a single point
    shifts: Floats | None = None  # from each line to its border
    values: Floats | None = None  # all that the variable takes within the range; None if it takes any
    atoms: Floats = field(default_factory=lambda: np.zeros(0))  # lines that have positive probability

    @property
    def lo(self) -> float:
        return float(self.lines[0])

    @property
    def hi(self) -> float:
        return float(self.lines[-1])

    @property
    def length(self) -> float:
        return self.hi - self.lo

    @property
    def cells(self) -> int:
        return len(self.lines) - 1

    @property
    def is_mode(self) -> bool:
        return self.values is not None and len(self.values) <= MOST_MODES

    @cached_property
    def borders(self) -> Floats:
        return self.lines if self.shifts is None else self.lines + self.shifts

    @property
    def centres(self) -> Floats:
        return (self.lines[1:] + self.lines[:-1]) / 2

    @property
    def sides(self) -> tuple[Any, Any]:
        """Each cell's lower and upper side, as tables show them."""
        return self.lines[:-1], self.lines[1:]

    def value_text(self, value: float) -> str:
        return f"{self.name} {value:.6g}"

    def number(self, value: Any) -> float:
        """What a user wrote for a value."""
        try:
            return float(value)
        except (TypeError, ValueError):
            raise InputError(f"{self.name} takes a number, not {value!r}") from None

    def unlisted(self, points: Floats) -> Bools:
        """Which lie within the range, but are none of the values that the variable lists."""
        return np.zeros(len(points), bool)

    def cell_text(self, cell: int, digits: int = 6) -> str:
        least, greatest = (ends[cell + 1] for ends in self.slot_ends)
        if least == greatest:
            return self.value_text(least)
        return f"{self.name} {self.lines[cell]:.{digits}g} to {self.lines[cell + 1]:.{digits}g}"

    def divided(self, cells: int, cuts: Iterable[float] = ()) -> Self:
        """Equal cells, cut again at each of `cuts` that lies within the range."""
        lines = np.linspace(self.lo, self.hi, cells + 1)
        # The decimal that a user would type, so that a logged 0.3 falls in the cell [0.3, 0.4).
        rounded = np.round(lines[1:-1], 13 - int(np.log10(self.length)))
        lines[1:-1] = [float(f"{line:.15g}") for line in rounded]
        for cut in sorted(cuts):
            if self.lo < cut < self.hi and np.abs(lines - cut).min() > ROUNDING * self.length:
                lines = np.insert(lines, np.searchsorted(lines, cut), cut)
        return replace(self, lines=lines + 0.0)

    def separated(self) -> "Axis":
        """The same cells with their borders as lines, for work that takes the variable as continuous."""
        return KINDS[self.edge](self.name, self.borders, values=self.values)

    def nearest(self, points: Floats) -> Ints:
        """The index of each point's nearest among the `values`."""
        assert self.values is not None
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, points)

    def snapped(self, points: Floats) -> Floats:
        """The nearest values that the variable takes."""
        return points if self.values is None else self.values[self.nearest(points)]

    @cached_property
    def most_values(self) -> float:
        """In one cell."""
        return np.inf if self.values is None else float(np.bincount(self.slot(self.values)).max())

    def turned(self, values: Floats, to: Floats | float = 0.0) -> Floats:
        """On a wrapped axis, moved by whole turns to lie as near as they can."""
        return values - self.length * np.rint((values - to) / self.length) if self.wraps else values

    def fold(self, values: Floats) -> Floats:
        """Values as the system has them after this axis's edge rule."""
        return values

    def slot(self, values: Floats) -> Ints:
        """0 below the range, 1 to `cells` within it, `cells + 1` above; after the edge rule."""
        values = self.fold(values)
        return Edges(self.borders).search(values, "right") - (values == self.borders[-1])

    @property
    def end_slots(self) -> tuple[int, int]:
        """The slots in which values just below and just above the range end up."""
        return 0, self.cells + 1

    @cached_property
    def slot_ends(self) -> tuple[Floats, Floats]:
        """The least and greatest value in each slot that matter: a line counts only with a point mass."""
        slack = ROUNDING * self.length
        below, above = self.borders[0] - slack, self.borders[-1] + slack
        if self.values is None:
            least, greatest = self.lines[:-1] + slack, self.lines[1:] - slack
            atoms = np.r_[self.atoms, [self.lo, self.hi] * self.clips]
            np.minimum.at(least, self.slot(atoms) - 1, atoms)
            np.maximum.at(greatest, self.slot(atoms) - 1, atoms)
            is_point = self.lines[:-1] == self.lines[1:]
            least[is_point] = greatest[is_point] = self.lines[1:][is_point]
        else:
            first = np.searchsorted(self.values, self.borders[:-1])
            least, greatest = self.values[first], self.values[np.r_[first[1:], len(self.values)] - 1]
        return np.r_[-np.inf, least, above], np.r_[below, greatest, np.inf]

    def document(self) -> dict[str, Any]:
        """What `axis_from` needs to place a value in its cell."""
        shifts = {} if self.shifts is None else {"shifts": self.shifts.tolist()}
        return {"name": self.name, "edge": self.edge, "lines": self.lines.tolist()} | shifts


class WrappedAxis(Axis):
    """A value beyond one end comes in at the other, as an angle does."""

    edge, leaves, wraps = "wrap", False, True

    def fold(self, values: Floats) -> Floats:
        start, end = self.borders[[0, -1]]
        return np.where((values < start) | (values > end), start + (values - start) % self.length, values)

    @property
    def end_slots(self) -> tuple[int, int]:
        return self.cells, 1


class ClippedAxis(Axis):
    """A value beyond the range stops on its edge."""

    edge, leaves, clips = "clip", False, True

    def fold(self, values: Floats) -> Floats:
        return values.clip(self.lo, self.hi)

    @property
    def end_slots(self) -> tuple[int, int]:
        return 1, self.cells


@dataclass(frozen=True, eq=False)
class ValueAxis(Axis):
    """A count or a mode that lists its values, with a cell for each. Its lines lie midway between them.
    Named values are numbered from 0. A number beyond the first or the last has left."""

    labels: tuple[str, ...] = ()  # the values' names, if they have any

    @classmethod
    def of(cls, name: str, listed: Sequence[float | str]) -> "ValueAxis":
        labels = tuple(value for value in listed if isinstance(value, str))
        values = np.arange(len(labels), dtype=float) if labels else np.sort(np.array(listed, float))
        return cls(name, midway(values), values=values, labels=labels)

    @property
    def sides(self) -> tuple[Any, Any]:
        shown = np.array(self.labels) if self.labels else self.values
        return shown, shown

    def value_text(self, value: float) -> str:
        return f"{self.name} {self.labels[round(value)]}" if self.labels else super().value_text(value)

    def number(self, value: Any) -> float:
        if not (self.labels and isinstance(value, str)):
            return super().number(value)
        if value not in self.labels:
            raise InputError(f"{self.name} has no value {value!r}; {suggest(value, self.labels)}")
        return float(self.labels.index(value))

    def unlisted(self, points: Floats) -> Bools:
        within = (self.lo <= points) & (points <= self.hi)
        return within & (np.abs(points - self.snapped(points)) > 1e-3 * np.diff(self.lines).min())

    def divided(self, cells: int, cuts: Iterable[float] = ()) -> Self:
        return self

    def document(self) -> dict[str, Any]:
        return super().document() | {"values": self.sides[0].tolist()}


def midway(values: Floats) -> Floats:
    """Lines between the values, and as far beyond the first and the last."""
    half_steps = np.diff(values) / 2
    return np.r_[values[0] - half_steps[0], values[:-1] + half_steps, values[-1] + half_steps[-1]]


KINDS: dict[str, type[Axis]] = {kind.edge: kind for kind in (Axis, WrappedAxis, ClippedAxis)}


def axis_over(name: str, lo: float, hi: float, edge: str = "leave") -> Axis:
    """A range as a single cell."""
    return KINDS[edge](name, np.array([lo, hi], float))


def axis_from(document: dict[str, Any]) -> Axis:
    if "values" in document:
        return ValueAxis.of(document["name"], document["values"])
    shifts = np.array(document["shifts"], float) if "shifts" in document else None
    return KINDS[document["edge"]](document["name"], np.array(document["lines"], float), shifts)
