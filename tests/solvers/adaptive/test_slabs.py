"""Thin places whose noise is wider or narrower than all around them, and in which runs stay."""

import numpy as np
import pytest
from small_problems import answered, tuned

from npe2storm.laws.learned.slabs import find_slabs
from npe2storm.laws.learned.tuning import TUNING

SQUARE = {name: {"range": [-1, 1], "cells": 16} for name in "ab"}


def with_slab(half_width, inside, outside=0.1, slant=0.0):
    def step(x, u, rng):
        deviation = np.where(np.abs(x[:, 1] - slant * x[:, 0] - 0.3) < half_width, inside, outside)
        a = 0.5 * x[:, 0] + rng.normal(0, deviation)
        return np.c_[a, 0.3 + slant * a + rng.normal(0, half_width / 2, len(x))]

    return step


def bounds_and_truth(step, samples):
    tables = {
        "regions": {"high": "a >= 0.5"},
        "initial": {"a": 0, "b": 0.3},
        "estimator": {"route": "lattice"},
    }
    data, formula = {"simulator": step, "samples": samples}, 'P=? [ G<=10 (!"high" & !"outside") ]'
    start = answered(SQUARE, data, formula, **tables)[1].start
    x, rng, safe = np.tile([0, 0.3], (20_000, 1)), np.random.default_rng(1), True
    for _ in range(10):
        x = step(x, (), rng)
        safe &= (x[:, 0] >= -1) & (x[:, 0] < 0.5)
    return start.lower, safe.mean(), start.upper


@pytest.mark.parametrize(
    ("step", "samples", "widest"),
    [
        (with_slab(0.04, 0.3), 3000, 0.85),
        (with_slab(0.04, 0.2), 3000, 0.45),
        (with_slab(0.015, 0.3), 20_000, 0.45),
        (with_slab(0.04, 0.075, 0.25), 3000, 0.5),
        (with_slab(0.04, 0.3, slant=0.6), 3000, 1),
    ],
    ids=["wider", "a little wider", "thinner", "narrower", "slanted"],
)
def test_a_slab_keeps_its_own_noise(step, samples, widest):
    lower, truth, upper = bounds_and_truth(step, samples)
    assert lower < truth < upper < lower + widest
    with tuned(slab_charge=np.inf):
        lower, truth, upper = bounds_and_truth(step, samples)
    assert not lower < truth < upper


def test_a_slab_that_the_local_test_finds_is_followed_by_nodes_and_not_given_up():
    lower, truth, upper = bounds_and_truth(with_slab(0.04, 0.075, 0.25), 50_000)
    assert 0.9 < lower < truth < upper


@pytest.mark.filterwarnings("error")
def test_a_cut_between_values_that_repeat_but_for_rounding_gets_a_node_on_either_side():
    rng = np.random.default_rng(0)
    z = rng.integers(64, size=20_000) * 1.0
    residuals = rng.normal(0, 1 + 3 * (z // 8 % 2))
    classes = np.searchsorted(np.quantile(residuals, TUNING.node_classes), residuals)
    normal, knots = find_slabs(np.nextafter(z, z + rng.integers(2, size=len(z)))[:, None], [classes])
    assert knots / normal == pytest.approx([value for value in range(64) if value % 8 in (0, 7)])
