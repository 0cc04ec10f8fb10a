"""The law as runs take it. At first each of its fits is one pool of residuals. The checks cut further pools
out of those, where the samples show that they are not all alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Actions, Transitions, refuse_lost
from npe2storm.errors import Unsupported
from npe2storm.laws import next_states
from npe2storm.laws.learned.sampler import Sampler
from npe2storm.laws.learned.system_law import Law, coordinates_of, fit_system, require_a_fit
from npe2storm.space.grid import Grid

STRAY_SHARE = 0.002  # of the samples may disagree with a guard's leaves, whose sides are only placed so well


@dataclass(frozen=True, eq=False)
class View:
    """One number for each point: a coordinate, or with several `axes` the distance from `centre`."""

    centre: Floats
    axes: Floats  # (coordinates, 1 or more)

    def __call__(self, z: Floats) -> Floats:
        along = (z - self.centre) @ self.axes
        return along[:, 0] if along.shape[1] == 1 else np.sqrt(np.einsum("nd,nd->n", along, along))


@dataclass(frozen=True, eq=False)
class Window:
    """The part of a pool where a view lies between two values."""

    pool: int
    view: View
    lo: float
    hi: float

    def holds(self, z: Floats) -> Bools:
        place = self.view(z)
        return (self.lo <= place) & (place <= self.hi)


@dataclass(frozen=True, eq=False)
class Slots:
    """Of all pools' urns, end to end."""

    sample: Ints  # among the data
    urn: Ints
    chance: Floats  # within the urn
    size: Floats  # how many samples the urn is worth


@dataclass(frozen=True, eq=False)
class Pools:
    law: Law
    data: Transitions
    pools: tuple[Sampler, ...]
    windows: tuple[Window, ...] = ()  # each made one of the later pools

    @property
    def domain(self) -> Grid:
        return self.law.domain

    @property
    def residuals(self) -> Floats:
        return self.law.residuals

    def coordinates(self, x: Floats, action: Ints) -> Floats:
        """As the fits have them."""
        z = x if self.data.u is None else np.concatenate([x, self.data.actions.inputs_at(x, action)], axis=1)
        return next_states.as_fitted(self.law, z)

    def at_inputs(self, inputs: Floats) -> tuple["Pools", Ints]:
        """A logged input may equal no action's, so each row gets an action of its own. With their numbers."""
        own = self.data.actions
        actions = Actions(own.names, inputs, own.input_names, own.pooled, own.disturbances)
        return replace(self, data=replace(self.data, actions=actions)), np.arange(len(inputs))

    def knows(self, x: Floats, action: Ints, heed_support: bool = True) -> Bools:
        if self.law.is_counted:
            return self.law.successors.row_of(self.coordinates(x, action), action) >= 0
        part = self.law.part_of(x, action)
        if not heed_support or self.data.drawn_from is not None:  # such samples fill the ranges
            return part >= 0
        return next_states.supported(self.law, self.coordinates(x, action), part)

    def pool_of(self, z: Floats, action: Ints) -> Ints:
        """An action without a fit gets some pool, to no purpose: `knows` denies it."""
        pool = self.law.part_of(z, action).clip(0)
        for number, window in enumerate(self.windows, len(self.law.parts)):
            pool[(pool == window.pool) & window.holds(z)] = number
        return pool

    def step(self, x: Floats, action: Ints, luck: Floats, boost: float = 1) -> tuple[Floats, Ints]:
        """(points, copies, d) next states for (points, copies) numbers in [0, 1), and the slots that they
        drew. `boost` multiplies the noise."""
        z = self.coordinates(x, action)
        if self.law.is_counted:  # a run goes nowhere from a row without samples, and `knows` denies it
            y, slots = next_states.counted_step(self.law, z, action, luck)
            return np.where(np.isnan(y), x[:, None], y), slots
        return next_states.step(self.law, self.pools, z, self.pool_of(z, action), luck, boost)

    def replicas(self) -> Iterator["Pools"]:
        for pools in zip(*(pool.replicas() for pool in self.pools)) if self.pools else [()] * 2:
            yield replace(self, pools=pools)

    def cut(self, window: Window, refit: bool) -> "Pools":
        """With a pool of its own for the window, and if asked, a fit of its own."""
        old = self.pools[window.pool]
        inside = window.holds(old.z[old.rows])
        if refit:  # with the samples of its patches, which the new fit must find again
            own = window.holds(old.z) & ~old.fit.pooled
            own[old.rows[inside]] = True
            part = self.law.fitted_to(old.part.samples[own], for_runs=True)
            new = Sampler(part, coordinates_of(self.law.as_fitted.data, part.samples))
        else:
            new = old.within(inside)
        pools = [old.within(~inside) if pool is old else pool for pool in self.pools]
        return replace(self, pools=(*pools, new), windows=(*self.windows, window))

    def lent(self, window: Window) -> "Pools":
        """With the residuals of all the window's samples for the steps that start in it."""
        pool = self.pools[window.pool]
        return replace(
            self, pools=(*self.pools, pool.alike(window.holds(pool.z))), windows=(*self.windows, window)
        )

    @cached_property
    def slots(self) -> Slots:
        if self.law.is_counted:
            # Against outcomes never seen, a row is worth as many samples as leave that chance open.
            urns, worth = self.law.successors.urns, 2**2 / self.law.successors.unseen(2)
            return Slots(urns.sample, urns.urn, urns.chance, worth[urns.urn])
        firsts = np.cumsum([0, *(len(pool.urn_sizes) for pool in self.pools)])
        each = (
            (
                pool.part.samples[pool.urns.sample],
                first + pool.urns.urn,
                pool.urns.chance,
                pool.urn_sizes[pool.urns.urn],
            )
            for pool, first in zip(self.pools, firsts)
        )
        return Slots(*map(np.concatenate, zip(*each)))

    def summary(self) -> list[dict[str, Any]]:
        """Of each fit."""
        if self.law.is_counted:
            return [self.law.successors.summary()]
        names, fits = self.domain.names, [part.law for part in self.law.parts]
        varies = (fit.noise.scale.axes if fit.noise.scale else () for fit in fits)
        return [
            fit.summary() | {"noise_varies": [names[axis] for axis in own]} for fit, own in zip(fits, varies)
        ]


def fit_pools(domain: Grid, data: Transitions, fitted: Law | None = None) -> Pools:
    """A law that was `fitted` to those samples before serves if it has the same ranges and actions."""
    refuse_lost(data)
    if (
        fitted
        and len(fitted.data) == len(data)
        and (data.actions.pooled or fitted.data.actions.names == data.actions.names)
        and np.array_equal([fitted.domain.lo, fitted.domain.hi], [domain.lo, domain.hi])
    ):
        law = fitted.suited(True)
    else:
        law = fit_system(domain, data, for_runs=True)
    require_a_fit(law, data)
    for guard in (part.law.guard for part in law.parts if part.law.guard):
        # The error of such chances would be in no sample's worth.
        if guard.counts.max(1).sum() < (1 - STRAY_SHARE) * guard.counts.sum():
            names = " and ".join(domain.names[index] for index in guard.axes)
            raise Unsupported(
                f"the next {names} depends on where the state lands, and not by limits on single variables; "
                'only route = "lattice" can follow that'
            )
    return Pools(law, data, next_states.samplers_of(law))
