"""What a window's start leaves unexplained of its outcome.

How long that lingers decides how many trials a log is worth. How long the state itself lingers does not,
since the question is asked given the state.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from npe2storm.arrays import Floats, Ints
from npe2storm.data.history import History
from npe2storm.data.recall import DIALS
from npe2storm.solvers.observed.windows import CUT, WON, Windows

PARTS = 4  # of a clock's turn, or of the log
FEWEST_TURNS = 1.5  # of a clock, to tell it from a drift
CLEAR, MATTERS = 4.0, 0.03  # a difference between two parts, in standard errors and in chance
NOTE = (
    "From one and the same state, the frequency changes by about {:.2g} {}. The bounds hold for the log's "
    "average; for a given time, add {} to [state]."
)
CLOCK, CAUSE = 'time_of_{0} = {{ clock = "{0}" }}', "the cause, or for a season a clock,"


@dataclass(frozen=True, eq=False)
class Surprises:
    """Of the windows that were followed to their end."""

    row: Ints
    value: Floats

    @classmethod
    def of(cls, windows: Windows, history: History) -> "Surprises":
        """The outcome, less its cell's mean and slopes. Cells in which all end alike have none."""
        ended = windows.outcome < CUT
        row, cell = windows.row[ended], np.unique(windows.cell[ended], return_inverse=True)[1]
        count = np.bincount(cell)
        value, *offsets = (
            values - (np.bincount(cell, values) / count)[cell]
            for values in (1.0 * (windows.outcome[ended] == WON), *history.state[row].T)
        )
        for offset in offsets:
            slope = np.bincount(cell, value * offset) / np.bincount(cell, offset**2).clip(1e-300)
            value = value - slope[cell] * offset
        return cls(row, value)

    def memory(self) -> float:
        """Their integrated autocorrelation time: so many rows are worth one independent one. The sum ends
        where the correlation first turns negative (Geyer)."""
        if len(self.row) < 2 or not np.ptp(self.value):
            return 1.0
        series, at = np.zeros((2, np.ptp(self.row) + 1)), self.row - self.row.min()
        series[0, at], series[1, at] = self.value - self.value.mean(), 1
        size = fft.next_fast_len(2 * series.shape[1], real=True)
        products, pairs = fft.irfft(np.abs(fft.rfft(series, size)) ** 2, size)[:, : series.shape[1]]
        end = np.argmax(np.r_[(products < 0) & (pairs > 0.5), True])
        # Each lag by its own pairs, as rows may be missing; tapered, as lags that few pairs span say little.
        correlations = products[:end] / pairs[:end].clip(1) / self.value.var()
        return max(1.0, float(2 * correlations @ (1 - np.arange(end) / len(pairs)) - 1))

    def season(self, history: History, block: float) -> str | None:
        """A sentence, if the outcome from one and the same state clearly depends on the time."""
        row, value = (each[self.value != 0] for each in (self.row, self.value))

        def gap(turns: Floats, parts: int = PARTS, clear: float = CLEAR) -> float:
            # Two ways to divide a turn, so that no peak falls between the parts of both.
            divisions = ((parts * turns + shift).astype(int) % parts for shift in (0, 0.5))
            return max(_gap(value, part, row // block, clear) for part in divisions)

        if (seconds := history.seconds) is not None:
            turned = {
                name: dial
                for name, dial in DIALS.items()
                if np.ptp(seconds) > FEWEST_TURNS * dial.unit * dial.length
            }
            gaps = [(gap(dial.at(seconds[row]) / dial.length), name) for name, dial in turned.items()]
            size, name = max(gaps, default=(0, ""))
            if size:
                when = "the season" if name == "year" else f"the time of {name}"
                return NOTE.format(size, f"with {when}", CLOCK.format(name))
        cycle = _strongest_cycle(history)
        if size := gap(row / cycle, clear=CLEAR + 1):  # the same data chose it
            return NOTE.format(size, f"in a cycle of about {cycle / history.every:,.0f} steps", CAUSE)
        size = max(gap(row / len(history), parts) for parts in (PARTS, PARTS**2))
        return NOTE.format(size, "along the log", CAUSE) if size else None


def _strongest_cycle(history: History) -> float:
    """In rows, of the first variable."""
    values = history.state[:, 0]
    size = fft.next_fast_len(4 * len(values), real=True)  # padded, so that the cycle stays in phase
    power = np.abs(fft.rfft(np.nan_to_num(values - np.nanmean(values)), size))
    first = int(FEWEST_TURNS * size / len(values))
    return float(size / (first + power[min(first, len(power) - 1) :].argmax()))


def _gap(value: Floats, part: Ints, block: Floats, clear: float) -> float:
    """The largest between two parts' mean values that is clear and matters; or 0."""
    if not len(value):
        return 0.0
    count = np.bincount(part).clip(1)
    mean = np.bincount(part, value) / count
    (groups, group) = np.unique(block * len(count) + part, return_inverse=True)
    owner = groups.astype(int) % len(count)
    # A part that happens to have no event shows no variance, so it gets at least the usual one.
    squares, blocks = np.bincount(owner, np.bincount(group, value - mean[part]) ** 2), np.bincount(owner)
    variance = (
        np.maximum(squares / count**2, squares.sum() / len(value) / count) * blocks / (blocks - 1).clip(1)
    )
    gaps, error = mean[:, None] - mean, np.sqrt(variance[:, None] + variance)
    is_clear = (gaps > clear * error) & (gaps > MATTERS) & (np.minimum(blocks[:, None], blocks) > 4)
    return float(gaps[is_clear].max(initial=0))
