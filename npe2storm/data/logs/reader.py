"""Transitions from recorded tables: rows with `_next` columns, or consecutive rows of a log."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from npe2storm.data.logs.actions import actions_in, index_of_names
from npe2storm.data.logs.clock import ClockError, in_units, read_clock
from npe2storm.data.logs.delimited import plain
from npe2storm.data.logs.pairs import (
    OrderedRows,
    as_transitions,
    by_episode,
    by_time,
    consecutive_pairs,
    count_incomplete,
    given_pairs,
)
from npe2storm.data.logs.sources import open_table
from npe2storm.data.logs.tables import PLACE, Table, without_empty
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.errors import InputError
from npe2storm.runtime.progress import track
from npe2storm.space.grid import Grid

FEWEST_PAIRS = 10
# Columns with these plain names are used unasked, since pairing rows across their gaps would be wrong.
OBVIOUS = {
    "time": r"(time|time_?stamp|date|date_?time)(_?[(\[].*|_(s|ms|sec|min|h))?",
    "episode": r"(episode|run|trial|traj|trajectory)(_?id)?",
}


@dataclass(frozen=True, eq=False)
class Log:
    """Recorded data and how to read them."""

    sources: tuple[Any, ...]  # paths, data frames or dicts of columns
    domain: Grid  # only its names, ranges and edge rules count
    columns: tuple[str, ...]  # of each state variable
    lags: tuple[int, ...]
    actions: Actions | None = None  # None: the values of the action column
    input_columns: tuple[str, ...] = ()
    action: str | None = None
    time: str | None = None
    time_format: str | None = None
    time_unit: str | None = None
    episode: str | None = None
    every: int = 1
    decimal: str | None = None

    def read(self) -> Transitions:
        tables = [open_table(source, self._wanted()) for source in self.sources]
        found = {role: name for role in OBVIOUS if (name := self._obvious(role, tables))}
        try:
            data = replace(self, **found)._read(tables)  # type: ignore[arg-type]
        except ClockError as error:
            hint = '; or set time = "" in [data] to pair the rows as they stand' * ("time" in found)
            raise InputError(f"{error}{hint}") from None
        notes = (f"The column {name!r} was taken as the {role}." for role, name in found.items())
        return replace(data, notes=(*notes, *data.notes))

    def _obvious(self, role: str, tables: list[Table]) -> str | None:
        if getattr(self, role) is not None or any(
            tables[0].find(f"{name}_next") is not None for name in (*self.columns, *self.domain.names)
        ):
            return None
        taken = set(map(plain, self._wanted()))
        found = {
            plain(name): name
            for table in tables
            for name in table.names
            if re.fullmatch(OBVIOUS[role], plain(name)) and plain(name) not in taken
        }
        names = list(found.values())
        if len(names) > 1:
            raise InputError(
                f"{tables[0].source}: the columns {' and '.join(map(repr, names))} could each be the {role}; "
                f'name the finest in [data], as in {role} = "{names[-1]}", or set {role} = "" to use none'
            )
        return names[0] if names else None

    def _read(self, opened: list[Table]) -> Transitions:
        tables = [self._read_table(table) for table in track(opened, "Reading")]
        actions = self.actions or actions_in(tables)
        parts, ticks, skipped = [], [], 0
        while tables:  # one at a time, to free each frame early
            rows = self._rows(*tables.pop(0), actions)
            independent = rows.following is not None
            parts.append(
                given_pairs(rows)
                if independent
                else consecutive_pairs(rows, self.every, self.lags, actions.pooled)
            )
            skipped += rows.untimed + count_incomplete(rows)
            ticks += [(rows.tick, rows.calendar)] if np.isfinite(rows.tick) else []
            del rows
        data = as_transitions(parts, self.domain, actions, independent)
        if len(data) < FEWEST_PAIRS:
            raise InputError(self._too_few(len(data), skipped, data.started_outside))
        data = replace(data, skipped_rows=skipped)
        if not ticks:
            return data
        lengths = [tick for tick, _ in ticks]
        if max(lengths) > 1.2 * min(lengths):
            raise InputError(
                f"the data files have different time steps, from {min(lengths):.4g} to {max(lengths):.4g}; "
                "resample them to one step"
            )
        step, unit = in_units(float(np.mean(lengths)) * self.every, ticks[0][1], self.time or "")
        return replace(data, step_time=step, time_unit=unit if ticks[0][1] else self.time_unit or unit)

    def _wanted(self) -> list[str]:
        following = [f"{name}_next" for name in (*self.columns, *self.domain.names)]
        others = [self.action or "action", self.time, self.episode]
        return [*self.columns, *following, *self.input_columns, *filter(None, others)]

    def _read_table(self, table: Table) -> tuple[Table, pl.DataFrame]:
        """With the columns named by their roles: x0, ..., y0, ..., u0, ..., action, time, episode."""
        numbers = {
            f"x{i}": table.require(column, f"the state variable {name}", self._wanted())
            for i, (name, column) in enumerate(zip(self.domain.names, self.columns))
        }
        numbers |= {f"y{i}": column for i, column in enumerate(self._next_columns(table))}
        numbers |= {
            f"u{i}": table.require(name, "an input", self._wanted())
            for i, name in enumerate(self.input_columns)
        }
        named = {"time": self.time, "episode": self.episode, "action": self.action}
        if not self.input_columns and (table.find("action") is not None or len(self.actions or ()) > 1):
            named["action"] = self.action or "action"
        others = {
            role: table.require(name, f"the {role}", self._wanted()) for role, name in named.items() if name
        }
        frame = table.read(set(numbers.values()), set(others.values()), self.decimal)
        return table, frame.select(
            PLACE, **{role: str(column) for role, column in (numbers | others).items()}
        )

    def _next_columns(self, table: Table) -> list[int]:
        found = [
            table.find(f"{column}_next", f"{name}_next")
            for column, name in zip(self.columns, self.domain.names)
        ]
        if all(column is None for column in found):
            for name in table.names:  # pairing the rows of such a file would be wrong without a sign
                if "next" in name.casefold() and not self.time:
                    raise InputError(
                        f"{table.source} has a column {name!r} but none named {self.columns[0] + '_next'!r}; "
                        "rename it, or name the time column in [data] if consecutive rows are to be paired"
                    )
            return []
        if self.every > 1 or any(self.lags):
            raise InputError(
                f"{table.source} has _next columns, so `every` and `lag` cannot apply; remove them"
            )
        return [
            table.require(f"{name}_next", "the next state", self._wanted()) if column is None else column
            for column, name in zip(found, self.columns)
        ]

    def _rows(self, table: Table, frame: pl.DataFrame, actions: Actions) -> OrderedRows:
        state, following, inputs = (
            frame.select(pl.col(rf"^{role}\d+$")).to_numpy(order="c") for role in "xyu"
        )
        if actions.pooled:
            choice = inputs
        elif "action" in frame.columns:
            choice = index_of_names(table, frame, actions)[:, None]
        else:
            choice = np.zeros((len(frame), 1), np.float32)
        joined = np.ones(max(len(frame) - 1, 0), bool)
        rows = OrderedRows(state, following if following.shape[1] else None, choice, joined)
        episode = np.zeros(len(frame))
        if self.episode:
            episode = without_empty(frame["episode"]).rank("dense").cast(pl.Float64).to_numpy()
        if not self.time or rows.following is not None:
            return by_episode(rows, episode) if self.episode else rows
        column = table.find(self.time)
        clock = read_clock(
            frame["time"], self.time_format, self.decimal, lambda row: table.where(frame[PLACE][row], column)
        )
        return by_time(rows, clock, episode, table.source)

    def _too_few(self, pairs: int, skipped: int, outside: int) -> str:
        causes = [
            f"{outside:,} start beyond the state ranges, so widen those" if outside else "",
            f"{skipped:,} rows have an empty cell" if skipped else "",
            f"a step takes {self.every:,} rows, so lower `every`" if self.every > 1 else "",
        ]
        files = ", ".join(str(source) for source in self.sources if hasattr(source, "suffix")) or "the data"
        why = "; ".join(filter(None, causes)) or "record more"
        return (
            f"{files}: too few samples, {pairs} usable transitions where {FEWEST_PAIRS} is the least; {why}"
        )
