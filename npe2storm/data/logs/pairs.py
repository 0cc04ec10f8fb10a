"""From rows to transitions: which row follows which, and the pairs that they make."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.history import History
from npe2storm.data.logs.actions import index_of_inputs
from npe2storm.data.logs.clock import Clock, in_time_order
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.space.axis import ROUNDING
from npe2storm.space.grid import Grid


@dataclass(frozen=True, eq=False)
class OrderedRows:
    """All rows of one table, run by run in time order, with NaN where there is no reading."""

    state: Floats
    following: Floats | None  # the `_next` columns
    # The inputs where the actions are pooled, and otherwise the action's index; then any disturbances.
    choice: Floats
    joined: Bools  # whether row i + 1 comes one tick after row i
    origin: Ints  # each row's position in the table
    times: Floats | None = None  # seconds since 1970 or since midnight if `calendar`, or else as written
    untimed: int = 0  # rows left out for want of a time or an episode
    tick: float = np.nan
    calendar: bool = False

    def reordered(self, order: Ints, joined: Bools) -> "OrderedRows":
        following = None if self.following is None else self.following[order]
        return OrderedRows(self.state[order], following, self.choice[order], joined, self.origin[order])

    def series(self, variable: int) -> tuple[Floats, Bools]:
        """Its values, and whether each leads to the next."""
        if self.following is None:
            return self.state[:, variable], self.joined
        values = np.c_[self.state[:, variable], self.following[:, variable]].ravel()
        return values, np.tile([True, False], len(self.state))[:-1]

    @property
    def stretch(self) -> Ints:
        """The number of each row's unbroken stretch. A missing reading does not break it."""
        return np.r_[0, np.cumsum(~self.joined)][: len(self.state)]


@dataclass(frozen=True, eq=False)
class Pairs:
    x: Floats
    y: Floats
    choice: Floats
    continues: Bools  # whether the pair starts where the one before it ended
    switched: int = 0  # steps within which the choice changed
    between: Floats | None = None  # as in Transitions
    history: History | None = None  # of consecutive rows


def by_time(rows: OrderedRows, clock: Clock, episode: Floats, source: str) -> OrderedRows:
    """`episode` numbers each row's episode, and is NaN where the cell is empty."""
    times = np.where(np.isnan(episode), np.nan, clock.times)
    order, joined, tick = in_time_order(times, np.nan_to_num(episode).astype(int), source)
    untimed = len(times) - len(order)
    rows = rows.reordered(order, joined)
    return replace(rows, times=times[order], untimed=untimed, tick=tick, calendar=clock.calendar)


def by_episode(rows: OrderedRows, episode: Floats) -> OrderedRows:
    """Without times, a number that returns starts a new episode, unless the episodes take turns."""
    interleaved = np.count_nonzero(np.diff(episode)) > 0.9 * len(episode)
    order = np.argsort(episode, kind="stable") if interleaved else np.arange(len(episode))
    untimed = int(np.isnan(episode).sum()) if rows.following is None else 0
    joined = (np.diff(episode[order]) == 0) & (interleaved or rows.joined)
    return replace(rows.reordered(order, joined), untimed=untimed)


def given_pairs(rows: OrderedRows) -> Pairs:
    assert rows.following is not None
    x, y, choice = rows.state, rows.following, rows.choice
    kept: Any = np.isfinite(x).all(1) & np.isfinite(y).all(1) & np.isfinite(choice).all(1)
    continues = np.zeros(len(x), bool)
    continues[1:] = rows.joined & kept[:-1] & np.isclose(x[1:], y[:-1], ROUNDING, 0).all(1)
    if kept.all():  # no copy of what may be millions of rows
        return Pairs(x, y, choice, continues)
    return Pairs(x[kept], y[kept], choice[kept], continues[kept])


def count_incomplete(rows: OrderedRows) -> int:
    arrays = [array for array in (rows.state, rows.following, rows.choice) if array is not None]
    return int(np.any([np.isnan(array).any(1) for array in arrays], axis=0).sum())


