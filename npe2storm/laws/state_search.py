"""Which lagged copies, fading means and clocks would make a log Markov.

Candidates are added one at a time, each time the one that most reduces the error of a plain regression of
the next readings, or of the size of that error. The Markov test on that regression's residuals says when
to stop. It only proposes: the caller must test the state with the real fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.recall import DIALS, Recall
from npe2storm.data.transitions import Transitions
from npe2storm.laws.markov_test import beside, find_faults, hinges, indicators, remainder, standard
from npe2storm.space.grid import Grid

MEMORIES = (2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 300)  # a neighbour's mean is nearly as good
MOST_ADDED = 2  # with more, the data of a usual log would be spread too thin
MOST_SAMPLES = 40_000  # the first of the log
CLEAR = 0.25  # a fault's correlation
UNEXPLAINED = 0.15  # the share of a column's variance below which another one decides it
LEAST_GAIN = 15.0  # in deviance; the best of some dozens of useless candidates gains about 10


@dataclass(frozen=True, eq=False)
class Candidate:
    recall: Recall
    source: int | None  # the state variable that it recalls; None for a clock or an input
    values: Floats  # at every row of the log


def proposals(domain: Grid, data: Transitions) -> Iterator[list[Candidate]]:
    """Ever longer lists of further variables, of those that pass the screening."""
    if data.history is None or not data.recalls:
        return
    history, read = data.history, [axis for axis, recall in enumerate(data.recalls) if recall.is_reading]
    candidates = [each for each in _candidates(domain, data) if each.recall not in data.recalls]
    kept = np.arange(len(data)) < MOST_SAMPLES
    for each in candidates:
        kept &= np.isfinite(each.values[history.sampled] + each.values[history.sampled + history.every])
    if not read or kept.sum() < 50:
        return
    data, starts = data.only(kept), history.sampled[kept]
    targets = beside(data.y[:, read] - data.x[:, read])
    design = _design(data)
    chosen: list[Candidate] = []
    for _ in range(MOST_ADDED):
        added_by = [_features(each.values[starts], each.recall) for each in candidates]
        left = np.array([_deviance(targets, beside(design, each)) for each in added_by])
        gains = _deviance(targets, design) - left
        if not len(gains) or gains.max() < LEAST_GAIN:
            return
        design = beside(design, added_by[gains.argmax()])
        chosen.append(added := candidates.pop(gains.argmax()))
        x, y = (np.c_[s, added.values[starts + at]] for s, at in ((data.x, 0), (data.y, history.every)))
        data, residuals = replace(data, x=x, y=y, recalls=(*data.recalls, added.recall)), np.zeros(x.shape)
        residuals[:, read] = remainder(targets, design)
        if not find_faults(data, residuals):
            yield list(chosen)


def is_function_of_another(x: Floats, column: int) -> bool:
    """Whether another column explains nearly all of it, and more than the other way round, as the wind does
    a turbine's power."""

    def unexplained(target: int, by: int) -> float:
        scaled = (x[:, by] - x[:, by].mean()) / (x[:, by].std() or 1)
        left = remainder(x[:, target], beside(np.ones(len(x)), hinges(scaled, [k / 10 for k in range(10)])))
        return float(left.var() / (x[:, target].var() or 1))

    others = (other for other in range(x.shape[1]) if other != column)
    return any(unexplained(column, other) < min(UNEXPLAINED, unexplained(other, column)) for other in others)


def plain_faults(data: Transitions) -> list[float]:
    """The faults' correlations under a plain regression. Its misfit may look like memory, up to CLEAR."""
    residuals = remainder(data.y - data.x, _design(data))
    return [correlation for _, correlation in find_faults(data, residuals).values()]


def _design(data: Transitions) -> Floats:
    chosen = indicators(data.action) if data.u is None else standard(data.u)
    read = data.x if data.w is None else np.c_[data.x, data.w]
    return beside(np.ones(len(data)), chosen, *map(_features, read.T))


def input_gains(data: Transitions, axis: int) -> Floats:
    """How much each input adds to the others in predicting one variable's move."""
    if data.u is None:
        return np.zeros(0)
    move, u = (data.y - data.x)[:, [axis]], standard(data.u)
    own = np.c_[np.ones(len(data)), _features(data.x[:, axis])]
    without = [_deviance(move, np.c_[own, np.delete(u, index, 1)]) for index in range(u.shape[1])]
    return (np.array(without) - _deviance(move, np.c_[own, u])).clip(0)


def _candidates(domain: Grid, data: Transitions) -> Iterator[Candidate]:
    history = data.history
    assert history is not None
    for source, (axis, recall) in enumerate(zip(domain.axes, data.recalls)):
        if not recall.is_reading:
            continue
        lag = 1 + max(other.lag for other in data.recalls if other.column == recall.column)
        spans = [span for span in MEMORIES if 10 * span <= len(data) and not (axis.wraps or axis.is_mode)]
        for past in (Recall(recall.column, lag), *(Recall(recall.column, memory=span) for span in spans)):
            yield Candidate(
                past, source, past.along(history.state[:, source], history.joined[:-1], history.every)
            )
    for number, name in enumerate(data.actions.input_names) if data.u is not None else ():
        assert data.u is not None
        applied = np.full(len(history), np.nan)
        applied[history.sampled] = data.u[:, number]
        for span in (None, *(span for span in MEMORIES if 10 * span <= len(data))):
            past = Recall(name, 1, span, input=number)
            yield Candidate(past, None, past.along(applied, history.joined[:-1], history.every))
    for name, dial in DIALS.items() if history.seconds is not None else ():
        assert history.seconds is not None
        period, step = dial.unit * dial.length, np.median(np.diff(history.seconds)) * history.every
        if 3 * step < period < np.ptp(history.seconds) / 2:
            yield Candidate(Recall("", clock=name), None, dial.at(history.seconds, data.time_unit))


def _features(values: Floats, recall: Recall | None = None) -> Floats:
    if recall and recall.clock:
        angles = np.outer(values, [1, 2, 3]) * 2 * np.pi / DIALS[recall.clock].length
        return np.c_[np.cos(angles), np.sin(angles)]
    scaled = (values - values.mean()) / (values.std() or 1)
    return beside(scaled, hinges(scaled))


def _deviance(targets: Floats, design: Floats) -> float:
    """Of the errors, and then of their sizes, with Akaike's charge."""
    errors = remainder(targets, design)
    sizes = np.abs(errors) / np.abs(errors).mean(0).clip(1e-300)
    squares = np.r_[np.sum(errors**2, axis=0), np.sum(remainder(sizes, design) ** 2, axis=0)]
    return float(np.sum(len(design) * np.log(squares.clip(1e-300)) + 2 * design.shape[1]))
