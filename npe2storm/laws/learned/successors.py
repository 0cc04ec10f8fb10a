"""A law without a trend: each *row*, a state with an action, counts its own successors. A board that is
numbered by rows must not be smoothed as if it were a line. Beside continuous variables, such a one is a mode.

A row of n samples may have successors that it has not shown, with a chance of about c^2 / n. But if the rows
of about its size have no successors that were seen just once, few of them can hide one (Good and Turing).
Such singles, over the rows and their size, estimate the mean hidden chance, and by Markov's inequality at
most the share `risk` of the rows hide more than that mean over `risk`.
"""

from functools import cached_property

import numpy as np
from scipy.special import ndtr

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.laws.binomial import wilson
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.urns import Urns
from npe2storm.space.axis import ROUNDING
from npe2storm.space.whole_steps import TOLERANCE

DRAWS = 8  # of a fit for each sample, so that its chances are known better than the counts know them


class Keys:
    """Numbers the distinct rows of a table, whose entries may differ by rounding."""

    def __init__(self, table: Floats) -> None:
        self.levels = []
        for column in table.T:
            seen = np.unique(column)
            self.levels.append(seen[np.diff(seen, prepend=-np.inf) > ROUNDING * np.ptp(seen)])
        self._codes: list[Ints] = []
        self.of_table = self(table)
        self.first = np.unique(self.of_table, return_index=True)[1]

    def __len__(self) -> int:
        return len(self.first)

    def __call__(self, table: Floats) -> Ints:
        """-1 for a row that it does not have."""
        number, known = np.zeros(len(table), int), np.ones(len(table), bool)
        for index, (column, levels) in enumerate(zip(table.T, self.levels)):
            level = np.searchsorted((levels[1:] + levels[:-1]) / 2, column)
            known &= np.abs(column - levels[level]) <= max(
                TOLERANCE * np.diff(levels).min(initial=1), 100 * ROUNDING * np.ptp(levels)
            )
            code = number * len(levels) + level
            if index == len(self._codes):
                self._codes.append(np.unique(code))
            number = np.searchsorted(self._codes[index], code).clip(max=len(self._codes[index]) - 1)
            known &= self._codes[index][number] == code
        return np.where(known, number, -1)


class Successors:
    """The outcomes of `doubtful` samples count as unknown, as do those of lost steps."""

    def __init__(self, data: Transitions, doubtful: Bools | None = None) -> None:
        self.data, steps = data, [data, *filter(None, [data.lost])]
        self.rows = Keys(np.vstack([self._keys(np.hstack(each.conditions), each.action) for each in steps]))
        self.row = self.rows.of_table[: len(data)]
        self.sizes = np.bincount(self.rows.of_table)
        sure = np.arange(len(data)) if doubtful is None else np.flatnonzero(~doubtful)
        # The *entries*, by row: a sample of each, and how many it has.
        outcome = Keys(data.y).of_table
        first, self.counts = np.unique(
            (self.row * (outcome.max() + 1) + outcome)[sure], return_index=True, return_counts=True
        )[1:]
        self.sample = sure[first]

    def row_of(self, z: Floats, action: Ints) -> Ints:
        """-1 where there are no samples."""
        return self.rows(self._keys(z, action))

    def _keys(self, z: Floats, action: Ints) -> Floats:
        return z if self.data.u is not None else np.c_[z, action]

    @cached_property
    def urns(self) -> Urns:
        """For samples without lost steps."""
        order = np.argsort(self.row, kind="stable")
        members = np.split(order, np.bincount(self.row).cumsum()[:-1])
        return Urns([(own, np.ones(len(own))) for own in members])

    @cached_property
    def residuals(self) -> Floats:
        means = [np.bincount(self.row, column) / np.bincount(self.row).clip(1) for column in self.data.y.T]
        return (self.data.y - np.transpose(means)[self.row]).astype(np.float32)

    def summary(self) -> dict[str, int]:
        return {"samples": len(self.data), "counted_rows": len(self.sizes), "successors": len(self.counts)}

    def unseen(self, sigmas: float) -> Floats:
        """Per row, the most that its successors that were never seen may have together."""
        singles = np.bincount(self.row[self.sample], self.counts == 1, len(self.sizes))
        order = np.argsort(self.sizes)
        first = np.searchsorted(self.sizes[order], self.sizes / TUNING.similar_rows)
        last = np.searchsorted(self.sizes[order], self.sizes * TUNING.similar_rows, "right")
        running = np.r_[0, singles[order].cumsum()]
        samples = (last - first) * self.sizes
        mean = wilson(np.minimum(running[last] - running[first], samples), samples, sigmas)[1]
        return np.minimum(wilson(singles, self.sizes, sigmas)[1], mean / (2 * ndtr(-sigmas)))


def counts_predict_better(starts: Floats, outcomes: Floats) -> bool:
    """Whether a sample's outcome is foreseen better by the others of its row, with one more from a fit, than
    by the fit. `outcomes` are (samples, 1 + DRAWS, d): its own, and then the fit's."""
    row = Keys(starts).of_table
    entries = Keys(np.c_[row, outcomes[:, 0]])
    of_draws = entries(np.c_[row.repeat(DRAWS), outcomes[:, 1:].reshape(-1, outcomes.shape[2])])
    size, entry = np.bincount(row)[row], entries.of_table
    fitted = np.bincount(of_draws[of_draws >= 0], minlength=len(entries))[entry].clip(0.5) / (DRAWS * size)
    counted = (np.bincount(entry)[entry] - 1 + fitted) / size
    return bool(np.log(counted / fitted).sum() > TUNING.counting_gain)
