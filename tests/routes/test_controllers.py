"""The user's own controller, starts with a law, and recorded episodes, against simulation by hand."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr
from scipy.stats import binomtest, poisson

from npe2storm import InputError, export, fit, load_model, load_policy, make_problem, run, validate

STAY = 'P=? [ G<=8 !"outside" ]'
PUSH = {"inputs": {"push": {"range": [-0.3, 0.3]}}}
SIDES = {"actions": {"left": -0.3, "right": 0.3}}
RULE = {"rule": {"push": "clip(-0.5 * x, -0.3, 0.3)"}}


def plant(x, u, rng):
    (push,) = u
    return 1.05 * x + push + rng.normal(0, 0.35, x.shape)


def control(x):
    return np.clip(-0.5 * x, -0.3, 0.3)


def by_hand(inputs, start=0.0, steps=8):
    """The chance of staying, and the mean total of the inputs' sizes while it does."""
    rng, alive, effort = np.random.default_rng(5), True, 0
    x = np.full((100_000, 1), start)
    for step in range(steps):
        u = inputs(x, step)
        x, effort = plant(x, [u], rng), effort + abs(u).mean()
        alive &= abs(x) <= 1
    return alive.mean(), effort


TRUTH = by_hand(lambda x, step: control(x))[0]


def problem(controller=None, formula=STAY, samples=16_000, step=plant, **tables):
    keys = {
        "state": {"x": {"range": [-1, 1]}},
        "data": {"simulator": step, "samples": samples},
        "properties": formula if isinstance(formula, dict) else {"p": formula},
        "initial": {"x": 0},
        "estimator": {"confidence": 0.999},
    }
    if controller is not None:
        keys["controller"] = controller if isinstance(controller, dict) else {"function": controller}
        keys |= {} if "actions" in tables else PUSH
    return make_problem(keys | tables)


def start_of(*arguments, out=None, **tables):
    return run(problem(*arguments, **tables), out, engine="native").answers["p"].start


def holds(start, truth, widest=0.1):
    assert start.lower - 0.003 <= truth <= start.upper + 0.003 < start.lower + widest, (start, truth)


class Agent:
    def predict(self, observation, state=None, deterministic=False):
        return control(observation) * deterministic, None


@pytest.mark.parametrize("controller", [control, lambda x: control(x)[:, 0], Agent(), Agent, RULE])
def test_each_kind_of_controller_is_proved_by_runs(controller, tmp_path):
    start = start_of(controller, out=tmp_path)
    holds(start, TRUTH)
    assert start.guarantee.kind == "certified" and start.plain_runs.runs > 1800
    rows = pl.read_csv(tmp_path / "counterexamples.csv").drop_nulls()
    assert rows["push"].to_numpy() == pytest.approx(control(rows["x"].to_numpy()))
    assert (
        json.loads((tmp_path / "result.json").read_text())["properties"]["p"]["start"]["lower"] == start.lower
    )


@pytest.mark.parametrize("as_rows", [False, True])
def test_a_class_keeps_a_memory_for_each_run(as_rows):
    class Tiring:
        def __init__(self):
            self.steps = 0

        def __call__(self, x):
            self.steps += 1
            return control(x[:, 0] if as_rows else x[0]) * (self.steps <= 3)

    holds(start_of(Tiring), by_hand(lambda x, step: control(x) * (step < 3))[0])
    with pytest.raises(InputError, match="memory can only be run.* one start"):
        start_of(Tiring, initial={"x": [0, 0.5]})


@pytest.mark.parametrize(
    "step",
    [
        lambda x, u, rng: plant(x, [float(u[0])], rng),
        lambda x, u, rng: plant(x, [np.max(u)], rng),
        lambda x, u, rng: plant(x, [np.ravel(u)[0]], rng),
    ],
)
def test_a_simulator_that_takes_one_input_for_all_is_given_one(step):
    holds(start_of(control, step=step, samples=8000), TRUTH, 0.13)


def test_a_simulator_that_can_take_an_input_for_each_state_is_called_seldom():
    calls = []
    start_of(control, step=lambda x, u, rng: calls.append(len(x)) or plant(x, u, rng))
    assert len(calls) < 1500 and sum(calls) <= 16_000


@pytest.mark.parametrize(
    "controller",
    [
        lambda x: np.where(x > 0, "left", "right"),
        lambda x: (x[:, 0] <= 0).astype(int),
        lambda x: np.where(x > 0, -0.3, 0.3).astype(np.float32),
        {"rule": {"u1": "where(x > 0, -0.3, 0.3)"}},
    ],
)
def test_named_actions_by_name_index_or_input(controller):
    holds(start_of(controller, **SIDES), by_hand(lambda x, step: np.where(x > 0, -0.3, 0.3))[0])


