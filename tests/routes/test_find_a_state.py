import tomllib
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binomtest, norm
from small_problems import autoregression

import npe2storm
from npe2storm.errors import InputError
from npe2storm.results.table_policy import TablePolicy

X = {"range": [-8, 8], "cells": 16}


def room(air, wall, heater, rng):
    return air + 0.25 * (wall - air) + 0.05 * (10 - air) + heater + rng.normal(0, 0.2), wall + 0.05 * (
        air - wall
    )


def room_problem(rows=8000):
    rng, air, wall, log = np.random.default_rng(0), 20.0, 20.0, []
    for aim in np.repeat(rng.uniform(17, 23, rows // 100), 100):
        log.append((air, float(rng.random() < (0.75 if air < aim else 0.25))))
        air, wall = room(air, wall, log[-1][1], rng)
    return npe2storm.make_problem({
        "state": {"T": {"column": "Air (C)", "range": [15, 25], "cells": 40}},
        "inputs": {"heater": {"values": [0, 1]}},
        "data": {"table": dict(zip(("Air (C)", "heater"), np.transpose(log)))},
        "regions": {"ok": [{"T": [19, 21]}]},
        "properties": {"p": 'Pmax=? [ G<=12 "ok" ]'},
    })  # fmt: skip


def logged(columns, state, **tables):
    keys = {"state": state, "data": {"table": columns}, "properties": {"p": 'P=? [ X "outside" ]'}}
    return npe2storm.make_problem(keys | tables)


def test_a_room_with_a_hidden_wall_goes_from_flagged_to_a_policy_that_attains_its_bound(tmp_path):
    problem = room_problem()
    flagged = npe2storm.run(problem, engine="native")
    assert flagged.guarantee.kind == "none" and "every" not in " ".join(flagged.notes)
    assert tomllib.loads(str(flagged).split("[state]:")[-1]) == flagged.suggested_state

    result = npe2storm.run(problem.changed(state=flagged.suggested_state), tmp_path, engine="native")
    (lower,), (upper,) = result.answers["p"].at([20.1, 20.1])
    assert result.guarantee.kind == "approximate" and lower > 0.93 and not result.suggested_state
    assert result.answers["p"].gap["no_data"] < 0.05

    policy, rng, safe = npe2storm.load_policy(tmp_path), np.random.default_rng(1), 0
    for _ in range(600):
        control, air, wall = policy.begin(), 20.1, 20.1
        while control.step < 12 and 19 <= air <= 21:
            air, wall = room(air, wall, control({"Air (C)": air})[0], rng)
        safe += 19 <= air <= 21
    assert lower < safe / 600 and binomtest(safe, 600).proportion_ci(0.999).low < upper


def test_a_fading_mean_moves_by_its_rule_and_leaves_the_grain_alone(tmp_path):
    x = autoregression(0.8, np.random.default_rng(0).normal(size=3000))
    law = npe2storm.fit(logged({"x": x}, {"x": X, "mean": X | {"column": "x", "memory": 10}}))
    assert law.data.x[:, 1] == pytest.approx(lfilter([0.1], [1, -0.9], x)[:-1])
    fit = npe2storm.load_law(law.save(tmp_path / "law.npz")).parts[0].law
    assert fit.trends[1].parameters == 0 and fit.noise.grain == pytest.approx([1, 0.1], rel=0.15)
    assert fit.residuals[:, 1] == pytest.approx(0.1 * fit.residuals[:, 0], abs=1e-6)
    with pytest.raises(InputError, match="mean with memory = 10"):
        npe2storm.run(logged({"x": x}, {"x": X, "mean": X | {"column": "x", "memory": 20}}), law=law)


@pytest.mark.parametrize("written", [lambda time: time, datetime.isoformat], ids=["datetime", "text"])
@pytest.mark.parametrize("zone", [None, timezone(timedelta(hours=5)), ZoneInfo("Asia/Tokyo")], ids=str)
def test_a_controller_keeps_the_state_that_the_reader_makes(zone, written):
    rng = np.random.default_rng(0)
    u = rng.choice([0.0, 1.0], 400)
    times = [datetime(2024, 3, 4, tzinfo=zone) + timedelta(hours=h) for h in range(400)]
    x = autoregression(0.5, rng.normal(size=400))
    x[:3], u[:3] = 1.0, 0.0  # so that the reader's first whole row is as a controller starts
    state = {
        "x": X,
        "old": X | {"column": "x", "lag": 2},
        "mean": X | {"column": "x", "memory": 4},
        "used": {"column": "u", "memory": 3, "range": [0, 1], "cells": 2},
        "weekday": {"clock": "week", "cells": 7},
    }
    problem = logged(
        {"time": list(map(written, times)), "x": x, "u": u}, state, inputs={"u": {"values": [0, 1]}}
    )
    data, grid = npe2storm.load_transitions(problem), problem.grid()
    control = TablePolicy(
        grid, data.actions, None, data.recalls, table=np.zeros((1, grid.n_cells), int)
    ).begin()
    with pytest.raises(InputError, match="lacks 'u', the input last applied"):
        control({"x": 0, "time": times[0]})
    for row in range(2, 200):
        control({"X": x[row], "u": u[row - 1], "time": times[row]})
        assert control.state == pytest.approx(data.x[row - 2])
    assert data.x[0, -1] == pytest.approx(2 / 24)  # a Monday, at 2 o'clock
    with pytest.raises(InputError, match="one value for each of x, weekday"):
        control([0.0])
    control([x[200], times[200]])  # only what is no copy or mean
    assert control.state[[0, 1, 2, 4]] == pytest.approx(data.x[198, [0, 1, 2, 4]])


def test_a_daily_cycle_is_mended_by_a_clock_and_the_bounds_hold():
    hours = np.arange(12_000)
    x = autoregression(0.5, np.random.default_rng(0).normal(1.5 * np.sin(hours * np.pi / 12)))
    tables = {"regions": {"high": [{"x": [2, np.inf]}]}, "properties": {"p": 'P=? [ F[2,2] "high" ]'}}
    problem = logged({"time (h)": hours, "x": x}, {"x": X}, **tables)
    suggested = npe2storm.run(problem, engine="native").suggested_state
    assert suggested == {"time_of_day": {"clock": "day", "cells": 24}}
    answer, now = npe2storm.run(problem.changed(state=suggested), engine="native").answers["p"], np.arange(24)
    push = 1.5 * np.sin((now + [[1], [2]]) * np.pi / 12)
    truth = norm.sf(2, 0.5 * push[0] + push[1] + 0.25 * 0.5, np.sqrt(1.25))
    lower, upper = answer.at(np.c_[np.full(24, 0.5), now])
    assert answer.guarantee.kind == "approximate" and ((lower <= truth) & (truth <= upper)).all()
    assert np.median(upper - lower) < 0.15


def test_a_monthly_log_has_twelve_times_of_year():
    columns = {
        "date": np.arange("1950-01", "1990-01", dtype="datetime64[M]").astype(str),
        "x": np.sin(np.arange(480)),
    }
    data = npe2storm.load_transitions(logged(columns, {"x": X, "season": {"clock": "year", "cells": 12}}))
    assert data.x[:, 1] == pytest.approx(np.arange(479) % 12 * 365.25 / 12)


@pytest.mark.parametrize(
    ("variable", "words"),
    [
        ({"clock": "day", "cells": 4}, "needs dates, or a time with its unit"),
        ({"clock": "day", "range": [0, 24]}, "range has no effect beside clock"),
        ({"clock": "month"}, "'month' is not known"),
        (X | {"column": "x", "memory": 1}, "greater than 1"),
        ({"column": "x", "memory": 5, "values": [0, 1]}, "plain range"),
    ],
)
def test_a_wrong_clock_or_memory_is_refused(variable, words):
    with pytest.raises(InputError, match=words):
        npe2storm.load_transitions(logged({"x": np.sin(np.arange(100))}, {"x": X, "other": variable}))
