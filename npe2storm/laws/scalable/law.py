"""The law of a whole system, as pools of samples. A step takes the fit of the pool that it starts in, and
the residual of one of that pool's samples.

At first there is a pool for each named action and each mode; numeric inputs share theirs. The checks
cut further pools out of those, where the samples show that they are not all alike.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Transitions, refuse_lost
from npe2storm.errors import InputError
from npe2storm.laws.learned.system_law import coordinates_of, fewest_samples, mode_axes
from npe2storm.laws.scalable.fit import Fit, fit_samples
from npe2storm.laws.scalable.support import Support
from npe2storm.space.axis import MOST_MODES
from npe2storm.space.grid import Grid
from npe2storm.space.whole_steps import with_values_found


@dataclass(frozen=True, eq=False)
class View:
    """One number for each point: a coordinate, or with several `axes` the distance from `centre`."""

    centre: Floats
    axes: Floats  # (coordinates, 1 or more)

    def __call__(self, z: Floats) -> Floats:
        along = (z - self.centre) @ self.axes
        return along[:, 0] if along.shape[1] == 1 else np.sqrt(np.einsum("nd,nd->n", along, along))


@dataclass(frozen=True, eq=False)
class Boxed:
    """A view that is positive beyond a box."""

    lo: Floats
    hi: Floats

    def __call__(self, z: Floats) -> Floats:
        return np.maximum(self.lo - z, z - self.hi).max(1)


@dataclass(frozen=True, eq=False)
class Window:
    """The part of a pool where a view lies between two values."""

    pool: int
    view: View | Boxed
    lo: float
    hi: float

    def holds(self, z: Floats) -> Bools:
        place = self.view(z)
        return (self.lo <= place) & (place <= self.hi)


@dataclass(frozen=True, eq=False)
class Pool:
    fit: Fit
    rows: Ints  # of the fit's samples

    @cached_property
    def samples(self) -> Ints:
        return self.fit.samples[self.rows]


@dataclass(frozen=True, eq=False)
class ScalableLaw:
    domain: Grid
    data: Transitions
    groups: Ints  # the action and mode of each first pool, as one number; ascending
    supports: tuple[Support | None, ...]  # of each first pool; None if its samples fill the ranges
    pools: tuple[Pool, ...]
    windows: tuple[Window, ...] = ()  # each made one of the later pools

    def coordinates(self, x: Floats, action: Ints) -> Floats:
        return x if self.data.u is None else np.column_stack([x, self.data.actions.inputs[action]])

    def at_inputs(self, inputs: Floats) -> tuple["ScalableLaw", Ints]:
        """A logged input may equal no action's, so each row gets an action of its own. With their numbers."""
        actions = replace(self.data.actions, inputs=inputs)
        return replace(self, data=replace(self.data, actions=actions)), np.arange(len(inputs))

    def first_pool(self, x: Floats, action: Ints) -> Ints:
        """-1 where the action or the mode has too few samples."""
        group = _groups(self.domain, self.data, x, action)
        pool = np.searchsorted(self.groups, group).clip(max=len(self.groups) - 1)
        return np.where(self.groups[pool] == group, pool, -1)

    def knows(self, x: Floats, action: Ints) -> Bools:
        z, pool = self.coordinates(x, action), self.first_pool(x, action)
        known = pool >= 0
        for number, support in enumerate(self.supports):
            if support:
                rows = _rows(pool, number)
                known[rows] = support(z[rows])
        return known

    def pool_of(self, z: Floats, action: Ints) -> Ints:
        """An action without a fit gets some pool, to no purpose: `knows` denies it."""
        pool = self.first_pool(z, action).clip(0)
        for number, window in enumerate(self.windows, len(self.supports)):
            pool[(pool == window.pool) & window.holds(z)] = number
        return pool

    def step(
        self, x: Floats, action: Ints, luck: Floats, replica: int = 0, boost: float = 1
    ) -> tuple[Floats, Ints]:
        """(points, copies, d) next states for (points, copies) numbers in [0, 1), and the samples whose
        residuals they took. `boost` multiplies the noise."""
        z = self.coordinates(x, action)
        pool_of = self.pool_of(z, action)
        y, donors = np.empty((*luck.shape, x.shape[1])), np.empty(luck.shape, np.int32)
        for number, pool in enumerate(self.pools):
            rows = _rows(pool_of, number)
            picks = (luck[rows] * len(pool.rows)).astype(np.intp)
            y[rows] = pool.fit.next_states(z[rows], pool.rows[picks], replica, boost)
            donors[rows] = pool.samples[picks]
        for index, axis in enumerate(self.domain.axes):
            if axis.values is not None:
                within = (axis.lo <= y[..., index]) & (y[..., index] <= axis.hi)
                y[..., index] = np.where(within, axis.snapped(y[..., index]), y[..., index])
            if not axis.leaves:
                y[..., index] = axis.fold(y[..., index])
        return y, donors

    def cut(self, window: Window, refit: bool) -> "ScalableLaw":
        """With a pool of its own for the window, and if asked, a fit of its own."""
        old = self.pools[window.pool]
        inside = window.holds(old.fit.z[old.rows])
        new = Pool(old.fit, old.rows[inside])
        if refit:
            z = coordinates_of(self.data, slice(None))
            new = Pool(fit_samples(z, self.data.y, new.samples, self.domain), np.arange(inside.sum()))
        pools = [Pool(old.fit, old.rows[~inside]) if pool is old else pool for pool in self.pools]
        return replace(self, pools=(*pools, new), windows=(*self.windows, window))

    @cached_property
    def pool_sizes(self) -> Floats:
        """For each sample, the size of its pool; infinite if it has none."""
        sizes = np.full(len(self.data), np.inf)
        for pool in self.pools:
            sizes[pool.samples] = len(pool.rows)
        return sizes

    def summary(self) -> list[dict[str, Any]]:
        """Of each fit."""
        return [
            {
                "samples": len(fit.z),
                "trend_terms": fit.trend.parameters.tolist(),
                "ridges": len(fit.trend.ridges),
                "noise_varies": [self.domain.names[axis] for axis in (fit.size.axes if fit.size else ())],
            }
            for fit in dict.fromkeys(pool.fit for pool in self.pools)
        ]

    @property
    def residuals(self) -> Floats:
        """Of every sample; NaN where there is no fit."""
        residuals = np.full(self.data.y.shape, np.nan, np.float32)
        for pool in self.pools:
            residuals[pool.samples] = pool.fit.y[pool.rows] - pool.fit.trend(pool.fit.z[pool.rows])
        return residuals