@pytest.mark.parametrize(
    ("controller", "tables", "message"),
    [
        (lambda x: x + 0.5, {}, r"controller <lambda> returned push = 0.5 at x 0, which is beyond its range"),
        (lambda x: x * np.nan, {}, "push = nan at x 0"),
        (lambda x: np.c_[x, x], {}, r"returned shape \(\d+, 2\) .* x 0; .* a row of push"),
        (lambda x: x[0], {}, r"returned shape \(1,\)"),
        (lambda x: None, {}, "returned NoneType"),
        (lambda x: 1 // 0, {}, "raised ZeroDivisionError.* at x 0"),
        (control, {"inputs": {"push": {"values": [-0.3, 0.3]}}}, "none of its values"),
        (control, SIDES, "no action's inputs"),
        (lambda x: np.full(len(x), "lfet"), SIDES, "'lfet' at x 0.*left"),
        (lambda x: np.full(len(x), 2), {"actions": {"a": -1, "b": 0, "c": 1}}, "no action's inputs"),
        ({"rule": {"psuh": "0"}}, {}, "controller: 'psuh' is not an input"),
        (control, {"actions": {}}, "nothing to control"),
        (None, PUSH, "both range and levels"),
    ],
)
def test_a_fault_names_the_controller_and_the_state(controller, tables, message):
    with pytest.raises(InputError, match=message):
        start_of(controller, **tables)


@pytest.mark.parametrize("controller", [control, RULE])
@pytest.mark.parametrize("initial", [0, [0, 0.01]])
def test_a_reward_reads_the_controllers_inputs(controller, initial):
    tables = {
        "rewards": {"effort": "abs(push)"},
        "state": {"x": {"range": [-4, 4]}},
        "initial": {"x": initial},
    }
    widest = 1 if controller is control and initial else 0.15
    holds(
        start_of(controller, "R=? [ C<=3 ]", **tables), by_hand(lambda x, _: control(x), steps=3)[1], widest
    )


def test_the_exported_model_is_the_closed_loop(tmp_path):
    everywhere = problem(control, initial={}, state={"x": {"range": [-1, 1], "cells": 20}})
    result = run(everywhere, engine="native")
    for start in (0.0, 0.7):
        (lower,), (upper,) = result.answers["p"].at([start])
        assert lower <= by_hand(lambda x, step: control(x), start)[0] <= upper < lower + 0.3
    assert "Under the controller" in str(result) and not validate(result, runs=300, cells=2).contradicted
    export(everywhere, tmp_path / "loop.drn")
    assert not load_model(tmp_path / "loop.drn").several_actions


def test_among_many_variables_the_closed_loop_is_reduced():
    def step(x, u, rng):
        return np.c_[plant(x[:, :1], [np.reshape(u, (-1, 1))], rng), rng.normal(0, 0.1, (len(x), 4))]

    others = dict.fromkeys("abcd", {"range": [-1, 1]})
    tables = {"state": {"x": {"range": [-1, 1]}} | others, "step": step}
    tables["initial"] = {"x": 0, "a": {"law": "uniform", "scale": 0.1}} | dict.fromkeys("bcd", 0)
    result = run(problem(RULE, **tables), engine="native")
    holds(result.answers["p"].start, TRUTH)
    assert result.reduced.problem.names == ("x",) and not result.model.several_actions


def test_our_own_policy_serves_as_a_controller():
    result = run(problem(formula=STAY.replace("P=", "Pmax="), **SIDES), engine="native")
    policy = load_policy(result)
    truth = by_hand(lambda x, step: np.array([[-0.3], [0.3]])[policy.indices(x, step)])[0]
    holds(start_of(policy, **SIDES), truth)


@pytest.mark.parametrize("initial", [0, [-0.1, 0.1]])
def test_theirs_stands_beside_ours(initial, tmp_path):
    def lazy(x):
        return control(x) * (x < 0.4)

    formulas = {"p": STAY.replace("P=", "Pmax="), "own": 'P>=0.95 [ G<=8 !"outside" ]'}
    result = run(problem(lazy, formulas, 30_000, initial={"x": initial}), tmp_path, engine="native")
    best, own = result.answers.values()
    truth = by_hand(lambda x, step: lazy(x))[0]
    holds(best.theirs.start, truth, 0.4)
    holds(own.start, truth, 0.4)
    assert best.start.estimate > truth + 0.1 and own.start.verdict == "fails"
    assert best.difference.state[0] >= 0.4 and "the controller takes push=" in " ".join(str(result).split())
    assert result.settings["simulator_calls"] <= 30_000 and load_policy(tmp_path)([0.7]) == -0.3


def recorded(inputs, n=12_000):
    rng = np.random.default_rng(3)
    x = rng.uniform(-1, 1, (n, 1))
    return {"x": x, "u": (u := inputs(x, rng)), "x_next": plant(x, [u], rng)}


def at_random(x, rng):
    return rng.uniform(-0.3, 0.3, x.shape)


@pytest.mark.parametrize("route", ["lattice", "start"])
def test_a_controller_that_was_never_run_is_composed_with_the_law(route, tmp_path):
    def switching(x):
        return np.where(x > 0.1, -0.3, 0.25)

    tables = {"data": recorded(at_random), "estimator": {"route": route}}
    holds(start_of(RULE, out=tmp_path, **tables), TRUTH)
    holds(start_of(switching, **tables), by_hand(lambda x, step: switching(x))[0], 0.15)
    effort = start_of(control, "R=? [ C<=2 ]", rewards={"effort": "abs(push)"}, **tables)
    holds(effort, by_hand(lambda x, step: control(x), steps=2)[1], 0.05 if route == "start" else 0.7)


@pytest.mark.parametrize("route", ["lattice", "start"])
def test_nothing_is_claimed_where_the_controller_leaves_the_data(route):
    data = recorded(lambda x, rng: rng.uniform(0, 0.3, x.shape))
    start = start_of({"rule": {"push": -0.3}}, data=data, estimator={"route": route})
    assert start.lower < 1e-9 and start.upper > 1 - 1e-9


def test_named_actions_that_were_recorded_serve_a_controller(tmp_path):
    data = recorded(lambda x, rng: rng.choice([-0.3, 0.3], x.shape))
    data["action"] = np.where(data.pop("u")[:, 0] < 0, "left", "right")
    own = problem(lambda x: np.where(x > 0, "left", "right"), data=data, estimator={}, **SIDES)
    holds(
        run(own, engine="native").answers["p"].start,
        by_hand(lambda x, _: np.where(x > 0, -0.3, 0.3))[0],
        0.35,
    )
    export(own, tmp_path / "loop.drn")
    assert not load_model(tmp_path / "loop.drn").several_actions


@pytest.mark.parametrize("echo", [0, 0.9])
def test_a_log_serves_another_controller_only_if_it_is_markov(echo):
    rng, x = np.random.default_rng(0), np.zeros((4000, 1))
    u, shocks = at_random(x, rng), rng.normal(0, 0.2, x.shape)
    for t in range(1, len(x)):
        x[t] = 0.5 * x[t - 1] + u[t - 1] + shocks[t] + echo * shocks[t - 1]
    own = problem(
        {"rule": {"push": 0.25}}, 'P=? [ X "high" ]', data={"x": x, "u": u}, regions={"high": "x > 0.1"}
    )
    if echo:
        with pytest.raises(InputError, match="controller: .* not Markov"):
            run(own)
    else:
        holds(run(own, engine="native").answers["p"].start, ndtr(0.15 / 0.2), 0.15)


def test_a_fitted_law_and_a_comparison_serve_recorded_data():
    own = problem({"rule": {"push": 0}}, STAY.replace("P=", "Pmax="), data=recorded(at_random), estimator={})
    answer = run(own, law=fit(own), engine="native").answers["p"]
    holds(answer.theirs.start, by_hand(lambda x, step: 0 * x)[0])
    assert answer.start.lower > answer.theirs.start.upper and abs(answer.difference.state[0]) > 0.3


def halving(x, u, rng):
    return 0.5 * x + rng.normal(0, 0.3, x.shape)


@pytest.mark.parametrize("route", ["auto", "lattice", "start"])
def test_a_start_with_a_law_is_averaged_over(route):
    x = np.random.default_rng(0).uniform(-1, 1, (8000, 1))
    tables = {
        "initial": {"x": {"law": "norm", "loc": 0.2, "scale": 0.2}},
        "regions": {"high": "x >= 0.3"},
        "estimator": {"route": route, "confidence": 0.999},
    } | ({} if route == "auto" else {"data": {"x": x, "x_next": halving(x, None, np.random.default_rng(1))}})
    result = run(problem(None, 'P=? [ X "high" ]', step=halving, **tables), engine="native")
    answer = result.answers["p"]
    holds(answer.start, ndtr(-0.2 / np.hypot(0.1, 0.3)))
    assert answer.start.scope == "on average" and "From a random start" in str(result)
    (lower,), (upper,) = answer.at([0.9])
    assert lower <= ndtr(0.15 / 0.3) <= upper


def test_the_masses_of_a_law_follow_each_kind_of_axis():
    state = {
        "a": {"range": [0, 1], "cells": 2, "edge": "clip"},
        "b": {"range": [0, 1], "cells": 2, "edge": "wrap"},
        "c": {"values": [0, 1, 2]},
    }
    laws = {
        "a": {"law": "norm"},
        "b": {"law": "uniform", "loc": 0.75, "scale": 1.25},
        "c": {"law": "poisson", "mu": 1},
    }
    own = problem(state=state, initial=laws)
    expected = np.einsum("i,j,k", [ndtr(0.5), ndtr(-0.5)], [0.4, 0.6], poisson.pmf([0, 1, 2], 1))
    assert own.starts.masses(own.grid()) == pytest.approx(expected.ravel())


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ({"x": {"law": "nrom"}}, "no distribution.*norm"),
        ({"x": {"law": "norm", "sigma": 1}}, "takes the parameters loc, scale"),
        ({"x": {"law": "norm", "scale": -1}}, "not valid"),
        ({"x": {"law": "norm", "loc": 7}}, "beyond its range"),
        ({"x": {"scale": 1}}, "write a law"),
        ("episodes", "takes recorded runs"),
        ("episode", "episodes"),
    ],
)
def test_a_wrong_start_is_refused(initial, message):
    with pytest.raises(InputError, match=message):
        problem(initial=initial)


