import linear_systems as system
import numpy as np
import pytest
from linear_systems import dense_bounds
from pytest import approx
from scipy.stats import binomtest
from small_problems import walk_problem

from npe2storm import run
from npe2storm.errors import InputError
from npe2storm.routes.lattice.methods import abstract
from npe2storm.routes.samples import gather

# 500 samples from the first of three cells: 400 stay, and 100 leave.
DATA = {"x": np.linspace(0, 0.4, 500)[:, None], "x_next": np.repeat([0.1, 2.0], [400, 100])[:, None]}


def bounds_of(**keys):
    problem = system.problem("empirical", cells=2, **keys)
    space, empirical = abstract(problem, gather(problem, None))
    bounds = dense_bounds(space, empirical)
    assert np.count_nonzero(bounds[1]) == empirical.expected_transitions()
    return bounds[:, :, 0]


def test_chebyshev_margin_is_the_papers():
    lower, upper = bounds_of(data=DATA)  # Example 5.6: 500 samples give 0.1
    assert lower[0] == approx([0.7, 0, 0, 0.1, 0]) and upper[0] == approx([0.9, 0.1, 0.1, 0.3, 0])
    assert (lower[1:, -1] == 1).all()


def test_clopper_pearson_shares_the_risk_among_entries():
    lower, upper = bounds_of(data=DATA, estimator={"margin": "clopper-pearson"})
    expected = [binomtest(k, 500).proportion_ci(1 - 0.05 / 4) for k in (400, 0, 0, 100)]
    assert np.c_[lower[0], upper[0]][:4] == approx(np.array(expected))


def test_inputs_between_the_actions_are_refused():
    data = DATA | {"u": np.random.default_rng(0).random((500, 1))}
    with pytest.raises(InputError, match="exactly each input"):
        bounds_of(data=data, inputs={"u": {"values": [0, 1]}})


def test_a_reward_is_estimated_from_the_frequencies_and_not_midway_between_wide_bounds():
    problem = walk_problem(
        state={"x": {"range": [0, 1], "cells": 10, "edge": "clip"}},
        actions={},
        data={"simulator": lambda x, u, rng: rng.uniform(0, 0.2, x.shape), "samples": 500},
        rewards={"level": "x"},
        properties={"later": 'R{"level"}=? [ I=2 ]'},
        estimator={"method": "empirical"},
    )
    assert run(problem, engine="native").answers["later"].estimate == pytest.approx(
        np.full(10, 0.1), abs=0.02
    )
