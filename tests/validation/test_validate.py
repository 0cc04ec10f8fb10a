from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from small_problems import autoregression, walk, walk_problem

from npe2storm.api.run import run
from npe2storm.errors import InputError
from npe2storm.pctl.parser import parse
from npe2storm.problem import make_problem
from npe2storm.solvers.forward.runs import no_choice, replay
from npe2storm.validation import validate
from npe2storm.validation.comparison import Comparison, Trial
from npe2storm.validation.paths import Judge

REGIONS = {"a": [{"x": [0, 0.5]}], "b": [{"x": [0.8, 1]}]}


@pytest.mark.parametrize(
    ("path", "states", "outcome"),
    [
        ('"a" U<=2 "b"', "aab", "holds"),
        ('"a" U<=1 "b"', "aab", "fails"),
        ('"a" U "b"', "a.b", "fails"),
        ('"a" U[2,3] "b"', "abb", "fails"),
        ('F[2,2] "b"', "b.b", "holds"),
        ('X "b"', "ba", "fails"),
        ('G<=2 "a"', "aaab", "holds"),
        ('G<=2 "a"', "aa", "open"),
        ('G "a"', "aab", "fails"),
        ('G<=3 !"b"', "aoaa", "open"),
        ('G<=3 !"outside"', "aoaa", "fails"),
        ('X "unknown"', "aa", "open"),
        ('"a" W<=2 "b"', "aaa", "holds"),
        ('"b" R<=2 !"a"', ".ba", "holds"),
        ('"b" R<=2 !"a"', "..a", "fails"),
        ('F<=2 ("a" <=> "b")', "ab.", "holds"),
        ('F<=1 P>0.5 [ X "b" ]', "aa", "open"),
    ],
)
def test_path_formulas_on_runs_that_can_be_judged_by_hand(path, states, outcome):
    points = [{"a": 0.2, ".": 0.6, "b": 0.9, "o": 1.5}[letter] for letter in states] + [np.nan]
    formula = parse(f"P=? [ {path} ]")
    judge = Judge(walk_problem(regions=REGIONS, properties={}).space(), {parse('P>0.5 [ X "b" ]'): None})
    recorded = replay(np.array(points[1:])[:, None], np.zeros(len(states), int), np.zeros(1, int))
    surely, possibly, _ = judge.follow(formula, np.array([points[:1]]), no_choice, recorded)
    assert ["fails", "open", "holds"][int(surely[0]) + int(possibly[0])] == outcome


def test_the_simulated_frequency_is_the_policys_true_value():
    problem = walk_problem(initial={"x": 0.65}, properties={"p": 'Pmax=? [ X "goal" ]'})
    (row,) = validate(problem, runs=20_000, cells=0).comparisons
    assert row.observed_lower < norm.cdf(2.5) - norm.cdf(0.5) < row.observed_upper
    expected = binomtest(row.events, row.runs).proportion_ci(0.99)
    assert (row.observed_lower, row.observed_upper) == pytest.approx(tuple(expected))


def test_every_operator_is_validated_without_contradiction():
    properties = {
        "until": 'Pmin=? [ !"outside" U "goal" ]',
        "all_policies": 'P>=0.5 [ G<=3 !"outside" ]',
        "nested": '!"goal" & Pmax>0.3 [ F<=2 Pmax>=0.4 [ X "goal" ] ]',
    }
    found = validate(walk_problem(properties=properties), runs=500, cells=3)
    assert len({row.property for row in found.comparisons}) == 4 and len(found.comparisons) == 16
    assert not found.contradicted


def test_bounds_of_another_system_are_contradicted():
    result = run(walk_problem(), engine="native")
    drifting = walk_problem(data={"simulator": lambda x, u, rng: walk(x, u, rng) - 0.15, "samples": 10})
    found = validate(replace(result, problem=drifting), runs=500)
    assert found.contradicted and "CONTRADICTED" in str(found)


def logged(columns, **tables):
    keys = {"state": {"x": {"range": [-8, 8], "cells": 32}}, "regions": {"high": [{"x": [2, np.inf]}]}}
    return make_problem(
        keys | {"data": {"table": columns}, "properties": {"p": 'Pmax=? [ F<=5 "high" ]'}} | tables
    )


