import numpy as np
import polars as pl
import pytest

import npe2storm
from npe2storm.errors import InputError

RNG = np.random.default_rng(0)
X, ON = RNG.uniform(0, 1, 200), RNG.integers(2, size=200)


def read(values, column, folder=None, **data):
    columns = {"x": X, "m": column}
    if folder:
        pl.DataFrame(columns).write_csv(folder / "log.csv")
    source = {"file": str(folder / "log.csv")} if folder else {"table": columns}
    state = {"x": {"range": [0, 1], "cells": 2}, "m": {"values": values}}
    return npe2storm.load_transitions(npe2storm.make_problem({"state": state, "data": source | data}))


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    ("values", "spellings"),
    [
        (["off", "on"], [" OFF", "On "]),
        (["none", "=on"], ["None", "=on"]),
        ([0, 1], [False, True]),
        ([0, 1], ["FALSE", "true"]),
        (["10", "20"], [10, 20]),
    ],
)
def test_a_mode_is_read_as_it_is_spelt(tmp_path, values, spellings, in_file):
    data = read(values, np.array(spellings)[ON], tmp_path if in_file else None)
    assert np.array_equal(data.x[:, 1], ON[:-1]) and np.array_equal(data.y[:, 1], ON[1:])


@pytest.mark.parametrize(
    ("values", "odd", "words"),
    [
        (["0", "1"], "idle", "line 7, column 'm': 'idle' is none of"),
        ([0, 1, 4], "2", r"2 is none of .*0, 1, 4"),
    ],
)
def test_a_value_that_is_not_listed_is_refused_unless_it_is_missing(tmp_path, values, odd, words):
    column = [odd if row == 5 else str(value) for row, value in enumerate(ON)]
    with pytest.raises(InputError, match=words):
        read(values, column, tmp_path)
    assert read(values, column, tmp_path, missing=[odd]).skipped_rows == 1


def test_a_count_beyond_the_last_has_left():
    data = read([0, 1], np.where(np.arange(200) == 5, 2, ON))
    assert data.y[4, 1] == 2 and data.started_outside == 1


def test_a_listed_value_is_no_code_and_a_mode_no_copy_or_constant():
    assert len(read([*range(20), 9999], np.where(ON & (X < 0.2), 9999, np.arange(200) % 20))) == 199
    assert len(read(list(range(101)), np.round(100 * X))) == 199
    assert len(read(["up", "down"], ["up"] * 199 + ["down"])) == 199


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npz"])
def test_samples_are_written_with_names_and_read_back(tmp_path, suffix):
    def step(x, u, rng):
        return np.c_[rng.uniform(0, 1, len(x)), rng.integers(2, size=len(x))]

    state = {"x": {"range": [0, 1], "cells": 2}, "m": {"values": ["on", "-off"]}}
    problem = npe2storm.make_problem({"state": state, "data": {"simulator": step, "samples": 100}})
    assert "on" in npe2storm.sample(problem, tmp_path / f"s{suffix}")["m_next"]
    again = npe2storm.make_problem({"state": state, "data": {"file": f"s{suffix}"}}, tmp_path)
    drawn, stored = map(npe2storm.load_transitions, (problem, again))
    assert np.array_equal(drawn.x, stored.x) and np.array_equal(drawn.y, stored.y)
