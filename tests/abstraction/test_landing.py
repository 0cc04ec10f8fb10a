"""The exported model with landing states: its size, its files, and its bounds for other properties."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from interval_models import build
from scipy.stats import norm
from small_problems import command, tuned, walk_problem, write_walk

from npe2storm import check, export, fit, load_model, load_policy, run, validate
from npe2storm.abstraction import assembly
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.on_model import CellPolicies
from npe2storm.bench.accuracy import Truth
from npe2storm.bench.accuracy.systems import SYSTEMS
from npe2storm.bench.accuracy.truth import System
from npe2storm.pctl.task import Task
from npe2storm.solvers.adaptive.matrix.rows import _leaning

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
    assert widths[0] > widths[1] > widths[2] and widths[2] < 2 * np.mean(answer.upper - answer.lower)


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


def test_the_best_action_may_change_within_a_landing_state():
    """All runs land near 0, where each action gains what the other loses."""
    system = System(
        lambda x, u: np.where(x > 0.6, 0, u * x), lambda x: 0.1, norm(), [(-1, 1)], 5, 2,
        goal=[(0.2, 0.6)], inputs={"mirror": -1, "keep": 1},
    )  # fmt: skip

    def upper():
        return solved(system, 100_000, transitions=0)[1].imdp_upper[2]

    truth = Truth(system).best[:, 2].max()
    with tuned(landing_roughness=0.01):
        assert upper() > truth
        with tuned(switching_roughness=0):
            assert upper() < truth - 0.01


def test_a_run_does_not_spread_evenly_over_a_landing_state_wider_than_the_noise():
    system = System(lambda x, u: 0.25 * x + 0.55, lambda x: 0.05, norm(), [(-1, 1)], 5, 2, goal=[(0.6, 1)])

    def miss():
        answer = solved(system, transitions=0)[1]
        return model_misses(system, answer.imdp_lower, answer.imdp_upper)

    assert miss() <= 0
    with tuned(landing_roughness=0):
        assert miss() > 0.05


def test_landing_states_are_finest_where_the_value_changes():
    state, data = (
        {"x": {"range": [0, 1], "cells": 20}},
        {"simulator": lambda x, u, rng: x + rng.normal(0, 0.005, x.shape), "samples": 5000},
    )
    tables = {"actions": {}, "properties": {"p": 'P=? [ F<=5 "goal" ]'}, "initial": {"x": 0.7}}
    parts = np.bincount(
        run(walk_problem(state=state, data=data, **tables), engine="native").model_states.cell_of_landing
    )
    assert parts[15] == parts.max() >= 4 * parts[5:9].max() and parts[0] > parts[5]


@pytest.mark.parametrize("suffix", ["drn", "prism", "tra", "umb"])
def test_an_export_is_written_from_disk_and_equals_the_model_of_a_run(suffix, tmp_path, monkeypatch):
    problem = walk_problem(properties={"p": 'Pmax=? [ F<=2 (Pmax>=0.5 [ F<=2 "goal" ]) ]'})
    expected = run(problem, tmp_path / "run", engine="native").model
    sizes, read = [], assembly.Spooled.__getitem__
    monkeypatch.setattr(
        assembly.Spooled, "__getitem__", lambda *a: sizes.append(len(part := read(*a))) or part
    )
    for module in ("text", "umb"):
        monkeypatch.setattr(f"npe2storm.formats.{module}.CHUNK", 100)
    written = export(problem, tmp_path / f"m.{suffix}")
    assert sorted(written) == sorted(path for path in tmp_path.iterdir() if path.name != "run")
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
    monkeypatch.setattr("npe2storm.api.lattice_answering.MOST_TRANSITIONS", 0.7 * whole.model.n_transitions)
    assert run(problem, engine="native", law=law).model.n_rows == pruned.model.n_rows
    assert run(problem.changed(model={"actions": "all"}), engine="native", law=law).model is None


@pytest.mark.parametrize("path", ['!"outside" U<=8 "goal"', '!"outside" U "goal"', '!"outside" U>=2 "goal"'])
def test_a_known_law_gets_landing_states_and_a_policy_for_whole_cells(path):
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
    assert (answer.lower <= answer.imdp_lower + 1e-6).all() and load_policy(landed).action([0.1]) == "on"
    assert not validate(landed, runs=2000).contradicted
    if "<=8" in path:
        assert model_misses(DRIFT, answer.imdp_lower, answer.imdp_upper) <= 0


def test_the_summary_says_what_was_checked_and_what_the_verdict_rests_on():
    problem = DRIFT.problem(20_000, 1).changed(initial={"x1": 0.5}, model={"transitions": 1000})
    answer = run(problem, engine="native").answers["task"]
    between = (answer.imdp_lower[7] + answer.lower[7]) / 2
    for threshold, phrase in (
        (answer.imdp_lower[7] / 2, "rests on these alone"),
        (between, "needs the tighter bounds"),
    ):
        formula = f'Pmax>={threshold} [ !"outside" U<=8 "goal" ]'
        text = " ".join(str(run(problem.changed(properties={"task": formula}), engine="native")).split())
        assert "Holds in the initial cell" in text and phrase in text
        assert f"Exported [{np.floor(1000 * answer.imdp_lower[7]) / 1000}, " in text


@pytest.mark.parametrize(
    ("without", "name", "seed"), [({"tail_roughness": 0}, "bounded", 0), ({"lone_reserve": 1}, "fatigue", 2)]
)
def test_the_model_overstates_a_rare_failure_without(without, name, seed):
    problem = SYSTEMS[name].problem(50_000, seed).changed(model={"transitions": 50_000})
    law, truth = fit(problem), Truth(SYSTEMS[name])

    def coverage():
        return truth.score(run(problem, engine="native", law=law))["model"]

    assert coverage() == 1
    with tuned(**without):
        assert coverage() < 0.95


@pytest.mark.parametrize("entries", range(2, 12))
def test_a_row_cannot_lean_towards_a_failure_that_it_has_no_entry_for(entries):
    """Rounding may put every value above the row's mean."""
    row, chance = np.zeros(entries, int), np.random.default_rng(entries).dirichlet(np.ones(entries))
    moved, is_enough = _leaning(
        row, chance, np.full(entries, 0.7), np.array([0.01]), (0 * chance, 0 * chance)
    )
    assert not is_enough[0] and not moved.any()


def test_too_many_variables_get_no_landing_states(monkeypatch):
    assert solved(samples=500)[0].model_states.landing is not None
    monkeypatch.setattr("npe2storm.abstraction.landing.MOST_AXES", 0)
    assert solved(samples=500)[0].model_states.landing is None


def test_a_model_pruned_to_one_action_a_state_still_gives_its_policy():
    space = walk_problem().space()
    goal = space.labels["goal"]
    step = {int(goal.argmax()): 0.25, space.unknown: 0.75}
    model = build([[step]] * space.n_states)
    model = replace(model, action_names=("left", "right"), action=np.ones(space.n_states, int))
    policies = CellPolicies(model, ModelStates(space), np.ones((space.n_cells, 2), bool))
    found = policies.attained(Task(~space.labels["unknown"], goal, 0, None, True, False))
    assert (found.policy == 1).all() and found.low[0] == pytest.approx(0.25)
