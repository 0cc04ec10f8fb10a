"""Small problems that are given by equations, and their simulation."""

import numpy as np
from scipy import stats

from npe2storm import make_problem, run


def problem_of(dynamics, noise, formula='P=? [ G<=3 !"outside" ]', cells=8, budget=60_000, **tables):
    state = {name: {"range": [-1, 1], "cells": cells} for name in dynamics}
    keys = {"state": state, "dynamics": dynamics, "noise": noise, "properties": {"p": formula}}
    return make_problem(keys | {"model": {"transitions": budget}} | tables)


def answer_of(problem):
    return run(problem, engine="native").answers["p"]


def staying(step, start, steps=3, runs=4000):
    """The least and the greatest chance to stay that a simulation leaves plausible. A run that becomes
    undefined counts both ways."""
    rng, x = np.random.default_rng(0), np.tile(start, (runs, 1))
    inside, undefined = np.ones(runs, bool), np.zeros(runs, bool)
    for _ in range(steps):
        x = step(x, np.zeros(0), rng)
        undefined |= inside & np.isnan(x).any(1)
        inside &= (np.abs(x) <= 1).all(1)
    least, most = inside.sum(), (inside | undefined).sum()
    return stats.beta.ppf(1e-6, least + 1e-9, runs - least + 1), stats.beta.isf(
        1e-6, most + 1, runs - most + 1e-9
    )