def test_a_markov_log_is_calibrated_on_runs_that_do_not_overlap():
    found = validate(logged({"x": autoregression(0.8, np.random.default_rng(0).normal(size=3000))}), folds=3)
    rows = [row for row in found.comparisons if row.property == "p"]
    assert found.calibrated and sum(row.events for row in rows) > 100
    assert all(5 * (row.runs - row.events) <= 3000 for row in rows)


@pytest.mark.parametrize("memory", [0, 0.85])
def test_a_log_with_few_windows_tests_nothing(memory):
    x = autoregression(0.8, autoregression(memory, np.random.default_rng(0).normal(0, 1 - memory, 400)))
    found = validate(logged({"x": x}, properties={"p": 'P=? [ F<=60 "high" ]'}), folds=2)
    assert found.calibrated is None and found.untested == ["p"]
    assert "not tested" in found.conclusion and "alibrated" not in found.conclusion


def test_an_error_of_the_size_that_a_row_names_is_just_contradicted():
    def row(events):
        sides = np.full((3, 200), [[0.4], [0.5], [0.45]])
        return Comparison.of(Trial("p", "", *sides, *[np.arange(200) < events] * 2), 0.01)

    error = row(90).detectable
    counts = round(200 * (0.4 - error)), round(200 * (0.5 + error))
    assert all(row(events).contradicted for events in counts)
    assert not (row(counts[0] + 1).contradicted and row(counts[1] - 1).contradicted)


def test_a_log_with_memory_is_tested_on_what_was_observed():
    shocks = autoregression(0.85, np.random.default_rng(0).normal(0, 0.3, 8000))
    found = validate(logged({"x": autoregression(0.85, shocks)}), folds=2)
    assert found.calibrated and sum(row.runs for row in found.comparisons) > 300
    assert {row.property for row in found.comparisons} == {"p"}


def test_what_was_observed_in_a_log_that_changes_is_contradicted():
    x = autoregression(0.5, np.random.default_rng(0).normal(0, np.repeat([0.5, 2], 4000)))
    assert validate(logged({"x": x}), folds=2).contradicted


def test_a_policy_from_a_log_with_memory_is_not_to_be_relied_on():
    rng = np.random.default_rng(0)
    x = autoregression(0.85, autoregression(0.85, rng.normal(0, 0.3, 2000)))
    properties = {"best": 'Pmax=? [ F<=5 "high" ]', "as_run": 'P=? [ F<=5 "high" ]'}
    found = validate(logged({"x": x, "action": rng.integers(2, size=2000)}, properties=properties), folds=2)
    assert found.not_markov and "not Markov" in found.notes[0] and "not rely" in found.conclusion
    assert "as_run" in {row.property for row in found.comparisons}


@pytest.mark.parametrize("kind", ["named", "levels", "continuous"])
def test_with_several_actions_one_step_is_tested_under_the_recorded_one(kind):
    rng = np.random.default_rng(1)
    u = rng.uniform(-1, 1, 1500) if kind == "continuous" else rng.choice([-1.0, 1.0], 1500)
    x = autoregression(0.7, np.roll(u, 1) + rng.normal(size=1500))
    inputs = {} if kind == "named" else {"inputs": {"u": {"values": [-1, 1], "column": "action"}}}
    found = validate(logged({"x": x, "action": u}, **inputs), folds=2)
    assert not found.contradicted and sum(row.runs for row in found.comparisons) > 1300
    events, expected = np.sum([(row.events, row.runs * row.estimate) for row in found.comparisons], axis=0)
    assert events == pytest.approx(expected, rel=0.15)


def test_arrays_with_continuous_inputs_are_validated():
    rng = np.random.default_rng(0)
    x, u = rng.uniform(0, 1, 1000), rng.uniform(-0.1, 0.1, 1000)
    data = {"x": x, "u": u, "x_next": x + u + rng.normal(0, 0.1, 1000)}
    found = validate(walk_problem(actions={}, inputs={"u": {"values": [-0.1, 0.1]}}, data=data), folds=2)
    assert found.comparisons and not found.contradicted


@pytest.mark.parametrize(("key", "value"), [("runs", 0), ("cells", -1), ("folds", 1)])
def test_too_few_runs_cells_or_folds_are_refused(key, value):
    with pytest.raises(InputError, match=f"{key} must be at least"):
        validate(walk_problem(), **{key: value})
