"""The main job, from a problem to files that Storm reads."""

import csv
import json
import time
from dataclasses import replace

import numpy as np
import pytest
from small_problems import WALK_FILE, command, walk_problem, write_walk

from npe2storm import InputError, check, export, load_policy, make_problem, run
from npe2storm.abstraction.recursion import Recursion
from npe2storm.cli import terminal
from npe2storm.engines import crosscheck
from npe2storm.runtime.progress import stage

needs_storm = pytest.mark.skipif(not crosscheck.import_storm(), reason="stormpy is not installed")
PROPERTIES = {
    "reach": 'Pmax=? [ !"outside" U<=3 "goal" ]',
    "safe": 'Pmin=? [ G<=4 !"goal" ]',
    "nested": 'Pmax=? [ F<=2 Pmax>=0.5 [ X "goal" ] ]',
    "ever": 'Pmax=? [ !"outside" U "goal" ]',
}


@needs_storm
@pytest.mark.parametrize("format", ["drn", "prism", "umb"])
def test_storm_reads_the_written_file_to_the_native_values(tmp_path, format):
    found = run(walk_problem(properties=PROPERTIES), tmp_path, format=format).cross_check
    assert found.agree and found.largest_disagreement < 1e-9
    assert not [remark for remark in found.remarks if "copy" in remark]


@needs_storm
def test_a_corrupted_engine_gives_exit_status_3(tmp_path, capsys, monkeypatch):
    honest = Recursion.solve

    def corrupted(recursion, **options):
        solution = honest(recursion, **options)
        return replace(solution, low=solution.low * (1 - 1e-7), high=solution.high * (1 - 1e-7))

    monkeypatch.setattr(Recursion, "solve", corrupted)
    status, printed, _ = command(capsys, "run", write_walk(tmp_path), "-o", tmp_path / "out")
    assert status == 3 and "disagree" in printed.lower()


def test_without_stormpy_the_native_solver_answers_alone_and_says_so(monkeypatch):
    expected = run(walk_problem()).answers["reach"]
    monkeypatch.setattr(crosscheck, "import_storm", lambda: None)
    result = run(walk_problem())
    assert result.cross_check.agree is None and "alone" in result.cross_check.remarks[0]
    assert np.array_equal(result.answers["reach"].lower, expected.lower)


@pytest.mark.parametrize("suffix", ["drn", "prism", "tra", "umb"])
def test_an_export_has_the_values_that_a_run_reports(tmp_path, capsys, suffix):
    written = export(walk_problem(), tmp_path / f"walk.{suffix}")
    assert {"walk.storm.props", "walk.prism.props", "walk.states.csv"} < {path.name for path in written}
    found = check(tmp_path / f"walk.{suffix}", [PROPERTIES["reach"]], engine="native").results[0]
    assert found.lower[:10] == pytest.approx(run(walk_problem()).answers["reach"].imdp_lower, abs=1e-12)


def test_leaving_the_ranges_counts_in_nobodys_favour():
    properties = {"open": 'Pmin=? [ G<=3 !"goal" ]', "closed": 'Pmax=? [ G<=3 !"goal" & !"outside" ]'}
    answers = run(walk_problem(properties=properties), engine="native").answers
    # The goal is out of reach from the first cell, but the edge is not.
    assert answers["open"].lower[0] < 0.2 and answers["open"].upper[0] > 0.99
    assert answers["open"].advice.startswith("Wider ranges")
    assert answers["closed"].upper[0] - answers["closed"].lower[0] < 0.3


@pytest.mark.parametrize(
    ("cells", "samples", "mend"), [(5, 20_000, "More cells"), (200, 200, "More samples")]
)
def test_the_advice_names_what_limits_the_answer(cells, samples, mend):
    problem = walk_problem(state={"x": {"range": [0, 1], "cells": cells}}).changed(data={"samples": samples})
    answer = run(problem, engine="native").answers["reach"]
    assert answer.advice.startswith(mend)
    assert sum(answer.gap.values()) == pytest.approx(np.mean(answer.upper - answer.lower))


def test_a_run_that_leaves_may_yet_reach_its_goal_in_the_end():
    answer = run(walk_problem(properties={"ever": 'Pmin=? [ F "goal" ]'}), engine="native").answers["ever"]
    assert answer.upper.min() > 0.999 and answer.lower[0] < 0.01


def test_the_estimate_of_a_slow_chain_is_its_limit():
    def step(x, u, rng):
        """It ends in the goal or outside once in 500 steps, three times as often in the goal."""
        ends = rng.choice([0.9, 2, 0.4], x.shape, p=[0.0015, 0.0005, 0.998])
        return ends + rng.uniform(-0.05, 0.05, x.shape)

    properties, data = {"ever": 'P=? [ !"outside" U "goal" ]'}, {"simulator": step, "samples": 100_000}
    answer = run(walk_problem(actions={"idle": 0}, data=data, properties=properties)).answers["ever"]
    assert answer.lower[4] < 0.75 < answer.upper[4] and answer.estimate[4] == pytest.approx(0.75, abs=0.07)


