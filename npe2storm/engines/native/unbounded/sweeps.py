"""Gauss-Seidel sweeps that round outwards, so that what they reach is a proof."""

from typing import NamedTuple

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.engines.native.bellman import ANY_ORDER, fill_to_pivot
from npe2storm.engines.native.unbounded.equations import UNBOUNDED, Enclosure, Equations
from npe2storm.imdp import spans
from npe2storm.runtime.compiled import compiled, compiled_for

_ULP = 2.3e-16
_TINY = 1e-290  # covers underflow, and keeps a total of 0 from passing for a strict gain
_LONG_ROW = 8  # transitions, whose bounds fill a line of the cache wherever they lie
_ENDS_ROW, _ENDS_STATE = 1, 2


class Points(NamedTuple):
    """The undecided states in the order of solving, and their rows. Those are copied in that order, which
    makes a sweep five times as fast, and scaled so that a self-loop is solved outright."""

    order: Ints
    starts: Ints  # [position]: its first row, and its first transition
    origin: Ints  # per row: its number in the model
    earned: Floats
    target: Ints
    weight: Floats
    ends: Ints  # per transition: what it is the last of


class Intervals(NamedTuple):
    """Likewise, but long rows stay where they are."""

    order: Ints
    starts: Ints  # [position]: the first of its rows, and their end
    origin: Ints
    earned: Floats
    target: Ints
    upper: Floats
    row_start: Ints
    lower: Floats
    pivots: Ints
    scratch: Floats  # three times the longest row


Layout = Points | Intervals


def lay_out(order: Ints, equations: Equations) -> Layout:
    state_start, row_start, target, lower, upper, earned = equations[:6]
    lengths, counts = np.diff(row_start), np.diff(state_start)[order]
    is_copied = not equations.has_intervals or lengths.mean() < _LONG_ROW
    rows = spans(state_start, order) if is_copied else np.arange(len(lengths))
    first, origin = np.r_[0, counts.cumsum()], rows.astype(np.int32)
    if is_copied:
        row_start = np.r_[0, lengths[rows].cumsum()]
    if not equations.has_intervals:
        size = row_start[-1]
        layout = Points(
            order, np.c_[first, row_start[first]], origin, np.zeros(len(rows)),
            np.empty(size, np.uint32), np.empty(size), np.zeros(size, np.uint8),
        )  # fmt: skip
        _copy(order, equations, layout)
        return layout
    if is_copied:
        kept, earned = spans(equations.row_start, rows), earned[rows] if len(earned) else earned
        target, lower, upper = target[kept], lower[kept], upper[kept]
    first = first[:-1] if is_copied else state_start[order]
    return Intervals(
        order, np.c_[first, first + counts], origin, earned, target.view(np.uint32), upper,
        row_start, lower, np.zeros(len(rows), np.int32), np.empty((3, lengths.max())),
    )  # fmt: skip


@compiled(_nrt=False)
def _copy(copied: Ints, equations: Equations, layout: Points) -> None:
    state_start, row_start, target, _, upper, earned = equations[:6]
    (scaled, successor, weight, ends), r, j = layout[3:7], 0, 0
    for state in copied:
        for row in range(state_start[state], state_start[state + 1]):
            leaving = 0.0
            for k in range(row_start[row], row_start[row + 1]):
                leaving += upper[k] * (target[k] != state)
            for k in range(row_start[row], row_start[row + 1]):
                successor[j], weight[j] = (
                    target[k],
                    upper[k] / leaving if target[k] != state and leaving else 0.0,
                )
                j += 1
            if len(earned):
                scaled[r] = min(earned[row] / leaving, UNBOUNDED) if leaving else UNBOUNDED
            ends[j - 1], r = _ENDS_ROW, r + 1
        ends[j - 1] = _ENDS_STATE


def sweep(
    begin: int, end: int, equations: Equations, enclosure: Enclosure, layout: Layout, is_high: np.bool_
) -> float:
    """Updates one bound of these positions in place, and returns the largest share by which it rose. `low`
    only rises. The policy's row is noted with the bound that it must keep to."""
    raise TypeError("only compiled code can call it")


