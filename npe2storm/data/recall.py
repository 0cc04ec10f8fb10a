"""State variables that carry the past: lagged copies, fading means and clocks.

With r_t a column's reading at step t, a variable with `lag` L is r_{t-L}, and one with `memory` M is

    m_t = m_{t-1} + (r_{t-L} - m_{t-1}) / M

which starts at the first reading of each unbroken stretch, and passes over a reading that is missing.
"""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.runtime.compiled import compiled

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
        values = readings
        if back := self.lag * every:
            stretch = np.r_[0, np.cumsum(~joined)][: len(readings)]
            values = np.full(len(readings), np.nan)
            values[back:] = np.where(stretch[back:] == stretch[:-back], readings[:-back], np.nan)
        if not self.memory:
            return values
        means = _fading(np.ascontiguousarray(values), np.ascontiguousarray(joined), float(self.memory), every)
        return np.where(np.isnan(values), np.nan, means)


@compiled
def _fading(readings: Floats, joined: Bools, memory: float, every: int) -> Floats:
    means, first = readings.copy(), 0
    for row in range(1, len(readings)):
        if not joined[row - 1]:
            first = row
        before = means[row - every] if row - every >= first else np.nan
        if not np.isnan(before):
            means[row] = before if np.isnan(readings[row]) else before + (readings[row] - before) / memory
    return means
