"""Reading a policy's table back from the folder that a run wrote."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from npe2storm.arrays import Bools, Ints
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError
from npe2storm.results.folder import RULE_FILE
from npe2storm.results.progress import Progress
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.grid import Grid


@dataclass(frozen=True, eq=False)
class Stored:
    table: Ints
    allowed: Bools | None
    progress: Progress | None


def read_table(
    path: Path, name: str, actions: Actions, shape: tuple[int, int], progress: list[str] | None, shield: bool
) -> Stored:
    """`shape` has the numbers of rows and of cells. Rows go by step, or by the names of the `progress`."""
    with _rows_of(path, name) as rows:
        return _read(rows, path.name == RULE_FILE, actions, shape, progress, shield)


def read_landing_table(
    path: Path, name: str, actions: Actions, cells: Grid, landing: Grid, entry: dict[str, Any]
) -> tuple[Stored, Ints]:
    """What the policy does at the cells, and its table over the landing states. `entry` is the property's in
    result.json."""
    count, progress, state = entry["policy_steps"], entry["progress"], pl.col("state").cast(pl.Int64)
    box = landing.cell_of(cells.centres)
    with _rows_of(path, name) as rows:
        is_first = (pl.col("step") == "0").fill_null(False)
        first = _read(
            rows.filter(is_first & (state < cells.n_cells)), True, actions, (1, cells.n_cells), None, False
        )
        # The state after the cells is for leaving the ranges; the landing states have the highest numbers.
        number = (
            pl.when(state == cells.n_cells)
            .then(landing.n_cells)
            .otherwise(state - state.max() + landing.n_cells - 1)
        )
        later = rows.filter(~is_first).with_columns(state=number)
        # A policy by steps has no row for the landing states at step 0.
        later = later.with_columns(step=pl.col("step").cast(pl.Int64) - 1) if progress is None else later
        skipped = int(progress is None and (entry["horizon"] is not None or count > 1))
        stored = _read(later, False, actions, (count - skipped, landing.n_cells), progress, False)
    table = np.pad(stored.table, [(skipped, 0), (0, 0)], constant_values=-1)
    at_cells = np.vstack([first.table, table[1:, box]])
    after = stored.progress and Progress(stored.progress.names, stored.progress.after[:, np.r_[box, -1]])
    return Stored(at_cells, None, after), table


@contextmanager
def _rows_of(path: Path, name: str) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_csv(path, infer_schema=False, glob=False).filter(pl.col("property") == as_text(name))
    except (pl.exceptions.PolarsError, IndexError, FileNotFoundError, ValueError, TypeError):
        raise InputError(
            f"{path} lacks one row of a known action for each step and cell; run the problem again"
        ) from None


def _read(
    rows: pl.LazyFrame,
    is_rule: bool,
    actions: Actions,
    shape: tuple[int, int],
    names: list[str] | None,
    shield: bool,
) -> Stored:
    def numbered(column: str, among: list[str]) -> pl.Expr:
        index = {as_text(name): number for number, name in enumerate(among)} | {"": -1}
        return pl.col(column).fill_null("").replace_strict(index, return_dtype=pl.Int32)

    step = pl.lit(0) if is_rule else pl.col("step").cast(pl.UInt32).fill_null(max(shape[0] - 1, 0))
    found = rows.select(
        pl.col("state").cast(pl.UInt32),
        numbered("action", list(actions.names)),
        *([numbered("next_progress", names)] if names else []),
        *([pl.col("allowed").cast(pl.Categorical)] if shield else []),
        row=numbered("progress", names) if names else step,
    ).collect(engine="streaming")
    place = found["row"].to_numpy(), found["state"].to_numpy()
    table = np.full((shape[0], shape[1] + bool(names)), -2, np.int32)  # with progress, `outside` has rows
    table[place] = found["action"].to_numpy()
    if len(found) != table.size or (table == -2).any():
        raise ValueError
    progress = allowed = None
    if names:
        progress = Progress(tuple(names), np.zeros_like(table))
        progress.after[place] = found["next_progress"].to_numpy()
        if (progress.after < 0).any():
            raise ValueError
    if shield:
        texts = found["allowed"].unique().to_list()
        sets = np.zeros((len(texts), len(actions)), bool)
        for members, text in zip(sets, texts):
            members[[actions.names.index(name) for name in json.loads(text)]] = True
        allowed = np.zeros((*table.shape, len(actions)), bool)
        allowed[place] = sets[found["allowed"].cast(pl.Enum(texts)).to_physical().to_numpy()]
    return Stored(table[:, : shape[1]], None if allowed is None else allowed[:, : shape[1]], progress)
