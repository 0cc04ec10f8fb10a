"""Policies without a grid: what they attain in simulation, and the bound on the best one."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from npe2storm import load_policy, make_problem, run, validate
from npe2storm.bench.starts.systems import BALANCING, best_balancing
from npe2storm.errors import InputError
from npe2storm.solvers.forward import method
from npe2storm.solvers.forward.learning import Lesson, learn
from npe2storm.solvers.forward.policy import LearnedPolicy

SHORT = replace(BALANCING, horizon=3, samples=6000)


@pytest.fixture(autouse=True)
def one_round_less(monkeypatch):
    monkeypatch.setattr(method, "ROUNDS", 2)


def test_the_policy_attains_the_lower_bound_and_the_best_one_is_below_the_upper(tmp_path):
    result = run(SHORT.problem(0), tmp_path)
    start, policy = result.answers["safe"].start, load_policy(tmp_path)
    assert start.lower <= SHORT.simulated(40_000, policy) <= best_balancing(3) + 0.003 < start.upper
    assert start.upper - start.lower < 0.05

    states = np.random.default_rng(0).uniform(-1, 1, (200, 6))
    assert (policy.indices(states, 1) == load_policy(result).indices(states, 1)).all()
    assert policy([0.6, 0, 0, 0, 0, 0], 2) == -1 and policy.begin()([-0.6, 0, 0, 0, 0, 0]) == 1
    assert policy([2, 0, 0, 0, 0, 0]) is None
    with pytest.raises(InputError, match="no step 3"):
        policy(states[0], 3)
    stored = json.loads((tmp_path / "result.json").read_text())
    assert stored["properties"]["safe"]["start"]["lower"] == start.lower and "policy.npz" in stored["files"]
    assert len((tmp_path / "bounds.csv").read_text().splitlines()) == 2
    (tmp_path / "policy.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match="policy.npz is missing or damaged"):
        load_policy(tmp_path)


def test_the_upper_bound_holds_for_the_best_policy_though_ours_is_poor():
    def poorly(model, *arguments):
        return Lesson(LearnedPolicy.always(2, 3, 6), learn(model, *arguments).values)

    with mock.patch.object(method, "learn", poorly):
        start = run(replace(SHORT, horizon=7).problem(0)).answers["safe"].start
    assert start.estimate < best_balancing(7) - 0.2 and best_balancing(7) <= start.upper < 1


def steering(x, u, rng):
    y = 0.5 * x + rng.normal(0, 0.05, x.shape)
    y[:, 0] += 0.5 * x[:, 0] + 0.3 * u[0]
    return y


def steered(formula, **tables):
    names = [f"x{i}" for i in range(5)]
    keys = {
        "state": {name: {"range": [-1, 1]} for name in names},
        "initial": dict.fromkeys(names, 0),
        "actions": {"left": -1, "wait": 0, "right": 1},
        "data": {"simulator": steering, "samples": 1500},
        "properties": {"p": formula},
    }
    return make_problem(keys | tables)


def test_a_policy_follows_a_sequence_of_goals(tmp_path):
    regions = {"pick": [{"x0": [0.4, np.inf]}], "drop": "x0 < -0.1"}
    result = run(steered('Pmax=? [ F ("pick" & (F "drop")) ]', regions=regions), tmp_path)
    start = result.answers["p"].start
    assert start.lower > 0.95 and start.plain_runs.lower > 0.9 and result.settings["simulator_calls"] <= 4500
    assert not validate(result, runs=500).contradicted

    controller, x, rng = load_policy(tmp_path).begin(), np.zeros((1, 5)), np.random.default_rng(0)
    told = []
    while controller.progress != "met" and len(told) < 40:
        x = steering(x, controller(x[0]), rng)
        told.append(controller.progress)
    assert list(dict.fromkeys(told))[-1] == "met" and len(set(told)) == 3


def test_the_cheapest_policy_and_a_threshold_on_every_policy():
    cost = run(steered('R{"off"}min=? [ C<=3 ]', rewards={"off": "(x0 - 0.6)**2"})).answers["p"].start
    best = 0.36 + (0.09 + 0.05**2) + 2 * 0.05**2  # two steps to the right
    assert best - 0.1 < cost.lower <= best <= cost.upper < best + 0.15
    assert cost.upper_guarantee.kind == "certified"

    result = run(steered('P>=0.9 [ G<=2 "near" ]', regions={"near": [{"x0": [-1, 0.5]}]}))
    assert result.answers["p"].start.verdict == "fails" and not result.answers["p"].has_policy


def test_a_goal_that_the_policy_never_finds_is_not_called_unreachable():
    answer = run(steered('Pmax=? [ F<=2 "speck" ]', regions={"speck": "abs(x0 - 0.6) < 0.0001"})).answers["p"]
    assert answer.start.lower < 0.01 and answer.start.upper == 1 and "another policy" in answer.notes[-1]
