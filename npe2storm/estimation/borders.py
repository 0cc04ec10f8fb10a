"""The search for planes across which a system switches or saturates."""

from dataclasses import dataclass, replace
from itertools import combinations
from math import log

import numpy as np
from scipy.special import expit

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.estimation.polynomial import HUBER, Polynomial, huber_influence

PROPOSALS = 48  # places tried across each direction
BAND_DEVIANCE = 12.0  # a border may lie wherever the fit is at most this much worse, in chi-square units


@dataclass(frozen=True, eq=False)
class Border:
    """The plane `z @ normal == offset`, which for all the data show lies anywhere within `band`."""

    normal: Floats
    offset: float
    band: tuple[float, float]

    def below(self, z: Floats) -> Bools:
        return z @ self.normal < self.offset


class BorderSearch:
    """Looks for a plane on whose sides two polynomials fit clearly better than `whole` does."""

    def __init__(self, z: Floats, y: Floats, whole: Polynomial) -> None:
        self.z, self.y, self.whole = z, y, whole
        self.linear = np.vstack([np.ones(len(z)), ((z - whole.centre) / whole.half_width).T])
        self.fewest = 5 * len(self.linear)
        self.residual = y - whole(z)
        self.influence, self.variance = huber_influence(self.residual, whole.scale)
        self.price = log(len(z)) + 2  # of one more parameter, as deviance

    def deviance(self, residual: Floats) -> Floats:
        """Huber's loss per sample, scaled so that differences of its sum are chi-square."""
        cut = HUBER * self.whole.scale
        inner = np.abs(residual).clip(max=cut)
        return (
            inner * (2 * np.abs(residual) - inner) / (self.variance * np.mean(np.abs(self.residual) <= cut))
        )

    def promising(self) -> Border | None:
        """The border across which the fit seems to change most, if it changes at all."""
        if len(self.z) < 3 * self.fewest:
            return None
        axes = np.diag(1 / self.whole.half_width)
        basis = self.whole.basis(self.z, self.whole.size)
        orthonormal = np.linalg.inv(np.linalg.cholesky(basis @ basis.T)) @ basis
        proposals = [self.propose(normal, orthonormal) for normal in axes]
        if max(gain for gain, _ in proposals) < 14 + 2 * len(self.linear):
            return None
        slopes = (-2, -1, -0.5, 0.5, 1, 2) if len(axes) <= 3 else (-1, 1)
        for first, second in combinations(axes, 2):
            slanted = (self.propose(first + slope * second, orthonormal) for slope in slopes)
            proposals += [(gain - 2 * self.price, border) for gain, border in slanted]
        return max(proposals, key=lambda proposal: proposal[0])[1]

    def strip(self, normal: Floats) -> Border | None:
        """The lower border of the best three linear pieces across `normal`. One border at a time would
        cut a dead zone or a saturation in its middle."""
        order, position, counts = self.ordered(normal, PROPOSALS)
        if len(counts) < 2:
            return None
        rows = np.vstack([self.linear, self.y - self.residual + self.influence]).take(order, axis=1)
        ends = np.r_[0, counts, len(order)]
        sums = np.cumsum([rows[:, a:b] @ rows[:, a:b].T for a, b in zip([0, *ends], ends)], axis=0)

        def explained(part: Floats) -> Floats:
            gram, moments = part[:, :-1, :-1] + 1e-9 * np.eye(len(self.linear)), part[:, :-1, -1:]
            return np.sum(moments * np.linalg.solve(gram, moments), axis=(1, 2))

        first, second = (index + 1 for index in np.triu_indices(len(counts), 1))
        total = (
            explained(sums[first])
            + explained(sums[second] - sums[first])
            + explained(sums[-1] - sums[second])
        )
        return _between(normal, position, ends[first[total.argmax()]])

    def improved(self, border: Border, lower_fit: Floats, upper_fit: Floats) -> tuple[Border, float]:
        """The best border between two pieces, and the deviance that it saves over `border`."""
        advantage = self.deviance(self.y - upper_fit) - self.deviance(self.y - lower_fit)
        saving, best = self.place(border.normal, advantage)
        if len(border.normal) > 1:
            tilted_saving, tilted = self.place(self.tilt(advantage), advantage)
            if tilted_saving > saving + self.price * (np.count_nonzero(border.normal) == 1):
                saving, best = tilted_saving, tilted
        return best, saving - advantage[border.below(self.z)].sum()

    def ordered(self, normal: Floats, most: int | None = None) -> tuple[Ints, Floats, Ints]:
        """The samples along `normal`, their positions, and how many of them may lie below a border."""
        order = np.argsort(position := self.z @ normal)
        position = position[order]
        counts = np.flatnonzero(np.diff(position) > 1e-9) + 1
        counts = counts[(counts >= self.fewest) & (counts <= len(order) - self.fewest)]
        if most and len(counts) > most:
            counts = counts[np.linspace(0, len(counts) - 1, most).astype(int)]
        return order, position, counts

    def propose(self, normal: Floats, orthonormal: Floats) -> tuple[float, Border]:
        """The best of a few borders by the score test for a change of the linear terms across it."""
        order, position, counts = self.ordered(normal, PROPOSALS)
        if not len(counts):
            return -np.inf, Border(normal, 0, (0, 0))
        size = len(self.linear)
        rows = np.vstack([self.linear, orthonormal, self.influence]).take(order, axis=1)
        sums = np.cumsum([rows[:size, a:b] @ rows[:, a:b].T for a, b in zip([0, *counts], counts)], axis=0)
        overlap, score = sums[:, :, size:-1], sums[:, :, -1]
        score = score - overlap @ (orthonormal @ self.influence)
        information = sums[:, :, :size] - overlap @ overlap.transpose(0, 2, 1) + 1e-6 * np.eye(size)
        gains = np.sum(score * np.linalg.solve(information, score[..., None])[..., 0], axis=1) / self.variance
        return gains.max(), _between(normal, position, counts[gains.argmax()])

    def place(self, normal: Floats, advantage: Floats) -> tuple[float, Border]:
        """The border across `normal` that gathers the most of the lower piece's `advantage` below it."""
        order, position, counts = self.ordered(normal)
        if not len(counts):
            return -np.inf, Border(normal, 0, (0, 0))
        savings = np.cumsum(advantage[order])[counts - 1]
        count = counts[savings.argmax()]
        # A slanted border's direction is uncertain too.
        plausible = counts[savings >= savings.max() - BAND_DEVIANCE * np.count_nonzero(normal) ** 2]
        gap = position[[plausible[0] - 1, plausible[-1]]]
        # The samples at the ends of the band are on a known side, which matters for discrete inputs.
        band = (float(gap[0] + 1e-10), float(gap[1] - 1e-10))
        return savings.max(), replace(_between(normal, position, count), band=band)

    def tilt(self, advantage: Floats) -> Floats:
        """The direction that best parts the samples by which piece fits them, by logistic regression."""
        weight, above = np.abs(advantage).clip(max=8), advantage < 0
        plane = np.zeros(len(self.linear))
        for _ in range(12):
            chance = expit(plane @ self.linear)
            curvature = (self.linear * (weight * chance * (1 - chance))) @ self.linear.T
            plane += np.linalg.solve(
                curvature + 1e-3 * np.eye(len(plane)), self.linear @ (weight * (above - chance))
            )
        return plane[1:] / max(np.abs(plane[1:]).max(), 1e-12) / self.whole.half_width


def _between(normal: Floats, position: Floats, count: int) -> Border:
    offset = (position[count - 1] + position[count]) / 2
    return Border(normal, offset, (offset, offset))
