"""Steps of a few kinds, each with a trend of its own, between which chance decides.

One trend runs between theirs, and leaves residuals whose humps move from place to place. Nodes follow that
only coarsely, and at a great cost. So Gaussian regressions are mixed by expectation maximisation, with
chances that may vary with the place, and each sample draws its kind from its posterior. Then

    P(A | z) = sum_k P(k | z) P(A | z, k)

holds whatever the noise is, and each kind is fitted and checked as a law of its own. The Gaussians only
decide how simple those laws come out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.laws.learned.residual_law import HatLattice, choose_nodes, varies
from npe2storm.laws.learned.trend.terms import Design, basis_of
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.space.axis import Axis

TRIAL_SAMPLES, MOST_SAMPLES = 3000, 30_000  # that find the kinds, and that refine them
STEPS, MOST_KINDS = 12, 4
DIP = 0.7  # the most density midway, over the geometric mean at two trends; a log-concave one has at least 1
LEAST_DEVIATION = 1e-3  # of a kind's noise, in those of the pool


@dataclass(frozen=True, eq=False)
class _Mixed:
    coefficients: Floats  # (kinds, axes, terms)
    whitening: Floats  # (kinds, axes, axes)
    nodes: HatLattice
    chances: Floats  # (kinds, nodes)


@dataclass(frozen=True, eq=False)
class _Samples:
    """The last axis of each array runs over them, and next states are in deviations of the pool."""

    z: Floats
    basis: Floats
    y: Floats
    saturated: Ints  # -1 or 1 where it lies on a limit
    periods: Floats  # (axes, 1); 0 where there is none

    def some(self, most: int) -> "_Samples":
        rows = thinned(len(self.z), most)
        return _Samples(
            self.z[rows], self.basis[:, rows], self.y[:, rows], self.saturated[:, rows], self.periods
        )

    def residuals(self, coefficients: Floats) -> Floats:
        """(kinds, axes, samples), as small as a limit or a period lets them be."""
        left = self.y - coefficients @ self.basis
        if self.periods.any():
            left -= self.periods * np.rint(left / np.where(self.periods, self.periods, np.inf))
        return left * (self.saturated * left >= 0) if self.saturated.any() else left

    def chances(self, mixed: _Mixed) -> Floats:
        index, weight = mixed.nodes.around(self.z)
        return (mixed.chances[:, index] * weight).sum(1)

    def posterior(self, mixed: _Mixed) -> tuple[Floats, float]:
        """(kinds, samples), and the log-likelihood."""
        squares = ((mixed.whitening @ self.residuals(mixed.coefficients)) ** 2).sum(1)
        logarithms = np.linalg.slogdet(mixed.whitening)[1][:, None] - squares / 2
        joint = self.chances(mixed) * np.exp(logarithms - (top := logarithms.max(0))) + 1e-300
        return joint / joint.sum(0), float(np.sum(top + np.log(joint.sum(0))))

    def refined(self, mixed: _Mixed, shares: Floats | None = None, steps: int = STEPS) -> _Mixed:
        """`shares` stand in for the first posterior."""
        index, weight = mixed.nodes.around(self.z)
        for step in range(steps):
            shares = self.posterior(mixed)[0] if step or shares is None else shares
            weighted = self.basis * shares[:, None]
            moments = self.residuals(mixed.coefficients) @ weighted.mT
            coefficients = mixed.coefficients + moments @ np.linalg.pinv(weighted @ self.basis.T, 1e-10, True)
            left = self.residuals(coefficients)
            covariance = (left * (shares / shares.sum(1, keepdims=True))[:, None]) @ left.mT
            root = np.linalg.cholesky(covariance + LEAST_DEVIATION**2 * np.eye(len(self.y)))
            counts = np.array(
                [np.bincount(index.ravel(), (weight * own).ravel(), len(mixed.nodes)) for own in shares]
            )
            mixed = _Mixed(
                coefficients, np.linalg.inv(root), mixed.nodes, counts / counts.sum(0).clip(1e-300)
            )
        return mixed

    def mixtures(self) -> Iterator[_Mixed]:
        """Of ever more kinds, as long as those are rivals."""
        none = np.zeros((1, len(self.y), len(self.basis)))
        mixed = self.refined(
            _Mixed(none, none, HatLattice.single(self.z), none), np.ones((1, len(self.z))), 1
        )
        while len(mixed.chances) < MOST_KINDS:
            mixed = self.refined(max(self.splits(mixed), key=lambda each: self.posterior(each)[1]))
            if not self.are_rivals(mixed):
                return
            if self.are_rivals(gated := self.gated(mixed)):
                yield gated

    def splits(self, mixed: _Mixed) -> Iterator[_Mixed]:
        """Each kind is parted by the size of its residuals, by their sign, and by that on either side of the
        middle, for trends that cross."""
        shares = self.posterior(mixed)[0]
        for kind, own in enumerate(mixed.whitening @ self.residuals(mixed.coefficients)):
            sign, kinds = own[mixed.whitening[kind].diagonal().argmin()] > 0, [*range(len(shares)), kind]
            start = replace(mixed, coefficients=mixed.coefficients[kinds], nodes=HatLattice.single(self.z))
            crossed = (sign == (column > np.median(column)) for column in self.z.T[:3])
            for half in ((own**2).sum(0) > len(own) + 0.5, sign, *crossed):
                parted = shares[kinds]
                parted[[kind, -1]] *= 0.02 + 0.96 * np.array([half, ~half])
                yield self.refined(start, parted)

    def gated(self, mixed: _Mixed) -> _Mixed:
        """With the nodes that its chances need."""
        kinds = np.eye(len(mixed.chances))[self.drawn(mixed), 1:]
        nodes = choose_nodes(self.z, kinds, np.zeros(kinds.shape[1]))
        return self.refined(replace(mixed, nodes=nodes), self.posterior(mixed)[0])

    def drawn(self, mixed: _Mixed) -> Ints:
        below = self.posterior(mixed)[0].cumsum(0)[:-1]
        return (np.random.default_rng(0).random(len(self.z)) >= below).sum(0)

    def dealt(self, mixed: _Mixed) -> list[Ints]:
        kinds = self.drawn(self.some(MOST_SAMPLES).gated(mixed))
        return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]

    def are_rivals(self, mixed: _Mixed) -> bool:
        """Whether each kind often has a rival whose trend lies far away, in the deviations of both, and
        across a dip. A flat or skewed noise splits into far Gaussians too, but its density is log-concave."""
        chances, trends = self.chances(mixed), mixed.coefficients @ self.basis
        distances = ((apart := mixed.whitening[:, None] @ (trends - trends[:, None])) ** 2).sum(2)
        near, far = np.sort([distances, distances.swapaxes(0, 1)], axis=0) / TUNING.kinds_apart**2
        is_far = (near > 1) & (far > 4)
        has_samples = chances.sum(1).min() > TUNING.samples_per_coordinate * len(self.basis)
        rivalry = np.minimum(chances[:, None], chances) * is_far
        own = mixed.whitening @ self.residuals(mixed.coefficients)
        way = (own[:, None] * apart).sum(2) / distances.clip(1e-300)  # from one trend to the other
        first, middle, last = ((rivalry * (np.abs(way - at) < 1 / 8)).sum(2) for at in (0, 0.5, 1))
        shares = (rivalry * (middle < DIP * np.sqrt(first * last))[..., None]).max(1).mean(1)
        return has_samples and shares.min() > TUNING.least_kind_share

    def is_simple(self, mixed: _Mixed) -> bool:
        """Whether each kind's noise is the same everywhere."""
        kinds = np.where(self.saturated.any(0), -1, self.drawn(mixed))
        own = mixed.whitening @ self.residuals(mixed.coefficients)
        least = np.full(len(self.y), LEAST_DEVIATION)
        groups = ((self.z[kinds == k], each.T[kinds == k]) for k, each in enumerate(own) if k in kinds)
        return not any(varies(*each, least) for each in groups)


