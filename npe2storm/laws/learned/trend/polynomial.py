"""A robust, sparse polynomial regression with an honest standard error.

    m(z) = sum_t b_t L_t(z)

L_t are products of Legendre polynomials over the samples' box, and b minimises Huber's loss (Huber, 1964).
Terms are added while one gains more deviance than log n plus its degree. A term that just missed being chosen
would bias the fit by several of its own standard errors, so the interval comes from a larger *guard* fit that
holds the neighbours of the chosen terms too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from math import comb, log

import numpy as np
from numpy.polynomial.legendre import legvander

from npe2storm.arrays import Floats, Ints, chunks
from npe2storm.laws.learned.tuning import TUNING

MAX_TERMS = 220
MOST_SELECTIONS, MOST_REWEIGHTINGS = 6, 30
DEPENDENT = 1e-9  # a term with less of its norm left is a combination of the others
MEDIAN_TO_DEVIATION = 1.4826  # of a Gaussian's absolute value


@dataclass(frozen=True, eq=False)
class Polynomial:
    centre: Floats
    half_width: Floats
    terms: Ints  # (terms, coordinates) Legendre degrees of the guard fit; the chosen ones come first
    coefficients: Floats  # of the chosen terms
    guard_coefficients: Floats
    covariance_root: Floats  # of the guard coefficients
    mean_basis: Floats
    samples: int
    scale: float  # robust standard deviation of the residuals

    @property
    def parameters(self) -> int:
        return len(self.coefficients)

    def basis(self, z: Floats, count: int | None = None) -> Floats:
        """(terms, points), for the first `count` terms."""
        return _basis((z - self.centre) / self.half_width, self.terms[:count])

    def __call__(self, z: Floats) -> Floats:
        return np.concatenate(
            [self.coefficients @ self.basis(z[part], self.parameters) for part in chunks(len(z))]
        )

    def pieces(self, z: Floats) -> Iterator[tuple["Polynomial", Ints]]:
        yield self, np.arange(len(z))

    def interval(self, z: Floats, sigmas: float, samples: int) -> Floats:
        share = min(1, self.samples / samples)  # of the common error, which cancels
        out = np.empty((3, len(z)))
        for part in chunks(len(z)):
            basis = self.basis(z[part])
            fit, guard = self.coefficients @ basis[: self.parameters], self.guard_coefficients @ basis
            spread = self.covariance_root.T @ (basis - share * self.mean_basis[:, None])
            error = sigmas * np.sqrt(np.einsum("tn,tn->n", spread, spread))
            out[:, part] = fit, np.minimum(fit, guard - error), np.maximum(fit, guard + error)
        return out


def fit_polynomial(z: Floats, y: Floats, least_scale: float, max_degree: int | None = None) -> Polynomial:
    """`least_scale` is the size below which residuals count as no noise at all."""
    n, coordinates = z.shape
    centre, half_width = (z.max(0) + z.min(0)) / 2, np.ptp(z, axis=0) / 2
    half_width[half_width == 0] = 1
    terms = _dictionary(
        coordinates,
        min(MAX_TERMS, n // TUNING.samples_per_term),
        TUNING.max_degree if max_degree is None else max_degree,
    )
    basis = _basis((z - centre) / half_width, terms)
    gram = basis @ basis.T
    degree = terms.sum(1)

    fit = np.full(n, np.median(y))
    chosen = _independent(gram, [], np.flatnonzero(degree <= 1))
    for attempt in range(MOST_SELECTIONS):
        coefficients, fit, scale = _huber(basis[chosen], y, fit, least_scale)
        influence, variance = huber_influence(y - fit, scale)
        better, runners_up = _select(gram, basis @ (fit + influence), variance, degree, n)
        if set(better) == set(chosen) or attempt == MOST_SELECTIONS - 1:
            break
        chosen = better

    distance = np.abs(terms[:, None] - terms[chosen]).sum(2).min(1)  # in degrees, to a chosen term
    near = (distance <= 1) | (degree <= 2)
    guard = _independent(gram, chosen, np.r_[np.flatnonzero(near), runners_up])
    basis, inverse = basis[guard], np.linalg.inv(gram[np.ix_(guard, guard)])
    weights = inverse @ basis
    guard_coefficients = weights @ (fit + influence)
    # A sandwich estimate, since the noise may differ from place to place. Where few samples decide a
    # coefficient their residuals are small by construction, so part of the pooled variance stands in.
    leverage = np.einsum("tn,tn->n", weights, basis).clip(0, 1)
    own_variance = (
        (influence**2 + variance) / 2 if n < TUNING.sandwich_samples else influence**2 + variance * leverage
    )
    values, vectors = np.linalg.eigh((weights * own_variance) @ weights.T * n / max(n - len(chosen), 1))
    root = vectors * np.sqrt(values.clip(0))
    return Polynomial(
        centre, half_width, terms[guard], coefficients, guard_coefficients, root, basis.mean(1), n, scale
    )


def robust_scale(residual: Floats) -> float:
    """The standard deviation, for Gaussian residuals around 0."""
    return MEDIAN_TO_DEVIATION * float(np.median(np.abs(residual)))


def huber_influence(residual: Floats, scale: float) -> tuple[Floats, float]:
    """The residuals that least squares would need to take Huber's Newton step, and their variance."""
    cut = TUNING.huber * scale
    influence = residual.clip(-cut, cut) / np.mean(np.abs(residual) <= cut)
    return influence, max(float(np.mean(influence**2)), scale**2 / 4)  # the floor is for data without noise


