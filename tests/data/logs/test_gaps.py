"""Outcomes that are missing for a reason, and the gaps and ends that only look so."""

import numpy as np
import pytest
from scipy.signal import lfilter
from small_problems import answered

import npe2storm
from npe2storm.errors import InputError
from npe2storm.pctl.course import Course
from npe2storm.pctl.task import Task
from npe2storm.solvers.observed.method import ObservedMethod

X = {"x": {"range": [-3, 3], "cells": 12}}


def read(data, state=X, **tables):
    return npe2storm.load_transitions(npe2storm.make_problem({"state": state, "data": data} | tables))


def walk(rng, n, pull=0.8, start=0.0, drift=0.0):
    return lfilter([1], [1, -pull], np.r_[start, drift + rng.normal(0, 0.2, n - 1)])


def blanked(x, where):
    return np.where(where, np.nan, x)


def until(run, stop, more=0):
    return run[: np.r_[np.flatnonzero(stop), len(run)][0] + more]


def timed(x, kept, unit="h"):
    return {"table": {"time": np.arange(len(x)).astype(f"datetime64[{unit}]")[kept], "x": x[kept]}}


def crashes(rng, shape, where):
    x = rng.uniform(-1, 1, shape)
    y = blanked(0.5 * x + rng.normal(0, 0.2, shape), (where(x) & (rng.random(len(x)) < 0.3))[:, None])
    return {"x": x, "x_next": y}


def surging(rng, n=8000):
    return lfilter([1], [1, -0.5], rng.normal(0, 0.05, n) + 0.8 * (rng.random(n) < 0.005))


def chained(runs):
    return {"x": [run[:-1] for run in runs], "x_next": [run[1:] for run in runs]}


def cut_short(rng):
    runs = [until(run, run > 0.8) for run in (walk(rng, 60) for _ in range(150))]
    return [run for run in runs if len(run) > 2]


