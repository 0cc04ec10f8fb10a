"""Products of Legendre polynomials, and which of them a regression is offered.

With few coordinates, that is all up to a degree. With many, those would be too many: the dictionary starts
with the linear terms, and grows by those that the residuals point to, and around those that proved useful.
A term is a row of degrees, one for each coordinate.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations, combinations_with_replacement, product
from math import comb

import numpy as np
from scipy.special import chdtrc

from npe2storm.arrays import Floats, Ints, extremes
from npe2storm.laws.learned.tuning import TUNING

MAX_TERMS = 220
POINTS_AT_ONCE = 8192  # their terms stay in the processor's cache
SLICES = 32
MOST_SCREENED, MOST_WIDENED = 24, 32  # terms that join in one round
MOST_PAIRED = 10  # coordinates, up to which products of three are screened even if no two of them matter


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates in which the samples span [-1, 1]: those of z, and then one along each *ridge*. A
    saturating controller, or a coupling through a sum, takes a few terms along its ridge, and hundreds
    without it."""

    centre: Floats
    half_width: Floats
    ridges: Floats  # (ridges, coordinates + 1) weights of the other coordinates, and an offset

    @classmethod
    def around(cls, z: Floats) -> "Frame":
        lo, hi = extremes(z)
        return cls((hi + lo) / 2, np.where(hi > lo, (hi - lo) / 2, 1), np.zeros((0, len(lo) + 1)))

    def along(self, directions: Floats, unit: Floats) -> "Frame":
        """With these ridges."""
        places = directions @ unit
        lo, hi = places.min(1, keepdims=True), places.max(1, keepdims=True)
        return replace(self, ridges=np.c_[2 * directions, -hi - lo] / (hi - lo).clip(1e-9))

    def __call__(self, z: Floats) -> Floats:
        """(coordinates + ridges, points). Beyond the samples, a ridge stays as it is at their end."""
        count = len(self.centre)
        unit = np.empty((count + len(self.ridges), len(z)))
        np.subtract(z.T, self.centre[:, None], out=unit[:count])
        unit[:count] /= self.half_width[:, None]
        if len(self.ridges):
            unit[count:] = (self.ridges[:, :-1] @ unit[:count] + self.ridges[:, -1:]).clip(-1, 1)
        return unit


def legendre(x: Floats, top: int) -> list[Floats]:
    """The degrees from 1 to `top`."""
    rows = [x, 1.5 * x * x - 0.5] if top > 1 else [x]
    for k in range(3, top + 1):
        row = x * rows[-1]
        row *= (2 * k - 1) / k
        row -= (k - 1) / k * rows[-2]
        rows.append(row)
    return rows


def basis_of(unit: Floats, terms: Ints) -> Floats:
    """(terms, points)."""
    factors = [legendre(row, top) for row, top in zip(unit, terms.max(0, initial=0).tolist())]
    basis = np.empty((len(terms), unit.shape[1]))
    for row, term in zip(basis, terms.tolist()):
        own = [factors[axis][degree - 1] for axis, degree in enumerate(term) if degree]
        if len(own) < 2:
            row[:] = own[0] if own else 1
        else:
            np.multiply(own[0], own[1], out=row)
        for factor in own[2:]:
            row *= factor
    return basis


@dataclass(frozen=True, eq=False)
class Dictionary:
    unit: Floats
    terms: Ints
    basis: Floats
    gram: Floats

    @classmethod
    def of(cls, unit: Floats, terms: Ints) -> "Dictionary":
        return cls(unit, terms, basis := basis_of(unit, terms), basis @ basis.T)

    def only(self, kept: list[int]) -> "Dictionary":
        return Dictionary(self.unit, self.terms[kept], self.basis[kept], self.gram[np.ix_(kept, kept)])

    def offering(self, terms: Iterable[Iterable[int]], room: int) -> "Dictionary":
        """With the first of these that fit in. Its own keep their numbers."""
        known = dict.fromkeys(map(tuple, self.terms.tolist()))
        new = [term for term in dict.fromkeys(map(tuple, terms)) if term not in known]
        if not (new := new[: max(room - len(known), 0)]):
            return self
        more = Dictionary.of(self.unit, np.array(new))
        across = more.basis @ self.basis.T
        gram = np.block([[self.gram, across.T], [across, more.gram]])
        return Dictionary(
            self.unit, np.vstack([self.terms, more.terms]), np.vstack([self.basis, more.basis]), gram
        )


