"""Failures whose rate depends on the place or the input, and rows that a step passes over."""

import numpy as np
import pytest
from scipy.stats import norm
from small_problems import answered, autoregression, holds, tuned

from npe2storm import InputError, load_policy

LINE = {"x": {"range": [-1, 1], "cells": 20}}
STARTS = np.linspace(-0.85, 0.85, 18)
SAFE = 'Pmax=? [ G<=5 !"outside" ]'


def tripping(rate):
    """The state stays put, so the chance of surviving is (1 - rate)^5."""
    return lambda x, u, rng: x + rng.normal(0, 0.001, x.shape) + 5 * (rng.random(x.shape) < rate(x, u))


def coverage(step, truth, seeds):
    """Of the bounds shown, and of the interval model's."""
    found = []
    for seed in seeds:
        result, answer = answered(LINE, {"simulator": step, "samples": 5000, "seed": seed}, SAFE)
        cell = result.space.grid.cell_of(STARTS[:, None])
        sides = (answer.lower, answer.upper), (answer.imdp_lower, answer.imdp_upper)
        found.append([(lower[cell] <= truth) & (truth <= upper[cell] + 1e-9) for lower, upper in sides])
    return np.mean(found, axis=(0, 2))


def test_a_rate_that_depends_on_the_state_is_not_spread_over_the_range():
    def rate(x, u):
        return 0.012 * (np.abs(x + 0.3) < 0.2)

    truth = (1 - rate(STARTS, None)) ** 5
    assert (coverage(tripping(rate), truth, range(10)) >= 0.95).all()
    with tuned(check_level=0, few_jumps=0):
        assert coverage(tripping(rate), truth, range(3))[0] < 0.5


def test_a_rate_that_depends_on_the_input_decides_the_policy():
    data = {"simulator": tripping(lambda x, u: 0.015 * (u[0] < 0.1)), "samples": 5000}
    result, answer = answered(LINE, data, SAFE, inputs={"cooling": {"range": [0, 1], "levels": 5}})
    assert all(load_policy(result)(start)[0] > 0 for start in STARTS)
    holds(answer, 0.05, 1, 0.04)


def stepped_log(every):
    rng = np.random.default_rng(0)
    push = np.repeat(rng.choice([-0.02, 0.02], 6000), every)
    x = autoregression(0.8, np.roll(push, 1) + rng.normal(0, 0.3, len(push)))
    return {"table": {"x": x, "push": push}, "every": every}


def test_the_rows_that_a_step_passes_over_count():
    rng = np.random.default_rng(1)
    state, regions = {"x": {"range": [-2.4, 2.4], "cells": 24}}, {"safe": "x <= 0.8"}
    inputs = {"push": {"values": [-0.02, 0.02]}}
    result, answer = answered(
        state, stepped_log(10), 'Pmax=? [ G<=2 "safe" ]', regions=regions, inputs=inputs
    )
    x, safe = np.full(100_000, 0.1), True
    for _ in range(20):
        x = 0.8 * x - 0.02 + rng.normal(0, 0.3, len(x))
        safe &= x <= 0.8
    assert result.guarantee.kind == "approximate" and safe.mean() < 0.8 < norm.cdf(0.9 / 0.5) ** 2
    holds(answer, 0.1, safe.mean(), 0.55)  # a detour goes to `unknown`, which counts both ways


def test_a_method_that_sees_only_the_steps_refuses_what_happens_between_them():
    tables = {"regions": {"safe": "x <= 0.8"}, "estimator": {"method": "empirical"}}
    with pytest.raises(InputError, match="between two steps"):
        answered({"x": {"range": [-3, 3], "cells": 6}}, stepped_log(3), 'P=? [ G<=2 "safe" ]', **tables)


@pytest.mark.parametrize("samples", [3000, 40_000])
def test_a_faulty_slab_counts_in_full_though_it_is_thinner_than_any_window(samples):
    def step(x, u, rng):
        return 0.7 * x + rng.normal(0, 0.1, x.shape) + [3, 0] * (abs(x[:, :1] - 0.3) < 13 / samples)

    data, state = {"simulator": step, "samples": samples}, LINE | {"y": LINE["x"]}
    _, answer = answered(state, data, SAFE)
    lower, _ = answer.at([[0.3001, 0], [-0.5, 0]])
    assert lower[0] < 1e-9 and lower[1] > 0.9


def _stays_below_a_half(step, start, steps, u=()):
    x, rng, safe = np.full((50_000, 1), float(start)), np.random.default_rng(1), True
    for _ in range(steps):
        safe &= (x := step(x, u, rng))[:, 0] < 0.5
    return safe.mean()


