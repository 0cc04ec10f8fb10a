"""Saturation and wrapping: what the next state would have been without them."""

import numpy as np

from npe2storm.arrays import Floats, thinned
from npe2storm.estimation.adaptive.trend.piecewise import SEARCH_SAMPLES
from npe2storm.estimation.adaptive.trend.polynomial import MAX_DEGREE, fit_polynomial


def undo_edges(
    z: Floats, y: Floats, ranges: Floats, edges: list[str], least_scale: Floats
) -> tuple[Floats, list[Floats]]:
    """The limits, (2, d) and infinite where there is none; and the columns of `y` without them."""
    limits, columns = np.tile([[-np.inf], [np.inf]], len(edges)), []
    for axis, (edge, column, (lo, hi)) in enumerate(zip(edges, y.T, ranges.T)):
        if edge == "wrap":
            columns.append(unwrapped(z, axis, column, hi - lo, least_scale[axis]))
        else:
            limits[:, axis] = np.clip(find_limits(column), lo, hi) if edge == "clip" else find_limits(column)
            columns.append(unsaturated(z, column, tuple(limits[:, axis]), least_scale[axis]))
    return limits, columns


def find_limits(y: Floats) -> tuple[float, float]:
    """The saturations of one coordinate, or infinities: extremes that repeat more than rounding explains."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 8:
        return -np.inf, np.inf
    unrounded = counts[1:-1].max() == 1

    def repeats(inward: np.ndarray) -> bool:
        return bool(inward[0] > (1 if unrounded else 3 * inward[1:6].max()))

    return values[0] if repeats(counts) else -np.inf, values[-1] if repeats(counts[::-1]) else np.inf


def unsaturated(z: Floats, y: Floats, limits: tuple[float, float], least_scale: float) -> Floats:
    """`y` with each saturated value redrawn from the noise beyond its limit (stochastic EM)."""
    low, high = y <= limits[0], y >= limits[1]
    free = ~(low | high)
    if free.all() or free.sum() < 4 * (z.shape[1] + 1):
        return y
    rng = np.random.default_rng(0)
    some = thinned(len(z), SEARCH_SAMPLES)
    # Starting linear carries the trend on through the saturated part instead of bending it there.
    fit = fit_polynomial(z[some][free[some]], y[some][free[some]], least_scale, 1)(z)
    filled = y.copy()
    for degree in (1, 1, 1, 3, 3, MAX_DEGREE, MAX_DEGREE, None):
        for sign, cut in ((1, high), (-1, low)) * 2:
            pool = np.sort(sign * (filled - fit)[some])
            least = sign * (y - fit)[cut]
            pick = rng.integers(np.searchsorted(pool, least).clip(max=len(pool) - 1), len(pool))
            filled[cut] = fit[cut] + sign * np.maximum(pool[pick], least)
        if degree:
            fit = fit_polynomial(z[some], filled[some], least_scale, degree)(z)
    return filled


def unwrapped(z: Floats, axis: int, y: Floats, period: float, least_scale: float) -> Floats:
    """`y` moved by whole periods to lie nearest its trend. The first guess at that is to follow the
    present value, or else to stay in one place."""
    x, some = z[:, axis], thinned(len(z), SEARCH_SAMPLES)
    turns = [np.mean(np.exp(2j * np.pi * (y - base) / period)) for base in (x, 0)]
    follows = abs(turns[0]) >= abs(turns[1])
    anchor = (x if follows else 0) + np.angle(turns[not follows]) / (2 * np.pi) * period
    previous = None
    for _ in range(12):
        moved = y - np.round((y - anchor) / period) * period
        if previous is not None and np.array_equal(moved, previous):
            break
        previous, anchor = moved, fit_polynomial(z[some], moved[some], least_scale, 3)(z)
    return moved
