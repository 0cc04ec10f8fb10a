"""One step of the system on a model's layers: from the values of places to those of actions."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.rows import SMALLEST_BOUND
from npe2storm.arrays import Floats, Ints


class Step:
    """It gives the least expectation that the intervals allow; unless `is_bound`, the best single value. Then
    the disturbances raise that if it is `helped`, and else they lower it."""

    def __init__(self, layers: Layers, is_bound: bool = True, helped: bool = False) -> None:
        self.layers, self.is_bound, self.helped = layers, is_bound, helped
        self._shapes = list(pairwise([*map(len, layers.rows), layers.states.count]))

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
        layers, states, matrices = self.layers, self.layers.states, []
        is_worst = self.is_bound or any(rows.chance is None for rows in layers.rows)
        for depth, own in reversed(list(enumerate(self._reached[False]))):
            rows, extremes = layers.rows[depth], self._extremes[depth]
            chance, shape = rows.chance, self._shapes[depth]
            if is_worst or chance is None:
                later, values = values.take(rows.target), extremes(values, False, own)
                pivot = later[rows.start[:-1] + extremes.pivots].repeat(rows.lengths)
                chance, room = (
                    np.where(later < pivot, rows.upper, rows.lower),
                    (rows.upper - rows.lower) * (later == pivot),
                )
                left, level = (np.add.reduceat(each, rows.start[:-1]) for each in (chance, room))
                chance += room * ((1 - left) / level.clip(1e-30)).clip(0, 1).repeat(rows.lengths)
            matrices.append(csr_array((chance, rows.target, rows.start.astype(np.int32)), shape).T)

        def pushed(mass: Floats) -> Floats:
            mass = np.bincount(layers.row_of[states.arrivals, actions], mass, len(layers.rows[0])) * 1.0
            for matrix in reversed(matrices):
                mass = matrix @ mass
            return mass[states.arrivals]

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
    def _matrices(self) -> list[list[csr_array]]:
        """Of the chances. Those from the arrivals serve many steps, so they leave the other rows empty."""
        found: list[list[csr_array]] = [[], []]
        for rows, own, shape in zip(self.layers.rows, self._reached[False], self._shapes):
            if rows.chance is not None:
                whole = csr_array((rows.chance, rows.target, rows.start.astype(np.int32)), shape)
                some, lengths = whole[own], np.zeros(len(rows), np.int32)
                lengths[own] = rows.lengths[own]
                start = np.r_[0, np.cumsum(lengths)].astype(np.int32)
                found[False].append(csr_array((some.data, some.indices, start), shape))
                found[True].append(whole)
        return found
