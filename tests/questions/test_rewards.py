"""Expected rewards, from samples."""

import numpy as np
import pytest
from scipy.stats import norm
from small_problems import walk, walk_problem

from npe2storm import InputError, check, load_policy, make_problem, run, validate

CLIPPED = {"x": {"range": [0, 1], "cells": 10, "edge": "clip"}}
REWARDS = {"effort": "u1 + 0.1 + abs(x - 0.5)", "away": "abs(x - 0.5)", "there": "goal"}
PROPERTIES = {
    "bill": 'R{"effort"}min=? [ C<=6 ]',
    "stay": 'R{"there"}max=? [ C<=6 ]',
    "end": 'R{"away"}min=? [ I=4 ]',
    "cheap": 'R{"effort"}min<=1.5 [ C<=6 ]',
}


def paying(**tables):
    keys = {"state": CLIPPED, "rewards": REWARDS, "properties": PROPERTIES, "model": {"transitions": 5000}}
    return walk_problem(**keys | {"data": {"simulator": walk, "samples": 5000}} | tables)


@pytest.fixture(scope="module")
def paid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paid")
    return run(paying(), folder), folder


def test_the_policy_attains_the_bounds_in_simulation(paid):
    result, folder = paid
    earns = {
        "bill": lambda x, u, step: (u + 0.1 + abs(x - 0.5)) * (step < 6),
        "stay": lambda x, u, step: (x >= 0.8) * (step < 6),
        "end": lambda x, u, step: abs(x - 0.5) * (step == 4),
    }
    rng = np.random.default_rng(0)
    for name, earned in earns.items():
        policy, x, total = load_policy(folder, name), np.full(20_000, 0.35), 0.0
        for step in range(6):
            u = np.array([-0.1, 0.1])[policy.indices(x, min(step, policy.horizon - 1))]
            total += earned(x, u, step).mean()
            x = (x + u + rng.normal(0, 0.1, len(x))).clip(0, 1)
        answer = result.answers[name]
        (lower,), (upper,) = answer.at([0.35])
        assert lower < total < upper < lower + 0.15 * np.ptp(answer.range), name
        assert answer.imdp_lower[3] <= lower and upper <= answer.imdp_upper[3]
        assert answer.estimate[3] == pytest.approx(total, abs=0.02 * np.ptp(answer.range))
    assert set(result.answers["cheap"].verdict) >= {"holds", "fails"}
    assert not validate(result, runs=300, cells=2).contradicted


def test_one_step_has_a_closed_form():
    properties = {
        "p": 'R{"there"}max=? [ I=1 ]',
        "none": 'R{"there"}max=? [ C<=0 ]',
        "now": "Rmin=? [ C<=1 ]",
    }
    answers = run(paying(properties=properties), engine="native").answers
    least, greatest = norm.sf(0.8, [0.7, 0.8], 0.1)
    assert least - 0.04 < answers["p"].lower[6] < least and greatest < answers["p"].upper[6] < greatest + 0.04
    assert not answers["none"].upper.any()
    assert (answers["now"].lower[7], answers["now"].upper[7]) == pytest.approx((0.2, 0.3), abs=1e-5)


def test_the_exported_structures_give_the_checked_bounds(paid):
    result, folder = paid
    assert result.cross_check.agree is not False
    queries = ['R{"effort_upper"}minmax=? [ C<=6 ]', 'R{"away_lower"}minmin=? [ I=4 ]']
    for file in ("model.umb", "model.drn"):
        bill, end = check(folder / file, queries, engine="native").results
        assert bill.upper[:10] == pytest.approx(result.answers["bill"].imdp_upper)
        assert end.lower[:10] == pytest.approx(result.answers["end"].imdp_lower)
    assert '"bill_upper_MAXIMIZE": R{"effort_upper"}min=? [ C<=6 ];' in (folder / "storm.props").read_text()


def test_what_is_unknown_counts_against_us_and_its_range_can_be_widened():
    """Every run leaves the range at once, which must not look like a saving."""
    keys = {
        "state": {"x": {"range": [0, 1], "cells": 4}},
        "data": {"simulator": lambda x, u, rng: x + rng.uniform(1.5, 2, x.shape), "samples": 1000},
        "properties": {"p": 'R{"height"}=? [ C<=3 ]'},
    }
    answer = run(make_problem(keys | {"rewards": {"height": "x"}}), engine="native").answers["p"]
    assert answer.range == (0, np.inf) and answer.upper[0] == np.inf and answer.lower[0] < 1e-6
    assert tuple(np.ravel(answer.at([5]))) == answer.range and "wider range" in answer.notes[0]
    wider = {"height": {"per_step": "x", "range": [-1, 10]}}
    answer = run(make_problem(keys | {"rewards": wider}), engine="native").answers["p"]
    assert (answer.lower[0], answer.upper[0]) == pytest.approx((-2, 20.25), abs=1e-4)


def test_time_on_a_clipped_edge_is_counted():
    tables = {"rewards": {"empty": "x <= 0"}, "properties": {"p": "Rmax=? [ I=1 ]"}}
    (lower,), (upper,) = run(paying(**tables), engine="native").answers["p"].at([0.0])
    assert norm.cdf(1) - 0.04 < lower < norm.cdf(1) < upper < norm.cdf(1) + 0.04


def test_a_logged_action_is_priced_by_its_name():
    rng = np.random.default_rng(0)
    x, action = rng.random(600), rng.choice(["on", "off"], 600)
    keys = {
        "state": CLIPPED,
        "data": {"x": x, "x_next": 0.5 * x + rng.normal(0, 0.05, 600), "action": action},
        "rewards": {"power": '3 - 2 * (action == "off")'},
        "properties": {"p": "Rmin=? [ C<=1 ]"},
    }
    result = run(make_problem(keys), engine="native")
    assert result.answers["p"].upper == pytest.approx(1) and load_policy(result)([0.5]) == "off"


@pytest.mark.parametrize("method", ["empirical", "certified"])
def test_other_methods_answer_on_their_model(method):
    tables = {
        "estimator": {"method": method},
        "assumptions": {"lipschitz": 25} if method == "certified" else {},
    }
    result = run(paying(properties={"bill": PROPERTIES["bill"]}, **tables), engine="native")
    answer = result.answers["bill"]
    assert answer.upper == pytest.approx(answer.imdp_upper) and answer.upper[5] < answer.range[1]
    assert not validate(result, runs=300, cells=0).contradicted


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"properties": {"p": 'R{"efort"}min=? [ C<=2 ]'}}, "no reward \"efort\".*'effort'"),
        ({"properties": {"p": 'R{"effort"}min=? [ I=2 ]'}}, "a reward of the state alone"),
        ({"properties": {"p": 'R{"effort"}min=? [ F "goal" ]'}}, "no upper bound"),
        ({"properties": {"p": 'R{"effort"}=? [ C<=2 ]'}}, "write Rmin=\\? or Rmax"),
        ({"rewards": {}}, r"add one under \[rewards\]"),
        ({"rewards": REWARDS | {"r": "1 / x"}}, "rewards.r: .* infinite or undefined"),
        ({"rewards": REWARDS | {"r": "y + 1"}}, "'y' at column 1 is not a variable"),
        ({"rewards": REWARDS | {"r": "x & 1"}}, "join conditions"),
        ({"rewards": REWARDS | {'a"b': "x"}}, "the reward name"),
    ],
)
def test_faults_are_named(tables, message):
    with pytest.raises(InputError, match=message):
        paying(**tables)
