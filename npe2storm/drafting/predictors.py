"""Which of a log's other columns help to predict one of them, for a draft."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.data.logs.codes import FEW_LEVELS
from npe2storm.data.logs.rows import OrderedRows

FEWEST_WINDOWS = 25, 125  # of the horizon, for one and for two more columns; each spreads them more thinly
WORTH = 0.05  # the least share of the error that a column must remove, since it widens the bounds
BLOCKS, STEADY = 10, 8  # it must also help in so many held-out blocks: two slow columns agree by chance
FEWEST_ROWS, MOST_ROWS = 100, 20_000
FILLED = 0.8  # the least share of rows in which it has a value, as the others would be lost


@dataclass(frozen=True)
class Predictor:
    column: int
    gain: float  # the share of the held-out error that it removes, beside the columns chosen before it
    outcome: str  # what it helps to predict


def room_for(rows: OrderedRows, horizon: int) -> int:
    return sum(len(rows.state) >= windows * horizon for windows in FEWEST_WINDOWS)


def predictors(
    rows: OrderedRows, horizon: int, sides: Sequence[str]
) -> tuple[list[Predictor], Predictor | None]:
    """For column 0, and the best of those that were not chosen. `sides` are "highest" and "lowest"."""
    ahead = pl.Series(rows.state[:, 0], nan_to_null=True)
    outcomes = {"next": (1, ahead)} | {
        side: (horizon, ahead.rolling_max(horizon) if side == "highest" else ahead.rolling_min(horizon))
        for side in sides
    }
    chosen: list[Predictor] = []
    for _ in range(room_for(rows, horizon)):
        known, found = [0, *(each.column for each in chosen)], list[tuple[bool, Predictor]]()
        for name, (steps, values) in outcomes.items():
            start = np.flatnonzero(rows.stretch[steps:] == rows.stretch[:-steps])
            start = start[thinned(len(start), MOST_ROWS)]
            x, y = rows.state[start], values.to_numpy()[start + steps]
            is_usable = np.isfinite(y + x[:, known].sum(1))
            x, y = x[is_usable], y[is_usable]
            design = np.column_stack([np.ones(len(x)), *(_features(x[:, i]) for i in known if len(x))])
            for column in sorted(set(range(x.shape[1])) - set(known)):
                kept = np.isfinite(x[:, column])
                if kept.sum() >= max(FEWEST_ROWS, FILLED * len(x)):
                    before = _errors(design[kept], y[kept])
                    after = _errors(np.c_[design[kept], _features(x[kept, column])], y[kept])
                    # A target that is already predicted exactly has only rounding left.
                    gain = (
                        float(1 - after.sum() / before.sum())
                        if before.sum() > 1e-6 * len(y) * y.std()
                        else 0.0
                    )
                    found.append(
                        (
                            gain >= WORTH and int(np.sum(after < before)) >= STEADY,
                            Predictor(column, gain, name),
                        )
                    )
        helps, best = max(found, key=lambda pair: (pair[0], pair[1].gain), default=(False, None))
        if not (helps and best):
            return chosen, best
        chosen.append(best)
    return chosen, None


def _features(values: Floats) -> Floats:
    """A broken line, or an indicator for each of a few levels."""
    if len(levels := np.unique(values)) <= FEW_LEVELS:
        return np.asarray(values[:, None] == levels, float)
    knots = np.quantile(values, [0, 0.2, 0.5, 0.8])
    return np.maximum(values[:, None] - knots, 0) / values.std()


def _errors(design: Floats, y: Floats) -> Floats:
    """In each block, of the least squares fit to the others."""
    ends: Ints = np.linspace(0, len(y), BLOCKS + 1).astype(int)
    blocks = [(design[lo:hi], y[lo:hi]) for lo, hi in pairwise(ends)]
    gram, moment = design.T @ design + 1e-6 * np.eye(design.shape[1]), design.T @ y
    return np.array(
        [np.abs(t - z @ np.linalg.solve(gram - z.T @ z, moment - z.T @ t)).sum() for z, t in blocks]
    )
