"""The trend m: one polynomial where that fits, and pieces where the system switches or saturates.

The pieces are the leaves of a tree of planes, grown greedily while a split lowers the deviance by more
than the price of its parameters, log n + 2 each.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.laws.learned.trend.borders import Border, BorderSearch
from npe2storm.laws.learned.trend.polynomial import Polynomial, fit_polynomial
from npe2storm.laws.learned.trend.score_steps import refined
from npe2storm.laws.learned.trend.terms import Design
from npe2storm.laws.learned.tuning import TUNING

SEARCH_SAMPLES = 50_000  # the pieces are found on at most this many; all samples then refine them


@dataclass(frozen=True, eq=False)
class Split:
    border: Border
    below: "Piecewise"
    above: "Piecewise"

    @property
    def parameters(self) -> int:
        return self.below.parameters + self.above.parameters + int(np.count_nonzero(self.border.normal))

    def __call__(self, z: Floats) -> Floats:
        fit = np.empty(len(z))
        for piece, index in self.pieces(z):
            fit[index] = piece(z[index])
        return fit

    def pieces(self, z: Floats) -> Iterator[tuple[Polynomial, Ints]]:
        below = self.border.below(z)
        for side, index in ((self.below, np.flatnonzero(below)), (self.above, np.flatnonzero(~below))):
            yield from ((piece, index[within]) for piece, within in side.pieces(z[index]))

    def interval(self, z: Floats, sigmas: float, samples: int) -> Floats:
        """Near the border, it holds both pieces' intervals."""
        border, position = self.border, z @ self.border.normal
        out = np.tile([[np.nan], [np.inf], [-np.inf]], len(z))
        for side, near, own in (
            (self.below, position <= border.band[1], position < border.offset),
            (self.above, position >= border.band[0], position >= border.offset),
        ):
            fit, lo, hi = side.interval(z[near], sigmas, samples)
            out[0, own] = fit[own[near]]
            out[1, near], out[2, near] = np.minimum(out[1, near], lo), np.maximum(out[2, near], hi)
        return out

    def replicas(self, z: Floats, residual: Floats, signs: Floats) -> list["Split"]:
        """The border lies anywhere in its band."""
        below = self.border.below(z)
        sides = (
            side.replicas(z[own], residual[own], signs[own])
            for side, own in ((self.below, below), (self.above, ~below))
        )
        places = np.linspace(*self.border.band, 2 * signs.shape[1] + 1)[1::2]
        places = places[np.argsort(residual[below] @ signs[below])]  # in an order of its own
        return [Split(replace(self.border, offset=place), *pair) for place, *pair in zip(places, *sides)]


Piecewise = Polynomial | Split


def searched(z: Floats, many: bool = False) -> Design:
    """Of the samples on which the pieces are found."""
    return Design(z[thinned(len(z), SEARCH_SAMPLES)], many)


def fit_trend(z: Floats, y: Floats, least_scale: float, design: Design | None = None) -> Piecewise:
    """One coordinate of the next state, as a function of the state and the inputs. `design` is `searched(z)`,
    which the coordinates share."""
    design, some = design or searched(z), y[thinned(len(z), SEARCH_SAMPLES)]
    whole = fit_polynomial(design, some, least_scale)
    trend = _Grower(least_scale, True, design.many).grow(whole, design, some, TUNING.max_depth)
    # A greedy slant may have cut the corner off a box.
    if _is_slanted(trend) and len(list(trend.pieces(z[:0]))) > 2:
        upright = _Grower(least_scale, False, design.many).grow(whole, design, some, TUNING.max_depth)
        trend = min(trend, upright, key=partial(_cost, BorderSearch(design, some, whole, slanted=False)))
    return _each_piece(trend, z, y, partial(refined, whole_guard=design.many))


def fit_mode_trend(z: Floats, y: Floats, least_scale: float, design: Design) -> Piecewise:
    """A next mode has a trend only where the start decides it. Any other would put it between the modes,
    so its chances are left to the residuals' law."""
    if np.ptp(y) > 0:
        trend = fit_trend(z, y, least_scale, design)
        if np.mean(np.abs(y - trend(z)) > TUNING.noise_free * least_scale) < TUNING.mode_misses:
            return trend
    return fit_polynomial(design, np.full(len(design.z), np.quantile(y, 0.5, method="lower")), least_scale, 0)


def _each_piece(
    trend: Piecewise, z: Floats, y: Floats, change: Callable[[Polynomial, Floats, Floats], Piecewise]
) -> Piecewise:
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
    many: bool

    def fitted(self, z: Floats, y: Floats) -> Polynomial:
        return fit_polynomial(Design(z, self.many), y, self.least_scale)

    def grow(self, whole: Polynomial, design: Design, y: Floats, depth: int) -> Piecewise:
        z, search = design.z, BorderSearch(design, y, whole, self.slanted)
        trend = self.divide(search, strips=True) if depth else whole
        if isinstance(trend, Polynomial):
            return whole
        grown = _each_piece(
            trend, z, y, lambda piece, z, y: self.grow(piece, Design(z, self.many), y, depth - 1)
        )
        assert isinstance(grown, Split)
        if grown.parameters == trend.parameters:
            return grown
        # The border was placed between cruder pieces than it now has.
        border, saved = search.improved(grown.border, grown.below(z), grown.above(z))
        moved = replace(grown, border=border)
        if saved < search.price or min(len(index) for _, index in moved.pieces(z)) < search.fewest:
            return grown
        return _each_piece(moved, z, y, lambda _, z, y: self.fitted(z, y))

    def divide(self, search: BorderSearch, strips: bool) -> Piecewise:
        """The best of one piece, two and, with `strips`, three."""
        if (proposal := search.promising()) is None:
            return search.whole
        candidates: list[Piecewise] = [
            search.whole,
            halves := self.settle(search, proposal, divide_above=False),
        ]
        if strips and (edge := search.strip(halves.border.normal)):
            candidates.append(self.settle(search, edge, divide_above=True))
        return min(candidates, key=partial(_cost, search))

    def settle(self, search: BorderSearch, border: Border, divide_above: bool) -> Split:
        """Fit the pieces and move the border between them, in turn."""
        z, y = search.z, search.y
        for _ in range(4):
            below = border.below(z)
            first, design = self.fitted(z[below], y[below]), Design(z[~below], self.many)
            above = fit_polynomial(design, y[~below], self.least_scale)
            second: Piecewise = above
            if divide_above:
                second = self.divide(BorderSearch(design, y[~below], above, self.slanted), strips=False)
            border, saved = search.improved(border, first(z), second(z))
            if saved < 2:  # no more than chance gives
                break
        return Split(border, first, second)


def _cost(search: BorderSearch, trend: Piecewise) -> float:
    """Against a curved polynomial, coefficients come cheap: it may be rounding a kink off, with a bias
    that its interval does not show."""
    each = TUNING.cheap_coefficient if search.whole.parameters > len(search.linear) else search.price
    coefficients = sum(piece.parameters for piece, _ in trend.pieces(search.z[:0]))
    price = each * coefficients + search.price * (trend.parameters - coefficients)
    return float(search.deviance(search.y - trend(search.z)).sum() + price)


def _is_slanted(trend: Piecewise) -> bool:
    return isinstance(trend, Split) and (
        int(np.count_nonzero(trend.border.normal)) > 1 or _is_slanted(trend.below) or _is_slanted(trend.above)
    )
