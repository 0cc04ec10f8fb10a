"""Formulas with several temporal operators, from samples."""

import numpy as np
import polars as pl
import pytest
from small_problems import autoregression, walk, walk_problem

from npe2storm import InputError, check, export, load_policy, make_problem, run, validate
from npe2storm.pctl.automaton import START
from npe2storm.pctl.parser import parse
from npe2storm.solvers.forward.objective import objective_of

REGIONS = {"goal": [{"x": [0.7, 0.9]}], "home": [{"x": [0.1, 0.3]}], "near": "(x - 0.55)**2 <= 0.01"}
TOUR = 'Pmax=? [ !"outside" U ("goal" & (!"outside" U "home")) ]'
SOON = 'Pmax=? [ (F<=3 "goal") & (G<=6 !"outside") ]'
MODEL = {"transitions": 5000}


def tour_problem(**tables):
    keys = {"regions": REGIONS, "properties": {"tour": TOUR, "soon": SOON}, "model": MODEL}
    return walk_problem(**keys | {"data": {"simulator": walk, "samples": 5000}} | tables)


@pytest.fixture(scope="module")
def toured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    return run(tour_problem(), folder), folder


def tours(policy, start, runs, rng):
    """The share of runs that fetch the goal and get home, judged without any automaton."""
    won = 0
    for _ in range(runs):
        controller, x, loaded = policy.begin(), np.array([start]), False
        while 0 <= x[0] <= 1 and not (loaded and 0.1 <= x[0] <= 0.3):
            loaded |= 0.7 <= x[0] <= 0.9
            x = walk(x, controller(x), rng)
        won += 0 <= x[0] <= 1
    return won / runs


def test_the_controller_attains_the_bound_on_a_tour(toured):
    result, folder = toured
    (lower,), (upper,) = result.answers["tour"].at([0.45])
    seen = tours(load_policy(folder, "tour"), 0.45, 400, np.random.default_rng(0))
    assert 0.75 < lower - 0.03 < seen < upper + 0.03


def test_the_progress_has_readable_names_and_turns_the_policy(toured):
    policy = load_policy(toured[0], "tour")
    controller = policy.begin()
    assert controller.progress == '!"outside" U ("goal" & (!"outside" U "home"))'
    assert controller([0.55]) > 0 and controller([0.8]) < 0 and controller([0.55]) < 0
    assert controller.progress.startswith('(!"outside" U "home")')
    controller([0.2])
    assert controller.progress == "met"
    left = policy.begin()
    assert left([1.5]) is None and left.progress == "failed"
    with pytest.raises(InputError, match=r"policy.begin\(\)"):
        policy([0.5], 3)


def test_a_stored_policy_is_the_one_in_memory(toured):
    result, folder = toured
    for name in result.answers:
        kept, stored = load_policy(result, name), load_policy(folder, name)
        assert kept.progress.names == stored.progress.names
        assert np.array_equal(kept.table, stored.table)
        assert np.array_equal(kept.progress.after, stored.progress.after)
    states = pl.read_csv(folder / "model.states.csv", infer_schema=False)
    assert len(states) == result.model.n_states and "met" in states["progress of tour"]


def test_the_exported_model_gives_the_bounds_with_a_plain_until(toured):
    result, folder = toured
    assert result.cross_check.agree is not False and len(result.model_states.copied)
    for name, answer in result.answers.items():
        query = f'Pmaxmin=? [ !"{name}_lower_stop" U "{name}_lower_goal" ]'
        assert query.replace("maxmin", "max") in (folder / "storm.props").read_text()
        (found,) = check(folder / "model.umb", [query], engine="native").results
        assert found.lower[:10] == pytest.approx(answer.imdp_lower, abs=1e-6)
        assert answer.imdp_lower.max() > 0.6


def test_the_product_agrees_with_the_checker_and_leaves_other_properties_alone(toured, tmp_path):
    """The checker builds its own product, on a model that follows nothing."""
    reach = 'Pmax=? [ !"outside" U<=3 "goal" ]'
    plain = {"model": {"landing": False}}
    export(tour_problem(properties={"reach": reach}, **plain), tmp_path / "plain.umb")
    answers = run(
        tour_problem(properties={"tour": TOUR, "soon": SOON, "reach": reach}, **plain), engine="native"
    ).answers
    for answer in answers.values():
        surely = answer.text.replace("Pmax", "Pmaxmin").replace('!"outside"', '!("outside" | "unknown")')
        (found,) = check(tmp_path / "plain.umb", [surely], engine="native").results
        assert found.lower[:10] == pytest.approx(answer.imdp_lower, abs=1e-6)


