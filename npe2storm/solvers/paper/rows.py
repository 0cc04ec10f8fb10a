"""The paper's estimator (2.7) of one action, on all cells at once.

The samples are spread onto nodes in x, each carrying its kernel's mass on every target. One matrix per
axis then takes the nodes to the points of a lattice. Targets are taken a block at a time, with only the
samples that reach the block, so the work follows the transitions that are kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import ceil, prod

import numpy as np

from npe2storm.abstraction.cell_extremes import cell_extremes, lattice
from npe2storm.abstraction.row_builder import NEGLIGIBLE, RowBuilder
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.laws.kernel.binning import CACHED, Nodes, along_axes, node_counts, spread
from npe2storm.laws.kernel.density import kernel_matrix
from npe2storm.laws.kernel.kernels import Kernel
from npe2storm.space.axis import Axis
from npe2storm.space.states import StateSpace

BLOCK = 2**24  # entries of a nodes-by-targets array
HISTOGRAM = 2**26  # the most nodes in x and y together, for the samples to be spread in y too
LEAST_WEIGHT = np.exp(-8)  # what a single sample gives, four deviations of a Gaussian kernel away
Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Smoother:
    space: StateSpace
    x: Floats
    y: Floats
    weight: Floats  # of each sample, at most 1
    h_x: Floats
    h_y: Floats
    kernel: Kernel
    fineness: float  # nodes per deviation of the kernel

    @cached_property
    def nodes(self) -> list[Nodes]:
        axes = zip(self.space.grid.axes, self.h_x)
        return [Nodes.covering(axis.lo, axis.hi, h, self.kernel, self.fineness) for axis, h in axes]

    @cached_property
    def pieces(self) -> list[int]:
        """Per axis, into how many pieces a cell is cut for lattice points about as close as the nodes."""
        axes = zip(self.space.grid.axes, self.nodes)
        return [ceil(np.diff(axis.lines).max() / nodes.step * 0.4) for axis, nodes in axes]

    @cached_property
    def supported(self) -> Bools:
        """The cells in all of which the samples have weight."""
        one_sample = self.kernel.peak ** len(self.h_x) / self.h_x.prod()
        totals = along_axes(self._to_lattice(self.pieces), self._counts)[..., 0]
        for axis, count in enumerate(self.pieces):
            windows = np.lib.stride_tricks.sliding_window_view(totals, 2 * count + 1, axis)
            totals = windows.min(-1).take(np.arange(0, windows.shape[axis], 2 * count), axis)
        return totals > LEAST_WEIGHT * one_sample

    def rows(self, centres: bool = False) -> Rows:
        """The extremes (4.1) and (4.2) over each cell, or the values at its centre."""
        space, pieces = self.space, [0] * len(self.h_x) if centres else self.pieces
        matrices = self._to_lattice(pieces)
        totals = along_axes(matrices, self._counts)
        inverse = 1 / np.maximum(totals, totals.max() * 1e-30 + 1e-100)
        cell_numbers = np.arange(space.n_cells).reshape(space.grid.shape)
        entries = RowBuilder(space.n_cells, space.n_states)
        entries.unplaced += 2 * len(self.h_y) * self.kernel.cdf(np.array(-self.kernel.reach))

        def add(spans: Box, masses: Floats, states: Ints, columns: Ints) -> None:
            cells, points = zip(*map(_within_reach, matrices, spans, pieces))
            local = [matrix[rows, span] for matrix, rows, span in zip(matrices, points, spans)]
            known = self.supported[cells].ravel()
            width = max(8, CACHED // inverse[points].size)
            for chosen in np.split(columns, range(width, len(columns), width)) if len(columns) else ():
                chances = along_axes(local, masses.take(chosen, -1))
                chances *= inverse[points]
                lower, upper = (
                    bound.reshape(-1, len(chosen))[known] for bound in cell_extremes(chances, pieces)
                )
                entries.add(cell_numbers[cells].ravel()[known], states[chosen], lower, upper)

        # An outside state joins many slots, whose masses are summed before extremes are taken.
        outside = np.arange(space.n_cells, space.unknown)
        leaving = np.zeros((*node_counts(self.nodes), len(outside)))
        for slots, spans, masses in self._blocks() if self.supported.any() else ():
            states = space.state_of_slot[slots].ravel()
            leaving[spans] += masses @ (states[:, None] == outside).astype(float)
            add(spans, masses, states, np.flatnonzero(states < space.n_cells))
        add(self._all_nodes, leaving, outside, np.arange(len(outside)))
        return entries.rows()

    def mean_row_length(self, probes: int = 16, samples: int = 4000) -> float:
        """Estimated at a few cells from a few samples, as if the next state's axes were independent."""
        rng, grid = np.random.default_rng(0), self.space.grid
        if not self.supported.any():
            return 1
        known = np.flatnonzero(self.supported)
        lengths = []
        for centre in grid.centres[rng.choice(known, probes)]:
            weights = kernel_matrix(centre[None], self.x, self.h_x, self.kernel)[0] * self.weight
            near = np.flatnonzero(weights)
            near = near[:: len(near) // samples + 1]
            shares = weights[near] / weights[near].sum()
            marginals = [
                shares @ _slot_masses(axis, slice(1, axis.cells + 1), y, h, self.kernel)
                for axis, y, h in zip(grid.axes, self.y[near].T, self.h_y)
            ]
            lengths.append(np.count_nonzero(reduce(np.multiply.outer, marginals) > NEGLIGIBLE) + 2)
        return float(np.mean(lengths) * self.supported.mean() + 1 - self.supported.mean())

    @cached_property
    def _counts(self) -> Floats:
        return spread(self.x, self.nodes, self.weight[:, None])

    @property
    def _all_nodes(self) -> Box:
        return tuple(slice(0, nodes.count) for nodes in self.nodes)

    def _to_lattice(self, pieces: Sequence[int]) -> list[Floats]:
        matrices = []
        for axis, nodes, count in zip(self.space.grid.axes, self.nodes, pieces):
            points = lattice(axis.lines, count) if count else axis.centres
            turns = _turns(axis, nodes.bandwidth * self.kernel.reach)
            matrix = np.sum([nodes.density(points + turn) for turn in turns], axis=0)
            matrices.append(np.where(matrix > 1e-12 * matrix.max(), matrix, 0))
        return matrices

    def _blocks(self) -> Iterator[tuple[Box, Box, Floats]]:
        """Boxes of target slots, each with a box of nodes and the mass that goes from those to them."""
        axes = self.space.grid.axes
        slots = tuple(slice(0, a.cells + 2) if a.leaves else slice(1, a.cells + 1) for a in axes)
        y_nodes, fineness = [], max(1, 0.75 * self.fineness)  # a mass is smoother than a density
        for axis, h in zip(axes, self.h_y):
            margin = 0 if axis.wraps else h * self.kernel.reach
            y_nodes.append(Nodes.covering(axis.lo - margin, axis.hi + margin, h, self.kernel, fineness))
        widest = prod(max(nodes.count, _size([span])) for nodes, span in zip(y_nodes, slots))
        if _size(self._all_nodes) * widest > HISTOGRAM:
            order = np.argsort(self.x[:, 0], kind="stable")  # so that successive samples share memory
            yield from self._split(slots, order)
            return
        counts = spread(np.hstack([self.x, self.y]), self.nodes + y_nodes, self.weight[:, None])
        matrices = [
            _slot_masses(axis, span, nodes.positions, nodes.narrowed(), self.kernel).T
            for axis, span, nodes in zip(axes, slots, y_nodes)
        ]
        masses = along_axes(matrices, counts, start=len(axes))
        del counts
        yield slots, self._all_nodes, masses.reshape(*node_counts(self.nodes), -1)

    def _split(self, slots: Box, samples: Ints) -> Iterator[tuple[Box, Box, Floats]]:
        if not len(samples):
            return
        axes, x = self.space.grid.axes, self.x[samples]
        spans = tuple(nodes.span(column) for nodes, column in zip(self.nodes, x.T))
        if _size(slots) > 1 and _size(slots) * max(_size(spans), BLOCK // 256) > BLOCK:
            cut = max(range(len(axes)), key=lambda k: _size([slots[k]]))
            middle = (slots[cut].start + slots[cut].stop) // 2
            reach, y = self.h_y[cut] * self.kernel.reach, self.y[samples, cut]
            for half in (slice(slots[cut].start, middle), slice(middle, slots[cut].stop)):
                lo, *_, hi = _slot_lines(axes[cut], half)
                near = [
                    (lo - reach <= y + turn) & (y + turn <= hi + reach) for turn in _turns(axes[cut], reach)
                ]
                yield from self._split((*slots[:cut], half, *slots[cut + 1 :]), samples[np.any(near, axis=0)])
            return
        nodes = [axis.part(span) for axis, span in zip(self.nodes, spans)]
        masses = np.zeros((*node_counts(nodes), _size(slots)))
        for part in np.array_split(samples, len(samples) * _size(slots) // CACHED + 1):
            values = self.weight[part, None]
            for axis, span, y, h in zip(axes, slots, self.y[part].T, self.h_y):
                factor = _slot_masses(axis, span, y, h, self.kernel)
                values = (values[:, :, None] * factor[:, None]).reshape(len(part), -1)
            spread(self.x[part], nodes, values, masses)
        yield slots, spans, masses


def _size(box: Sequence[slice]) -> int:
    return prod(span.stop - span.start for span in box)


def _turns(axis: Axis, reach: float) -> Floats:
    """The shifts under which a kernel of this reach meets the range."""
    period = axis.hi - axis.lo
    most = ceil(reach / period) if axis.wraps else 0
    return period * np.arange(-most, most + 1)


def _slot_lines(axis: Axis, slots: slice) -> Floats:
    lines = np.r_[-np.inf, axis.lines, np.inf]
    if axis.clips:
        lines[[1, -2]] = -np.inf, np.inf
    return lines[slots.start : slots.stop + 1]


def _slot_masses(axis: Axis, slots: slice, y: Floats, h: float, kernel: Kernel) -> Floats:
    """The mass of the kernel around each y on each slot, of shape (len(y), slots)."""
    lines = _slot_lines(axis, slots)
    below = sum(kernel.cdf((lines - (y + turn)[:, None]) / h) for turn in _turns(axis, h * kernel.reach))
    return np.diff(below, axis=1)


def _within_reach(matrix: Floats, nodes: slice, pieces: int) -> tuple[slice, slice]:
    """The cells that these nodes have weight in, and their lattice points."""
    reached = np.flatnonzero(matrix[:, nodes].any(1))
    first, last = (int(reached[0]), int(reached[-1])) if len(reached) else (0, 0)
    if not pieces:
        return slice(first, last + 1), slice(first, last + 1)
    stride = 2 * pieces
    start, stop = max(0, first - 1) // stride, min(last, len(matrix) - 2) // stride + 1
    return slice(start, stop), slice(start * stride, stop * stride + 1)
