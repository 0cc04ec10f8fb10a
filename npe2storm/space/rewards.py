"""What one step earns, as a function of the state in which it starts and of the action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npe2storm.arrays import Bools, Floats
from npe2storm.errors import InputError
from npe2storm.space.axis import Axis
from npe2storm.space.expression import RELATIONS, Expression
from npe2storm.space.grid import Grid
from npe2storm.space.inequality import Inequality
from npe2storm.space.interval_arithmetic import Interval
from npe2storm.space.regions import Region

PIECES = 20_000  # of the ranges, times the actions, on which a reward's extremes are sought
FAINTEST = 1e-9  # the least chance of leaving that counts under a known law, whose tails never end

# For each run its action's index; or from a controller, a row of that index (-1 for none) and the inputs.
Taken = NDArray[Any]


@dataclass(frozen=True, eq=False)
class StepReward:
    """`range` is what a step may earn where nothing is known of the run."""

    expression: Expression  # of the state variables, and then of the quantities that the action fixes
    variables: int
    fixed: Floats  # (2, actions, quantities) the least and the greatest of each under each action
    range: tuple[float, float]
    # Whether nothing bounds it below, and above, where runs have left the state ranges.
    unbounded: tuple[bool, bool] = False, False
    faintest: float = 0.0  # a share of the steps beyond the ranges that the samples would not have shown
    # For each of those two sides, (2, variables): how far a step may go towards each lower and upper face of
    # the ranges, if nothing bounds it beyond that face; and else 0.
    strides: Floats | None = None
    is_declared: bool = False  # whether the user's own range bounds it out there

    @classmethod
    def parse(
        cls, text: str, domain: Grid, regions: Mapping[str, Region], quantities: Sequence[Axis], fixed: Floats
    ) -> "StepReward":
        """With a range that holds all that a step from within the state ranges can earn."""
        example = 'a reward such as "heater + 0.1 * abs(level - 2)"'
        expression = Expression.parse(text, [*domain.axes, *quantities], example, regions)
        reward = cls(expression, len(domain.axes), fixed, (-np.inf, np.inf))
        used = [index in reward._read for index in range(len(domain.axes))]
        parts = max(int((PIECES / fixed.shape[1]) ** (1 / max(sum(used), 1))), 1)
        lines = [np.linspace(axis.lo, axis.hi, 1 + parts**uses) for axis, uses in zip(domain.axes, used)]
        least, greatest = reward._on_mesh(
            [
                (axis.values, axis.values) if uses and axis.values is not None else (ends[:-1], ends[1:])
                for axis, ends, uses in zip(domain.axes, lines, used)
            ]
        )
        if not (np.isfinite(least).all() and np.isfinite(greatest).all()):
            raise InputError(
                f"{text!r} is infinite or undefined somewhere within the ranges; bound it with min or max"
            )
        return replace(reward, range=(float(least.min()), float(greatest.max())))

    @property
    def depends_on_action(self) -> bool:
        return any(index >= self.variables for index in self._read)

    @property
    def jumps(self) -> list[Region]:
        """Its comparisons of a state variable with a number. They get grid lines, as regions do."""
        found = (Inequality(Expression(step, [step])) for step in self.expression.steps)
        return [each for each in found if any(map(each.cuts, range(self.variables)))]

    def widened(self, values: ArrayLike) -> "StepReward":
        values = np.r_[np.ravel(values), self.range]
        values = values[np.isfinite(values)]
        return replace(self, range=(float(values.min()), float(values.max())))

    def beyond(self, domain: Grid, x: Floats | None, y: Floats) -> "StepReward":
        """With what a run may earn past those faces of the ranges that these steps cross. With no steps, as
        under a known law, that is all faces. Without `x`, the `y` are where runs from the start left."""
        ends, outwards = np.array([domain.lo, domain.hi]), np.array([[-1.0], [1.0]])
        crossed = np.array([(y < domain.lo).any(0), (y > domain.hi).any(0)]) | (not len(y))
        crossed &= [axis.leaves for axis in domain.axes]
        reward, left = self, y[((y < domain.lo) | (y > domain.hi)).any(1)]
        for action in range(self.fixed.shape[1] if self.depends_on_action else 1):
            reward = reward.widened(self.at(left, action))
        if self.is_declared or not crossed.any():
            return reward
        found = np.zeros((2, *ends.shape)) + reward.range[0]
        for face, index in zip(*np.nonzero(crossed)):
            box = np.where(crossed, outwards * np.inf, ends)
            box[1 - face, index] = ends[face, index]
            least, greatest = self._on_mesh([(lo[None], hi[None]) for lo, hi in box.T])
            found[:, face, index] = least.min(), greatest.max()
        is_open = ~np.isfinite(found)
        strides = np.inf if x is None or not len(y) else np.array([(x - y).max(0), (y - x).max(0)])
        return replace(
            reward.widened(found),
            unbounded=(bool(is_open[0].any()), bool(is_open[1].any())),
            faintest=0 if x is None else 1 / len(y) if len(y) else FAINTEST,
            strides=np.where(is_open, strides, 0),
        )

    def may_escape(self, domain: Grid, lo: Floats, hi: Floats, steps: int) -> Bools:
        """(2, boxes) whether some policy could get from each to where nothing bounds it below, and above."""
        if self.strides is None or steps < 1:
            return np.zeros((2, len(lo)), bool)
        distance = np.stack([lo - domain.lo, domain.hi - hi], 1)
        return np.asarray((distance / steps < self.strides[:, None]).any((2, 3)))

    def at(self, points: Floats, action: Taken | int) -> tuple[Floats, Floats]:
        """The least and the greatest for each point, which differ only by a disturbance."""
        is_row = np.ndim(action) == 2
        fixed = list(zip(*np.moveaxis(self.fixed[:, 0 if is_row else action], -1, 1)))
        if is_row:
            fixed[: np.shape(action)[1]] = zip(np.transpose(action), np.transpose(action))
        least, greatest = self.expression.over([*zip(points.T, points.T), *fixed])
        return least + np.zeros(len(points)), greatest + np.zeros(len(points))

    def over(
        self, cells: Grid, parts: Grid, roughness: Sequence[Floats] | None = None
    ) -> tuple[Floats, Floats]:
        """The least and the greatest on each of the `parts`, for (actions, *parts). An axis that it does
        not depend on has one entry. With `roughness`, it is the mean for a run that is spread over the part:
        on each axis, that share of its width says how far its mean place may lie from the middle."""
        sides: list[Any] = []
        for whole, axis in zip(cells.axes, parts.axes):
            # Only the cells know which of their sides carry probability.
            inset = np.diff(axis.lines) * 1e-3
            first, last = (
                whole.slot(x).clip(1, whole.cells) for x in (axis.lines[:-1] + inset, axis.lines[1:] - inset)
            )
            ends = whole.slot_ends[0][first], whole.slot_ends[1][last]
            sides.append(tuple(end[1:-1].clip(*ends) for end in axis.slot_ends))
        least, greatest = self._on_mesh(sides)
        if roughness is not None and self._is_continuous:
            # The mean of a bent reward lies off the middle too, by a quarter of its range at a kink.
            own = [np.ix_(np.zeros(1), *roughness)[1 + k] for k in self._read if k < self.variables]
            share = reduce(np.maximum, own, np.zeros(1))
            middle = self._on_mesh([((lo + hi) / 2,) * 2 for lo, hi in sides])
            bend = np.abs(least + greatest - sum(middle)) / 2
            least = np.maximum(least, middle[0] + share * (least - middle[0]) - bend)
            greatest = np.minimum(greatest, middle[1] + share * (greatest - middle[1]) + bend)
        return np.fmax(least, self.range[0]), np.fmin(greatest, self.range[1])

    @property
    def _is_continuous(self) -> bool:
        """Within a part; each comparison of a variable with a number is a grid line."""
        program = self.expression.program
        jumps = sum(item in RELATIONS if isinstance(item, str) else not np.isscalar(item) for item in program)
        return jumps == len(self.expression.steps)

    def _on_mesh(self, sides: Sequence[Interval]) -> tuple[Floats, Floats]:
        variables = list(zip(*(np.ix_([0], *ends)[1:] for ends in zip(*sides))))
        fixed = np.moveaxis(self.fixed, -1, 1).reshape(2, -1, self.fixed.shape[1], *[1] * len(sides))
        least, greatest = self.expression.over([*variables, *zip(*fixed)])
        return least + np.zeros([1] * (len(sides) + 1)), greatest + np.zeros([1] * (len(sides) + 1))

    @property
    def _read(self) -> set[int]:
        """A region counts as reading none: it only ever gives 0 or 1."""
        return {item for item in self.expression.program if isinstance(item, int)}