def consecutive_pairs(rows: OrderedRows, every: int, actions: Actions, seconds: Floats | None) -> Pairs:
    """Steps do not overlap, since overlapping ones would count the same noise several times."""
    n = len(rows.state)
    segment = rows.stretch
    complete = np.flatnonzero(np.isfinite(rows.state).all(1))
    first = complete[np.diff(segment[complete], prepend=-1) > 0]  # of each segment
    origin = np.full(n, n)
    origin[segment[first]] = first
    since = np.arange(n) - origin[segment]
    start = np.flatnonzero((since >= 0) & (since % every == 0))
    start = start[start + every < n]
    start = start[segment[start + every] == segment[start]]
    x, y = rows.state[start], rows.state[start + every]

    during = rows.choice[start[:, None] + np.arange(every if len(start) else 1)]
    kept = np.isfinite(x).all(1) & np.isfinite(y).all(1) & np.isfinite(during).all((1, 2))
    steady = (during == during[:, :1]).all(1)
    held = steady[:, : steady.shape[1] - len(actions.disturbances)].all(1)
    switched = int(np.sum(kept & ~held))
    if not actions.pooled:
        kept &= held
    choice = np.where(steady, during[:, 0], during.mean(1))
    continues = np.diff(start[kept], prepend=-2 * every) == every
    between = None
    if every > 1:
        between = rows.state[start[kept, None] + np.arange(1, every if len(start) else 1)]
    history = History(rows.state, np.r_[rows.joined, False][:n], start[kept], every, seconds)
    return Pairs(x[kept], y[kept], choice[kept], continues, switched, between, history)


def as_transitions(parts: list[Pairs], domain: Grid, actions: Actions, independent: bool) -> Transitions:
    """Those that start within the ranges. `parts` is emptied, to free its memory."""
    x, y, choice, continues = (
        np.concatenate([getattr(part, field) for part in parts])
        if len(parts) > 1
        else getattr(parts[0], field)
        for field in ("x", "y", "choice", "continues")
    )
    switched = sum(part.switched for part in parts)
    passed = [part.between for part in parts if part.between is not None and len(part.between)]
    between = np.concatenate(passed) if passed else None
    is_log = not independent or continues.sum() > len(continues) / 4
    history = _history(parts) if is_log else None
    parts.clear()
    x, y = domain.fold(x), domain.fold(y)
    if between is not None:
        between = domain.fold(between.reshape(-1, x.shape[1])).reshape(between.shape)
    inside: Any = ((domain.lo <= x) & (x <= domain.hi)).all(1)
    if history:
        history = replace(history, state=domain.fold(history.state), sampled=history.sampled[inside])
    stretch = np.cumsum(~(continues & np.r_[False, inside[:-1]]))[inside] if is_log else None
    if not inside.all():
        x, y, choice = x[inside], y[inside], choice[inside]
        between = None if between is None else between[inside]
    choice, w = np.split(choice, [choice.shape[1] - len(actions.disturbances)], axis=1)
    notes = []
    if switched and actions.pooled:
        notes.append(
            f"The inputs changed within {switched:,} of the steps; their mean over the step was used."
        )
    elif switched:
        notes.append(
            f"The action changed within {switched:,} of the steps, which were left out. If it changed in "
            "response to the state, the remaining steps are not typical: lower `every`."
        )
    return Transitions(
        x,
        y,
        actions,
        action=index_of_inputs(choice, actions) if actions.pooled else choice[:, 0].astype(np.int32),
        u=choice if actions.pooled else None,
        stretch=stretch,
        between=between,
        started_outside=int(np.sum(~inside)),
        notes=tuple(notes),
        history=history,
        w=w if actions.disturbances else None,
    )


def _history(parts: list[Pairs]) -> History:
    return History.end_to_end(
        [History.of_steps(p.x, p.y, p.continues) if p.history is None else p.history for p in parts]
    )
