"""A block of interval rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.imdp import spans

MOST_TRANSITIONS = 15_000_000  # that a run exports; Storm takes about 125 bytes for each
SMALLEST_BOUND = 1e-30  # Storm and PRISM refuse some queries when a lower bound is 0


@dataclass(frozen=True, eq=False)
class Rows:
    """Consecutive rows of a model. Rows run over the states, and within a state over its actions."""

    lengths: Ints
    target: Ints
    lower: Floats
    upper: Floats
    chance: Floats | None = None  # the best single value, where there is one

    def __len__(self) -> int:
        return len(self.lengths)

    @classmethod
    def from_dense(cls, lower: Floats, upper: Floats, negligible: float = 0.0) -> "Rows":
        """From (rows, states) bounds. Entries whose upper bound is at most `negligible` are dropped,
        and that bound goes to the last state, `unknown`."""
        kept = upper > negligible
        upper = upper.copy()
        upper[:, -1] += np.sum(upper[:, :-1], axis=1, where=~kept[:, :-1])
        kept[:, -1] = upper[:, -1] > 0
        return cls(kept.sum(1), np.nonzero(kept)[1].astype(np.int32), lower[kept], upper[kept].clip(max=1))

    @classmethod
    def sure(cls, target: Ints) -> "Rows":
        """A row for each target, which leads there."""
        return cls(np.ones(len(target), int), target, *np.ones((3, len(target))))

    @classmethod
    def joined(cls, blocks: Sequence["Rows"]) -> "Rows":
        if len(blocks) == 1:
            return blocks[0]
        columns = zip(*((each.lengths, each.target, *each.bounds) for each in blocks))
        return cls(*map(np.concatenate, columns))

    @classmethod
    def gathered(cls, count: int, row: Ints, target: Ints, *bounds: Floats) -> "Rows":
        """From entries in any order. Those of one row and target add up."""
        key = row * (int(target.max(initial=0)) + 1) + target
        if (key[1:] <= key[:-1]).any():
            order = np.argsort(key, kind="stable")
            repeats = np.flatnonzero(np.diff(key.take(order)) == 0) + 1
            first, again = np.delete(order, repeats), order[repeats]
            row, target, given = row.take(first), target.take(first), bounds
            bounds = tuple(each.take(first) for each in given)
            for total, each in zip(bounds, given) if len(repeats) else ():
                np.add.at(total, repeats - 1 - np.arange(len(repeats)), each.take(again))
                total.clip(max=1, out=total)
        return cls(np.bincount(row, minlength=count), target, *bounds)

    @property
    def bounds(self) -> tuple[Floats, ...]:
        return (self.lower, self.upper) if self.chance is None else (self.lower, self.upper, self.chance)

    @cached_property
    def start(self) -> Ints:
        return np.r_[0, np.cumsum(self.lengths)]

    @property
    def row(self) -> Ints:
        """Of each entry."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: Ints) -> "Rows":
        entries = spans(self.start, rows)
        return Rows(self.lengths[rows], self.target[entries], *(each[entries] for each in self.bounds))

    def leading_to(self, target: Ints) -> "Rows":
        """With another target for each entry."""
        return Rows.gathered(len(self), self.row, target, *self.bounds)

    def leaking(self, chance: Floats, target: int) -> "Rows":
        """Each row may send up to that chance to the target instead."""
        return self.doubting(np.repeat(chance, self.lengths), target, chance)

    def doubting(self, share: Floats, target: int, chance: Floats | None = None) -> "Rows":
        """That share of each entry may go to the target instead. In a row, that comes to `chance`."""
        if chance is None:
            chance = np.bincount(self.row, share * self.upper, len(self)).clip(max=1)
        some = np.flatnonzero(chance)
        at, kept = self.start[some], replace(self, lower=self.lower * (1 - share))
        added = np.outer([0, 1, 0], chance[some])
        bounds = (np.insert(each, at, own) for each, own in zip(kept.bounds, added))
        return Rows(self.lengths + (chance > 0), np.insert(self.target, at, target), *bounds)

    def then(self, after: "Rows") -> "Rows":
        """These rows and those of their targets, as one step. What the lower ends leave of a row's mass may
        all go where a final target is likeliest, or least likely."""
        later = after.take(self.target)
        entry = later.row
        row, lower, upper = self.row[entry], self.lower[entry], self.upper[entry]
        key = row * (int(later.target.max(initial=0)) + 1) + later.target
        order = np.argsort(key, kind="stable")
        first = np.flatnonzero(np.diff(key[order], prepend=-1))

        def over(combine: np.ufunc, values: Floats) -> Floats:
            return combine.reduceat(values[order], first)

        row = row[order[first]]
        free = (1 - np.add.reduceat(self.lower, self.start[:-1])).clip(0)[row]
        is_in_all = np.diff(first, append=len(key)) == self.lengths[row]
        least = over(np.add, lower * later.lower) + free * is_in_all * over(np.minimum, later.lower)
        most = over(np.add, lower * later.upper) + free * over(np.maximum, later.upper)
        most = np.minimum(most, over(np.add, upper * later.upper)).clip(max=1)
        return Rows(np.bincount(row), later.target[order[first]], np.minimum(least, most), most)
