"""Means over the samples that start near each sub-cell, in windows of several sizes.

Sub-cells, windows and distances depend on where the samples start, and never on where they land.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array

from npe2storm.abstraction.cell_extremes import lattice
from npe2storm.arrays import Floats, Ints
from npe2storm.space.grid import Grid, on_clipped_edge

SAMPLES_PER_SUBCELL, MOST_SUBCELLS = 100, 4096
FEWEST_SAMPLES = 30  # in a window that is worth its share of the confidence
GROWTH = 1.6  # of a window's side, from one size to the next
Span = tuple[Ints, Ints]  # along one axis, per sub-cell: its window's first sub-cell, and one past the last


def subdivide(grid: Grid, samples: float) -> Grid:
    """The grid with its cells cut towards cubes, since the Lipschitz constant is the same on every axis."""
    widths, splits = np.array([np.diff(axis.lines).max() for axis in grid.axes]), np.ones(len(grid.axes), int)
    while True:
        trial = splits + (np.arange(len(splits)) == np.argmax(widths / splits))
        if grid.n_cells * trial.prod() > min(MOST_SUBCELLS, samples / SAMPLES_PER_SUBCELL):
            break
        splits = trial
    return Grid(tuple(replace(axis, lines=lattice(axis.lines, n)[::2]) for axis, n in zip(grid.axes, splits)))


def window_spans(fine: Grid, samples: float) -> list[list[Span]]:
    """Per size and axis, up to a window that holds half of the ranges."""
    lengths = fine.hi - fine.lo
    side = min(np.diff(axis.lines).max() for axis in fine.axes)
    sizes: dict[bytes, list[Span]] = {}
    while True:
        share = np.minimum(side / lengths, 1).prod()
        if share * samples >= FEWEST_SAMPLES or share >= 0.5:
            reach = side / 2 * (1 + 1e-9)
            spans = [
                (np.searchsorted(a.centres, a.centres - reach), np.searchsorted(a.centres, a.centres + reach))
                for a in fine.axes
            ]
            sizes[np.hstack(spans).tobytes()] = spans
        if share >= 0.5:
            return list(sizes.values())
        side *= GROWTH


def landing_places(grid: Grid, y: Floats) -> Ints:
    """Each point's cell, or one more than the last for the rest: beyond the ranges, or on a clipped
    edge, where no density describes it."""
    cell = grid.cell_of(y)
    return np.where((cell < 0) | on_clipped_edge(grid, y), grid.n_cells, cell)


class Windows:
    """Of one action's samples. `trials` and `distance` have the shape (sizes, sub-cells); the second is
    the largest mean 1-norm distance from a point of the sub-cell to the window's samples."""

    def __init__(self, fine: Grid, sizes: list[list[Span]], x: Floats, landing: Ints) -> None:
        self.shape, self.sizes = fine.shape, sizes
        start, n = fine.cell_of(x), fine.n_cells
        self.moves = coo_array((np.ones(len(x)), (start, landing)), (n, n + 1)).tocsr()
        counts = np.bincount(start, minlength=n).reshape(self.shape).astype(float)
        self.trials = np.array([_box_sums(counts, spans).ravel() for spans in sizes])
        total = np.zeros((len(sizes), *self.shape))
        for k, axis in enumerate(fine.axes):
            places = np.bincount(start, x[:, k] - axis.lo, n).reshape(self.shape).astype(float)
            for size, spans in enumerate(sizes):
                total[size] += _farthest(counts, places, axis.lines - axis.lo, spans, k)
        self.distance = total.reshape(len(sizes), n) / np.maximum(self.trials, 1)

    def means(self, values: Floats, size: int | None = None) -> Floats:
        """Of `values`, one per landing place, in the windows of every size or of one."""
        chosen = slice(None) if size is None else slice(size, size + 1)
        sums = (self.moves @ values).reshape(self.shape)
        pooled = np.array([_box_sums(sums, spans).ravel() for spans in self.sizes[chosen]])
        return pooled / np.maximum(self.trials[chosen], 1)


def _box_sums(values: Floats, spans: Sequence[Span]) -> Floats:
    for axis, (first, stop) in enumerate(spans):
        running = np.insert(values.cumsum(axis), 0, 0, axis)
        values = running.take(stop, axis) - running.take(first, axis)
    return values


def _farthest(counts: Floats, places: Floats, lines: Floats, spans: Sequence[Span], axis: int) -> Floats:
    """The summed distance along one axis is convex in the point, so it is largest at a sub-cell's side."""
    first, stop = spans[axis]
    at_sides = []
    for side in (np.arange(len(first)), np.arange(len(first)) + 1):
        line = lines[side].reshape(-1, *[1] * (counts.ndim - axis - 1))
        left, right = ([*spans[:axis], half, *spans[axis + 1 :]] for half in ((first, side), (side, stop)))
        surplus = _box_sums(counts, left) - _box_sums(counts, right)
        at_sides.append(line * surplus + _box_sums(places, right) - _box_sums(places, left))
    return np.maximum(*at_sides)
