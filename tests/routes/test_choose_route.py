"""Which of the lattice and the runs from the start answer a problem, and how their answers are joined."""

import numpy as np
import pytest
from scipy.special import ndtr
from small_problems import WALK_FILE, walk, walk_problem, write_walk

from npe2storm import load_policy, load_transitions, make_problem, run, validate
from npe2storm.routes.table import choose_route

NESTED = 'P=? [ F<=3 P>0.5 [ X "outside" ] ]'
CHOICE, BOX = {"actions": {"left": -1, "right": 1}}, {"initial": {"x0": 0.5}}
RECORDED = {"data": {"file": "log.csv"}}


@pytest.mark.parametrize(
    ("variables", "cells", "tables", "route"),
    [
        (2, 5, {}, "runs"),
        (12, None, {}, "runs"),
        (2, 5, {"estimator": {"route": "lattice"}}, "lattice"),
        (2, 5, {"estimator": {"route": "start"}}, "runs"),
        (2, 5, {"estimator": {"route": "both"}}, "both"),
        (2, None, {"estimator": {"method": "empirical"}}, "lattice"),
        (2, 5, {"properties": {"p": 'P=? [ G<=101 !"outside" ]'}}, "lattice"),
        (2, 5, {"properties": {"p": 'P=? [ X "outside" ]', "q": NESTED}}, "both"),
        (4, 5, CHOICE, "both"),
        (5, 5, CHOICE, "start"),
        (2, 5, CHOICE | {"properties": {"p": 'P<0.5 [ X "outside" ]'}}, "lattice"),
        (4, None, BOX, "lattice"),
        (2, 5, BOX | {"estimator": {"route": "start"}}, "start"),
        (6, 3, BOX, "start"),
        (4, None, RECORDED, "lattice"),
        (5, None, RECORDED, "start"),
        (2, None, {"initial": {}}, "lattice"),
        (6, 3, {"initial": {}}, "lattice"),
        (6, None, {"initial": {}}, "start"),
        (6, None, {"properties": {"p": NESTED}}, "lattice"),
    ],
)
def test_the_route(variables, cells, tables, route):
    keys = {
        "state": {f"x{i}": {"range": [0, 1], "cells": cells} for i in range(variables)},
        "initial": {f"x{i}": 0.5 for i in range(variables)},
        "data": {"simulator": walk, "samples": 1000},
        "properties": {"p": 'Pmax=? [ X "outside" ]'},
    }
    assert choose_route(make_problem(keys | tables), may_run=True).name == route


def counted_walk(calls, **tables):
    def step(x, u, rng):
        calls.append(len(x))
        return walk(x, u, rng)

    return walk_problem(state={"x": {"range": [0, 1]}}, data={"simulator": step, "samples": 1500}, **tables)


def test_runs_prove_the_side_of_the_lattices_policy_and_the_model_gives_the_other():
    result = run(counted_walk(calls := [], initial={"x": 0.55}), engine="native")
    answer, policy, rng = result.answers["reach"], load_policy(result), np.random.default_rng(0)
    x, won, alive = np.full(100_000, 0.55), np.zeros(100_000, bool), np.ones(100_000, bool)
    for step in range(3):
        x = x + 0.2 * policy.indices(x, step) - 0.1 + rng.normal(0, 0.1, len(x))
        alive &= (x >= 0) & (x <= 1)
        won |= alive & (x >= 0.8)
    (lower,), (upper,) = answer.at([0.55])
    assert result.on_lattice and result.model and sum(calls) <= 3000
    assert lower == answer.start.lower <= won.mean() <= upper < lower + 0.2
    assert (answer.start.lower_guarantee.kind, answer.start.upper_guarantee.kind) == (
        "certified",
        "approximate",
    )
    assert answer.start.guarantee.confidence == 0.95 and lower == answer.start.plain_runs.lower
    assert answer.start.plain_runs.lower <= won.mean() <= answer.start.plain_runs.upper


@pytest.mark.parametrize("is_recorded", [False, True])
def test_beside_a_model_runs_of_the_fitted_law_bound_a_box_of_starts(is_recorded):
    problem = walk_problem(initial={"x": [0.6, 0.7]}, properties={"p": 'Pmax=? [ X "goal" ]'})
    data = load_transitions(problem) if is_recorded else None
    start = run(problem.changed(estimator={"route": "both"}), engine="native", data=data).answers["p"].start
    worst, best = ndtr(3) - ndtr(1), ndtr(2) - ndtr(0)
    assert start.sources == ("fitted runs", "cells")
    assert worst - 0.1 < start.lower <= worst and best <= start.upper < best + 0.15


def test_without_cells_or_a_start_the_lattice_gets_every_call():
    problem = counted_walk(calls := [], actions={}, properties={"p": 'P=? [ X "goal" ]'})
    answer = run(problem, engine="native").answers["p"]
    (lower,), (upper,) = answer.at([0.75])
    assert (
        sum(calls) == 1500
        and answer.own_start is None
        and lower <= ndtr(2.5) - ndtr(0.5) <= upper < lower + 0.2
    )


def test_a_cache_spares_every_sample_of_a_second_run(tmp_path):
    text = WALK_FILE.replace(", cells = 10", "").replace("1500", '1500\ncache = "cache.csv"')
    path = write_walk(tmp_path, text + "[initial]\nx = 0.55\n")
    first, stored = run(path, engine="native"), (tmp_path / "cache.csv").read_bytes()
    second = run(path, engine="native")
    assert (tmp_path / "cache.csv").read_bytes() == stored and len(second.data) == 3000
    assert first.answers["reach"].start.lower == second.answers["reach"].start.lower > 0.5
    assert "A cache keeps only" in second.notes[-1]


def test_runs_follow_a_lattices_policy_through_a_sequence_and_for_a_reward():
    tables = {
        "initial": {"x": 0.5},
        "regions": {"high": [{"x": [0.6, 1]}], "low": [{"x": [0, 0.5]}]},
        "rewards": {"off": "abs(x - 0.7)"},
        "properties": {"tour": 'Pmax=? [ F<=2 ("high" & (F<=2 "low")) ]', "off": 'R{"off"}min=? [ C<=3 ]'},
    }
    result = run(counted_walk([], **tables), engine="native")
    tour, off = (answer.start for answer in result.answers.values())
    assert tour.lower == tour.plain_runs.lower > 0.35 and off.upper == off.plain_runs.upper
    assert (off.lower_guarantee.kind, off.upper_guarantee.kind) == ("approximate", "certified")
    assert not validate(result, runs=20_000, cells=0).contradicted
