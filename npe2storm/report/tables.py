"""bounds.csv, policy.csv and the table of states."""

from pathlib import Path

import numpy as np
import polars as pl

from npe2storm.abstraction.layout import ModelStates
from npe2storm.results.result import Result
from npe2storm.runtime.progress import track
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.axis import ValueAxis
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace

ROWS_AT_ONCE = 500_000


def write_states(space: StateSpace, states: ModelStates, path: Path) -> None:
    """Each state's box, empty for `outside` and `unknown`; its labels; and the cell that it lies in."""
    parts = [_cells(space.grid), pl.DataFrame({"state": np.arange(space.n_cells, space.n_states)})]
    if states.landing is not None:
        listed = [
            own if isinstance(own, ValueAxis) else fine
            for own, fine in zip(space.grid.axes, states.landing.axes)
        ]
        parts.append(_cells(Grid(tuple(listed))).with_columns(pl.col("state") + space.n_states))
    carried = (pl.when(pl.Series(holds)).then(pl.lit(name)) for name, holds in states.labels.items())
    with path.open("wb") as file:
        pl.concat(parts, how="diagonal").with_columns(
            labels=pl.concat_str(carried, separator=" ", ignore_nulls=True).replace("", None),
            cell=pl.when(pl.Series(states.owner < space.n_cells)).then(pl.Series(states.owner)),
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
    cells, actions = _cells(result.space.grid), result.data.actions
    choices = pl.DataFrame(
        {"action": [as_text(name) for name in actions.names]}
        | dict(zip(actions.input_names, actions.inputs.T))
    )
    steps_at_once = max(1, ROWS_AT_ONCE // len(cells))
    with path.open("wb") as file:
        file.write(
            pl.DataFrame(schema=["property", "step", *cells.columns, *choices.columns]).write_csv().encode()
        )
        for name, answer in result.answers.items():
            if answer.policy is None:
                continue
            stationary = len(answer.policy) - 1 if answer.horizon is None else -1
            for first in track(range(0, len(answer.policy), steps_at_once), "Writing the policy"):
                chosen = answer.policy[first : first + steps_at_once].ravel()
                step, cell = np.divmod(np.arange(len(chosen)), len(cells))
                rows = cells[cell].select(
                    pl.lit(as_text(name)).alias("property"),
                    pl.Series("step", step + first).replace(stationary, None),
                    pl.all(),
                )
                index = pl.Series(chosen, dtype=pl.Int32).replace(-1, None)
                rows.hstack([column.gather(index) for column in choices]).write_csv(
                    file, include_header=False
                )


def _cells(grid: Grid) -> pl.DataFrame:
    columns = [pl.Series("state", np.arange(grid.n_cells))]
    for axis, index in zip(grid.axes, np.unravel_index(np.arange(grid.n_cells), grid.shape)):
        for end, sides in zip(("lo", "hi"), axis.sides):
            shown = [as_text(side) for side in sides.tolist()] if sides.dtype.kind == "U" else sides
            columns.append(pl.Series(f"{axis.name}_{end}", shown).gather(index))
    return pl.DataFrame(columns)
