"""Sums over windows of neighbouring samples, of every size and in every position.

A *view* looks at some of the samples' coordinates, and cuts each into bins of equal counts. A window is
a like share of each one's bins. There is a view of each coordinate alone, of pairs, and of all together,
since what goes wrong in a system mostly depends on few of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npe2storm.arrays import Edges, Floats, Ints

SAMPLES_PER_BIN = 6  # the least that can show anything
MOST_BINS = {1: 512, 2: 64}  # per coordinate; above two dimensions they are as many in all as in two
MOST_PAIRED = 5  # coordinates; with more, the pairs would cost more than the recursion that they check

Span = tuple[Floats, Floats]  # along one coordinate, the lower and upper ends of some intervals


@dataclass(frozen=True, eq=False)
class View:
    coordinates: tuple[int, ...]
    edges: tuple[Floats, ...]  # between the bins of each coordinate
    bin: Ints  # of each sample, flat
    normal: Floats | None = None  # with one, its only coordinate runs along that direction of the others

    @classmethod
    def of(cls, z: Floats, coordinates: tuple[int, ...], samples_per_bin: float = SAMPLES_PER_BIN) -> "View":
        d = len(coordinates)
        count = min((len(z) / samples_per_bin) ** (1 / d), MOST_BINS.get(d, MOST_BINS[2] ** (2 / d)))
        edges = tuple(_edges(z[:, index], max(round(count), 2)) for index in coordinates)
        bins = [Edges(cuts).search(z[:, index]) for cuts, index in zip(edges, coordinates)]
        return cls(coordinates, edges, np.ravel_multi_index(bins, [len(cuts) + 1 for cuts in edges]))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(cuts) + 1 for cuts in self.edges)

    @property
    def sides(self) -> list[int]:
        """The windows' sizes in bins, doubling up to one that holds all samples."""
        return [2**power for power in range(int(np.ceil(np.log2(max(self.shape)))) + 1)]

    def extent(self, side: int) -> list[int]:
        """A window's bins along each coordinate. One with few, such as an input's levels, gets as small a
        share of them as the others do."""
        return [min(max(side * bins // max(self.shape), 1), bins) for bins in self.shape]

    def share(self, side: int) -> float:
        """Of the bins that a window holds."""
        return float(np.prod(np.divide(self.extent(side), self.shape)))

    def binned(self, per_sample: Floats) -> Floats:
        """From (quantities, samples) to (quantities, *bins)."""
        size = int(np.prod(self.shape))
        return np.array([np.bincount(self.bin, row, size) for row in per_sample], float).reshape(
            -1, *self.shape
        )

    def window_sums(self, binned: Floats, side: int) -> Floats:
        """For every position of a window, including those where it sticks out."""
        for axis, (bins, length) in enumerate(zip(self.shape, self.extent(side)), 1):
            if length > 1:
                running, before = binned.cumsum(axis), (slice(None),) * axis
                binned = running.take(np.arange(bins + length - 1), axis, mode="clip")
                binned[*before, length:] -= running[*before, :-1]
        return binned

    def centred(self, per_window: Floats, side: int) -> Floats:
        """Per bin, the value of the window around it, moved inwards until it no longer sticks out."""
        for axis, (bins, length) in enumerate(zip(self.shape, self.extent(side))):
            per_window = per_window.take(_last_bins(bins, length), axis)
        return per_window

    def lengths(self, z: Floats, side: int) -> list[Floats]:
        """Along each coordinate, those of the `centred` windows."""
        found = []
        for index, cuts, bins, length in zip(self.coordinates, self.edges, self.shape, self.extent(side)):
            ends, after = (
                np.r_[z[:, index].min(), cuts, z[:, index].max()],
                _last_bins(bins, length) + 1,
            )
            found.append(ends[after] - ends[after - length])
        return found

    def worst_around(self, per_window: Floats, side: int) -> Floats:
        """Per bin, the greatest value among the windows that hold it."""
        for axis, length in enumerate(self.extent(side)):
            per_window = sliding_window_view(per_window, length, axis).max(-1)
        return per_window


@dataclass(frozen=True, eq=False)
class Field:
    """A number for each bin of a view."""

    view: View
    table: Floats

    @property
    def at_samples(self) -> Floats:
        return self.table.take(self.view.bin)

    def greatest(self, spans: Sequence[Span]) -> Floats:
        """On the boxes that `spans` make in the leading coordinates, whatever the others are.
        The result broadcasts to their mesh."""
        if (normal := self.view.normal) is not None:
            ends = [np.sort(weight * np.array(span), 0) for weight, span in zip(normal, spans)]
            first, last = (self.view.edges[0].searchsorted(reduce(np.add.outer, side)) for side in zip(*ends))
            onward = np.where(np.tri(len(self.table), dtype=bool).T, self.table, -np.inf)
            return np.maximum.accumulate(onward, axis=1)[first, last]
        reaches = [
            [cuts.searchsorted(ends) for ends in spans[index]]
            if index < len(spans)
            else np.c_[[0, len(cuts)]]
            for index, cuts in zip(self.view.coordinates, self.view.edges)
        ]
        # Cut first, since under one action all but a thin slice is beside the point.
        table = self.table[tuple(slice(first.min(), last.max() + 1) for first, last in reaches)]
        for axis, (first, last) in sorted(enumerate(reaches), key=lambda reach: len(reach[1][0])):
            first, last = first - first.min(), last - first.min()
            greatest = table.take(first, axis)
            for offset in range(1, (last - first).max() + 1):
                np.maximum(greatest, table.take(np.minimum(first + offset, last), axis), out=greatest)
            table = greatest
        lengths = dict(zip(self.view.coordinates, table.shape))
        return table.reshape([lengths.get(index, 1) for index in range(len(spans))])


def views_of(z: Floats) -> list[View]:
    varying = [index for index, column in enumerate(z.T) if np.ptp(column) > 0] or [0]
    subsets: list[tuple[int, ...]] = [(index,) for index in varying]
    subsets += combinations(varying, 2) if len(varying) <= MOST_PAIRED else []
    subsets += [tuple(varying)] * (len(varying) > 2)
    return [View.of(z, subset) for subset in subsets]


def _last_bins(bins: int, length: int) -> Ints:
    return (np.arange(bins) + length // 2).clip(length - 1, bins - 1)


def _edges(column: Floats, bins: int) -> Floats:
    """Midway between samples, so that equal values share a bin and none lies on an edge."""
    values, counts = np.unique(column, return_counts=True)
    last = np.unique(np.searchsorted(np.cumsum(counts), np.arange(1, bins) * len(column) / bins))
    last = np.unique(last.clip(max=len(values) - 2)) if len(values) > 1 else last[:0]
    return (values[last] + values[last + 1]) / 2
