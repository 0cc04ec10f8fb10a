"""Answers with the guarantee `observed`: each block's windows, against the bounds from the others."""

from collections.abc import Iterator

import numpy as np

from npe2storm.abstraction.on_model import evaluator_of
from npe2storm.results.result import Result
from npe2storm.runtime.progress import track
from npe2storm.solvers.observed.method import ObservedMethod
from npe2storm.solvers.observed.windows import LOST, WON, Trace
from npe2storm.validation.comparison import Trial
from npe2storm.validation.held_out import RUN, by_prediction

NOTE = (
    "For the answers with the guarantee observed, the runs are windows that start so far apart as to be "
    "nearly independent, with the inputs as they were applied."
)


def observed_trials(result: Result, names: list[str], folds: int) -> Iterator[Trial]:
    space, history = result.space, result.data.as_logged()
    assert history is not None
    block, whole = np.arange(len(history)) * folds // len(history), Trace(space, history)
    runs: dict[str, list[np.ndarray]] = {name: [np.zeros(0, RUN)] for name in names}
    for fold in track(range(folds), "Holding out blocks"):
        method = ObservedMethod(
            space,
            history.without(block == fold),
            result.problem.estimator.confidence,
            result.law.logarithms if result.law else None,
        )
        for name in names:
            formula = result.problem.properties[name].formula
            bounds = evaluator_of(space, method.bound).bounds(formula)
            if not bounds.courses:
                continue
            pessimistic, optimistic = bounds.courses
            # Chosen by the clock alone: the first window after entering a place is not like the others.
            windows, spacing = whole.windows(optimistic), np.ceil(method.stretch(optimistic))
            held = (block[windows.row] == fold) & (windows.row % spacing == 0)
            held &= (bounds.upper - bounds.lower)[windows.cell] < 1
            cell, strict = windows.cell[held], whole.windows(pessimistic)
            surely = np.isin(windows.row[held], strict.row[strict.outcome == WON])
            possibly = windows.outcome[held] != LOST
            estimate = method.estimate(pessimistic, optimistic).value[cell]
            if bounds.complement:
                surely, possibly, estimate = ~possibly, ~surely, 1 - estimate
            columns = bounds.lower[cell], bounds.upper[cell], estimate, surely, possibly
            runs[name].append(np.rec.fromarrays(columns, RUN))
    for name, found in runs.items():
        yield from by_prediction(name, np.concatenate(found))
