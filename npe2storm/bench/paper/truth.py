"""True reach-avoid probabilities of the paper's two-dimensional examples, by quadrature of their laws."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import norm

from npe2storm.arrays import Floats, mesh
from npe2storm.bench.quadrature import Part, Quadrature
from npe2storm.data.known_law import Law, components
from npe2storm.data.usercode import UserCode
from npe2storm.pctl.syntax import horizon
from npe2storm.problem import Problem
from npe2storm.problem.shipped import example_folder

QUADRATURE_CELLS = 100  # per axis
SPOTS = np.vstack([[0.5, 0.5], mesh([np.array([1e-6, 1 - 1e-6])] * 2)])  # a cell's centre and corners


def shipped_function(example: str, name: str) -> Callable[..., Any]:
    return UserCode.find(f"{example}.py:{name}", example_folder(example))


def gaussian_switch(x: Floats, u: Floats) -> Any:
    """The law of the examples `bistable` and `bistable_control`."""
    return shipped_function("bistable_cauchy", "mean")(x, u) + (u if len(u) else 0), norm(scale=0.1**0.5)


def true_values(problem: Problem, law: Law) -> Floats:
    """The best policy's chance of the property "reach", of shape (spots, *grid shape)."""
    assert problem.actions is not None
    grid, fine, inputs = problem.grid(), problem.grid((QUADRATURE_CELLS,) * 2), problem.actions.inputs
    lo, hi = grid.boxes
    points = np.vstack([fine.centres, (lo + SPOTS[:, None] * (hi - lo)).reshape(-1, 2)])
    goal, avoid = (problem.regions[name].contains(points) for name in ("goal", "avoid"))
    laws: list[list[Part]] = []
    for u in inputs:
        (part,) = components(law, points, u)
        per_axis = zip(fine.axes, part.noises(), part.mean.T)
        masses = [np.diff(noise.cdf(axis.lines - mean[:, None])) for axis, noise, mean in per_axis]
        laws.append([(1.0, masses)])
    steps = horizon(problem.properties["reach"].formula) or 0
    return Quadrature(points, laws, steps, goal, avoid).probability().reshape(len(SPOTS), *grid.shape)
