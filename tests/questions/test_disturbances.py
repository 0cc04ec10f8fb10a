"""Inputs that are not ours to choose."""

import numpy as np
import pytest
from scipy.stats import norm
from small_problems import WALK_FILE, walk_problem, write_walk

from npe2storm import InputError, fit, load_law, load_policy, make_problem, run, sample, validate

WIND = {"wind": {"range": [-1, 1]}}
LINE = {"x": {"range": [-1, 1], "cells": 10}}


def blown(x, u, rng):
    return 0.5 * x + u[0] + 0.1 * u[1] + rng.normal(0, 0.15, x.shape)


def windy(simulator=blown, **tables):
    keys = {
        "state": LINE,
        "regions": {"safe": "-0.4 <= x <= 0.4"},
        "disturbances": WIND,
        "data": {"simulator": simulator, "samples": 4000},
        "properties": {"p": 'Pmax=? [ G<=4 "safe" ]'},
    }
    return walk_problem(**keys | tables)


def test_the_bounds_hold_against_a_wind_that_sees_our_choice():
    result, rng = run(windy(), engine="native"), np.random.default_rng(0)
    answer, policy = result.answers["p"], load_policy(result)
    assert policy.actions.names == ("left", "right")
    shares = []
    for side in (1, -1):  # it blows away from the middle, or towards it
        x, safe = np.full(20_000, 0.3), True
        for step in range(4):
            aim = 0.5 * x + np.array([-0.1, 0.1])[policy.indices(x, step)]
            x = aim + side * np.clip(1e6 * aim if side > 0 else aim, -0.1, 0.1) + rng.normal(0, 0.15, len(x))
            safe &= np.abs(x) <= 0.4
        shares.append(safe.mean())
    assert answer.imdp_lower[6] <= answer.lower[6] < shares[0] < answer.lower[6] + 0.15
    assert shares[0] + 0.1 < shares[1] < answer.upper[6] <= answer.imdp_upper[6]
    assert answer.estimate[6] == pytest.approx(shares[0], abs=0.04)
    assert max(answer.gap, key=answer.gap.get) == "disturbances"
    found = validate(result, runs=300, cells=2)
    assert not found.contradicted and "initial set, wind=-1" in str(found)


def one_step(next_state, low, high):
    """The answer for staying clear of [low, high]."""
    problem = windy(
        actions={"wait": 0},
        regions={"rock": [{"x": [low, high]}]},
        properties={"p": 'P=? [ X !"rock" ]'},
        data={"simulator": lambda x, u, rng: next_state(u[1], x.shape, rng), "samples": 20_000},
    )
    return run(problem, engine="native").answers["p"]


def test_the_worst_value_may_lie_between_the_levels():
    """The wind that makes the rock certain lies between two levels."""

    def next_state(wind, shape, rng):
        return 0.03 * wind + rng.uniform(-0.1, 0.1, shape)

    assert one_step(next_state, -0.1 + 0.0075, 0.1 + 0.0075).lower.max() == 0


def test_the_worst_value_may_lie_where_the_trend_turns():
    """Levels that are even by the distance moved fall on both sides of each turn."""

    def next_state(wind, shape, rng):
        return rng.normal(0.06 * np.sin(2.5 * wind), 0.12, shape)

    worst = norm.cdf(0.1, 0.06, 0.12)
    lower = one_step(next_state, 0.1, 1).lower
    assert worst - 0.08 < lower.min() <= lower.max() < worst


def test_a_narrow_band_of_the_range_is_found():
    answer = one_step(lambda wind, shape, rng: rng.normal(0.5 * (0.3 < wind < 0.42), 0.1, shape), 0.4, 0.6)
    assert answer.lower.max() < 1 - (2 * norm.cdf(1) - 1) and answer.upper.min() > 0.99


def room_log(rows=4000):
    rng, x = np.random.default_rng(0), np.zeros(rows)
    heater, people = rng.integers(0, 2, (2, rows))
    for t in range(rows - 1):
        x[t + 1] = 0.5 * x[t] + 0.2 * heater[t] - 0.1 + 0.2 * people[t] + rng.normal(0, 0.15)
    return {"T": x, "Heater": heater, "Occupancy": people, "action": np.where(heater, "on", "off")}


@pytest.mark.parametrize("inputs", [{}, {"heater": {"column": "Heater", "values": [0, 1]}}])
def test_a_logged_occupancy_is_no_action(inputs):
    keys = {
        "state": {"x": {"column": "T", "range": [-1, 1], "cells": 20}},
        "regions": {"mild": "x <= 0.3"},
        "inputs": inputs,
        "disturbances": {"people": {"column": "Occupancy", "values": [0, 1]}},
        "data": {"table": room_log()},
        "properties": {"p": 'Pmax=? [ X "mild" ]'},
    }
    result = run(make_problem(keys), engine="native")
    (lower,), (upper,) = result.answers["p"].at([0.15])
    crowded, empty = norm.cdf(0.3, [0.1 + 0.1, 0.05 - 0.1], 0.15)
    assert crowded - 0.07 < lower < crowded and empty < upper
    assert load_policy(result).action([0.15]) in ("off", "heater=0") and len(result.data.actions) == 2
    if inputs:
        assert not validate(result, folds=2).contradicted


def test_a_part_of_the_range_that_the_log_lacks_is_unknown():
    keys = {
        "state": {"x": {"column": "T", "range": [-1, 1], "cells": 10}},
        "disturbances": {"people": {"column": "Occupancy", "range": [0, 3]}},
        "inputs": {"heater": {"column": "Heater", "values": [0, 1]}},
        "data": {"table": room_log(1000)},
        "properties": {"p": 'Pmax=? [ X !"outside" ]'},
    }
    result = run(make_problem(keys), engine="native")
    assert not result.answers["p"].lower.any() and not result.answers["p"].imdp_lower.any()
    assert "people" in " ".join(result.notes)


def test_samples_caches_and_laws_keep_the_disturbances(tmp_path):
    text = WALK_FILE.replace("samples = 1500", 'samples = 1500\ncache = "cache.csv"')
    code = "def step(x, u, rng):\n    return x + u[0] + 0.05 * u[1] + rng.normal(0, 0.1, x.shape)\n"
    path = write_walk(tmp_path, text + "[disturbances]\nwind = { range = [-1, 1] }\n", code)
    drawn, cached = sample(path), sample(path)
    assert drawn.equals(cached) and drawn["wind"].n_unique() == 300
    assert np.polyfit(drawn["wind"], drawn["x_next"] - drawn["x"] - drawn["u1"], 1)[0] == pytest.approx(
        0.05, abs=0.01
    )
    law = load_law(fit(path).save(tmp_path / "law.npz"))
    again = run(path, law=law, engine="native").answers["reach"]
    assert np.array_equal(again.lower, run(path, engine="native").answers["reach"].lower)
    with pytest.raises(InputError, match=r"taken under \[disturbances\] wind"):
        run(walk_problem(), law=law)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"estimator": {"method": "paper"}}, 'method "paper" cannot take disturbances'),
        ({"disturbances": {"wind": {}}}, "give either its range"),
        ({"disturbances": {"x": {"range": [0, 1]}}}, "the name 'x' is taken"),
        ({"disturbances": {"wind": {"range": [0, 1], "column": "W"}}}, "column has no effect"),
    ],
)
def test_faults_are_named(tables, message):
    with pytest.raises(InputError, match=message):
        windy(**tables)
