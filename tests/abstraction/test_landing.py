"""The exported model with landing states: its size, its files, and its bounds for other properties."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from small_problems import command, walk_problem, write_walk

from npe2storm import check, export, fit, load_model, load_policy, run, validate
from npe2storm.abstraction import spooling
from npe2storm.bench.accuracy import Truth
from npe2storm.bench.accuracy.truth import System

DRIFT = System(
    lambda x, u: 0.9 * x + u, lambda x: 0.06, norm(), [(-1, 1)], 10, 8,
    goal=[(0.6, 0.8)], inputs={"back": -0.04, "on": 0.08},
)  # fmt: skip


def solved(system=DRIFT, samples=20_000, seed=0, **model):
    result = run(system.problem(samples, seed).changed(model=model), engine="native")
    return result, result.answers["task"]


def model_misses(system, lower, upper):
    truth = Truth(system)
    lower, upper = (bound.flat[: len(truth.counted)][truth.counted] for bound in (lower, upper))
    return np.maximum(lower - truth.best - truth.error, truth.best - truth.error - upper).max()


@pytest.mark.parametrize("seed", [0, 1, 3])  # with 0 and 3, the check on the value function objects
def test_a_larger_budget_narrows_the_model_and_it_still_holds_the_truth(seed):
    widths = []
    for model in ({"landing": False}, {"transitions": 1000}, {"transitions": 10_000}):
        result, answer = solved(seed=seed, **model)
        assert result.model.n_transitions <= 1.15 * model.get("transitions", 1000)
        assert model_misses(DRIFT, answer.imdp_lower, answer.imdp_upper) <= 0
        widths.append(np.mean(answer.imdp_upper - answer.imdp_lower))
    assert widths[0] > widths[1] > widths[2]


@pytest.mark.parametrize("steps", [1, 3, 20])
def test_the_model_holds_for_properties_that_it_was_not_made_for(steps):
    model = solved()[0].model
    queries = [
        f'Pminmax=? [ F<={steps} ("outside" | "unknown") ]',
        f'Pminmin=? [ F<={steps} "outside" ]',
        f'Pmaxmin=? [ !"outside" & !"unknown" U<={steps} "goal" ]',
        f'Pmaxmax=? [ !"outside" U<={steps} "goal" | "unknown" ]',
    ]
    most_lost, least_lost, lower, upper = (
        each.lower for each in check(model, queries, engine="native").results
    )
    assert model_misses(replace(DRIFT, steps=steps, goal=None), 1 - most_lost, 1 - least_lost) <= 0
    assert model_misses(replace(DRIFT, steps=steps), lower, upper) <= 0


def test_a_rare_success_keeps_its_sampling_error_however_fine_the_landing_states():
    """Relative widths and a leak alone would claim nearly all of the estimate."""
    system = System(lambda x, u: 0 * x, lambda x: 0.3, norm(), [(-1, 1)], 10, 4, goal=[(-0.2, 0.4)])
    problem = system.problem(2000, 0).changed(regions={"far": "0.8 <= x1 <= 1"})
    result = run(problem, engine="native")
    (far,) = check(result.model, 'Pmin=? [ X "far" ]', engine="native").results
    seen = np.mean((result.data.y >= 0.8) & (result.data.y <= 1))
    assert result.model_states.landing and 0 < seen < 0.01
    assert far.lower[5] <= max(seen - 1.5 * np.sqrt(seen / 2000), 1e-9)


def test_landing_states_are_finest_where_the_value_changes():
    state, data = (
        {"x": {"range": [0, 1], "cells": 20}},
        {"simulator": lambda x, u, rng: x + rng.normal(0, 0.005, x.shape), "samples": 5000},
    )
    tables = {"actions": {}, "properties": {"p": 'P=? [ F<=5 "goal" ]'}, "initial": {"x": 0.7}}
    problem = walk_problem(state=state, data=data, estimator={"route": "lattice"}, **tables)
    (axis,) = run(problem, engine="native").model_states.landing.axes
    widths = np.diff(axis.lines)[axis.slot(np.array([0.35, 0.79])) - 1]
    assert widths[0] > 4 * widths[1]


@pytest.mark.parametrize("suffix", ["drn", "prism", "tra", "umb"])
def test_an_export_is_written_from_disk_and_equals_the_model_of_a_run(suffix, tmp_path, monkeypatch):
    nested = {"p": 'Pmax=? [ F<=2 (Pmax>=0.5 [ F<=2 "goal" ]) ]'}
    problem = walk_problem(properties=nested, estimator={"method": "empirical"})
    expected = run(problem, tmp_path / "run", engine="native").model
    sizes, read = [], spooling.Spooled.__getitem__
    monkeypatch.setattr(
        spooling.Spooled, "__getitem__", lambda *a: sizes.append(len(part := read(*a))) or part
    )
    for module in ("text", "umb"):
        monkeypatch.setattr(f"npe2storm.formats.{module}.CHUNK", 100)
    written = export(problem, tmp_path / f"m.{suffix}")
    assert sorted(written) == sorted(tmp_path.glob("m.*"))
    found = load_model(tmp_path / f"m.{suffix}")
    assert max(sizes) == 100 < expected.n_transitions and "surely_1" in found.labels
    for name in ("state_start", "row_start", "target", "lower", "upper"):
        assert np.array_equal(getattr(found, name), getattr(expected, name))
    assert all(np.array_equal(found.labels[name], states) for name, states in expected.labels.items())


def test_a_nested_threshold_is_judged_on_the_cells_and_check_refuses_to_do_otherwise(tmp_path, capsys):
    nested = 'Pmax=? [ F<=2 (Pmax>=0.5 [ F<=2 "goal" ]) ]'
    result = run(walk_problem(properties={"p": nested}), tmp_path)
    rows = list(csv.DictReader((tmp_path / "model.states.csv").read_text().splitlines()))
    cell, surely = np.array([int(row["cell"]) for row in rows[12:]]), result.model.labels["surely_1"]
    assert np.array_equal(surely[12:], surely[cell]) and 0 < surely[:10].sum() < 10
    assert all(
        float(rows[c]["x_lo"]) <= float(r["x_lo"]) < float(r["x_hi"]) <= float(rows[c]["x_hi"])
        for r, c in zip(rows[12:], cell)
    )
    lower = check(tmp_path / "model.umb", props=tmp_path / "prism.props").results[0].lower
    assert lower[:10] == pytest.approx(result.answers["p"].imdp_lower, abs=1e-12)
    status, printed, _ = command(capsys, "check", tmp_path / "model.drn", nested)
    assert status == 4 and "--no-landing" in printed
    assert (
        command(capsys, "export", write_walk(tmp_path), "--no-landing", "-o", tmp_path / "plain.drn")[0] == 0
    )
    assert command(capsys, "check", tmp_path / "plain.drn", nested)[0] == 0


def test_actions_that_are_never_best_are_left_out_if_asked_or_if_nothing_else_fits(monkeypatch):
    system = replace(DRIFT, inputs={f"a{i}": u for i, u in enumerate(np.linspace(-0.3, 0.3, 13))}, steps=4)
    problem = system.problem(2000, 0).changed(model={"landing": False})
    law = fit(problem)
    whole = run(problem, engine="native", law=law)
    pruned = run(problem.changed(model={"actions": "useful"}), law=law)
    assert pruned.model.n_rows < whole.model.n_rows * 0.6 and pruned.cross_check.agree is not False
    assert "are left out" in pruned.model.comment and "are left out" not in whole.model.comment
    answer = pruned.answers["task"]
    assert model_misses(system, answer.imdp_lower, answer.imdp_upper) <= 0
    assert answer.imdp_lower == pytest.approx(whole.answers["task"].imdp_lower, abs=0.1)
    monkeypatch.setattr("npe2storm.routes.lattice.result.MOST_TRANSITIONS", 0.7 * whole.model.n_transitions)
    assert run(problem, engine="native", law=law).model.n_rows == pruned.model.n_rows
    assert run(problem.changed(model={"actions": "all"}), engine="native", law=law).model is None


@pytest.mark.parametrize("path", ['!"outside" U<=8 "goal"', '!"outside" U "goal"', '!"outside" U>=2 "goal"'])
def test_a_known_law_gets_landing_states_and_a_policy(path):
    sampled = DRIFT.problem(100, 0).changed(properties={"task": f"Pmax=? [ {path} ]"})
    data = {"law": lambda x, u: (DRIFT.mean(x, u[0]), norm(scale=0.06))}
    known = sampled.changed(estimator={"method": "model-based"}, data=data)
    plain, landed = (
        run(known.changed(model=model), engine="native")
        for model in ({"landing": False}, {"transitions": 5000})
    )
    answer = landed.answers["task"]
    assert np.mean(answer.upper - answer.lower) < 0.5 * np.mean(
        plain.answers["task"].upper - plain.answers["task"].lower
    )
    assert np.array_equal(answer.lower, answer.imdp_lower) and load_policy(landed).action([0.1], 2) == "on"
    assert not validate(landed, runs=2000).contradicted
    if "<=8" in path:
        assert model_misses(DRIFT, answer.imdp_lower, answer.imdp_upper) <= 0
