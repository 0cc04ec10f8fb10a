"""Small problems with known behaviour, for the tests of what users touch."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from npe2storm import run
from npe2storm.abstraction.staged.tuning import TUNING as MODEL_TUNING
from npe2storm.cli.app import main
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.problem import make_problem

WALK_FILE = """
[state]
x = { range = [0, 1], cells = 10 }

[regions]
goal = [{ x = [0.8, 1] }]

[actions]
left = -0.1
right = 0.1

[data]
simulator = "walk.py:step"
samples = 1500

[properties]
reach = 'Pmax=? [ !"outside" U<=3 "goal" ]'
"""
WALK_CODE = "def step(x, u, rng):\n    return x + u + rng.normal(0, 0.1, x.shape)\n"


def walk(x, u, rng):
    return x + u.sum() + rng.normal(0, 0.1, x.shape)


def walk_problem(**tables):
    """The walk of WALK_FILE, with some tables replaced."""
    keys = {
        "state": {"x": {"range": [0, 1], "cells": 10}},
        "regions": {"goal": [{"x": [0.8, 1]}]},
        "actions": {"left": -0.1, "right": 0.1},
        "data": {"simulator": walk, "samples": 1500},
        "properties": {"reach": 'Pmax=? [ !"outside" U<=3 "goal" ]'},
    }
    return make_problem(keys | tables)


def write_walk(folder, text=WALK_FILE, code=WALK_CODE):
    (folder / "walk.py").write_text(code)
    (folder / "problem.toml").write_text(text, encoding="utf-8")
    return folder / "problem.toml"


def autoregression(coefficient, shocks):
    x = np.zeros(len(shocks))
    for t in range(1, len(x)):
        x[t] = coefficient * x[t - 1] + shocks[t]
    return x


def command(capsys, *arguments):
    """The exit status, standard output and standard error of a command."""
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code, *capsys.readouterr()


def answered(state, data, formula, **tables):
    """The result of one property, and its answer."""
    keys = {"state": state, "data": data, "properties": {"p": formula}} | tables
    result = run(make_problem(keys), engine="native")
    return result, result.answers["p"]


def holds(answer, start, truth, widest, slack=1e-9):
    """The bounds at `start` hold the truth and are no wider than that; the interval model's hold it too."""
    (lower,), (upper,) = answer.at(start)
    cell = answer.space.grid.cell_of(answer.space.grid.states(start))[0]
    assert lower - slack <= truth <= upper + slack and upper - lower <= widest, (lower, truth, upper)
    assert answer.imdp_lower.flat[cell] - slack <= truth <= answer.imdp_upper.flat[cell] + slack


@contextmanager
def tuned(**numbers):
    """The default method with some of its numbers changed."""
    own = TUNING if numbers.keys() <= vars(TUNING).keys() else MODEL_TUNING
    assert numbers.keys() <= vars(own).keys()
    with mock.patch.dict(vars(own), numbers):
        yield
