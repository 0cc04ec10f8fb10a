"""A policy as a function of the state and the step."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from pydantic import ValidationError

from npe2storm.arrays import Floats, Ints
from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError, suggest
from npe2storm.problem.recorded import recalls_of
from npe2storm.problem.schema import DisturbanceKeys, Input, StateVariable
from npe2storm.results.controller import Controller
from npe2storm.results.folder import RESULT_FILE, RESULT_VERSION, read_result_file
from npe2storm.results.result import Result
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.axis import axis_from
from npe2storm.space.grid import Grid

POLICY_FILE = "policy.csv"


@dataclass(frozen=True, eq=False)
class Policy:
    grid: Grid
    actions: Actions
    table: Ints  # (steps, cells), indices of actions; -1 where the data support none
    horizon: int | None  # None: the table's last step applies from then on
    recalls: tuple[Recall, ...] = ()  # how each variable comes from a log
    time_unit: str = ""  # of a step

    def begin(self) -> Controller:
        """A controller for one run, which keeps the step and what the state recalls of the past."""
        return Controller(self)

    def __call__(self, state: ArrayLike, step: int = 0) -> Floats | str | None:
        """The input to apply, or the action's name if the actions have no inputs.
        None where the data support no action, and beyond the state ranges."""
        index = self._index(state, step)
        if index < 0:
            return None
        return self.actions.inputs[index].copy() if self.actions.input_names else self.actions.names[index]

    def action(self, state: ArrayLike, step: int = 0) -> str | None:
        """The name of the action to take, or None."""
        index = self._index(state, step)
        return None if index < 0 else self.actions.names[index]

    def indices(self, states: ArrayLike, step: int) -> Ints:
        """The action's index for each row of `states`, or -1."""
        points = self.grid.states(states)
        if step < 0 or (self.horizon is not None and step >= self.horizon):
            raise InputError(
                f"the policy has no step {step}; steps count from 0 and its horizon is {self.horizon}"
            )
        cell = self.grid.cell_of(points)
        return np.where(cell >= 0, self.table[min(step, len(self.table) - 1), cell], -1)

    def _index(self, state: ArrayLike, step: int) -> int:
        names = self.grid.names
        if np.size(state) != len(names) or not np.isfinite(point := self.grid.states(state)).all():
            raise InputError(f"a state is one finite number for each of {', '.join(names)}, not {state!r}")
        return int(self.indices(point, step)[0])


def load_policy(source: Result | Path | str, name: str | None = None) -> Policy:
    """From a result, or the folder that a run wrote. `name` is the property's, if there are several."""
    if not isinstance(source, Path | str):
        having = {key: answer for key, answer in source.answers.items() if answer.policy is not None}
        answer: Any = having[_choose(having, name, source.problem.name)]
        keys = source.problem.keys
        table = answer.policy.reshape(len(answer.policy), source.space.n_cells)
        return Policy(
            source.space.grid,
            source.data.actions,
            table,
            answer.horizon,
            recalls_of(keys.state, keys.inputs, keys.disturbances),
            source.data.time_unit,
        )

    folder = Path(source).parent if Path(source).is_file() else Path(source)
    if (document := read_result_file(folder)) is None:
        raise InputError(f"{folder} has no {RESULT_FILE} of ours; name the folder that `npe2storm run` wrote")
    try:
        return _stored_policy(folder, document, name)
    except (KeyError, TypeError, AttributeError, ValidationError):
        raise InputError(f"{folder / RESULT_FILE} was edited or damaged; run the problem again") from None


def _stored_policy(folder: Path, document: dict[str, Any], name: str | None) -> Policy:
    if document["format_version"] > RESULT_VERSION:  # which is also the version of the policy file
        raise InputError(f"{folder} was written by a later release of npe2storm; upgrade to read it")
    entries = {
        key: entry for key, entry in document["properties"].items() if entry["policy_steps"] is not None
    }
    name = _choose(entries, name, str(folder))
    grid = Grid(tuple(map(axis_from, document["grid"])))
    stored = document["actions"]
    actions = Actions(tuple(stored["names"]), np.array(stored["inputs"], float), tuple(stored["input_names"]))
    table = _read_table(folder / POLICY_FILE, name, actions, entries[name]["policy_steps"], grid.n_cells)
    keys = document["problem"]
    state = {key: StateVariable.model_validate(entry) for key, entry in keys["state"].items()}
    inputs = {key: Input.model_validate(entry) for key, entry in keys.get("inputs", {}).items()}
    given = keys.get("disturbances", {})
    disturbances = {key: DisturbanceKeys.model_validate(entry) for key, entry in given.items()}
    return Policy(
        grid,
        actions,
        table,
        entries[name]["horizon"],
        recalls_of(state, inputs, disturbances),
        document["data"]["time_unit"],
    )


def _choose(names: Collection[str], name: str | None, source: str) -> str:
    if not names:
        raise InputError(f"{source} has no policy; that takes several actions and a Pmax or Pmin property")
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None or name not in names:
        fault = "has several policies, so name the property" if name is None else f"has no policy {name!r}"
        raise InputError(f"{source} {fault}; {suggest(name or '', names)}")
    return name


def _read_table(path: Path, name: str, actions: Actions, steps: int, cells: int) -> Ints:
    index = {as_text(action): i for i, action in enumerate(actions.names)} | {"": -1}
    rows = pl.scan_csv(path, infer_schema=False, glob=False).filter(pl.col("property") == as_text(name))
    table = np.full((steps, cells), -2, np.int32)
    try:
        step, state, action = rows.select(
            pl.col("step").cast(pl.UInt32).fill_null(max(steps - 1, 0)),
            pl.col("state").cast(pl.UInt32),
            pl.col("action").fill_null("").replace_strict(index, return_dtype=pl.Int32),
        ).collect(engine="streaming")
        table[step.to_numpy(), state.to_numpy()] = action.to_numpy()
        whole = len(step) == table.size and (table > -2).all()
    except (pl.exceptions.PolarsError, IndexError, FileNotFoundError):
        whole = False
    if not whole:
        raise InputError(
            f"{path} lacks one row of a known action for each step and cell; run the problem again"
        )
    return table
