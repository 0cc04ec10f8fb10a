"""Abstractions of a known law: the interval MDP of the paper's Section 2.5 and the MDP of Appendix B.

A cell is cut into pieces. Over a piece, each coordinate of the mean has a range, and over that range the
mass of unimodal noise on a slot is least at one end and greatest at a known place. Products of these
enclose the piece's probabilities however narrow the noise is, and tighten as the pieces shrink.
"""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from npe2storm.abstraction.cell_extremes import cell_extremes
from npe2storm.abstraction.layers import Allowed, Layout
from npe2storm.abstraction.point_model import PointModel
from npe2storm.abstraction.protocol import Abstraction, Estimate, Guarantee
from npe2storm.abstraction.row_builder import RowBuilder, interleave
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Floats, Ints, mesh
from npe2storm.data.known_law import Law, Marginal, components
from npe2storm.data.transitions import Actions
from npe2storm.pctl.task import Task
from npe2storm.runtime.executors import in_order
from npe2storm.runtime.progress import track
from npe2storm.space.axis import Axis
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace

WORK = 4e8  # products of masses, over all pieces
CDF_COST = 20  # of a slot's masses along one axis, in products
MOST_PIECES = 8  # per axis
BLOCK = 2**21  # products at a time
MOST_TURNS = 8  # around a wrapped axis; what goes further goes to `unknown`
INTERVALS = Guarantee(
    "model-based",
    None,
    "From the known law, with no samples: the bounds hold for every point of a cell, provided that the "
    "law's mean is smooth on the scale of a cell.",
)
POINTS = Guarantee(
    "none",
    None,
    "The known law at each cell's centre: an approximation, not bounds on the real system.",
)


class KnownLawAbstraction(Abstraction):
    """With `centres`, the ordinary MDP that stands each cell's centre for the cell.

    Its landing states are finer than the cells, and their rows hold for every point too: that a run
    spreads evenly over a landing state cannot be proved."""

    def __init__(self, space: StateSpace, actions: Actions, law: Law, centres: bool = False) -> None:
        self.space, self.actions, self.law, self.centres = space, actions, law, centres
        self.guarantee = POINTS if centres else INTERVALS
        self.supported = np.ones((space.n_cells, len(actions)), bool)
        self.plain = _Sources(space.grid, space, actions, law, centres)
        self.settings: dict[str, Any] = {"method": "point-mdp"}
        if not centres:
            self.settings = {"method": "model-based", "pieces_per_axis": self.plain.pieces}
        self.notes: list[str] = []

    def layout(self, allowed: Allowed) -> Layout:
        return Layout.flat(self.space, self.supported, self.plain.transitions, self.plain.rows)

    def estimate(self, pessimistic: Task, optimistic: Task) -> Estimate:
        return self._centres.estimate(pessimistic, optimistic)

    @cached_property
    def _centres(self) -> PointModel:
        rows = _Sources(self.space.grid, self.space, self.actions, self.law, centres=True).rows(None)
        return PointModel(self.space, self.supported, rows, sampling_error=False)


