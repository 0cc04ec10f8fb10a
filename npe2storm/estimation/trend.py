"""The trend m: one polynomial where that fits, and pieces where the system switches or saturates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from math import log

import numpy as np
from scipy.special import expit

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.estimation.polynomial import HUBER, Polynomial, fit_polynomial, huber_influence

SEARCH_SAMPLES = 60_000  # the pieces are found on at most this many; all samples then refine them
MAX_DEPTH = 5
BAND_DEVIANCE = 12.0  # a border may lie wherever the fit is at most this much worse, in chi-square units


@dataclass(frozen=True, eq=False)
class Border:
    """The plane `z @ normal == offset`, which for all the data show lies anywhere within `band`."""

    normal: Floats
    offset: float
    band: tuple[float, float]

    def below(self, z: Floats) -> Bools:
        return z @ self.normal < self.offset


@dataclass(frozen=True, eq=False)
class Split:
    border: Border
    below: "Trend"
    above: "Trend"


Trend = Polynomial | Split


def fit_trend(z: Floats, y: Floats, least_scale: float) -> Trend:
    """One coordinate of the next state, as a function of the state and the inputs."""
    some = thinned(len(z), SEARCH_SAMPLES)
    trend = _grow(z[some], y[some], fit_polynomial(z[some], y[some], least_scale), least_scale, MAX_DEPTH)
    return _refined(trend, z, y) if len(z) > SEARCH_SAMPLES else trend


def thinned(count: int, most: int) -> Ints | slice:
    """At most `most` of `count` indices, ascending; random, since logs can be periodic."""
    return (
        slice(None) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    )


def pieces(trend: Trend, z: Floats) -> Iterator[tuple[Polynomial, Ints]]:
    """Each piece, with the indices of the points in it."""
    if isinstance(trend, Polynomial):
        yield trend, np.arange(len(z))
        return
    below = trend.border.below(z)
    for side, index in ((trend.below, np.flatnonzero(below)), (trend.above, np.flatnonzero(~below))):
        yield from ((piece, index[within]) for piece, within in pieces(side, z[index]))


def trend_at(trend: Trend, z: Floats) -> Floats:
    if isinstance(trend, Polynomial):
        return trend(z)
    fit = np.empty(len(z))
    for piece, index in pieces(trend, z):
        fit[index] = piece(z[index])
    return fit


def trend_interval(trend: Trend, z: Floats, sigmas: float, samples: int) -> Floats:
    """Rows: the fit and the ends of its interval, which near a border holds both pieces'."""
    if isinstance(trend, Polynomial):
        return trend.interval(z, sigmas, min(1, trend.samples / samples))
    border, position = trend.border, z @ trend.border.normal
    out = np.tile([[np.nan], [np.inf], [-np.inf]], len(z))
    for side, near, own in (
        (trend.below, position <= border.band[1], position < border.offset),
        (trend.above, position >= border.band[0], position >= border.offset),
    ):
        fit, lo, hi = trend_interval(side, z[near], sigmas, samples)
        out[0, own] = fit[own[near]]
        out[1, near], out[2, near] = np.minimum(out[1, near], lo), np.maximum(out[2, near], hi)
    return out


def _refined(trend: Trend, z: Floats, y: Floats) -> Trend:
    if isinstance(trend, Polynomial):
        return trend.refined(z, y)
    below = trend.border.below(z)
    return replace(
        trend,
        below=_refined(trend.below, z[below], y[below]),
        above=_refined(trend.above, z[~below], y[~below]),
    )


def _grow(z: Floats, y: Floats, whole: Polynomial, least_scale: float, depth: int) -> Trend:
    search = _BorderSearch(z, y, whole, least_scale)
    split = search.best() if depth and len(z) >= 3 * search.fewest else None
    if split is None:
        return whole
    border, first, second = split
    below = border.below(z)
    return Split(
        border,
        _grow(z[below], y[below], first, least_scale, depth - 1),
        _grow(z[~below], y[~below], second, least_scale, depth - 1),
    )


