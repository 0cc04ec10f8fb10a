"""Products of coordinates, and the choice of a few among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from math import comb, log

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.scalable.tuning import TUNING

Term = tuple[int, ...]  # the coordinates that are multiplied, ascending; () is the constant
FIRST_TERMS, MOST_TERMS, MOST_CHOSEN, MOST_DEGREE = 240, 600, 60, 9
DEPENDENT = 1e-8  # a term with less of its norm left is a combination of the others


@dataclass(frozen=True, eq=False)
class Monomials:
    """Each term is an earlier one times a coordinate, so all cost one product each."""

    terms: tuple[Term, ...]

    @classmethod
    def holding(cls, terms: Iterable[Term]) -> "Monomials":
        prefixes = {term[:length] for term in terms for length in range(len(term) + 1)}
        return cls(tuple(sorted(prefixes | {()}, key=lambda term: (len(term), term))))

    def __call__(self, unit: Floats) -> Floats:
        """(terms, points) from (coordinates, points)."""
        values = np.empty((len(self.terms), unit.shape[1]))
        rows = dict(zip(self.terms, values))
        values[0] = 1
        for term in self.terms[1:]:
            np.multiply(rows[term[:-1]], unit[term[-1]], out=rows[term])
        return values


def values_of(terms: Sequence[Term], unit: Floats) -> Floats:
    values = np.ones((len(terms), unit.shape[1]))
    for row, term in zip(values, terms):
        for coordinate in term:
            row *= unit[coordinate]
    return values


def linear_terms(coordinates: int) -> list[Term]:
    return [(), *((index,) for index in range(coordinates))]


def raised(terms: Iterable[Term]) -> set[Term]:
    """Each term with one of its coordinates raised by one degree, and by two, since symmetry often hides
    every other degree."""
    higher = (term + (index,) * by for term in terms for index in term for by in (1, 2))
    return {tuple(sorted(term)) for term in higher if len(term) <= MOST_DEGREE}


def divisors(terms: Iterable[Term]) -> set[Term]:
    return {part for term in terms for length in range(len(term) + 1) for part in combinations(term, length)}


class Dictionary:
    """The terms on offer, with their Gram matrix. All terms of a high degree would be too many, so it grows
    around those that prove useful."""

    def __init__(self, unit: Floats) -> None:
        self.unit, (coordinates, n) = unit, unit.shape
        self.room = max(min(MOST_TERMS, n // 3), coordinates + 1)
        self.terms: list[Term] = []
        self.values, self.gram = np.empty((self.room, n)), np.empty((self.room, self.room))
        top = max(k for k in range(1, 6) if k == 1 or comb(coordinates + k, k) <= min(FIRST_TERMS, self.room))
        linear = linear_terms(coordinates)
        self.offer(linear + sorted(raised(linear)))
        self.offer(t for k in range(top + 1) for t in combinations_with_replacement(range(coordinates), k))

    def offer(self, terms: Iterable[Term]) -> None:
        known, old = set(self.terms), len(self.terms)
        self.terms += [term for term in dict.fromkeys(terms) if term not in known][: self.room - old]
        new = len(self.terms)
        self.values[old:new] = values_of(self.terms[old:], self.unit)
        self.gram[old:new, :new] = self.values[old:new] @ self.values[:new].T
        self.gram[:new, old:new] = self.gram[old:new, :new].T

    def offer_around(self, chosen: Sequence[Term]) -> None:
        involved = sorted({index for term in chosen for index in term})
        wider = {tuple(sorted((*term, index))) for term in chosen for index in involved}
        fitting = (term for term in raised(chosen) | wider if len(term) <= MOST_DEGREE)
        self.offer(sorted(fitting, key=lambda term: (len(term), term)))

    def select(self, given: Floats, response: Floats, variance: float) -> list[Term]:
        """Forward selection beside the rows of `given`: a term must gain more deviance than log n plus its
        degree."""
        count, n = len(self.terms), len(response)
        values, gram = self.values[:count], self.gram[:count, :count]
        sizes, axes = np.linalg.eigh(given @ given.T)
        kept = sizes > 1e-12 * sizes[-1]
        whitening = (axes[:, kept] / np.sqrt(sizes[kept])).T
        factor = whitening @ (given @ values.T)  # of the Gram matrix, as far as terms are in the fit
        moments = values @ response - (whitening @ (given @ response)) @ factor
        norms = gram.diagonal() - (factor**2).sum(0)
        degree = np.array([len(term) for term in self.terms])
        chosen: list[Term] = []
        while len(chosen) < min(MOST_CHOSEN, n / TUNING.samples_per_term - len(given)):
            usable = norms > DEPENDENT * gram.diagonal()
            gain = np.divide(moments**2, norms * variance, out=np.zeros(count), where=usable)
            # Of terms that explain about as much, the simplest is likeliest to hold between the samples.
            worth = np.where(gain > log(n) + degree, gain / (1 + degree), 0)
            if not worth.any():
                break
            best = int(worth.argmax())
            row = (gram[best] - factor[:, best] @ factor) / np.sqrt(norms[best])
            moments, norms = moments - row * moments[best] / np.sqrt(norms[best]), norms - row**2
            factor = np.vstack([factor, row])
            chosen.append(self.terms[best])
        return chosen