def test_finite_data_never_show_that_something_holds_for_ever():
    actions, properties = {"centre": 0}, {"safe": 'P=? [ G !"outside" ]'}
    data = {"simulator": lambda x, u, rng: rng.uniform(0.4, 0.6, x.shape), "samples": 1000}
    answer = run(walk_problem(actions=actions, data=data, properties=properties)).answers["safe"]
    assert answer.lower.max() < 1e-6 and answer.upper.min() > 0.99
    assert "for ever" in answer.advice


def test_a_model_too_large_to_build_still_gives_bounds(tmp_path, capsys, monkeypatch):
    expected = run(write_walk(tmp_path), engine="native").answers["reach"]
    monkeypatch.setattr("npe2storm.routes.lattice.result.MOST_TRANSITIONS", 10)
    status, printed, _ = command(capsys, "run", tmp_path / "problem.toml", "-o", tmp_path / "out")
    assert status == 0 and "nothing was exported" in " ".join(printed.split())
    assert not list((tmp_path / "out").glob("model.[dpu]*"))
    rows = list(csv.DictReader((tmp_path / "out/bounds.csv").read_text().splitlines()))
    assert [float(row["lower"]) for row in rows] == pytest.approx(expected.lower, abs=0.01)
    assert {row["imdp_lower"] for row in rows} == {""}
    assert json.loads((tmp_path / "out/result.json").read_text())


def test_an_export_too_large_is_refused_with_a_grid_that_fits(tmp_path, monkeypatch):
    monkeypatch.setattr("npe2storm.abstraction.staged.limits.MOST_BUILT", 5000)
    problem = write_walk(tmp_path, WALK_FILE.replace("cells = 10", "cells = 2000"))
    with pytest.raises(InputError, match=r"\d+ cells would fit") as refusal:
        export(problem, tmp_path / "walk.drn")
    assert not (tmp_path / "walk.drn").exists()
    write_walk(tmp_path, WALK_FILE.replace("cells = 10", f"cells = {str(refusal.value).split()[-4]}"))
    assert tmp_path / "walk.drn" in export(problem, tmp_path / "walk.drn")


def test_a_problem_that_cannot_fit_is_refused_before_any_sample_is_drawn():
    def step(x, u, rng):
        raise AssertionError("sampled")

    problem = make_problem({
        "state": {name: {"range": [0, 1], "cells": 100} for name in "xyz"},
        "inputs": {"u": {"range": [0, 1], "levels": 400}},
        "data": {"simulator": step, "samples": 1000},
        "properties": {"safe": 'Pmax=? [ G<=3 !"outside" ]'},
    })  # fmt: skip
    with pytest.raises(InputError, match=r"\d+ x \d+ x \d+ cells would fit"):
        run(problem)


def test_an_unbounded_value_is_the_same_by_iterates_and_by_enclosure(monkeypatch):
    problem = walk_problem(properties={"p": 'Pmax=? [ !"outside" U "goal" ]'})
    iterated = run(problem).answers["p"]
    monkeypatch.setattr("npe2storm.abstraction.on_model.PATIENCE", 1)
    result = run(problem)
    assert result.cross_check.agree and load_policy(result).action([0.3], 5) == "right"
    assert result.answers["p"].lower == pytest.approx(iterated.lower, abs=1e-6)
    assert result.answers["p"].upper == pytest.approx(iterated.upper, abs=1e-6)


def test_a_result_prints_its_summary_and_answers_at_points(tmp_path, capsys):
    result = run(write_walk(tmp_path))
    assert command(capsys, "run", tmp_path / "problem.toml")[1].startswith(str(result))
    answer = result.answers["reach"]
    lower, upper = answer.at([[0.65], [1.2], [np.nan]])
    assert lower.tolist() == [answer.lower[6], 0, 0] and upper.tolist() == [answer.upper[6], 1, 1]
    with pytest.raises(InputError, match="give rows of x"):
        answer.at([[0.1, 0.2]])


def test_one_long_step_is_not_silent(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "QUIET_SECONDS", 0.01)
    printed = ""
    with terminal.showing_progress(), stage("Estimating"):
        for _ in range(3000):
            if printed := capsys.readouterr().err:
                break
            time.sleep(0.01)
    assert printed.startswith("Estimating (")


@pytest.mark.parametrize("name", ["policy.csv", "storm.props", "model.umb"])
def test_an_edited_file_is_refused_before_any_sample_is_drawn(name, tmp_path):
    run(walk_problem(), tmp_path, engine="native")
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is not as npe2storm left it"):
        run(walk_problem(data={"simulator": lambda x, u, rng: 1 / 0, "samples": 100}), tmp_path)
    assert (tmp_path / name).read_text() == "mine"
