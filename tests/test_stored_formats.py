"""Files that a release wrote must keep opening. Add a folder under stored/ for a new version; edit none."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from npe2storm.api.run import run
from npe2storm.data.simulator import Simulator
from npe2storm.errors import InputError
from npe2storm.problem import load_problem, load_transitions
from npe2storm.results.load_policy import load_policy

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED / "version_1", tmp_path / "copy"))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_stored_policy_loads(stored):
    policy = load_policy(stored)
    assert policy.horizon == 2 and policy([0.1]).tolist() == [0.25]
    assert [policy.action(0.3, step) for step in (0, 1)] == ["right", "left"]


def test_a_stored_shield_and_sequence_load():
    safe = load_policy(STORED / "version_2" / "lattice", "safe")
    assert [safe.allowed(x) for x in (0.1, 0.5, 0.9)] == [["right"], ["left", "right", "stay"], ["left"]]
    assert safe.rule.action(0.1) == "right"
    tour = load_policy(STORED / "version_2" / "lattice", "tour").begin()
    assert [tour([x]).item() for x in (0.5, 0.7, 0.5)] == [0.2, -0.2, -0.2]


def test_a_stored_policy_without_a_lattice_loads():
    policy = load_policy(STORED / "version_2" / "start")
    assert [policy.action(x, step) for step, x in enumerate((0.1, 0.3, 0.5, 0.9))] == [*["right"] * 3, "left"]


def test_a_stored_cache_is_used_with_no_more_than_a_replay(stored, monkeypatch):
    for name in ("_simulate", "examine"):
        monkeypatch.setattr(Simulator, name, lambda *_: pytest.fail("the cache was passed over"))
    data = load_transitions(load_problem(stored))
    written = np.loadtxt(stored / "cache.csv", delimiter=",", skiprows=2, usecols=(0, 3))
    assert len(data) == 80 and np.array_equal(np.c_[data.x, data.y], written) and not data.notes


def keys(document, above=""):
    """Their paths, but not within the settings and timings, which are each method's own."""
    tables = {
        key: value
        for key, value in document.items()
        if isinstance(value, dict) and key not in ("settings", "timings")
    }
    return {above + key for key in document}.union(*(keys(tables[key], f"{above}{key}.") for key in tables))


def test_a_run_replaces_a_stored_result_and_keeps_its_keys(stored):
    old = json.loads((stored / "result.json").read_text())
    header = (stored / "policy.csv").read_text().splitlines()[0]
    run(stored, stored, engine="native")
    assert keys(old) <= keys(json.loads((stored / "result.json").read_text()))
    assert (stored / "policy.csv").read_text().startswith(header)


def test_a_later_version_is_named_as_such(stored):
    edit(stored / "result.json", '"format_version": 1', '"format_version": 99')
    edit(stored / "cache.csv", "cache 1", "cache 10")
    for opening in (load_policy, lambda folder: load_transitions(load_problem(folder))):
        with pytest.raises(InputError, match="later release"):
            opening(stored)


def test_a_damaged_result_is_refused(stored):
    edit(stored / "result.json", '"grid"', '"gird"')
    with pytest.raises(InputError, match="edited or damaged"):
        load_policy(stored)


def test_a_stored_policy_on_landing_states_loads():
    policy = load_policy(STORED / "version_3")
    assert [policy.action([x], 2) for x in (0.41, 0.59)] == ["right", "left"]  # within one cell
