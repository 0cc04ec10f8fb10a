"""A simulator's samples as a data file."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from npe2storm.data.simulator import Simulator
from npe2storm.data.transitions import Actions, transition_table
from npe2storm.errors import InputError
from npe2storm.executors import open_executor
from npe2storm.files import refuse_to_overwrite, staged
from npe2storm.problem import Problem, load_problem

SUFFIXES = (".csv", ".tsv", ".parquet", ".npz")


def sample(
    problem: Problem | Path | str,
    out: Path | str | None = None,
    *,
    samples: int | None = None,
    points_only: bool = False,
    workers: int = 1,
    scheduler: str | None = None,
) -> pl.DataFrame:
    """The transitions that `run` would draw, also written to `out` if given. With `points_only`, just
    the states and actions to step from, which needs no simulator. `samples` overrides the problem's."""
    problem = load_problem(problem)
    if out is not None:
        out = Path(out)
        if out.suffix.lower() not in SUFFIXES:
            raise InputError(f"{out}: the name must end in one of {', '.join(SUFFIXES)}")
        refuse_to_overwrite([out], problem.files)
    n, actions = (
        problem.samples if samples is None else problem.checked_samples(samples),
        problem.actions or Actions.named(),
    )
    if points_only:
        x, action = (problem.simulator or Simulator(_absent, problem.domain, actions)).points(n, problem.seed)
        table = transition_table(problem.names, actions, x, action, None)
    elif problem.simulator:
        with open_executor(workers, scheduler) as executor:
            data = problem.simulator.draw(n, problem.seed, executor, problem.cache)
        table = transition_table(problem.names, actions, data.x, data.action, data.y)
    else:
        raise InputError(f"{problem.source} names no simulator in [data]; add one, or use --points-only")
    if out is not None:
        with staged(out.parent) as scratch, (scratch / out.name).open("wb") as file:
            _write(table, file, out.suffix.lower())
    return table


def _write(table: pl.DataFrame, file: Any, suffix: str) -> None:
    if suffix == ".parquet":
        table.write_parquet(file)
    elif suffix == ".npz":
        arrays: Any = {c.name: c.to_numpy().astype(float if c.dtype.is_float() else str) for c in table}
        np.savez(file, **arrays)
    else:
        table.write_csv(file, separator="\t" if suffix == ".tsv" else ",")


def _absent(*_: object) -> None:
    """Stands for a simulator that runs elsewhere."""
