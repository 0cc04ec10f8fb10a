"""Where actions are as good for the property, the policy stays safe and does not flicker."""

import numpy as np
import pytest
from scipy.stats import norm
from small_problems import answered

from npe2storm import load_policy
from npe2storm.abstraction.ties import break_ties

REGIONS = {"safe": [{"x": [-0.8, 0.8]}], "goal": [{"x": [-0.1, 0.1]}]}
LINE, ACTIONS = {"x": {"range": [-1, 1], "cells": 20}}, {"down": -0.15, "up": 0.15}


def step(x, u, rng):
    return x + u + rng.normal(0, 0.03, x.shape)


def test_the_safest_of_the_best_is_taken_and_then_the_neighbours():
    best = np.array([[1, 1, 1, 1, 1, 0, 1], [0, 1, 1, 1, 1, 1, 1]], bool)
    risk = np.array([[0.9, 0, 0.5, 0, 0, 0, 0], [0, 0, 0.1, 1e-5, 0, 0.9, 0]])
    assert break_ties(best.T, risk.T, (7,))[[0, 2, 3, 4, 5, 6]].tolist() == [0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("method", ["adaptive", "certified", "model-based"])
@pytest.mark.parametrize("formula", ['Pmax=? [ "safe" U<=3 "goal" ]', 'Pmin=? [ !"goal" W<=3 !"safe" ]'])
def test_the_policy_stays_safe_where_the_goal_is_out_of_reach(method, formula):
    data = {"simulator": step, "samples": 20_000 if method == "certified" else 2000}
    if method == "model-based":
        data = {"law": lambda x, u: (x + u, norm(scale=0.03))}
    tables = {"estimator": {"method": method}, "assumptions": {"lipschitz": 300}}
    policy = load_policy(answered(LINE, data, formula, regions=REGIONS, actions=ACTIONS, **tables)[0])
    assert [policy.action([x], 2) for x in (-0.85, -0.75, 0.75, 0.85)] == ["up", "up", "down", "down"]


def test_where_every_action_is_safe_the_policy_changes_once():
    data = {"simulator": step, "samples": 2000}
    state = {"x": {"range": [-1, 1], "cells": 200}}
    _, answer = answered(state, data, 'Pmax=? [ G<=4 "safe" ]', regions=REGIONS, actions=ACTIONS)
    assert np.count_nonzero(np.diff(answer.policy), axis=1).tolist() == [1] * 4
