"""Interval rows from entries that arrive in any order."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array

from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Floats, Ints

NEGLIGIBLE = 1e-9
ROUNDING = 1e-13  # relative; keeps a row of exact probabilities feasible after they are summed


class RowBuilder:
    """Bounds for the same row and state add up. The last state, `unknown`, takes negligible entries
    and whatever else a row lacks, so a row without entries leads there."""

    def __init__(self, n_rows: int, n_states: int) -> None:
        self.shape = (n_rows, n_states)
        self.unplaced = np.zeros(n_rows)  # per row, the most mass that no entry accounts for
        self._parts: list[tuple[Ints, Ints, Floats]] = []

    def add(self, rows: Ints, states: Ints, lower: Floats, upper: Floats) -> None:
        """Bounds of shape (rows, columns) for distinct `rows`; `states` broadcasts to that shape."""
        kept = upper > NEGLIGIBLE
        self.unplaced[rows] += np.sum(upper.clip(0), axis=1, where=~kept)
        self._keep(
            np.repeat(rows, kept.sum(1)), np.broadcast_to(states, kept.shape)[kept], lower[kept], upper[kept]
        )

    def rows(self) -> Rows:
        n_rows, n_states = self.shape
        lacking = np.ones(n_rows)
        for row, _, bounds in self._parts:
            lacking -= np.bincount(row, bounds.imag, n_rows)
        lacking[lacking < ROUNDING] = 0
        most = np.maximum(lacking, self.unplaced)
        some = np.flatnonzero(most)
        self._keep(some, np.full(len(some), n_states - 1), lacking[some], most[some])
        row, state, bounds = map(np.concatenate, zip(*self._parts))
        self._parts.clear()
        matrix = coo_array((bounds, (row, state)), self.shape).tocsr()
        upper = (matrix.data.imag * (1 + ROUNDING)).clip(max=1)
        lower = np.where(matrix.data.real < 1, matrix.data.real * (1 - ROUNDING), 1)
        return Rows(np.diff(matrix.indptr), matrix.indices.astype(np.int32), lower, upper)

    def _keep(self, row: Ints, state: Ints, lower: Floats, upper: Floats) -> None:
        bounds = lower.clip(0) + 1j * upper  # one complex number, so that one sparse matrix sorts both
        self._parts.append((row.astype(np.int32), state.astype(np.int32), bounds))


def interleave(by_action: Sequence[Rows]) -> Rows:
    """From each action's rows over the same cells to the model's order of rows."""
    if len(by_action) == 1:
        return by_action[0]
    lengths = np.column_stack([rows.lengths for rows in by_action])
    starts = (np.cumsum(lengths) - lengths.ravel()).reshape(lengths.shape)
    size = lengths.sum()
    merged = Rows(lengths.ravel(), np.empty(size, np.int32), np.empty(size), np.empty(size))
    for rows, start in zip(by_action, starts.T):
        place = np.repeat(start - np.cumsum(rows.lengths) + rows.lengths, rows.lengths)
        place += np.arange(len(place))
        merged.target[place], merged.lower[place], merged.upper[place] = rows.target, rows.lower, rows.upper
    return merged
