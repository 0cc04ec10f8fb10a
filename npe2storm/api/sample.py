"""A simulator's samples as a data file."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from npe2storm.data.simulator import Simulator
from npe2storm.data.transitions import Actions, transition_table
from npe2storm.errors import InputError
from npe2storm.problem import Problem, load_problem
from npe2storm.runtime.executors import open_executor
from npe2storm.runtime.outputs import Output, spare_inputs
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.grid import Grid

SUFFIXES = (".csv", ".tsv", ".parquet", ".npz")


def sample(
    problem: Problem | Path | str,
    out: Path | str | None = None,
    *,
    samples: int | None = None,
    points_only: bool = False,
    keep_cache: bool = False,
    workers: int = 1,
    scheduler: str | None = None,
    force: bool = False,
) -> pl.DataFrame:
    """The transitions that `run` would draw, also written to `out` if given. With `points_only`, just
    the states and actions to step from, which needs no simulator. `samples` overrides the problem's.
    `keep_cache` vouches that an edit of the simulator has left the cache's samples as they were."""
    problem = load_problem(problem)
    if out is not None:
        out = Path(out)
        if out.suffix.lower() not in SUFFIXES:
            raise InputError(f"{out}: the name must end in one of {', '.join(SUFFIXES)}")
        spare_inputs([out], problem.files)
        output = Output(out.parent, "points" if points_only else "samples", force)
        if not points_only:  # those cost nothing, and may prove the same as the file's
            output.claim([out.name])
    if keep_cache and (points_only or problem.cache is None):
        why = "with --points-only" if points_only else f"since {problem.source} names no cache in [data]"
        raise InputError(f"--keep-cache has no effect {why}; leave it out")
    if not (problem.simulator or points_only):
        raise InputError(f"{problem.source} names no simulator in [data]; add one, or use --points-only")
    simulator = problem.simulator or Simulator(_absent, problem.domain, problem.actions or Actions.named())
    n = problem.samples if samples is None else problem.checked_samples(samples)
    if points_only:
        table = transition_table(problem.names, simulator.actions, *simulator.points(n, problem.seed), None)
    else:
        with open_executor(workers, scheduler) as executor:
            data = simulator.draw(n, problem.seed, executor, problem.cache, keep_cache)
        table = transition_table(problem.names, simulator.actions, data.x, data.action, data.w, data.y)
    table = table.with_columns(_named(table, problem.domain))
    if out is not None:
        with output.writing() as scratch, (scratch / out.name).open("wb") as file:
            _write(table, file, out.suffix.lower())
    return table


def _named(table: pl.DataFrame, domain: Grid) -> Iterator[pl.Series]:
    """The columns of the modes that have names."""
    for axis in domain.axes:
        cells = [as_text(name) for name in axis.labels]
        for column in {axis.name, f"{axis.name}_next"}.intersection(table.columns) if cells else ():
            positions = table[column].to_numpy()
            if (beyond := (positions < axis.lo) | (positions > axis.hi)).any():
                raise InputError(
                    f"the simulator gave {axis.name} = {positions[beyond][0]:g}, which has no name; "
                    f"return a position in its values, from 0 to {len(cells) - 1}"
                )
            yield pl.Series(column, cells, pl.Enum(cells)).gather(axis.nearest(positions))


def _write(table: pl.DataFrame, file: Any, suffix: str) -> None:
    if suffix == ".parquet":
        table.write_parquet(packed := BytesIO())  # polars would call a full disk a fault of the format
        file.write(packed.getbuffer())
    elif suffix == ".npz":
        arrays: Any = {c.name: c.to_numpy().astype(float if c.dtype.is_float() else str) for c in table}
        np.savez(file, **arrays)
    else:
        table.write_csv(file, separator="\t" if suffix == ".tsv" else ",")


def _absent(*_: object) -> None:
    """Stands for a simulator that runs elsewhere."""