@pytest.mark.parametrize("route", ["lattice", "start"])
def test_no_run_passes_a_wall_that_reflects(route):
    def step(x, u, rng):
        return np.abs(0.7 * x + rng.normal(0, 0.12, x.shape))

    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (20_000, 1))
    tables = {"regions": {"high": "x >= 0.5"}, "initial": {"x": 0.1}, "estimator": {"route": route}}
    data, formula = {"x": x, "x_next": step(x, (), rng)}, 'P=? [ G<=40 (!"high" & !"outside") ]'
    start = answered({"x": {"range": [0, 1], "cells": 20}}, data, formula, **tables)[1].start
    assert start.lower < _stays_below_a_half(step, 0.1, 40) < start.upper < start.lower + 0.2


def test_a_disturbance_may_sit_on_a_narrow_peak():
    def step(x, u, rng):
        return 0.6 * x + 0.25 * np.exp(-((u[0] - 0.3) ** 2) / 0.01) + rng.normal(0, 0.08, x.shape)

    tables = {"regions": {"high": "x >= 0.5"}, "initial": {"x": 0}, "disturbances": {"w": {"range": [-1, 1]}}}
    data, formula = {"simulator": step, "samples": 50_000}, 'P=? [ G<=5 !"high" ]'
    start = answered({"x": {"range": [-1, 1], "cells": 20}}, data, formula, **tables)[1].start
    assert 0.01 < start.lower < _stays_below_a_half(step, 0, 5, [0.3])


def test_failures_at_one_level_of_an_input_are_not_spread_over_its_neighbours():
    def step(x, u, rng):
        fails = (u[0] < -0.15) & (rng.random(len(x)) < 0.03)
        pushed = np.where(fails, 0.9, x[:, 0] + 0.12 + u[0] + rng.normal(0, 0.05, len(x)))
        return np.c_[pushed, 0.5 * x[:, 1] + rng.normal(0, 0.1, len(x))]

    tables = {"regions": {"high": "a >= 0.5"}, "inputs": {"u": {"range": [-0.2, 0.2], "levels": 5}}}
    state, data = (
        {name: {"range": [-1, 1], "cells": 16} for name in "ab"},
        {"simulator": step, "samples": 3000},
    )
    result, answer = answered(state, data, 'Pmax=? [ G<=10 (!"high" & !"outside") ]', **tables)
    policy, rng, x, safe = load_policy(result), np.random.default_rng(1), np.zeros((10_000, 2)), True
    for time in range(10):
        x = step(x, policy.actions.inputs[policy.indices(x, time)].T, rng)
        safe &= (x[:, 0] < 0.5) & (np.abs(x) <= 1).all(1)
    assert 0.7 < answer.at([[0, 0]])[0] < safe.mean()


@pytest.mark.parametrize(("landing", "widest"), [(lambda x: 0.6, 0.3), (lambda x: 0.3 - 0.6 * x, 0.6)])
def test_where_a_jump_lands_may_depend_on_where_it_starts(landing, widest):
    def step(x, u, rng):
        return np.where(rng.random(x.shape) < 0.03, landing(x), 0.8 * x - 0.12 + rng.normal(0, 0.03, x.shape))

    tables = {"regions": {"high": "x >= 0.5"}, "initial": {"x": -0.6}, "estimator": {"route": "lattice"}}
    start = answered(LINE, {"simulator": step, "samples": 40_000}, 'P=? [ G<=15 !"high" ]', **tables)[1].start
    assert start.lower < _stays_below_a_half(step, -0.6, 15) < start.upper < start.lower + widest


@pytest.mark.parametrize("slant", [0, 1])
def test_a_rate_holds_within_a_band_that_is_thinner_than_its_windows(slant):
    def step(x, u, rng):
        a = 0.5 * x[:, 0] + rng.normal(0, 0.1, len(x))
        trips = (np.abs(x[:, 1] - slant * x[:, 0]) < 0.08) & (rng.random(len(x)) < 0.04)
        return np.c_[a + 5 * trips, slant * a + rng.normal(0, 0.02, len(x))]

    state, data = (
        {name: {"range": [-1, 1], "cells": 16} for name in "ab"},
        {"simulator": step, "samples": 40_000},
    )
    _, answer = answered(state, data, 'P=? [ G<=10 !"outside" ]')
    assert 0.5 < answer.at([[0.01, 0.01]])[0] < 0.96**10