def episodes(count, rows):
    """Each stops on leaving, or after `rows()`."""
    rng, found = np.random.default_rng(2), []
    for _ in range(count):
        x, length = [rng.normal(0, 0.2, 1)], rows(rng)
        while len(x) < length and abs(x[-1]) <= 1:
            x.append(0.9 * x[-1] + rng.normal(0, 0.3))
        found.append(np.array(x))
    return found


def counted(runs, formula=STAY, **data):
    keys = {"state": {"x": {"range": [-1, 1]}}, "data": {"x": runs} | data, "properties": {"p": formula}}
    return run(make_problem(keys | {"initial": "episodes"}), engine="native").answers["p"].start


def test_recorded_episodes_are_counted():
    runs = episodes(300, lambda rng: 9)
    start, stayed = counted(runs), sum(abs(each[-1, 0]) <= 1 for each in runs)
    assert (start.lower, start.upper) == pytest.approx(binomtest(stayed, 300).proportion_ci())
    assert start.guarantee.kind == "certified"
    assert np.array_equal(start.counterexamples[0], next(each for each in runs if abs(each[-1, 0]) > 1))
    actions = [np.where(each[:, 0] > 0, "down", "up") for each in runs]
    assert counted(runs, STAY.replace("=?", ">=0.2"), action=actions).verdict == "holds"
    with pytest.raises(InputError, match="several recorded runs"):
        counted(np.random.default_rng(0).normal(0, 0.2, (100, 1)))


