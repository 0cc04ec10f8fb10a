"""An interval model as layers of rows. A step of the system goes through each of them once.

The first layer has a row for each place and action. Its targets are the rows of the second, and so on; the
last one's are places again. A model with one layer is *flat*, and any other is *staged*.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Literal

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.rows import MOST_TRANSITIONS, SMALLEST_BOUND, Rows
from npe2storm.abstraction.spooling import spooled
from npe2storm.arrays import Bools, Ints, chunks
from npe2storm.pctl.syntax import Formula
from npe2storm.runtime.progress import track
from npe2storm.space.states import StateSpace

ROWS_AT_ONCE = 2000  # that are flattened


@dataclass(frozen=True, eq=False)
class Layers:
    states: ModelStates
    has_row: Bools  # (places, actions)
    tried: Bools  # those of them of which anything is known
    rows: tuple[Rows, ...]
    is_disturbed: bool = False  # whether the first layer is the disturbances' choice
    leak: float = 0.0  # with which every step may go to `unknown`, so that no run need last for ever
    staged: "Layers | None" = None  # what a flat model was made from, which has the best single values

    @classmethod
    def flat(
        cls, space: StateSpace, supported: Bools, blocks: Iterable[Rows], spool: Path | None = None
    ) -> "Layers":
        """From the cells' rows. With a folder to `spool` to, only a block is in memory at a time."""
        states, beyond = ModelStates(space), space.n_states - space.n_cells
        has_row = np.vstack([np.ones_like(supported), np.arange(supported.shape[1]) == np.zeros((beyond, 1))])

        def whole() -> Iterator[Rows]:
            for block in blocks:
                yield replace(block, lower=np.minimum(block.lower.clip(SMALLEST_BOUND), block.upper))
            yield replace(Rows.sure(np.full(beyond, space.unknown, np.int32)), chance=None)

        rows = spooled(whole(), spool) if spool else Rows.joined(list(whole()))
        return cls(states, has_row, np.pad(supported, [(0, beyond), (0, 0)]), (rows,))

    @property
    def transitions(self) -> int:
        return sum(len(rows.target) for rows in self.rows)

    @property
    def leaks(self) -> bool:
        """By more than rounding hides."""
        return self.leak > 1e-12

    @cached_property
    def row_of(self) -> Ints:
        """(places, actions) in the first layer; -1 for none."""
        return np.where(self.has_row, np.cumsum(self.has_row).reshape(self.has_row.shape) - 1, -1)

    def reached(self, first: Ints) -> list[Ints]:
        """Those rows of the first layer, and in each later one the rows to which they lead."""
        found = [first]
        for rows, after in zip(self.rows, self.rows[1:]):
            is_own, is_met = np.zeros(len(rows), bool), np.zeros(len(after), bool)
            is_own[found[-1]] = True
            is_met.put(rows.target[is_own.repeat(rows.lengths)], True)
            found.append(np.flatnonzero(is_met))
        return found

    def part(self, first: Ints) -> tuple[Rows, ...]:
        """The layers with only the rows that are `reached`."""
        reached = self.reached(first)
        taken = [rows.take(own) for rows, own in zip(self.rows, reached)]
        for depth, own in enumerate(reached[1:]):
            number = np.zeros(len(self.rows[depth + 1]), np.int32)
            number[own] = np.arange(len(own))
            taken[depth] = replace(taken[depth], target=number[taken[depth].target])
        return tuple(taken)

    def only(self, kept: Bools) -> "Layers":
        """With these of the (places, actions)."""
        return replace(self, has_row=kept, tried=self.tried & kept, rows=self.part(self.row_of[kept]))

    def flattened(self) -> "Layers":
        if len(self.rows) == 1:
            return self
        every = np.arange(len(self.rows[0]))
        blocks = [
            reduce(lambda after, rows: rows.then(after), reversed(self.part(every[some])))
            for some in track(list(chunks(len(every), max(ROWS_AT_ONCE, len(every) // 50))), "Flattening")
        ]
        rows = Rows.joined(blocks)
        return replace(self, rows=(replace(rows, target=rows.target.astype(np.int32)),), staged=self)


@dataclass(frozen=True)
class Allowed:
    """What a model may take, and what it is for."""

    budget: int | None  # transitions up to which landing states are made finer; None leaves it to the method
    formulas: Sequence[Formula] = ()
    copies: float = 1.0  # of each state, in the model that follows those
    landing: bool = True
    flat: bool = False
    actions: Literal["auto", "all", "useful"] = "auto"  # auto: all, if they fit
    within_cells: bool = False  # whether no landing state may span two cells


@dataclass(frozen=True, eq=False)
class Layout:
    """A model whose size is known before it is built. `build` takes a folder to spool to, or None."""

    transitions: int  # as foreseen
    build: Callable[[Executor | None, Path | None], Layers]
    prunes: bool = False  # whether only the actions that the problem's properties use are to be exported
    most: float = MOST_TRANSITIONS  # that a run may build

    @classmethod
    def flat(
        cls,
        space: StateSpace,
        supported: Bools,
        transitions: int,
        rows: Callable[[Executor | None], Iterable[Rows]],
    ) -> "Layout":
        return cls(transitions, lambda executor, spool: Layers.flat(space, supported, rows(executor), spool))
