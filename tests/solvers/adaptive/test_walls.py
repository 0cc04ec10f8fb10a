"""Walls within the ranges, across which a law that pools its residuals would carry runs."""

import numpy as np
import pytest
from small_problems import answered, tuned

SQUARE = {name: {"range": [-1, 1], "cells": 20} for name in "ab"}
STAY = 'P=? [ G<=20 !"beyond" ]'


def blocked(crosses):
    """A step that `crosses` does not happen."""

    def step(x, u, rng):
        y = 0.9 * x + [0.05, 0] + rng.normal(0, 0.1, x.shape)
        return np.where(crosses(x, y, rng)[:, None], x, y)

    return step


def either_way(side):
    return blocked(lambda x, y, rng: side(x) != side(y))


def reflecting(x, u, rng):
    y = 0.9 * x + 0.05 + rng.normal(0, 0.1, x.shape)
    return np.where((x < 0.45) & (y > 0.45), 0.9 - y, y)


def staying(step, region, start, samples=3000, state=SQUARE):
    tables = {
        "regions": {"beyond": region},
        "initial": dict(zip(state, start)),
        "estimator": {"route": "lattice"},
    }
    return answered(state, {"simulator": step, "samples": samples}, STAY, **tables)[1].start


@pytest.mark.parametrize(
    ("step", "region", "start"),
    [
        (either_way(lambda x: x[:, 0] < 0.45), "a >= 0.5", (0.1, 0)),
        (either_way(lambda x: x @ [1, 0.6] < 0.45), "a + 0.6 * b >= 0.6", (0.1, 0)),
        (either_way(lambda x: (x**2).sum(1) < 0.25), "a**2 + b**2 >= 0.36", (0.1, 0)),
        (either_way(lambda x: ((x - [0.4, 0]) ** 2).sum(1) < 0.09), "(a - 0.4)**2 + b**2 <= 0.06", (-0.1, 0)),
    ],
    ids=["upright", "slanted", "around", "pillar"],
)
def test_the_upper_bound_lets_no_run_through_a_wall(step, region, start):
    assert staying(step, region, start).upper > 0.998
    with tuned(barrier_deviance=np.inf, wall_missing=np.inf):
        assert staying(step, region, start).upper < 0.99


@pytest.mark.parametrize(("samples", "least"), [(3000, 0.6), (50_000, 0.88)])
def test_a_wall_that_reflects_keeps_all_runs_on_its_side(samples, least):
    start = staying(reflecting, "a >= 0.5", [0.1], samples, {"a": SQUARE["a"]})
    assert start.upper > 1 - 1e-9 and start.lower > least


def test_a_wall_may_let_through_what_the_samples_happened_not_to_show():
    def step(x, u, rng, passes=0.0):
        y = 0.9 * x + 0.05 + rng.normal(0, 0.1, x.shape)
        return np.where((x <= 0.45) & (y > 0.45) & (rng.random(x.shape) >= passes), 0.45, y)

    x, rng, safe = np.full((20_000, 1), 0.1), np.random.default_rng(1), True
    for _ in range(20):
        safe &= (x := step(x, (), rng, 0.03))[:, 0] < 0.5
    assert 0.5 < staying(step, "a >= 0.5", [0.1], state={"a": SQUARE["a"]}).lower < safe.mean() < 0.95


def test_no_run_is_promised_an_order_that_never_comes_about():
    def step(x, u, rng):
        return np.sort(0.5 * x + rng.normal(0, 0.1, x.shape), axis=1)

    assert staying(step, "a - b >= 0.02", (0, 0.2)).upper > 1 - 1e-9


@pytest.mark.parametrize(
    "stops",
    [lambda x, y, rng: x[:, 1] + y[:, 1] < 0.8, lambda x, y, rng: rng.random(len(x)) < 0.9],
    ids=["door", "sieve"],
)
def test_a_wall_may_let_some_runs_through(stops):
    step = blocked(lambda x, y, rng: (x[:, 0] < 0.45) & (y[:, 0] > 0.45) & stops(x, y, rng))
    x, rng, safe = np.tile([0.1, -0.2], (20_000, 1)), np.random.default_rng(1), True
    for _ in range(20):
        safe &= (x := step(x, (), rng))[:, 0] < 0.5
    start = staying(step, "a >= 0.5", (0.1, -0.2))
    assert 0.03 < start.lower < safe.mean() < start.upper


def test_a_wall_counts_though_the_value_hardly_changes_across_it():
    def step(x, u, rng):
        y = x + 0.03 + rng.normal(0, 0.06, x.shape)
        return np.where((x < -0.4) & (y > -0.4), -0.8 - y, y).clip(-1, 1)

    state, data = {"a": SQUARE["a"] | {"edge": "clip"}}, {"simulator": step, "samples": 3000}
    lower, _ = answered(state, data, 'P=? [ F<=200 "goal" ]', regions={"goal": "a >= 0.5"})[1].at(
        [[-0.7], [0]]
    )
    assert lower[0] < 1e-9 and lower[1] > 0.8


def test_a_wall_at_the_end_of_a_range_shuts_nothing_off():
    def step(x, u, rng):
        return np.abs(0.7 * x + rng.normal(0, 0.12, x.shape))

    assert staying(step, "a >= 0.5", [0], state={"a": {"range": [0, 1], "cells": 20}}).lower > 0.8
