"""The recursion behind every bound, apart from what it runs on and from what it is for.

    V_k = objective.settle(expect(V_{k+1}, k), k)

Values are kept at *places*: the states of a model, or sub-cells. An operator gives the expected next value
per action, a chooser picks among those, and `expect` is the two together. The objective says where a run
ends, and what it is then worth. Source: Zhang and Soudjani, (2.11) and (2.12).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.runtime.progress import track

Expect = Callable[[Floats, int], Floats]  # from the values after a step, and its number


class Objective(Protocol):
    def settle(self, expected: Floats, step: int) -> Floats:
        """The values before a step, from those expected after it."""

    def at(self, places: Ints | slice) -> "Objective":
        """The same objective on some of the places."""


@dataclass(frozen=True, eq=False)
class Reaching:
    """`stay U goal`, where the goal counts from step `first` on. The sets are over the places."""

    stay: Bools
    goal: Bools
    first: int
    won: float = 1.0  # the worth of reaching the goal; with 0, the values are the chances of failing

    @property
    def lost(self) -> float:
        return 1 - self.won

    def at(self, places: Ints | slice) -> "Reaching":
        return replace(self, stay=self.stay[places], goal=self.goal[places])

    def settle(self, expected: Floats, step: int) -> Floats:
        values = np.where(self.stay, expected, self.lost)
        return np.where(self.goal, self.won, values) if step >= self.first else values


def backwards(expect: Expect, objective: Objective, values: Floats, steps: int, title: str) -> Floats:
    """From the values after `steps` steps to those before the first."""
    for step in track(range(steps - 1, -1, -1), title, steps):
        values = objective.settle(expect(values, step), step)
    return values


def iterates(
    expect: Expect, objective: Objective, values: Floats, step: int
) -> Iterator[tuple[Floats, float]]:
    """The same step for ever: each new iterate, and the most that a value moved."""
    while True:
        previous, values = values, objective.settle(expect(values, step), step)
        yield values, float(np.abs(values - previous).max())