def fit_scalable(domain: Grid, data: Transitions) -> ScalableLaw:
    refuse_lost(data)
    domain = Grid(tuple(map(with_values_found, domain.axes, data.x.T, data.y.T)))
    z, group = coordinates_of(data, slice(None)), _groups(domain, data, data.x, data.action)
    groups, counts = np.unique(group, return_counts=True)
    if not len(groups := groups[counts >= fewest_samples(data)]):
        most = counts.max(initial=0)
        raise InputError(
            f"too few samples: {most} transitions start within the state ranges"
            f"{' under the commonest action and mode' * int(most < len(data))}, and the estimator needs "
            f"{fewest_samples(data)}; bring more samples or widen the ranges"
        )
    fits = [fit_samples(z, data.y, np.flatnonzero(group == number), domain) for number in groups]
    supports = tuple(Support(fit.z) if data.drawn_from is None else None for fit in fits)
    law = ScalableLaw(domain, data, groups, supports, tuple(Pool(fit, np.arange(len(fit.z))) for fit in fits))
    for number, fit in enumerate(fits):
        for lo, hi in fit.switching.places(fit.z) if fit.switching else ():
            law = law.cut(Window(number, Boxed(lo, hi), -np.inf, 0), refit=False)
    return law


def _groups(domain: Grid, data: Transitions, x: Floats, action: Ints) -> Ints:
    """Steps with the same number share a fit."""
    group = np.zeros(len(x), int) if data.u is not None else action.astype(int)
    for index in mode_axes(domain):
        group = group * MOST_MODES + domain.axes[index].nearest(x[:, index])
    return group


def _rows(pool_of: Ints, number: int) -> Bools | slice:
    rows = pool_of == number
    return slice(None) if rows.all() else rows
