"""A system with a known law: as a black box for npe2storm, and as a law for the quadrature."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, mesh
from npe2storm.bench.quadrature import Quadrature
from npe2storm.problem import Problem, make_problem

Box = list[tuple[float, float]]
Chance = Callable[[Floats], Floats]  # per state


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
    hazard: Chance | None = None  # of being thrown out of the ranges
    sticking: Chance | None = None  # of the mean being x itself
    # Axes of whole numbers, with the law of their next value; they stop at the lower end of their range.
    whole: dict[int, Callable[[Floats], Any]] = field(default_factory=dict)

    def step(self, x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
        mean = self.mean(x, u[0])
        if self.sticking:
            mean = np.where((rng.random(len(x)) < self.sticking(x))[:, None], x, mean)
        y = mean + self.scale(x) * self.noise.rvs(size=x.shape, random_state=rng)
        for axis, law in self.whole.items():
            y[:, axis] = np.maximum(law(x).rvs(size=len(x), random_state=rng), self.ranges[axis][0])
        if self.hazard:
            y[:, 0] += 2 * np.ptp(self.ranges[0]) * (rng.random(len(x)) < self.hazard(x))
        return y

    def problem(self, samples: int, seed: int, method: str = "adaptive") -> Problem:
        names = [f"x{axis + 1}" for axis in range(len(self.ranges))]
        path = f'!"outside" U<={self.steps} "goal"' if self.goal else f'G<={self.steps} !"outside"'
        axes = [
            {"values": list(range(int(lo), int(hi) + 1))}
            if axis in self.whole
            else {"range": (lo, hi), "cells": self.cells}
            for axis, (lo, hi) in enumerate(self.ranges)
        ]
        keys: dict[str, Any] = {
            "state": dict(zip(names, axes)),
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

    def quadrature(self, points: Floats, per_cell: int) -> Quadrature:
        """With `per_cell` pieces to each side of a cell."""
        lines = [np.linspace(lo, hi, self.cells * per_cell + 1) for lo, hi in self.ranges]
        for axis in self.whole:
            lines[axis] = np.arange(self.ranges[axis][0] - 0.5, self.ranges[axis][1] + 1)
        points = np.vstack([mesh([(line[1:] + line[:-1]) / 2 for line in lines]), points])
        points[:, list(self.whole)] = points[:, list(self.whole)].round()
        scales = np.broadcast_to(self.scale(points), points.shape)

        def masses(mean: Floats) -> list[Floats]:
            return [
                np.diff(self.whole[axis](points).cdf(line[1:, None]).T, prepend=0)
                if axis in self.whole
                else np.diff(self.noise.cdf((line - mean[:, [axis]]) / scales[:, [axis]]))
                for axis, line in enumerate(lines)
            ]

        alive = 1 - self.hazard(points) if self.hazard else 1.0
        sticks = self.sticking(points) if self.sticking else 0.0
        stuck = [(alive * sticks, masses(points))] if self.sticking else []
        laws = [[(alive * (1 - sticks), masses(self.mean(points, u))), *stuck] for u in self.inputs.values()]
        return Quadrature(points, laws, self.steps, self.in_goal(points) if self.goal else None)
