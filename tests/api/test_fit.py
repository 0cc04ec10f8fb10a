"""A law that is fitted once, and samples that serve another problem."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm
from small_problems import command, holds, walk_problem, write_walk

from npe2storm import InputError, fit, load_law, load_transitions, make_problem, run
from npe2storm.laws.learned import law_file, system_law
from npe2storm.routes.samples import gather

STORED = Path(__file__).parents[1] / "stored"


def same(first, second):
    keys = ("lower", "upper", "estimate", "imdp_lower", "imdp_upper", "policy")
    pairs = zip(first.answers.values(), second.answers.values())
    return all(np.array_equal(getattr(a, key), getattr(b, key)) for a, b in pairs for key in keys)


def forbid_fitting(monkeypatch):
    monkeypatch.setattr(system_law, "fit_law", lambda *_: pytest.fail("the law was fitted again"))


def test_a_saved_law_answers_other_questions_with_no_new_fit(tmp_path, monkeypatch):
    def step(x, u, rng):  # with pieces, a patch, a saturation and a mode that has a guard
        shift = 0.3 * (x[:, 0] > 0.5) + 0.5 * (np.abs(x[:, 0] - 0.2) < 0.004)
        level = (0.5 * x[:, 0] + u + shift + rng.normal(0, 0.05, len(x))).clip(0)
        return np.c_[level, level > 0.3]

    state = {"x": {"range": [0, 1], "cells": 10}, "on": {"values": ["no", "yes"]}}
    problem = walk_problem(state=state, data={"simulator": step, "samples": 4000})
    other = problem.changed(
        state={"x": {"range": [0, 1], "cells": 25}},
        regions={"goal": "x <= 0"},
        properties={"reach": 'Pmin=? [ F<=7 "goal" ]'},
    )
    expected, path = run(other, engine="native"), fit(problem).save(tmp_path / "law.npz")
    forbid_fitting(monkeypatch)
    mute = other.changed(data={"simulator": lambda *_: pytest.fail("it was sampled again")})
    assert same(run(mute, engine="native", law=load_law(path)), expected)


def test_the_commands_fit_once_and_run_and_export_from_the_file(tmp_path, capsys, monkeypatch):
    problem, law = write_walk(tmp_path), tmp_path / "law.npz"
    expected = json.loads(command(capsys, "run", problem, "--json")[1])["properties"]
    assert command(capsys, "fit", problem, "-o", law)[0] == command(capsys, "fit", problem, "-o", law)[0] == 0
    forbid_fitting(monkeypatch)
    assert json.loads(command(capsys, "run", problem, "--law", law, "--json")[1])["properties"] == expected
    assert command(capsys, "export", problem, "--law", law, "-o", tmp_path / "m.drn")[0] == 0


def test_a_law_replaces_no_other_file_and_a_damaged_one_is_named(tmp_path):
    law, samples = fit(walk_problem()), tmp_path / "samples.npz"
    np.savez(samples, x=np.arange(3))
    with pytest.raises(InputError, match="not overwritten"):
        law.save(samples)
    assert np.load(samples)["x"].tolist() == [0, 1, 2]
    path = law.save(tmp_path / "law.npz")
    path.write_bytes(path.read_bytes()[:-2000])
    for damaged in (samples, path):
        with pytest.raises(InputError, match="no saved law, or is damaged"):
            load_law(damaged)


def test_a_law_stored_by_another_release_is_fitted_anew_from_its_samples(monkeypatch):
    path = STORED / "law_1.npz"
    law, problem = load_law(path), walk_problem().changed(data={"samples": 200})
    assert np.array_equal(law.data.y, load_transitions(problem).y)
    assert same(run(problem, engine="native", law=law), run(problem, engine="native"))
    monkeypatch.setattr(law_file, "VERSION", 0)
    with pytest.raises(InputError, match="later release"):
        load_law(path)


def on_range(lo, hi, **tables):
    def step(x, u, rng):
        return np.where(x > 1, x + 2, 0.5 * x + 0.25) + rng.normal(0, 0.1, x.shape)

    keys = {"state": {"x": {"range": [lo, hi], "cells": 10}}, "data": {"simulator": step, "samples": 4000}}
    return make_problem(keys | {"properties": {"p": 'P=? [ X !"outside" ]'}} | tables)


@pytest.mark.parametrize("reuse", ["data", "law"])
@pytest.mark.parametrize("method", ["adaptive", "empirical", "paper", "certified"])
def test_samples_serve_other_ranges_only_where_they_lie(method, reuse):
    given = {reuse: (fit if reuse == "law" else load_transitions)(on_range(0, 1))}
    tables = {"estimator": {"method": method}, "assumptions": {"lipschitz": 13}}
    wider = run(on_range(0, 2, **tables), engine="native", **given).answers["p"]
    assert wider.at(1.7)[0] < 0.01
    narrower = run(on_range(0.3, 0.7, **tables), engine="native", **given)
    assert narrower.data.started_outside == pytest.approx(2400, rel=0.05)
    holds(
        narrower.answers["p"], 0.51, norm.cdf(1.95) - norm.cdf(-2.05), 0.5, slack=0.05 * (method == "paper")
    )


def test_samples_serve_some_of_their_actions_and_no_others():
    law = fit(walk_problem())
    only = run(walk_problem(actions={"right": 0.1}), engine="native", law=law)
    assert len(only.data) == 1500 and only.answers["reach"].at(0.75)[0] > 0.65
    for tables, message in (
        ({"actions": {"rihgt": 0.1}}, "did you mean 'right'"),
        ({"actions": {"right": 0.2}}, "another input"),
        ({"actions": {}, "inputs": {"u": {"values": [0, 1]}}}, "named actions"),
        (
            {"state": {"y": {"range": [0, 1], "cells": 5}}, "regions": {"goal": "y > 0"}},
            "samples are of x",
        ),
    ):
        with pytest.raises(InputError, match=message):
            run(walk_problem(**tables), law=law)


def test_an_input_that_was_never_sampled_is_unknown():
    problem = walk_problem(actions={}, inputs={"u": {"values": [-0.1, 0.1]}})
    result = run(problem.changed(inputs={"u": {"values": [0.1, 0.5]}}), engine="native", law=fit(problem))
    assert result.supported[1:-1].tolist() == [[True, False]] * 8


def logged(state=(), inputs=(), **data):
    """A log that needs every kind of record that a law's file has."""
    rng, rows = np.random.default_rng(0), 600
    table = {name: rng.uniform(0, 1, rows) for name in ("x", "twin", "angle", "valve", "pump", "wind")}
    table |= {"mode": rng.choice(["off", "on"], rows), "t": np.arange(rows)}
    variables = {
        "x": {"range": [0, 1], "cells": 4, "edge": "clip"},
        "angle": {"range": [0, 1], "cells": 2, "edge": "wrap"},
        "mode": {"values": ["off", "on"]},
    }
    return make_problem(
        {
            "state": variables | dict(state),
            "inputs": {"valve": {"values": [0.3, 0.7]} | dict(inputs)},
            "disturbances": {"wind": {"range": [0, 1]}},
            "data": {"table": table, "time": "t", "every": 2} | data,
        }
    )


