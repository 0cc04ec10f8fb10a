"""Reading a policy's table back from the folder that a run wrote."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from npe2storm.arrays import Bools, Ints
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError
from npe2storm.results.progress import Progress
from npe2storm.runtime.spreadsheet import as_text

POLICY_FILE, RULE_FILE = "policy.csv", "rule.csv"


@dataclass(frozen=True, eq=False)
class Stored:
    table: Ints
    allowed: Bools | None
    progress: Progress | None


def read_table(
    path: Path, name: str, actions: Actions, shape: tuple[int, int], progress: list[str] | None, shield: bool
) -> Stored:
    """`shape` has the numbers of rows and of cells. Rows go by step, or by the names of the `progress`."""
    try:
        rows = pl.scan_csv(path, infer_schema=False, glob=False).filter(pl.col("property") == as_text(name))
        return _read(rows, path.name == RULE_FILE, actions, shape, progress, shield)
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
