"""A robust regression of several outputs on many coordinates, with replicas that stand for its error.

    f_j(z) = sum_t b_jt z^t + sum_r g_jr(w_jr . z)

A term that just missed being chosen would bias the fit by several standard errors, so the fit also holds
the neighbours of the chosen ones. Replica 0 is the fit. Each other adds one draw of the parameters' error,
from the same random signs for all outputs, so that errors which go together stay together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, chunks
from npe2storm.laws.scalable.monomials import (
    Dictionary,
    Monomials,
    Term,
    divisors,
    linear_terms,
    raised,
)
from npe2storm.laws.scalable.ridges import Ridge
from npe2storm.laws.scalable.robust import Residuals, coefficient_errors, fit_robustly
from npe2storm.laws.scalable.shape import Shape, basis_of, find_shape
from npe2storm.laws.scalable.tuning import TUNING

SELECTION_SAMPLES = 50_000
POINTS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class RidgeReplicas:
    output: int
    ridges: list[Ridge]  # one for each replica, all along the same direction
    turns: Floats  # (replicas, coordinates) the direction's error, which enters to first order

    def __call__(self, unit: Floats, replica: int) -> Floats:
        values = self.ridges[replica](unit)
        return values + self.ridges[0].slope(unit) * (self.turns[replica] @ unit) if replica else values


@dataclass(frozen=True, eq=False)
class Surface:
    centre: Floats
    spread: Floats
    monomials: Monomials
    coefficients: Floats  # (replicas, outputs, terms)
    ridges: list[RidgeReplicas]
    parameters: Floats  # per output

    def __call__(self, z: Floats, replica: int = 0) -> Floats:
        """(points, outputs)."""
        values = np.empty((len(z), self.coefficients.shape[1]))
        for part in chunks(len(z), POINTS_AT_ONCE):
            unit = np.ascontiguousarray(((z[part] - self.centre) / self.spread).T)
            own = self.coefficients[replica] @ self.monomials(unit)
            for ridge in self.ridges:
                own[ridge.output] += ridge(unit, replica)
            values[part] = own.T
        return values


class Regressor:
    """Fits surfaces over the samples `z`, which are in random order."""

    def __init__(self, z: Floats, rng: np.random.Generator) -> None:
        self.centre, self.spread = z.mean(0), np.where(np.ptp(z, axis=0) > 0, z.std(0), 1)
        self.unit = np.ascontiguousarray(((z - self.centre) / self.spread).T)
        self.dictionary = Dictionary(np.ascontiguousarray(self.unit[:, :SELECTION_SAMPLES]))
        self.rng = rng

    def varies(self, y: Floats) -> bool:
        """Whether any term explains some of `y`, beyond what the best of so many would by chance."""
        some = y[:SELECTION_SAMPLES]
        variance = some.var() * (1 + np.log(len(self.dictionary.terms)) / np.log(len(some)))
        return bool(variance > 0 and self.dictionary.select(np.ones((1, len(some))), some, variance))

    def fit(self, outputs: Sequence[Floats], least_scales: Floats, with_ridges: bool = True) -> Surface:
        signs = self.rng.choice([-1.0, 1.0], (TUNING.replicas, self.unit.shape[1]))
        by_term: list[dict[Term, Floats]] = []
        ridges, parameters = [], []
        for output, (y, least) in enumerate(zip(outputs, least_scales)):
            shape = find_shape(self.dictionary, y[:SELECTION_SAMPLES], least, with_ridges)
            terms = self._with_neighbours(shape)
            replicas = self._replicas(y, terms, shape, signs)
            parameters.append(len(replicas))
            terms = linear_terms(len(self.unit)) + terms
            by_term.append(dict(zip(terms, replicas)))
            sizes = [len(r.coefficients) for r in shape.ridges] + [len(self.unit) - 1] * len(shape.ridges)
            blocks = np.split(replicas, np.cumsum([len(terms), *sizes]))[1:]
            for ridge, splines, turns in zip(shape.ridges, blocks, blocks[len(shape.ridges) :]):
                ridges.append(
                    RidgeReplicas(output, list(map(ridge.fitted, splines.T)), turns.T @ ridge.across)
                )
        monomials = Monomials.holding(term for own in by_term for term in own)
        absent = np.zeros(TUNING.replicas + 1)
        table = np.array([[own.get(term, absent) for term in monomials.terms] for own in by_term])
        coefficients = np.ascontiguousarray(table.transpose(2, 0, 1))
        return Surface(self.centre, self.spread, monomials, coefficients, ridges, np.array(parameters))

    def _with_neighbours(self, shape: Shape) -> list[Term]:
        """The chosen terms, their divisors, and the next degrees of all that matter."""
        n, left = self.unit.shape[1], shape.residuals
        if left.scale <= left.least_scale:
            return shape.terms
        matter = np.flatnonzero((shape.slopes**2 * n > np.log(n) * left.variance) & (not shape.ridges))
        near = divisors(shape.terms) | raised([*shape.terms, *((int(index),) for index in matter)])
        others = sorted((t for t in near.difference(shape.terms) if len(t) > 1), key=lambda t: (len(t), t))
        room = min(n // TUNING.samples_per_term - shape.parameters, 3 * len(self.unit) + len(shape.terms))
        return shape.terms + others[: max(room, 0)]

    def _replicas(self, y: Floats, terms: list[Term], shape: Shape, signs: Floats) -> Floats:
        """(parameters, replicas): of the monomials, the splines, and the turns of the ridges."""
        basis, before = basis_of(self.unit, terms, shape.ridges), shape.residuals
        if len(y) > len(before.values):
            some = slice(len(before.values))
            before = Residuals(
                y - fit_robustly(basis[:, some], y[some], before)[0] @ basis, before.least_scale
            )
        coefficients, left = fit_robustly(basis, y, before)
        basis = np.vstack([basis, *(ridge.turning(self.unit) for ridge in shape.ridges)])
        errors = np.vstack([np.zeros(len(basis)), coefficient_errors(basis, left, signs)])
        return (np.pad(coefficients, (0, len(basis) - len(coefficients))) + errors).T
