"""The search for planes across which a system switches or saturates.

A plane is proposed by a score test for a change in the linear terms across it. Between two fitted pieces
it is then placed where their deviances, summed over the samples on their own sides, are least. Deviance is
Huber's loss on the scale of chi-square.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from math import log

import numpy as np
from scipy.special import expit

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.laws.learned.trend.polynomial import Polynomial
from npe2storm.laws.learned.trend.robust import huber_influence
from npe2storm.laws.learned.trend.terms import Design
from npe2storm.laws.learned.tuning import TUNING

PROPOSAL_SAMPLES = 10_000  # enough to choose among directions
MOST_SUSPECTS = 4
PROPOSALS = 48  # places tried across each direction
# Of the slanted planes that are proposed, by the number of coordinates; `tilt` then finds the exact one.
SLOPES = dict.fromkeys((2, 3), (-2, -1, -0.5, 0.5, 1, 2)) | {4: (-1, 1)}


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

    def __init__(self, design: Design, y: Floats, whole: Polynomial, slanted: bool) -> None:
        """Unless `slanted`, the plane lies across one axis."""
        z, self.design = design.z, design
        self.z, self.y, self.whole, self.slanted = z, y, whole, slanted and z.shape[1] > 1
        self.linear = design.dictionary(1).basis
        self.fewest = TUNING.samples_per_piece_term * len(self.linear)
        self.residual = y - whole(z)
        influence, self.variance = huber_influence(self.residual, whole.scale)
        self.robust_y = y - self.residual + influence
        self.price = log(len(z)) + 2  # of one more parameter, as deviance

    def deviance(self, residual: Floats) -> Floats:
        """Huber's loss per sample, scaled so that differences of its sum are chi-square."""
        cut = TUNING.huber * self.whole.scale
        inner = np.abs(residual).clip(max=cut)
        return (
            inner * (2 * np.abs(residual) - inner) / (self.variance * np.mean(np.abs(self.residual) <= cut))
        )

    def promising(self) -> Border | None:
        """The border across which the fit seems to change most, unless a simple fit shows no change."""
        if len(self.z) < 3 * self.fewest:
            return None
        axes: Floats = np.diag(1 / self.whole.frame.half_width)
        # Many terms may be a polynomial's way round a jump, which then no longer shows in its residuals.
        intricate = self.whole.parameters > len(self.linear) + 1
        if self.design.many:
            axes = self.suspects()
            intricate = self.whole.terms[: self.whole.parameters].max() >= TUNING.intricate_degree
        gain = -np.inf if intricate else self.best_of(list(axes), self.whole.parameters)[0]
        if gain < TUNING.border_gain + 2 * len(self.linear) and not intricate:
            return None
        slopes = SLOPES.get(len(axes), ()) if self.slanted else ()
        normals = [*axes, *(a + slope * b for a, b in combinations(axes, 2) for slope in slopes)]
        return self.best_of(normals, min(self.whole.parameters, len(self.linear) + 3))[1]

    def suspects(self) -> Floats:
        """Of many directions, the few in which the fit bends most, or leaves a pattern in its residuals."""
        frame, terms = self.whole.frame, self.whole.terms[: self.whole.parameters]
        normals = np.vstack([np.eye(self.z.shape[1]), frame.ridges[:, :-1] * self.slanted]) / frame.half_width
        bending = np.nonzero(terms[terms.sum(1) > 1])[1]  # in the order in which they were chosen
        patterned = self.design.patterned(self.robust_y - self.y + self.residual)
        found = normals[list(dict.fromkeys([*patterned[:2], *bending]))]
        return found[found.any(1)][:MOST_SUSPECTS]

    def best_of(self, normals: list[Floats], terms: int) -> tuple[float, Border | None]:
        """The border that adds most to the first `terms` terms of the fit, and the deviance it saves."""
        many_directions = len(normals) > self.z.shape[1] or self.design.many
        if not normals:
            return -np.inf, None
        some = slice(None, None, len(self.z) // PROPOSAL_SAMPLES + 1 if many_directions else 1)
        basis = self.whole.basis(self.z[some], terms)
        orthonormal = np.linalg.inv(np.linalg.cholesky(basis @ basis.T + 1e-9 * np.eye(terms))) @ basis
        response = self.robust_y[some] - (orthonormal @ self.robust_y[some]) @ orthonormal
        rows, size = np.vstack([self.linear[:, some], orthonormal, response]), len(self.linear)
        best: tuple[float, Border | None] = (-np.inf, None)
        for normal in normals:  # the score test for a change of the linear terms across each border
            order, position, counts = self.ordered(self.z[some] @ normal, PROPOSALS)
            if len(counts):
                sums = _running_products(rows.take(order, axis=1), size, counts)
                overlap, score = sums[:, :, size:-1], sums[:, :, -1:]
                information = sums[:, :, :size] - overlap @ overlap.transpose(0, 2, 1) + 1e-6 * np.eye(size)
                gains = np.sum(score * np.linalg.solve(information, score), axis=(1, 2)) / self.variance
                is_slanted = np.count_nonzero(normal) > 1
                if (gain := gains.max() - 2 * self.price * is_slanted) > best[0]:
                    best = gain, _between(normal, position, counts[gains.argmax()])
        return best

    def strip(self, normal: Floats) -> Border | None:
        """The lower border of the best three linear pieces across `normal`. One border at a time would
        cut a dead zone or a saturation in its middle."""
        order, position, counts = self.ordered(self.z @ normal, PROPOSALS)
        if len(counts) < 2:
            return None
        rows = np.vstack([self.linear, self.robust_y]).take(order, axis=1)
        ends = np.r_[0, counts, len(order)]
        sums = _running_products(rows, len(rows), ends)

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
        saving, best = self.place(border.normal, advantage, upper_fit - lower_fit)
        if self.slanted:
            tilted_saving, tilted = self.place(self.tilt(advantage), advantage, upper_fit - lower_fit)
            freed = self.z.shape[1] - np.count_nonzero(border.normal)
            price = freed if self.design.many else np.count_nonzero(border.normal) == 1
            if tilted_saving > saving + self.price * price:
                saving, best = tilted_saving, tilted
        return best, saving - advantage[border.below(self.z)].sum()

    def ordered(self, position: Floats, most: int | None = None) -> tuple[Ints, Floats, Ints]:
        """The samples by position, those positions, and how many of them may lie below a border."""
        order = np.argsort(position)
        position = position[order]
        counts = np.flatnonzero(np.diff(position) > 1e-9) + 1
        counts = counts[(counts >= self.fewest) & (counts <= len(order) - self.fewest)]
        if most and len(counts) > most:
            counts = counts[np.linspace(0, len(counts) - 1, most).astype(int)]
        return order, position, counts

    def place(self, normal: Floats, advantage: Floats, jump: Floats) -> tuple[float, Border]:
        """The border across `normal` that gathers the most of the lower piece's `advantage` below it."""
        order, position, counts = self.ordered(self.z @ normal)
        if not len(counts):
            return -np.inf, Border(normal, 0, (0, 0))
        savings = np.cumsum(advantage[order])[counts - 1]
        count = counts[savings.argmax()]
        # A slanted border's direction is uncertain too.
        slant = int(np.count_nonzero(normal))
        plausible = counts[savings >= savings.max() - TUNING.band_deviance * slant * min(slant, 6)]
        # Pieces that cross within the band meet in a kink, whose place their own errors account for.
        if _changes_sign(jump[order[plausible[0] - 1 : plausible[-1] + 1]]):
            plausible = counts[savings >= savings.max() - TUNING.kink_deviance]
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
        return plane[1:] / max(np.abs(plane[1:]).max(), 1e-12) / self.whole.frame.half_width


def _changes_sign(values: Floats) -> bool:
    """Whether the first third lies clearly on one side of 0, and the last third on the other."""
    first, _, last = np.array_split(np.sign(values), 3)
    return len(last) > 3 and bool(first.mean() * last.mean() < -0.5)


def _between(normal: Floats, position: Floats, count: int) -> Border:
    offset = (position[count - 1] + position[count]) / 2
    return Border(normal, offset, (offset, offset))


def _running_products(rows: Floats, size: int, ends: Ints) -> Floats:
    """The products of the first `size` rows with all rows, over the columns up to each of `ends`."""
    return np.cumsum([rows[:size, a:b] @ rows[:, a:b].T for a, b in zip([0, *ends], ends)], axis=0)