@cache
def _dictionary(coordinates: int, most: int, max_degree: int) -> Ints:
    """All terms up to the highest total degree that gives at most `most` of them, lowest first."""
    top = max([min(1, max_degree), *(k for k in range(max_degree + 1) if comb(coordinates + k, k) <= most)])
    picks = (pick for k in range(top + 1) for pick in combinations_with_replacement(range(coordinates), k))
    return np.array([[pick.count(axis) for axis in range(coordinates)] for pick in picks])


def _basis(unit: Floats, terms: Ints) -> Floats:
    legendre = [legvander(column, top).T for column, top in zip(unit.T, terms.max(0))]
    basis = np.ones((len(terms), len(unit)))
    for row, term in zip(basis, terms):
        for axis in np.flatnonzero(term):
            row *= legendre[axis][term[axis]]
    return basis


def _huber(basis: Floats, y: Floats, fit: Floats, least_scale: float) -> tuple[Floats, Floats, float]:
    """Reweighted least squares from `fit`: the coefficients, the new fit and the residuals' scale."""
    for _ in range(MOST_REWEIGHTINGS):
        scale = max(robust_scale(y - fit), least_scale)
        weighted = basis * (TUNING.huber * scale / np.abs(y - fit).clip(TUNING.huber * scale))
        coefficients = np.linalg.lstsq(weighted @ basis.T, weighted @ y)[0]
        previous, fit = fit, coefficients @ basis
        if np.sum((fit - previous) ** 2) < 0.1 * scale**2:  # well within the sampling error
            break
    return coefficients, fit, max(robust_scale(y - fit), least_scale)


def _sweep(matrix: Floats, term: int) -> None:
    """Make every other term of a Gram matrix orthogonal to `term`."""
    matrix -= np.outer(matrix[:, term], matrix[term] / matrix[term, term])


def _independent(gram: Floats, first: list[int], candidates: Ints) -> list[int]:
    """`first`, then the candidates that the data can tell apart from the terms before them."""
    rest, kept = gram.copy(), []
    for term in [*first, *map(int, candidates)]:
        if term not in kept and (term in first or rest[term, term] > DEPENDENT * gram[0, 0]):
            _sweep(rest, term)
            kept.append(term)
    return kept


def _select(gram: Floats, moments: Floats, variance: float, degree: Ints, n: int) -> tuple[list[int], Ints]:
    """Forward selection after the linear terms: those chosen, and those that came close."""
    rest = np.block([[gram, moments[:, None]], [moments, np.zeros(1)]])
    chosen = _independent(gram, [], np.flatnonzero(degree <= 1))
    for term in chosen:
        _sweep(rest, term)
    while True:
        norms = rest.diagonal()[:-1]
        gain = np.where(norms > DEPENDENT * n, rest[-1, :-1] ** 2 / norms.clip(DEPENDENT * n) / variance, 0)
        worth = np.where(gain > log(n) + degree, gain * TUNING.simplicity**degree, 0)
        if not worth.any():
            close = gain > TUNING.runner_up_gain + degree
            return chosen, np.flatnonzero(close | (degree <= _degree_in_doubt(rest, variance, degree, n)))
        chosen.append(int(worth.argmax()))
        _sweep(rest, chosen[-1])


def _degree_in_doubt(rest: Floats, variance: float, degree: Ints, n: int) -> int:
    """The degree up to which the terms left out gain most together, beyond Akaike's charge; else 0.
    A narrow bump spreads over many terms, none of which stands out (Neyman's smooth test)."""
    surplus, best = -TUNING.joint_gain, (0.0, 0)
    for term, order in enumerate(degree):
        if rest[term, term] > DEPENDENT * n:
            surplus += rest[-1, term] ** 2 / rest[term, term] / variance - TUNING.runner_up_gain
            _sweep(rest, term)
        if term + 1 == len(degree) or degree[term + 1] > order:
            best = max(best, (surplus, int(order)))
    return best[1]
