"""A log's time column: its values as numbers, the usual step, and which rows follow one another."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.logs.cells import decimal_mark, parse_numbers, without_missing
from npe2storm.errors import Ambiguous, InputError

JITTER = 0.5  # of a step: a longer or shorter interval breaks a pair
DAY = 86_400
UNITS = (
    ("years", 365.25 * DAY),
    ("months", 30.4375 * DAY),
    ("days", DAY),
    ("h", 3600),
    ("min", 60),
    ("s", 1),
)
UNIT_NAMES = {"ms": 1e-3, "s|sec(ond)?s?": 1, "min(ute)?s?": 60, "h|hrs?|hours?": 3600, "d|days?": DAY}

# Dates are matched after `_tidy` has reduced their punctuation to spaces.
DATES = ("%Y %m %d", "%d %m %y", "%m %d %y", "%d %m %Y", "%m %d %Y", "%d %B %y", "%d %B %Y", "%B %d %Y")
MONTHS = ("%Y %m", "%m %Y", "%B %y", "%B %Y")
CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f%#z", "%H:%M%#z")
FORMATS = (*DATES, *MONTHS, *CLOCKS, *(f"{date} {clock}" for date in DATES for clock in CLOCKS))
# Days, hours, minutes and seconds. The hours may pass 24, or be left out before a second's fraction.
STOPWATCH = r"^(?:([0-9]+) days?,? )?(?:([0-9]+):)?([0-5]?[0-9]):([0-5][0-9](?:[.,][0-9]+)?)$"
END_OF_DAY = r"(^|[^\d:])24(:00(?::00(?:[.,]0+)?)?(?:$|[^\d:.,]))"
ZONE = r"\d:\d\d(?:[.,]\d+)? ?(?:UTC|GMT)?([-+])(\d\d):?(\d\d)?$"  # how far the time is ahead of UTC


class ClockError(InputError):
    """A column cannot serve as the time."""


class AmbiguousTime(ClockError, Ambiguous):
    """It could, in two ways."""


@dataclass(frozen=True, eq=False)
class Clock:
    times: Floats  # NaN where the cell is empty; seconds if `calendar`
    calendar: bool
    shown: Floats | None = None  # seconds on the log's own, local clock; None without a unit


def read_clock(
    column: pl.Series,
    form: str | None,
    decimal: str | None,
    where: Callable[[int], str],
    later: Floats | float = 0,
) -> Clock:
    """`where` names a row for a message. A date is `later` by so many seconds than it says."""
    column = without_missing(column)
    if form is None and column.dtype.is_numeric():
        if not _is_compact_date(column):
            return Clock(column.cast(pl.Float64).to_numpy(), False)
        form = "%Y%m%d"
    if column.dtype.is_temporal():
        local = column.dt.replace_time_zone(None) if column.dtype == pl.Datetime else column
        return Clock(_seconds(column) + later, True, _seconds(local) + later)
    text = column.cast(pl.String)
    if form is not None:
        form = form.replace(".%f", "%.f")  # Python's spelling of a second's fraction
        return _dated(text, lambda text: [_parse(text, form)], later, f"does not fit {form!r}", where)
    if text.str.contains(STOPWATCH).all() and text.str.contains(r":.*[:.,]").all():
        parts = text.str.replace(r",(\d)", ".$1").str.extract_groups(STOPWATCH).struct.unnest()
        days, hours, minutes, seconds = parts.cast(pl.Float64)
        total = DAY * days.fill_null(0) + 3600 * hours.fill_null(0) + 60 * minutes + seconds
        return Clock(total.to_numpy(), True, total.to_numpy())
    if not text.count() or decimal_mark(text):
        numbers = [parse_numbers(text, mark) for mark in decimal or ".,"]
        if _is_compact_date(min(numbers, key=pl.Series.null_count)):
            return read_clock(text, "%Y%m%d", decimal, where, later)
        readings = [number.to_numpy() for number in numbers]
        return Clock(_best_reading(text, readings, 0, "is not a number", where), False)
    fault = 'is no time that is understood; set time_format in [data], as in "%d.%m.%Y %H:%M"'
    return _dated(text, _in_usual_forms, later, fault, where)


def _dated(
    text: pl.Series,
    parse: Callable[[pl.Series], list[Floats]],
    later: Floats | float,
    fault: str,
    where: Callable[[int], str],
) -> Clock:
    """`parse` gives the readings to choose from. It knows neither 24:00 nor the local time."""
    is_midnight = text.str.contains(END_OF_DAY).fill_null(False).to_numpy()
    readings = parse(text.str.replace(END_OF_DAY, "${1}00$2") if is_midnight.any() else text)
    times = _best_reading(text, readings, later + DAY * is_midnight, fault, where)
    if not text.drop_nulls().gather_every(1 + len(text) // 1000).str.contains(ZONE).any():
        return Clock(times, True, times)
    sign, hours, minutes = text.str.extract_groups(ZONE).struct.unnest()
    offset = 3600 * (sign + hours).cast(pl.Float64) + 60 * (sign + minutes).cast(pl.Float64).fill_null(0)
    return Clock(times, True, times + offset.fill_null(0).to_numpy())


def _in_usual_forms(text: pl.Series) -> list[Floats]:
    if text.str.contains(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$").all():  # the commonest needs no search
        return [_parse(text, "%Y-%m-%d %H:%M:%S")]
    tidy = _tidy(text)
    sample = tidy.drop_nulls().gather_every(max(1, len(tidy) // 50))
    forms = [form for form in FORMATS if np.isfinite(_parse(sample, form)).any()]
    readings = [_parse(tidy, form) for form in forms] or [np.full(len(text), np.nan)]
    for form, times in zip(forms, readings):  # spreadsheets drop a midnight's clock, or its seconds
        for other, filler in zip(forms, readings):
            if other.split("%H")[0].strip() == form.split("%H")[0].strip():
                np.copyto(times, filler, where=np.isnan(times))
    return readings


def usual_step(intervals: Floats) -> float:
    """The median interval between rows; negative if the newest row comes first."""
    moving = intervals[np.isfinite(intervals) & (intervals != 0)]
    return float(np.quantile(moving, 0.5, method="lower")) if len(moving) else np.nan


def is_one_step(intervals: Floats, step: float) -> Bools:
    return np.abs(intervals - step) < JITTER * abs(step)


def in_time_order(
    times: Floats, episode: Ints, source: str, on_change: bool = False
) -> tuple[Ints, Floats, float]:
    """The rows episode by episode and oldest first; the ticks from each to the next; the tick. Of a log
    that is written `on_change`, that is the shortest interval."""
    order = np.argsort(episode, kind="stable")
    order = order[np.isfinite(times[order])]
    together = np.diff(episode[order]) == 0
    if usual_step(np.diff(times[order])[together]) < 0:
        order, together = order[::-1], together[::-1]
    intervals = np.diff(times[order])
    step = (
        intervals[together & (intervals > 0)].min(initial=np.inf)
        if on_change
        else usual_step(intervals[together])
    )
    joined = together & is_one_step(intervals, step)
    if 2 * joined.sum() < together.sum() and not on_change:
        raise ClockError(
            f"{source}: most rows do not follow the one before after the same time step. Sort the rows by "
            "time, name the episode column if runs are interleaved, or resample the log to a fixed step. If "
            'a row is written only on a change, set gaps = "unchanged" in [data]'
        )
    tick = float(np.mean(intervals[joined])) if joined.any() else np.nan
    return (
        order,
        np.where(joined, 1, np.where(together & (intervals >= 0) & joined.any(), intervals / tick, np.inf)),
        tick,
    )


def in_units(step: float, calendar: bool, column: str) -> tuple[float, str]:
    """A duration and its unit: the calendar's, or the one in brackets in the column's name."""
    if not calendar:
        bracketed = re.search(r"[(\[]([^)\]]+)[)\]]\s*$", column)
        return float(f"{step:.3g}"), bracketed[1] if bracketed else ""
    for unit, length in UNITS:
        if (count := round(step / length)) and abs(step / length - count) < 0.012:
            return float(count), unit
    return float(f"{step:.3g}"), "s"


def seconds_in(unit: str) -> float | None:
    """None if it is no known unit of time."""
    name = unit.strip().lower().rstrip(".")
    return next((length for pattern, length in UNIT_NAMES.items() if re.fullmatch(pattern, name)), None)


def _best_reading(
    text: pl.Series, readings: list[Floats], later: Floats | float, fault: str, where: Callable[[int], str]
) -> Floats:
    """The one that understands every row and, among several, gives the most even steps."""
    unread = [np.isnan(times) & text.is_not_null().to_numpy() for times in readings]
    complete = [times + later for times, mask in zip(readings, unread) if not mask.any()]
    if not complete:
        row = int(np.argmax(min(unread, key=np.sum)))
        raise ClockError(f"{where(row)}: {text[row][:60]!r} {fault}")
    intervals = [np.diff(times) for times in complete]
    even = [is_one_step(steps, usual_step(steps)).sum() for steps in intervals]
    best = int(np.argmax(even))
    for steps, count, times in zip(intervals, even, complete):
        if count == even[best] and not np.allclose(steps, intervals[best], equal_nan=True):
            row = int(np.nanargmax(np.abs(times - complete[best]) > 0))
            date = re.fullmatch(r"\d\d?([-/. ])\d\d?\1(\d\d)?\d\d", text[row])
            form = date[1].join(["%d", "%m", "%Y" if date[2] else "%y"]) if date else "%d/%m/%Y"
            raise AmbiguousTime(
                f"{where(row)}: {text[row]!r} can be read in two ways; in [data], set time_format "
                f'(as in "{form}") for a date, or decimal for a number',
                **({"time_format": form} if date else {}),
            )
    return complete[best]


def _is_compact_date(numbers: pl.Series) -> bool:
    """Whether the numbers are days written as 20240131."""
    values = numbers.drop_nulls()
    if not len(values) or not (values.is_between(18000101, 22001231) & (values % 1 == 0)).all():
        return False
    return bool(np.isfinite(_parse(values.cast(pl.Int64).cast(pl.String), "%Y%m%d")).all())


def _tidy(text: pl.Series) -> pl.Series:
    text = text.str.replace(r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "").str.replace(
        r"(\d)T(\d)", "$1 $2"
    )
    text = text.str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
    clock = r"\d{1,2}:\d\d.*$"
    date = text.str.replace(clock, "").str.replace_all(r"[-/.,\s]+", " ")
    time = (
        text.str.extract(clock, 0)
        .fill_null("")
        .str.replace(",", ".")
        .str.replace(r" ?(Z|UTC|GMT)$", "+00:00")
    )
    return (date + time.str.replace(r" ([-+])", "$1")).str.strip_chars()


def _parse(text: pl.Series, form: str) -> Floats:
    """Seconds, or NaN where the text does not fit."""
    try:
        if not re.search("%[YyFDs+]", form):
            return _seconds(text.str.to_time(form, strict=False))
        moments = text.str.to_datetime(form, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        return np.full(len(text), np.nan)
    return np.where(moments.dt.year().to_numpy() >= 1000, _seconds(moments), np.nan)  # %Y also takes "24"


def _seconds(moments: pl.Series) -> Floats:
    if moments.dtype in (pl.Time, pl.Duration):
        return moments.cast(pl.Duration("us")).cast(pl.Int64).to_numpy() / 1e6
    return moments.dt.epoch("us").to_numpy() / 1e6