def test_a_formula_that_is_an_until_in_disguise_gets_its_bounds():
    properties = {
        "plain": 'Pmax=? [ !"outside" U<=3 "goal" ]',
        "nested": 'Pmax=? [ (!"outside" U<=3 "goal") & (F<=3 "goal") ]',
    }
    answers = run(tour_problem(properties=properties), engine="native").answers
    assert answers["nested"].lower == pytest.approx(answers["plain"].lower, abs=0.01)
    assert answers["nested"].upper == pytest.approx(answers["plain"].upper, abs=0.01)
    assert answers["nested"].horizon == 3


@pytest.mark.parametrize("method", ["adaptive", "empirical", "paper"])
def test_validation_bears_out_formulas_on_cut_cells_and_their_complements(method):
    properties = {
        "cut": 'Pmax=? [ !"outside" U<=2 ("near" & (X "goal")) ]',
        "never": 'Pmin=? [ G ("near" => (X !"goal")) ]',
        "within": 'Pmax=? [ F<=2 P>=0.1 [ (X "goal") | (X X "goal") ] ]',
    }
    properties = properties if method == "adaptive" else {"soon": SOON}
    result = run(tour_problem(properties=properties, estimator={"method": method}), engine="native")
    found = validate(result, runs=500, cells=3 * (method == "adaptive"))
    assert not found.contradicted and any(0 < row.events < row.runs for row in found.comparisons)
    assert all(np.mean(answer.upper - answer.lower) < 0.9 for answer in result.answers.values())


def test_a_product_too_large_is_left_out_and_said_so(monkeypatch, tmp_path):
    plain = run(tour_problem(properties={"soon": SOON}, model={}), engine="native").model.n_transitions // 2
    for module in ("routes.lattice.result", "routes.lattice.model_files"):
        monkeypatch.setattr(f"npe2storm.{module}.MOST_TRANSITIONS", plain + 100)
    answer = run(tour_problem(properties={"soon": SOON}, model={}), tmp_path, engine="native").answers["soon"]
    assert answer.imdp_lower is None and answer.lower.max() > 0.8 and "no checked bounds" in answer.notes[0]
    assert "too large if it followed" in (tmp_path / "storm.props").read_text()


def test_a_log_that_is_not_markov_is_counted_on_its_windows():
    rng = np.random.default_rng(1)
    x = autoregression(0.9, rng.normal(0, 0.2, 40_000)) + rng.normal(0, 0.3, 40_000)
    keys = {
        "state": {"x": {"range": [-2, 2], "cells": 8}},
        "regions": {"warm": "x >= 0.5", "safe": "x >= -0.5"},
        "data": {"x": x[:8000]},
        "properties": {"both": 'P=? [ (F<=3 "warm") & (G<=6 "safe") ]'},
    }
    answer = run(make_problem(keys), engine="native").answers["both"]
    windows = np.lib.stride_tricks.sliding_window_view(x, 7)
    windows = windows[(windows[:, 0] >= 0) & (windows[:, 0] < 0.5)]
    seen = np.mean((windows[:, :4] >= 0.5).any(1) & (windows >= -0.5).all(1))
    (lower,), (upper,) = answer.at([0.25])
    assert answer.guarantee.kind == "observed" and lower < seen < upper < lower + 0.5


def test_what_no_finite_run_decides_is_refused_before_any_sampling():
    with pytest.raises(InputError, match=r"properties\.p: no finite part of a run"):
        tour_problem(properties={"p": 'Pmax=? [ G F "goal" ]'})


def test_runs_are_decided_as_the_formula_reads():
    formula = parse('P=? [ (F<=2 "a") & (G<=3 "b") ]')
    objective = objective_of(formula, None, {})
    a, b = np.random.default_rng(0).random((2, 4, 300)) < [[[0.4]], [[0.9]]]
    memory, going, gained = np.full(300, START), np.arange(300), np.zeros(300)
    for step in range(4):
        memory, gained[going], decided = objective.read(step, None, (a + 2 * b)[step, going], memory)
        memory, going = memory[~decided], going[~decided]
    assert not len(going) and np.array_equal(gained, a[:3].any(0) & b.all(0))
