"""From blocks of interval rows to a whole interval MDP, in memory or on disk."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.model_rewards import model_rewards
from npe2storm.abstraction.rows import SMALLEST_BOUND, Rows
from npe2storm.arrays import Bools, Ints
from npe2storm.imdp import SUM_TOLERANCE, IntervalMDP, ModelError

COLUMNS = {"target": np.int32, "lower": np.float64, "upper": np.float64}


def assemble(
    states: ModelStates,
    actions: tuple[str, ...],
    blocks: Iterable[Rows],
    comment: str = "",
    kept: Bools | None = None,
    spool: Path | None = None,
) -> IntervalMDP:
    """`kept` is as in a `Layout`. With a folder to `spool` to, only a block is in memory at a time; the
    model then serves for writing, and for as long as the folder is there."""
    space = states.space
    kept = np.ones((space.n_cells, len(actions)), bool) if kept is None else kept
    beyond = np.tile(np.arange(len(actions)) == 0, (space.n_states - space.n_cells, 1))
    has_row = np.vstack([kept, beyond])[states.owner]
    columns: dict[str, Any] = {
        name: Spooled(spool / name, kind) if spool else [] for name, kind in COLUMNS.items()
    }
    lengths = []
    for block in _in_model_order(states, blocks, int(kept.sum())):
        lengths.append(block.lengths)
        np.minimum(np.maximum(block.lower, SMALLEST_BOUND, out=block.lower), block.upper, out=block.lower)
        if spool:
            _require_feasible(block)
        for name, column in columns.items():
            column.append(getattr(block, name))
    for name in () if spool else COLUMNS:
        columns[name] = np.concatenate(columns[name])
    return (SpooledModel if spool else IntervalMDP)(
        state_start=np.r_[0, np.cumsum(has_row.sum(1))],
        row_start=np.r_[0, np.cumsum(np.concatenate(lengths))],
        labels=states.labels,
        initial=space.initial,
        action_names=actions,
        action=np.nonzero(has_row)[1],
        comment=comment,
        rewards=model_rewards(states, *np.nonzero(has_row)),
        **columns,
    )


def _in_model_order(states: ModelStates, blocks: Iterable[Rows], of_cells: int) -> Iterator[Rows]:
    """After the cells' rows come the single ones that lead from `outside` and `unknown` to `unknown`."""
    space, done = states.space, 0
    for block in blocks:
        yield block if states.landing is None else _renumbered(block, states.of_target)
        if done < of_cells == (done := done + len(block.lengths)):
            count = space.n_states - space.n_cells
            yield Rows(np.ones(count, int), np.full(count, space.unknown, np.int32), *np.ones((2, count)))


def _renumbered(block: Rows, number: Ints) -> Rows:
    starts = np.r_[0, np.cumsum(block.lengths)]
    order = csr_array(
        (np.arange(starts[-1]), number[block.target], starts), (len(block.lengths), number.max() + 1)
    )
    order.sort_indices()
    return Rows(
        block.lengths, order.indices.astype(np.int32), block.lower[order.data], block.upper[order.data]
    )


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
        """For a solver, which needs all of it: the system pages it in and out."""
        return np.memmap(self.path, self.dtype, "c")


class SpooledModel(IntervalMDP):
    """Its transitions are `Spooled`, and were checked as they came."""

    def __post_init__(self) -> None:
        pass

    def mapped(self) -> IntervalMDP:
        return IntervalMDP(**{name: getattr(self, name) for name in self.__dataclass_fields__})
