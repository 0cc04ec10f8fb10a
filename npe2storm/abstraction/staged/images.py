"""Where a trend sends boxes of states, from its values on a lattice of points in each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import repeat

import numpy as np

from npe2storm.abstraction.staged.motion import Branch, Fork, Image, Leaf, Sources, Span, Steps
from npe2storm.abstraction.staged.tuning import roughness
from npe2storm.arrays import Bools, Floats, Ints, chunks, mesh
from npe2storm.data.transitions import Actions, Disturbance
from npe2storm.space.grid import Grid

# Across a range, by the number of coordinates that vary. A trend of degree 12 turns about eight times.
POINTS = {1: 256, 2: 48, 3: 14, 4: 6}
POINTS_AT_ONCE = 300_000
DISTURBANCE_POINTS, AT_A_LANDMARK = 8, 64  # across the range of each, and of all
FINEST_STEPS = {1: 128, 2: 32}  # likewise, by their number
MISSED = 0.02  # grains of a peak, which is less than the trend's own error there


@dataclass(frozen=True, eq=False)
class _Lattice:
    """The points along one axis, and those of each interval."""

    points: Floats
    first: Ints
    last: Ints

    @classmethod
    def of(cls, span: Span, spacing: float, values: Floats | None = None) -> "_Lattice":
        lo, hi = span
        counts = np.ceil((hi - lo) / spacing - 1e-6).astype(int).clip(1) * (hi > lo)
        is_shared = (
            np.r_[lo[1:] - hi[:-1] < 1e-6 * spacing, False] & (counts > 0) & np.r_[counts[1:] > 0, False]
        )
        own = counts + ~is_shared
        first, interval = np.cumsum(own) - own, np.repeat(np.arange(len(lo)), own)
        points = (
            lo[interval] + (np.arange(own.sum()) - first[interval]) * ((hi - lo) / counts.clip(1))[interval]
        )
        if values is not None:
            points = values[np.searchsorted((values[1:] + values[:-1]) / 2, points)]
        return cls(points, first, first + counts)

    def extreme(self, combine: np.ufunc, values: np.ndarray, axis: int) -> np.ndarray:
        return combine(combine.reduceat(values, self.first, axis), values.take(self.last, axis))

    def mean(self, values: Floats, axis: int) -> Floats:
        """By the trapezoid rule."""
        ends, total = values.take(self.first, axis) + values.take(self.last, axis), values.cumsum(axis)
        between = total.take(self.last, axis) - total.take(self.first, axis) + values.take(self.first, axis)
        count = (self.last - self.first).reshape(-1, *[1] * (values.ndim - axis - 1))
        return np.where(count > 0, (between - ends / 2) / count.clip(1), ends / 2)


class Boxes:
    """Every action, source and *slab* of the disturbances, in that order. Results have a row for each.

    The coordinates of a point are the state, the `inputs` of its action, and the disturbances."""

    def __init__(
        self,
        grid: Grid,
        sources: Sources,
        actions: Actions,
        cuts: Sequence[Floats],
        steps: Sequence[int] = (),
    ) -> None:
        """`cuts` are, for each disturbance, where the trend may jump; `steps`, how many it needs across
        its range."""
        self.actions, inputs, disturbances = actions, actions.inputs, actions.disturbances
        self.grid, self.sources, self.inputs, self.d = grid, sources, inputs, len(grid.axes)
        slabs = [slabs_of(each, len(disturbances), own) for each, own in zip(disturbances, cuts)]
        self.spans = [*sources.spans, *((lo, hi) for lo, hi, _ in slabs)]
        self.shape = (len(inputs), *(len(lo) for lo, _ in self.spans))
        self.slabs = int(np.prod(self.shape[1 + self.d :]))
        points = POINTS.get(max(sum(bool((hi > lo).any()) for lo, hi in sources.spans), 1), 1)
        self.lattices = [
            _Lattice.of(span, a.length / points, a.values) for span, a in zip(self.spans, grid.axes)
        ]
        for span, each, count in zip(self.spans[self.d :], disturbances, steps or repeat(DISTURBANCE_POINTS)):
            self.lattices.append(_Lattice.of(span, (each.hi - each.lo) / count or 1))
        middles = [axis.snapped((lo + hi) / 2) for axis, (lo, hi) in zip(grid.axes, sources.spans)]
        self.middles = [*middles, *(nominal for *_, nominal in slabs)]
        own = sources.roughness or ()
        self.roughness = [*own, *(np.ones(len(lo)) for lo, _ in self.spans[len(own) :])]

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def along(self, per_interval: np.ndarray, axis: int) -> Floats:
        return np.broadcast_to(
            per_interval.reshape(-1, *[1] * (len(self.spans) - axis - 1)), self.shape
        ).ravel()

    def coordinate(self, index: int) -> Image:
        """Where a run may be along one of them."""
        if self.d <= index < self.d + self.inputs.shape[1]:
            middle = self._on(self.middles, lambda z: z[:, index]).ravel()
            if np.array_equal(*self.actions.input_spans):
                return Image.around(middle)
            at = self._on([each.points for each in self.lattices], lambda z: z[:, index])
            return Image.around(
                middle, *(side(self._over(side, at).ravel(), middle) for side in (np.minimum, np.maximum))
            )
        axis = index if index < self.d else index - self.inputs.shape[1]
        (lo, hi), rough, middle = self.spans[axis], self.roughness[axis], self.middles[axis]
        ends = middle + rough * (lo - middle), middle + rough * (hi - middle), (1 - rough) * (hi - lo) / 2
        return Image(*(self.along(each, axis) for each in (*ends, middle, ends[2])))

    def greatest(self, on_spans: Callable[[Sequence[Span]], Floats]) -> Floats:
        """`on_spans` gives what broadcasts to the mesh of intervals on all coordinates."""
        found = np.empty(self.shape)
        for own, *ends in zip(found, *self.actions.input_spans):
            spans = [
                *self.spans[: self.d],
                *((lo[None], hi[None]) for lo, hi in zip(*ends)),
                *self.spans[self.d :],
            ]
            own.flat = np.broadcast_to(on_spans(spans), [len(lo) for lo, _ in spans])
        return found.ravel()

    def everywhere(self, holds: Callable[[Floats], Bools]) -> Bools:
        found = self._on([each.points for each in self.lattices], holds)
        return self._over(np.logical_and, found).ravel()

    def containing(self, x: Floats) -> tuple[Floats, Ints]:
        """The points that these states make with each action and slab, and their rows."""
        index = [np.searchsorted(lo, column, "right") - 1 for (lo, _), column in zip(self.spans, x.T)]
        within = np.all([(at >= 0) & (c <= hi[at]) for at, (_, hi), c in zip(index, self.spans, x.T)], axis=0)
        source = np.ravel_multi_index([at[within] for at in index], self.sources.shape)
        count = int(AT_A_LANDMARK ** (1 / max(len(self.spans) - self.d, 1)))
        shares = [np.linspace(0, 1, -(-count // len(lo)) + 1)[:, None] for lo, _ in self.spans[self.d :]]
        values = [lo + share * (hi - lo) for (lo, hi), share in zip(self.spans[self.d :], shares)]
        others, slabs = mesh([np.zeros(1), *(each.ravel() for each in values)])[:, 1:], np.zeros(1, int)
        for each in values:
            slabs = np.add.outer(slabs * each.shape[1], np.arange(each.size) % each.shape[1]).ravel()
        action, own, other = mesh([np.arange(n) for n in (len(self.inputs), len(source), len(slabs))]).T
        z = np.c_[x[within][own], self.actions.inputs_at(x[within][own], action), others[other]]
        return z, (action * len(self.sources) + source[own]) * self.slabs + slabs[other]

    def image(self, trend: Callable[[Floats], Floats], smooth: Floats | None) -> tuple[Image, Floats, Floats]:
        """With the least and the greatest that the trend takes in each box. `smooth` is, per axis, a length
        within which it hardly matters how an image is spread; with None, all of it counts."""
        at = self._on([each.points for each in self.lattices], trend)
        least, greatest = (self._over(side, at).reshape(-1, self.d) for side in (np.minimum, np.maximum))
        middle = self._on(self.middles, trend).reshape(-1, self.d)
        # A trend that turns between the points goes a little beyond them.
        pieces = reduce(np.maximum, (self.along(e.last - e.first, k) for k, e in enumerate(self.lattices)))[
            :, None
        ]
        mean = self._mean(at).reshape(-1, self.d)
        bend = (middle - mean) * 2 / (pieces**2 + 2) * (self.slabs == 1)
        if smooth is None:  # a parabola goes beyond them by at most 3/2 of this
            least, greatest = least - 2 * np.abs(bend), greatest + 2 * np.abs(bend)
            return (
                Image.around(middle, np.minimum(least, middle), np.maximum(greatest, middle)),
                least,
                greatest,
            )
        least = np.minimum(least, middle + (bend / 2).clip(-smooth / 4, 0))
        greatest = np.maximum(greatest, middle + (bend / 2).clip(0, smooth / 4))
        if self.sources.roughness is None:
            return Image.around(middle, least, greatest), least, greatest

        extents = np.empty((len(self.lattices), *middle.shape))
        for axis, (lattice, extent) in enumerate(zip(self.lattices, extents), 1):
            along = lattice.extreme(np.maximum, at, axis) - lattice.extreme(np.minimum, at, axis)
            extent[:] = self._mean(along, but=axis).reshape(-1, self.d)
        rough = np.array([self.along(each, axis) for axis, each in enumerate(self.roughness)])[..., None]
        # So wide an image may hide a jump, over which runs are not spread at all.
        rough = np.maximum(rough, roughness((extents * (1 - rough)).sum(0) / smooth))
        share = (rough * extents).sum(0) / extents.sum(0).clip(1e-300)
        spread, mean = np.sqrt((((1 - rough) * extents) ** 2).sum(0)) / 2, mean + bend
        ends = mean + share * (least - mean), mean + share * (greatest - mean)
        usual = np.linalg.norm(extents[: self.d], axis=0) / 2
        return (
            Image(*ends, spread, mean if self.slabs == 1 else middle, usual).clipped(*ends),
            least,
            greatest,
        )

    def bounding(self, ends: Callable[[Floats], Floats], at_corners: bool) -> Floats:
        """The greatest of some columns in each box, or else their values at its middle."""
        found = self._on([each.points for each in self.lattices] if at_corners else self.middles, ends)
        return (self._over(np.maximum, found) if at_corners else found).reshape(len(self), -1)

    def _on(self, lattice: list[Floats], function: Callable[[Floats], np.ndarray]) -> np.ndarray:
        """(actions, *lattice, ...)"""
        points, found = mesh(lattice), []
        for some in chunks(len(self.inputs), max(POINTS_AT_ONCE // len(points), 1)):
            action = np.arange(len(self.inputs))[some]
            tiled = np.tile(points, (len(action), 1))
            inputs = self.actions.inputs_at(tiled[:, : self.d], action.repeat(len(points)))
            found.append(function(np.c_[tiled[:, : self.d], inputs, tiled[:, self.d :]]))
        return np.concatenate(found).reshape(len(self.inputs), *map(len, lattice), *found[0].shape[1:])

    def _over(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        for axis, lattice in enumerate(self.lattices, 1):
            values = lattice.extreme(combine, values, axis)
        return values

    def _mean(self, values: Floats, but: int = 0) -> Floats:
        for axis, lattice in enumerate(self.lattices, 1):
            values = values if axis == but else lattice.mean(values, axis)
        return values

    @cached_property
    def steps(self) -> tuple[Ints, Ints]:
        """The place and the index of the inputs, for each row of the first slab."""
        return np.tile(self.sources.places, len(self.inputs)), np.arange(len(self.inputs)).repeat(
            len(self.sources)
        )


def steps_across(
    disturbances: Sequence[Disturbance], trend: Callable[[Floats], Floats], z: Floats, grain: Floats
) -> list[int]:
    """For each, so many that the trend at the points `z` goes hardly beyond its values there. The worst case
    sits on a peak, however narrow. They are the last coordinates."""
    found, most = [], FINEST_STEPS.get(len(disturbances), 2 * DISTURBANCE_POINTS)
    for column, each in enumerate(disturbances, z.shape[1] - len(disturbances)):
        points = np.repeat(z, most + 1, 0)
        points[:, column] = np.tile(np.linspace(each.lo, each.hi, most + 1), len(z))
        values, count = trend(points).reshape(len(z), most + 1, -1), DISTURBANCE_POINTS
        while (
            count < most
            and (np.ptp(values, axis=1) - np.ptp(values[:, :: most // count], axis=1) > MISSED * grain).any()
        ):
            count *= 2
        found.append(count)
    return found


def slabs_of(each: Disturbance, among: int, cuts: Floats | tuple[()] = ()) -> tuple[Floats, Floats, Floats]:
    """Their ends, and the value that stands for each in an estimate. Two let it take either end; a
    disturbance that is alone can afford more."""
    if each.values:
        return (np.array(each.values),) * 3
    even = np.linspace(each.lo, each.hi, max(each.levels, 5 if among == 1 else 3))
    lines = np.union1d(even, np.clip(cuts, each.lo, each.hi))
    return lines[:-1], lines[1:], np.r_[lines[0], (lines[1:-2] + lines[2:-1]) / 2, lines[-1]]


def disturbed(place: Ints, action: Ints, slabs: int, law: Leaf | Fork, is_disturbed: bool) -> Steps:
    """The `law` has a step for each slab, any of which the disturbances may take."""
    if is_disturbed:
        step = np.arange(len(place)).repeat(slabs)
        free = np.full(len(step), float(slabs == 1)), np.ones(len(step)), np.full(len(step), 1 / slabs)
        law = Fork(len(place), [Branch(step, *free, law)])
    return Steps(place, action, law)
