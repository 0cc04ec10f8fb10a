"""bounds.csv, policy.csv, rule.csv and the table of states."""

import json
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from npe2storm.abstraction.layout import ModelStates
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Actions
from npe2storm.pctl.staging import Staging
from npe2storm.results.folder import RULE_FILE
from npe2storm.results.result import Answer, Result
from npe2storm.runtime.progress import track
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.axis import ValueAxis
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace

ROWS_AT_ONCE = 500_000


def write_states(states: ModelStates, path: Path, stages: int = 1) -> None:
    """Each place's box, empty for `outside` and `unknown`; its labels; the cell that it lies in; and what
    remains there of each formula that the model follows."""
    space = states.space
    parts = [_cells(space.grid), pl.DataFrame({"state": states.beyond})]
    if states.landing is not None:
        parts.append(_boxes(space, states.landing))
    if states.start is not None:
        parts.append(_start(space, states.start, states.originals - 1))
    boxes = pl.concat(parts, how="diagonal")[states.original].with_columns(state=np.arange(states.count))
    labels = {Staging(stages).name(name): holds for name, holds in states.labels.items()}
    carried = (pl.when(pl.Series(holds)).then(pl.lit(name)) for name, holds in labels.items())
    with path.open("wb") as file:
        boxes.with_columns(
            labels=pl.concat_str(carried, separator=" ", ignore_nulls=True).replace("", None),
            cell=pl.when(pl.Series(states.owner < space.n_cells)).then(pl.Series(states.owner)),
        ).with_columns(
            pl.Series(f"progress of {name}", names, pl.String) for name, names in states.progress.items()
        ).write_csv(file)


def write_bounds(result: Result, path: Path) -> None:
    cells = _cells(result.space.grid)
    with path.open("wb") as file:
        for name, answer in result.answers.items():
            columns = {
                key: None if (values := getattr(answer, key)) is None else pl.Series(values.ravel())
                for key in ("lower", "upper", "estimate", "imdp_lower", "imdp_upper", "verdict")
            }
            table = cells.select(pl.lit(as_text(name)).alias("property"), pl.all(), **columns)
            table.write_csv(file, include_header=not file.tell())


def write_policy(result: Result, path: Path) -> None:
    """The columns for a formula's progress and for a shield are there only if a property has them. Any rules
    for all steps go into a file beside it."""
    answers = [answer for answer in result.answers.values() if answer.policy is not None]
    cells, actions = _cells(result.space.grid), result.data.actions
    columns = ["property", "step", *cells.columns, "action", *actions.input_names]
    columns += ["progress", "next_progress"] * any(answer.progress for answer in answers)
    columns += ["allowed"] * any(answer.shield for answer in answers)
    with path.open("wb") as file:
        file.write(pl.DataFrame(schema=columns).write_csv().encode())
        for answer in answers:
            for rows in _policy_rows(answer, cells, actions):
                lacking = dict.fromkeys(set(columns).difference(rows.columns))
                rows.with_columns(**lacking).select(map(pl.selectors.by_name, columns)).write_csv(
                    file, include_header=False
                )
    if any(answer.shield and answer.shield.rule for answer in answers):
        _write_rules(result, path.with_name(RULE_FILE))


def _write_rules(result: Result, path: Path) -> None:
    """Each shield's one rule for all steps, with its own bounds."""
    cells, actions = _cells(result.space.grid), result.data.actions
    with path.open("wb") as file:
        for name, answer in result.answers.items():
            if rule := answer.shield and answer.shield.rule:
                rows = cells.select(pl.lit(as_text(name)).alias("property"), pl.all())
                rows = rows.hstack(_taken(actions, rule.policy.ravel())).with_columns(
                    allowed=_listed(actions, rule.allowed), lower=rule.lower.ravel(), upper=rule.upper.ravel()
                )
                rows.write_csv(file, include_header=not file.tell())


