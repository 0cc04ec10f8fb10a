import json

import pytest
from small_problems import WALK_FILE, command, write_walk

from npe2storm import InputError, load_problem


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [
        ("state.x.cells=7", "cells = 10", "cells = 7"),
        ("state.x.cells=", ", cells = 10", ""),
        (' state."x".range = [0, 2] ', "range = [0, 1]", "range = [0, 2]"),
        ("state.x={ range = [0, 3] }", "[0, 1], cells = 10", "[0, 3]"),
        ("actions.right=.25", "right = 0.1", "right = 0.25"),
        ("actions.'a.b=c'=1", "right = 0.1", "right = 0.1\n'a.b=c' = 1"),
        ("regions.goal=x >= 0.5", "[{ x = [0.8, 1] }]", "'x >= 0.5'"),
        ('properties.reach=Pmin=? [ !"outside" U<=3 "goal" ]', "Pmax", "Pmin"),
        ("estimator.method=paper", "[data]", "[estimator]\nmethod = 'paper'\n[data]"),
        ("actions=", "left = -0.1\nright = 0.1", ""),
    ],
)
def test_a_setting_is_the_edit_of_the_file(tmp_path, setting, old, new):
    path = write_walk(tmp_path)
    found = [load_problem(path, setting).keys, load_problem(load_problem(path), setting).keys]
    assert found == [load_problem(write_walk(tmp_path, WALK_FILE.replace(old, new))).keys] * 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("samples", "--set: samples: expected a key and its value"),
        ("data..samples=3", "expected a key and its value"),
        ("data.sample=300", "did you mean 'samples'"),
        ("data.sample=", "there is no sample to remove; did you mean 'samples'"),
        ("data.samples.x=3", "samples is no table"),
        ("data.samples=many", "data.samples: expected a number, not 'many'"),
        ("data.samples=30\nseed = 2", "expected a number"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        load_problem(write_walk(tmp_path), setting)


def test_a_setting_mends_what_would_be_refused_and_is_in_the_result(tmp_path, capsys):
    path = write_walk(tmp_path, text := WALK_FILE.replace("walk.py", "gone.py"))
    settings = "--set", "data.simulator=walk.py:step", "--set", "data.samples=400"
    status, out, _ = command(capsys, "run", path, *settings, "--json", "--engine", "native")
    assert status == 0 and json.loads(out)["problem"]["data"]["samples"] == 400
    assert json.loads(out)["data"]["samples"] == 800 and path.read_text() == text


@pytest.mark.parametrize("name", ["run", "export", "fit", "sample", "validate", "lipschitz"])
def test_every_command_on_a_problem_takes_settings(tmp_path, capsys, name):
    out = () if name in ("validate", "lipschitz") else ("-o", tmp_path / "out.npz")
    status, _, err = command(capsys, name, write_walk(tmp_path), *out, "--set", "data.seed=-1")
    assert status == 2 and "data.seed" in err


def test_none_removes_a_table(tmp_path):
    problem = load_problem(write_walk(tmp_path))
    assert len(problem.changed(actions=None, model=None).actions) == 1
    with pytest.raises(InputError, match="did you mean 'actions'"):
        problem.changed(action=None)
