"""A time that is spread over columns: a date and a time of day, or year, month, day, hour and so on."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from npe2storm.arrays import Floats
from npe2storm.data.logs.cells import as_numbers, without_missing
from npe2storm.data.logs.clock import DAY, Clock, ClockError, read_clock
from npe2storm.runtime.text import plain

# From the coarsest to the finest, with the names that their columns have.
PARTS = {
    "year": r"year|yr|yy(yy)?",
    "month": r"month|mon?",
    "day": r"day|dd|dy|doy|day_of_(month|year)",
    "hour": r"hour|hr|hh",
    "minute": r"minute|min|mn",
    "second": r"second|sec|ss",
}
SECONDS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
LARGEST = {"year": 9999, "month": 12, "day": 366, "hour": 24, "minute": 60, "second": 61}
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def part_named(name: str) -> str | None:
    return next((part for part, names in PARTS.items() if re.fullmatch(names, plain(name))), None)


def read_time(
    columns: Sequence[pl.Series], form: str | None, decimal: str | None, where: Callable[[int], str]
) -> Clock:
    """From one column or several. Those whose names do not tell come from the coarsest to the finest."""
    if len(columns) == 1:
        return read_clock(columns[0], form, decimal, where)
    columns = [without_missing(column) for column in columns]
    if form is not None and re.search("%[HIRT]", form):
        joined = pl.select(pl.concat_str(columns, separator=" ")).to_series()
        return read_clock(joined, form, decimal, where)
    if all(part_named(column.name) for column in columns):
        columns.sort(key=lambda column: list(PARTS).index(part_named(column.name) or ""))
    first = as_numbers(columns[0])
    if first is None or (first > 1e7).any():  # a date, perhaps written as 20240131
        later = _seconds(_parts(columns[1:], "hour", decimal, where))
        clock = read_clock(columns[0], form, decimal, where, later)
        if (np.abs((clock.times - later + 1) % DAY - 1) > 0.5).any():
            raise ClockError(f"{where(0)}: {columns[0].name!r} holds times of day, so it is no date")
        return clock
    is_year = not ((first < 1000) | (first > 3000)).any()
    parts = _parts(columns, "year" if is_year else "day", decimal, where)
    return Clock(times := _seconds(parts), True, times)


def _parts(
    columns: Sequence[pl.Series], expected: str, decimal: str | None, where: Callable[[int], str]
) -> dict[str, Floats]:
    parts: dict[str, Floats] = {}
    following = dict(zip(PARTS, [*list(PARTS)[1:], "second"]))
    for column in columns:
        part = part_named(column.name) or expected
        values = _values(column, part, decimal, where)
        counts_on = not parts and part == "day"  # days since the start
        if part in parts or (not counts_on and ((values < 0) | (values > LARGEST[part])).any()):
            row = int(np.nanargmax(np.abs(values)))
            raise ClockError(f"{where(row)}: {column[row]!r} in {column.name!r} cannot be the {part}")
        parts[part], expected = values, following[part]
    return parts


def _values(column: pl.Series, part: str, decimal: str | None, where: Callable[[int], str]) -> Floats:
    values = as_numbers(column)
    if values is not None:
        is_hhmm = part == "hour" and (values >= 100).any() and not (values % 100 >= 60).any()
        return values // 100 + values % 100 / 60 if is_hhmm else values
    if column.dtype == pl.String and part == "month":
        numbers = {name: i + 1.0 for i, name in enumerate(MONTH_NAMES)}
        names = column.str.to_lowercase().str.head(3)
        return names.replace_strict(numbers, default=np.inf).set(column.is_null(), None).to_numpy()
    if column.dtype == pl.String:
        column = column.str.replace(r"^(\d\d?)\.(\d\d)\.(\d\d)$", "$1:$2:$3")
        column = column.str.replace(r"^(\d\d?:\d\d)$", "$1:00")  # so that 24:00 is read
    times = read_clock(column, None, decimal, where).times
    return np.where(times == DAY, 24, times % DAY / 3600)  # a workbook puts a date before a time of day


def _seconds(parts: dict[str, Floats]) -> Floats:
    total: Floats = np.sum([parts[part] * SECONDS[part] for part in SECONDS if part in parts], axis=0)
    if "year" not in parts and "month" not in parts:
        return total
    year = np.asarray(parts.get("year", 2000))
    year = np.where(year < 100, 1969 + (year - 69) % 100, year)  # as POSIX reads two digits
    months = 12 * (year - 1970) + parts.get("month", 1) - 1
    first_days = np.nan_to_num(months).astype(int).astype("datetime64[M]").astype("datetime64[s]")
    return np.where(np.isnan(months), np.nan, first_days.astype(float)) + total - DAY * ("day" in parts)
