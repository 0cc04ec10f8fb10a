"""Distributions within the intervals, and the gain plus the expected change of a value under them.

A distribution is one byte per transition, which says what bound it takes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from npe2storm.arrays import Floats, Ints
from npe2storm.engines.native.bellman import ROUNDING
from npe2storm.engines.native.graph import add_exactly
from npe2storm.engines.native.unbounded.equations import Game
from npe2storm.imdp import IntervalMDP
from npe2storm.runtime.compiled import compiled

_LOWER, _UPPER, _PIVOT = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Drift:
    """Per row."""

    mean: Floats
    error: Floats  # bounds the rounding error of the mean
    leaving: Floats  # the chance of moving to a state with another leader

    def excess(self, sign: int) -> Floats:
        """The most that the drift can be in this direction."""
        return sign * self.mean + self.error

    def per_move(self, sign: int, margin_sign: int) -> Floats:
        """A score to maximise that does not depend on self-loops. A row that only loops comes last."""
        score = sign * (self.mean + margin_sign * self.error)
        return np.divide(score, self.leaving, out=np.full(len(score), -np.inf), where=self.leaving > 0)


@dataclass(frozen=True, eq=False)
class Resolution:
    """Distributions for rows of the model. Each transition takes its lower bound, which counts as 0 up to
    `zero`, its upper bound, or its row's `pivot_mass`."""

    model: IntervalMDP
    zero: float
    gains: Floats
    takes: Ints
    pivot_mass: Floats

    def drift(self, rows: Ints, x: Floats, leader: Ints) -> Drift:
        result = np.empty((3, len(rows)))
        _weigh(rows, self._layout, self._masses, self.gains, leader, np.ascontiguousarray(x), result)
        return Drift(*result)

    def jumps(self, rows: Ints, leader: Ints) -> sparse.csr_array:
        """For each row, the chance of moving to each leader but its own."""
        size = np.diff(self.model.row_start)[rows].sum()
        probability, target, start = np.empty(size), np.empty(size, np.int32), np.zeros(len(rows) + 1, int)
        _list_jumps(rows, self._layout, self._masses, leader, probability, target, start)
        start = start.astype(sparse.get_index_dtype(maxval=size))
        jumps = sparse.csr_array((probability, target, start), shape=(len(rows), len(leader)))
        jumps.sum_duplicates()
        return jumps

    def with_rows(self, rows: Ints, other: "Resolution") -> "Resolution":
        """These distributions, but the other's in `rows`."""
        if other is self:
            return self
        taken = np.zeros(self.model.n_rows, bool)
        taken[rows] = True
        takes = np.where(np.repeat(taken, np.diff(self.model.row_start)), other.takes, self.takes)
        return replace(self, takes=takes, pivot_mass=np.where(taken, other.pivot_mass, self.pivot_mass))

    @property
    def _layout(self) -> tuple:
        return self.model.state_of_row, self.model.row_start, self.model.target

    @property
    def _masses(self) -> tuple:
        return self.model.lower, self.model.upper, self.zero, self.takes, self.pivot_mass


def resolve(game: Game, rows: Ints, order: Ints) -> Resolution:
    """The spare mass of each of these rows goes to its successors in this order."""
    model, rank = game.model, np.empty_like(order)
    rank[order] = np.arange(len(order))
    takes, pivot_mass = np.full(model.n_transitions, _LOWER, np.uint8), np.zeros(model.n_rows)
    room = np.empty_like(order), np.empty((1, 2))
    _fill(
        rows, model.row_start, model.target, model.lower, model.upper, order, rank, takes, pivot_mass, *room
    )
    return Resolution(model, game.zero, game.gains, takes, pivot_mass)


@compiled(_nrt=False)
def _fill(
    rows: Ints, row_start: Ints, target: Ints, lower: Floats, upper: Floats, order: Ints, rank: Ints,
    takes: Ints, pivot_mass: Floats, offsets: Ints, spare: Floats,
) -> None:  # fmt: skip
    for row in rows:
        begin, length = row_start[row], row_start[row + 1] - row_start[row]
        spare[0, 0], spare[0, 1], left = 1.0, 0.0, 1.0
        for j in range(length):
            left, offsets[j] = add_exactly(spare, 0, -lower[begin + j]), j
        gap = length if length < len(order) else 0
        while gap > 1:  # Shell's sort, since numba takes a second to compile its own
            gap = (gap + 1) // 3
            for j in range(gap, length):
                moved, at = offsets[j], j
                while at >= gap and rank[target[begin + offsets[at - gap]]] > rank[target[begin + moved]]:
                    offsets[at], at = offsets[at - gap], at - gap
                offsets[at] = moved
        for j in range(length):
            if left <= ROUNDING:
                break
            k = begin + (offsets[j] if length < len(order) else order[j])
            pivot_mass[row] = add_exactly(spare, 0, lower[k])
            left = add_exactly(spare, 0, -upper[k])
            takes[k] = _PIVOT if left < -ROUNDING else _UPPER


@compiled(inline="always")
def _mass(low: float, high: float, pivot: float, takes: int, zero: float) -> float:
    # Products, because a branch would be mispredicted half of the time.
    return low * ((takes == _LOWER) & (low > zero)) + high * (takes & _UPPER) + pivot * (takes >> 1)


@compiled(_nrt=False)
def _weigh(
    rows: Ints, layout: tuple, masses: tuple, gains: Floats, leader: Ints, x: Floats, result: Floats
) -> None:
    (owner, row_start, target), (lower, upper, zero, takes, pivot_mass) = layout, masses
    for i, row in enumerate(rows):
        state, mean, variation, leaving, terms = owner[row], gains[row], abs(gains[row]), 0.0, 5
        for k in range(np.uint64(row_start[row]), np.uint64(row_start[row + 1])):
            successor, p = np.uint32(target[k]), _mass(lower[k], upper[k], pivot_mass[row], takes[k], zero)
            if p > 0 and leader[successor] != leader[state]:
                change = p * ((x[0, successor] - x[0, state]) + (x[1, successor] - x[1, state]))
                mean += change
                variation += abs(change)
                leaving += p
                terms += 1
        result[0, i], result[2, i] = mean, leaving
        result[1, i] = 1.2e-16 * terms * variation + leaving * (1e-30 * abs(x[0, state]) + 1e-250)


@compiled(_nrt=False)
def _list_jumps(
    rows: Ints, layout: tuple, masses: tuple, leader: Ints, probability: Floats, landing: Ints, start: Ints
) -> None:
    count = 0
    (owner, row_start, target), (lower, upper, zero, takes, pivot_mass) = layout, masses
    for i, row in enumerate(rows):
        for k in range(np.uint64(row_start[row]), np.uint64(row_start[row + 1])):
            probability[count], landing[count] = (
                _mass(lower[k], upper[k], pivot_mass[row], takes[k], zero),
                leader[target[k]],
            )
            count += probability[count] > 0 and landing[count] != leader[owner[row]]
        start[i + 1] = count
