"""A cloud of residuals as distribution functions: one for each axis, and for axes that depend on each other,
one for each interval that the earlier of them may have drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from npe2storm.abstraction.staged.motion import Span
from npe2storm.abstraction.staged.tables import Table
from npe2storm.arrays import Edges, Floats, Ints, thinned

KNOTS = 300  # of one axis; the table then errs by less than a million samples do
JOINT_KNOTS = {2: 120, 3: 36, 4: 14}  # of each of so many axes; with more, 6
MOST_SORTED, MOST_TESTED = 100_000, 30_000
# Axes count as dependent if chance alone would show so much once in this many times. What goes unseen then
# moves an expectation by less than its margin for sampling error.
FALSE_DEPENDENCE = 1e-3
FEWEST_IN_A_TAIL = 25  # samples; gaps among fewer are chance, and the leak allows for as many


def knots_for(values: Floats, count: int, tiny: float) -> Floats:
    """At quantiles that are even in normal score, evenly through the bulk, and on both sides of the widest
    gaps and of each point mass."""
    ordered = np.sort(values[thinned(len(values), MOST_SORTED)]).astype(float)
    ordered[[0, -1]] = values.min(), values.max()
    levels = ndtr(np.linspace(-1, 1, count * 2 // 3) * ndtri(1 - 0.5 / len(ordered)))
    quantiles = ordered[np.unique((levels * len(ordered)).astype(int))]
    gaps = np.diff(ordered)
    widest = np.argsort(gaps * np.sqrt(np.minimum(np.arange(len(gaps)), np.arange(len(gaps))[::-1]) + 1))
    widest = widest[len(widest) - count // 12 :]
    atoms = quantiles[1:][np.diff(quantiles) < tiny]
    bulk = np.linspace(ordered[len(ordered) // 500], ordered[-1 - len(ordered) // 500], count // 6)
    after = np.r_[ordered[widest], atoms, ordered[-1]] + tiny
    knots = np.r_[ordered[0] - tiny, quantiles, bulk, after, ordered[widest + 1] - tiny, atoms - tiny]
    knots = np.sort(knots)
    return knots[np.diff(np.floor(knots / (tiny / 4)), append=np.inf) > 0]  # the last of those that coincide


def dependent_axes(groups: Sequence[tuple[Floats, Floats | None]], noisy: Ints) -> list[int]:
    """Those whose ranks, or their distances from the middle, go together within these weighted groups of
    residuals: in each by itself, or in all alike."""
    found = []
    for residuals, weights in groups if len(noisy) > 1 else ():
        some = thinned(len(residuals), max(MOST_TESTED // len(groups), 2000))
        weights = np.ones(len(residuals))[some] if weights is None else weights[some].astype(float)
        if weights.sum() ** 2 > 10 * (weights @ weights):
            scores = ndtri(np.transpose([_ranks(residuals[some, k]) for k in noisy]) / (len(weights) + 1))
            scores = np.c_[scores, np.abs(scores)]
            scores -= np.average(scores, 0, weights)
            scores /= np.sqrt(np.average(scores**2, 0, weights)).clip(1e-9)
            found.append((scores.T * weights) @ scores / np.linalg.norm(weights))
    errors, linked = np.array(found), set[int]()
    pairs = list(combinations(range(len(noisy)), 2)) if found else []
    for a, b in pairs:
        own, risk = errors[:, a :: len(noisy), b :: len(noisy)], FALSE_DEPENDENCE / len(pairs)
        # Neighbouring groups share about half of their samples.
        alike = (own.sum(0) ** 2).sum() / len(own) / (1 + (len(own) > 1))
        if (own**2).sum() > chdtri(own.size, risk) * (1 + 0.1 * (len(own) > 1)) or alike > chdtri(4, risk):
            linked |= {int(noisy[a]), int(noisy[b])}
    return sorted(linked)


def _ranks(values: Floats) -> Floats:
    """From 1, with ties averaged. scipy.stats has them too, but takes as long to load as a small job."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[which]


