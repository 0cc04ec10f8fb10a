"""The runs, the calibration and the verdict on the fit."""

import numpy as np
import pytest
from small_problems import answered, autoregression, walk_problem

from npe2storm import run
from npe2storm.abstraction.protocol import WIDENED
from npe2storm.api import shown
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.laws.calibration import LEVELS, calibrate
from npe2storm.report.fit import fit_verdict
from npe2storm.results.load_policy import load_policy
from npe2storm.solvers.forward import runs
from npe2storm.space.axis import axis_over
from npe2storm.space.grid import Grid


def test_runs_follow_the_policy_and_meet_the_property_as_often_as_is_claimed(monkeypatch):
    monkeypatch.setattr(shown, "EXAMPLES", 1000)
    result = run(walk_problem(initial={"x": 0.55}, estimator={"route": "lattice"}), engine="native")
    answer, policy = result.answers["reach"], load_policy(result)
    drawn = result.example_runs(answer)
    for each in drawn:
        x = each.states[:, 0]
        assert x[0] == 0.55 and (x[:-1] < 0.8).all() and (each.outcome == runs.MET) == (0.8 <= x[-1] <= 1)
        assert each.actions.tolist() == [
            policy.indices([state], step)[0] for step, state in enumerate(x[:-1])
        ]
    share = np.mean([each.outcome == runs.MET for each in drawn])
    assert share == pytest.approx(answer.estimate[5], abs=0.05)


def log_of(x):
    steps = np.zeros(len(x) - 1, int)
    return Transitions(x[:-1, None], x[1:, None], Actions.named(), steps, stretch=steps)


@pytest.mark.parametrize("edge", ["leave", "wrap", "clip"])
def test_a_steady_log_is_calibrated(edge):
    axis, shocks = axis_over("x", -1, 1, edge), np.random.default_rng(0).normal(0, 0.3, 4000)
    x = np.zeros(len(shocks))
    for t in range(1, len(x)):
        x[t] = axis.fold((1 if axis.wraps else 0.9) * x[t - 1 : t] + shocks[t])[0]
    assert calibrate(Grid((axis,)), log_of(x)).held[0] == pytest.approx(LEVELS, abs=0.05)


def test_the_calibration_is_out_of_sample():
    """The noise doubles in the last quarter, so a 90% interval holds as much as 0.82 deviations do."""
    shocks = np.random.default_rng(0).normal(0, 0.1, 4000) * np.repeat([1, 2], [3000, 1000])
    found = calibrate(Grid((axis_over("x", -2, 2),)), log_of(autoregression(0.5, shocks)))
    assert found.held[0, LEVELS.index(0.9)] == pytest.approx(0.59, abs=0.05)


@pytest.mark.parametrize(
    ("late_noise", "grade", "words"), [(1, "good", "held"), (1.5, "not used", "too narrow")]
)
def test_the_fit_gets_a_verdict(late_noise, grade, words):
    shocks = np.random.default_rng(1).normal(0, 0.1, 2000) * np.repeat([1, late_noise], [1500, 500])
    state, data = {"x": {"range": [-1, 1], "cells": 8}}, {"x": autoregression(0.5, shocks)}
    verdict = fit_verdict(answered(state, data, 'P=? [ X "outside" ]')[0])
    assert verdict.grade == grade and words in verdict.reasons


def test_a_rare_jump_in_one_place_makes_the_fit_only_fair():
    rng = np.random.default_rng(0)
    x = rng.random(8000)
    y = 0.5 * x + rng.normal(0, 0.05, len(x)) + 2 * ((np.abs(x - 0.5) < 0.01) & (rng.random(len(x)) < 0.2))
    result, _ = answered({"x": {"range": [0, 1], "cells": 10}}, {"x": x, "x_next": y}, 'P=? [ X "outside" ]')
    assert fit_verdict(result).grade == "fair" and any(WIDENED in note for note in result.notes)
