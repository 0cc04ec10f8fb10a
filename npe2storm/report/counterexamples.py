"""counterexamples.csv: real runs that broke a property."""

from pathlib import Path

import numpy as np
import polars as pl

from npe2storm.pctl.names import fresh_name
from npe2storm.results.result import Result
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.solvers.forward.runs import Run
from npe2storm.space.axis import ValueAxis


def write_counterexamples(result: Result, path: Path) -> None:
    """There is no file if there are none."""
    tables = [
        _table(result, name, number, run)
        for name, answer in result.answers.items()
        for number, run in enumerate(answer.start.failures if answer.start else ())
    ]
    if tables:
        with path.open("wb") as file:
            pl.concat(tables, how="diagonal_relaxed").write_csv(file)


def _table(result: Result, name: str, number: int, run: Run) -> pl.DataFrame:
    """A row for each state, with what was done there. Nothing was in the last."""
    controller, rows = result.problem.controller, len(run.states)
    actions = controller.actions if controller else result.data.actions
    columns: dict[str, list[object]] = {}
    for axis, values in zip(result.problem.domain.axes, run.states.T.tolist()):
        labels = dict(enumerate(map(as_text, axis.labels))) if isinstance(axis, ValueAxis) else {}
        columns[axis.name] = [labels.get(value, str(value)) for value in values] if labels else values
    taken = run.taken(actions.inputs)
    if len(actions) > 1 and (taken[:, 0] >= 0).all():
        columns["action"] = [as_text(actions.names[int(index)]) for index in taken[:, 0]] + [None]
    for key, values in zip(actions.input_names, taken[:, 1:].T.tolist()):
        columns[key] = [*values, None]
    place = {"property": [as_text(name)] * rows, "run": [number] * rows, "step": np.arange(rows)}
    return pl.DataFrame({fresh_name(key, columns): values for key, values in place.items()} | columns)
