"""What is left of an unbounded task after graph analysis, and the bounds found so far.

    x(s) = best over rows r of s, best over distributions p of r:  earned(r) + sum of p(t) x(t)

One side must end the run: the maximiser of a chance, or the minimiser of a total. Its bound needs every
step to gain strictly, so that no loop can satisfy it. The other side's bound allows ties.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.graph import Graph
from npe2storm.imdp import IntervalMDP, spans

UNBOUNDED = 1e200  # stands for a total without a known bound, since 0 times infinity is no number


class Equations(NamedTuple):
    """The arrays are as in the model. This is a tuple so that compiled loops can take it."""

    state_start: Ints
    row_start: Ints
    target: Ints
    lower: Floats
    upper: Floats
    earned: Floats  # per row, and infinite where it must not be taken; empty for a chance
    has_intervals: bool
    maximise_policy: bool
    maximise_intervals: bool


class Enclosure(NamedTuple):
    """Per state: the bounds, and the row of a policy that keeps to the bound on its own side."""

    low: Floats
    high: Floats
    rows: Ints


@dataclass(frozen=True, eq=False)
class Game:
    """Some of the states as a model of their own, whose other states are the exits, already solved.
    Totals are negated here, so that it is always the maximiser who must end the run."""

    model: IntervalMDP
    zero: float
    states: Ints  # their numbers in the whole model
    rows: Ints
    undecided: Bools
    gains: Floats  # per row
    low: Floats
    high: Floats
    is_total: bool
    maximise_policy: bool
    maximise_intervals: bool
    start: Ints  # a row per state with which a maximising policy makes progress
    arrival: Ints  # intervals that favour early states make progress


def game_on(inner: Ints, equations: Equations, enclosure: Enclosure, zero: float) -> Game:
    """Every successor of the `inner` states is one of them, or solved."""
    is_total, n = bool(len(equations.earned)), len(enclosure.low)
    is_inner = np.bincount(inner, minlength=n) > 0
    rows = spans(equations.state_start, np.sort(inner))
    rows = rows[np.isfinite(equations.earned[rows])] if is_total else rows
    is_kept = is_inner.copy()
    is_kept[equations.target[spans(equations.row_start, rows)]] = True
    states = np.flatnonzero(is_kept)
    undecided = is_inner[states]
    rows = np.sort(np.r_[rows, equations.state_start[states[~undecided]]])
    model = _submodel(equations, states, rows, undecided)

    low, high = enclosure.low[states], enclosure.high[states]
    aims = equations.maximise_policy != is_total, equations.maximise_intervals != is_total
    graph, every_row = Graph(model, zero), np.ones(len(rows), bool)
    ends = ~undecided & (is_total | (high > 0))
    # Rows that merely make progress can take too long for floats, so those that look best come first.
    look_best = np.isin(rows, enclosure.rows[inner]) if aims[0] else every_row
    near = graph.attractor(ends, undecided, look_best, *aims)
    far = graph.attractor(near.states, undecided, every_row, *aims)
    return Game(
        model, zero, states, rows, undecided,
        -equations.earned[rows] if is_total else np.zeros(len(rows)),
        *((-high, -low) if is_total else (low, high)), is_total, *aims,
        np.where(near.states, near.via, far.via),
        np.where(near.states, near.arrival, far.arrival + len(states)),
    )  # fmt: skip


def _submodel(equations: Equations, states: Ints, rows: Ints, undecided: Bools) -> IntervalMDP:
    """An exit has one row, which becomes a loop."""
    state_start = np.r_[np.searchsorted(rows, equations.state_start[states]), len(rows)]
    is_loop = np.repeat(~undecided, np.diff(state_start))
    lengths = np.where(is_loop, 1, np.diff(equations.row_start)[rows])
    row_start, taken = np.r_[0, np.cumsum(lengths)], spans(equations.row_start, rows, lengths)
    number = np.zeros(len(equations.state_start), np.int32)
    number[states] = np.arange(len(states))
    target, lower, upper = number[equations.target[taken]], equations.lower[taken], equations.upper[taken]
    loops = row_start[:-1][is_loop]
    target[loops], lower[loops], upper[loops] = np.flatnonzero(~undecided), 1, 1
    return IntervalMDP(
        state_start, row_start, target, lower, upper, {}, np.zeros(1, int), ("",), np.zeros(len(rows), int)
    )


def tighten(enclosure: Enclosure, game: Game, values: Floats, rows: Ints, from_above: bool) -> None:
    """Takes over a bound on the game's values wherever it is better. It may be rounded to the nearest."""
    values = np.nextafter(values, np.inf if from_above else -np.inf)
    is_high = from_above != game.is_total
    bound, values = enclosure.high if is_high else enclosure.low, -values if game.is_total else values
    better = game.undecided & (values < bound[game.states] if is_high else values > bound[game.states])
    bound[game.states[better]] = values[better]
    if from_above != game.maximise_policy:
        enclosure.rows[game.states[better]] = game.rows[rows[better]]
