"""Variables that take only some values, against matrix powers and simulation."""

import csv

import numpy as np
import pytest
from scipy.stats import poisson
from small_problems import answered, holds

from npe2storm import InputError, load_policy, make_problem, plot_bounds, run, validate

HEAT = {"range": [18, 24], "cells": 24}
WARM = 'P=? [ G<=8 "warm" ]'


def queue(x, u, rng):
    return np.maximum(x + rng.poisson(1.8, x.shape) - 2, 0)


@pytest.mark.parametrize(
    "axis", [{"values": list(range(16))}, {"range": [0, 15], "cells": 15}], ids=["values", "range"]
)
def test_a_queue(axis):
    rng, lengths = np.random.default_rng(0), np.arange(12)
    x = rng.integers(0, 16, 8000)
    _, answer = answered(
        {"n": axis},
        {"x": x, "x_next": queue(x, (), rng)},
        'P=? [ G<=8 "short" ]',
        regions={"short": "n < 12"},
    )
    matrix = np.diff(poisson.cdf(lengths - lengths[:, None] + 2, 1.8), prepend=0)
    for start, truth in enumerate(np.linalg.matrix_power(matrix, 8).sum(1)):
        holds(answer, start, truth, 0.12)


def test_a_chain_of_named_modes():
    matrix = np.array([[0.9, 0.09, 0.01], [0.3, 0.5, 0.2], [0, 0, 1]])

    def step(x, u, rng):
        return (rng.random(x.shape) > matrix.cumsum(1)[x[:, 0].astype(int)]).sum(1)

    state, data = {"unit": {"values": ["new", "worn", "broken"]}}, {"simulator": step, "samples": 9000}
    for region in ([{"unit": "broken"}], 'unit == "broken"', "!(unit = 'new' | unit = 'worn')"):
        _, answer = answered(state, data, 'P=? [ F<=5 "down" ]', regions={"down": region})
        for start, truth in zip(state["unit"]["values"], np.linalg.matrix_power(matrix, 5)[:, 2]):
            holds(answer, [start], truth, 0.1)


def heated(heat, on, rng):
    return heat + 0.1 * (10 - heat) + 2 * on + rng.normal(0, 0.3, len(heat))


def switches_on_landing(x, u, rng):
    heat = heated(*x.T, rng)
    return np.c_[heat, np.where(heat < 20.1, 1, np.where(heat > 21.9, 0, x[:, 1]))]


def switches_on_its_reading(x, u, rng):
    return np.c_[heated(*x.T, rng), x[:, 0] < 21]


def switches_and_then_moves(x, u, rng):
    on = np.where(rng.random(len(x)) < 0.7, 1 - x[:, 1], x[:, 1])
    return np.c_[heated(x[:, 0], on, rng), on]


@pytest.mark.parametrize("step", [switches_on_landing, switches_on_its_reading, switches_and_then_moves])
def test_a_mode_that_goes_with_the_rest_of_the_state(step):
    state, regions = {"heat": HEAT, "on": {"values": [0, 1]}}, {"warm": [{"heat": [18.75, 23.25]}]}
    result, answer = answered(state, {"simulator": step, "samples": 8000}, WARM, regions=regions)
    rng = np.random.default_rng(0)
    for start in ([20.6, 0], [20.6, 1], [21.4, 1]):
        x, warm = np.tile(start, (40_000, 1)), True
        for _ in range(8):
            x = step(x, (), rng)
            warm &= np.abs(x[:, 0] - 21) <= 2.25
        holds(answer, start, warm.mean(), 0.3, slack=0.005)
    guarded = ["guard_leaves" in fit for fit in result.settings["fit"].values()]
    assert guarded == [step is switches_on_landing] * 2


def test_a_log_shows_each_mode_only_up_to_its_switch():
    rng, x = np.random.default_rng(0), np.tile([21.0, 1], (4000, 1))
    for t in range(1, len(x)):
        x[t] = switches_on_landing(x[t - 1 : t], (), rng)
    state, regions = {"heat": HEAT, "on": {"range": [0, 1], "cells": 1}}, {"warm": "heat >= 18.75"}
    _, answer = answered(state, {"x": x}, WARM, regions=regions)
    x, warm = np.tile([21.1, 0], (40_000, 1)), True
    for _ in range(8):
        x = switches_on_landing(x, (), rng)
        warm &= x[:, 0] >= 18.75
    holds(answer, [21.1, 0], warm.mean(), 0.12, slack=0.003)


def gears(**tables):
    def step(x, u, rng):
        gear = (x[:, 1] + u).clip(0, 2)
        return np.c_[0.5 * x[:, 0] + 0.2 * x[:, 1] + rng.normal(0, 0.05, len(x)), gear]

    keys = {
        "state": {"speed": {"range": [-0.4, 1.2], "cells": 8}, "gear": {"values": ["low", "=mid", "high"]}},
        "actions": {"down": -1, "up": 1},
        "regions": {"fast": [{"speed": [0.6, np.inf], "gear": ["=mid", "high"]}]},
        "data": {"simulator": step, "samples": 1500},
        "initial": {"speed": 0.1, "gear": "low"},
        "properties": {"p": 'Pmax=? [ F<=5 "fast" ]'},
    }
    return make_problem(keys | tables)


def test_names_stay_names_in_tables_policies_and_plots(tmp_path):
    result = run(gears(), tmp_path)
    assert result.cross_check.agree is not False and not validate(result, runs=500).contradicted
    assert "gear low: [0.9" in str(result)
    rows = list(csv.DictReader((tmp_path / "bounds.csv").read_text().splitlines()))
    assert (
        [row["gear_lo"] for row in rows[:3]]
        == [row["gear_hi"] for row in rows[:3]]
        == ["low", "'=mid", "high"]
    )
    assert load_policy(tmp_path).action([0.1, "low"]) == load_policy(result).action([0.1, 0]) == "up"
    assert [tick.get_text() for tick in plot_bounds(result).axes[0].get_yticklabels()] == [
        "low",
        "=mid",
        "high",
    ]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"regions": {"fast": [{"gear": "hihg"}]}}, "did you mean 'high'"),
        ({"regions": {"fast": [{"gear": [0, 1]}]}}, "write them in quotes"),
        ({"regions": {"fast": 'gear < "high"'}}, "compare a variable with it"),
        ({"regions": {"fast": 'speed == "high"'}}, "speed takes a number"),
        ({"initial": {"gear": "top"}}, "has no value 'top'"),
        ({"state": {"gear": {"values": [1, "high"]}}}, "numbers, or a list of names"),
        ({"state": {"gear": {"values": [1, 2], "cells": 2}}}, "cells has no effect"),
        ({"estimator": {"method": "paper"}}, "needs a density"),
        ({"actions": {"down": -1, "up": 0.5}}, "list it among its values"),
    ],
)
def test_faults_are_named(tables, message):
    with pytest.raises(InputError, match=message):
        run(gears(**tables), engine="native")
