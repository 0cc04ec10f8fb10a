import numpy as np
import pytest
from interval_models import bound
from scipy.stats import binomtest, norm
from small_problems import autoregression

import npe2storm
from npe2storm.bench.accuracy import logs
from npe2storm.data.history import History
from npe2storm.pctl.course import Course
from npe2storm.pctl.task import Task
from npe2storm.solvers.observed.frequency import near
from npe2storm.solvers.observed.method import ObservedMethod
from npe2storm.solvers.observed.surprise import Surprises
from npe2storm.solvers.observed.windows import CUT, LOST, WON, Trace, Windows

HIGH = {"high": [{"x": [2, np.inf]}]}


def problem_of(columns, text='P=? [ F<=5 "high" ]', data=(), **tables):
    keys = {"state": {"x": {"range": [-8, 8], "cells": 32}}, "regions": HIGH, "properties": {"p": text}}
    return npe2storm.make_problem(keys | {"data": {"table": columns, **dict(data)}} | tables)


def observed(problem):
    """The bounds of the property p per cell, whether or not the log is Markov."""
    data = npe2storm.load_transitions(problem)
    space = problem.space(None, data)
    method = ObservedMethod(space, data.as_logged(), 0.95)
    found = bound(problem.properties["p"].formula, space.labels, space.maybe, method.bound)
    return space.grid, found.lower[: space.n_cells], found.upper[: space.n_cells]


def momentum(n, seed=0):
    return autoregression(0.8, autoregression(0.8, np.random.default_rng(seed).normal(0, 0.4, n)))


@pytest.mark.parametrize(("first", "last", "every"), [(0, 4, 1), (1, 1, 1), (2, 5, 2), (0, None, 1)])
def test_windows_end_as_when_each_is_followed_row_by_row(first, last, every):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(400) < 0.03, np.nan, rng.uniform(-9, 9, 400))
    joined = np.r_[rng.random(399) > 0.03, False]
    space = problem_of({"x": x}).space()
    stay, goal = rng.random((2, space.n_states)) < [[0.9], [0.15]]
    trace = Trace(space, History(x[:, None], joined, np.zeros(0, int), every, None, np.zeros(400, bool)))
    windows = trace.windows(Course.of_until(Task(stay, goal, first, last, True, False)))

    def follow(start):
        for age, row in enumerate(range(start, 401)):
            if age and not (joined[row - 1] and np.isfinite(x[row])):
                return age - 1, CUT
            if goal[trace.state[row]] and age >= first * every:
                return age, WON
            if not stay[trace.state[row]] or (last is not None and age == last * every):
                return age, LOST
        raise AssertionError(start)

    expected = {row: follow(row) for row in np.flatnonzero(np.abs(x) <= 8)}
    expected = {row: end for row, end in expected.items() if end[0] or end[1] == CUT}
    assert dict(zip(windows.row, zip(windows.age, windows.outcome))) == expected


def test_independent_windows_get_about_clopper_and_pearsons_bounds():
    outcome = (np.random.default_rng(0).random(2000) < 0.2).astype(int)
    windows = Windows(np.arange(2000), np.zeros(2000, int), np.ones(2000, int), outcome)
    found = near(np.zeros((1, 1)), np.zeros((2000, 1)), np.zeros(1), windows, 1, 1).bounds(0.025)
    assert np.ravel(found) == pytest.approx(binomtest(outcome.sum(), 2000).proportion_ci(), abs=2e-4)


def test_the_estimate_is_that_of_weighted_least_squares():
    rng = np.random.default_rng(0)
    starts, outcome = rng.uniform(0, 2, (3000, 3)), rng.integers(2, size=3000)
    windows = Windows(np.arange(3000), np.zeros(3000, int), np.ones(3000, int), outcome)
    points = np.array([[0.2, 0.1, 1], [0.2, 0.1, 1.5], [0.2, 1, 1.5]])
    for point, won in zip(points, near(points, starts, np.zeros(3), windows, 1, 1).won):
        root = np.sqrt((1 - np.sum((starts - point) ** 2, axis=1)).clip(0))
        design = root[:, None] * np.c_[np.ones(3000), starts - point]
        assert won == pytest.approx(np.linalg.lstsq(design, root * outcome)[0][0], abs=1e-3)


