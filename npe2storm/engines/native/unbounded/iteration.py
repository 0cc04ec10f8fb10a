"""Optimistic value iteration (Hartmanns and Kaminski, 2020), one component at a time.

`low` rises from 0, and holds at every moment. Once it has nearly settled, `high` is guessed just above it,
and holds as soon as a sweep raises it nowhere.
"""

from typing import NamedTuple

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


class Notes(NamedTuple):
    """What `iterate` keeps of each state of a component, by position."""

    low: Floats  # at the start of the window
    gained: Floats  # in the last window
    tried: Floats  # a leap of `low`, or a guess of `high`
    old: Floats  # the bound before that
    old_rows: Ints


@compiled(_nrt=False)
def solve_stages(
    starts: Ints, cyclic: Bools, shares: Floats, most: Ints, forecasts: bool,
    equations: Equations, enclosure: Enclosure, layout: Layout, notes: Notes, is_open: Bools,
) -> tuple[int, int]:  # fmt: skip
    """How many of these stages it solved before one took too long, and the most sweeps that any took.
    Another thread stops it by setting `most` to 0."""
    longest = 1
    for stage in range(len(cyclic)):
        begin, end = starts[stage], starts[stage + 1]
        if cyclic[stage]:
            solved, taken = iterate(
                begin,
                end,
                shares[stage],
                most[stage:],
                forecasts,
                equations,
                enclosure,
                layout,
                notes,
                is_open,
            )
            longest = max(longest, taken)
            if not solved:
                return stage, longest
        else:
            for is_high in (_LOW, _HIGH):
                sweep(begin, end, equations, enclosure, layout, is_high)
        for position in range(begin, end):
            is_open[layout.order[position]] = False
    return len(cyclic), longest


@compiled(inline="always")  # each level of calls would optimise the sweep anew
def iterate(
    begin: int, end: int, share: float, most: Ints, forecasts: bool,
    equations: Equations, enclosure: Enclosure, layout: Layout, notes: Notes, is_open: Bools,
) -> tuple[bool, int]:  # fmt: skip
    """Encloses these positions, within that `share` of their values beyond their exits' own widths, in about
    `most[0]` sweeps. Whether it did, and the sweeps taken."""
    (low, high, rows), states = enclosure, layout.order[begin:end]
    gap, relative_gap = exit_widths(
        states, equations.state_start, equations.row_start, equations.target, low, high, is_open
    )
    share = wanted = max(share, _FINEST)
    taken, rise, earlier, pace = 0, 1.0, np.inf, 0.0
    _open_window(states, low, notes)
    while taken < most[0] and rise > 0:
        previous, rise, taken = rise, sweep(begin, end, equations, enclosure, layout, _LOW), taken + 1
        # What a geometric series would still add, at the present rate or at that of the last leap.
        if rise * rise > wanted * (previous - rise) or rise * pace > wanted:
            if forecasts and taken % _FORECAST == 0:
                if rise * (rise / earlier) ** ((most[0] - taken) / _FORECAST) > wanted:
                    break
                earlier = rise
            # Where a component mixes fast but leaks slowly, all gains shrink at nearly one rate, and most of
            # their series can be added at once. That holds if a sweep then raises every state that leapt.
            rate = _close_window(states, low, notes) if taken % _WINDOW == 0 else 0.0
            for leap in _LEAPS:
                if 0.5 < rate < 1:  # or it would gain no more than the next window does
                    _leap(states, leap * rate / (1 - rate), low, rows, notes)
                    sweep(begin, end, equations, enclosure, layout, _LOW)
                    if _keep_leap(states, low, rows, notes):
                        _open_window(states, low, notes)
                        pace, rate = _WINDOW / (1 - rate), 0.0
            continue
        _guess(states, share, gap, relative_gap, low, high, rows, notes)
        is_proof = False
        for _ in range(taken + 50):
            is_proof, taken = sweep(begin, end, equations, enclosure, layout, _HIGH) == 0, taken + 1
            if is_proof or not most[0]:
                break
        if _keep_guess(states, is_proof, share if rise > 0 else 0.0, low, high, rows, notes):
            return True, taken
        wanted /= 100
    return False, taken


@compiled(inner=True, _nrt=False)
def _open_window(states: Ints, low: Floats, notes: Notes) -> None:
    for i in range(len(states)):
        notes.low[i], notes.gained[i] = low[states[i]], 0.0


@compiled(inner=True, _nrt=False)
def _close_window(states: Ints, low: Floats, notes: Notes) -> float:
    """The least ratio of a state's gain in this window to that in the one before."""
    rate = 1.0
    for i in range(len(states)):
        gain = low[states[i]] - notes.low[i]
        if gain > _FINEST * low[states[i]]:
            rate = min(rate, gain / notes.gained[i])
        notes.low[i], notes.gained[i] = low[states[i]], gain
    return rate


@compiled(inner=True, _nrt=False)
def _leap(states: Ints, windows: float, low: Floats, rows: Ints, notes: Notes) -> None:
    for i in range(len(states)):
        state, gain = states[i], notes.gained[i]
        notes.old[i], notes.old_rows[i] = low[state], rows[state]
        low[state] = notes.tried[i] = low[state] + (windows * gain if gain > _FINEST * low[state] else 0.0)


@compiled(inner=True, _nrt=False)
def _keep_leap(states: Ints, low: Floats, rows: Ints, notes: Notes) -> bool:
    holds = True
    for i in range(len(states)):
        holds &= low[states[i]] > notes.tried[i] or notes.tried[i] == notes.old[i]
    return _keep_if(holds, states, low, rows, notes)


@compiled(inner=True, _nrt=False)
def _guess(
    states: Ints,
    share: float,
    gap: float,
    relative_gap: float,
    low: Floats,
    high: Floats,
    rows: Ints,
    notes: Notes,
) -> None:
    for i in range(len(states)):
        state = states[i]
        notes.old[i], notes.old_rows[i] = high[state], rows[state]
        notes.tried[i] = low[state] * (1 + 2 * share) + min(gap, relative_gap * low[state])
        high[state] = min(notes.tried[i], high[state])


@compiled(inner=True, _nrt=False)
def _keep_guess(
    states: Ints, holds: bool, share: float, low: Floats, high: Floats, rows: Ints, notes: Notes
) -> bool:
    """If it has risen by no more than that `share`, or with 0 by no more than rounding explains."""
    for i in range(len(states)):
        value = low[states[i]]
        holds &= high[states[i]] <= notes.tried[i] + (
            share * value if share else _NEGLIGIBLE * max(value, 1.0)
        )
    return _keep_if(holds, states, high, rows, notes)


@compiled(inner=True, _nrt=False)
def _keep_if(holds: bool, states: Ints, bound: Floats, rows: Ints, notes: Notes) -> bool:
    for i in range(0 if holds else len(states)):
        bound[states[i]], rows[states[i]] = notes.old[i], notes.old_rows[i]
    return holds


@compiled(_nrt=False)
def exit_widths(
    states: Ints, state_start: Ints, row_start: Ints, target: Ints, low: Floats, high: Floats, is_open: Bools
) -> tuple[float, float]:
    """The widest enclosure among their solved successors, as it is and as a share. Either bounds how much
    of a width these states inherit."""
    gap = relative_gap = 0.0
    for state in states:
        for k in range(row_start[state_start[state]], row_start[state_start[state + 1]]):
            t = target[k]
            if not is_open[t] and high[t] > low[t]:
                gap = max(gap, high[t] - low[t])
                relative_gap = max(relative_gap, min((high[t] - low[t]) / low[t], 1e100))
    return gap, relative_gap
