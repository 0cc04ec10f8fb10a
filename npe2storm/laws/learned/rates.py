"""The chance of a rare event at each place: a trip, a lost reading, a detour between two steps.

A few events cannot show that they happen everywhere alike, so the test for that is eager. If they pass it,
the rate is Wilson's interval for all samples. If not, each place relies on the window around it, and on any
smaller one that contradicts that (Lepski's method). Where a few samples side by side do, the rate may be 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.special import bdtr, bdtrc

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.laws.binomial import wilson
from npe2storm.laws.learned.slabs import direction_of, stretch_of
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.windows import Field, View, views_of


@dataclass(frozen=True, eq=False)
class Rate:
    """Its bounds are the greatest of some fields; the lower one, of fields that hold its negative."""

    best: Field
    below: list[Field]
    above: list[Field]
    is_even: bool
    windows: list[Floats]  # along each coordinate of the `best`, the length of each bin's window

    def averaged(self, spread: Floats) -> "Rate":
        """For a run that has this deviation on each variable, over which the windows' errors partly cancel.
        What a smaller window contradicts stands."""
        view, best = self.best.view, self.best.table
        spread = np.r_[spread, np.zeros(max(view.coordinates) + 1)]
        shares = [
            (1 + 12 * (spread[index] / lengths.clip(1e-100)) ** 2) ** -0.25
            if np.ptp(lengths)
            else np.ones(len(lengths))
            for index, lengths in zip(view.coordinates, self.windows)
        ]
        share = reduce(np.multiply.outer, shares)
        lower = (-self.below[0].table).clip(0) ** share * best ** (1 - share)  # a rate may be 0
        upper = best + share * (self.above[0].table - best)
        return replace(
            self, below=[Field(view, -lower), *self.below[1:]], above=[Field(view, upper), *self.above[1:]]
        )


def local_rate(
    z: Floats, events: Bools, sigmas: float, may_be_even: bool = True, time: Ints | None = None
) -> Rate:
    """No start has a `time`, so a rate at any counts at all."""
    normal = direction_of(z, events)
    position, z = z @ normal, z if time is None else np.c_[z, time]
    views, total = views_of(z), max(int(events.sum()), 1)
    if np.count_nonzero(normal) > 1:
        z = np.c_[z, position]
        views.append(replace(View.of(z, (z.shape[1] - 1,)), normal=normal))
    counted = {view: view.binned(np.array([np.ones(len(z)), events])) for view in views}
    level = max((TUNING.few_jumps / total) ** 2, TUNING.check_level) / len(views)

    def least_chance(view: View) -> float:
        windows, pooled = (view.window_sums(counted[view], side) for side in view.sides), total / len(z)
        return min(surprise(count, seen, pooled, pooled, len(z)).min() for count, seen in windows)

    chances = {view: least_chance(view) for view in views}
    view = min(views, key=chances.__getitem__)
    is_even = may_be_even and bool(chances[view] >= level)
    # Smaller windows would follow the rate better, but each must allow for a few events that it did not see.
    wanted = 1 if is_even else min(TUNING.uneven_share, 2 * TUNING.window_events / total)
    base = min(view.sides[::-1], key=lambda side: abs(np.log(view.share(side) / wanted)))
    count, seen = view.window_sums(counted[view], base)
    best, (lower, upper) = (
        seen / count.clip(1),
        (view.centred(end, base) for end in wilson(seen, count, sigmas)),
    )
    if not is_even:  # beside a step of the rate, only a window to one side tells it
        is_whole = view.window_sums(np.ones((1, *view.shape)), base)[0] == np.prod(view.extent(base))
        least, most = wilson(seen, count, TUNING.check_errors * sigmas)
        lower = np.minimum(lower, -view.worst_around(np.where(is_whole, -least, -1), base))
        upper = np.maximum(upper, view.worst_around(most * is_whole, base))
    fields = Field(view, view.centred(best, base)), [Field(view, -lower)], [Field(view, upper)]
    allowed = np.array([lower, upper]).reshape(2, -1)[:, view.bin]
    slabs = list(_slabs(z, events, allowed[1], views[-1].normal))
    rate = Rate(*fields, is_even and not slabs, view.lengths(z, base))
    rate.above.extend(slabs)
    if normal.any():  # a band that is about as thin as the windows fills none of them
        along = next(
            each for each in views[::-1] if each.normal is not None or each.coordinates == (normal.argmax(),)
        )
        _, first, last = stretch_of(along.bin, events)
        own = (first <= along.bin) & (along.bin < last)
        is_inner = min(first, along.shape[0] - last) > (last - first) / 2  # or the rate may just rise
        if is_inner and own.mean() < 2 * view.share(base):
            is_near = np.abs(np.arange(*along.shape) - (first + last - 1) / 2) < 0.6 * (last - first)
            lower, upper = wilson(events[own].sum(), own.sum(), sigmas)
            rate.below.append(Field(along, np.where(is_near, -lower, -1)))
            rate.above.append(Field(along, upper * is_near))
    for other in () if is_even else views:
        expected = other.binned(allowed)
        for side in other.sides:
            count, seen = other.window_sums(counted[other], side)
            least, most = other.window_sums(expected, side) / count.clip(1)
            if (odd := surprise(count, seen, least, most, len(z)) < TUNING.check_level / len(views)).any():
                lower, upper = wilson(seen, count, sigmas)
                rate.below.append(Field(other, other.worst_around(np.where(odd, -lower, -1), side)))
                rate.above.append(Field(other, other.worst_around(np.where(odd, upper, 0), side)))
    return rate


def may_depend(z: Floats, events: Bools, coordinates: Ints) -> bool:
    """Whether their rate may change along those. A few events cannot show that it does not."""
    if not len(coordinates) or events.sum() < TUNING.fewest_visible:
        return False
    normal, alone = direction_of(z, events), direction_of(z[:, coordinates], events)
    is_open = events.sum() < TUNING.window_events and not normal.any()
    return bool(is_open or normal[coordinates].any() or alone.any())


def _slabs(z: Floats, events: Bools, allowed: Floats, normal: Floats | None) -> Iterator[Field]:
    """Along each coordinate, 1 where a few samples side by side hold far more events than is `allowed`. Such
    a place may be thinner than any bin. The last coordinate runs along the `normal`, if there is one."""
    size = TUNING.windows[0]
    for index, column in enumerate(z.T if len(z) > size else ()):
        order = np.argsort(column)
        seen, rate = (np.convolve(each[order], np.ones(size), "valid") for each in (events, allowed / size))
        first = np.flatnonzero(seen >= TUNING.fewest_visible)
        first = first[bdtrc(seen[first] - 1, size, rate[first].clip(max=1)) < TUNING.check_level / z.size]
        # Samples with equal values are in no order, and fill bins of their own.
        first = first[column[order[first]] < column[order[first + size - 1]]]
        if len(first):
            lo, hi = (column[order[at.clip(0, len(z) - 1)]] for at in (first - 1, first + size))
            edges = np.union1d(lo, hi)
            begun, ended = (np.searchsorted(end, edges, "right") for end in (lo, hi))
            view = View(
                (index,), (edges,), edges.searchsorted(column), normal if index == len(z.T) - 1 else None
            )
            yield Field(view, np.r_[0, begun > ended] * 1.0)


def surprise(
    count: Floats, seen: Floats, least: Floats | float, most: Floats | float, samples: int
) -> Floats:
    """The chance of so many or so few at those rates, times what the window's size is charged."""
    least, most = (np.broadcast_to(each, count.shape).clip(0, 1) for each in (least, most))
    found, odd = np.full(count.shape, np.inf), (seen > count * most) | (seen + 2 < count * least)
    count, seen = (np.rint(each[odd]).astype(int) for each in (count, seen))
    chance = np.minimum(bdtrc(seen - 1, count, most[odd]), bdtr(seen, count, least[odd]))
    found[odd] = chance / (count.clip(1) / samples) ** TUNING.check_power
    return found