def test_the_memory_of_an_autoregression():
    x = autoregression(0.9, np.random.default_rng(0).normal(size=100_000))
    assert Surprises(np.arange(len(x)), x).memory() == pytest.approx(19, rel=0.1)
    some = np.flatnonzero(np.random.default_rng(1).random(len(x)) < 0.3)
    assert Surprises(some, x[some]).memory() == pytest.approx(19, rel=0.15)


def test_bounds_hold_at_both_ends_of_each_cell():
    x = autoregression(0.9, np.random.default_rng(0).normal(size=50_000))
    grid, lower, upper = observed(problem_of({"x": x}, 'P=? [ X "high" ]'))
    ends = norm.sf(2 - 0.9 * grid.axes[0].lines)
    assert np.mean((lower <= ends[:-1]) & (ends[1:] <= upper)) > 0.95
    assert np.mean((upper - lower - np.diff(ends))[8:24]) < 0.05


def test_no_event_leaves_a_floor_and_no_visit_leaves_all_open():
    grid, lower, upper = observed(problem_of({"x": 0.2 * momentum(2000)}, 'P=? [ F<=20 "high" ]'))
    assert lower[16] == 0 and 0.02 < upper[16] < 0.2
    assert (lower[:8] == 0).all() and (upper[:8] == 1).all()


@pytest.mark.parametrize(("text", "truth"), [("F<=20", 1 - 0.97**20), ("F", 1.0)])
def test_runs_that_end_at_their_failure_or_at_random(text, truth):
    """Dropping the windows that are cut off would give 0.63 for the first."""
    rng = np.random.default_rng(0)
    life, watched = rng.geometric([[0.03], [0.03]], (2, 1500))
    runs = [
        np.r_[rng.uniform(-1, 1, min(failure, end)), [3.0] * int(failure <= end)]
        for failure, end in zip(life, watched)
    ]
    columns = {"x": np.concatenate(runs), "run": np.repeat(np.arange(1500), list(map(len, runs)))}
    _, lower, upper = observed(problem_of(columns, f'P=? [ {text} "high" ]'))
    assert truth - 0.1 < lower[16] <= truth <= upper[16] < truth + 0.1


def test_a_sensor_that_fails_on_the_way_up_hides_no_risk():
    x = autoregression(0.9, np.random.default_rng(0).normal(0, 0.4, 30_000))
    _, lower, upper = observed(problem_of({"x": x}, 'P=? [ F<=10 "high" ]'))
    blind = np.where(x > 1.5, np.nan, x)
    assert observed(problem_of({"x": blind}, 'P=? [ F<=10 "high" ]'))[2][17] > lower[17] > 0.02


def test_modes_and_a_point_mass_are_not_smoothed_over():
    rng = np.random.default_rng(0)
    x, mode = np.ones(20_000), rng.integers(2, size=20_000)
    for t in range(1, len(x)):
        chance = 0.9 if x[t - 1] == 0 else 0.1 + 0.3 * mode[t - 1]
        x[t] = 3 if rng.random() < chance else rng.uniform(-1, 1) * (rng.random() < 0.7)
    state = {"x": {"range": [-1, 3], "cells": 4}, "mode": {"values": ["a", "b"]}}
    columns = {"x": x, "mode": np.array([" A", "b"])[mode]}
    problem = problem_of(columns, 'P=? [ X "high" ]', state=state, regions=HIGH | {"dry": "x == 0"})
    grid, lower, upper = observed(problem)
    cells = grid.cell_of(np.array([[0, 0], [0.01, 0], [-0.01, 1]]))
    assert (lower[cells] < [0.9, 0.1, 0.4]).all() and (upper[cells] > [0.9, 0.1, 0.4]).all()
    assert (upper - lower)[cells].max() < 0.2