class Design:
    """The samples' starts, and what the regressions of all axes on them share."""

    def __init__(self, z: Floats, many: bool = False, frame: Frame | None = None) -> None:
        self.z, self.many, self.frame = z, many, frame or Frame.around(z)
        self.unit = self.frame(z)
        self.room = max(min(MAX_TERMS, len(z) // TUNING.samples_per_term), len(self.unit) + 1)
        self._first: dict[int, Dictionary] = {}

    def dictionary(self, max_degree: int) -> Dictionary:
        """The one to start with."""
        top = min(max_degree, 1) if self.many else max_degree
        if top not in self._first:
            most = min(MAX_TERMS, len(self.z) // TUNING.samples_per_term)
            self._first[top] = Dictionary.of(self.unit, _all_terms(len(self.unit), most, top))
        return self._first[top]

    @cached_property
    def powers(self) -> Floats:
        """(3, coordinates, samples) each coordinate's first three powers, orthonormal over the samples."""
        rows = [np.ones(self.unit.shape, np.float32), self.unit.astype(np.float32)]
        for degree in (1, 2, 3):
            row = rows.pop() if degree == 1 else rows[-1] * rows[1]
            for earlier in rows:
                row -= np.einsum("cn,cn->c", row, earlier)[:, None] / len(self.z) * earlier
            size = np.sqrt(np.einsum("cn,cn->c", row, row) / len(self.z))[:, None]
            rows.append(row * np.where(size > 1e-3, 1 / size.clip(1e-3), 0).astype(np.float32))
        return np.array(rows[1:])

    def gains(self, residual: Floats) -> Floats:
        """(3, coordinates) the deviance that each of the `powers` explains."""
        residual = (residual - residual.mean()).astype(np.float32)
        return (self.powers @ residual) ** 2 / max(float(residual.var()), 1e-30) / len(residual)

    @cached_property
    def slices(self) -> Ints:
        """(coordinates, samples) which of SLICES equally wide ones each sample lies in."""
        return ((self.unit + 1) * (SLICES / 2)).astype(np.intp).clip(0, SLICES - 1)

    @cached_property
    def _slice_sizes(self) -> Ints:
        return np.array([np.bincount(row, minlength=SLICES) for row in self.slices])

    def patterned(self, residual: Floats) -> Ints:
        """The coordinates along which the residuals' mean changes, the plainest first."""
        residual, sizes = residual - residual.mean(), self._slice_sizes
        sums = np.array([np.bincount(row, residual, SLICES) for row in self.slices])
        gains = (sums**2 / sizes.clip(1)).sum(1) / max(residual.var(), 1e-300)
        chances = chdtrc((np.count_nonzero(sizes, axis=1) - 1).clip(1), gains)
        order = np.lexsort((-gains, chances))
        return order[chances[order] < TUNING.false_pattern / len(order)]

    def screened(self, chosen: Ints, residual: Floats) -> Ints:
        """The terms that would gain most, each taken alone: the square or cube of a coordinate, and its first
        or second power times another coordinate or a chosen term."""
        count, first = len(self.unit), self.powers[0]
        eye, residual = np.eye(count, dtype=int), residual / (residual.std() or 1)
        curved = chosen[(chosen.sum(1) > 1) & (chosen.max(1) <= 3)][:MOST_SCREENED]
        pairs = [a + b for a, b in combinations(eye, 2)] if count <= MOST_PAIRED else []
        parents = np.vstack([eye, curved, *pairs])
        rows = np.empty((len(parents), len(residual)), np.float32)
        rows[:count] = first * residual.astype(np.float32)
        for row, term in zip(rows[count:], parents[count:]):
            lead, *others = np.flatnonzero(term)
            row[:] = rows[lead] if term[lead] == 1 else self.powers[term[lead] - 1, lead] * residual
            for axis in others:
                row *= self.powers[term[axis] - 1, axis]
        factors = self.powers[:2].reshape(2 * count, -1)
        gains = (rows @ factors.T) ** 2 / np.einsum("tn,tn->t", rows, rows)[:, None].clip(1e-30)
        gains[np.tile(parents, 2) > 0] = 0  # `raised` offers those
        gains = np.r_[gains.ravel(), self.gains(residual)[1:].ravel()]
        terms = np.vstack(
            [(parents[:, None] + np.vstack([eye, 2 * eye])).reshape(-1, count), 2 * eye, 3 * eye]
        )
        best = np.argsort(-gains)[: 2 * MOST_SCREENED]  # a product of two is found from either side
        return terms[best[gains[best] > TUNING.screened_gain]]

    def grown(self, dictionary: Dictionary, chosen: Ints, residual: Floats, max_degree: int) -> Dictionary:
        curved = chosen[chosen.sum(1) > 1]
        screened = self.screened(chosen, residual).tolist()
        involved = np.eye(len(self.unit), dtype=int)[curved.any(0)]
        widened = _simplest((curved[:, None] + involved).reshape(-1, len(self.unit)))
        known = set(map(tuple, dictionary.terms.tolist()))
        # Along one coordinate the degree may have to climb far, so it does so in strides.
        terms = [
            *screened,
            *raised(curved[np.count_nonzero(curved, axis=1) == 1], range(1, 5)),
            *raised(np.eye(len(self.unit), dtype=int)[len(self.frame.centre) :], range(1, 8)),
            *divisors(np.array(screened, int).reshape(-1, len(self.unit))),
            *raised(curved),
            *[term for term in widened if term not in known][:MOST_WIDENED],
        ]
        return dictionary.offering((term for term in terms if sum(term) <= max_degree), self.room)


def raised(terms: Ints, steps: Iterable[int] = (1, 2)) -> list[tuple[int, ...]]:
    """Each with one of its coordinates at a higher degree: by one, and by two, since symmetry often hides
    every other degree."""
    eye = np.eye(terms.shape[1], dtype=int)
    return _simplest(
        [term + by * eye[axis] for by in steps for term in terms for axis in np.flatnonzero(term)]
    )


def divisors(terms: Ints) -> list[tuple[int, ...]]:
    return _simplest([part for term in terms.tolist() for part in product(*(range(k + 1) for k in term))])


def _simplest(terms: Iterable[Iterable[int]]) -> list[tuple[int, ...]]:
    return sorted({tuple(map(int, term)) for term in terms}, key=lambda term: (sum(term), term))


@cache
def _all_terms(coordinates: int, most: int, max_degree: int) -> Ints:
    """Up to the highest total degree that gives at most `most` of them, lowest first."""
    top = max([min(1, max_degree), *(k for k in range(max_degree + 1) if comb(coordinates + k, k) <= most)])
    picks = (pick for k in range(top + 1) for pick in combinations_with_replacement(range(coordinates), k))
    return np.array([[pick.count(axis) for axis in range(coordinates)] for pick in picks])