def flaky(rng, n=40_000):
    """A slow state, and a few spells in which a third of the readings fail."""
    in_spell = np.repeat(rng.random(n // 400) < 0.1, 400)
    return blanked(walk(rng, n, 0.999) / 10, rng.random(n) < np.where(in_spell, 0.3, 0.03))


def nights(rng, n=24 * 600):
    hour = np.arange(n) % 24
    x = walk(rng, n) + 2 * np.sin(hour * np.pi / 12)
    opens = np.repeat(rng.integers(0, 14, n // 24), 24)
    return timed(x, (hour >= opens) & (hour < 18) & (rng.random(n) > 0.1))


def sessions(rng):
    """A machine starts cold after each long pause."""
    lengths = rng.geometric(0.03, 200)
    time = np.arange(lengths.sum()) + np.repeat(np.cumsum(rng.integers(20, 300, 200)), lengths)
    return {"table": {"time": time, "x": np.concatenate([walk(rng, n, 0.8, -2) for n in lengths])}}


def undated(keys):
    return {"table": keys["table"] | {"time": keys["table"]["time"].astype(int)}}


def seasonal(rng, period, n=7200):
    x = walk(rng, n) + np.sin(2 * np.pi * np.arange(n) / period)
    return timed(blanked(x, x > np.quantile(x, 0.9)), slice(None))


def sawtooth(rng):
    x = np.concatenate([until(x := walk(rng, 40, 1, -2, 1.4) / 7, x > 2, 1) for _ in range(300)])
    return {"x": blanked(x, x > 2)}


FOR_CAUSE = {
    "a limit that is passed each summer": lambda rng: seasonal(rng, 2000),
    "a limit that is passed at noon": lambda rng: seasonal(rng, 24),
    "a limit that is passed like clockwork": sawtooth,
    "a crash": lambda rng: crashes(rng, (3000, 1), lambda x: x[:, 0] > 0.3),
    "a crash in a narrow band": lambda rng: crashes(rng, (5000, 1), lambda x: abs(x[:, 0] - 0.2) < 0.03),
    "a sensor's limit": lambda rng: {"x": blanked(x := walk(rng, 5000), x > 0.7)},
    "a limit that is seldom passed": lambda rng: {
        "x": blanked(x := walk(rng, 9000, 0.95), x > np.sort(x)[-30])
    },
    "a limit among random blanks": lambda rng: {
        "x": blanked(x := walk(rng, 9000), (x > 0.7) | (rng.random(9000) < 0.03))
    },
    "rows left out beyond a limit": lambda rng: timed(x := walk(rng, 5000), x > -0.7),
    "jumps beyond a limit": lambda rng: {"x": blanked(x := surging(rng), x > 0.6)},
    "an end before the failing row": lambda rng: {"x": cut_short(rng)},
    "the same as a table": lambda rng: chained(cut_short(rng)),
    "the same in a table for each run": lambda rng: {"table": [{"x": run} for run in cut_short(rng)[:80]]},
    "wear until failure": lambda rng: {
        "x": [until(x := walk(rng, 99, 1, -2, 0.1), x > 2) for _ in range(30)]
    },
}
HARMLESS = {
    "blank outcomes": lambda rng: crashes(rng, (3000, 1), lambda x: x[:, 0] < 9),
    "blank readings": lambda rng: {"x": blanked(walk(rng, 5000), rng.random(5000) < 0.1)},
    "missing rows": lambda rng: timed(walk(rng, 5000), rng.random(5000) > 0.1),
    "spells of blanks": lambda rng: {"x": flaky(rng)},
    "nights": nights,
    "nights without dates": lambda rng: undated(nights(rng)),
    "cold starts": sessions,
    "a fixed length": lambda rng: {"x": [walk(rng, 12, 0.8, 2.5) for _ in range(300)]},
    "a fixed length, with blanks": lambda rng: {
        "x": [blanked(walk(rng, 12, 0.8, 2.5), rng.random(12) < 0.05) for _ in range(300)]
    },
    "the same as a table": lambda rng: chained(
        [blanked(walk(rng, 12, 0.8, 2.5), rng.random(12) < 0.05) for _ in range(300)]
    ),
    "random lengths": lambda rng: {"x": [walk(rng, n, 0.95, -2, 0.1) for n in rng.integers(5, 40, 300)]},
    "a stop beyond the range": lambda rng: {
        "x": [until(x := walk(rng, 50, 1, 2), x > 3, 1) for _ in range(200)]
    },
    "a stop on reaching a level": lambda rng: {
        "x": [until(x := walk(rng, 50), x > 0.6, 1) for _ in range(200)]
    },
    "independent steps between few values": lambda rng: {
        "x": rng.choice([0, 1, 2], 3000, p=[0.7, 0.2, 0.1]),
        "x_next": rng.choice([0, 1, 2], 3000, p=[0.6, 0.2, 0.2]),
    },
}


@pytest.mark.parametrize("kind", FOR_CAUSE)
def test_outcomes_that_are_missing_for_a_reason_are_kept_as_lost(kind):
    keys = FOR_CAUSE[kind](np.random.default_rng(0))
    data, plain = read(keys), read(keys | {"gaps": "random"})
    assert np.isnan(data.lost.y).all() and np.isfinite(data.lost.x).all() and "both ways" in data.notes[-1]
    assert plain.lost is None and np.array_equal(plain.y, data.y)


@pytest.mark.parametrize("kind", HARMLESS)
def test_harmless_gaps_and_ends_cost_nothing(kind):
    assert not any(read(HARMLESS[kind](np.random.default_rng(seed))).lost for seed in range(4))


def test_the_lost_steps_start_at_the_early_ends_and_not_at_the_time_limit():
    runs = cut_short(np.random.default_rng(0))
    assert read({"x": runs}).lost.x[:, 0].tolist() == [run[-1] for run in runs if len(run) < 60]


def test_a_step_of_several_rows_is_lost_with_any_of_them():
    x = walk(np.random.default_rng(0), 9001)
    steps = np.lib.stride_tricks.sliding_window_view(blanked(x, x > 0.7), 4)[::3]
    data, has_blank = read({"x": blanked(x, x > 0.7), "every": 3}), np.isnan(steps).any(1)
    assert np.array_equal(data.lost.x[:, 0], steps[has_blank & np.isfinite(steps[:, 0]), 0])
    assert np.array_equal(data.x[:, 0], steps[~has_blank, 0])


def test_the_cause_may_be_an_action_or_a_difference():
    rng, state = np.random.default_rng(0), dict.fromkeys("ab", X["x"])
    action = rng.choice(["fast", "slow"], 3000)
    data = read(crashes(rng, (3000, 1), lambda _: action == "fast") | {"action": action})
    assert data.lost.action.tolist() == [0] * data.skipped_rows
    x = rng.normal(size=(3000, 1)) + rng.normal(0, 0.02, (3000, 2))
    assert read({"x": x, "x_next": blanked(x + 0.1, np.diff(x) > 0.06)}, state).lost


def test_a_run_that_stops_in_a_region_was_not_lost():
    rng = np.random.default_rng(0)
    runs = [until(x := walk(rng, 50, 0.9, rng.choice([-2, 2])), abs(x) < 0.1, 1) for _ in range(300)]
    data = read({"x": runs}, regions={"home": "abs(x) < 0.1"})
    assert data.lost is None and data.history.for_cause.sum() == sum(len(run) < 50 for run in runs)


def test_the_user_may_know_of_a_cause_that_does_not_show():
    keys = HARMLESS["blank outcomes"](np.random.default_rng(0))
    assert len(read(keys | {"gaps": "unknown"}).lost) == np.isnan(keys["x_next"]).sum()


def test_the_windows_of_a_log_count_them_both_ways():
    rng = np.random.default_rng(0)
    runs = [walk(rng, 60) + walk(rng, 60, 0.98) / 3 for _ in range(400)]  # which is not Markov
    windows = np.concatenate([np.lib.stride_tricks.sliding_window_view(run, 11) for run in runs])
    truth = np.mean(windows[(windows[:, 0] > 0) & (windows[:, 0] < 0.5)].max(1) <= 0.8)
    data = {"x": [until(run, run > 0.8) for run in runs if run[0] <= 0.8]}
    space, history = npe2storm.make_problem({"state": X, "data": data}).space(), read(data).history
    everywhere = np.ones(space.n_states, bool)
    task = Course.of_until(Task(everywhere, everywhere, 10, 10, True, False))  # to last for ten steps
    lower, _ = ObservedMethod(space, history, 0.95).bound(task, task)
    assert truth - 0.3 < lower.low[6] < truth < 0.9


def test_a_method_that_cannot_count_them_asks():
    keys = FOR_CAUSE["a crash"](np.random.default_rng(0))
    with pytest.raises(InputError, match='gaps = "random"'):
        answered(X, keys, 'P=? [ X "outside" ]', estimator={"method": "empirical"})
