"""State variables that carry the past: lagged copies, fading means and clocks.

With r_t a column's reading at step t, a variable with `lag` L is r_{t-L}, and one with `memory` M is

    m_t = m_{t-1} + (r_{t-L} - m_{t-1}) / M

which starts at the first reading of each unbroken stretch, and passes over a reading that is missing.
"""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats

HOUR, DAY = 3600, 86_400


@dataclass(frozen=True)
class Dial:
    """What a clock shows: `length` of its `unit` (in seconds), which were 0 at `origin`."""

    unit: float
    length: float
    origin: float = 0.0

    def at(self, seconds: Floats, step_unit: str = "") -> Floats:
        """Rounded, so that a time that recurs is the same number each time. Where steps are months, they
        count as equally long."""
        if step_unit == "months" and self == DIALS["year"]:
            months = seconds.astype(np.int64).astype("datetime64[s]").astype("datetime64[M]").astype(int)
            return months % 12 * self.length / 12
        return np.round((seconds - self.origin) / self.unit % self.length, 8) % self.length


# Time counts from Thursday, 1 January 1970. A year of one fixed length keeps the clock's rate even.
DIALS = {"day": Dial(HOUR, 24), "week": Dial(DAY, 7, origin=4 * DAY), "year": Dial(DAY, 365.25)}


@dataclass(frozen=True)
class Recall:
    """How one state variable comes from a log."""

    column: str  # empty for a clock
    lag: int = 0
    memory: float | None = None
    clock: str | None = None
    input: int | None = None  # the input that has the same column

    @property
    def is_reading(self) -> bool:
        return not (self.lag or self.memory or self.clock)

    def along(self, readings: Floats, joined: Bools, every: int) -> Floats:
        """Its value at every row. `joined` says which rows lead to the next, and a step is `every` rows."""
        values, stretch = readings, np.r_[0, np.cumsum(~joined)][: len(readings)]
        if back := self.lag * every:
            values = np.full(len(readings), np.nan)
            values[back:] = np.where(stretch[back:] == stretch[:-back], readings[:-back], np.nan)
        if not self.memory:
            return values
        import polars as pl

        series = stretch * every + np.arange(len(values)) % every  # rows that lie whole steps apart
        mean = pl.col("value").ewm_mean(alpha=1 / self.memory, adjust=False, ignore_nulls=True).over("series")
        return (
            pl.DataFrame({"value": values, "series": series}, nan_to_null=True)
            .select(mean)
            .to_series()
            .to_numpy()
        )
