"""Dense interval rows from how often each cell's samples land in each state."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import coo_array

from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Floats, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.runtime.progress import track
from npe2storm.space.states import StateSpace

BLOCK = 2**20  # entries


def require_exact_actions(data: Transitions, method: str) -> None:
    """Counting cannot borrow samples from a neighbouring input."""
    seen = np.bincount(data.action[data.action >= 0], minlength=len(data.actions))
    if data.actions.pooled and not seen.all():
        raise InputError(
            f'method = "{method}" counts the samples taken at exactly each input, and there are none at '
            f"{data.actions.names[int(np.argmin(seen))]}; list the inputs that the data hold, or use the "
            'method "adaptive" or "paper", which interpolate between inputs'
        )


class Counts:
    """One row per cell and action; `landing` is each sample's column, of as many as there are states."""

    def __init__(self, space: StateSpace, data: Transitions, landing: Ints) -> None:
        self.space, taken = space, data.action >= 0
        row = space.grid.cell_of(data.x[taken]) * len(data.actions) + data.action[taken]
        shape = (space.n_cells * len(data.actions), space.n_states)
        self.matrix = coo_array((np.ones(len(row), np.int64), (row, landing[taken])), shape).tocsr()
        self.trials = np.bincount(row, minlength=shape[0])

    @property
    def n_entries(self) -> int:
        """In the rows that have samples."""
        return int(np.count_nonzero(self.trials)) * (self.space.n_states - 1)

    def rows(self, bounds: Callable[[Ints, Ints, Ints], tuple[Floats, Floats]]) -> Iterator[Rows]:
        """`bounds(rows, counts, trials)` is asked about the rows that have samples; the others, and only
        they, lead to `unknown`."""
        size = BLOCK // self.space.n_states + 1
        for first in track(range(0, len(self.trials), size), "Counting"):
            trials = self.trials[first : first + size]
            lower, upper = np.zeros((2, len(trials), self.space.n_states))
            if len(seen := np.flatnonzero(trials)):
                counts = self.matrix[first + seen].toarray()
                lower[seen], upper[seen] = bounds(first + seen, counts, trials[seen, None])
            lower[:, -1] = upper[:, -1] = trials == 0
            yield Rows.from_dense(lower.clip(0, 1), upper.clip(0, 1))

    def shares(self) -> Rows:
        """The observed frequencies as single probabilities."""
        empty = np.flatnonzero(self.trials == 0)
        unknown = coo_array(
            (np.ones(len(empty)), (empty, np.full(len(empty), self.space.unknown))), self.matrix.shape
        )
        matrix = (self.matrix + unknown).tocsr()
        lengths = np.diff(matrix.indptr)
        shares = matrix.data / np.repeat(np.maximum(self.trials, 1), lengths)
        return Rows(lengths, matrix.indices.astype(np.int32), shares, shares)
