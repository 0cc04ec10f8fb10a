"""Variables whose noise is in proportion to them, against the Gaussian law of their logarithms."""

import numpy as np
import pytest
from scipy.special import ndtr
from small_problems import answered, tuned

from npe2storm import fit, load_law, make_problem, run

UNIT = {"x": {"range": [0, 1], "cells": 20}}
BIG = {"regions": {"big": "x >= 0.2"}}
GROWN = 'P=? [ F<=9 "big" ]'


def growing(x, u, rng):
    return np.minimum(x * np.exp(rng.normal(0.53, 0.3, x.shape)), 1)


def grown(start):
    """Once it is near its cap, it hardly ever falls back."""
    return ndtr((np.log(start / 0.2) + 9 * 0.53) / 0.9)


def runs_from_a_seed(seed=0, count=100):
    rng, states = np.random.default_rng(seed), [np.full((count, 1), 0.001)]
    for _ in range(15):
        states.append(growing(states[-1], None, rng))
    return {"x": np.stack(states, axis=1)}


def pairs(step, lo=0.0, hi=1.0, n=4000, d=1):
    rng = np.random.default_rng(0)
    x = rng.uniform(lo, hi, (n, d))
    return {"x": x, "x_next": step(x, rng)}


@pytest.mark.parametrize("route", ["lattice", "start"])
def test_growth_from_a_small_seed(route):
    tables = BIG | {"initial": {"x": 0.001}, "estimator": {"route": route}}
    state = UNIT if route == "lattice" else {"x": {"range": [0, 1]}}
    result, answer = answered(state, runs_from_a_seed(), GROWN, **tables)
    assert result.guarantee.kind == "approximate"
    assert answer.start.lower <= grown(0.001) <= answer.start.upper < answer.start.lower + 0.35


def test_the_windows_of_a_log_are_as_fine_as_its_least_values():
    """In plain coordinates, they took all of the first cell for alike, and the Markov model for refuted."""

    def covering(seeds):
        found = [answered(UNIT, runs_from_a_seed(seed), GROWN, **BIG)[1] for seed in seeds]
        return sum(answer.at(0.001)[0].item() <= grown(0.001) for answer in found)

    assert covering(range(4)) == 4
    with tuned(logarithm_gain=np.inf):
        assert covering(range(4)) < 4


def test_a_start_beneath_all_samples_grows_no_faster_than_the_least():
    tables = BIG | {"initial": {"x": 1e-6}, "estimator": {"route": "lattice"}}
    start = answered(UNIT, runs_from_a_seed(), GROWN, **tables)[1].start
    assert start.lower <= grown(1e-6) <= start.upper < 0.6


def test_a_decay_neither_leaves_through_zero_nor_gets_lost_beneath_the_samples():
    data = pairs(lambda x, rng: x * np.exp(rng.normal(-0.5, 0.1, x.shape)))
    result, answer = answered(UNIT, data, 'P=? [ G<=30 !"outside" ]')
    assert result.settings["in_logarithms"] == ["x"] and answer.lower.min() > 0.9


def test_a_reward_is_earned_on_the_real_values_and_a_saved_law_keeps_its_logarithms(tmp_path):
    keys = {
        "state": {"x": {"range": [1, 1000], "cells": 10}},
        "data": pairs(lambda x, rng: np.sqrt(30 * x) * np.exp(rng.normal(0, 0.2, x.shape)), 1, 1000, 20_000),
        "rewards": {"x": {"per_step": "x", "range": [1, 1000]}},
        "initial": {"x": 480},
        "properties": {"p": "R=? [ I=2 ]"},
    }
    law = load_law(fit(make_problem(keys)).save(tmp_path / "law.npz"))
    start = run(make_problem(keys), law=law, engine="native").answers["p"].start
    truth = 60 * np.exp(0.2**2 * 1.25 / 2)
    assert law.logarithms and start.lower <= truth <= start.upper < start.lower + 6


def test_one_of_two_variables_and_a_controller_that_sees_the_real_state():
    rng = np.random.default_rng(0)
    x, u = np.c_[np.exp(rng.uniform(0, 7, 6000)), rng.uniform(-1, 1, 6000)], rng.choice([-0.5, 0.5], 6000)
    y = np.c_[x[:, 0] * np.exp(u + rng.normal(0, 0.3, 6000)), 0.5 * x[:, 1] + rng.normal(0, 0.1, 6000)]
    state = {"x": {"range": [1, 1000], "cells": 10}, "y": {"range": [-1, 1], "cells": 4}}
    tables = {
        "inputs": {"u": {"values": [-0.5, 0.5]}},
        "controller": {"rule": {"u": "where(x > 50, -0.5, 0.5)"}},
        "regions": {"high": "x >= 100"},
        "initial": {"x": 150, "y": 0},
    }
    result, answer = answered(state, {"x": x, "x_next": y, "u": u}, 'P=? [ X "high" ]', **tables)
    assert result.settings["in_logarithms"] == ["x"]
    start, truth = answer.start, ndtr((np.log(1.5) - 0.5) / 0.3)
    assert start.lower <= truth <= start.upper < start.lower + 0.15


@pytest.mark.parametrize(
    "step",
    [
        lambda x, rng: 0.5 * x + 0.5 + rng.normal(0, 0.05, x.shape),
        lambda x, rng: 0.9 * x + rng.exponential(0.1, x.shape),
        lambda x, rng: 0.5 * x + 0.3 + rng.normal(0, 0.02, x.shape) + 30 * (rng.random(x.shape) < 0.02),
        lambda x, rng: rng.lognormal(0, 1, x.shape),
        lambda x, rng: 0.15 + 0.7 * x + rng.normal(0, 0.03 + 0.1 * x),
    ],
)
def test_noise_that_is_not_in_proportion_is_left_as_it_is(step):
    assert fit(make_problem({"state": UNIT, "data": pairs(step)})).logarithms is None
