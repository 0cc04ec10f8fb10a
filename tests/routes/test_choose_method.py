import re

import linear_systems as system
import numpy as np
import pytest
from pytest import approx

from npe2storm.errors import InputError
from npe2storm.laws.binomial import chebyshev_margin
from npe2storm.laws.kernel.bernstein import Design
from npe2storm.problem import load_transitions
from npe2storm.routes.lattice.error_budget import cells_for_error, lipschitz_bound
from npe2storm.routes.lattice.methods import abstract
from npe2storm.routes.samples import gather
from npe2storm.solvers.paper.error_bounds import Closeness, cells_within, grid_error


def cells_of(problem):
    data = load_transitions(problem)
    return cells_for_error(problem, len(data.actions), lipschitz_bound(problem, data))


def test_algorithm_2_by_hand():
    # 3 steps * diameter * constant 2 * area 1 <= 0.5: a diameter of 1/12, so sides of 1/24.
    problem = system.problem("paper", ["leave"] * 2, estimator={"error": 0.5}, assumptions={"lipschitz": 2})
    assert cells_of(problem) == (24, 24)
    assert grid_error(problem.grid((24, 24)), 3, 2) == approx(0.5)
    assert cells_within(1, np.array([10, 0.1]), 1, 1) == (12, 1)


def test_a_grid_that_cannot_fit_names_the_smallest_error_that_can():
    problem = system.problem("paper", ["leave"] * 2, estimator={"error": 1e-9}, assumptions={"lipschitz": 2})
    with pytest.raises(InputError, match="smallest error that fits") as refusal:
        cells_of(problem)
    least = float(re.search(r"fits is ([\d.]+)", str(refusal.value))[1])
    assert np.prod(cells_of(problem.changed(estimator={"error": least}))) > 3500
    with pytest.raises(InputError):
        cells_of(problem.changed(estimator={"error": least * 0.98}))


def test_algorithm_2_needs_a_constant_and_a_horizon():
    problem = system.problem("paper", estimator={"error": 0.1})
    with pytest.raises(InputError, match="give lipschitz"):
        cells_of(problem)
    with pytest.raises(InputError, match="step bound"):
        cells_of(problem.changed(assumptions={"lipschitz": 1}, properties={"ever": 'P=? [ F "goal" ]'}))
    estimated = cells_of(problem.changed(assumptions={"density": 1.4, "third_derivative": 30}))
    assert 3 * system.lipschitz(1) / 0.1 < estimated[0] < 300


def test_both_terms_of_theorem_4_3_are_reported_and_inverted():
    problem = system.problem("paper", assumptions={"lipschitz": 2.2, "density": 1.4, "second_derivative": 15})
    space, paper = abstract(problem, gather(problem, None))
    terms = paper.settings["error_bound"]
    assert terms["grid"] == approx(3 * 0.2 * 2.2) and terms["sampling"] > 1
    assert "exceeds 1" in paper.notes[-1]
    closeness = Closeness(space.grid, 3, 2.2, 1.4, 15, 0.05)
    assert closeness.sampling_error(Design.at_rate(terms["samples_needed"], np.ones(1))) == approx(0.1)
    steps = terms["steps"]
    assert terms["sampling"] == approx(3 * 6 * steps["entry_everywhere"])
    assert 0.2 * steps["density_bias"] < steps["entry_at_a_point"] < steps["entry_everywhere"]


def test_the_empirical_method_reports_the_samples_it_would_need():
    # 3 steps and 6 cells leave a margin of 0.1 / 36 to each entry.
    problem = system.problem("empirical")
    needed = abstract(problem, gather(problem, None))[1].settings["error_bound"]["samples_needed_per_cell"]
    assert chebyshev_margin(needed, 0.05) == approx(0.1 / 36)