# Counting references to so many arrays would cost more than a small component's whole sweep.
@compiled_for(sweep, Points, _nrt=False, fastmath={"contract"})
def _sweep_points(
    begin: int, end: int, equations: Equations, enclosure: Enclosure, layout: Points, is_high: bool
) -> float:
    order, starts, origin, earned, target, weight, ends = layout
    x, rows, keeps_rows, outwards, sign = _side(begin, equations, enclosure, layout, is_high)
    # A chance is at most its successors' largest, which lets the upper bound be level on a cycle.
    lowest_top = 0.0 if is_high and not len(equations.earned) else UNBOUNDED
    position, row, one = np.uint64(begin), np.uint64(starts[begin, 0]), np.uint64(1)
    total, top, error, best, best_row, rise = 0.0, lowest_top, 4 * _ULP, -np.inf, row, 0.0
    for k in range(np.uint64(starts[begin, 1]), np.uint64(starts[end, 1])):
        total, top, error = total + weight[k] * x[target[k]], max(top, x[target[k]]), error + _ULP
        if not ends[k]:
            continue
        score = sign * min((total + earned[row]) * (1 + outwards * error) + outwards * _TINY, top)
        best_row, best = row if score > best else best_row, max(best, score)
        total, top, error, row = 0.0, lowest_top, 4 * _ULP, row + one
        if ends[k] == _ENDS_STATE:
            state, value, best, position = np.uint32(order[position]), sign * best, -np.inf, position + one
            if value - x[state] > rise * abs(value):
                rise = (value - x[state]) / value
            if is_high or value > x[state]:
                x[state] = value
                if keeps_rows:
                    rows[state] = origin[best_row]
    return rise


@compiled_for(sweep, Intervals, _nrt=False, fastmath=ANY_ORDER)
def _sweep_intervals(
    begin: int, end: int, equations: Equations, enclosure: Enclosure, layout: Intervals, is_high: bool
) -> float:
    order, starts, origin, earned, target, upper, row_start, lower, pivots, scratch = layout
    x, rows, keeps_rows, outwards, sign = _side(begin, equations, enclosure, layout, is_high)
    near, kept, kept_gap = scratch[0], scratch[1], scratch[2]
    is_total, aim, rise = len(earned) > 0, 1.0 if equations.maximise_intervals else -1.0, 0.0
    one = np.uint64(1)
    for position in range(np.uint64(begin), np.uint64(end)):
        state, best, best_row = np.uint32(order[position]), -np.inf, np.uint64(0)
        for row in range(np.uint64(starts[position, 0]), np.uint64(starts[position, 1])):
            first, length = np.uint64(row_start[row]), np.uint64(row_start[row + one] - row_start[row])
            gain = earned[row] if is_total else 0.0
            if length == 1 and target[first] == state:
                value = UNBOUNDED * is_total
            elif length == 1:
                top = x[np.uint32(target[first])]
                value = (gain / upper[first] + top) * (1 + outwards * 4 * _ULP) + outwards * _TINY
                value = min(value, UNBOUNDED if is_total else top)
            else:
                if length == 2:  # the commonest row of a protocol, which needs no search for its pivot
                    a, b = aim * x[np.uint32(target[first])], aim * x[np.uint32(target[first + one])]
                    better, worse = first + np.uint64(b > a), first + np.uint64(b <= a)
                    a, b, top = max(a, b), min(a, b), max(abs(a), abs(b))
                    is_full = upper[better] + lower[worse] <= 1
                    p, open_edge = (upper[better], worse) if is_full else (lower[better], better)
                    total, mass = p * a + lower[worse] * b, p + lower[worse]
                    level, pivot = upper[open_edge] - lower[open_edge], b if is_full else a
                else:
                    top = 0.0
                    for j in range(length):
                        near[j] = aim * x[np.uint32(target[first + j])]
                        top = max(top, abs(near[j]))
                    total, mass, level, pivot = fill_to_pivot(
                        row, first, length, lower, upper, pivots, near, kept, kept_gap
                    )
                rest = min(max(1 - mass, 0.0), level)
                value = min(
                    (gain + aim * (total + rest * pivot)) / (mass + rest),
                    UNBOUNDED,
                )
                error = 2 * _ULP * (length + 4) * max(top, value)  # what is left for the pivot is inexact
                value = min(value + outwards * (error + _TINY), UNBOUNDED if is_total else top)
            if sign * value > best:
                best, best_row = sign * value, np.uint64(row)
        value = sign * best
        if value - x[state] > rise * abs(value):
            rise = (value - x[state]) / value
        if is_high or value > x[state]:
            x[state] = value
            if keeps_rows:
                rows[state] = origin[best_row]
    return rise


@compiled(inner=True, _nrt=False, forceinline=True)
def _side(begin: int, equations: Equations, enclosure: Enclosure, layout: Layout, is_high: bool) -> tuple:
    """The bound, the rows and whether it sets them, and the signs of rounding and of the policy's aim."""
    low, high, rows = enclosure
    # Under a total's `low`, a minimiser's rows prove nothing, but show strategy iteration where to start.
    keeps_rows = is_high != equations.maximise_policy or (
        not is_high and high[layout.order[begin]] >= UNBOUNDED
    )
    return (
        high if is_high else low,
        rows,
        keeps_rows,
        1.0 if is_high else -1.0,
        1.0 if equations.maximise_policy else -1.0,
    )
