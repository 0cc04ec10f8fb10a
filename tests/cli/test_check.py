import json
import re
from dataclasses import replace

import numpy as np
import pytest
from interval_models import build, described
from small_problems import WALK_FILE, command, write_walk

from npe2storm import convert, load_model
from npe2storm.engines import crosscheck
from npe2storm.engines.native.engine import NativeEngine

MODEL = build([[{0: 1}, {1: (0.3, 0.6), 2: (0.4, 0.7)}], [{1: 1}], [{2: 1}]], {"goal": [1]})
REACH = 'Pmax=? [ F<=2 "goal" ]'


@pytest.fixture
def file(tmp_path):
    return convert(MODEL, tmp_path / "model.drn")[0]


def test_json_has_an_entry_for_each_state(file, tmp_path, capfd):
    (tmp_path / "p.props").write_text('\ufeffconst p;\r\n"likely": Pmax>=p [ F "goal" ]\r\n', "utf-8")
    options = "--props", tmp_path / "p.props", "--const", "p=0.25", "--json", "--policy"
    status, out, _ = command(capfd, "check", file, REACH, *options)
    answer = json.loads(out)
    query, threshold = answer["results"]
    assert (status, answer["initial"], query["property"]) == (0, [0], REACH)
    assert query["lower"] + query["upper"] == pytest.approx([0.3, 1, 0, 0.6, 1, 0])
    assert (threshold["name"], threshold["holds"]) == ("likely", [True, True, False])
    assert threshold["policy"] == [[1, 0, 0]]


def test_a_threshold_that_fails_gives_status_1(file, capsys):
    status, out, _ = command(capsys, "check", file, REACH, 'P>0 [ F "goal" ]', "--engine", "native")
    assert status == 1 and "[0.3, 0.6] in the initial state 0" in out and "does not hold" in out
    assert "Not cross-checked" in out


@pytest.mark.parametrize(("query", "shift"), [(REACH, 1e-8), ('Pmax=? [ F "goal" ]', -1e-8)])
def test_a_corrupted_engine_gives_status_3(query, shift, file, capsys, monkeypatch):
    pytest.importorskip("stormpy")
    status, out, _ = command(capsys, "check", file, query)
    assert status == 0 and "agree in every state" in out
    solve = NativeEngine.solve

    def corrupted(self, task):
        solution = solve(self, task)
        return replace(solution, low=solution.low + [shift, 0, 0], high=solution.high + [shift, 0, 0])

    monkeypatch.setattr(NativeEngine, "solve", corrupted)
    status, out, _ = command(capsys, "check", file, query)
    assert status == 3 and "disagree in state 0" in out


def test_without_stormpy_the_native_solver_answers_alone(file, capsys, monkeypatch):
    monkeypatch.setattr(crosscheck, "import_storm", lambda: None)
    status, out, _ = command(capsys, "check", file, REACH)
    assert status == 0 and "answered alone" in out and "agree" not in out
    assert command(capsys, "check", file, REACH, "--engine", "storm")[0] == 2


def test_a_refused_property_gives_status_4_and_the_others_are_answered(file, capsys):
    status, out, _ = command(capsys, "check", file, 'S=? [ "goal" ]', 'Tmin=? [ F "goal" ]', "--json")
    refused, steps = json.loads(out)["results"]
    assert status == 4 and "long-run" in refused["refused"] and steps["upper"] == ["inf", 0, "inf"]
    assert "refused: long-run" in command(capsys, "check", file, 'S=? [ "goal" ]')[1]


def test_results_show_the_variables(tmp_path, capsys):
    (file,) = convert(replace(MODEL, variables={"s": np.array([3, 1, 2])}), tmp_path / "model.prism")
    status, out, _ = command(capsys, "check", file, "Pmax=? [ X s=1 ]")
    assert status == 0 and "[0.3, 0.6] in the initial state 0 (s=3)" in out
    assert json.loads(command(capsys, "check", file, "s>0", "--json")[1])["variables"] == {"s": [3, 1, 2]}


@pytest.mark.parametrize("job", ["run", "export"])
@pytest.mark.parametrize(
    "text",
    ["Pmax=? [ F x>1 ]", 'filter(exists, "goal")'],
)
def test_a_problem_refuses_what_only_a_model_can_answer_before_any_work(job, text, tmp_path, capsys):
    problem = write_walk(
        tmp_path, re.sub(r"(?m)^reach = .*", f"reach = '{text}'", WALK_FILE), "def step(x, u, rng): 1 / 0"
    )
    status, _, err = command(capsys, job, problem, "-o", tmp_path / "out.drn")
    assert status == 2 and "properties.reach" in err and "cannot be answered from samples" in err


def test_the_induced_chain_is_written(file, tmp_path, capsys):
    assert command(capsys, "check", file, 'Pmax=? [ F "goal" ]', "--chain", tmp_path / "chain.tra")[0] == 0
    assert "[0.3, 0.6]" in command(capsys, "check", tmp_path / "chain.tra", 'P=? [ F "goal" ]')[1]


def test_an_ignored_unknown_label_is_remarked_on(tmp_path, capsys):
    model = replace(MODEL, labels=MODEL.labels | {"unknown": ~MODEL.labels["goal"]})
    assert 'label "unknown"' in command(capsys, "check", convert(model, tmp_path / "m.umb")[0], REACH)[1]


def test_convert_names_the_files_it_wrote(file, tmp_path, capsys):
    status, out, _ = command(capsys, "convert", file, "-o", tmp_path / "new" / "m.tra.gz")
    assert status == 0 and "m.lab.gz" in out
    assert described(load_model(tmp_path / "new" / "m.tra.gz")) == described(MODEL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "model.drn"], "nothing to check"),
        (["check", "absent.drn", REACH], "absent.drn: No such file"),
        (["check", "model.drn", REACH, "P=? [ F goal ]"], "property 2: column 9"),
        (["check", "model.drn", REACH, "--const", "N"], "NAME=NUMBER"),
        (["check", "model.drn", REACH, REACH, "--chain", "chain.drn"], "takes only one"),
        (["convert", "model.drn", "-o", "model.drn"], "the model itself"),
        (["convert", "model.drn", "-o", "new/model.txt"], "must end in"),
    ],
)
def test_bad_input_gives_status_2_and_writes_nothing(arguments, message, file, capsys, monkeypatch):
    monkeypatch.chdir(file.parent)
    before = set(file.parent.iterdir())
    status, out, err = command(capsys, *arguments)
    assert (status, out, set(file.parent.iterdir())) == (2, "", before) and message in err
