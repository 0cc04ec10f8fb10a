"""The truth that `bench accuracy` measures against, held in turn against simulation."""

from dataclasses import replace

import numpy as np
import pytest

from npe2storm import run
from npe2storm.bench.accuracy import PIECES, Truth, all_systems, measure
from npe2storm.bench.accuracy.systems import SYSTEMS


@pytest.mark.parametrize("name", all_systems())
def test_quadrature_agrees_with_simulation(name):
    system, rng, runs = all_systems()[name], np.random.default_rng(0), 40_000
    lo, hi = np.transpose(system.ranges)
    start = (lo + 0.27 * (hi - lo))[None]
    start[:, list(system.whole)] = start[:, list(system.whole)].round()
    x, alive, won = np.repeat(start, runs, 0), np.ones(runs, bool), system.in_goal(start).repeat(runs)
    for _ in range(system.steps):
        x = system.step(x.clip(lo, hi), [*system.inputs.values()][-1:], rng)
        alive &= ((lo <= x) & (x <= hi)).all(1)
        won |= alive & system.in_goal(x)
    exact = system.quadrature(start, PIECES[len(lo)]).probability(lambda x, step: np.full(len(x), -1))
    assert exact[0] == pytest.approx((won if system.goal else alive).mean(), abs=0.012)


def test_bounds_for_another_system_score_badly():
    system = SYSTEMS["skewed"]
    score = Truth(replace(system, scale=lambda x: 8)).score(run(system.problem(5000, 0), engine="native"))
    assert score["coverage"] < 0.5 and score["miss"] > 0.05


def test_the_default_method_errs_less_than_the_papers():
    (row,) = measure("skewed", SYSTEMS["skewed"], {2000: 2})
    assert row["coverage"] >= 0.95 and row["error"] < row["paper: error"]
