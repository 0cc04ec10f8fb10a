import numpy as np
import pytest
from small_problems import WALK_CODE, autoregression, write_walk

from npe2storm import InputError, load_problem, make_problem, run
from npe2storm.laws.learned import system_law


@pytest.fixture
def fits(monkeypatch):
    """The sizes of those that are made."""
    made, fit = [], system_law.fit_law
    monkeypatch.setattr(system_law, "fit_law", lambda z, *rest: made.append(len(z)) or fit(z, *rest))
    return made


def tables(problem, folder):
    run(problem, folder, engine="native", format="umb")
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != "result.json"}


@pytest.mark.parametrize("route", ["lattice", "start"])
def test_a_second_question_fits_nothing_and_gets_the_files_of_an_empty_folder(tmp_path, fits, route):
    rng = np.random.default_rng(0)
    first = make_problem(
        {
            "state": {"x": {"range": [-9, 9], "cells": 10}},
            "regions": {"low": "x <= 2"},
            "data": {"x": autoregression(0.5, rng.normal(size=2000))},
            "initial": {"x": 0},
            "properties": {"p": 'P=? [ G<=2 "low" ]'},
            "estimator": {"route": route},
        }
    )
    second = load_problem(first, "regions.low=x <= 1", "state.x.cells=12", 'properties.p=P=? [ X "low" ]')
    tables(first, tmp_path / "out")
    fresh = tables(second, tmp_path / "empty")
    assert fits
    fits.clear()
    assert tables(second, tmp_path / "out") == fresh and not fits


@pytest.mark.parametrize("change", ["data.seed=1", "state.x.edge=clip", "actions.left=-0.2", "simulator"])
def test_no_fit_outlives_what_it_was_made_from(tmp_path, change):
    before = tables(path := write_walk(tmp_path), tmp_path / "out")
    if change == "simulator":
        write_walk(tmp_path, code=WALK_CODE.replace("0.1", "0.1000001"))
    problem = load_problem(path, *[change] * ("=" in change))
    after = tables(problem, tmp_path / "out")
    assert after == tables(problem, tmp_path / "empty")
    assert not any(name.startswith("fit-") for name in before.keys() & after.keys())


def test_a_changed_fit_is_neither_used_nor_lost(tmp_path):
    before = tables(path := write_walk(tmp_path), out := tmp_path / "out")
    (file := next(out.glob("fit-*"))).write_bytes(b"mine")
    with pytest.raises(InputError, match="not overwritten"):
        tables(path, out)
    assert file.read_bytes() == b"mine"
    file.unlink()
    assert tables(path, out) == before


def test_equations_that_are_a_first_guess_belong_to_the_fit(tmp_path, fits):
    path, out = write_walk(tmp_path), tmp_path / "out"
    first, second = (load_problem(path, f"dynamics.x={text}") for text in ("x + u1", "sin(x) + u1"))
    before = tables(first, out)
    fits.clear()
    assert tables(first, out) == before and not fits
    assert tables(second, out) != before and fits