def test_episodes_that_were_cut_short_count_both_ways_unless_their_end_says_nothing():
    truth = np.mean([abs(each[-1, 0]) <= 1 for each in episodes(10_000, lambda rng: 9)])
    runs = episodes(2000, lambda rng: rng.integers(2, 14))
    both_ways, at_random = counted(runs), counted(runs, gaps="random")
    assert both_ways.lower < truth - 0.3 and truth + 0.05 < both_ways.upper
    holds(at_random, truth)
    assert (both_ways.guarantee.kind, at_random.guarantee.kind) == ("certified", "approximate")


def test_a_log_shows_its_own_runs_that_broke_a_property():
    rng, x = np.random.default_rng(0), np.zeros((3000, 1))
    for t in range(1, len(x)):
        x[t] = halving(x[t - 1], None, rng)
    tables = {"data": {"x": x}, "regions": {"ok": "x < 0.6"}, "initial": {"x": [-0.2, 0.2]}}
    found = start_of(None, 'P>=0.99 [ G<=5 "ok" ]', **tables).counterexamples
    for states in found:
        (first,) = np.flatnonzero(x[:, 0] == states[1, 0]) - 1
        assert (
            np.array_equal(states, x[first : first + len(states)]) and states[-1] >= 0.6 > states[:-1].max()
        )
    assert len(found) == 5
