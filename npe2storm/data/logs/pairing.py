"""Whether consecutive rows are transitions, judged by the columns that the problem does not use.

Such a column may hold the true next state, or tell runs apart. A column only proposes where runs end; the
state decides, since the day or a setting also changes now and then, and the hour also starts again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.data.logs.cells import as_numbers, numbered
from npe2storm.data.logs.clock import usual_step
from npe2storm.data.logs.column_roles import INDEX, LIKELY_TIME
from npe2storm.data.logs.dependence import CLEAR, correlation, follows, is_clear, predictions, ranks
from npe2storm.data.logs.rows import OrderedRows
from npe2storm.errors import Ambiguous, InputError
from npe2storm.runtime.text import plain

FEWEST_STEPS, MOST_STEPS = 30, 2000  # that a judgement rests on
FOLLOWS = 0.2  # the least correlation of a next state with the state; below it, rows are nearly as good
# The surprise of a step is -log of the share of ordinary steps that are predicted worse: 1 on average.
ODD, VERY_ODD = 1.3, 3.0
DOUBT = 0.01  # the chance of steps so surprising that they are not left out without asking


def _unnamed_episodes(source: str, column: str, evidence: str) -> Ambiguous:
    return Ambiguous(
        f"{source}: the column {column!r} seems to tell runs apart, since {evidence}. If so, set "
        f'episode = "{column}" in [data]; if each row does lead to the next, set episode = ""',
        episode=column,
    )


@dataclass(frozen=True, eq=False)
class Evidence:
    """`head` holds the table's first rows in the unused columns."""

    source: str
    rows: OrderedRows
    head: list[pl.Series]

    def steps(self) -> Ints:
        """The complete rows of the head that lead to another."""
        return np.flatnonzero(_complete_steps(self.rows) & self._in_head()[:-1])

    def refuse_interleaved_runs(self) -> None:
        """Their rows depend on the last one with the same label more than on the one before."""
        rows = np.flatnonzero(self._in_head() & np.isfinite(self.rows.state).all(1))
        for column in self.head if len(rows) > FEWEST_STEPS else ():
            label = np.nan_to_num(numbered(column)).astype(int)[self.rows.origin[rows]]
            if 2 * len(set(label)) > len(rows) or np.mean(np.diff(label) != 0) < 0.5:
                continue
            order = np.argsort(label, kind="stable")
            same = np.diff(label[order]) == 0
            earlier, later = order[:-1][same], order[1:][same]
            for values in ranks(self.rows.state[rows]).T:
                # Also less each label's mean, or the weekday would count as one.
                centred = values - (np.bincount(label, values) / np.bincount(label).clip(1))[label]
                gain = min(
                    correlation(v[earlier], v[later]) - abs(correlation(v[:-1], v[1:]))
                    for v in (values, centred)
                )
                if is_clear(gain, len(earlier) // 2, FOLLOWS):
                    why = "a row follows the last one with the same value there, not the one above it"
                    raise _unnamed_episodes(self.source, column.name, why)

    def refuse_table_of_transitions(self, names: tuple[str, ...], by_name: bool) -> None:
        """`names` are the state's columns. With `by_name`, a column called next_x needs no other evidence."""
        called = [
            (name, c.name) for name in names for c in self.head if by_name and is_named_next(c.name, name)
        ]
        if not (found := called[0] if called else self.next_state_column(names, self.rows.tick is not None)):
            return
        name, other = found
        if (pattern := naming_pattern(other, name)) or len(names) == 1:
            mend = f'set next = "{pattern or other}" in [data]'
        else:
            mend = f'list the next state\'s columns in [data], as in next = ["{other}", ...]'
        raise InputError(
            f"{self.source} seems to be a table of transitions, with the next state in {other!r} and not in "
            f'the row below. If so, {mend}; if each row does lead to the next, set next = ""'
        )

    def next_state_column(self, names: tuple[str, ...], timed: bool) -> tuple[str, str] | None:
        """One of the state's columns `names`, and a column that follows it as the rows do not."""
        steps = self.steps()
        numeric = {
            column.name: values[self.rows.origin[steps]]
            for column in self.head
            if (values := as_numbers(column)) is not None
        }
        numeric = {
            other: values for other, values in numeric.items() if np.isfinite(values).sum() >= FEWEST_STEPS
        }
        if not numeric:
            return None
        state, below = self.rows.state[steps], self.rows.state[steps + 1]
        x, moved = np.c_[state, self.rows.choice[steps]], np.any(state != below, axis=1)
        pairs = sorted(product(names, numeric), key=lambda pair: not naming_pattern(pair[1], pair[0]))
        for name, other in pairs:
            if _chains_in_part(
                numeric[other][moved], below[moved, names.index(name)], naming_pattern(other, name)
            ):
                return name, other

        fresh = moved if _repeats_evenly(moved) else slice(None)  # each start may be tried several times
        unrelated = len(x[fresh]) >= FEWEST_STEPS and not any(
            _rows_depend(x[fresh], y) for y in below[fresh].T
        )
        swept = not timed and all(map(_is_sweep, state.T))
        ascending = not timed and (np.diff(state[:, 0]) > 0).all()
        for name, other in pairs:
            known = np.isfinite(numeric[other])
            values = numeric[other][known]
            if naming_pattern(other, name):
                suspect = unrelated or swept or ascending
            else:  # a log with times may well be noise, and have other columns that go with it
                suspect = not timed and (unrelated or (swept and _has_fresh_noise(x[known], values)))
            if suspect and not _is_sweep(values) and follows(x[known], values, FOLLOWS):
                return name, other
        return None

    def may_divide(self) -> list[str]:
        """The columns that are worth reading to the end."""
        names = []
        for column in self.head:
            values = as_numbers(column)
            is_held = np.mean(np.diff(numbered(column)) != 0) <= 0.5 if len(column) > 1 else False
            names += [column.name] if is_held or (values is not None and _tick(np.diff(values))) else []
        return names

    def _in_head(self) -> Bools:
        return self.rows.origin < len(self.head[0])


def divided(rows: OrderedRows, columns: list[pl.Series], source: str) -> tuple[OrderedRows, list[str]]:
    """Broken where a clock restarts or skips; and notes that say so. A counter of anything else may do that
    because of a jump, which must not be lost."""
    notes = []
    for column in columns:
        values = as_numbers(column)
        intervals = np.diff(values[rows.origin]) if values is not None else np.zeros(0)
        if not (tick := _tick(intervals)):
            continue
        restarts, skips = (rows.joined & found for found in (intervals / tick < 0, intervals / tick > 1.5))
        is_clock = re.fullmatch(f"{INDEX}|{LIKELY_TIME}", plain(column.name))
        if restarts.any() and _starts_anew(rows, restarts):
            if rows.tick is not None or not (is_clock or _repeats_evenly(restarts)):
                raise _jumps(source, column.name, "starts again", "a new run starts")
            rows = replace(rows, apart=np.where(restarts, np.inf, rows.apart))
            notes.append(f"A new run was taken to start wherever {column.name!r} starts again.")
        if skips.any() and rows.tick is None and skips.mean() < 0.2:
            if not is_clock and any(chance < DOUBT for _, chance, _ in _surprises(rows, skips)):
                raise _jumps(source, column.name, "skips", "rows are missing")
            rows = replace(rows, apart=np.where(skips, intervals / tick, rows.apart))
            notes.append(f"Rows were taken to be missing wherever {column.name!r} skips.")
    return rows, notes


def _jumps(source: str, column: str, event: str, meaning: str) -> InputError:
    return Ambiguous(
        f'{source}: the state jumps where {column!r} {event}. If {meaning} there, set time = "{column}" in '
        '[data]; if the jumps are real, set episode = ""',
        episode="",
    )


def refuse_labelled_runs(rows: OrderedRows, columns: list[pl.Series], source: str) -> None:
    """They are not simply divided: a count of repairs looks the same, and its jumps must not be lost."""
    for column in (column for column in columns if column.n_unique() > 1):
        label = numbered(column)[rows.origin]
        changes = np.abs(np.diff(label)) > 0
        if _labels_runs(column, rows.origin, changes) and _starts_anew(rows, changes & rows.joined):
            raise _unnamed_episodes(source, column.name, "the state starts afresh where it changes")


def _labels_runs(column: pl.Series, origin: Ints, changes: Bools) -> bool:
    """Unlike an alarm or a mode, a label does not come back, or it counts, or lasts equally long."""
    starts = np.flatnonzero(np.r_[True, changes])
    if len(starts) < 3 or np.median(np.diff(starts)) < 2:
        return False
    labels = column.gather(origin[starts])
    numbers = as_numbers(labels)
    counts = numbers is not None and labels.n_unique() > 3 and np.mean(np.diff(numbers) == 1) > 0.7
    return bool(labels.n_unique() == len(starts) or counts or (len(starts) > 3 and _repeats_evenly(changes)))


def _starts_anew(rows: OrderedRows, cuts: Bools) -> bool:
    """Whether the steps across the cuts are unlike the others, and forget the state before."""
    from scipy.special import ndtr

    return any(
        surprise > ODD
        and chance < ndtr(1 - CLEAR)
        and (forgets or (surprise > VERY_ODD and _repeats_evenly(cuts)))
        for surprise, chance, forgets in _surprises(rows, cuts)
    )


def _surprises(rows: OrderedRows, cuts: Bools) -> Iterator[tuple[float, float, bool]]:
    """Per variable, of the steps across the cuts: the mean surprise, its chance, and whether they forget."""
    from scipy.special import gammaincc

    complete = _complete_steps(rows)
    across, usual = (np.flatnonzero(complete & side) for side in (cuts, ~cuts))
    across, usual = (steps[thinned(len(steps), MOST_STEPS)] for steps in (across, usual))
    if not len(across) or len(usual) < FEWEST_STEPS:
        return
    usual = np.random.default_rng(0).permutation(usual)
    steps, m, half = np.r_[across, usual], len(across), len(across) + len(usual) // 2
    x = ranks(np.c_[rows.state[steps], rows.choice[steps]])
    for y, before, after in zip(
        ranks(rows.state[steps + 1]).T, rows.state[across].T, rows.state[across + 1].T
    ):
        error = y[:half] - predictions(x[half:], y[half:], x[:half])[1]
        ordinary = np.sort(np.abs(error[m:]))
        worse = len(ordinary) - np.searchsorted(ordinary, np.abs(error[:m]) - 1e-9)
        surprise = -np.log((worse + 1) / (len(ordinary) + 1))
        # By Fisher's method. The ordinary steps are few as well, hence their harmonic sum.
        count = 1 / (1 / m + 1 / len(ordinary))
        # After a shock, the law or the state before still says more than a constant does.
        forgets = _spread(y[:m]) <= 1.2 * _spread(error[:m]) and _spread(after) <= 1.2 * _spread(
            after - before
        )
        yield surprise.mean(), gammaincc(count, count * surprise.mean()), forgets


def _spread(values: Floats) -> float:
    return float(np.abs(values - np.median(values)).mean())


def _complete_steps(rows: OrderedRows) -> Bools:
    known: Any = np.isfinite(rows.state).all(1)
    return rows.joined & known[:-1] & known[1:] & np.isfinite(rows.choice[:-1]).all(1)


def _tick(intervals: Floats) -> float:
    """The step of a clock, which moves evenly in most rows, never rests, and otherwise restarts or skips
    whole steps. 0 for any other column."""
    if not np.isfinite(step := usual_step(intervals)):
        return 0
    steps = intervals[np.isfinite(intervals)] / step
    whole = (steps > 0.5) & (np.abs(steps - np.round(steps)) < 0.1)
    return step if np.mean(whole & (steps < 1.5)) > 0.6 and np.mean(whole | (steps < 0)) > 0.97 else 0


def _repeats_evenly(changes: Bools) -> bool:
    lengths = np.diff(np.flatnonzero(changes))
    return len(lengths) > 1 and bool(np.mean(lengths == np.median(lengths)) > 0.9)


def _is_sweep(values: Floats) -> bool:
    """Whether they run through an even grid, as the starts of an experiment do."""
    changes = np.diff(values) != 0
    return bool(_tick(np.diff(values)[changes])) and _repeats_evenly(changes)


def _rows_depend(x: Floats, below: Floats) -> bool:
    """In a short table, a correlation that is sizeable counts though it is not yet clear."""
    likely = max(0.3, 3 / np.sqrt(len(x)))
    return follows(x, below) or any(abs(correlation(column, below)) > likely for column in x.T)


def _has_fresh_noise(x: Floats, values: Floats) -> bool:
    """Whether what x leaves unexplained is new in each row. In a log's other columns it lingers."""
    noise = values - predictions(ranks(x), values, ranks(x))[1]
    return len(set(values)) > len(values) / 10 and correlation(noise[:-1], noise[1:]) < 0.1


def _chains_in_part(values: Floats, below: Floats, pattern: str | None) -> bool:
    """Whether a column gives the state of the row below, except where a run ends."""
    known = np.isfinite(values)
    if known.sum() < FEWEST_STEPS or (
        not pattern and len(set(below)) < FEWEST_STEPS
    ):  # few levels agree by chance
        return False
    return bool(0.5 < np.isclose(values, below, 1e-6, 0)[known].mean() < 1)


def naming_pattern(column: str, name: str) -> str | None:
    """Such as "{}_new" for x_new and x, but none for xenon or x1."""
    own = f"(?i:{re.escape(name)})"
    pattern = re.sub(rf"^{own}(?=[\W_]|[A-Z][a-z])|(?<=[\W_]){own}$", "{}", column, count=1)
    return None if pattern == column else pattern


def is_named_next(column: str, name: str) -> bool:
    letters, own = (re.sub(r"[\W_]", "", plain(text)) for text in (column, name))
    return letters in (f"next{own}", f"{own}next")
