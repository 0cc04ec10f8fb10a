"""A robust, sparse polynomial regression with an honest standard error.

    m(z) = sum_t b_t L_t(z)

L_t are products of Legendre polynomials in the samples' frame, and b minimises Huber's loss.
Terms are added while one gains more deviance than log n plus its degree. A term that just missed being chosen
would bias the fit by several of its own standard errors, so the interval comes from a larger *guard* fit that
holds the neighbours of the chosen terms too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log

import numpy as np

from npe2storm.arrays import Floats, Ints, chunks, quantiles
from npe2storm.laws.learned.trend.ridges import BINS, find_ridges, promising
from npe2storm.laws.learned.trend.robust import fit_robustly, huber_influence, huber_loss
from npe2storm.laws.learned.trend.terms import Design, Dictionary, Frame, basis_of, divisors, raised
from npe2storm.laws.learned.tuning import TUNING

MOST_SELECTIONS = 6
MOST_CURVED = 60  # chosen terms, among many coordinates
DEPENDENT = 1e-9  # a term with less of its norm left is a combination of the others


@dataclass(frozen=True, eq=False)
class Polynomial:
    frame: Frame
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
        return basis_of(self.frame(z), self.terms[:count])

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

    def replicas(self, z: Floats, residual: Floats, signs: Floats) -> list["Polynomial"]:
        """Draws of the guard fit's error by the wild bootstrap, scaled to its covariance. The axes share the
        (samples, replicas) `signs`, so that errors which go together stay together."""
        scores = self.covariance_root.T @ (self.basis(z) * huber_influence(residual, self.scale)[0])
        sizes, axes = np.linalg.eigh(scores @ scores.T)
        whitening = (axes / np.sqrt(sizes.clip(1e-12 * sizes[-1] + 1e-300))) @ axes.T
        errors = self.covariance_root @ whitening @ (scores @ signs)
        return [replace(self, coefficients=self.guard_coefficients + error) for error in errors.T]


@dataclass(frozen=True, eq=False)
class _Selection:
    design: Design
    dictionary: Dictionary
    chosen: list[int]
    coefficients: Floats
    fit: Floats
    scale: float
    runners_up: Ints

    @property
    def curved(self) -> Ints:
        terms = self.dictionary.terms[self.chosen]
        return terms[terms.sum(1) > 1]

    @property
    def size(self) -> int:
        """Parameters beyond the linear ones. A term counts twice, since the guard takes its neighbours."""
        return 2 * len(self.curved) + self.design.frame.ridges[:, 1:].size


def fit_polynomial(
    design: Design, y: Floats, least_scale: float, max_degree: int | None = None
) -> Polynomial:
    """`least_scale` is the size below which residuals count as no noise at all."""
    top = TUNING.max_degree if max_degree is None else max_degree
    found = _selected(design, y, np.full(len(y), quantiles(y, 0.5)), least_scale, top)
    if design.many and max_degree is None and found.scale > least_scale:
        found = _with_ridges(found, y, least_scale)
    n, chosen, fit, scale = len(y), found.chosen, found.fit, found.scale
    influence, variance = huber_influence(y - fit, scale)
    guard = _sparse_guard(found, variance, top, least_scale) if design.many else _full_guard(found)
    basis, inverse = guard.basis, np.linalg.inv(guard.gram)
    weights = inverse @ basis
    guard_coefficients = weights @ (fit + influence)
    # A sandwich estimate, since the noise may differ from place to place. Where few samples decide a
    # coefficient their residuals are small by construction, so part of the pooled variance stands in.
    leverage = np.einsum("tn,tn->n", weights, basis).clip(0, 1)
    own_variance = (
        (influence**2 + variance) / 2 if n < TUNING.sandwich_samples else influence**2 + variance * leverage
    )
    weights *= np.sqrt(own_variance)
    values, vectors = np.linalg.eigh(weights @ weights.T * n / max(n - len(chosen), 1))
    root = vectors * np.sqrt(values.clip(0))
    return Polynomial(
        found.design.frame, guard.terms, found.coefficients, guard_coefficients, root, basis.mean(1), n, scale
    )


def _selected(design: Design, y: Floats, fit: Floats, least_scale: float, max_degree: int) -> _Selection:
    """Fit the chosen terms and choose again, in turn."""
    dictionary, n = design.dictionary(max_degree), len(y)
    chosen = _independent(dictionary.gram, [], np.flatnonzero(dictionary.terms.sum(1) <= 1))
    for attempt in range(MOST_SELECTIONS):
        own = dictionary.only(chosen)
        coefficients, fit, scale = fit_robustly(own.basis, own.gram, y, fit, least_scale)
        influence, variance = huber_influence(y - fit, scale)
        if design.many and max_degree > 1 and scale > least_scale:
            dictionary = design.grown(dictionary, own.terms, influence, max_degree)
        moments = dictionary.basis @ (fit + influence)
        better, rest = _select(dictionary, moments, variance, n, design.many)
        if set(better) == set(chosen) or attempt == MOST_SELECTIONS - 1:
            break
        chosen = better
    runners_up = np.zeros(0, int) if design.many else _runners_up(rest, variance, dictionary.terms.sum(1), n)
    return _Selection(design, dictionary, chosen, coefficients, fit, scale, runners_up)


def _with_ridges(plain: _Selection, y: Floats, least_scale: float) -> _Selection:
    """They are sought where many products may be imitating one, or the residuals show one."""
    design, products = plain.design, plain.curved[np.count_nonzero(plain.curved, axis=1) > 1]
    if len(products) < TUNING.terms_for_a_ridge:
        linear = plain.dictionary.terms[plain.chosen]
        slopes = plain.coefficients @ (linear * (linear.sum(1, keepdims=True) == 1))
        residual = huber_influence(y - plain.fit, plain.scale)[0]
        if promising(design.unit, residual, slopes, np.zeros(0, int))[1][0] < TUNING.ridge_sign * BINS:
            return plain
    involved = np.array(list(dict.fromkeys(np.nonzero(plain.curved)[1])), int)
    if not len(directions := find_ridges(design, y, plain.fit, least_scale, involved)):
        return plain
    design = Design(design.z, True, design.frame.along(directions, design.unit))
    rival = _selected(design, y, plain.fit, least_scale, TUNING.max_degree)
    scale = min(plain.scale, rival.scale)
    gain = huber_loss(y - plain.fit, scale) - huber_loss(y - rival.fit, scale)
    return rival if gain > TUNING.ridge_charge * (rival.size - plain.size) else plain


def _full_guard(found: _Selection) -> Dictionary:
    terms = found.dictionary.terms
    distance = np.abs(terms[:, None] - terms[found.chosen]).sum(2).min(1)  # in degrees, to a chosen term
    near = np.flatnonzero((distance <= 1) | (terms.sum(1) <= 2))
    return found.dictionary.only(
        _independent(found.dictionary.gram, found.chosen, np.r_[near, found.runners_up])
    )


def _sparse_guard(found: _Selection, variance: float, max_degree: int, least_scale: float) -> Dictionary:
    """With the chosen terms' divisors and next degrees, and terms that stand for a ridge's turning."""
    own, curved, count = found.dictionary.only(found.chosen), found.curved, len(found.design.frame.centre)
    if found.scale <= least_scale:
        return own
    eye, near = np.eye(curved.shape[1], dtype=int), []
    for ridge in np.flatnonzero(curved[:, count:].any(0)) + count:
        lowest = curved[:, ridge][curved[:, ridge] > 0].min()
        near += (eye[:count] + max(lowest - 1, 1) * eye[ridge]).tolist()
    gains = found.coefficients**2 / np.linalg.inv(own.gram).diagonal() / variance
    matter = own.terms[(own.terms.sum(1) > 1) | (gains > log(len(found.fit))) & (not near)]
    room = min(len(own.terms) + len(near) + 3 * count + len(curved), found.design.room)
    near += sorted(divisors(curved) + raised(matter), key=sum)
    larger = own.offering((term for term in near if sum(term) <= max_degree), room)
    return larger.only(_independent(larger.gram, list(range(len(own.terms))), np.arange(len(larger.terms))))


def _sweep(matrix: Floats, term: int) -> None:
    """Make every other term of a Gram matrix orthogonal to `term`."""
    matrix -= np.outer(matrix[:, term], matrix[term] / matrix[term, term])


def _independent(gram: Floats, first: list[int], candidates: Ints) -> list[int]:
    """`first`, then the candidates that the data can tell apart from the terms before them."""
    order = list(dict.fromkeys([*first, *map(int, candidates)]))
    rest, kept = gram[np.ix_(order, order)], []
    for place, term in enumerate(order):
        if place < len(first) or rest[place, place] > DEPENDENT * gram[0, 0]:
            _sweep(rest[place:, place:], 0)
            kept.append(term)
    return kept


def _gains(rest: Floats, variance: float, n: int) -> Floats:
    norms = rest.diagonal()[:-1]
    return np.where(norms > DEPENDENT * n, rest[-1, :-1] ** 2 / norms.clip(DEPENDENT * n) / variance, 0)


def _select(
    dictionary: Dictionary, moments: Floats, variance: float, n: int, many: bool
) -> tuple[list[int], Floats]:
    """Forward selection after the linear terms: those chosen, and the swept Gram matrix with the moments.
    Among `many` coordinates, a term also pays for the choice of its own."""
    terms, degree = dictionary.terms, dictionary.terms.sum(1)
    rest = np.block([[dictionary.gram, moments[:, None]], [moments, np.zeros(1)]])
    charge = log(n) + degree + many * log(terms.shape[1]) * np.count_nonzero(terms, axis=1)
    chosen: list[int] = []
    for term in np.flatnonzero(degree <= 1).tolist():
        if rest[term, term] > DEPENDENT * n:
            chosen.append(term)
            _sweep(rest, term)
    for _ in range(MOST_CURVED if many else len(terms)):
        gain = _gains(rest, variance, n)
        if not (worth := np.where(gain > charge, gain * TUNING.simplicity**degree, 0)).any():
            break
        chosen.append(int(worth.argmax()))
        _sweep(rest, chosen[-1])
    return chosen, rest


def _runners_up(rest: Floats, variance: float, degree: Ints, n: int) -> Ints:
    close = _gains(rest, variance, n) > TUNING.runner_up_gain + degree
    return np.flatnonzero(close | (degree <= _degree_in_doubt(rest, variance, degree, n)))


def _degree_in_doubt(rest: Floats, variance: float, degree: Ints, n: int) -> int:
    """The degree up to which the terms left out gain most together, beyond Akaike's charge; else 0.
    A narrow bump spreads over many terms, none of which stands out (Neyman's smooth test)."""
    surplus, best = -TUNING.joint_gain, (0.0, 0)
    for term, order in enumerate(degree):
        if rest[term, term] > DEPENDENT * n:
            surplus += rest[-1, term] ** 2 / rest[term, term] / variance - TUNING.runner_up_gain
            _sweep(rest[term:, term:], 0)
        if term + 1 == len(degree) or degree[term + 1] > order:
            best = max(best, (surplus, int(order)))
    return best[1]
