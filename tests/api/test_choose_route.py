"""Which of the lattice and the runs from the start answer a problem, and how their answers are joined."""

import numpy as np
import pytest
from scipy.special import ndtr
from small_problems import WALK_FILE, walk, walk_problem, write_walk

from npe2storm import load_policy, make_problem, run, validate
from npe2storm.api.choose_route import choose_route

NESTED = 'P=? [ F<=3 P>0.5 [ X "outside" ] ]'


@pytest.mark.parametrize(
    ("variables", "cells", "tables", "route"),
    [
        (2, 5, {}, "lattice"),
        (2, None, {}, "both"),
        (2, None, {"initial": {}}, "lattice"),
        (2, 5, {"estimator": {"route": "start"}}, "start"),
        (2, None, {"estimator": {"method": "empirical"}}, "lattice"),
        (4, 5, {}, "lattice"),
        (4, None, {}, "start"),
        (6, 3, {}, "start"),
        (6, 3, {"initial": {}}, "lattice"),
        (6, 3, {"estimator": {"route": "both"}}, "both"),
        (6, None, {"initial": {}}, "start"),
        (6, None, {"properties": {"p": NESTED}}, "lattice"),
        (6, None, {"estimator": {"route": "lattice"}}, "lattice"),
        (12, 2, {}, "start"),
    ],
)
def test_the_route(variables, cells, tables, route):
    keys = {
        "state": {f"x{i}": {"range": [0, 1], "cells": cells} for i in range(variables)},
        "initial": {"x0": 0.5},
        "data": {"simulator": walk, "samples": 1000},
        "properties": {"p": 'Pmax=? [ X "outside" ]'},
    }
    assert choose_route(make_problem(keys | tables), None).name == route


def counted_walk(calls, **tables):
    def step(x, u, rng):
        calls.append(len(x))
        return walk(x, u, rng)

    return walk_problem(state={"x": {"range": [0, 1]}}, data={"simulator": step, "samples": 1500}, **tables)


def test_beside_a_lattice_the_start_gets_the_tighter_bounds_for_the_lattices_policy():
    result = run(counted_walk(calls := [], initial={"x": 0.55}), engine="native")
    answer, policy, rng = result.answers["reach"], load_policy(result), np.random.default_rng(0)
    x, won, alive = np.full(100_000, 0.55), np.zeros(100_000, bool), np.ones(100_000, bool)
    for step in range(3):
        x = x + 0.2 * policy.indices(x, step) - 0.1 + rng.normal(0, 0.1, len(x))
        alive &= (x >= 0) & (x <= 1)
        won |= alive & (x >= 0.8)
    (lower, beside), (upper, _) = answer.at([0.55, 0.5501])
    assert result.on_lattice and result.model and sum(calls) <= 3000
    assert beside < lower == answer.start.lower <= won.mean() <= upper < lower + 0.15
    assert answer.start.plain_runs.lower <= won.mean() <= answer.start.plain_runs.upper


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
    for answer in result.answers.values():
        cell, start = result.space.initial[0], answer.start
        assert answer.lower[cell] <= start.lower < start.upper <= answer.upper[cell]
        assert start.upper - start.lower < answer.upper[cell] - answer.lower[cell]
    assert not validate(result, runs=20_000, cells=0).contradicted
