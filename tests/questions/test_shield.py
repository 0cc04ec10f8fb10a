"""The actions that are safe enough, and the cheapest of them."""

import numpy as np
import pytest
from small_problems import walk, walk_problem

from npe2storm import InputError, load_policy, load_problem, run, validate

PUSHES = np.linspace(-0.2, 0.2, 9)
STEPS, SLACK = 12, 0.05


def shielded(formula=f'Pmax=? [ G<={STEPS} "safe" ]', **tables):
    keys = {
        "state": {"x": {"range": [-1, 1], "cells": 20}},
        "regions": {"safe": "-0.6 <= x <= 0.6", "goal": "0.5 <= x <= 0.8", "home": "-0.8 <= x <= -0.5"},
        "actions": {},
        "inputs": {"push": {"range": [-0.2, 0.2], "levels": 9}},
        "rewards": {"effort": "abs(push)"},
        "policy": {"slack": SLACK, "prefer": "effort"},
        "data": {"simulator": walk, "samples": 10_000},
        "properties": {"p": formula},
    }
    return walk_problem(**keys | tables)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shield")
    return run(shielded(), folder, engine="native"), folder


def simulated(policy, start, choose, runs=20_000):
    """The share of safe runs and the mean effort, if `choose` picks from each run's allowed actions."""
    rng, x, safe, effort = np.random.default_rng(0), np.full(runs, start), True, 0.0
    for step in range(STEPS):
        allowed = policy.shield[min(step, len(policy.shield) - 1), policy.grid.cell_of(x[:, None])]
        push = PUSHES[choose(x, allowed, step)]
        x, effort = x + push + rng.normal(0, 0.1, runs), effort + np.abs(push).mean()
        safe &= np.abs(x) <= 0.6
    return safe.mean(), effort


def riskiest(x, allowed, step):
    return np.where(allowed, np.abs(x[:, None] + PUSHES), -1).argmax(1)


def test_the_bound_holds_for_a_chooser_that_always_takes_the_riskiest_allowed_action(guarded):
    result, folder = guarded
    answer, policy = result.answers["p"], load_policy(folder)
    assert 0.5 * SLACK < (answer.shield.best.lower - answer.lower).max() <= SLACK
    assert len(policy.allowed([0.05], 0)) >= 5 > len(policy.allowed([0.55], 0)) >= 1
    for start in (0.05, 0.55):
        (lower,), _ = answer.at([start])
        assert 0.9 < lower < simulated(policy, start, riskiest)[0] < 0.995
    everything = simulated(policy, 0.05, lambda x, allowed, step: riskiest(x, allowed | True, step))
    assert everything[0] < 0.1


def test_the_preferred_actions_are_allowed_and_cost_what_is_claimed(guarded):
    result, _ = guarded
    shield, policy = result.answers["p"].shield, load_policy(result)
    assert all(policy.action([x], 3) in policy.allowed([x], 3) for x in np.linspace(-1, 1, 41))
    _, effort = simulated(policy, 0.05, lambda x, allowed, step: policy.indices(x, step))
    assert shield.cost[0][10] < effort < shield.cost[1][10] < 0.5 * shield.best.cost[0][10]
    assert not validate(result, runs=300, cells=2).contradicted


def test_one_rule_for_all_steps_has_its_own_bound(guarded):
    result, folder = guarded
    rule, stored = result.answers["p"].shield.rule, load_policy(folder).rule
    assert stored.allowed([0.55], 500) == stored.allowed([0.55], 0) != []
    assert 0.9 < rule.lower[10] < simulated(stored, 0.05, riskiest)[0]
    kept = load_policy(result)
    assert np.array_equal(kept.shield, load_policy(folder).shield)
    assert np.array_equal(kept.rule.shield, stored.shield) and np.array_equal(kept.rule.table, stored.table)


def test_no_rule_is_offered_where_timing_matters():
    problem = shielded(
        'Pmax=? [ F[6,6] "goal" ]', inputs={"push": {"values": [0.05, 0.25]}}, initial={"x": -0.35}
    )
    answer = run(problem, engine="native").answers["p"]
    assert answer.shield.rule is None and answer.at([-0.35])[0] > 0.6


@pytest.mark.parametrize(
    "formula",
    ['Pmax=? [ !"outside" U "goal" ]', 'Pmax=? [ !"outside" U ("goal" & (!"outside" U "home")) ]'],
)
def test_without_a_horizon_a_chooser_cannot_dawdle_for_ever(formula, tmp_path):
    problem = shielded(formula, inputs={"push": {"values": [-0.2, 0, 0.2]}}, policy={"slack": 0.15})
    answer = run(problem, tmp_path, engine="native").answers["p"]
    policy, rng = load_policy(tmp_path), np.random.default_rng(0)
    won = 0
    for _ in range(60):
        controller, x, target = policy.begin(), 0.05, 0.65
        for _ in range(400):
            if abs(x - target) <= 0.15 and (target < 0 or "home" not in formula):
                won += 1
                break
            target = -0.65 if abs(x - target) <= 0.15 else target
            if controller([x]) is None:
                break
            pushes = [float(name.partition("=")[2]) for name in controller.allowed]
            x += max(pushes, key=lambda push: abs(x + push - target)) + rng.normal(0, 0.1)
    assert 0.8 < answer.lower[10] < won / 60 + 0.05 and (answer.shield.allowed.sum(-1) > 1).any()


def test_for_the_least_chance_it_is_the_upper_bound_that_gives_way():
    answer = run(shielded(f'Pmin=? [ F<={STEPS} !"safe" ]'), engine="native").answers["p"]
    assert 0.5 * SLACK < (answer.upper - answer.shield.best.upper).max() <= SLACK


def test_another_method_shields_on_its_model():
    tables = {"estimator": {"method": "paper"}, "data": {"simulator": walk, "samples": 3000}}
    result = run(shielded(**tables), engine="native")
    answer = result.answers["p"]
    assert answer.shield.best.lower == pytest.approx(answer.imdp_lower)
    assert 0 < (answer.imdp_lower - answer.lower).max() <= SLACK
    assert answer.lower[10] < simulated(load_policy(result), 0.05, riskiest)[0]


def test_the_slack_counts_from_the_answer_without_a_shield_where_that_is_the_models():
    plain = load_problem("tank").changed(
        regions={"band": "1 <= level <= 3"}, properties={"steady": 'Pmax=? [ G<=24 "band" ]'}
    )
    best, eased = (
        run(each, engine="native").answers["steady"]
        for each in (plain, plain.changed(policy={"slack": 0.02}))
    )
    assert best.at([2.05])[0] == pytest.approx(best.imdp_lower[20])
    assert 0.005 < (best.lower - eased.lower).max() <= 0.02


def test_without_a_shield_only_the_policy_is_allowed():
    policy = load_policy(run(walk_problem(), engine="native"))
    assert policy.allowed([0.6], 0) == ["right"] and policy.allowed([7], 0) == [] and policy.rule is None


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"policy": {"prefer": "efort"}}, "'efort' is not under \\[rewards\\]"),
        ({"policy": {"slack": 2}}, "policy.slack"),
        ({"properties": {"p": 'P>=0.5 [ X "safe" ]'}}, "policy: has no effect"),
        ({"estimator": {"method": "certified"}}, "no shield"),
    ],
)
def test_faults_are_named(tables, message):
    with pytest.raises(InputError, match=message):
        shielded(**tables)
