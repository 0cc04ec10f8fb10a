"""A linear Gaussian system with closed-form transition probabilities, for the tests of several methods."""

import numpy as np
from scipy.special import ndtr
from scipy.stats import norm

from npe2storm.abstraction.assembly import assemble
from npe2storm.abstraction.layers import Allowed
from npe2storm.arrays import mesh
from npe2storm.problem import make_problem

SD = 0.3
PUSHES = {"idle": [0.0], "push": [0.2]}


def mean(x, u):
    return 0.7 * x + 0.1 * np.roll(x, 1, axis=1) + 0.1 + (u[0] if len(u) else 0)


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, SD, x.shape)


def law(x, u):
    return mean(x, u), norm(scale=SD)


def lipschitz(d):
    return (0.8 if d == 1 else 0.71) * np.exp(-0.5) / SD / (SD * np.sqrt(2 * np.pi)) ** d


def problem(method, edges=("leave",), cells=5, samples=5000, seed=0, estimator=(), **tables):
    """On the unit cube. The goal's edge makes the grid uneven."""
    known = method in ("model-based", "point-mdp")
    keys = {
        "state": {f"x{k}": {"range": [0, 1], "cells": cells, "edge": edge} for k, edge in enumerate(edges)},
        "regions": {"goal": [{"x0": [0.7, 1]}]},
        "data": {"law": law} if known else {"simulator": step, "samples": samples, "seed": seed},
        "properties": {"reach": 'Pmax=? [ !"outside" U<=3 "goal" ]'},
        "estimator": {"method": method, **dict(estimator)},
    }
    return make_problem(keys | tables)


def state_chances(space, centres, sd=SD):
    """The chance of each state under Gaussian noise around each centre."""
    product = np.ones((len(centres), 1))
    for axis, column, scale in zip(space.grid.axes, centres.T, np.broadcast_to(sd, centres.shape[1])):
        if axis.wraps:
            turns = np.arange(-4, 5)[:, None, None] * (axis.hi - axis.lo)
            masses = np.pad(
                np.diff(ndtr((axis.lines + turns - column[:, None]) / scale)).sum(0), [(0, 0), (1, 1)]
            )
        else:
            masses = np.diff(ndtr((np.r_[-np.inf, axis.lines, np.inf] - column[:, None]) / scale))
        product = (product[:, :, None] * masses[:, None]).reshape(len(centres), -1)
    return product @ (space.state_of_slot.reshape(-1, 1) == np.arange(space.n_states))


def points_in_cells(grid, count, seed=0):
    """Of shape (points, cells, d): near every corner, and at random."""
    d, (lo, hi) = len(grid.axes), grid.boxes
    corners = mesh([np.array([1e-9, 1 - 1e-9])] * d)
    spots = np.vstack([corners, np.random.default_rng(seed).random((count, d))])
    return lo + spots[:, None] * (hi - lo)


def dense_bounds(space, abstraction):
    """Of shape (2, cells, actions, states). Building the model also validates its rows."""
    actions = abstraction.supported.shape[1]
    layers = abstraction.layout(Allowed(0, landing=False)).build(None, None)
    model = assemble(layers, tuple(f"a{k}" for k in range(actions)))
    bounds = np.zeros((2, len(model.row_start) - 1, space.n_states))
    rows = np.repeat(np.arange(len(model.row_start) - 1), np.diff(model.row_start))
    bounds[:, rows, model.target] = model.lower, model.upper
    return bounds[:, : space.n_cells * actions].reshape(2, space.n_cells, actions, -1)
