"""A table's rows, run by run in time order, and how far each lies from the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, finite_rows, thinned
from npe2storm.data.logs.clock import Clock, in_time_order
from npe2storm.space.axis import ROUNDING

MOST_COMPARED = 20_000  # rows that tell whether a table is a log


@dataclass(frozen=True, eq=False)
class OrderedRows:
    """With NaN where there is no reading."""

    state: Floats
    following: Floats | None  # the `_next` columns
    # The inputs where the actions are pooled, and otherwise the action's index; then any disturbances.
    choice: Floats
    apart: Floats  # ticks from row i to row i + 1: exactly 1 if it is the next, and infinite between runs
    origin: Ints  # each row's position in the table
    seconds: Floats | None = None  # as the log shows them, since 1970 or midnight; None without a unit
    untimed: int = 0  # rows left out for want of a time or an episode
    tick: float | None = None  # None without a time
    calendar: bool = False  # whether the tick is in seconds

    @cached_property
    def joined(self) -> Bools:
        return self.apart == 1

    @property
    def stretch(self) -> Ints:
        """The number of each row's unbroken stretch. A missing reading does not break it."""
        return np.r_[0, np.cumsum(~self.joined)][: len(self.state)]

    @property
    def incomplete(self) -> int:
        arrays = [array for array in (self.state, self.following, self.choice) if array is not None]
        return self.untimed + int(np.sum(~finite_rows(*arrays)))

    def taken(self, order: Ints, apart: Floats) -> "OrderedRows":
        following, seconds = (
            None if rows is None else rows[order] for rows in (self.following, self.seconds)
        )
        state, choice, origin = self.state[order], self.choice[order], self.origin[order]
        return replace(
            self, state=state, following=following, choice=choice, apart=apart, origin=origin, seconds=seconds
        )

    def series(self, variable: int) -> tuple[Floats, Bools]:
        """Its values, and whether each leads to the next."""
        if self.following is None:
            return self.state[:, variable], self.joined
        values = np.c_[self.state[:, variable], self.following[:, variable]].ravel()
        return values, np.tile([True, False], len(self.state))[:-1]

    @property
    def is_log(self) -> bool:
        """A table of transitions is one if its moves lead to the next row's start, and not by mere chance."""
        if self.following is None:
            return True
        moved = np.flatnonzero(
            finite_rows(self.state, self.following) & (self.state != self.following).any(1)
        )
        moved = moved[thinned(len(moved), MOST_COMPARED)]
        below, anywhere = (moved + 1) % len(self.state), np.random.default_rng(0).permutation(moved)
        chained, by_chance = (
            _same(self.state[rows], self.following[moved]).sum() for rows in (below, anywhere)
        )
        return bool(chained - by_chance > (len(moved) - by_chance) / 4)

    def as_log(self) -> "OrderedRows":
        """A table of transitions, with a row more wherever a next state is not the start of the row below."""
        if self.following is None:
            return self
        is_last = np.r_[~(self.joined & _same(self.state[1:], self.following[:-1])), True][: len(self.state)]
        goes_on = np.r_[self.joined, False][: len(self.state)] & ~finite_rows(self.following)  # after a blank
        order, added = np.repeat(np.arange(len(is_last)), 1 + is_last), np.cumsum(1 + is_last)[is_last] - 1
        state, choice, apart = self.state[order], self.choice[order], np.ones(len(order))
        state[added], choice[added] = self.following[is_last], np.nan
        apart[added] = np.where(goes_on[is_last], 1, np.inf)
        return OrderedRows(state, None, choice, apart[:-1], self.origin[order])


def _same(a: Floats, b: Floats) -> Bools:
    return np.asarray(np.isclose(a, b, ROUNDING, 0, equal_nan=True).all(1))


def end_to_end(tables: Sequence[OrderedRows]) -> OrderedRows:
    if len(tables := [rows for rows in tables if len(rows.state)] or tables[:1]) == 1:
        return tables[0]
    fields: dict[str, Any] = {"apart": np.concatenate([np.r_[np.inf, rows.apart] for rows in tables])[1:]}
    for name in ("state", "following", "choice", "origin", "seconds"):
        parts = [getattr(rows, name) for rows in tables]
        fields[name] = None if any(part is None for part in parts) else np.concatenate(parts)
    return replace(tables[0], **fields)


def by_time(rows: OrderedRows, clock: Clock, episode: Floats, source: str, on_change: bool) -> OrderedRows:
    """`episode` numbers each row's episode, and is NaN where the cell is empty."""
    times = np.where(np.isnan(episode), np.nan, clock.times)
    untimed, number = int(np.isnan(times).sum()), np.nan_to_num(episode).astype(int)
    # A join or a logger may write a row twice.
    again = np.flatnonzero((np.diff(times) == 0) & (np.diff(number) == 0)) + 1
    is_copy = _same(rows.state[again], rows.state[again - 1]) & _same(
        rows.choice[again], rows.choice[again - 1]
    )
    times[again[is_copy]] = np.nan
    order, apart, tick = in_time_order(times, number, source, on_change)
    rows = replace(rows, seconds=clock.shown, untimed=untimed, tick=tick, calendar=clock.calendar)
    return rows.taken(order, apart)


def by_episode(rows: OrderedRows, episode: Floats) -> OrderedRows:
    """Without times, a number that returns starts a new episode, unless the episodes take turns."""
    interleaved = np.count_nonzero(np.diff(episode)) > 0.9 * len(episode)
    order = np.argsort(episode, kind="stable") if interleaved else np.arange(len(episode))
    untimed = int(np.isnan(episode).sum()) if rows.following is None else 0
    joined = (np.diff(episode[order]) == 0) & (interleaved or rows.joined)
    return replace(rows.taken(order, np.where(joined, 1, np.inf)), untimed=untimed)
