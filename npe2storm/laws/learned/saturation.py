"""Saturation and wrapping: what the next state would have been without them.

A saturated sample only says that y >= limit. It is redrawn from the residuals that would have put it
there, and the trend is fitted again (stochastic EM). Predictions are clamped to the limit afterwards.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.laws.learned.trend.piecewise import SEARCH_SAMPLES, searched
from npe2storm.laws.learned.trend.polynomial import fit_polynomial
from npe2storm.laws.learned.trend.terms import Design
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.space.axis import MOST_MODES, Axis

NO_LIMITS = -np.inf, np.inf
MOST_UNWRAPPINGS = 12


@dataclass(frozen=True)
class Wall:
    """A limit for the steps that face it: no sample crosses the `line` in the direction of the `sign`."""

    axis: int
    sign: int
    line: float
    stopped: int  # draws, of one for each sample

    def faces(self, z: Floats) -> Bools:
        return self.sign * z[..., self.axis] <= self.sign * self.line


def undo_edges(
    z: Floats, y: Floats, axes: Sequence[Axis], least_scale: Floats, modes: Ints
) -> tuple[Floats, list[Floats]]:
    """The limits, (2, d) and infinite where there is none; and the columns of `y` without them."""
    design = cache(partial(searched, z, len(axes) > TUNING.few_variables))
    limits, columns = np.tile(NO_LIMITS, (len(axes), 1)), list(y.T)
    for index, (axis, least) in enumerate(zip(axes, least_scale)):
        if index in modes:
            continue
        if axis.wraps:
            columns[index] = unwrapped(z, design(), index, y[:, index], axis.length, least)
            continue
        half_step = 0.0 if axis.values is None else np.diff(axis.values).min() / 2
        limits[index] = find_limits(y[:, index])
        if half_step:
            limits[index] = _unpassed(design(), y[:, index], limits[index], half_step, least)
        if axis.clips:
            limits[index] = limits[index].clip(axis.lo, axis.hi)
        if np.isfinite(limits[index]).any():
            columns[index] = unsaturated(z, design(), y[:, index], limits[index], half_step, least)
    return limits.T, columns


def find_limits(y: Floats) -> tuple[float, float]:
    """The saturations of one coordinate, or infinities: extremes that repeat more than rounding explains."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < MOST_MODES:
        return NO_LIMITS
    unrounded = counts[1:-1].max() == 1

    def repeats(inward: Ints) -> bool:
        return bool(inward[0] > (1 if unrounded else TUNING.saturation_excess * inward[1:6].max()))

    return values[0] if repeats(counts) else -np.inf, values[-1] if repeats(counts[::-1]) else np.inf


def _unpassed(design: Design, y: Floats, limits: Floats, half_step: float, least_scale: float) -> Floats:
    """`limits`, and the extremes of a count that its usual steps would often have passed, as 0 is for a
    queue."""
    some = thinned(len(y), SEARCH_SAMPLES)
    fit = fit_polynomial(design, y[some], least_scale, 1)(design.z)
    residuals = np.sort(y[some] - fit)
    below = np.searchsorted(residuals, y.min() - half_step - fit).mean()
    above = len(fit) - np.searchsorted(residuals, y.max() + half_step - fit).mean()
    return np.where(np.array([below, above]) > TUNING.saturation_missing, [y.min(), y.max()], limits)


def with_walls(limits: Floats, y: Floats, drawn: Floats, axes: Mapping[int, Axis]) -> Floats:
    """`limits`, and the extremes on those axes that the law's own `drawn` next states pass far too often. A
    wall that reflects leaves no repeated value, but the residuals from beside it would carry runs through."""
    limits = limits.copy()
    for index, axis in axes.items():
        for side, (sign, end) in enumerate(((-1, y[:, index].min()), (1, y[:, index].max()))):
            beyond = sign * (drawn[:, index] - end) > TUNING.noise_free * TUNING.resolution * axis.length
            if axis.lo <= end <= axis.hi and beyond.sum() >= TUNING.wall_missing:
                limits[side, index] = end
    return limits


def inner_walls(
    z: Floats, y: Floats, some: Ints | slice, drawn: Floats, axes: Iterable[int]
) -> tuple[Wall, ...]:
    """On each of those axes and in each direction, the line that no sample crosses and most draws do, which
    are from `some` of the samples."""
    found = []
    for index, sign in product(axes, (-1, 1)):
        start, end = (sign * each[:, index] for each in (z, y))
        order = np.argsort(start[some])
        before, furthest = start[some][order], np.maximum.accumulate(end[some][order])[:-1]
        lines = furthest[(before[:-1] <= furthest) & (furthest < before[1:])]
        reached = np.sort(np.maximum(start[some], sign * drawn[:, index]))
        stopped = before.searchsorted(lines, "right") - reached.searchsorted(lines, "right")
        if stopped.max(initial=0) >= 1.5 * TUNING.wall_missing:  # it is the best of several lines
            line = end[start <= lines[stopped.argmax()]].max()
            if end[start <= line].max() == line:
                found.append(Wall(index, sign, float(sign * line), int(stopped.max())))
    return tuple(found)


def unsaturated(
    z: Floats, design: Design, y: Floats, limits: Floats, half_step: float, least_scale: float
) -> Floats:
    """`y` with each saturated value redrawn. A rounded one may have come from `half_step` short of its
    limit."""
    low, high = y <= limits[0], y >= limits[1]
    free = ~(low | high)
    if free.all() or free.sum() < 4 * (z.shape[1] + 1):  # too few for even a linear trend
        return y
    rng = np.random.default_rng(0)
    some = thinned(len(z), SEARCH_SAMPLES)
    # Starting linear carries the trend on through the saturated part instead of bending it there.
    fit = fit_polynomial(Design(design.z[free[some]]), y[some][free[some]], least_scale, 1)(z)
    filled = y.copy()
    for degree in (1, 1, 1, 3, 3, TUNING.max_degree, TUNING.max_degree, None):
        for sign, cut in ((1, high), (-1, low)) * 2:
            pool = np.sort(sign * (filled - fit)[some])
            least = sign * (y - fit)[cut] - half_step
            pick = rng.integers(np.searchsorted(pool, least).clip(max=len(pool) - 1), len(pool))
            filled[cut] = fit[cut] + sign * np.maximum(pool[pick], least)
            if half_step:  # whole steps beyond the limit
                steps = np.rint(sign * (filled - y)[cut] / (2 * half_step)).clip(0)
                filled[cut] = y[cut] + sign * 2 * half_step * steps
        if degree:
            fit = fit_polynomial(design, filled[some], least_scale, degree)(z)
    return filled


def unwrapped(z: Floats, design: Design, axis: int, y: Floats, period: float, least_scale: float) -> Floats:
    """`y` moved by whole periods to lie nearest its trend. The first guess at that is to follow the
    present value, or else to stay in one place."""
    x, some = z[:, axis], thinned(len(z), SEARCH_SAMPLES)
    step, place = (np.mean(np.exp(2j * np.pi * (y - base) / period)) for base in (x, 0))  # circular means
    turn = period / (2 * np.pi)
    anchor = x + np.angle(step) * turn if abs(step) >= abs(place) else np.angle(place) * turn
    previous = None
    for _ in range(MOST_UNWRAPPINGS):
        moved = y - np.round((y - anchor) / period) * period
        if previous is not None and np.array_equal(moved, previous):
            break
        previous, anchor = moved, fit_polynomial(design, moved[some], least_scale, 3)(z)
    return moved