def _policy_rows(answer: Answer, cells: pl.DataFrame, actions: Actions) -> Iterator[pl.DataFrame]:
    """A policy on landing states has rows for the cells at step 0 alone."""
    assert answer.policy is not None
    space, progress, finer = answer.space, answer.progress, answer.landing_policy
    table, after = answer.policy.reshape(len(answer.policy), len(cells)), progress.after if progress else None
    allowed = answer.shield.allowed.reshape(*table.shape, -1) if answer.shield else None
    stationary, first = len(table) - 1 if answer.horizon is None else -1, 0
    name = pl.lit(as_text(answer.name))
    if finer and len(table):
        rows = [cells.hstack(_taken(actions, table[0]))]
        if finer.start:
            point = _start(space, finer.start[0], space.n_states + finer.grid.n_cells)
            rows.append(point.hstack(_taken(actions, np.array([finer.start[1]]))))
        yield pl.concat(rows).with_columns(step=0, property=name)
        cells, table, first = _boxes(space, finer.grid), finer.table, int(not progress and stationary != 0)
        after = None if after is None else after[:, np.r_[space.grid.cell_of(finer.grid.centres), -1]]
    if progress:  # leaving the ranges moves it too
        cells = pl.concat([cells, pl.DataFrame({"state": [space.n_cells]})], how="diagonal")
        table = np.pad(table, [(0, 0), (0, 1)], constant_values=-1)
        allowed = None if allowed is None else np.pad(allowed, [(0, 0), (0, 1), (0, 0)])
    at_once = max(1, ROWS_AT_ONCE // len(cells))
    for begin in track(range(first, len(table), at_once), "Writing the policy"):
        block = slice(begin, begin + at_once)
        row, cell = np.divmod(np.arange(table[block].size) + begin * len(cells), len(cells))
        found = cells[cell].hstack(_taken(actions, table[block].ravel()))
        if progress and after is not None:
            names = pl.Series([as_text(each) for each in progress.names])
            found = found.with_columns(
                progress=names.gather(row), next_progress=names.gather(after[row, cell])
            )
        else:
            found = found.with_columns(step=pl.Series(row).replace(stationary, None))
        if allowed is not None:
            found = found.with_columns(allowed=_listed(actions, allowed[block]))
        yield found.with_columns(property=name)


def _boxes(space: StateSpace, landing: Grid) -> pl.DataFrame:
    """The landing states. An axis of values shows them, as it does for the cells."""
    pairs = zip(space.grid.axes, landing.axes)
    listed = (own if isinstance(own, ValueAxis) and own.cells == fine.cells else fine for own, fine in pairs)
    return _cells(Grid(tuple(listed))).with_columns(pl.col("state") + space.n_states)


def _start(space: StateSpace, point: Floats, state: int) -> pl.DataFrame:
    cell = _cells(space.grid)[int(space.grid.cell_of(point[None])[0])]
    ranged = [(axis.name, x) for axis, x in zip(space.grid.axes, point) if not isinstance(axis, ValueAxis)]
    sides = (pl.lit(x).alias(f"{name}_{end}") for name, x in ranged for end in ("lo", "hi"))
    return cell.with_columns(*sides, state=pl.lit(state, pl.Int64))


def _taken(actions: Actions, chosen: Ints) -> list[pl.Series]:
    index = pl.Series(chosen, dtype=pl.Int32).replace(-1, None)
    columns = {"action": [as_text(name) for name in actions.names]} | dict(
        zip(actions.input_names, actions.inputs.T)
    )
    return [pl.Series(name, values).gather(index) for name, values in columns.items()]


def _listed(actions: Actions, allowed: Bools) -> pl.Series:
    """As JSON, since a name may hold any separator."""
    sets, index = np.unique(np.packbits(allowed.reshape(-1, len(actions)), 1), axis=0, return_inverse=True)
    lists = (list(compress(actions.names, members)) for members in np.unpackbits(sets, 1))
    return pl.Series([json.dumps(names, ensure_ascii=False) for names in lists]).gather(index.ravel())


def _cells(grid: Grid) -> pl.DataFrame:
    columns = [pl.Series("state", np.arange(grid.n_cells))]
    for axis, index in zip(grid.axes, np.unravel_index(np.arange(grid.n_cells), grid.shape)):
        for end, sides in zip(("lo", "hi"), axis.sides):
            shown = [as_text(side) for side in sides.tolist()] if sides.dtype.kind == "U" else sides
            columns.append(pl.Series(f"{axis.name}_{end}", shown).gather(index))
    return pl.DataFrame(columns)
