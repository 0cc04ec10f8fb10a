"""Which terms one coordinate's regression needs: a sparse polynomial, and ridges where they do better."""

from dataclasses import dataclass, replace

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.scalable.monomials import Dictionary, Term, linear_terms, values_of
from npe2storm.laws.scalable.ridges import BINS, Ridge, promising_directions
from npe2storm.laws.scalable.robust import Residuals, fit_robustly, solve
from npe2storm.laws.scalable.tuning import TUNING

MOST_SELECTIONS, MOST_RIDGES, MOST_TURNS = 5, 5, 6
SEARCH_SAMPLES, STARTS = 8000, 2  # for a ridge's direction
FIRST_PIECES, MOST_PIECES = 5, 40


@dataclass(frozen=True, eq=False)
class Shape:
    """All linear terms, and these."""

    terms: list[Term]
    ridges: list[Ridge]
    slopes: Floats
    residuals: Residuals

    @property
    def parameters(self) -> int:
        """A term counts twice, since the final fit takes its neighbours too."""
        return 2 * len(self.terms) + sum(ridge.pieces + len(ridge.direction) for ridge in self.ridges)

    def beats(self, other: "Shape", charge: float | None = None) -> bool:
        scale = min(self.residuals.scale, other.residuals.scale)
        gain = other.residuals.loss(scale) - self.residuals.loss(scale)
        return gain > (charge or TUNING.ridge_charge) * (self.parameters - other.parameters)


def find_shape(dictionary: Dictionary, y: Floats, least_scale: float, with_ridges: bool = True) -> Shape:
    """The samples are in random order."""
    unit = dictionary.unit
    plain = fit_shape(unit, y, [], [], Residuals(y - np.median(y), least_scale))
    best = _with_terms(dictionary, y, plain, MOST_SELECTIONS)
    if not (with_ridges and _may_hide_a_ridge(unit, best)):
        return best
    room = len(y) / TUNING.samples_per_term - 2 * len(unit) - FIRST_PIECES
    while len(plain.ridges) < MOST_RIDGES and plain.parameters < room:
        if not (longer := _with_another_ridge(unit, y, plain)).beats(plain):
            break
        plain = _with_finer_ridges(unit, y, longer, len(plain.ridges))
        if (rival := _with_terms(dictionary, y, plain, 1)).beats(best):
            best = rival
    return _with_finer_ridges(unit, y, _turned(unit, y, best)) if best.ridges else best


def basis_of(unit: Floats, terms: list[Term], ridges: list[Ridge]) -> Floats:
    """Rows: the linear terms, the others, and each ridge's splines."""
    monomials = values_of(linear_terms(len(unit)) + terms, unit)
    return np.vstack([monomials, *(ridge.basis(unit) for ridge in ridges)]) if ridges else monomials


def fit_shape(unit: Floats, y: Floats, terms: list[Term], ridges: list[Ridge], before: Residuals) -> Shape:
    coefficients, residuals = fit_robustly(basis_of(unit, terms, ridges), y, before)
    ends = np.cumsum([1 + len(unit) + len(terms), *(len(ridge.coefficients) for ridge in ridges)])
    fitted = [ridge.fitted(own) for ridge, own in zip(ridges, np.split(coefficients, ends)[1:])]
    return Shape(terms, fitted, coefficients[1 : 1 + len(unit)], residuals)


def _with_terms(dictionary: Dictionary, y: Floats, shape: Shape, selections: int) -> Shape:
    given = basis_of(dictionary.unit, [], shape.ridges)
    for _ in range(selections):
        left = shape.residuals
        terms = dictionary.select(given, y - left.values + left.influence, left.variance)
        if set(terms) == set(shape.terms):
            break
        shape = fit_shape(dictionary.unit, y, terms, shape.ridges, left)
        if selections > 1:
            dictionary.offer_around(terms)
    return shape


def _may_hide_a_ridge(unit: Floats, shape: Shape) -> bool:
    if shape.residuals.scale <= shape.residuals.least_scale:
        return False
    if len(shape.terms) >= TUNING.terms_for_a_ridge:
        return True
    gains = promising_directions(unit, shape.residuals.influence, shape.slopes)[1]
    return bool(gains[0] > 3 * BINS)  # chance gives BINS, and nearly this as the best of hundreds


def _with_another_ridge(unit: Floats, y: Floats, shape: Shape) -> Shape:
    few, few_y = np.ascontiguousarray(unit[:, :SEARCH_SAMPLES]), y[:SEARCH_SAMPLES]
    left = replace(shape.residuals, values=shape.residuals.values[:SEARCH_SAMPLES])
    tried = []
    for direction in promising_directions(unit, shape.residuals.influence, shape.slopes)[0][:STARTS]:
        ridges = [*shape.ridges, Ridge.along(direction, few, FIRST_PIECES)]
        tried.append(_turned(few, few_y, fit_shape(few, few_y, [], ridges, left)))
    best = min(tried, key=lambda each: each.residuals.loss(left.scale))
    ridges = [Ridge.along(ridge.direction, unit, ridge.pieces) for ridge in best.ridges]
    return fit_shape(unit, y, [], ridges, shape.residuals)


def _turned(unit: Floats, y: Floats, shape: Shape) -> Shape:
    """Gauss-Newton steps on all directions at once."""
    for _ in range(MOST_TURNS if len(unit) > 1 else 0):
        turning = np.vstack([ridge.turning(unit) for ridge in shape.ridges])
        basis = np.vstack([turning, basis_of(unit, shape.terms, shape.ridges)])
        turns = solve(basis @ basis.T, basis @ shape.residuals.influence)[: len(turning)]
        ridges = [
            Ridge.along(ridge.direction + turn @ ridge.across, unit, ridge.pieces)
            for ridge, turn in zip(shape.ridges, np.split(turns, len(shape.ridges)))
        ]
        turned = fit_shape(unit, y, shape.terms, ridges, shape.residuals)
        gain = shape.residuals.loss(turned.residuals.scale) - turned.residuals.loss(turned.residuals.scale)
        shape = turned if gain > 0 else shape
        if gain < len(turning):
            break
    return shape


def _with_finer_ridges(unit: Floats, y: Floats, shape: Shape, first: int = 0) -> Shape:
    """Each in turn from the `first`, by Akaike's criterion, which leaves less bias than error."""
    for index in range(first, len(shape.ridges)):
        while (own := shape.ridges[index]).pieces < MOST_PIECES:
            ridges = list(shape.ridges)
            ridges[index] = Ridge.along(own.direction, unit, 2 * own.pieces)
            finer = fit_shape(unit, y, shape.terms, ridges, shape.residuals)
            if finer.parameters > len(y) / TUNING.samples_per_term or not finer.beats(shape, 2):
                break
            shape = finer
    return shape