def find_kinds(
    z: Floats, columns: Sequence[Floats], residuals: Floats, axes: Sequence[Axis], limits: Floats
) -> list[Ints]:
    """The samples of each; none if the one trend that left these `residuals` of the next state's `columns`
    serves as well."""
    rows, lengths = thinned(len(z), TRIAL_SAMPLES), np.array([axis.length for axis in axes])
    is_noisy = residuals[rows].std(0) > TUNING.noise_free * (least := TUNING.resolution * lengths)
    is_noisy &= [axis.values is None for axis in axes]  # or each next mode or count would pass for a kind
    if not (is_noisy.any() and varies(z[rows], residuals[rows], least)):
        return []
    y, (lo, hi) = np.array(columns)[is_noisy], limits[:, is_noisy, None]
    trend, scale = y - residuals.T[is_noisy], residuals[rows].std(0)[is_noisy, None]
    periods = (lengths * [axis.wraps for axis in axes])[is_noisy, None] / scale
    left, saturated = (y.clip(lo, hi) - trend) / scale, 1 * (y >= hi) - (y <= lo)
    design, trend = Design(z[rows]), (trend - trend.mean(1, keepdims=True)) / scale
    found = []
    # Straight trends come first, since curved ones may change places where they cross.
    for degree in (1, max(5 - z.shape[1], 2)):
        basis = np.vstack([basis_of(design.frame(z), design.dictionary(degree).terms), trend])
        samples = _Samples(z, basis, left, saturated, periods)
        for mixed in (trial := samples.some(TRIAL_SAMPLES)).mixtures():
            if trial.is_simple(mixed):
                return samples.dealt(mixed)
            charge = mixed.coefficients.size * np.log(len(trial.z))
            found.append((trial.posterior(mixed)[1] - charge, samples, mixed))
        if not found:
            return []
    _, samples, mixed = max(found, key=lambda each: each[0])  # their noises will need nodes, but fewer
    return samples.dealt(mixed)
