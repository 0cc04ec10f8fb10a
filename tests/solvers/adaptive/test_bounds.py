"""The bounds of the default method against closed forms, quadrature and simulation."""

from dataclasses import replace

import linear_systems as linear
import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import norm
from small_problems import walk_problem

from npe2storm import load_policy, make_problem, run, validate
from npe2storm.bench.accuracy import Truth
from npe2storm.bench.accuracy.systems import SYSTEMS
from npe2storm.bench.accuracy.truth import System


def answered(problem):
    result = run(problem, engine="native")
    return result, next(iter(result.answers.values()))


@pytest.mark.parametrize("name", ["dead-zone", "skewed", "double-well", "bounded", "odd-patch"])
def test_bounds_hold_the_truth_and_are_the_models(name):
    result, answer = answered(SYSTEMS[name].problem(5000, seed=100))
    score = Truth(SYSTEMS[name]).score(result)
    assert score["coverage"] >= 0.95 and score["error"] < 0.03
    assert np.array_equal([answer.lower, answer.upper], [answer.imdp_lower, answer.imdp_upper])


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_one_step_on_an_uneven_grid_holds_the_closed_form_at_every_point(d):
    properties = {"next": 'P=? [ X "goal" ]'}
    regions = {"goal": [{f"x{k}": [0.3, 1] for k in range(d)}]}
    problem = linear.problem("adaptive", ("leave",) * d, 2, 10_000, properties=properties, regions=regions)
    result, answer = answered(problem)
    points = linear.points_in_cells(result.space.grid, 20)
    means = np.array([linear.mean(x, ()) for x in points])
    truth = np.prod(ndtr((1 - means) / linear.SD) - ndtr((0.3 - means) / linear.SD), axis=2)
    assert (answer.lower.ravel() <= truth).all() and (truth <= answer.upper.ravel()).all()
    assert np.mean(answer.upper - answer.lower) < 1.8 * np.ptp(truth, axis=0).mean() + 0.02


@pytest.mark.parametrize("d", [2, 5])
def test_bounds_hold_where_the_landing_states_are_coarse(d):
    line = System(lambda x, u: 0.8 * x, lambda x: 0.45, norm(), [(-1, 1)], cells=2, steps=6)
    worst, best = line.quadrature(np.array([[1.0], [0.0]]), 200).probability() ** d  # independent axes
    _, answer = answered(
        replace(line, ranges=line.ranges * d).problem(5000, 0).changed(model={"transitions": 0})
    )
    assert answer.lower.max() <= worst and best <= answer.upper.min()


OPERATORS = {
    "next": 'Pmin=? [ X "goal" ]',
    "until": 'Pmax=? [ !"outside" U "goal" ]',
    "least": 'Pmin=? [ !"outside" U<=6 "goal" ]',
    "least_ever": 'Pmin=? [ !"outside" U "goal" ]',
    "window": 'Pmax=? [ !"outside" U[2,4] "goal" ]',
    "late": 'Pmax=? [ !"outside" U>=2 "goal" ]',
    "always": 'Pmin=? [ G<=4 !"outside" ]',
    "weak": 'Pmax=? [ !"goal" W<=3 "outside" ]',
    "release": 'Pmax=? [ "goal" R<=3 !"outside" ]',
    "nested": 'Pmax=? [ !"outside" U<=2 (!"outside" & Pmax>=0.1 [ X "goal" ]) ]',
}


def test_simulation_under_the_policy_contradicts_no_operator():
    problem = walk_problem(properties=OPERATORS).changed(data={"samples": 20_000})
    result = run(problem, engine="native")
    assert not validate(result, runs=3000, cells=6).contradicted
    widths = {name: np.mean(answer.upper - answer.lower) for name, answer in result.answers.items()}
    assert max(widths.values()) < 0.25, widths


@pytest.mark.parametrize("edge", ["wrap", "clip"])
def test_bounds_hold_across_an_edge_that_wraps_or_clips(edge):
    state = {"x": {"range": [0, 1], "cells": 20, "edge": edge}}
    result, answer = answered(walk_problem(state=state).changed(data={"samples": 10_000}))
    assert not validate(result, runs=3000).contradicted
    # Only a wrapped edge offers a short way to the goal.
    assert answer.lower[0] > 0.7 if edge == "wrap" else answer.upper[0] < 0.1
    assert edge == "clip" or load_policy(result).action([0.02]) == "left"


def test_a_lagged_copy_without_noise_is_not_smoothed():
    def step(x, u, rng):
        return np.c_[0.6 * x[:, 0] + 0.2 * x[:, 1] + rng.normal(0.1, 0.15, len(x)), x[:, 0]]

    result, answer = answered(
        make_problem({
            "state": {name: {"range": [0, 1], "cells": 10} for name in ("now", "before")},
            "regions": {"was_high": [{"now": [-np.inf, np.inf], "before": [0.75, 1]}]},
            "data": {"simulator": step, "samples": 5000},
            "properties": {"next": 'P=? [ X "was_high" ]'},
        })
    )  # fmt: skip
    assert answer.lower[8].min() > 0.99 and answer.upper[1:7].max() < 0.01
    assert not validate(result).contradicted


def test_rounding_never_proves_the_impossible():
    data = {"simulator": lambda x, u, rng: x + u + rng.uniform(-0.05, 0.05, x.shape), "samples": 2000}
    state, properties = {"x": {"range": [0, 1], "cells": 1000}}, {"can": 'Pmax>0 [ X "goal" ]'}
    _, answer = answered(walk_problem(state=state, data=data, properties=properties))
    assert "holds" not in answer.verdict[:650] and set(answer.verdict[680:800]) == {"holds"}


def test_actions_under_inputs_share_their_samples():
    keys = walk_problem().keys.as_given()
    del keys["actions"]
    pooled = make_problem(keys | {"inputs": {"push": {"range": [-0.1, 0.1], "levels": 41}}})
    result, answer = answered(pooled.changed(data={"samples": 4000}))
    assert len(result.data) == 4000 and np.mean(answer.upper - answer.lower) < 0.2
    assert not validate(result).contradicted


def test_units_do_not_matter():
    system = SYSTEMS["skewed"]
    rescaled = replace(
        system,
        mean=lambda x, u: 1e-3 * system.mean((x - 5) * 1e3, u) + 5,
        scale=lambda x: 4e-3,
        ranges=[(5.02, 5.07)],
    )
    first, second = (answered(each.problem(3000, 0))[1] for each in (system, rescaled))
    assert second.lower == pytest.approx(first.lower, abs=2e-3)
    assert second.upper == pytest.approx(first.upper, abs=2e-3)
