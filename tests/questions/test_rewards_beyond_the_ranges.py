"""A reward that runs go on earning after they have left the ranges, on every route."""

import numpy as np
import pytest

from npe2storm import make_problem, run, validate

ROUTES = ["auto", "lattice", "start"]


def climb(x, u, rng):
    return x + 1 + rng.normal(0, 0.1, x.shape)


def solved(route, reward, start, formula="R=? [ C<=4 ]", out=None, step=climb, **tables):
    keys = {
        "state": {"x": {"range": [0, 8], "cells": 16}},
        "data": {"simulator": step, "samples": 3000},
        "properties": {"p": formula},
        "rewards": {"cost": reward},
        "initial": {"x": [start, start + 0.01] if route == "start" else start},
        "estimator": {"route": route},
    }
    return run(make_problem(keys | tables), out, engine="native")


@pytest.mark.parametrize("route", ROUTES)
def test_only_the_side_that_nothing_bounds_is_infinite(route, tmp_path):
    result = solved(route, "x", 7, "R<=40 [ C<=10 ]", tmp_path)
    answer = result.answers["p"]
    assert answer.start.lower >= 0 and answer.start.upper == np.inf and answer.start.verdict == "undecided"
    assert "nothing bounds" in answer.advice and "inf]" in str(result)
    assert not validate(result, runs=50, cells=2).contradicted
    below = solved(route, "-x", 7).answers["p"].start
    assert below.lower == -np.inf and below.upper <= 0


@pytest.mark.parametrize("route", ROUTES)
def test_runs_that_stay_inside_keep_a_finite_answer(route):
    start = solved(route, "x", 1.2).answers["p"].start
    assert 8 < start.lower <= 10.8 <= start.upper < 14


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("reward", ["min(x, 20)", {"per_step": "x", "range": [0, 20]}])
def test_the_expression_or_the_users_range_bounds_it(route, reward):
    start = solved(route, reward, 7, "R=? [ C<=10 ]").answers["p"].start
    assert start.lower <= 115 <= start.upper <= 205


def test_the_best_policy_may_leave_where_ours_does_not():
    def steered(x, u, rng):
        return x + u + rng.normal(0, 0.1, x.shape)

    tables = {"step": steered, "actions": {"stay": 0, "climb": 1}}
    answer = solved("lattice", "x", 6.2, "Rmax=? [ C<=5 ]", **tables).answers["p"]
    assert answer.start.upper == np.inf and np.isfinite(answer.at([0.7])).all()
    assert solved("lattice", "x", 4.2, "Rmin=? [ C<=5 ]", **tables).answers["p"].start.upper < 26


def test_a_threshold_within_a_formula_is_undecided_where_runs_may_leave():
    verdict = solved("lattice", "x", 1, "!(R>60 [ C<=5 ])").answers["p"].verdict
    assert (verdict[0], verdict[-1]) == ("holds", "undecided")
