"""True probabilities of a system whose law is known, by plain quadrature on a fine grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints

Chooser = Callable[[Floats, int], Ints]  # from states and the step to actions
Part = tuple[Floats | float, list[Floats]]  # of a mixture: its weight, and per axis (points, pieces) masses


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Values are kept constant on the pieces of the grid, and the noise's mass in each piece is exact."""

    points: Floats  # the pieces' centres, then the points of interest
    laws: list[list[Part]]  # per action
    steps: int
    reached: Bools | None  # per point; None if the task is to survive
    failed: Bools | bool = False

    def probability(self, choose: Chooser | None = None) -> Floats:
        """At the points of interest, under the policy `choose` or else under the best one."""
        pieces = int(np.prod([masses.shape[1] for masses in self.laws[0][0][1]]))
        reached = np.zeros(len(self.points), bool) if self.reached is None else self.reached
        values = np.where(self.reached is None, 1.0, reached)
        for step in reversed(range(self.steps)):
            by_action = np.array(
                [
                    sum(weight * _expect(masses, values[:pieces]) for weight, masses in law)
                    for law in self.laws
                ]
            )
            chosen = by_action.argmax(0) if choose is None else choose(self.points, step)
            onward = by_action[chosen, np.arange(len(chosen))]
            values = np.where(reached, 1, np.where(self.failed, 0, onward))
        return values[pieces:]


def _expect(masses: list[Floats], values: Floats) -> Floats:
    parts = []
    for rows in np.array_split(np.arange(len(masses[0])), len(masses[0]) // 2000 + 1):
        partial = masses[0][rows] @ values.reshape(masses[0].shape[1], -1)
        for mass in masses[1:]:
            partial = (mass[rows, None] @ partial.reshape(len(rows), mass.shape[1], -1))[:, 0]
        parts.append(partial[:, 0])
    return np.concatenate(parts)
