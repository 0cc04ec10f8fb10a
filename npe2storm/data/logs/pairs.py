"""From rows to transitions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npe2storm.arrays import Bools, Floats, finite_rows
from npe2storm.data.history import History
from npe2storm.data.logs.gaps import Breaks
from npe2storm.data.logs.rows import OrderedRows
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.space.grid import Grid


def given_pairs(rows: OrderedRows, lost: Bools, domain: Grid, actions: Actions) -> Transitions:
    """Of a table whose rows are independent."""
    assert rows.following is not None
    x, y = domain.fold(rows.state), domain.fold(rows.following)
    complete, inside = finite_rows(x, y, rows.choice), is_within(domain, x)
    kept = slice(None) if (complete & inside).all() else complete & inside  # spares a copy
    data = _transitions(x[kept], y[kept], rows.choice[kept], actions)
    missing = _lost(x[lost & inside], rows.choice[lost & inside], actions)
    return replace(data, started_outside=int(np.sum(complete & ~inside)), lost=missing)


def consecutive_pairs(
    rows: OrderedRows, breaks: Breaks, every: int, domain: Grid, actions: Actions
) -> Transitions:
    """Steps do not overlap, since overlapping ones would count the same noise several times."""
    n, segment, state = len(rows.state), rows.stretch, domain.fold(rows.state)
    read, inside = finite_rows(state), is_within(domain, state)
    complete = np.flatnonzero(read)
    first = complete[np.diff(segment[complete], prepend=-1) > 0]  # of each segment
    origin = np.full(n, n)
    origin[segment[first]] = first
    since = np.arange(n) - origin[segment]
    start = np.flatnonzero(read & (since >= 0) & (since % every == 0))

    end = np.minimum(start + every, np.searchsorted(segment, segment[start], "right"))
    is_lost = np.diff(np.r_[0, np.cumsum(breaks.lost)][[start, end]], axis=0)[0] > 0
    lost = start[is_lost & inside[start]]
    # A run's last row need not name an action; then the one before goes on.
    chosen = np.where(np.isnan(rows.choice[lost]), rows.choice[lost - 1], rows.choice[lost])

    start = start[~is_lost & (start + every < n)]
    start = start[(segment[start + every] == segment[start]) & read[start + every]]
    during = rows.choice[start[:, None] + np.arange(every if len(start) else 1)]
    kept = np.isfinite(during).all((1, 2))
    steady = (during == during[:, :1]).all(1)
    held = steady[:, : steady.shape[1] - len(actions.disturbances)].all(1)
    notes = _switches(int(np.sum(kept & ~held)), actions)
    kept &= held | actions.pooled
    outside = int(np.sum(kept & ~inside[start]))
    kept &= inside[start]
    start, choice = start[kept], np.where(steady, during[:, 0], during.mean(1))[kept]
    return replace(
        _transitions(state[start], state[start + every], choice, actions),
        stretch=np.cumsum(np.diff(start, prepend=-2 * every) != every),
        between=state[start[:, None] + np.arange(1, every)] if every > 1 and len(start) else None,
        started_outside=outside,
        notes=tuple(notes),
        history=History(
            state,
            np.r_[rows.joined, False][:n],
            start,
            every,
            rows.seconds,
            breaks.for_cause,
            np.flatnonzero(np.isinf(np.r_[np.inf, rows.apart][:n])),
        ),
        lost=_lost(state[lost], chosen, actions),
    )


def is_within(domain: Grid, state: Floats) -> Bools:
    return np.asarray(((domain.lo <= state) & (state <= domain.hi)).all(1))


def _transitions(x: Floats, y: Floats, choice: Floats, actions: Actions) -> Transitions:
    choice, w = np.split(choice, [choice.shape[1] - len(actions.disturbances)], axis=1)
    action = actions.index_of(choice) if actions.pooled else choice[:, 0].astype(np.int32)
    u = choice if actions.pooled else None
    return Transitions(x, y, actions, action, u, w=w if actions.disturbances else None)


def _lost(x: Floats, choice: Floats, actions: Actions) -> Transitions | None:
    known = finite_rows(choice)
    return _transitions(x[known], x[known] * np.nan, choice[known], actions) if known.any() else None


def _switches(count: int, actions: Actions) -> Sequence[str]:
    if not count:
        return ()
    if actions.pooled:
        return [f"The inputs changed within {count:,} of the steps; their mean over the step was used."]
    return [
        f"The action changed within {count:,} of the steps, which were left out. If it changed in "
        "response to the state, the remaining steps are not typical: lower `every`."
    ]
