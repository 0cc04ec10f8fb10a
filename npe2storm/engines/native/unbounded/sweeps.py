"""Gauss-Seidel sweeps that round outwards, so that what they reach is a proof.

`low` rises from 0, and holds at every moment. Once it has nearly settled, `high` is guessed just above it,
and holds as soon as a sweep raises it nowhere (optimistic value iteration: Hartmanns and Kaminski, 2020).
"""

from typing import NamedTuple

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.bellman import fill_to_pivot, vectorised
from npe2storm.engines.native.unbounded.equations import UNBOUNDED, Enclosure, Equations
from npe2storm.runtime.compiled import compiled

_ULP = 2.3e-16
_TINY = 1e-290  # covers underflow, and keeps a total of 0 from passing for a strict gain
_FINEST = 1e-14  # a share that sweeps can still resolve
_NEGLIGIBLE = 1e-10  # a width that rounding alone may leave


class Workspace(NamedTuple):
    pivots: Ints  # per row
    near: Floats  # these three are as long as the longest row
    kept: Floats
    kept_gap: Floats
    is_open: Bools  # per state: whether it is yet to be solved


@vectorised
def sweep(states: Ints, equations: Equations, enclosure: Enclosure, space: Workspace, is_high: bool) -> float:
    """Updates one of the bounds in place, and returns the largest share by which it rose."""
    state_start, row_start, target, lower, upper, earned, has_intervals, maximise, maximise_intervals = (
        equations
    )
    pivots, near, kept, kept_gap, _ = space
    x, rows, is_total = enclosure.high if is_high else enclosure.low, enclosure.rows, len(earned) > 0
    outwards, policy_sign = 1.0 if is_high else -1.0, 1.0 if maximise else -1.0
    sign, rise = 1.0 if maximise_intervals else -1.0, 0.0
    for i in range(len(states)):
        state = np.uint32(states[i])
        best, best_row = -np.inf, np.uint64(0)
        for row in range(np.uint64(state_start[state]), np.uint64(state_start[state + np.uint32(1)])):
            begin = np.uint64(row_start[row])
            length = np.uint64(row_start[row + np.uint64(1)]) - begin
            total, mass, top = earned[row] if is_total else 0.0, 0.0, 0.0
            if total == np.inf:
                continue
            if has_intervals and length > 1:
                for j in range(length):
                    near[j] = sign * x[np.uint32(target[begin + j])]
                    top = max(top, abs(near[j]))
                signed, mass, level, pivot = fill_to_pivot(
                    row, begin, length, lower, upper, pivots, near, kept, kept_gap
                )
                rest = min(max(1 - mass, 0.0), level)
                value = (total + sign * (signed + rest * pivot)) / (mass + rest)
                error = 2 * _ULP * (length + 4) * max(top, value)  # what is left for the pivot is inexact
            else:  # a self-loop only repeats the row, so it is left out
                for k in range(begin, begin + length):
                    successor = np.uint32(target[k])
                    if successor != state:
                        total, mass, top = (
                            total + upper[k] * x[successor],
                            mass + upper[k],
                            max(top, x[successor]),
                        )
                value = total / mass if mass > 0 else UNBOUNDED * is_total
                error = _ULP * (length + 4) * value
            # A chance is at most its successors' largest, which lets the bound be level on a cycle.
            value = min(value + outwards * (error + _TINY), UNBOUNDED if is_total else top)
            if policy_sign * value > best:
                best, best_row = policy_sign * value, np.uint64(row)
        value = policy_sign * best
        if value - x[state] > rise * value and value > x[state]:
            rise = (value - x[state]) / value
        if is_high or value > x[state]:
            x[state] = value
            # A minimiser's row proves nothing yet, but shows strategy iteration where to start.
            if is_high != maximise or (not is_high and enclosure.high[state] >= UNBOUNDED):
                rows[state] = best_row
    return rise


@compiled
def iterate(
    states: Ints, equations: Equations, enclosure: Enclosure, space: Workspace, share: float, most: int
) -> tuple[bool, int]:
    """Encloses a component, within that `share` of its values beyond its exits' own widths, in about
    `most` sweeps. Whether it did, and the sweeps taken."""
    low, high, rows = enclosure
    gap, relative_gap = exit_widths(states, equations, enclosure, space.is_open)
    share = wanted = max(share, _FINEST)
    taken, rise = 0, 1.0
    while taken < most and rise > 0:
        previous, rise, taken = rise, sweep(states, equations, enclosure, space, False), taken + 1
        if rise * rise > wanted * (previous - rise):  # what a geometric series would still add
            continue
        old_high, old_rows, values = high[states], rows[states], low[states]
        guess = values * (1 + 2 * share) + np.minimum(gap, relative_gap * values)
        high[states], is_proof = np.minimum(guess, old_high), False
        for _ in range(taken + 50):
            is_proof, taken = sweep(states, equations, enclosure, space, True) == 0, taken + 1
            if is_proof:
                break
        allowed = share * values if rise > 0 else _NEGLIGIBLE * np.maximum(values, 1)
        if is_proof and (high[states] <= guess + allowed).all():
            space.is_open[states] = False
            return True, taken
        high[states], rows[states], wanted = old_high, old_rows, wanted / 100
    return False, taken


@compiled
def exit_widths(
    states: Ints, equations: Equations, enclosure: Enclosure, is_open: Bools
) -> tuple[float, float]:
    """The widest enclosure among their solved successors, as it is and as a share. Either bounds how much
    of a width these states inherit."""
    (state_start, row_start, target), (low, high, _) = equations[:3], enclosure
    gap = relative_gap = 0.0
    for state in states:
        for k in range(row_start[state_start[state]], row_start[state_start[state + 1]]):
            t = target[k]
            if not is_open[t] and high[t] > low[t]:
                gap = max(gap, high[t] - low[t])
                relative_gap = max(relative_gap, min((high[t] - low[t]) / low[t], 1e100))
    return gap, relative_gap


@compiled
def solve_stages(
    order: Ints, starts: Ints, cyclic: Bools, shares: Floats, most: Ints,
    equations: Equations, enclosure: Enclosure, space: Workspace,
) -> tuple[int, int]:  # fmt: skip
    """How many of these stages it solved before one took too long, and the most sweeps that any took."""
    longest = 1
    for stage in range(len(cyclic)):
        states = order[starts[stage] : starts[stage + 1]]
        if cyclic[stage]:
            solved, taken = iterate(states, equations, enclosure, space, shares[stage], most[stage])
            longest = max(longest, taken)
            if not solved:
                return stage, longest
        else:
            for is_high in (False, True):
                sweep(states, equations, enclosure, space, is_high)
            space.is_open[states] = False
    return len(cyclic), longest
