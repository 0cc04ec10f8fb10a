"""Systems with a known law, and their true probabilities by plain quadrature."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.problem import Problem, make_problem

Box = list[tuple[float, float]]
Chooser = Callable[[Floats, int], Ints]  # from states and the step to actions


@dataclass(frozen=True)
class System:
    """x' = mean(x, u) + scale(x) w, the components of w being independent draws of `noise`.

    The task is to reach `goal` within `steps`, or without one to survive them. Leaving the ranges fails.
    """

    mean: Callable[[Floats, float], Floats]
    scale: Callable[[Floats], Any]
    noise: Any  # a frozen distribution of scipy.stats
    ranges: Box
    cells: int  # per axis
    steps: int
    goal: Box | None = None
    inputs: dict[str, float] = field(default_factory=lambda: {"idle": 0.0})
    one_trajectory: bool = False

    def step(self, x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
        return self.mean(x, u[0]) + self.scale(x) * self.noise.rvs(size=x.shape, random_state=rng)

    def problem(self, samples: int, seed: int, method: str = "adaptive") -> Problem:
        names = [f"x{axis + 1}" for axis in range(len(self.ranges))]
        path = f'!"outside" U<={self.steps} "goal"' if self.goal else f'G<={self.steps} !"outside"'
        keys: dict[str, Any] = {
            "state": {name: {"range": ends, "cells": self.cells} for name, ends in zip(names, self.ranges)},
            "regions": {"goal": [dict(zip(names, map(list, self.goal)))]} if self.goal else {},
            "properties": {"task": f"Pmax=? [ {path} ]"},
            "estimator": {"method": method},
        }
        if self.one_trajectory:
            return make_problem(keys | {"data": {"x": self.trajectory(samples, seed)}})
        data = {"simulator": self.step, "samples": samples, "seed": seed}
        return make_problem(keys | {"data": data, "actions": self.inputs})

    def trajectory(self, steps: int, seed: int) -> Floats:
        x = np.zeros((steps + 1, 1, len(self.ranges)))
        for t, shock in enumerate(self.noise.rvs(size=x[1:].shape, random_state=seed)):
            x[t + 1] = self.mean(x[t], 0.0) + self.scale(x[t]) * shock
        return x[:, 0]

    def in_goal(self, points: Floats) -> Bools:
        lo, hi = np.transpose(self.goal or [(np.inf, -np.inf)])
        return np.asarray(((lo <= points) & (points <= hi)).all(1))


class Quadrature:
    """The task's probability at some points. Values are kept constant on `per_cell` pieces of each side
    of a cell, and the noise's mass in each piece is exact."""

    def __init__(self, system: System, points: Floats, per_cell: int) -> None:
        self.system = system
        lines = [np.linspace(lo, hi, system.cells * per_cell + 1) for lo, hi in system.ranges]
        nodes = mesh([(line[1:] + line[:-1]) / 2 for line in lines])
        self.points, self.n_nodes = np.vstack([nodes, points]), len(nodes)
        scales = np.broadcast_to(system.scale(self.points), self.points.shape).T[..., None]
        self.masses = [
            [
                np.diff(system.noise.cdf((line - centre[:, None]) / scale))
                for line, centre, scale in zip(lines, system.mean(self.points, u).T, scales)
            ]
            for u in system.inputs.values()
        ]

    def probability(self, choose: Chooser | None = None) -> Floats:
        """Under the policy `choose`, or else under the best one."""
        done = self.system.in_goal(self.points)
        values = done * 1.0 if self.system.goal else np.ones(len(done))
        for step in reversed(range(self.system.steps)):
            by_action = np.array([_expect(masses, values[: self.n_nodes]) for masses in self.masses])
            chosen = by_action.argmax(0) if choose is None else choose(self.points, step)
            values = np.where(done, 1, by_action[chosen, np.arange(len(chosen))])
        return values[self.n_nodes :]


def _expect(masses: list[Floats], values: Floats) -> Floats:
    parts = []
    for rows in np.array_split(np.arange(len(masses[0])), len(masses[0]) // 2000 + 1):
        partial = masses[0][rows] @ values.reshape(masses[0].shape[1], -1)
        for mass in masses[1:]:
            partial = (mass[rows, None] @ partial.reshape(len(rows), mass.shape[1], -1))[:, 0]
        parts.append(partial[:, 0])
    return np.concatenate(parts)
