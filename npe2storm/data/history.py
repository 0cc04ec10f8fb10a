"""A log as it went, row by row. Unlike its transitions, it has the rows that start none."""

from dataclasses import dataclass, replace

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class History:
    state: Floats  # (rows, d), also beyond the ranges; NaN where there is no reading
    joined: Bools  # (rows,) whether the next row comes one tick later
    sampled: Ints  # the row at which each transition starts
    every: int = 1  # rows in a step
    seconds: Floats | None = None  # each row's time, if its unit is known
    # (rows,) where the readings break off for a reason, so that what would have followed may be anything.
    # None if that was never judged.
    for_cause: Bools | None = None
    begins: Ints | None = None  # the first row of each run; None if that is not known

    def __len__(self) -> int:
        return len(self.state)

    @classmethod
    def of_steps(cls, x: Floats, y: Floats, continues: Bools) -> "History":
        """`continues` says which of the transitions start where the one before ended."""
        is_last = ~np.r_[continues[1:], False][: len(x)]
        after = np.flatnonzero(is_last) + 1
        joined = np.insert(np.ones(len(x), bool), after, False)
        return cls(np.insert(x, after, y[is_last], axis=0), joined, np.flatnonzero(joined))

    def without(self, rows: Bools) -> "History":
        """As if those rows had no readings."""
        return replace(self, state=np.where(rows[:, None], np.nan, self.state))