class _BorderSearch:
    """Looks for a plane on whose sides two polynomials fit clearly better than `whole` does."""

    def __init__(self, z: Floats, y: Floats, whole: Polynomial, least_scale: float) -> None:
        self.z, self.y, self.whole, self.least_scale = z, y, whole, least_scale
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

    def best(self) -> tuple[Border, Polynomial, Polynomial] | None:
        axes = np.diag(1 / self.whole.half_width)
        basis = self.whole.basis(self.z, self.whole.size)
        orthonormal = np.linalg.inv(np.linalg.cholesky(basis @ basis.T)) @ basis
        proposals = [self.propose(normal, orthonormal) for normal in axes]
        if max(gain for gain, _ in proposals) < 14 + 2 * len(self.linear):
            return None
        slopes = (-2, -1, -0.5, 0.5, 1, 2) if len(axes) <= 3 else (-1, 1)
        for first, second in combinations(axes, 2):
            slanted = (self.propose(first + slope * second, orthonormal) for slope in slopes)
            proposals += [(gain - self.price, border) for gain, border in slanted]
        border = max(proposals, key=lambda proposal: proposal[0])[1]

        for attempt in range(6):
            below = border.below(self.z)
            sides = [fit_polynomial(self.z[side], self.y[side], self.least_scale) for side in (below, ~below)]
            first, second = (self.deviance(self.y - side(self.z)) for side in sides)
            saving, border = self.place(border.normal, second - first)
            if len(axes) > 1:
                tilted_saving, tilted = self.place(self.tilt(second - first), second - first)
                if tilted_saving > saving + self.price * (np.count_nonzero(border.normal) == 1):
                    saving, border = tilted_saving, tilted
            if (
                np.sum((second - first)[border.below(self.z)]) - np.sum((second - first)[below]) < 2
                or attempt == 5
            ):
                break
        gain = self.deviance(self.residual).sum() - (second.sum() - saving)
        added = sides[0].size + sides[1].size - self.whole.size + np.count_nonzero(border.normal)
        return (border, sides[0], sides[1]) if gain > self.price * max(added, 1) else None

    def ordered(self, normal: Floats) -> tuple[Ints, Floats, Ints]:
        """The samples along `normal`, their positions, and how many of them may lie below a border."""
        order = np.argsort(position := self.z @ normal)
        position = position[order]
        counts = np.flatnonzero(np.diff(position) > 1e-9) + 1
        return order, position, counts[(counts >= self.fewest) & (counts <= len(order) - self.fewest)]

    def propose(self, normal: Floats, orthonormal: Floats) -> tuple[float, Border]:
        """The best of a few borders by the score test for a change of the linear terms across it."""
        order, position, counts = self.ordered(normal)
        if not len(counts):
            return -np.inf, Border(normal, 0, (0, 0))
        counts = np.unique(counts[np.linspace(0, len(counts) - 1, 48).astype(int)])
        size = len(self.linear)
        rows = np.vstack([self.linear, orthonormal, self.influence]).take(order, axis=1)
        sums = np.cumsum([rows[:size, a:b] @ rows[:, a:b].T for a, b in zip([0, *counts], counts)], axis=0)
        overlap, score = sums[:, :, size:-1], sums[:, :, -1]
        score = score - overlap @ (orthonormal @ self.influence)
        information = sums[:, :, :size] - overlap @ overlap.transpose(0, 2, 1) + 1e-6 * np.eye(size)
        gains = np.sum(score * np.linalg.solve(information, score[..., None])[..., 0], axis=1) / self.variance
        count = counts[gains.argmax()]
        offset = (position[count - 1] + position[count]) / 2
        return gains.max(), Border(normal, offset, (offset, offset))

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
        return savings.max(), Border(normal, (position[count - 1] + position[count]) / 2, band)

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
