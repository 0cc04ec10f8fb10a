"""Transitions from recorded tables: rows with `_next` columns, or consecutive rows of a log."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from npe2storm.arrays import Floats, Ints, finite_rows
from npe2storm.data.logs.actions import actions_in, index_of_names
from npe2storm.data.logs.cells import numbered
from npe2storm.data.logs.clock import ClockError, in_units, seconds_in
from npe2storm.data.logs.codes import equals_any, refuse_codes
from npe2storm.data.logs.column_roles import find_episode, find_time
from npe2storm.data.logs.duplicates import refuse_held_rows, refuse_or_drop_duplicates
from npe2storm.data.logs.gaps import Breaks, judge_log, judge_table
from npe2storm.data.logs.on_change import filled, refuse_written_on_change
from npe2storm.data.logs.pairing import Evidence, divided, refuse_labelled_runs
from npe2storm.data.logs.pairs import consecutive_pairs, given_pairs, is_within
from npe2storm.data.logs.redundancy import refuse_redundant
from npe2storm.data.logs.rows import OrderedRows, by_episode, by_time, end_to_end
from npe2storm.data.logs.sources import open_table
from npe2storm.data.logs.spread_clock import read_time
from npe2storm.data.logs.tables import PART, PLACE, Table
from npe2storm.data.logs.values import listed, positions
from npe2storm.data.recall import DIALS, Recall
from npe2storm.data.transitions import FEWEST_PAIRS, Actions, Disturbance, Transitions
from npe2storm.errors import InputError
from npe2storm.runtime.progress import track
from npe2storm.runtime.text import plain
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Region

LOST = (
    "{:,} steps have no outcome, since a reading is missing or a run ends early{}. They count both ways. If "
    'gaps and ends say nothing, set gaps = "random" in [data].'
)


@dataclass(frozen=True, eq=False)
class Recording:
    """Every row of the data, before any are paired."""

    tables: list[OrderedRows]
    actions: Actions
    time: tuple[str, ...]  # the columns that gave it
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Log:
    """Recorded data and how to read them."""

    sources: tuple[Any, ...]  # paths, data frames or dicts of columns
    domain: Grid  # only its names, ranges and edge rules count
    recalls: tuple[Recall, ...]  # of each state variable
    actions: Actions | None = None  # None: the values of the action column
    input_columns: tuple[str, ...] = ()
    disturbances: Mapping[str, Disturbance] = field(default_factory=dict)  # by column
    action: str | None = None
    # With these three, None leaves it to the data, and an empty value says that there is none.
    time: tuple[str, ...] | None = None
    episode: str | None = None
    next: tuple[str, ...] | None = None  # for each state variable, a name or a pattern such as "{}_new"
    time_format: str | None = None
    time_unit: str | None = None
    every: int = 1
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: Mapping[str, tuple[float | str, ...]] = field(default_factory=dict)  # codes, by column
    measured: tuple[float, ...] = ()  # readings that look like codes
    gaps: str | None = None  # what gaps and early ends mean; None leaves it to the data
    duplicates: str | None = None  # likewise
    regions: tuple[Region, ...] = ()  # a run may have been stopped on reaching one

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(recall.column for recall in self.recalls)

    def read(self) -> Transitions:
        recording = self.recording()
        skipped = sum(rows.incomplete for rows in recording.tables)
        ticks = [(rows.tick, rows.calendar) for rows in recording.tables if rows.tick and rows.tick > 0]
        data = self._paired(recording.tables, recording.actions)
        if self.duplicates != "keep" and len(data):
            data = refuse_or_drop_duplicates(data, self.duplicates == "drop", self._source())
        if len(data) < FEWEST_PAIRS:
            raise InputError(self._too_few(len(data), skipped, data.started_outside))
        why = "" if self.gaps else ", and that depends on the state"
        notes = [*recording.notes, *data.notes, *([LOST.format(len(data.lost), why)] if data.lost else [])]
        data = replace(data, skipped_rows=skipped, notes=tuple(notes), recalls=self.recalls)
        refuse_redundant(data, self.domain, self._source())
        if not ticks:
            return data
        lengths = [tick for tick, _ in ticks]
        if max(lengths) > 1.2 * min(lengths):
            raise InputError(
                f"the data files have different time steps, from {min(lengths):.4g} to {max(lengths):.4g}; "
                "resample them to one step"
            )
        step, unit = in_units(float(np.mean(lengths)) * self.every, ticks[0][1], recording.time[-1])
        return replace(data, step_time=step, time_unit=unit if ticks[0][1] else self.time_unit or unit)

    def _paired(self, tables: list[OrderedRows], actions: Actions) -> Transitions:
        """`tables` is emptied, to free its memory."""
        is_log = max(tables, key=lambda rows: (rows.following is None, len(rows.state))).is_log
        rows = end_to_end([self._with_states(rows.as_log()) for rows in tables] if is_log else tables)
        tables.clear()
        if rows.following is not None:
            lost = ~finite_rows(rows.following) & (self.gaps != "random")
            lost = lost if self.gaps == "unknown" else judge_table(np.c_[rows.state, rows.choice], lost)
            return given_pairs(rows, lost, self.domain, actions)
        breaks = Breaks(none := np.zeros(len(rows.state), np.bool_), none)
        if self.gaps != "random":
            measured = [i for i, recall in enumerate(self.recalls) if not recall.clock]
            breaks = judge_log(rows, measured, partial(self._places, rows.state), self.gaps == "unknown")
        return consecutive_pairs(rows, breaks, self.every, self.domain, actions)

    def _places(self, state: Floats) -> Ints:
        """A number for each combination of regions; -1 beyond the ranges."""
        state = self.domain.fold(state)
        place = np.zeros(len(state), int)
        for region in self.regions:
            place = (2 * place + region.contains(np.nan_to_num(state))) % (2**61 - 1)
        return np.where(is_within(self.domain, state), place, -1)

    def _with_states(self, rows: OrderedRows) -> OrderedRows:
        """From the readings at each row to the state there."""
        if all(recall.is_reading for recall in self.recalls):
            return rows
        readings, columns = iter(rows.state.T), []
        for name, recall in zip(self.domain.names, self.recalls):
            if not recall.clock:
                columns.append(recall.along(next(readings), rows.joined, self.every))
            elif rows.seconds is None:
                raise InputError(
                    f"{self._source()}: the clock {name} needs dates, or a time with its unit; in [data], "
                    'name the time column, and if it holds numbers set time_unit to "s", "min", "h" or "days"'
                )
            else:
                has_dates = rows.calendar and rows.tick and rows.tick > 0
                unit = in_units((rows.tick or 0) * self.every, True, "")[1] if has_dates else ""
                columns.append(DIALS[recall.clock].at(rows.seconds, unit))
        return replace(rows, state=np.column_stack(columns))

    def recording(self) -> Recording:
        """Its states are the bare readings of all variables but the clocks."""
        read = [i for i, recall in enumerate(self.recalls) if not recall.clock]
        if len(read) == len(self.recalls):
            return self._recording()
        if self.next:
            raise InputError(f"{self._source()}: a clock needs a log; remove next from [data], or the clock")
        domain = Grid(tuple(self.domain.axes[i] for i in read))
        return replace(
            self, domain=domain, recalls=tuple(self.recalls[i] for i in read), next=()
        )._recording()

    def _recording(self) -> Recording:
        opened = [open_table(source, self._wanted(), self.encoding, self.sheet) for source in self.sources]
        log, notes = self._with_roles(opened)
        read = [(table, log._read_table(table)) for table in track(opened, "Reading")]
        actions = self.actions or replace(actions_in(read), disturbances=tuple(self.disturbances.values()))
        tables = []
        del opened
        while read:  # one at a time, to free each frame early
            table, frame = read.pop(0)
            try:
                rows = log._rows(table, frame, actions)
            except ClockError as error:
                hint = '; or set time = "" in [data] to pair the rows as they stand' * (self.time is None)
                error.args = (f"{error}{hint}",)
                raise
            del frame
            if rows.following is None:
                rows, remarks = self._checked_pairing(table, rows, log._wanted())
                notes += remarks
                rows = log._evenly_spaced(rows, table)
            tables.append(rows)
        self._refuse_codes(tables, actions)
        return Recording(tables, actions, log.time or (), tuple(dict.fromkeys(notes)))

    def _with_roles(self, tables: list[Table]) -> tuple["Log", list[str]]:
        """With the episode and the time that the tables show. To pair rows across their gaps is wrong."""
        log, notes = self, list[str]()
        if self._next_columns(tables[0]):
            return log, notes
        if self.episode is None and (episode := find_episode(tables, self._wanted())):
            log = replace(log, episode=episode)
            notes.append(f"The column {episode!r} was taken as the episode.")
        if self.time is None and (time := find_time(tables, log._wanted(), log.episode, self.time_format)):
            log = replace(log, time=time)
            named = f"column {time[0]!r} was" if len(time) == 1 else f"columns {str(time)[1:-1]} were"
            notes.insert(0, f"The {named} taken as the time.")
        if not log.time and (self.time_format or self.time_unit):
            key = "time_format" if self.time_format else "time_unit"
            raise InputError(f"{tables[0].source}: {key} fits no column; name the time column in [data]")
        return log, notes

    def _wanted(self) -> list[str]:
        following = [name for names in self._next_names() for name in names]
        others = [self.action or "action", *(self.time or ()), self.episode]
        return [*self.columns, *following, *self.input_columns, *self.disturbances, *filter(None, others)]

    def _next_names(self) -> list[tuple[str, str]]:
        """For each variable, after its column and after its own name."""
        patterns = ["{}_next"] * len(self.columns) if self.next is None else self.next
        return [
            (pattern.replace("{}", column), pattern.replace("{}", name))
            for pattern, column, name in zip(patterns, self.columns, self.domain.names)
        ]

    def _read_table(self, table: Table) -> pl.DataFrame:
        """With the columns named by their roles: x0, y0, u0, w0, t0 and so on, action and episode."""
        wanted = self._wanted()
        numbers = {
            f"x{i}": table.require(column, f"the state variable {name}", wanted)
            for i, (name, column) in enumerate(zip(self.domain.names, self.columns))
        }
        numbers |= {f"y{i}": column for i, column in enumerate(self._next_columns(table))}
        numbers |= {
            f"u{i}": table.require(name, "an input", wanted) for i, name in enumerate(self.input_columns)
        }
        numbers |= {
            f"w{i}": table.require(name, "a disturbance", wanted) for i, name in enumerate(self.disturbances)
        }
        named = {"episode": self.episode, "action": self.action}
        if not self.input_columns and (table.find("action") is not None or len(self.actions or ()) > 1):
            named["action"] = self.action or "action"
        others = {f"t{i}": table.require(name, "the time", wanted) for i, name in enumerate(self.time or ())}
        others |= {role: table.require(name, f"the {role}", wanted) for role, name in named.items() if name}
        words = {code for codes in self.missing.values() for code in codes if isinstance(code, str)}
        axes = {f"{side}{i}": axis for side in "xy" for i, axis in enumerate(self.domain.axes)}
        modes = {role: axes[role] for role in numbers if role in axes and axes[role].labels}
        numeric = {column for role, column in numbers.items() if role not in modes}
        frame = table.read(numeric, {*others.values(), *map(numbers.__getitem__, modes)}, self.decimal, words)
        frame = frame.select(
            PLACE, PART, **{role: str(column) for role, column in (numbers | others).items()}
        )
        for role in filter(axes.__contains__, numbers):
            where = partial(_where, table, frame, numbers[role])
            if role in modes:
                frame = frame.with_columns(positions(frame[role], axes[role], where))
            elif axes[role].values is not None:
                column = self.columns[int(role[1:])]
                values = self._without_codes(frame[role].to_numpy()[:, None], (column,))[:, 0]
                frame = frame.with_columns(pl.Series(role, listed(values, axes[role], where)))
        return frame

    def _next_columns(self, table: Table) -> list[int]:
        found = [table.find(*names) for names in self._next_names()]
        if not self.next and all(column is None for column in found):
            return []
        if self.every > 1 or not all(recall.is_reading for recall in self.recalls):
            raise InputError(
                f"{table.source} has the next state in columns, so `every`, `lag` and `memory` cannot apply; "
                'remove them, or set next = "" in [data] to pair consecutive rows'
            )
        return [
            table.require(names[0], "the next state", self._wanted()) if column is None else column
            for column, names in zip(found, self._next_names())
        ]

    def _rows(self, table: Table, frame: pl.DataFrame, actions: Actions) -> OrderedRows:
        columns_of = self.columns, self.columns, self.input_columns, tuple(self.disturbances)
        state, following, inputs, disturbances = (
            self._without_codes(frame.select(pl.col(rf"^{role}\d+$")).to_numpy(order="c"), columns)
            for role, columns in zip("xyuw", columns_of)
        )
        if actions.pooled:
            choice = inputs
        elif "action" in frame.columns:
            choice = index_of_names(table, frame, actions)[:, None]
        else:
            choice = np.zeros((len(frame), 1), np.float32)
        if self.disturbances:
            choice = np.column_stack([choice, disturbances])
        # A logger that starts again repeats the header.
        apart = np.where(np.diff(frame[PART].to_numpy()) == 0, 1, np.inf)
        rows = OrderedRows(
            state, following if following.shape[1] else None, choice, apart, np.arange(len(frame))
        )
        episode = numbered(frame["episode"]) if self.episode else np.zeros(len(frame))
        if not self.time or rows.following is not None:
            return by_episode(rows, episode) if self.episode else rows
        columns = [frame[f"t{i}"].alias(name) for i, name in enumerate(self.time)]
        column = table.find(self.time[0]) if len(columns) == 1 else None
        clock = read_time(
            columns, self.time_format, self.decimal, lambda row: table.where(frame[PLACE][row], column)
        )
        if not clock.calendar and (
            unit := seconds_in(self.time_unit or in_units(1, False, self.time[-1])[1])
        ):
            clock = replace(clock, shown=clock.times * unit)
        return by_time(rows, clock, episode, table.source, self.gaps == "unchanged")

    def _without_codes(self, values: Floats, columns: tuple[str, ...]) -> Floats:
        if not self.missing or not values.size:
            return values
        codes = [
            [code for code in self.missing.get(name, ()) if not isinstance(code, str)] for name in columns
        ]
        return np.where(np.column_stack(list(map(equals_any, values.T, codes))), np.nan, values)

    def _checked_pairing(
        self, table: Table, rows: OrderedRows, used: list[str]
    ) -> tuple[OrderedRows, list[str]]:
        """What the problem leaves open is judged by the other columns."""
        taken = set(map(plain, used))
        unused = [i for i, name in enumerate(table.names) if plain(name) not in taken]
        if not (head := table.head().columns(unused) if unused else []):
            return rows, []
        evidence, timed = Evidence(table.source, rows, head), rows.tick is not None
        if self.episode is None and not timed:
            evidence.refuse_interleaved_runs()
        if self.next is None:
            evidence.refuse_table_of_transitions(self.columns, by_name=not self.time)
        if self.episode is not None or not (names := evidence.may_divide()):
            return rows, []
        columns = table.columns([i for i in unused if table.names[i] in names])
        rows, notes = (rows, []) if self.time == () else divided(rows, columns, table.source)
        refuse_labelled_runs(rows, columns, table.source)
        return rows, notes

    def _evenly_spaced(self, rows: OrderedRows, table: Table) -> OrderedRows:
        source = table.source
        if self.gaps == "unchanged":
            if rows.tick is None and not np.isfinite(rows.apart[~rows.joined]).any():
                raise InputError(f'{source}: gaps = "unchanged" needs a time; name its column in [data]')
            return filled(rows, source)
        if self.gaps is None:
            refuse_written_on_change(rows, source)
        if rows.tick is None and self.next is None and self.duplicates != "keep":
            refuse_held_rows(rows.state, self.every, len(table.names) == len(self.columns), source)
        return rows

    def _refuse_codes(self, tables: list[OrderedRows], actions: Actions) -> None:
        for i, (axis, column) in enumerate(zip(self.domain.axes, self.columns)):
            if self.recalls[i].memory and self.columns.count(column) > 1:
                continue  # a mean has a narrower range than its readings
            series = [rows.series(i) for rows in tables]
            real = (*self.measured, *(() if axis.values is None else axis.values))
            refuse_codes(series, (axis.lo, axis.hi), real, self._source(), column)
        for i, (column, levels) in enumerate(zip(self.input_columns, actions.inputs.T)):
            series = [(rows.choice[:, i], rows.joined) for rows in tables]
            refuse_codes(series, (levels.min(), levels.max()), self.measured, self._source(), column)
        for i, (column, each) in enumerate(self.disturbances.items(), -len(self.disturbances)):
            series = [(rows.choice[:, i], rows.joined) for rows in tables]
            refuse_codes(series, (each.lo, each.hi), self.measured, self._source(), column)

    def _source(self) -> str:
        return ", ".join(str(source) for source in self.sources if hasattr(source, "suffix")) or "the data"

    def _too_few(self, pairs: int, skipped: int, outside: int) -> str:
        causes = [
            f"{outside:,} start beyond the state ranges, so widen those" if outside else "",
            f"{skipped:,} rows have an empty cell" if skipped else "",
            f"a step takes {self.every:,} rows, so lower `every`" if self.every > 1 else "",
        ]
        why = "; ".join(filter(None, causes)) or "record more"
        return (
            f"{self._source()}: too few samples, {pairs} usable transitions where {FEWEST_PAIRS} is the "
            f"least; {why}"
        )


def _where(table: Table, frame: pl.DataFrame, column: int, row: int) -> str:
    return table.where(frame[PLACE][row], column)
