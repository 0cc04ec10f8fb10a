"""The columns that give a log's time and episodes, where the problem does not name them."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import permutations, takewhile

import numpy as np
import polars as pl

from npe2storm.arrays import Floats
from npe2storm.data.logs.cells import numbered, without_missing
from npe2storm.data.logs.clock import AmbiguousTime, in_time_order, is_one_step, usual_step
from npe2storm.data.logs.spread_clock import PARTS, part_named, read_time
from npe2storm.data.logs.tables import Table
from npe2storm.errors import InputError
from npe2storm.runtime.text import plain

# A column with one of these plain names has that role unasked, and it is an error if it cannot serve.
OBVIOUS = {
    "time": r"(time|time_?stamp|date|date[_/]?time)(_?[(\[].*|_(s|ms|sec|min|h))?",
    "episode": r"(episode|run|trial|traj|trajectory)(_?id)?",
}
# With one of these it is the time only if it moves like one.
LIKELY_TIME = r"(t|ts|k|(time_?)?step|tick|elapsed(_time)?|unix_?time)(_?[(\[].*|_(s|ms|sec|min|h))?"
INDEX = r"|unnamed.*|index|idx|row|#|no\.?|nr\.?|sample|seq(uence)?|frame"


def find_episode(tables: list[Table], taken: Collection[str]) -> str | None:
    return _only(_obvious("episode", tables, taken), "episode", tables[0])


def find_time(
    tables: list[Table], taken: Collection[str], episode: str | None, form: str | None = None
) -> tuple[str, ...]:
    """The columns that give the time together. `taken` are those with another use."""
    obvious = _obvious("time", tables, taken)
    shared = set.intersection(*(set(map(plain, table.names)) for table in tables))
    free = shared.difference(map(plain, taken))
    needed = [
        i
        for i, name in enumerate(tables[0].names)
        if plain(name) in free or (plain(name) in shared and part_named(name))
    ]
    if needed:
        head = tables[0].head()
        columns = {column.name: column for column in head.columns(needed)}
        position = head.find(episode) if episode else None
        runs = None if position is None else np.nan_to_num(numbered(head.columns([position])[0]))
        dates = [name for name, column in columns.items() if holds_dates(column)]
        likely = [name for name in columns if re.fullmatch(LIKELY_TIME, plain(name))]
        single = [] if obvious else [(name,) for name in (columns if form else (*dates, *likely))]
        for names in (*_spreads(list(columns), dates), *single):
            if keeps_time([columns[name] for name in names], runs, True, names[0] in likely, form):
                return names
        # A time that is uneven or ambiguous is still the time, and reading it will tell what is wrong.
        counters = [name for name in columns if re.fullmatch(INDEX, plain(name))]
        for name in () if obvious else (*dates, *likely, *counters):
            if _is_uneven_time(columns[name]):
                return (name,)
    return (only,) if (only := _only(obvious, "time", tables[0])) else ()


def _is_uneven_time(column: pl.Series) -> bool:
    try:
        clock = read_time([column], None, None, str)
    except InputError as error:
        return isinstance(error, AmbiguousTime) and column.n_unique() > 0.9 * len(column)
    intervals = np.diff(clock.times)
    if not len(intervals) or is_one_step(intervals, usual_step(intervals)).mean() > 0.97:
        return False
    may_be_shuffled = (
        clock.calendar or re.fullmatch(INDEX, plain(column.name)) and not np.any(clock.times % 1)
    )
    return bool(column.n_unique() > 0.9 * len(column) if may_be_shuffled else np.mean(intervals > 0) > 0.9)


def _obvious(role: str, tables: list[Table], taken: Collection[str]) -> list[str]:
    found = {
        plain(name): name
        for table in tables
        for name in table.names
        if re.fullmatch(OBVIOUS[role], plain(name)) and plain(name) not in map(plain, taken)
    }
    return list(found.values())


def _only(names: list[str], role: str, table: Table) -> str | None:
    if len(names) > 1:
        raise InputError(
            f"{table.source}: the columns {' and '.join(map(repr, names))} could each be the {role}; "
            f'name the finest in [data], as in {role} = "{names[-1]}", or set {role} = "" to use none'
        )
    return names[0] if names else None


def holds_dates(column: pl.Series) -> bool:
    """Or times of day, by the look of them."""
    if column.dtype == pl.String:
        text = without_missing(column).drop_nulls()
        dated = r"\d:\d\d|\d[-/. ]\w+[-/., ]+\d|^\w{3,4}[-/ ]\d{2,4}$|^\w+ \d+, \d{4}|^(19|20)\d{6}$"
        return bool(len(text) and text.str.contains(dated).all())
    return column.dtype.is_temporal() or (column.dtype.is_integer() and column.is_between(19e6, 21e6).all())


def _spreads(names: list[str], dates: list[str]) -> Iterator[tuple[str, ...]]:
    """The sets of columns that might give the time together."""
    named = {part_named(name): name for name in names}
    calendar = tuple(named[part] for part in list(PARTS)[:3] if part in named)
    clock = tuple(named[part] for part in takewhile(named.__contains__, list(PARTS)[3:]))
    if "year" in named or len(calendar) > 1:
        yield from ((*calendar, name) for name in dates[:3] if "day" in named)
        if len(calendar + clock) > 1:
            yield calendar + clock
    yield from permutations(dates[:3], 2)
    yield from ((name, *clock) for name in dates[:3] if clock)


def regularity(
    columns: list[pl.Series], runs: Floats | None, source: str, form: str | None = None
) -> tuple[Floats, bool, float]:
    """The times, whether they are dates, and the share of the rows that follow the one before by a step."""
    clock = read_time(columns, form, None, lambda row: f"{source}, data row {row + 1}")
    episode = np.zeros(len(clock.times), int) if runs is None else runs.astype(int)
    joined = in_time_order(clock.times, episode, source)[1] == 1
    return clock.times, clock.calendar, joined.sum() / max(1, len(episode) - len(np.unique(episode)))


def keeps_time(
    columns: list[pl.Series],
    runs: Floats | None,
    named_so: bool,
    rising: bool = False,
    form: str | None = None,
) -> bool:
    with suppress(InputError, pl.exceptions.PolarsError):
        times, calendar, regular = regularity(columns, runs, "", form)
        if rising and plain(columns[0].name) != "t" and usual_step(np.diff(times)) < 0:
            return False  # steps that are left, say, and not the newest row first
        return regular >= (0.5 if calendar or named_so else 1)
    return False