def test_rows_passed_over_and_beyond_the_ranges_count():
    x = np.tile([0, 0.1, 9, 0.1, 0.2, 0.1], 300) + np.random.default_rng(0).normal(0, 0.1, 1800)
    _, lower, _ = observed(problem_of({"x": x}, 'P=? [ F<=2 "high" ]', {"every": 3}))
    assert lower[16] > 0.6


def test_a_flagged_log_is_observed_from_its_data_and_from_a_saved_law(tmp_path):
    problem = problem_of({"x": momentum(3000)}, 'P>=0.3 [ F<=5 P>0.5 [ X "high" ] ]')
    result = npe2storm.run(problem, tmp_path / "out", engine="native")
    answer = result.answers["p"]
    assert result.guarantee.kind == "observed" and {"holds", "fails"} <= set(answer.verdict)
    assert "Guarantee: none" in (tmp_path / "out" / "model.drn").read_text()
    law = npe2storm.fit(problem).save(tmp_path / "law.npz")
    for given in ({"law": law}, {"data": result.data}):
        assert np.array_equal(
            npe2storm.run(problem, engine="native", **given).answers["p"].upper, answer.upper
        )


def test_a_season_of_failures_that_no_residual_shows_contradicts_the_model():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.3, 20_000) + 3 * (rng.random(20_000) < np.repeat([0, 0, 0.01, 0], 5000))
    result = npe2storm.run(problem_of({"x": x}, 'P=? [ F<=30 "high" ]'), engine="native")
    assert result.guarantee.kind == "observed" and "windows contradict" in result.notes[0]


def test_each_answer_of_a_log_with_actions_has_its_own_guarantee(tmp_path):
    rng = np.random.default_rng(0)
    u = rng.choice([-1, 1], 3000)
    properties = {
        name: f'{head} [ X "high" ]' for name, head in (("run", "P=?"), ("best", "Pmax=?"), ("all", "P<=0.5"))
    }

    def answers(shocks):
        columns = {"x": autoregression(0.7, np.roll(u, 1) + shocks), "action": u}
        result = npe2storm.run(problem_of(columns, properties=properties), tmp_path, engine="native")
        return result, [answer.guarantee.kind for answer in result.answers.values()]

    result, kinds = answers(rng.normal(size=3000))
    assert kinds == ["observed", "approximate", "approximate"] and result.guarantee.kind == "observed"
    as_run, (lower, upper) = (
        np.mean(norm.sf(2 - 0.7 * 1.2 - np.array([-1, 1]))),
        result.answers["run"].at([1.2]),
    )
    assert lower < as_run < upper < result.answers["best"].at([1.2])[1]
    assert "as it was run" in str(result) and result.answers["run"].imdp_lower is None
    assert answers(0.5 * momentum(3000))[1] == ["observed", "none", "observed"]


def yearly(swell):
    """Three years of six-hourly readings. The season may also scale the noise."""
    rows = np.arange(4383)
    phase = 2 * np.pi * rows / 1461
    x = 1.5 * np.sin(phase) + np.exp(swell * np.cos(phase)) * momentum(len(rows)) / 2
    return {"time": (6 * rows).astype("datetime64[h]"), "x": x}


def test_a_season_is_not_taken_for_the_length_of_a_trial():
    columns = yearly(0)
    grid, lower, upper = observed(problem_of(columns))
    cells = grid.cell_of(columns["x"][columns["x"] < 2, None])
    assert np.mean((upper - lower)[cells]) < 0.2


def test_an_answer_that_depends_on_the_season_says_so():
    notes = npe2storm.run(problem_of(yearly(0.9)), engine="native").answers["p"].notes
    assert any('time_of_year = { clock = "year" }' in note for note in notes)
    steady = yearly(0) | {"x": momentum(4383)}
    assert not npe2storm.run(problem_of(steady), engine="native").answers["p"].notes


def test_the_suite_covers_a_log_with_sensor_noise():
    (row,) = logs.measure("sensor noise", (3000,), seeds=4, true_rows=1_000_000)
    assert row["coverage"] >= 0.95 and row["observed"] == 1 and row["width"] < 0.35
