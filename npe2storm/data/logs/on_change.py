"""Logs that get a row only when something changes. Their gaps hold the steps at which nothing did."""

from dataclasses import replace

import numpy as np

from npe2storm.arrays import finite_rows, thinned
from npe2storm.data.logs.dependence import CLEAR, ranks
from npe2storm.data.logs.rows import OrderedRows
from npe2storm.errors import Ambiguous, InputError

FEWEST_GAPS, MOST_ROWS, MOST_FILLED = 20, 50_000, 50_000_000
TRIES = 30  # to find two rows that lie as far apart as a gap's ends


def filled(rows: OrderedRows, source: str) -> OrderedRows:
    """With each row repeated until the next."""
    ticks = np.r_[np.where(np.isinf(rows.apart), 1, rows.apart), 1]
    copies = np.rint(ticks).astype(int)
    if np.mean(np.abs(ticks - copies) > 0.25) > 0.1 or copies.sum() > MOST_FILLED:
        raise InputError(
            f'{source}: for gaps = "unchanged", the rows must lie whole steps apart, and fill at most '
            f"{MOST_FILLED:,} of them; round the times to the step that you want"
        )
    order, first = np.repeat(np.arange(len(copies)), copies), np.cumsum(copies) - copies
    apart = np.ones(len(order) - 1)
    apart[first[1:][np.isinf(rows.apart)] - 1] = np.inf
    if rows.seconds is None or not rows.joined.any():
        return rows.taken(order, apart)
    waited = np.median(np.diff(rows.seconds)[rows.joined]) * (np.arange(len(order)) - first[order])
    return replace(rows.taken(order, apart), seconds=rows.seconds[order] + waited)


def refuse_written_on_change(rows: OrderedRows, source: str) -> None:
    """There the state moves across a gap as in one step, and not as it does elsewhere in so long a time."""
    apart = rows.apart[:MOST_ROWS]
    read = finite_rows(state := rows.state[: len(apart) + 1])
    is_usable, ticks = read[:-1] & read[1:], np.rint(np.where(np.isinf(apart), 0, apart))
    gaps, steps = np.flatnonzero(is_usable & (ticks > 1)), np.flatnonzero(is_usable & (apart == 1))
    if len(gaps) < FEWEST_GAPS or not len(steps) or np.sum(ticks[gaps] - 1) < ticks.sum() / 10:
        return
    lengths, counts = np.unique(ticks[gaps], return_counts=True)
    if lengths[counts.argmax()] > 2 and counts.max() > len(gaps) / 3:
        return  # a timetable: a market stands still over the weekend

    time = np.r_[0, np.cumsum(np.where(np.isinf(apart), lengths[-1] + 1, ticks))]
    state, gaps = ranks(np.nan_to_num(state)), gaps[thinned(len(gaps), 2000)]
    early = np.random.default_rng(0).choice(np.flatnonzero(read), (len(gaps), TRIES))
    late = np.searchsorted(time, time[early] + ticks[gaps, None]).clip(max=len(time) - 1)
    found = (time[late] - time[early] == ticks[gaps, None]) & (late > early + 1) & read[late]
    if (compared := found.any(1)).sum() < FEWEST_GAPS:
        return
    elsewhere = (np.abs(state[late] - state[early]).sum(2) * found).sum(1)[compared] / found.sum(1)[compared]
    moves = np.abs(np.diff(state, axis=0)).sum(1)
    across = moves[gaps[compared]]
    excess = elsewhere - across
    is_clear = abs(excess.mean()) > CLEAR * excess.std() / np.sqrt(len(excess))
    if is_clear and abs(across.mean() - moves[steps].mean()) < abs(excess.mean()):
        raise Ambiguous(
            f"{source}: across a gap in time the state moves as in a single step, as if a row were written "
            'only on a change. If so, set gaps = "unchanged" in [data]. If readings are missing there, set '
            'gaps = "random", or "unknown" if they may hide failures',
            gaps="unchanged",
        )
