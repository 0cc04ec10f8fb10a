"""The trend m: one polynomial where that fits, and pieces where the system switches or saturates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.estimation.adaptive.trend.borders import Border, BorderSearch
from npe2storm.estimation.adaptive.trend.polynomial import Polynomial, fit_polynomial
from npe2storm.estimation.adaptive.trend.score_steps import refined

SEARCH_SAMPLES = 50_000  # the pieces are found on at most this many; all samples then refine them
MAX_DEPTH = 5
CHEAP_COEFFICIENT = 3.0  # as deviance


@dataclass(frozen=True, eq=False)
class Split:
    border: Border
    below: "Trend"
    above: "Trend"


Trend = Polynomial | Split


def fit_trend(z: Floats, y: Floats, least_scale: float) -> Trend:
    """One coordinate of the next state, as a function of the state and the inputs."""
    some = thinned(len(z), SEARCH_SAMPLES)
    searched = z[some], y[some]
    whole = fit_polynomial(*searched, least_scale)
    trend = _Grower(least_scale, slanted=True).grow(whole, *searched)
    # A greedy slant may have cut the corner off a box.
    if _is_slanted(trend) and len(list(pieces(trend, z[:0]))) > 2:
        upright = _Grower(least_scale, slanted=False).grow(whole, *searched)
        trend = min(trend, upright, key=partial(_cost, BorderSearch(*searched, whole, slanted=False)))
    return _each_piece(trend, z, y, refined)


def pieces(trend: Trend, z: Floats) -> Iterator[tuple[Polynomial, Ints]]:
    """Each piece, with the indices of the points in it."""
    if isinstance(trend, Polynomial):
        yield trend, np.arange(len(z))
        return
    below = trend.border.below(z)
    for side, index in ((trend.below, np.flatnonzero(below)), (trend.above, np.flatnonzero(~below))):
        yield from ((piece, index[within]) for piece, within in pieces(side, z[index]))


def trend_at(trend: Trend, z: Floats) -> Floats:
    if isinstance(trend, Polynomial):
        return trend(z)
    fit = np.empty(len(z))
    for piece, index in pieces(trend, z):
        fit[index] = piece(z[index])
    return fit


def trend_interval(trend: Trend, z: Floats, sigmas: float, samples: int) -> Floats:
    """Rows: the fit and the ends of its interval, which near a border holds both pieces'."""
    if isinstance(trend, Polynomial):
        return trend.interval(z, sigmas, min(1, trend.samples / samples))
    border, position = trend.border, z @ trend.border.normal
    out = np.tile([[np.nan], [np.inf], [-np.inf]], len(z))
    for side, near, own in (
        (trend.below, position <= border.band[1], position < border.offset),
        (trend.above, position >= border.band[0], position >= border.offset),
    ):
        fit, lo, hi = trend_interval(side, z[near], sigmas, samples)
        out[0, own] = fit[own[near]]
        out[1, near], out[2, near] = np.minimum(out[1, near], lo), np.maximum(out[2, near], hi)
    return out


def parameters(trend: Trend) -> int:
    if isinstance(trend, Polynomial):
        return trend.size
    return parameters(trend.below) + parameters(trend.above) + int(np.count_nonzero(trend.border.normal))


def _each_piece(
    trend: Trend, z: Floats, y: Floats, change: Callable[[Polynomial, Floats, Floats], Trend]
) -> Trend:
    if isinstance(trend, Polynomial):
        return change(trend, z, y)
    below = trend.border.below(z)
    return replace(
        trend,
        below=_each_piece(trend.below, z[below], y[below], change),
        above=_each_piece(trend.above, z[~below], y[~below], change),
    )


@dataclass(frozen=True)
class _Grower:
    least_scale: float
    slanted: bool

    def grow(self, whole: Polynomial, z: Floats, y: Floats, depth: int = MAX_DEPTH) -> Trend:
        search = BorderSearch(z, y, whole, self.slanted)
        trend = self.divide(search, strips=True) if depth else whole
        if isinstance(trend, Polynomial):
            return whole
        grown = _each_piece(trend, z, y, partial(self.grow, depth=depth - 1))
        assert isinstance(grown, Split)
        if parameters(grown) == parameters(trend):
            return grown
        # The border was placed between cruder pieces than it now has.
        border, saved = search.improved(grown.border, trend_at(grown.below, z), trend_at(grown.above, z))
        moved = replace(grown, border=border)
        if saved < search.price or min(len(index) for _, index in pieces(moved, z)) < search.fewest:
            return grown
        return _each_piece(moved, z, y, lambda _, z, y: fit_polynomial(z, y, self.least_scale))

    def divide(self, search: BorderSearch, strips: bool) -> Trend:
        """The best of one piece, two and, with `strips`, three."""
        if (proposal := search.promising()) is None:
            return search.whole
        candidates: list[Trend] = [search.whole, halves := self.settle(search, proposal, divide_above=False)]
        if strips and (edge := search.strip(halves.border.normal)):
            candidates.append(self.settle(search, edge, divide_above=True))
        return min(candidates, key=partial(_cost, search))

    def settle(self, search: BorderSearch, border: Border, divide_above: bool) -> Split:
        """Fit the pieces and move the border between them, in turn."""
        z, y = search.z, search.y
        for _ in range(4):
            below = border.below(z)
            first = fit_polynomial(z[below], y[below], self.least_scale)
            above = fit_polynomial(z[~below], y[~below], self.least_scale)
            second: Trend = above
            if divide_above:
                second = self.divide(BorderSearch(z[~below], y[~below], above, self.slanted), strips=False)
            border, saved = search.improved(border, first(z), trend_at(second, z))
            if saved < 2:
                break
        return Split(border, first, second)


def _cost(search: BorderSearch, trend: Trend) -> float:
    """Against a curved polynomial, coefficients come cheap: it may be rounding a kink off, with a bias
    that its interval does not show."""
    each = CHEAP_COEFFICIENT if search.whole.size > len(search.linear) else search.price
    coefficients = sum(piece.size for piece, _ in pieces(trend, search.z[:0]))
    price = each * coefficients + search.price * (parameters(trend) - coefficients)
    return float(search.deviance(search.y - trend_at(trend, search.z)).sum() + price)


def _is_slanted(trend: Trend) -> bool:
    return isinstance(trend, Split) and (
        int(np.count_nonzero(trend.border.normal)) > 1 or _is_slanted(trend.below) or _is_slanted(trend.above)
    )
