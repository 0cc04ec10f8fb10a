"""A block of interval rows."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, Ints

MOST_TRANSITIONS = 15_000_000  # in a run; Storm takes about 125 bytes for each
SMALLEST_BOUND = 1e-30  # Storm and PRISM refuse some queries when a lower bound is 0


@dataclass(frozen=True, eq=False)
class Rows:
    """Consecutive rows of the model. Rows run over the states, and within a state over its actions."""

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