OTHER_MEANINGS = [
    ({"state": {"mode": {"values": ["on", "off"]}}}, r'values = \["off", "on"\]'),
    ({"state": {"mode": {"values": [0, 1]}}}, "values = "),
    ({"state": {"x": {"range": [0, 1], "edge": "clip", "column": "twin"}}}, 'column = "x"'),
    ({"state": {"x": {"range": [0, 1], "edge": "clip", "lag": 1}}}, "no lag"),
    ({"state": {"x": {"range": [0, 1]}}}, 'edge = "clip"'),
    ({"state": {"angle": {"range": [0, 2], "edge": "wrap"}}}, r"angle on \[0, 1\]"),
    ({"every": 1}, "every = 2"),
    ({"inputs": {"column": "pump"}}, 'the column of valve = "valve"'),
    ({"time_unit": "h"}, "no time_unit"),
    ({"missing": [0.5]}, "no missing"),
]


def test_samples_and_laws_refuse_a_problem_in_which_their_numbers_mean_something_else(tmp_path):
    data, law = load_transitions(logged()), load_law(fit(logged()).save(tmp_path / "law.npz"))
    for given in ({"data": data}, {"law": law}):
        assert len(gather(logged(encoding="utf-8"), None, **given).data) == len(data)
        for changes, message in OTHER_MEANINGS:
            with pytest.raises(InputError, match=message):
                gather(logged(**changes), None, **given)


def test_a_stored_law_of_a_log_opens_whole_and_keeps_its_meaning():
    law, data = load_law(STORED / "law_1_log.npz"), load_transitions(logged())
    assert np.array_equal(np.c_[law.data.y, law.data.u, law.data.w], np.c_[data.y, data.u, data.w])
    assert gather(logged(), None, law=law).law is law and len(law.parts) == 2
    for changes, message in OTHER_MEANINGS[:7]:  # that format has no more
        with pytest.raises(InputError, match=message):
            gather(logged(**changes), None, law=law)


def test_a_law_is_fitted_anew_for_an_edge_that_its_samples_never_met():
    wrapped = walk_problem(state={"x": {"range": [0, 1], "cells": 10, "edge": "wrap"}})
    assert same(run(wrapped, engine="native", law=fit(walk_problem())), run(wrapped, engine="native"))
    with pytest.raises(InputError, match="not listed"):
        run(walk_problem(state={"x": {"values": [0, 1]}}), law=fit(walk_problem()))
