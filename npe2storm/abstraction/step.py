"""One step of the system on a model's layers: from the values of places to those of actions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.rows import SMALLEST_BOUND
from npe2storm.arrays import Floats, Ints


class Step:
    """It gives the least expectation that the intervals allow; unless `is_bound`, the best single value. Then
    the disturbances raise that if it is `helped`, and else they lower it."""

    def __init__(self, layers: Layers, is_bound: bool = True, helped: bool = False) -> None:
        self.layers, self.is_bound, self.helped = layers, is_bound, helped
        self._sizes = [*map(len, layers.rows[1:]), layers.states.count]  # of each layer's targets

    def __call__(self, values: Floats, is_start: bool) -> Floats:
        """(places, actions), at the starts or else at the arrivals; NaN where there is no row."""
        layers = self.layers
        for depth, own in reversed(list(enumerate(self._reached[is_start]))):
            if self.is_bound or (layers.is_disturbed and not depth):
                values = self._extremes[depth](values, self.helped, own)
            elif layers.rows[depth].chance is None:  # midway: either bound may be the same for all actions
                values = np.mean([self._extremes[depth](values, side, own) for side in (False, True)], 0)
            else:
                values = self._matrices[is_start][depth] @ values
        values[values < 1e10 * SMALLEST_BOUND] = 0
        return np.append(values, np.nan).take(self._first[is_start])

    def forwards(self, values: Floats, actions: Ints) -> Callable[[Floats], Floats]:
        """What takes mass at the arrivals one step on, under these actions and the chances that give its
        expectation of these values."""
        layers, arrivals, matrices = self.layers, self.layers.states.arrivals, list[Any]()
        is_worst = self.is_bound or any(rows.chance is None for rows in layers.rows)
        reached = layers.reached(layers.row_of[arrivals, actions])
        for depth, own in reversed(list(enumerate(reached))):
            rows, extremes = layers.rows[depth].take(own), self._extremes[depth]
            chance = rows.chance
            if is_worst or chance is None:
                later, values = values.take(rows.target), extremes(values, False, own)
                pivot = later[rows.start[:-1] + extremes.pivots[own]].repeat(rows.lengths)
                chance = np.where(later < pivot, rows.upper, rows.lower)
                room = (rows.upper - rows.lower) * (later == pivot)
                left, level = (np.add.reduceat(each, rows.start[:-1]) for each in (chance, room))
                chance += room * ((1 - left) / level.clip(1e-30)).clip(0, 1).repeat(rows.lengths)
            matrices.insert(0, _matrix(chance, rows.target, rows.start, self._sizes[depth]).T)

        def pushed(mass: Floats) -> Floats:
            for matrix, onward in zip(matrices, [*reached[1:], arrivals]):
                mass = (matrix @ mass).take(onward)
            return mass

        return pushed

    def estimating(self, helped: bool = False) -> "Step":
        """Its twin for the best single value."""
        return self._twins[helped]

    @cached_property
    def _twins(self) -> tuple["Step", "Step"]:
        plain = Step(self.layers.staged or self.layers, False)
        helped = Step(plain.layers, False, True)
        if plain.layers is self.layers:
            plain._reached = self._reached
        helped._reached, helped._matrices = plain._reached, plain._matrices
        return plain, helped

    @cached_property
    def _extremes(self) -> list[Any]:
        from npe2storm.engines.native.bellman import RowValues  # runs from a start can do without numba

        return [RowValues(rows.start, rows.target, rows.lower, rows.upper) for rows in self.layers.rows]

    @cached_property
    def _first(self) -> list[Ints]:
        """The rows of the arrivals, and of the starts."""
        states = self.layers.states
        return [self.layers.row_of[places] for places in (states.arrivals, states.starts)]

    @cached_property
    def _reached(self) -> list[list[Ints]]:
        return [self.layers.reached(rows[rows >= 0]) for rows in self._first]

    @cached_property
    def _matrices(self) -> list[list[Any]]:
        """Of the chances. Those from the arrivals serve many steps, so they leave the other rows empty."""
        found: list[list[Any]] = [[], []]
        for rows, own, size in zip(self.layers.rows, self._reached[False], self._sizes):
            if rows.chance is not None:
                whole = _matrix(rows.chance, rows.target, rows.start, size)
                some, lengths = whole[own], np.zeros(len(rows), np.int32)
                lengths[own] = rows.lengths[own]
                found[False].append(_matrix(some.data, some.indices, np.r_[0, np.cumsum(lengths)], size))
                found[True].append(whole)
        return found


def _matrix(chance: Floats, target: Ints, start: Ints, targets: int) -> Any:
    return scipy.sparse.csr_array((chance, target, start.astype(np.int32)), (len(start) - 1, targets))
