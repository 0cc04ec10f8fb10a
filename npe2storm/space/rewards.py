"""What one step earns, as a function of the state in which it starts and of the action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from npe2storm.arrays import Floats, Ints
from npe2storm.errors import InputError
from npe2storm.space.axis import Axis
from npe2storm.space.expression import Expression
from npe2storm.space.grid import Grid
from npe2storm.space.inequality import Inequality
from npe2storm.space.interval_arithmetic import Interval
from npe2storm.space.regions import Region

PIECES = 20_000  # of the ranges, times the actions, on which a reward's extremes are sought


@dataclass(frozen=True, eq=False)
class StepReward:
    """`range` is what a step may earn where nothing is known of the run."""

    expression: Expression  # of the state variables, and then of the quantities that the action fixes
    variables: int
    fixed: Floats  # (2, actions, quantities) the least and the greatest of each under each action
    range: tuple[float, float]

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

    def at(self, points: Floats, action: Ints | int) -> tuple[Floats, Floats]:
        """The least and the greatest for each point, which differ only by a disturbance."""
        fixed = list(zip(*np.moveaxis(self.fixed[:, action], -1, 1)))
        least, greatest = self.expression.over([*zip(points.T, points.T), *fixed])
        return least + np.zeros(len(points)), greatest + np.zeros(len(points))

    def over(self, cells: Grid, parts: Grid) -> tuple[Floats, Floats]:
        """The least and the greatest on each of the `parts` of the cells, for (actions, *parts).
        An axis that it does not depend on has one entry."""
        sides = []
        for whole, axis in zip(cells.axes, parts.axes):
            # Only the cells know which of their sides carry probability.
            least, greatest = (
                ends[whole.slot(axis.centres).clip(1, whole.cells)] for ends in whole.slot_ends
            )
            lo, hi = (ends[1:-1].clip(least, greatest) for ends in axis.slot_ends)
            sides.append((lo, hi))
        least, greatest = self._on_mesh(sides)
        return np.fmax(least, self.range[0]), np.fmin(greatest, self.range[1])

    def _on_mesh(self, sides: Sequence[Interval]) -> tuple[Floats, Floats]:
        variables = list(zip(*(np.ix_([0], *ends)[1:] for ends in zip(*sides))))
        fixed = np.moveaxis(self.fixed, -1, 1).reshape(2, -1, self.fixed.shape[1], *[1] * len(sides))
        least, greatest = self.expression.over([*variables, *zip(*fixed)])
        return least + np.zeros([1] * (len(sides) + 1)), greatest + np.zeros([1] * (len(sides) + 1))

    @property
    def _read(self) -> set[int]:
        """A region counts as reading none: it only ever gives 0 or 1."""
        return {item for item in self.expression.program if isinstance(item, int)}
