"""Newton steps that take a polynomial from its robust fit to the best one that the samples allow.

Huber's loss suits noise that is roughly Gaussian. A sharp edge or a narrow hump pins a trend down far
better, so the score function is estimated from the residuals too (adaptive estimation: Bickel, 1982).
With psi the score and L the terms, a step is  b += (sum psi'(e) L L')^-1 sum psi(e) L.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import huber

from npe2storm.arrays import Edges, Floats, chunks, quantiles
from npe2storm.laws.learned.trend.polynomial import Polynomial
from npe2storm.laws.learned.trend.robust import huber_influence
from npe2storm.laws.learned.trend.terms import POINTS_AT_ONCE
from npe2storm.laws.learned.tuning import TUNING

# The quantiles of the residuals at which the score may bend.
LEVELS = np.array([0.005, 0.03, 0.08, 0.16, 0.27, 0.42, 0.58, 0.73, 0.84, 0.92, 0.97, 0.995])


@dataclass(frozen=True, eq=False)
class Score:
    """A piecewise linear function of the residual, constant beyond its knots."""

    knots: Floats
    values: Floats

    def __call__(self, residual: Floats) -> tuple[Floats, Floats]:
        """Its values and its slopes."""
        piece = Edges(self.knots).search(residual)
        slope, knot = np.r_[0, np.diff(self.values) / np.diff(self.knots), 0][piece], (piece - 1).clip(0)
        return self.values[knot] + slope * (residual - self.knots[knot]), slope


def refined(piece: Polynomial, z: Floats, y: Floats, whole_guard: bool = False) -> Polynomial:
    """On all of a piece's samples, of which it may have been fitted to only some. With `whole_guard`, all
    the guard's terms become its own."""
    if whole_guard:
        piece = replace(piece, coefficients=piece.guard_coefficients)
    if len(z) > piece.samples:  # then every guard term deserves its place
        ends = TUNING.huber * piece.scale * np.array([-1.0, 1.0])
        stepped = _stepped(replace(piece, coefficients=piece.guard_coefficients), z, y, Score(ends, ends))
        # If its border has moved, the guard starts out extrapolating, and the step can overshoot.
        if stepped and huber(ends[1], y - stepped(z)).sum() <= huber(ends[1], y - piece(z)).sum():
            piece = stepped
    if len(z) < TUNING.score_samples_per_term * len(piece.terms) or not (
        score := _best_score(piece, y - piece(z))
    ):
        return piece
    better = _stepped(piece, z, y, score)
    better = better and _stepped(better, z, y, score)
    # Where the noise varies from place to place, a score that suits the pool may suit no place.
    if better and _variance(better) < TUNING.score_worthwhile * _variance(piece):
        return better
    return piece


def _best_score(piece: Polynomial, residual: Floats) -> Score | None:
    """The score of least asymptotic variance among those with knots at some quantiles."""
    residual = np.sort(residual[:: len(residual) // 200_000 + 1])
    # The score must be straight across the error that the steps are to remove.
    spacing, (first, *others) = 4 * np.sqrt(_variance(piece)), quantiles(residual, LEVELS, is_sorted=True)
    knots = [first]
    for knot in others:
        if knot - knots[-1] > max(spacing, 1e-3 * piece.scale):
            knots.append(knot)
    if len(knots) < 3:
        return None
    # The score is a sum of ramps from 0 to 1. Where one has begun to rise, all earlier ones are 1.
    n, widths = len(residual), np.diff(knots)
    ends = np.r_[residual.searchsorted(knots[:-1]), residual.searchsorted(knots[-1], "right")]
    rising = [(residual[a:b] - knot) / width for a, b, knot, width in zip(ends, ends[1:], knots, widths)]
    means, squares = (np.array([(each.sum(), each @ each) for each in rising]).T + n - ends[1:]) / n
    covariance = np.minimum.outer(means, means) + np.diag(squares - means) - np.outer(means, means)
    mean_slopes = np.diff(ends) / n / widths
    rises = np.linalg.lstsq(covariance * n / (n - 1), mean_slopes)[0]
    information, huber_variance = rises @ mean_slopes, huber_influence(residual, piece.scale)[1]
    if 1 / (TUNING.score_worthwhile * huber_variance) > information:
        return None
    return Score(np.array(knots), np.r_[0, np.cumsum(rises)] - rises @ means)


def _stepped(piece: Polynomial, z: Floats, y: Floats, score: Score) -> Polynomial | None:
    """One Newton step, with its sandwich covariance. None if the loss does not curve upwards."""
    size, count = piece.parameters, len(piece.terms)
    curvature, scatter, pull = np.zeros((count, count)), np.zeros((count, count)), np.zeros(count)
    for part in chunks(len(z), POINTS_AT_ONCE):
        basis = piece.basis(z[part])
        value, slope = score(y[part] - piece.guard_coefficients @ basis)
        curvature += (basis * slope) @ basis.T
        pull += basis @ value
        basis *= value
        scatter += basis @ basis.T
    if (sizes := np.linalg.eigvalsh(curvature))[0] <= 1e-14 * abs(sizes[-1]):  # or only by rounding
        return None
    inverse = np.linalg.inv(curvature)
    guard = piece.guard_coefficients + inverse @ pull
    values, vectors = np.linalg.eigh(inverse @ scatter @ inverse)
    return replace(
        piece,
        coefficients=np.linalg.solve(curvature[:size, :size], curvature[:size] @ guard),
        guard_coefficients=guard,
        covariance_root=vectors * np.sqrt(values.clip(0)),
        samples=len(z),
    )


def _variance(piece: Polynomial) -> float:
    """Of the guard fit, averaged over the box around its samples."""
    return float(np.sum(piece.covariance_root**2 / np.prod(2 * piece.terms + 1, axis=1)[:, None]))
