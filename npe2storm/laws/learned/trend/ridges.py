"""Directions w along which a trend bends, as in g(w . z) (projection pursuit)."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.polynomial.legendre import legder

from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.laws.learned.trend.robust import fit_robustly, huber_influence, huber_loss
from npe2storm.laws.learned.trend.terms import Design, legendre
from npe2storm.laws.learned.tuning import TUNING

BINS = 12  # in which a direction is first tried
DEGREE = 7  # of g, while w is sought
MOST_RIDGES, MOST_TURNS, MOST_PAIRED = 5, 6, 6
SEARCH_SAMPLES, STARTS = 4000, 2


def promising(unit: Floats, residual: Floats, slopes: Floats, involved: Ints) -> tuple[Floats, Floats]:
    """Directions, best first, and the deviance that the residual's means along each explain. Tried are the
    linear fit's `slopes`, and the `involved` coordinates with their sums and differences; and if there are
    any, the axes of the residual's curvature."""
    others = slopes * (np.abs(slopes) < np.abs(slopes).max())  # a variable mostly follows itself
    axes = np.eye(len(unit))[involved[:MOST_PAIRED]]
    tried = [slopes, others, *axes, *(a + sign * b for a, b in combinations(axes, 2) for sign in (1, -1))]
    residual = residual - residual.mean()
    if len(involved):
        sizes, curved = np.linalg.eigh((unit * residual) @ unit.T)
        tried += list(curved.T[np.argsort(-np.abs(sizes))[:3]])
    directions, gains = np.array(tried), []
    for place in directions @ unit:
        at = ((place - place.min()) * (BINS / max(np.ptp(place), 1e-9))).astype(np.intp)
        gains.append(np.sum(np.bincount(at, residual) ** 2 / np.bincount(at).clip(1)))
    order = np.argsort(gains)[::-1]
    return directions[order], np.array(gains)[order] / max(residual.var(), 1e-300)


def find_ridges(design: Design, y: Floats, fit: Floats, least_scale: float, involved: Ints) -> Floats:
    """(ridges, coordinates), added one at a time while each gains enough. `fit` is the best so far."""
    whole, few = _Pursuit(design.unit, y, least_scale), thinned(len(y), SEARCH_SAMPLES)
    trial = _Pursuit(np.ascontiguousarray(design.unit[:, few]), y[few], least_scale)
    best, size = whole.fitted(np.zeros((0, len(design.unit))), fit), len(design.unit) + DEGREE
    for _ in range(min(MOST_RIDGES, len(y) // TUNING.samples_per_term // size - 2)):
        residual = huber_influence(y - best.fit, best.scale)[0]
        directions, gains = promising(design.unit, residual, best.slopes, involved)
        if gains[0] < TUNING.ridge_sign * BINS and len(best.directions):
            break
        starts = (
            trial.fitted(np.vstack([best.directions, each]), best.fit[few]) for each in directions[:STARTS]
        )
        found = min(map(trial.turned, starts), key=lambda each: huber_loss(trial.y - each.fit, best.scale))
        longer = whole.turned(whole.fitted(found.directions, best.fit))
        if whole.gain(best, longer) < TUNING.ridge_charge * size:
            break
        best = longer
    return best.directions


@dataclass(frozen=True, eq=False)
class _Fit:
    directions: Floats
    basis: Floats
    slopes: Floats  # of the linear terms
    rises: Floats  # (ridges, samples) g'
    fit: Floats
    scale: float


@dataclass(frozen=True, eq=False)
class _Pursuit:
    unit: Floats
    y: Floats
    least_scale: float

    def fitted(self, directions: Floats, before: Floats) -> _Fit:
        places = directions @ self.unit
        half = (np.ptp(places, axis=1, keepdims=True) / 2).clip(1e-9)
        places, directions = (places - places.min(1, keepdims=True)) / half - 1, directions / half
        powers, ones = [legendre(place, DEGREE) for place in places], np.ones(len(self.y))
        basis = np.array([ones, *self.unit, *(row for own in powers for row in own[1:])])
        coefficients, fit, scale = fit_robustly(basis, basis @ basis.T, self.y, before, self.least_scale)
        slopes, curves = np.split(coefficients[1:], [len(self.unit)])
        rises = [
            legder(np.r_[0, 0, curve]) @ [ones, *own[:-1]]
            for curve, own in zip(curves.reshape(-1, DEGREE - 1), powers)
        ]
        return _Fit(directions, basis, slopes, np.array(rises), fit, scale)

    def turned(self, found: _Fit) -> _Fit:
        """Gauss-Newton steps on all directions at once."""
        for _ in range(MOST_TURNS):
            basis = np.vstack([*(rise * self.unit for rise in found.rises / found.scale), found.basis])
            residual = huber_influence(self.y - found.fit, found.scale)[0] / found.scale
            turns = np.linalg.lstsq(basis @ basis.T, basis @ residual)[0][: found.directions.size]
            turned = self.fitted(found.directions + turns.reshape(found.directions.shape), found.fit)
            gain = self.gain(found, turned)
            found = turned if gain > 0 else found
            if gain < 4 * turns.size:  # the steps shrink fast, so the next would gain less than chance
                break
        return found

    def gain(self, old: _Fit, new: _Fit) -> float:
        scale = min(old.scale, new.scale)
        return huber_loss(self.y - old.fit, scale) - huber_loss(self.y - new.fit, scale)
