"""Systems whose steps are of a few kinds, each with a trend of its own."""

import numpy as np
import pytest
from scipy.special import expit
from small_problems import answered, tuned

from npe2storm import fit, load_law
from npe2storm.bench.accuracy.random_systems import draw

SQUARE = {name: {"range": [-1, 1], "cells": 16} for name in "ab"}
START = {"a": 0.3, "b": -0.4}


def either(chance, first, second):
    def step(x, u, rng):
        return np.where(rng.random((len(x), 1)) < chance(x), first(x, u, rng), second(x, u, rng))

    return step


def linear(matrix, offset=0.0, deviation=0.1):
    return lambda x, u, rng: x @ np.array(matrix) + offset + rng.normal(0, deviation, x.shape)


SLOW, SWAPPED = linear([[0.9, 0], [0, 0.9]]), linear([[0, -0.6], [-0.6, 0]])
SYSTEMS = {
    "even": (either(lambda x: 0.5, SLOW, SWAPPED), 2, 0.16),
    "lost": (either(lambda x: 0.2, lambda x, u, rng: x, linear([[0.6, 0], [0, 0.6]], 0.1)), 2, 0.16),
    "by place": (either(lambda x: 0.7 * expit(6 * x[:, 1:]), SLOW, SWAPPED), 2, 0.2),
    "three": (
        either(lambda x: 0.3, linear([[0.1, 0], [0, 0.1]], 0.2), either(lambda x: 0.5, SLOW, SWAPPED)),
        3,
        0.2,
    ),
}


def staying(step, state=SQUARE):
    tables = {"regions": {"high": "a >= 0.5"}, "initial": START, "estimator": {"route": "lattice"}}
    data, formula = {"simulator": step, "samples": 3000}, 'P=? [ G<=10 (!"high" & !"outside") ]'
    result, answer = answered(state, data, formula, **tables)
    x, rng, safe = np.tile([*START.values()], (20_000, 1)), np.random.default_rng(1), True
    for _ in range(10):
        x = step(x, (), rng)
        safe &= (x[:, 0] < 0.5) & (np.abs(x) <= 1).all(1)
    assert answer.start.lower < safe.mean() < answer.start.upper
    return result.law, answer.start.upper - answer.start.lower


@pytest.mark.parametrize(("step", "kinds", "widest"), SYSTEMS.values(), ids=SYSTEMS)
def test_each_kind_gets_a_law_of_its_own(step, kinds, widest):
    law, width = staying(step)
    assert len(law.parts[0].law.kinds) == kinds and width < widest


def test_one_trend_for_all_kinds_gives_far_wider_bounds():
    with tuned(least_kind_share=1):
        assert staying(SYSTEMS["even"][0])[1] > 0.4


def test_a_kind_may_run_into_a_limit():
    free = either(lambda x: 0.3, linear([[0.9, 0], [0, 1.3]], [0, 0.4]), SWAPPED)
    law, width = staying(lambda x, u, rng: free(x, u, rng).clip(-1, 1))
    assert len(law.parts[0].law.kinds) == 2 and width < 0.16


@pytest.mark.parametrize("noise", ["normal", "exponential"])
def test_noise_that_only_grows_is_of_one_kind(noise):
    def step(x, u, rng):
        return 0.5 * x + getattr(rng, noise)(size=x.shape) * (0.1 + 0.08 * x)

    assert not staying(step)[0].parts[0].law.kinds


@pytest.mark.parametrize("seed", [2, 8])
def test_neither_a_flat_noise_nor_the_next_mode_is_a_kind(seed):
    law = fit(draw(seed)[1].problem(5000, 0))
    assert not any(part.law.kinds for part in law.parts)


def test_a_saved_law_keeps_its_kinds_and_runs_do_without_them(tmp_path):
    law = load_law(staying(SYSTEMS["even"][0])[0].save(tmp_path / "law.npz"))
    assert sum(len(samples) for _, samples in law.parts[0].law.kinds) == 3000
    own = law.suited(True).parts[0].law
    assert not own.kinds and (len(own.noise.nodes) > 1 or own.noise.scale)


def test_a_kind_may_always_end_on_a_limit():
    drained = either(
        lambda x: 0.2, lambda x, u, rng: np.full(x.shape, -1.0), linear([[0.9, 0], [0, 0.9]], 0.03)
    )
    assert staying(lambda x, u, rng: drained(x, u, rng).clip(-1))[1] < 0.2


def test_the_kinds_noise_may_grow_with_the_state():
    def step(x, u, rng):
        trend = np.where(rng.random((len(x), 1)) < 0.4, 0.9 * x, -0.6 * x[:, ::-1])
        return trend + rng.normal(0, 0.08 + 0.06 * x[:, :1].clip(-1), x.shape)

    assert staying(step)[1] < 0.25