class _Sources:
    """The rows from the cells of `grid` to the states of `targets`."""

    def __init__(
        self, grid: Grid, targets: StateSpace, actions: Actions, law: Law, centres: bool = False
    ) -> None:
        self.grid, self.builders = grid, [_Builder(grid, targets, law, u) for u in actions.inputs]
        probes = np.unique(np.random.default_rng(0).integers(grid.n_cells, size=16))
        probed, n_rows = self.builders[:: len(actions) // 4 + 1], grid.n_cells * len(actions)
        self.transitions = round(
            n_rows * np.mean([each.rows(probes, int(not centres)).lengths for each in probed])
        )
        self.cost = max(builder.cost(probes) for builder in probed)
        affordable = (WORK / (self.cost * n_rows)) ** (1 / len(grid.axes))
        self.pieces = 0 if centres else int(np.clip(affordable, 1, MOST_PIECES))

    def rows(self, executor: Executor | None) -> Iterable[Rows]:
        cells, d, pieces = self.grid.n_cells, len(self.grid.axes), self.pieces
        per_cell = max(1, pieces) ** d * self.cost + (2 * pieces + 1) ** d * d
        blocks = np.array_split(np.arange(cells), min(cells, int(cells * per_cell / BLOCK) + 1))
        built = in_order(executor, partial(_all_actions, self.builders, pieces), blocks)
        return track(built, "Integrating the law", len(blocks))


def _all_actions(builders: list["_Builder"], pieces: int, cells: Ints) -> Rows:
    return interleave([builder.rows(cells, pieces) for builder in builders])


@dataclass(frozen=True, eq=False)
class _Moving:
    """Noise around a mean that lies between `least` and `most`, each of shape (pieces, cells, 1)."""

    noise: Marginal
    least: Floats
    most: Floats

    def masses(self, lines: Floats) -> Floats:
        """The least and the greatest mass between successive lines, stacked."""
        if np.array_equal(self.least, self.most):
            return np.stack([np.diff(self.noise.cdf(lines - self.least))] * 2)
        ends = [np.diff(self.noise.cdf(lines - mean)) for mean in (self.least, self.most)]
        starts, stops = lines[..., :-1], lines[..., 1:]
        bounded = np.isfinite(stops - starts)
        widths, index = np.unique(np.where(bounded, stops - starts, 0), return_inverse=True)
        best = np.where(bounded, starts - self.noise.best_start(widths)[index], np.nan)
        peak = self.noise.cdf(stops - best) - self.noise.cdf(starts - best)
        between = np.where((self.least < best) & (best < self.most), peak, 0)
        return np.stack([np.minimum(*ends), np.maximum(np.maximum(*ends), between)])

    def beyond(self, lines: Floats) -> Floats:
        """Per cell, the most mass that misses all the intervals."""
        below, above = (
            self.noise.cdf(lines[:, :1] - self.least),
            1 - self.noise.cdf(lines[:, -1:] - self.most),
        )
        return (below + above).max(0)[:, 0]


class _Builder:
    """The rows of one action."""

    def __init__(self, grid: Grid, targets: StateSpace, law: Law, u: Floats) -> None:
        self.grid, self.space, self.law, self.u = grid, targets, law, u
        self.mixture = components(law, mesh([axis.centres[:2] for axis in grid.axes])[:2], u)
        self.noises = [part.noises() for part in self.mixture]

    def cost(self, cells: Ints) -> int:
        """Of one piece of a row."""
        widths = [
            slots.shape[1] for _, slots in map(_window, self.space.grid.axes, zip(*self._means(cells, 1)))
        ]
        return len(self.mixture) * (prod(widths) + CDF_COST * sum(widths))

    def rows(self, cells: Ints, pieces: int) -> Rows:
        """With no pieces, the rows of the cells' centres."""
        space, entries = self.space, RowBuilder(len(cells), self.space.n_states)
        moving = self._means(cells, pieces)
        lines, slots = zip(*map(_window, space.grid.axes, zip(*moving)))
        joint: Any = 0
        inside: Any = 0
        for part, coordinates in zip(self.mixture, moving):
            product = staying = np.full((1, 1, 1, 1), part.weight)
            for axis, coordinate, window in zip(space.grid.axes, coordinates, lines):
                product = product[..., :, None] * coordinate.masses(window)[..., None, :]
                product = product.reshape(*product.shape[:3], -1)
                entries.unplaced += part.weight * coordinate.beyond(window)
                if axis.leaves:
                    staying = staying * coordinate.masses(np.array([[axis.lo, axis.hi]]))
            joint, inside = joint + product, inside + np.broadcast_to(staying, (*product.shape[:3], 1))

        flat = np.zeros((len(cells), 1), int)
        for count, window in zip(space.state_of_slot.shape, slots):
            flat = (flat[:, :, None] * count + window[:, None]).reshape(len(cells), -1)
        states, rows = space.state_of_slot.ravel()[flat], np.arange(len(cells))
        single_outside = space.unknown == space.n_cells + 1
        if not single_outside or any(axis.wraps for axis in space.grid.axes):
            joint = _per_state(joint, states)
        lower, upper = joint[0].min(0), joint[1].max(0)
        if single_outside:  # it takes all that does not stay
            lower[states == space.n_cells] = upper[states == space.n_cells] = 0
            entries.add(rows, np.array([space.n_cells]), 1 - inside[1].max(0), 1 - inside[0].min(0))
        entries.add(rows, states, lower, upper)
        return entries.rows()

    def _means(self, cells: Ints, pieces: int) -> list[list[_Moving]]:
        """Per component and axis."""
        lo, hi = (corner[cells] for corner in self.grid.boxes)
        d = lo.shape[1]
        # Just inside the cell, so that a jump on a grid line does not count on both sides.
        steps = np.linspace(1e-12, 1 - 1e-12, 2 * pieces + 1) if pieces else np.array([0.5])
        points = lo + mesh([steps] * d)[:, None] * (hi - lo)
        moving = []
        for part, noises in zip(components(self.law, points.reshape(-1, d), self.u), self.noises):
            means = part.mean.reshape(*[len(steps)] * d, len(cells), d).copy()
            least, most = (
                m.reshape(-1, len(cells), d, 1) for m in cell_extremes(means, [min(pieces, 1)] * d)
            )
            moving.append([_Moving(noise, least[:, :, k], most[:, :, k]) for k, noise in enumerate(noises)])
        return moving


def _per_state(masses: Floats, states: Ints) -> Floats:
    """In each row, the masses of a state's slots are summed in its first one."""
    keys = (np.arange(len(states))[:, None] * (states.max() + 1) + states).ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    merge = coo_array((np.ones(len(keys)), (np.arange(len(keys)), first[group])), (len(keys),) * 2)
    return (masses.reshape(-1, len(keys)) @ merge).reshape(masses.shape)


def _window(axis: Axis, parts: Iterable[_Moving]) -> tuple[Floats, Ints]:
    """Per cell, the lines around the intervals that the next state can reach, and each interval's slot."""
    reach = np.array([(p.least.min(0) + p.noise.least, p.most.max(0) + p.noise.most) for p in parts])
    lo, hi = reach[:, 0].min(0), reach[:, 1].max(0)
    if axis.wraps:
        period = axis.hi - axis.lo
        middle = np.array([p.least.min(0) for p in parts]).min(0)
        lo, hi = np.maximum(lo, middle - MOST_TURNS * period), np.minimum(hi, middle + MOST_TURNS * period)
        first, last = ((end - axis.lo) // period * axis.cells + _within(axis, end) for end in (lo, hi))
        turn, cell = np.divmod(first.astype(int) + np.arange(int((last - first).max()) + 2), axis.cells)
        return axis.lines[cell] + turn * period, cell[:, :-1] + 1
    clipped = axis.clips
    lines = np.r_[-np.inf, axis.lines[1:-1] if clipped else axis.lines, np.inf]
    first, last = np.searchsorted(lines, lo) - 1, np.searchsorted(lines, hi)
    width = int((last - first).max())
    index = np.minimum(first, len(lines) - 1 - width) + np.arange(width + 1)
    return lines[index], index[:, :-1] + clipped


def _within(axis: Axis, values: Floats) -> Ints:
    return np.searchsorted(axis.lines, axis.lo + (values - axis.lo) % (axis.hi - axis.lo), side="right") - 1
