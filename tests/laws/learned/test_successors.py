"""Variables whose values follow no trend, against the exact values of their chains."""

import numpy as np
import pytest
from small_problems import answered, tuned

from npe2storm import fit, load_law, load_policy, make_problem, run
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.laws.learned.successors import Successors

SQUARES, STEPS = 30, 12
LEADS_TO = np.random.default_rng(3).integers(SQUARES, size=(2, SQUARES, 2))  # by action, square and luck
LISTED = {"x": {"values": list(range(SQUARES))}}
REGIONS = {"regions": {"goal": "x == 7"}}
REACH = f'Pmax=? [ F<={STEPS} "goal" ]'


def maze(x, action, rng):
    return LEADS_TO[action, x.astype(int), (rng.random(len(x)) < 0.25).astype(int)].astype(float)


def exact(choose=lambda step, by_action: by_action.max(0)):
    values = np.arange(SQUARES) == 7
    for step in reversed(range(STEPS)):
        values = np.maximum(choose(step, values[LEADS_TO] @ [0.75, 0.25]), np.arange(SQUARES) == 7)
    return values


def recorded(n=30_000, key="u"):
    rng = np.random.default_rng(0)
    x, action = rng.integers(SQUARES, size=n), rng.integers(2, size=n)
    return {"x": x, "x_next": maze(x, action, rng), key: action}


@pytest.mark.parametrize("key", ["u", "action"])
def test_a_maze_is_counted_and_its_policy_attains_its_bound(key):
    inputs = {"inputs": {"u": {"values": [0, 1]}}} if key == "u" else {}
    result, answer = answered(LISTED, recorded(key=key), REACH, **REGIONS, **inputs)
    policy, squares = load_policy(result), np.arange(SQUARES)
    attained = exact(lambda step, by_action: by_action[policy.indices(squares[:, None], step), squares])
    assert result.law.is_counted and (answer.lower <= attained + 1e-9).all()
    assert (exact() <= answer.upper + 1e-9).all() and np.mean(answer.upper - answer.lower) < 0.12


def test_a_cell_of_several_values_holds_for_each_and_a_saved_law_stays_counted(tmp_path):
    keys = {"state": {"x": {"range": [0, SQUARES - 1], "cells": 6}}, "data": recorded(key="action")}
    problem = make_problem(keys | REGIONS | {"properties": {"p": REACH}})
    law = load_law(fit(problem).save(tmp_path / "law.npz"))
    lower, upper = run(problem, law=law, engine="native").answers["p"].at(np.arange(SQUARES))
    assert law.is_counted and (lower <= exact() + 1e-9).all() and (exact() <= upper + 1e-9).all()
    assert lower.mean() > 0.2


def test_a_disturbance_may_take_either_of_its_values():
    tables = {"disturbances": {"w": {"values": [0, 1]}}} | REGIONS
    answer = answered(LISTED, recorded(), REACH.replace("max", ""), **tables)[1]
    least, greatest = exact(lambda step, by_action: by_action.min(0)), exact()
    assert (answer.lower <= least + 1e-9).all() and (greatest <= answer.upper + 1e-9).all()
    assert np.mean(answer.upper - greatest) < 0.06


def test_runs_follow_the_counts_too():
    data = {key: column[recorded()["u"] == 0] for key, column in recorded().items() if key != "u"}
    tables = {"initial": {"x": 3}, "estimator": {"route": "start"}} | REGIONS
    start = answered(LISTED, data, REACH, **tables)[1].start
    assert start.lower <= exact(lambda step, by_action: by_action[0])[3] <= start.upper < start.lower + 0.12


def test_a_queue_stays_pooled():
    rng = np.random.default_rng(0)
    x = rng.integers(SQUARES, size=3000)
    keys = {"state": LISTED, "data": {"x": x, "x_next": (x + rng.poisson(2.8, len(x)) - 3).clip(0)}}
    assert not fit(make_problem(keys)).is_counted
    with tuned(counting_gain=-np.inf):
        assert fit(make_problem(keys)).is_counted


@pytest.mark.parametrize(("share", "most"), [(0, 0.002), (0.03, 0.01), (0.3, 0.011), (1, 0.011)])
def test_few_rows_hide_more_than_is_allowed_for(share, most):
    """In that share of 200 rows, a step fails about once in as many samples as the row has."""
    rng, x = np.random.default_rng(0), np.arange(200.0).repeat(400)
    fails = np.where(np.arange(200) < 200 * share, 1 / 400, 0)
    failed = rng.random(len(x)) < fails[x.astype(int)]
    data = Transitions(x[:, None], np.where(failed, -1, x)[:, None], Actions.named(), np.zeros(len(x), int))
    unseen, is_hidden = Successors(data).unseen(1.96), np.bincount(x.astype(int), failed) == 0
    assert np.mean(is_hidden & (unseen < fails)) <= 0.05 and unseen[is_hidden].max() < most
    # A small row has no part in what the large ones show.
    assert Successors(data.only((x > 0) | (np.arange(len(x)) < 20))).unseen(1.96)[0] > 0.1


def test_beside_a_continuous_variable_each_square_gets_its_own_fit():
    data, rng = recorded(key="action"), np.random.default_rng(1)
    heat = rng.uniform(-1, 1, len(data["x"]))
    data |= {
        "x": np.c_[data["x"], heat],
        "x_next": np.c_[data["x_next"], heat / 2 + rng.normal(0, 0.05, len(heat))],
    }
    state = LISTED | {"heat": {"range": [-1, 1], "cells": 4}}
    result, answer = answered(state, data, REACH, **REGIONS)
    lower, upper = answer.at(np.c_[np.arange(SQUARES), np.full(SQUARES, 0.1)])
    assert result.law.nominal == (0,) and (lower <= exact() + 1e-9).all() and (exact() <= upper + 1e-9).all()
    assert np.mean(upper - lower) < 0.3
