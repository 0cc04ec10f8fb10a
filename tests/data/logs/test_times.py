"""Rows that are not one step apart, or not one sample each, though they look so."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from npe2storm.errors import InputError
from npe2storm.problem import load_transitions, make_problem

X = {"x": {"range": [-30, 30], "cells": 2}}
N = 3000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def read(state=X, **data):
    return load_transitions(make_problem({"state": state, "data": data}))


def walk(rng, n=N, pull=0.8):
    return lfilter([1], [1, -pull], rng.normal(0, 0.3, n))


def hours(rows):
    return np.datetime64("2024-03-01T00", "ms") + np.asarray(rows).astype("timedelta64[h]")


def test_a_counter_does_not_take_the_jumps_with_it(rng):
    surge = rng.random(N) < 0.01
    x = lfilter([1], [1, -0.5], rng.normal(0, 0.05, N) + surge)
    since = np.arange(N) - np.maximum.accumulate(np.arange(N) * surge)
    for table in ({"made": np.cumsum(1 + surge), "x": x}, {"made": since, "x": np.where(surge, 5, x)}):
        with pytest.raises(InputError, match="jumps where 'made'"):
            read(table=table)
        assert len(read(table=table, episode="")) == N - 1
    assert len(read(table={"Index": np.cumsum(1 + surge), "x": x})) == N - 1 - surge.sum()


def resting(rng, chance, kind):
    changes = np.r_[True, rng.random(8 * N) < chance]
    levels = {"level": walk(rng, changes.sum()), "switch": np.arange(changes.sum()) % 2.0}[kind]
    return levels[np.cumsum(changes) - 1][: np.flatnonzero(changes)[-1] + 1], np.flatnonzero(changes)


@pytest.mark.parametrize("name", ["time", "Zeit", "index"])
@pytest.mark.parametrize(("chance", "kind"), [(0.7, "level"), (0.1, "level"), (0.7, "switch")])
def test_a_log_that_is_written_on_a_change(rng, name, chance, kind):
    x, rows = resting(rng, chance, kind)
    table = {name: hours(rows) if name == "Zeit" else rows, "x": x[rows]}
    with pytest.raises(InputError, match='gaps = "unchanged"'):
        read(table=table)
    data = read(table=table, gaps="unchanged")
    assert np.array_equal(data.y[:, 0], x[1:])
    assert name != "Zeit" or set(np.diff(data.history.seconds)) == {3600}


@pytest.mark.parametrize("pull", [0, 0.8, 0.99])
def test_dropouts_and_weekends_are_not_taken_for_that(rng, pull):
    rows = np.flatnonzero(rng.random(N) < 0.7)
    assert len(read(table={"time": rows, "x": walk(rng, N, pull)[rows]})) == np.sum(np.diff(rows) == 1)
    days = np.flatnonzero((np.arange(N) % 7 < 5) & (rng.random(N) > 0.03))
    assert len(read(table={"day": hours(24 * days), "x": walk(rng, len(days), pull)})) == np.sum(
        np.diff(days) == 1
    )


def test_rows_that_a_join_repeats(rng):
    x, y = rng.normal(size=(2, 80))
    copies = np.repeat(np.arange(80), rng.integers(1, 4, 80))
    for rows in (copies, rng.permutation(copies)):
        with pytest.raises(InputError, match='duplicates = "drop"'):
            read(x=x[rows], x_next=y[rows])
        assert sorted(read(x=x[rows], x_next=y[rows], duplicates="drop").y[:, 0]) == sorted(y)
        assert len(read(x=x[rows], x_next=y[rows], duplicates="keep")) == len(rows)
    assert np.array_equal(read(table={"time": copies, "x": x[copies]}).history.state[:, 0], x)
    with pytest.raises(InputError, match="every = 3"):
        read(x=np.repeat(x, 3))
    assert np.array_equal(read(x=np.repeat(x, 3), every=3).y[:, 0], x[1:])
    with pytest.raises(InputError, match="join"):
        read(**dict(zip(("x", "x_next"), np.repeat(rng.integers(3, size=(2, 80)), 5, axis=1))))


@pytest.mark.parametrize("decimals", [1, 9])
def test_exports_that_overlap(rng, decimals):
    x = walk(rng).round(decimals)
    tables = [{"time": hours(rows), "x": x[rows]} for rows in (range(2000), range(1000, N))]
    with pytest.raises(InputError, match="overlap"):
        read(table=tables)
    data = read(table=tables, duplicates="drop")
    assert np.array_equal(data.y[:1999, 0], x[1:2000]) and np.array_equal(data.y[-1000:, 0], x[2000:])
    assert len(data) < np.isfinite(data.history.state).sum() < N + 10


def ageing(rng, step):
    x = np.ones(N)
    for t in range(1, N):
        x[t] = 1 if rng.random() < 0.02 else step(x[t - 1])
    return {"x": x}


ALIKE = {
    "counts": lambda rng: {"x": rng.poisson(3, N), "x_next": rng.poisson(3, N)},
    "rounded": lambda rng: {"x": walk(rng, 20_000, 0.99).round()},
    "rounded steps": lambda rng: {
        "x": (x := rng.normal(size=N).round(2)),
        "x_next": (x + rng.normal(0, 0.02, N)).round(2),
    },
    "repeated starts": lambda rng: {
        "x": (x := np.repeat(walk(rng, 300), 4)),
        "x_next": (x + rng.normal(0, 0.1, 1200)).clip(0),
    },
    "no noise": lambda rng: {"x": (x := np.repeat(np.linspace(0, 3, 60), 4)), "x_next": np.sin(x)},
    "an age": lambda rng: ageing(rng, lambda x: x + 0.01),
    "a decay": lambda rng: ageing(rng, lambda x: 0.97 * x),
}


@pytest.mark.parametrize("kind", ALIKE)
def test_samples_that_are_alike_by_nature_are_kept(rng, kind):
    keys = ALIKE[kind](rng)
    assert len(read(**keys)) == len(keys["x"]) - ("x_next" not in keys)


SHIFTS = np.flatnonzero(np.arange(480) % 24 < 8)


def is_in_shifts(data, x):
    return np.array_equal(data.y[:, 0], x.reshape(-1, 8)[:, 1:].ravel())


def test_a_pandas_index_is_the_time(rng):
    pd = pytest.importorskip("pandas")
    x, times = walk(rng, 160), pd.DatetimeIndex(hours(SHIFTS))
    for index in (times, times.tz_localize("Asia/Tokyo"), times.to_period("h"), times - times[0], SHIFTS):
        series = pd.Series(x, index)
        for table in (series, series.to_frame("x"), {"x": series}):
            assert is_in_shifts(read(table=table), x)
        assert is_in_shifts(read(x=series), x) and is_in_shifts(
            read(x=[series.iloc[:80], series.iloc[80:]]), x
        )
        with pytest.raises(InputError, match="Sort the rows"):
            read(table=series.sample(frac=1, random_state=0))
    assert len(read(table=pl.Series("x", x))) == 159


@pytest.mark.parametrize("labels", [hours(SHIFTS).astype(int), hours(SHIFTS), SHIFTS])
def test_the_keys_of_a_json_file_are_the_time(tmp_path, rng, labels):
    x = walk(rng, 160)
    series = dict(zip(map(str, labels), x.tolist()))
    for content in (
        series,
        {"x": series, "other": dict(list(series.items())[5:])},
        {label: {"x": value} for label, value in series.items()},
        {"columns": ["x"], "index": list(series), "data": x[:, None].tolist()},
    ):
        (tmp_path / "log.json").write_text(json.dumps(content))
        assert is_in_shifts(read(file=tmp_path / "log.json"), x)


def noted(tmp_path, x, note):
    notes = [note if row in (5, 25) else '"ok"' for row in range(len(x))]
    (tmp_path / "log.csv").write_text("note,x\n" + "".join(f"{n},{value}\n" for n, value in zip(notes, x)))
    return read(file=tmp_path / "log.csv")


@pytest.mark.parametrize(
    "note",
    [
        r'"a 2\" pipe"',
        r'"2\""',
        r'"say \"a\", b"',
        r'"C:\logs\"',
        '"2"" wide"',
        '2" wide',
        '"two\nlines"',
        '"a\n\n"',
    ],
)
def test_a_quotation_mark_swallows_no_rows(tmp_path, rng, note):
    assert np.array_equal(noted(tmp_path, x := walk(rng, 40), note).y[:, 0], x[1:])


@pytest.mark.parametrize("note", ['"open', '"'])
def test_one_that_is_left_open_is_refused(tmp_path, rng, note):
    with pytest.raises(InputError, match="line 7: a quotation mark"):
        noted(tmp_path, walk(rng, 40), note)


def test_a_clock_shows_the_local_time_and_summer_time_is_no_gap(rng):
    moments = pl.Series(hours(range(1000))).dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin")
    state = X | {"hour": {"clock": "day", "cells": 24}}
    for time in (
        moments,
        moments.dt.strftime("%Y-%m-%dT%H:%M:%S%:z"),
        moments.dt.strftime("%d.%m.%Y %H:%M %z"),
    ):
        data = read(state, table=pl.DataFrame({"time": time, "x": walk(rng, 1000)}))
        assert data.x[:, 1].tolist() == moments.dt.hour().to_list()[:-1]


@pytest.mark.parametrize("form", [None, "%d/%m/%Y %H:%M"])
def test_a_day_may_end_at_24_00(rng, form):
    times = [f"{day}/01/2024 {hour:02}:00" for day in range(11, 15) for hour in range(1, 25)]
    data = read(table={"Zeit": times, "x": walk(rng, 96)}, time_format=form)
    assert set(np.diff(data.history.seconds)) == {3600}


@pytest.mark.parametrize("name", ["date", "Tag"])
def test_the_time_format_that_is_advised_is_enough(rng, name):
    table = {"x": walk(rng, 12), name: [f"01/{i + 1:02}/2024" for i in range(12)]}
    with pytest.raises(InputError, match="time_format"):
        read(table=table)
    assert read(table=table, time_format="%m/%d/%Y").time_unit == "days"
