"""A policy without a grid: at each step, a network's values of the actions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from npe2storm.arrays import Floats, Ints
from npe2storm.solvers.forward.network import Network

MEMORY_INPUTS = 16  # a network tells so many memories apart


@dataclass(frozen=True, eq=False)
class Senses:
    """What a network is shown of a state: an angle as its cosine and sine, and the memory."""

    periods: Floats  # of each variable; 0 unless it wraps
    memories: Ints  # those that have an input of their own

    def __call__(self, x: Floats, memory: Ints) -> Floats:
        wraps = self.periods > 0
        if not (wraps.any() or len(self.memories)):
            return x
        angles, flags = 2 * np.pi * x[:, wraps] / self.periods[wraps], np.zeros((len(x), MEMORY_INPUTS))
        flags[:, : len(self.memories)] = memory[:, None] == self.memories
        return np.hstack(
            [
                x[:, ~wraps],
                np.cos(angles),
                np.sin(angles),
                flags[:, : MEMORY_INPUTS * bool(len(self.memories))],
            ]
        )


@dataclass(frozen=True, eq=False)
class Stage:
    senses: Senses
    network: Network

    def values(self, x: Floats, memory: Ints) -> Floats:
        """Of the best action, as a share of what remains to be gained."""
        return expit(self.network(self.senses(x, memory)).max(1).astype(float))


@dataclass(frozen=True, eq=False)
class LearnedPolicy:
    """Stage i serves step `first + i`. The first serves earlier steps too, and the last later ones."""

    stages: tuple[Stage, ...]
    first: int = 0

    @classmethod
    def always(cls, action: int, actions: int, variables: int) -> "LearnedPolicy":
        layer = np.zeros((variables + 1, actions), np.float32)
        layer[-1, action] = 1
        network = Network(np.zeros(variables), np.ones(variables), (layer,))
        return cls((Stage(Senses(np.zeros(variables), np.zeros(0, int)), network),))

    @cached_property
    def only_action(self) -> int | None:
        """If it is `always` the same."""
        last = [stage.network.layers[-1] for stage in self.stages]
        best = {int(layer[-1].argmax()) for layer in last}
        return best.pop() if len(best) == 1 and not any(layer[:-1].any() for layer in last) else None

    def stage(self, step: int) -> Stage:
        return self.stages[min(max(step - self.first, 0), len(self.stages) - 1)]

    def actions(self, step: int, x: Floats, memory: Ints) -> Ints:
        if self.only_action is not None:
            return np.full(len(x), self.only_action)
        stage = self.stage(step)
        return stage.network.best(stage.senses(x, memory))

    def __call__(self, step: int, runs: Ints, x: Floats, memory: Ints) -> Ints:
        return self.actions(step, x, memory)
