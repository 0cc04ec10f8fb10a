import linear_systems as system
import numpy as np
import pytest
from pytest import approx

from npe2storm.errors import InputError
from npe2storm.problem import load_transitions, make_problem
from npe2storm.routes.lattice.lipschitz import estimate_lipschitz


def test_a_peak_on_the_edge_is_underestimated_only_as_published():
    def cubic(x, u, rng):
        return x**3 / 3 + rng.normal(0, 0.2, x.shape)

    data, settings = {"simulator": cubic, "samples": 1_000_000}, {"bandwidth": 0.05}
    truth = np.exp(-0.5) / np.sqrt(2 * np.pi) / (0.2**2 + 0.05**2)  # of the density smoothed in y
    published, corrected = (
        estimate_lipschitz(system.problem(method, data=data, lipschitz=settings)).estimate / truth
        for method in ("paper", "adaptive")
    )
    assert published == approx(0.72, abs=0.04) and 0.85 < corrected < 1.05


def test_the_default_estimate_follows_the_units():
    def constant(unit):
        state = {"x": {"range": [0, unit], "cells": 5}}
        data = {"simulator": lambda x, u, rng: unit * system.step(x / unit, u, rng), "samples": 100_000}
        return estimate_lipschitz(make_problem({"state": state, "data": data})).estimate * unit**2

    assert constant(1e-3) == approx(constant(50), rel=1e-3)
    assert constant(1) == approx(system.lipschitz(1), rel=0.25)


def test_the_largest_action_decides_and_the_range_holds_it():
    def scaled(x, u, rng):
        return u * x + rng.normal(size=x.shape)

    problem = system.problem(
        "paper",
        state={"x0": {"range": [-2, 2], "cells": 4}},
        data={"simulator": scaled, "samples": 50_000},
        actions={"slow": [0.2], "fast": [1]},
        lipschitz={"repeats": 3},
        assumptions={"density": 0.4, "third_derivative": 0.6},
    )
    constant = estimate_lipschitz(problem)
    assert constant.estimate == constant.actions["fast"].estimate > 2 * constant.actions["slow"].estimate
    assert constant.lower < np.exp(-0.5) / np.sqrt(2 * np.pi) < constant.upper < 0.35
    fast = constant.actions["fast"]
    assert (
        abs(fast.estimate - np.exp(-0.5) / np.sqrt(2 * np.pi)) < fast.error_at_a_point < fast.error_everywhere
    )


def test_the_estimators_kernel_is_used_unless_another_is_named():
    problem = system.problem("paper", estimator={"kernel": "uniform"})
    with pytest.raises(InputError, match="uniform kernel lacks the derivative"):
        estimate_lipschitz(problem)
    assert estimate_lipschitz(problem.changed(lipschitz={"kernel": "quartic"})).estimate > 0


def test_a_file_is_split_among_the_repeats():
    data = load_transitions(system.problem("paper", samples=3000))

    def constant(part, repeats):
        columns = {"x": data.x[part], "x_next": data.y[part]}
        return estimate_lipschitz(system.problem("paper", data=columns, lipschitz={"repeats": repeats}))

    parts = [constant(slice(first, None, 3), 1).estimate for first in range(3)]
    assert constant(slice(None), 3).estimate == approx(np.mean(parts))
    with pytest.raises(InputError, match="fewer repeats"):
        constant(slice(None), 100)
