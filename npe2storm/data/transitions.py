"""Sampled transitions, and the actions they were taken under."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.history import History
from npe2storm.data.recall import Recall
from npe2storm.errors import InputError
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.grid import Grid

if TYPE_CHECKING:
    import polars as pl

FEWEST_PAIRS = 10
LARGEST = 1e30  # of any value: the estimator works in single precision, and a larger one is an error code


@dataclass(frozen=True)
class Disturbance:
    """An input that is not ours to choose."""

    name: str
    lo: float
    hi: float
    values: tuple[float, ...] = ()  # all that it takes; empty for any within its range
    levels: int = 0  # the fewest at which its range is probed

    def drawn(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.values, count) if self.values else rng.uniform(self.lo, self.hi, count)


@dataclass(frozen=True, eq=False)
class Actions:
    """The finite choices of the controller, and what acts on the system beside them."""

    names: tuple[str, ...]
    inputs: Floats  # (actions, inputs); no columns where the actions are mere names
    input_names: tuple[str, ...]
    pooled: bool = False  # from [inputs]: the law is conditioned on the input, so actions share samples
    disturbances: tuple[Disturbance, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def inputs_at(self, x: Floats, action: Ints) -> Floats:
        """Of an action in each of these states."""
        return self.inputs.take(action, axis=0)

    def index_of(self, u: Floats) -> Ints:
        """The action whose inputs each row of `u` equals up to rounding, or -1. The actions form a grid."""
        index, found = np.zeros(len(u), np.int32), np.ones(len(u), bool)
        for logged, offered in zip(u.T, self.inputs.T):
            levels = np.array(list(dict.fromkeys(offered)))  # in the grid's order
            rank = np.argsort(levels)
            nearest = rank[np.searchsorted((levels[rank][1:] + levels[rank][:-1]) / 2, logged)]
            found &= np.abs(logged - levels[nearest]) <= 1e-6 * (np.ptp(levels) or abs(levels[0]))
            index = index * len(levels) + nearest.astype(np.int32)
        return np.where(found, index, -1)

    @property
    def input_spans(self) -> tuple[Floats, Floats]:
        """The least and the greatest that each action's may be."""
        return self.inputs, self.inputs

    @classmethod
    def named(cls, names: Sequence[str] = ("default",)) -> "Actions":
        return cls(tuple(names), np.zeros((len(names), 0)), ())


@dataclass(frozen=True, eq=False)
class Transitions:
    """Sample i moved from x[i] to y[i]. Every x lies within the state ranges."""

    x: Floats  # (n, d)
    y: Floats  # (n, d)
    actions: Actions
    action: Ints  # (n,) index into actions; -1 for a logged input that equals no action's
    u: Floats | None = None  # (n, inputs) when the actions are pooled
    # For a log, the unbroken stretch that each sample belongs to: samples of one stretch are
    # adjacent and in time order. None where samples are independent.
    stretch: Ints | None = None
    # (2, d) the box from which we drew the starts, evenly over it and over the actions; None if recorded.
    drawn_from: Floats | None = None
    # (n, every - 1, d) the states at the rows that a step passes over; NaN where a reading is missing.
    between: Floats | None = None
    step_time: float | None = None  # the duration of a step, in `time_unit`
    time_unit: str = ""
    skipped_rows: int = 0  # rows with an empty cell
    started_outside: int = 0  # pairs dropped because they start beyond the ranges
    notes: tuple[str, ...] = ()  # what else the reader of the file has to say
    history: History | None = None  # of a log
    recalls: tuple[Recall, ...] = ()  # how each variable was read from recorded data
    variables: Grid | None = None  # the names, values and edges under which they were taken
    reading: tuple[tuple[str, str], ...] | None = None  # the further keys that said what recorded data mean
    w: Floats | None = None  # (n, disturbances) when there are any
    # Further steps, whose outcome is missing for a reason and so may be anything: their y is all NaN.
    lost: "Transitions | None" = None
    # Per variable, the program of an equation that is a first guess, or None. See `Equations.guesses`.
    guesses: tuple[tuple | None, ...] = ()

    def __len__(self) -> int:
        return len(self.x)

    def only(self, kept: Bools) -> "Transitions":
        """Some of the samples. A stretch is broken where any are left out."""
        stretch = None if self.stretch is None else (self.stretch + np.cumsum(~kept))[kept]
        u, w, between = (None if rows is None else rows[kept] for rows in (self.u, self.w, self.between))
        x, y, action = self.x[kept], self.y[kept], self.action[kept]
        history = replace(self.history, sampled=self.history.sampled[kept]) if self.history else None
        return replace(
            self, x=x, y=y, action=action, u=u, w=w, stretch=stretch, between=between, history=history
        )

    @property
    def conditions(self) -> list[Floats]:
        """What the law is conditioned on: the state, then any inputs, then any disturbances."""
        return [part for part in (self.x, self.u, self.w) if part is not None]

    def as_logged(self) -> History | None:
        """None where samples are independent."""
        if self.stretch is None:
            return None
        return self.history or History.of_steps(self.x, self.y, np.r_[False, np.diff(self.stretch) == 0])


def refuse_lost(data: Transitions) -> None:
    """For a method that would leave out the steps whose outcome is lost, and the failures with them."""
    if data.lost:
        raise InputError(
            f"{len(data.lost):,} steps have no outcome, since a reading is missing or a run ends early, and "
            "that depends on the state. This method cannot count them both ways. If they hide failures, add "
            'a row for each that shows it; if the gaps and ends say nothing, set gaps = "random" in [data]'
        )


def transition_table(
    names: Sequence[str], actions: Actions, x: Floats, action: Ints, w: Floats | None, y: Floats | None
) -> "pl.DataFrame":
    """The columns of a data file."""
    import polars as pl

    columns = [pl.Series(name, values) for name, values in zip(names, x.T)]
    if len(actions) > 1 and not actions.pooled:
        cells = [as_text(name) for name in actions.names]
        columns.append(pl.Series("action", cells, pl.Enum(cells)).gather(action))
    columns += [
        pl.Series(name, values[action]) for name, values in zip(actions.input_names, actions.inputs.T)
    ]
    if w is not None:
        columns += [pl.Series(each.name, values) for each, values in zip(actions.disturbances, w.T)]
    if y is not None:
        columns += [pl.Series(f"{name}_next", values) for name, values in zip(names, y.T)]
    return pl.DataFrame(columns)
