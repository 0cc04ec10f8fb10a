"""From blocks of interval rows to a whole interval MDP."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.imdp import IntervalMDP
from npe2storm.space.states import StateSpace

MOST_TRANSITIONS = 15_000_000  # in a run; Storm takes about 125 bytes for each
SMALLEST_BOUND = 1e-30  # Storm and PRISM refuse some queries when a lower bound is 0


@dataclass(frozen=True, eq=False)
class Rows:
    """Consecutive rows of the model. Rows run over the cells, and within a cell over every action."""

    lengths: Ints
    target: Ints
    lower: Floats
    upper: Floats

    @classmethod
    def from_dense(cls, lower: Floats, upper: Floats, negligible: float = 0.0) -> "Rows":
        """From (rows, states) bounds. Entries whose upper bound is at most `negligible` are dropped,
        and that bound goes to the last state, `unknown`."""
        kept = upper > negligible
        upper = upper.copy()
        upper[:, -1] += np.sum(upper[:, :-1], axis=1, where=~kept[:, :-1])
        kept[:, -1] = upper[:, -1] > 0
        return cls(kept.sum(1), np.nonzero(kept)[1].astype(np.int32), lower[kept], upper[kept].clip(max=1))


def assemble(
    space: StateSpace, actions: tuple[str, ...], blocks: Iterable[Rows], comment: str
) -> IntervalMDP:
    """The cells' rows, followed by the single rows that lead from `outside` and `unknown` to `unknown`."""
    extra = space.n_states - space.n_cells
    ones = np.ones(extra)
    parts = [*blocks, Rows(ones.astype(int), np.full(extra, space.unknown, np.int32), ones, ones)]
    lengths, target, lower, upper = (
        np.concatenate([getattr(part, field) for part in parts])
        for field in ("lengths", "target", "lower", "upper")
    )
    del parts
    np.minimum(np.maximum(lower, SMALLEST_BOUND, out=lower), upper, out=lower)
    rows_per_state = np.r_[np.full(space.n_cells, len(actions)), np.ones(extra, int)]
    return IntervalMDP(
        state_start=np.r_[0, np.cumsum(rows_per_state)],
        row_start=np.r_[0, np.cumsum(lengths)],
        target=target,
        lower=lower,
        upper=upper,
        labels=space.labels,
        initial=space.initial,
        action_names=actions,
        action=np.r_[np.tile(np.arange(len(actions)), space.n_cells), np.zeros(extra, int)],
        comment=comment,
    )