@dataclass(frozen=True, eq=False)
class SampledNoise:
    """`dependent` are the axes that are not independent of each other. `tiny` is, per axis, what counts as no
    distance at all."""

    cloud: Floats
    weights: Floats | None
    samples: float  # that it is worth
    unseen: float
    knots: Sequence[Floats]
    tiny: Floats
    dependent: Sequence[int]

    @cached_property
    def marginals(self) -> list[Table]:
        found = []
        for knots, column, tiny in zip(self.knots, self.cloud.T, self.tiny):
            levels = np.bincount(Edges(knots).search(column), self.weights, len(knots)).cumsum()
            levels = levels / levels[-1]
            grain = max(_grain(knots, levels, self.samples), tiny)
            share = _smooth_share(knots, levels, grain, self.samples)
            found.append(Table(knots, levels[None], grain, self.unseen, smooth_share=share))
        return found

    @cached_property
    def abruptness(self) -> Floats:
        """Per axis, 1 if a tail ends at once, and 0 if both are at least half as long as a Gaussian's."""
        last = min(1 / self.samples, 0.01)
        ends = [
            np.interp([last, 0.02, 0.98, 1 - last], t.levels[0], t.knots) / t.grain for t in self.marginals
        ]
        return (1 - 2 * np.diff(ends)[:, ::2].min(1) / (ndtri(0.02) - ndtri(last))).clip(0)

    def with_error(self, share: float) -> "SampledNoise":
        """With that share of the variance of its sampling error."""
        found = replace(self, unseen=share * self.unseen)
        vars(found)["marginals"] = [replace(each, unseen=found.unseen) for each in self.marginals]
        vars(found).update({"_joint": self._joint, "coupling": self.coupling} if self.dependent else {})
        return found

    @cached_property
    def coupling(self) -> Floats:
        """[j, k] how far the noise on axis j moves with that on k."""
        some = thinned(len(self.cloud), MOST_TESTED)
        covariance = np.cov(self.cloud[some].T, aweights=None if self.weights is None else self.weights[some])
        return np.abs(covariance) / covariance.diagonal().clip(self.tiny**2)

    def given(self, axis: int, earlier: dict[int, Span]) -> Table:
        """Per row, given that the noise on those axes lies within these ends.

        Each interval is taken to the knots around it; one without samples gets the law of all."""
        knots, joint = self._joint
        table = joint[tuple(slice(None) if k == axis or k in earlier else -1 for k in self.dependent)]
        others = sorted(earlier)
        table, ends = np.moveaxis(table, sorted([axis, *others]).index(axis), -1), []
        for k in others:
            middles = (knots[k][1:] + knots[k][:-1]) / 2
            lo, hi = (np.searchsorted(middles, end) for end in earlier[k])
            lo = lo.clip(max=len(middles) - 1)
            ends += [lo, np.maximum(hi, lo + 1)]
        sizes = np.repeat(table.shape[:-1], 2)
        distinct, which = np.unique(np.ravel_multi_index(ends, sizes), return_inverse=True)
        ends = list(np.unravel_index(distinct, sizes))
        mass: Any = sum(
            (-1) ** (len(others) - sum(corner))
            * table[tuple(ends[2 * k + side] for k, side in enumerate(corner))]
            for corner in product((0, 1), repeat=len(others))
        )
        whole = table[(-1,) * len(others)]
        mass = np.where(mass[:, -1:] > 1e-9 * whole[-1], np.maximum.accumulate(mass.clip(0), axis=1), whole)
        levels = np.round(mass / mass[:, -1:], 9)
        grain = _grain(knots[axis], levels[np.bincount(which).argmax()], 0)
        grain = float(np.clip(grain, self.tiny[axis], self.marginals[axis].grain))
        return Table(knots[axis], levels, grain, self.unseen, which, self.marginals[axis].smooth_share)

    @cached_property
    def _joint(self) -> tuple[dict[int, Floats], Floats]:
        """The knots of the dependent axes, and the mass below each point of their mesh."""
        count = JOINT_KNOTS.get(len(self.dependent), 6)
        knots = {k: knots_for(self.cloud[:, k], count, self.tiny[k]) for k in self.dependent}
        shape = [len(each) for each in knots.values()]
        bins = np.ravel_multi_index([Edges(own).search(self.cloud[:, k]) for k, own in knots.items()], shape)
        joint = np.bincount(bins, self.weights, int(np.prod(shape))).astype(float).reshape(shape)
        for axis in range(len(shape)):
            joint = joint.cumsum(axis)
        return knots, joint


def _grain(knots: Floats, levels: Floats, samples: float) -> float:
    """A Gaussian's deviation, judged by the narrowest stretch with some of the mass. That sees through
    mixtures and point masses, the smaller ones the more samples there are."""
    share = float(np.clip(400 / max(samples, 1), 0.05, 0.3))
    starts = np.linspace(1e-9, 1 - share - 1e-9, 60)
    narrowest = (np.interp(starts + share, levels, knots) - np.interp(starts, levels, knots)).min()
    return float(narrowest / (2 * ndtri(0.5 + share / 2)) * 1.05)  # the least of many falls short


def _smooth_share(knots: Floats, levels: Floats, grain: float, samples: float) -> float:
    """The most, over the steps V that a grain has smoothed, of sd V(e) against what the band allows V. It is
    0.74 for a Gaussian, and 1 where a gap parts the samples."""
    tail = min(FEWEST_IN_A_TAIL / samples, 0.25)
    places = np.interp(np.linspace(tail, 1 - tail, 15), levels, knots)
    places = np.r_[places, np.linspace(places[0], places[-1], 15)]
    values, mass = ndtr(((knots[1:] + knots[:-1]) / 2 - places[:, None]) / grain), np.diff(levels)
    deviation = np.sqrt((values - (values @ mass)[:, None]) ** 2 @ mass)
    band = np.diff(values) @ np.sqrt(levels * (1 - levels))[1:-1]
    return float(min((deviation / band).max(), 1)) if band.all() else 1.0
