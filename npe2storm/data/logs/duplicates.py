"""Samples that are there several times, as after a join or in exports that overlap.

Equal samples also come by chance, where values are few or rounded, and from a step without noise. Copies
differ from both: a start that recurs has the same outcome each time, though the outcomes are noisy.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.data.logs.codes import FEW_LEVELS
from npe2storm.data.transitions import Transitions
from npe2storm.errors import Ambiguous

CONTEXT = 6  # earlier rows that belong to a start in a log, so that rounded readings seldom recur by chance
ALIKE = 0.75  # of the starts that recur must have one outcome; the rest may meet by rounding
MOST_COMPARED = 200_000
FEWEST_SPELLS = 30  # of equal rows; their lengths share a factor by chance once in 2^30
TOLERATED = 0.05  # the share of copies; it narrows the bounds by half as much
NOISY = 0.03  # of a usual move: a smooth law without noise is fitted more closely than that


def refuse_or_drop_duplicates(data: Transitions, drop: bool, source: str) -> Transitions:
    starts = _starts(data)
    if (copies := _multiple(data)) > 1:
        kept = np.arange(len(data)) % copies == 0
    elif _has_copies(data, starts):
        kept = pl.Series(starts ^ _hashed(data.y)).is_first_distinct().to_numpy()
    else:
        return data
    if not drop:
        raise Ambiguous(
            f"{source}: many rows repeat others exactly, noise and all, as after a join or where two exports "
            'overlap. Remove the copies, or set duplicates = "drop" in [data]; if each is a sample of its '
            'own, set duplicates = "keep"',
            duplicates="drop",
        )
    if history := data.history:
        dropped = np.zeros(len(history), np.bool_)
        dropped[history.sampled[~kept]] = True
        dropped[history.sampled[kept] + history.every] = False
        data = replace(data, history=history.without(dropped))
    return replace(data.only(kept), notes=(*data.notes, f"{np.sum(~kept):,} duplicates were dropped."))


def refuse_held_rows(state: Floats, every: int, alone: bool, source: str) -> None:
    """In a log without times, copies would pass for steps at which the state rests. A state of few
    values may be a setting that changes by a timetable, so it counts only if it is `alone` in its table."""
    changes = np.flatnonzero((np.abs(np.diff(state[:MOST_COMPARED], axis=0)) > 0).any(1))
    if len(changes) <= FEWEST_SPELLS or not (alone or len(np.unique(state[changes])) > FEW_LEVELS):
        return
    if every % (copies := np.gcd.reduce(np.diff(changes))):
        raise Ambiguous(
            f"{source}: each row is repeated {copies} times, as after a join. To read it once, set "
            f'every = {copies} in [data]; if each is a step of its own, set duplicates = "keep"',
            every=int(copies),
        )


def _starts(data: Transitions) -> Ints:
    starts = own = _hashed(*data.conditions, data.action)
    if data.stretch is not None:
        for back in range(1, CONTEXT + 1):
            starts = starts * np.uint64(31) + np.roll(own, back) * (
                np.roll(data.stretch, back) == data.stretch
            )
    return starts


def _has_copies(data: Transitions, starts: Ints) -> bool:
    # All of a start's rows, or none.
    rows = np.flatnonzero(starts % np.uint64(1 + len(data) // MOST_COMPARED) == 0)
    groups = pl.DataFrame({"start": starts[rows], "end": _hashed(data.y[rows]), "row": rows}).group_by(
        "start"
    )
    recurring = groups.agg(pl.len(), pl.col("end").n_unique(), pl.min("row")).filter(pl.col("len") > 1)
    copied = recurring.filter(pl.col("end") == 1).sort("row")
    are_many = copied["len"].sum() - len(copied) > TOLERATED * len(rows)
    return len(copied) >= ALIKE * len(recurring) and are_many and _is_noisy(data, copied["row"].to_numpy())


def _multiple(data: Transitions) -> int:
    """How many times each row of a table is written. That shows even among few values, unless sorted."""
    head = slice(MOST_COMPARED)
    rows = _hashed(data.y[head], data.action[head], *(part[head] for part in data.conditions))
    firsts = np.flatnonzero(np.r_[True, rows[1:] != rows[:-1]])
    if len(firsts) <= FEWEST_SPELLS or (copies := int(np.gcd.reduce(firsts))) == 1:
        return 1
    is_unsorted = len(firsts) > 2 * len(np.unique(rows[firsts])) and len(np.unique(data.x, axis=0)) < len(
        np.unique(rows)
    )
    return copies if is_unsorted or _is_noisy(data, firsts) else 1


def _is_noisy(data: Transitions, rows: Ints) -> bool:
    """Whether the outcomes of those samples scatter about a plane through their neighbours."""
    from scipy.spatial import KDTree

    rows = rows[thinned(len(rows), 1000)]
    x = np.column_stack([part[rows] for part in (*data.conditions, data.action)])
    x, moves = x / x.std(0).clip(1e-9), data.y[rows] - data.x[rows]
    moves = moves[:, [len(np.unique(column.astype(np.float32))) > FEW_LEVELS for column in moves.T]]
    if not moves.size:
        return False
    near = KDTree(x).query(x, min(2 * x.shape[1] + 2, len(x)))[1]
    design = np.concatenate([np.ones((*near.shape, 1)), x[near] - x[:, None]], axis=2)
    residuals = moves - (np.linalg.pinv(design) @ moves[near])[:, 0]
    return bool((np.median(np.abs(residuals), axis=0) > NOISY * np.median(np.abs(moves), axis=0)).any())


def _hashed(*arrays: Floats | Ints) -> Ints:
    return pl.DataFrame(np.column_stack(arrays) + 0.0, orient="row").hash_rows().to_numpy()
