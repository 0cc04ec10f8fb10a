"""Rows that are no transition, values that are no measurement, and the good data that look like them."""

import numpy as np
import polars as pl
import pytest
from small_problems import autoregression

from npe2storm.api.init import init
from npe2storm.errors import InputError
from npe2storm.problem import load_problem, load_transitions, make_problem

AXIS = {"range": [-20, 20], "cells": 2}
N = 2400
ROW = np.arange(N)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def read(state=("x",), tables=None, **data):
    state = state if isinstance(state, dict) else dict.fromkeys(state, AXIS)
    return load_transitions(make_problem({"state": state, "data": data} | (tables or {})))


def walk(rng, n=N, pull=0.8):
    return autoregression(pull, rng.normal(0, 0.3, n + 50))[50:]


def runs(rng, count, pull=0.8):
    return np.concatenate([walk(rng, N // count, pull) for _ in range(count)])


STARTS = {
    "random": lambda rng: rng.uniform(-1, 1, N),
    "a sweep": lambda rng: np.linspace(-1, 1, N),
    "repeated": lambda rng: np.repeat(rng.uniform(-1, 1, N // 8), 8),
    "a repeated sweep": lambda rng: np.repeat(np.linspace(-1, 1, N // 8), 8),
    "whole numbers": lambda rng: rng.integers(-3, 4, N) * 1.0,
}


@pytest.mark.parametrize("law", [np.positive, np.square])
@pytest.mark.parametrize("starts", STARTS)
def test_a_table_of_transitions_is_not_taken_for_a_log(rng, starts, law):
    x = STARTS[starts](rng)
    table = {"number": ROW, "x": x, "result": law(x) + rng.normal(0, 0.2, N)}
    with pytest.raises(InputError, match='table of transitions.* next = "result"'):
        read(table=table)
    assert np.array_equal(read(table=table, next="result").y[:, 0], table["result"])
    assert np.array_equal(read(table=table, next="").y[:, 0], x[1:])


@pytest.mark.parametrize("pattern", ["{}_new", "{}'", "new {}"])
def test_the_next_columns_may_have_any_pattern(rng, pattern):
    x = rng.uniform(-1, 1, (N, 2))
    y = x[:, ::-1] + rng.normal(0, 0.2, x.shape)
    table = {
        "time": ROW,
        "a": x[:, 0],
        "b": x[:, 1],
        pattern.format("a"): y[:, 0],
        pattern.format("b"): y[:, 1],
    }
    with pytest.raises(InputError) as error:
        read("ab", table=table)
    assert f'next = "{pattern}"' in str(error.value)
    for given in (pattern, list(table)[3:]):
        assert np.array_equal(read("ab", table=table, next=given).y, y)
    with pytest.raises(InputError, match="no column 'a_later'"):
        read("ab", table=table, next="{}_later")


def test_rows_that_chain_except_between_runs_are_transitions(rng):
    x = runs(rng, 100).reshape(100, -1)
    with pytest.raises(InputError, match='next = "after"'):
        read(table={"x": x[:, :-1].ravel(), "after": x[:, 1:].ravel()})


@pytest.mark.parametrize("clock", ["t", "Zeit", "left"])
@pytest.mark.parametrize(("count", "pull"), [(300, 0.7), (6, 0.999)])
def test_a_clock_that_restarts_divides_runs(rng, clock, count, pull):
    x, time = runs(rng, count, pull), ROW % (N // count) * (-0.1 if clock == "left" else 0.1)
    data = read(table={"who": ROW // (N // count), clock: time, "x": x})
    assert np.array_equal(data.y[:, 0], x.reshape(count, -1)[:, 1:].ravel()) and clock in data.notes[0]


def test_an_index_that_skips_shows_missing_rows(rng):
    assert len(read(table={"": np.delete(ROW, [7, 8, 100]), "x": walk(rng, N - 3)})) == N - 6


@pytest.mark.parametrize("labels", [ROW // 8, [f"mouse {i}" for i in ROW // 8], ROW // 8 % 2 / 10])
def test_a_column_that_labels_runs_is_asked_about(rng, labels):
    table = {"who": labels, "x": runs(rng, N // 8)}
    with pytest.raises(InputError, match='episode = "who"'):
        read(table=table)
    assert (len(read(table=table, episode="who")), len(read(table=table, episode=""))) == (N - N // 8, N - 1)


def test_interleaved_runs_are_asked_about(rng):
    table = {"t": ROW // 6, "unit": ROW % 6, "x": runs(rng, 6).reshape(6, -1).T.ravel()}
    with pytest.raises(InputError, match='episode = "unit"'):
        read(table=table)
    assert len(read(table=table, episode="unit")) == N - 6


@pytest.mark.parametrize("seed", range(3))
def test_the_other_columns_of_a_good_log_cost_it_nothing(seed):
    rng = np.random.default_rng(seed)
    alarm, rain = rng.random(N) < 0.02, rng.random(N) < 0.02
    shocks = rng.normal(0, 0.3, N) * (1 + (ROW % 24 == 0)) + 2 * rain - 3 * alarm
    x = autoregression(0.9, shocks) + np.sin(ROW % 7)
    table = {
        "x": x,
        "hour": ROW % 24,
        "day": ROW // 24,
        "weekday": ROW % 7,
        "alarm": alarm,
        "site": ["a"] * N,
    }
    table |= {"x_raw": x + rng.normal(0, 0.1, N), "rain": rain.cumsum(), "setting": ROW // 500 * 1.5}
    table |= {"x_ahead": np.r_[x[1:], np.nan], "next_service": 5000 - ROW}
    data = read(table=table)
    assert len(data) == N - 1 and not data.notes


def test_a_state_that_mostly_rests_is_not_taken_for_interleaved_runs(rng):
    table = {"x": (walk(rng) - 0.9).clip(0), "dust": rng.integers(200, size=N)}
    assert len(read(table=table)) == N - 1


def test_noise_with_times_is_a_log(rng):
    x = rng.normal(size=N)
    assert len(read(table={"time": ROW, "x": x, "market": x + rng.normal(size=N)})) == N - 1


def test_a_list_of_runs_with_their_inputs(rng):
    x = [walk(rng, n) for n in (9, 1, 2, 7)]
    x[3] = np.ma.masked_where(np.arange(7) == 6, x[3])
    u = [np.arange(len(run) - 1.0) for run in x]
    data = read(tables={"inputs": {"u": {"values": [0, 9]}}}, x=x, u=u)
    assert np.array_equal(data.y[:, 0], np.r_[x[0][1:], x[2][1:], x[3][1:6]])
    assert data.u[:, 0].tolist() == [*range(8), 0, *range(5)] and len(set(data.stretch)) == 3
    cube = rng.normal(size=(5, 4, 2))
    data = read("ab", x=cube, action=[["on", "off", "on"]] * 5)
    assert np.array_equal(data.y, cube[:, 1:].reshape(-1, 2)) and data.action.tolist() == [1, 0, 1] * 5
    assert len(read("ab", x=cube.reshape(-1, 2).tolist())) == 19


def test_masked_values_are_missing(rng):
    x = np.ma.masked_equal(np.where(ROW % 5, walk(rng), 7), 7)
    for data in (read(x=x), read(table={"x": x}), read(x=walk(rng), x_next=x[:, None])):
        assert data.y.max() < 7 and data.skipped_rows == N // 5


@pytest.mark.parametrize(
    ("code", "every"),
    [(-9999, 47), (-9999, 5000), (999.9, 2), (-99, 300), (32767, 99), (-200, 40), (-1, 40), (1e6, 500)],
)
def test_a_code_must_be_declared(rng, code, every):
    x = np.where(ROW % every == 1, code, 5 + walk(rng)).astype(np.float32)
    state = {"x": {"range": [0, 10], "cells": 2}}
    with pytest.raises(InputError, match=rf"missing = \[{code:.10g}\]"):
        read(state, table={"x": x})
    assert read(state, table={"x": x}, measured=[code]).skipped_rows == 0
    if every > 2:
        data = read(state, table={"x": x}, missing=code)
        assert data.skipped_rows == len(x[1::every]) and 0 < data.y.min() < data.y.max() < 10


def test_codes_in_next_states_and_inputs(rng):
    x, coded = rng.normal(size=N), np.where(ROW % 9, rng.normal(size=N), -999)
    with pytest.raises(InputError, match="'x' holds -999"):
        read(x=x, x_next=coded)
    with pytest.raises(InputError, match="'u' holds -999"):
        read(tables={"inputs": {"u": {"values": [0, 1]}}}, x=x, u=coded)


def test_codes_may_be_words_or_belong_to_one_variable(rng):
    table = {"a": ["ERR", "-1", *map(str, walk(rng, 30))], "b": np.r_[walk(rng, 31), -1], "u": ROW[:32] % 2}
    assert read("ab", table=table, missing={"a": [-1, "ERR"]}).skipped_rows == 2
    assert (
        read("ab", {"inputs": {"u": {"values": [0, 1]}}}, table=table, missing=[0, -1, "ERR"]).skipped_rows
        == 3
    )


def failing(rng, level, restart):
    x = np.zeros(N)
    for t in range(1, N):
        start = restart if x[t - 1] == level and restart is not None else 0.8 * x[t - 1] + rng.normal(0, 0.3)
        x[t] = level if rng.random() < 0.02 else start
    return x


READINGS = {
    "saturation": lambda rng: (95 + 10 * walk(rng)).clip(None, 99.9),
    "saturation below": lambda rng: (20 * walk(rng)).clip(-9, None).round(),
    "a failure that decays": lambda rng: failing(rng, 50, None),
    "a failure that is repaired": lambda rng: failing(rng, -1000, 0),
    "a failure for good": lambda rng: np.where(ROW < 2000, walk(rng), 100),
    "a trip to zero": lambda rng: np.where(ROW % 40, 15 + walk(rng), 0),
    "heavy tails": lambda rng: autoregression(0.5, rng.standard_cauchy(N)).round(1),
    "heavy counts": lambda rng: rng.pareto(0.7, N).round(),
}


@pytest.mark.parametrize("kind", READINGS)
def test_readings_are_not_taken_for_codes(rng, kind):
    x = READINGS[kind](rng)
    ends = np.quantile(x, [0.05, 0.8]).tolist()
    data = read({"x": {"range": ends, "cells": 2}}, table={"x": x})
    assert len(data) + data.started_outside == N - 1


def test_a_constant_or_duplicated_variable_is_named(rng):
    a, b = walk(rng), walk(rng)
    for c, message in [
        (np.full(N, 3), "c is 3 at the start of every"),
        ((1.8 * a + 2).round(2), "c duplicates a,"),
        (a + b, "c duplicates a and b,"),
    ]:
        with pytest.raises(InputError, match=message):
            read("abc", table={"a": a, "b": b, "c": c})
    assert len(read("ac", table={"a": a, "c": a + 0.01 * b})) == N - 1
    ramp = ROW / 200
    assert len(read("ab", table={"a": ramp[1:], "b": ramp[:-1]})) == N - 2
    assert len(read({"a": AXIS, "b": AXIS | {"column": "a", "lag": 2}}, table={"a": ramp})) == N - 3


def test_a_draft_avoids_all_these(tmp_path, rng):
    x = runs(rng, 100)
    log = {"subject": ROW // 24, "x": np.where(ROW % 50 == 9, -9999, x), "doubled": 2 * x}
    start = rng.normal(size=N)
    for name, table in {"log": log, "pairs": {"x": start, "x_new": start + rng.normal(size=N)}}.items():
        pl.DataFrame(table).write_csv(tmp_path / f"{name}.csv")
        problem = load_problem(init(tmp_path / f"{name}.csv", tmp_path / f"{name}.toml"))
        assert problem.names == ("x",) and problem.lo[0] > -9
        assert len(load_transitions(problem)) == (N if name == "pairs" else N - 100 - 2 * 48 + 4)
