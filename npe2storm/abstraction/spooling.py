"""Rows on disk, for a model that is only written."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.abstraction.rows import Rows
from npe2storm.imdp import SUM_TOLERANCE, IntervalMDP, ModelError

COLUMNS = {"target": np.int32, "lower": np.float64, "upper": np.float64}


def spooled(blocks: Iterable[Rows], folder: Path) -> Rows:
    """They serve for as long as the folder is there."""
    lengths, columns = (
        [],
        dict[str, Any]({name: Spooled(folder / name, kind) for name, kind in COLUMNS.items()}),
    )
    for block in blocks:
        _require_feasible(block)
        lengths.append(block.lengths)
        for name, column in columns.items():
            column.append(getattr(block, name))
    return Rows(np.concatenate(lengths), **columns)


def mapped(rows: Rows) -> Rows:
    """For a solver, which needs all of them."""
    return Rows(rows.lengths, np.asarray(rows.target), np.asarray(rows.lower), np.asarray(rows.upper))


def _require_feasible(block: Rows) -> None:
    """What a model in memory checks of itself."""
    starts = np.cumsum(block.lengths) - block.lengths
    least, most = np.add.reduceat(block.lower, starts), np.add.reduceat(block.upper, starts)
    if not (block.lengths.all() and (least <= 1 + SUM_TOLERANCE).all() and (most >= 1 - SUM_TOLERANCE).all()):
        raise ModelError("a row admits no distribution")


class Spooled:
    """An array in a file, which grows at its end and is read by slices."""

    def __init__(self, path: Path, dtype: type) -> None:
        self.path, self.dtype, self.length = path, np.dtype(dtype), 0

    def append(self, values: np.ndarray) -> None:
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)
        self.length += len(values)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, span: slice) -> np.ndarray:
        begin, end, _ = span.indices(self.length)
        return np.fromfile(self.path, self.dtype, end - begin, offset=begin * self.dtype.itemsize)

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        """The system pages it in and out."""
        return np.memmap(self.path, self.dtype, "c")


class SpooledModel(IntervalMDP):
    """Its transitions are `Spooled`, and were checked as they came."""

    def __post_init__(self) -> None:
        pass
