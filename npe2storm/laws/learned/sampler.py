"""Next states from one fit, for runs. A step takes the trend, and the whole residual of a sample:

    y = clamp( m(z) + s(z) e_i / s(z_i) )

So noise keeps its tails, its point masses and its dependence between the axes, even where it has no density.
The sample comes from the urn of a node, by the nodes' weights; or in a patch, from the nearest samples.
A jump that resets a variable ends where its sample did.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.laws.learned import local_test
from npe2storm.laws.learned.law import AdaptiveLaw, Part
from npe2storm.laws.learned.residual_law import HatLattice, resets
from npe2storm.laws.learned.urns import Urns

REPLICAS = 20  # refits that stand for the trend's error; their spread is then known to within a sixth
BOOTSTRAPPED, CENTRED = 20_000, 2000  # samples


class Sampler:
    def __init__(self, part: Part, z: Floats, within: Bools | None = None) -> None:
        """`z` is of the part's samples. Outside patches, only those `within` give their residuals."""
        self.part, self.fit, self.z = part, part.law, z
        fit, noise = part.law, part.law.noise
        self.residuals = noise.residuals
        if not fit.pooled.all():
            self.residuals = noise.scale.undone(z, fit.residuals) if noise.scale else fit.residuals.copy()
            self.residuals[fit.pooled] = noise.residuals
        self.rows = np.flatnonzero(fit.pooled if within is None else fit.pooled & within)
        if within is not None:
            noise = replace(noise, z=z[self.rows], residuals=self.residuals[self.rows])
        members = [(self.rows[index], weights) for index, weights in noise.urns]
        sizes = [noise.nodes.effective_samples(noise.z).clip(1)]
        if fit.patches:
            self._patch_urn, donors, counts = fit.patches.donors()
            scanned = np.arange(len(z))[thinned(len(z), local_test.MOST_SAMPLES)]
            members += [(own, np.ones(len(own))) for own in scanned[donors]]
            sizes.append(counts)
        self.urns, self.urn_sizes = Urns(members), np.concatenate(sizes)
        self._ends = _ends_of_resets(fit, z, noise.is_jump(self.residuals))
        self._shift: tuple[Floats, Floats] | None = None

    def step(self, z: Floats, luck: Floats, boost: float = 1) -> tuple[Floats, Ints]:
        """(points, copies, d) next states for (points, copies) numbers in [0, 1), and the slots that they
        drew. `boost` multiplies the noise."""
        urn, left = self.fit.noise.nodes.drawn(z, luck)
        if patches := self.fit.patches:
            index, scan, nearest = patches.nearest(z)
            rows = self._patch_urn[scan[:, None], nearest]
            nearest_flagged = np.take_along_axis(rows, (rows >= 0).argmax(1)[:, None], 1)
            urn[index] = len(self.fit.noise.nodes) + nearest_flagged
        slots = self.urns.drawn(urn, left)
        residuals = self.residuals.take(sample := self.urns.sample.take(slots), axis=0).astype(float)
        if self._shift:
            residuals -= self._shift[0]
            residuals *= self._shift[1]
        if boost != 1:
            residuals *= np.where(np.isnan(self.part.mode), boost, 1)
        # The luck's later digits are as good as fresh.
        y = self.fit.landed(z, residuals, luck * 999_983 % 1 if self.fit.guard else luck)
        for axis, ends in self._ends.items():
            np.copyto(y[..., axis], own := ends.take(sample), where=~np.isnan(own))
        return y, slots

    def alike(self, samples: Bools) -> "Sampler":
        """With those of all the part's samples in one urn, whatever their nodes and patches."""
        alike, rows = copy(self), np.flatnonzero(samples)
        alike.fit = replace(
            self.fit, patches=None, noise=replace(self.fit.noise, nodes=HatLattice.single(self.z))
        )
        alike.urns, alike.urn_sizes = Urns([(rows, np.ones(len(rows)))]), np.array([len(rows)])
        return alike

    def within(self, rows: Bools) -> "Sampler":
        """With only those of its samples, but the same fit and the same replicas."""
        kept = np.zeros(len(self.z), bool)
        kept[self.rows[rows]] = True
        smaller = Sampler(self.part, self.z, kept)
        smaller._refits = self._refits
        return smaller

    def replicas(self) -> Iterator["Sampler"]:
        """As fresh samples might have given it. An error that is common to all moves into the residuals, and
        cancels."""
        z, scale = self.z[self.rows[thinned(len(self.rows), CENTRED)]], self.fit.noise.scale
        trend, sizes = self.fit.trend(z), scale(z) if scale else 1.0
        for refit in self._refits:
            replica, gains = copy(self), np.ones(trend.shape[1])
            # Beside a border that has moved, the change is no common error.
            errors = refit.trend(z) - trend
            errors = errors.clip(*np.quantile(errors, [0.01, 0.99], axis=0))
            if scale and refit.noise.scale:
                errors[:, scale.axes] /= sizes
                gains[scale.axes] = np.exp(np.log(sizes / refit.noise.scale(z)).mean(0))
            replica.fit, replica._shift = refit, (errors.mean(0), gains)
            yield replica

    @cached_property
    def _refits(self) -> list[AdaptiveLaw]:
        fit, rng = self.fit, np.random.default_rng(len(self.z))
        rows = np.flatnonzero(fit.pooled)[thinned(int(fit.pooled.sum()), BOOTSTRAPPED)]
        z, signs = self.z[rows], rng.choice([-1.0, 1.0], (len(rows), REPLICAS))
        trends = [trend.replicas(z, own, signs) for trend, own in zip(fit.trends, fit.residuals[rows].T)]
        noises = [fit.noise] * REPLICAS
        if scale := fit.noise.scale:
            noises = [
                replace(fit.noise, scale=each) for each in scale.replicas(z, self.residuals[rows], signs)
            ]
        return [replace(fit, trends=own, noise=noise) for own, noise in zip(zip(*trends), noises)]


def _ends_of_resets(fit: AdaptiveLaw, z: Floats, is_jump: Bools) -> dict[int, Floats]:
    """For each axis that jumps reset, the samples' next values; NaN for the usual steps."""
    if fit.guard or not is_jump.any():
        return {}
    ends = np.full(fit.residuals.shape, np.nan)
    ends[is_jump] = (fit.trend(z[is_jump]) + fit.residuals[is_jump]).clip(*fit.limits)
    return {
        axis: ends[:, axis] for axis in np.flatnonzero(resets(ends[is_jump], fit.residuals[is_jump])).tolist()
    }
