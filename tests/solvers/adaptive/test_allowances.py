"""Each allowance of the default method, on a system whose bounds miss the truth without it."""

import numpy as np
import pytest
from scipy import stats
from small_problems import answered, tuned

from npe2storm import run
from npe2storm.bench.accuracy import Truth
from npe2storm.bench.accuracy.random_systems import draw
from npe2storm.bench.accuracy.systems import LINE, SYSTEMS
from npe2storm.bench.accuracy.truth import System

BUMP = SYSTEMS["bump"]
KINKED_NOISE = System(
    lambda x, u: 0 * x + 0.5, lambda x: 0.08 + 0.4 * abs(x), stats.norm(), LINE, 100, 1, goal=[(0.4, 0.6)]
)
PLAIN = System(lambda x, u: 0.5 * x, lambda x: 0.2, stats.norm(), LINE, 200, 1, goal=[(0.2, 0.6)])
FAINT_WAVE = System(
    lambda x, u: 0.5 * x + 0.016 * np.sin(9 * x) + 0.016 * np.cos(6 * x),
    lambda x: 0.2, stats.norm(), LINE, 200, 1, goal=[(0.2, 0.6)],
)  # fmt: skip


def coverage(system, samples, seeds):
    """The share of the cells outside the goal whose bounds hold the closed form at both of their ends."""
    ((lo, hi),), held = system.goal, []
    lines = np.linspace(-1, 1, system.cells + 1)
    x = np.c_[lines[:-1] + 1e-6, lines[1:] - 1e-6][~system.in_goal(lines[:-1, None] + 1e-6)]
    truth = np.diff(
        [system.noise.cdf((end - system.mean(x, 0)) / system.scale(x)) for end in (lo, hi)], axis=0
    )
    for seed in seeds:
        lower, upper = run(system.problem(samples, seed), engine="native").answers["task"].at(x[:, 0])
        held.append((lower <= truth[0].min(1)) & (truth[0].max(1) <= upper))
    return np.mean(held)


@pytest.mark.parametrize(
    ("without", "system", "samples", "seeds", "level"),
    [
        ({"bias_share": 0}, KINKED_NOISE, 10_000, 6, 0.95),
        ({"piecewise_reserve": 1}, BUMP, 5000, 20, 0.965),
        ({"false_shift": 1e-99}, BUMP, 500, 20, 0.95),
        ({"joint_gain": np.inf}, FAINT_WAVE, 5000, 10, 0.975),
    ],
    ids=lambda value: "".join(value) if isinstance(value, dict) else "",
)
def test_coverage_falls_short_without(without, system, samples, seeds, level):
    assert coverage(system, samples, range(seeds)) >= level
    with tuned(**without):
        assert coverage(system, samples, range(seeds)) < level


def largest_miss(answer, starts, truth):
    lower, upper = answer.at(starts)
    return np.maximum(lower - truth, truth - upper).max()


def test_what_was_never_seen_may_still_happen():
    def step(x, u, rng):
        return 0.5 * x + rng.normal(0, 0.05, x.shape) + 5 * (rng.random(x.shape) < 1e-4)

    result, answer = answered(
        {"x": {"range": [-1, 1], "cells": 10}},
        {"simulator": step, "samples": 1000},
        'P=? [ G<=20 !"outside" ]',
    )
    assert result.data.y.max() < 1 and 0.85 < answer.lower.max() <= (1 - 1e-4) ** 20


def test_a_piece_whose_border_has_moved_is_not_thrown_off_by_its_last_step():
    """In this sample the step once gave a trend of 2.6 for -0.47, and bounds that missed by 0.43."""
    _, system = draw(0)
    score = Truth(system).score(run(system.problem(5000, 15), engine="native"))
    assert score["coverage"] == 1 and score["error"] < 0.03


@pytest.mark.parametrize("goal", [(0.1, 0.2), (0.2, 0.3)])
def test_a_cell_may_hold_the_peak_between_two_aims(goal):
    law, rng = stats.laplace(0, 0.08), np.random.default_rng(0)
    x = rng.uniform(-1, 1, (400_000, 2))
    state, data = {name: {"range": [-1, 1], "cells": 20} for name in "ab"}, {"x": x}
    data["x_next"] = 0.8 * x + law.rvs(size=x.shape, random_state=rng)
    tables = {"regions": {"goal": [dict.fromkeys("ab", list(goal))]}, "model": {"transitions": 60_000}}
    _, answer = answered(state, data, 'P=? [ X "goal" ]', **tables)
    x = np.linspace(0, 0.5, 6)[:-1, None] + np.linspace(0, 0.1, 41)
    greatest = (law.cdf(goal[1] - 0.8 * x) - law.cdf(goal[0] - 0.8 * x)).max(1) ** 2
    upper = answer.at(x[:, [20, 20]])[1]
    assert (0.995 * greatest < upper).all() and (upper < greatest + 0.04).all()
