"""Optimistic value iteration (Hartmanns and Kaminski, 2020), one component at a time.

`low` rises from 0, and holds at every moment. Once it has nearly settled, `high` is guessed just above it,
and holds as soon as a sweep raises it nowhere.
"""

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.unbounded.equations import Enclosure, Equations
from npe2storm.engines.native.unbounded.sweeps import Layout, sweep
from npe2storm.runtime.compiled import compiled

_LOW, _HIGH = np.False_, np.True_  # numba would compile the sweeps again for each of Python's
_FINEST = 1e-14  # a share that sweeps can still resolve
_NEGLIGIBLE = 1e-10  # a width that rounding alone may leave
_WINDOW = 8  # sweeps whose gains are compared with those before
_LEAPS = 0.9, 0.5  # shares of the gains that seem to be left, tried in turn
_FORECAST = 256  # sweeps between forecasts of how many more it will take


@compiled
def solve_stages(
    starts: Ints, cyclic: Bools, shares: Floats, most: Ints,
    equations: Equations, enclosure: Enclosure, layout: Layout, is_open: Bools,
) -> tuple[int, int]:  # fmt: skip
    """How many of these stages it solved before one took too long, and the most sweeps that any took."""
    longest = 1
    for stage in range(len(cyclic)):
        begin, end = starts[stage], starts[stage + 1]
        if cyclic[stage]:
            solved, taken = iterate(
                begin, end, shares[stage], most[stage], True, equations, enclosure, layout, is_open
            )
            longest = max(longest, taken)
            if not solved:
                return stage, longest
        else:
            for is_high in (_LOW, _HIGH):
                sweep(begin, end, equations, enclosure, layout, is_high)
            is_open[layout.order[begin:end]] = False
    return len(cyclic), longest


@compiled
def iterate(
    begin: int, end: int, share: float, most: int, forecasts: bool,
    equations: Equations, enclosure: Enclosure, layout: Layout, is_open: Bools,
) -> tuple[bool, int]:  # fmt: skip
    """Encloses these positions, within that `share` of their values beyond their exits' own widths, in about
    `most` sweeps. Whether it did, and the sweeps taken."""
    (low, high, rows), states = enclosure, layout.order[begin:end]
    gap, relative_gap = exit_widths(states, equations, enclosure, is_open)
    share = wanted = max(share, _FINEST)
    taken, rise, earlier, pace = 0, 1.0, np.inf, 0.0
    seen, gained = low[states], np.zeros(len(states))
    while taken < most and rise > 0:
        previous, rise, taken = rise, sweep(begin, end, equations, enclosure, layout, _LOW), taken + 1
        # What a geometric series would still add, at the present rate or at that of the last leap.
        if rise * rise > wanted * (previous - rise) or rise * pace > wanted:
            if forecasts and taken % _FORECAST == 0:
                if rise * (rise / earlier) ** ((most - taken) / _FORECAST) > wanted:
                    break
                earlier = rise
            if taken % _WINDOW == 0:
                before, gained = gained, low[states] - seen
                rate = _leap(begin, end, before, gained, equations, enclosure, layout)
                if rate > 0:
                    gained, pace = np.zeros(len(states)), _WINDOW / (1 - rate)
                seen = low[states]
            continue
        old_high, old_rows, values = high[states], rows[states], low[states]
        guess = values * (1 + 2 * share) + np.minimum(gap, relative_gap * values)
        high[states], is_proof = np.minimum(guess, old_high), False
        for _ in range(taken + 50):
            is_proof, taken = sweep(begin, end, equations, enclosure, layout, _HIGH) == 0, taken + 1
            if is_proof:
                break
        allowed = share * values if rise > 0 else _NEGLIGIBLE * np.maximum(values, 1)
        if is_proof and (high[states] <= guess + allowed).all():
            is_open[states] = False
            return True, taken
        high[states], rows[states], wanted = old_high, old_rows, wanted / 100
    return False, taken


@compiled
def _leap(
    begin: int, end: int, before: Floats, gained: Floats,
    equations: Equations, enclosure: Enclosure, layout: Layout,
) -> float:  # fmt: skip
    """Where a component mixes fast but leaks slowly, all gains shrink at nearly one rate, and most of their
    series can be added at once. The result holds if a sweep then raises every state that leapt. Returns
    that rate, or 0 if there was no leap."""
    (low, _, rows), states, rate = enclosure, layout.order[begin:end], 1.0
    for i, state in enumerate(states):
        if gained[i] > _FINEST * low[state]:
            rate = min(rate, gained[i] / before[i])
    if not 0.5 < rate < 1:  # or it would gain no more than the next window does
        return 0.0
    old_low, old_rows, ahead = low[states], rows[states], low[states]
    for share in _LEAPS:
        for i, state in enumerate(states):
            left = gained[i] * rate / (1 - rate) if gained[i] > _FINEST * low[state] else 0.0
            low[state] = ahead[i] = low[state] + share * left
        sweep(begin, end, equations, enclosure, layout, _LOW)
        holds = True
        for i, state in enumerate(states):
            holds &= low[state] > ahead[i] or ahead[i] == old_low[i]
        if holds:
            return rate
        for i, state in enumerate(states):
            low[state], rows[state] = old_low[i], old_rows[i]
    return 0.0


@compiled(_nrt=False)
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
