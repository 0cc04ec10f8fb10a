"""Regions given by inequalities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.errors import InputError
from npe2storm.space.axis import Axis
from npe2storm.space.expression import Expression
from npe2storm.space.grid import Grid, slot_boxes
from npe2storm.space.interval_arithmetic import Interval

HALVINGS_PER_AXIS, MOST_PIECES = 4, 200_000  # the effort spent on boxes that plain intervals leave open
EXAMPLE = 'an inequality such as "x**2 + 2 * y <= 1"'


@dataclass(frozen=True, eq=False)
class Inequality:
    expression: Expression

    @classmethod
    def parse(cls, text: str, axes: Sequence[Axis]) -> "Inequality":
        expression = Expression.parse(text, axes, EXAMPLE)
        if not expression.is_condition:
            raise InputError(f"cannot read {text!r} at its end; write {EXAMPLE}")
        return cls(expression)

    def contains(self, points: Floats) -> Bools:
        return self._truth(points, points)[0]

    def over(self, variables: Sequence[Interval]) -> Interval:
        return self.expression.over(variables)

    def cuts(self, axis: int) -> list[float]:
        steps = self.expression.steps
        on_axis = (step for step in steps if any(isinstance(item, int) and item == axis for item in step))
        return [item for step in on_axis for item in step if isinstance(item, float)]

    def classify(self, grid: Grid) -> tuple[Bools, Bools]:
        lo, hi = slot_boxes(grid)
        surely, possibly = np.ones(len(lo), bool), np.zeros(len(lo), bool)
        owner = np.arange(len(lo))
        for axis in [*range(len(grid.axes))] * HALVINGS_PER_AXIS + [-1]:
            sure, possible = self._truth(lo, hi)
            surely[owner[~possible]] = False
            possibly[owner[sure]] = True
            still_open = possible & ~sure & (surely | ~possibly)[owner]
            lo, hi, owner = lo[still_open], hi[still_open], owner[still_open]
            if axis < 0 or len(owner) > MOST_PIECES:
                break
            lo, hi = _halves(lo, hi, axis, grid.hi[axis] - grid.lo[axis])
            owner = np.tile(owner, 2)
        surely[owner], possibly[owner] = False, True
        return surely, possibly

    def _truth(self, lo: Floats, hi: Floats) -> tuple[Bools, Bools]:
        surely, possibly = self.over(list(zip(lo.T, hi.T)))
        return np.broadcast_to(surely, len(lo)), np.broadcast_to(possibly, len(lo))


def _halves(lo: Floats, hi: Floats, axis: int, reach: float) -> tuple[Floats, Floats]:
    """Each box cut in two along the axis; an unbounded one at `reach` from its finite end."""
    a, b = lo[:, axis], hi[:, axis]
    middle = np.where(np.isinf(a), b - reach, np.where(np.isinf(b), a + reach, a / 2 + b / 2))
    upper_lo, lower_hi = lo.copy(), hi.copy()
    upper_lo[:, axis] = lower_hi[:, axis] = middle
    return np.vstack([lo, upper_lo]), np.vstack([lower_hi, hi])
