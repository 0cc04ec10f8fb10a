"""Functions of one direction, g(w . z), with g a cubic spline (projection pursuit). A saturating controller
or a coupling through a difference is one such term, and hundreds of polynomial ones."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
from scipy.linalg import null_space

from npe2storm.arrays import Floats
from npe2storm.runtime.compiled import compiled

BINS = 12  # in which a direction is first tried


@dataclass(frozen=True, eq=False)
class Ridge:
    direction: Floats
    start: float  # the knots are even from here
    spacing: float
    coefficients: Floats

    @classmethod
    def along(cls, direction: Floats, unit: Floats, pieces: int) -> "Ridge":
        direction = direction / np.linalg.norm(direction)
        place = direction @ unit
        return cls(direction, place.min(), max(np.ptp(place), 1e-9) / pieces, np.zeros(pieces + 3))

    @property
    def pieces(self) -> int:
        return len(self.coefficients) - 3

    def __call__(self, unit: Floats) -> Floats:
        return _spline(self._place(unit), self.coefficients)

    def basis(self, unit: Floats) -> Floats:
        return _basis(self._place(unit), self.pieces)

    def slope(self, unit: Floats) -> Floats:
        return _slope(self._place(unit), self.coefficients) / self.spacing

    @property
    def across(self) -> Floats:
        """Rows: the directions in which it can turn."""
        return null_space(self.direction[None]).T

    def turning(self, unit: Floats) -> Floats:
        """Rows: how its values change as it turns."""
        return self.slope(unit) * (self.across @ unit)

    def fitted(self, coefficients: Floats) -> "Ridge":
        return replace(self, coefficients=np.ascontiguousarray(coefficients))

    def _place(self, unit: Floats) -> Floats:
        return (self.direction @ unit - self.start) / self.spacing


def promising_directions(unit: Floats, residual: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Directions, best first, and the deviance that the residual's means along each explain. Tried are the
    axes, their sums and differences, the linear fit's `slopes`, and the axes of the residual's curvature."""
    others = slopes * (np.abs(slopes) < np.abs(slopes).max())  # a variable mostly follows itself
    sizes, axes = np.linalg.eigh((unit * residual) @ unit.T)
    tried = np.vstack([_plain_directions(len(unit)), slopes, others, axes.T[np.argsort(-np.abs(sizes))[:3]]])
    tried = tried[np.linalg.norm(tried, axis=1) > 0]
    gains = _explained(tried @ unit, residual - residual.mean()) / max(residual.var(), 1e-300)
    order = np.argsort(-gains)
    return tried[order], gains[order]


@cache
def _plain_directions(coordinates: int) -> Floats:
    axes = np.eye(coordinates)
    return np.vstack([axes, *(a + sign * b for a, b in combinations(axes, 2) for sign in (1, -1))])


@compiled
def _explained(places: Floats, residual: Floats) -> Floats:
    gains = np.zeros(len(places))
    for k, place in enumerate(places):
        lo, sums, counts = place.min(), np.zeros(BINS + 1), np.full(BINS + 1, 1e-9)
        per_unit = BINS / max(place.max() - lo, 1e-9)
        for i in range(len(place)):
            at = int((place[i] - lo) * per_unit)
            sums[at] += residual[i]
            counts[at] += 1
        gains[k] = (sums**2 / counts).sum()
    return gains


@compiled(inline="always")
def _located(place: float, pieces: int) -> tuple[int, float]:
    place = min(max(place, 0.0), pieces)
    piece = min(int(place), pieces - 1)
    return piece, place - piece


@compiled(inline="always")
def _weights(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return s**3 / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t**3 / 6


@compiled
def _spline(places: Floats, coefficients: Floats) -> Floats:
    values = np.zeros(len(places))
    for i in range(len(places)):
        piece, t = _located(places[i], len(coefficients) - 3)
        for k, weight in enumerate(_weights(t)):
            values[i] += weight * coefficients[piece + k]
    return values


@compiled
def _slope(places: Floats, coefficients: Floats) -> Floats:
    slopes, rises = np.empty(len(places)), np.diff(coefficients)
    for i in range(len(places)):
        piece, t = _located(places[i], len(coefficients) - 3)
        ends = (1 - t) ** 2 * rises[piece] + t**2 * rises[piece + 2]
        slopes[i] = ends / 2 + (0.5 + t * (1 - t)) * rises[piece + 1]
    return slopes


@compiled
def _basis(places: Floats, pieces: int) -> Floats:
    basis = np.zeros((pieces + 3, len(places)))
    for i in range(len(places)):
        piece, t = _located(places[i], pieces)
        for k, weight in enumerate(_weights(t)):
            basis[piece + k, i] = weight
    return basis
