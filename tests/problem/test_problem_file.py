import tomllib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_problems import WALK_FILE, walk_problem, write_walk

from npe2storm.errors import InputError
from npe2storm.problem import examples, load_problem, make_problem


def test_region_edges_become_grid_lines():
    space = walk_problem(regions={"goal": [{"x": [0.75, 0.9 + 1e-13]}]}).space()
    assert space.grid.axes[0].lines[-5:].tolist() == [0.7, 0.75, 0.8, 0.9, 1]
    assert np.flatnonzero(space.labels["goal"]).tolist() == [8, 9]


def test_inputs_give_every_combination_as_typed_numbers():
    actions = walk_problem(
        actions={}, inputs={"a": {"values": [3, 1]}, "b": {"range": [-0.3, 0.3], "levels": 7}}
    ).actions
    assert actions.pooled and len(actions) == 14
    assert actions.names[:5] == ("a=3,b=-0.3", "a=3,b=-0.2", "a=3,b=-0.1", "a=3,b=0", "a=3,b=0.1")
    assert actions.inputs[9].tolist() == [1, -0.1]


def test_the_papers_keys_are_filled_in_per_variable():
    problem = walk_problem(
        state={"x": {"range": [0, 1]}, "y": {"range": [2, 3]}},
        estimator={"method": "Paper", "bandwidth": {"x": 0.1, "y": [0.2, 0.3]}, "error": 0.1},
        lipschitz={"next": {"x": [-7, 7]}},
        assumptions={"third_derivative": 0.5},
    )
    assert (problem.estimator.bandwidth.x, problem.estimator.bandwidth.y) == ((0.1, 0.1), (0.2, 0.3))
    assert problem.lipschitz.next == {"x": (-7, 7), "y": (2, 3)}
    assert problem.assumptions.third_derivative == (0.5, 0.5)
    assert problem.cells is None and problem.space((5, 3)).grid.shape == (5, 3)


def test_changed_merges_and_removes_keys():
    problem = walk_problem(estimator={"confidence": 0.9})
    other = problem.changed(estimator={"method": "paper", "confidence": None}, data={"seed": 4})
    assert (other.estimator.method, other.seed, other.samples) == ("paper", 4, 1500)
    assert problem.estimator.method == "adaptive"


def test_every_shipped_example_loads_and_is_described():
    for name, description in examples().items():
        assert load_problem(name).name == name and len(description) > 20


def test_a_file_replaces_tables_of_its_base(tmp_path):
    walk, variant = load_problem(write_walk(tmp_path)), tmp_path / "variant.toml"
    variant.write_text("base = 'problem.toml'\n[Properties]\nnext = 'Pmax=? [ X \"outside\" ]'")
    found = load_problem(variant, "state.x.cells=7")
    assert (
        [*found.properties] == ["next"]
        and found.keys.data == walk.keys.data
        and found.keys.state["x"].cells == 7
    )
    for base, message in (
        ("'variant.toml'", "has a base itself"),
        ("'problm.toml'", "problem.toml"),
        (3, "no other"),
    ):
        (tmp_path / "other.toml").write_text(f"base = {base}")
        with pytest.raises(InputError, match=f"other.toml: base: .*{message}"):
            load_problem(tmp_path / "other.toml")


def test_a_file_saved_on_windows_means_the_same(tmp_path):
    path = write_walk(tmp_path)
    clean = load_problem(path)
    path.write_bytes(b"\xef\xbb\xbf" + WALK_FILE.replace("[state]", "[State]").replace("\n", "\r\n").encode())
    assert load_problem(tmp_path).keys == clean.keys


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cells = 10", "cels = 10", "state.x: unknown key 'cels'; did you mean 'cells'"),
        ("[regions]", "[region]", "did you mean 'regions'"),
        ("range = [0, 1]", "range = [1, 0]", r"state.x.range: the lower end comes first: write \[0, 1\]"),
        ("range = [0, 1]", "range = [0, inf]", "state.x.range: both ends must be finite"),
        ("range = [0, 1]", "range = [0, 1e300]", "state.x.range: .* at most 1e"),
        ("range = [0, 1]", "range = [0, 1,5]", r"state.x.range: expected \[low, high\]"),
        ("cells = 10", "cells = 0", "state.x.cells: should be greater than or equal to 1, not 0"),
        ("cells = 10", "cells = true", "state.x.cells: expected a number"),
        ("[data]", '[estimator]\nroute = "strat"\n[data]', "did you mean 'start'"),
        (
            "cells = 10 }",
            "cells = 9999 }\ny = { range = [0, 1], cells = 9999 }",
            "about 4,472 cells per axis",
        ),
        ("cells = 10", 'cells = 10, column = "X"', "column has no effect without a data file"),
        ("x = [0.8, 1]", "y = [0.8, 1]", "regions.goal: 'y' is not a state variable"),
        ("[0.8, 1]", "[1, 0.8]", r"regions.goal\[0\].x: the lower end comes first"),
        ("goal =", "init =", "regions.init: .* Storm or PRISM reserves"),
        ("goal =", "unknown =", "regions.unknown: .* built in"),
        ('"goal"', '"gaol"', "properties.reach: .*did you mean 'goal'"),
        ("Pmax", "P", "properties.reach: with several actions.*Pmax.*Pmin"),
        ("U<=3", "U<=", "properties.reach: column"),
        ("right = 0.1", "right = [0.1, 0]", "left has 1 inputs but right has 2"),
        ("[actions]", "[inputs]\nu = { values = [1] }\n[actions]", "either .inputs. or .actions."),
        ("walk.py:step", "wolk.py:step", "data.simulator: there is no file"),
        ("samples = 1500", "samples = 1500\nevery = 2", "every has no effect without a file"),
        (
            "samples = 1500",
            'samples = 1500\nlaw = "walk.py:step"',
            'law: has no effect under method "adaptive"',
        ),
        ("[data]", '[estimator]\nkernel = "uniform"\n[data]', 'kernel has no effect under method "adaptive"'),
        ("[data]", '[estimator]\nmethod = "point-mdp"\nconfidence = 0.9\n[data]', "confidence has no effect"),
        ("[data]", '[estimator]\nmethod = "emprical"\n[data]', "did you mean 'empirical'"),
        ("[data]", '[estimator]\nmethod = "point-mdp"\n[data]', "data.law: is missing"),
        ("[data]", "[estimator]\nconfidence = 95\n[data]", "confidence: should be less than 1"),
        ("[data]", "[initial]\nx = 2\n[data]", "initial: x reaches beyond its range"),
        ("left = -0.1", "left = -.1", "line 9.*a digit on both sides"),
        ('"walk.py:step"', "“walk.py:step”", "curly quotation marks"),
        ("left = -0.1", "left = " + "[" * 5000, "nested too deeply"),
    ],
)
def test_a_fault_is_named_with_its_place_and_mend(tmp_path, old, new, message):
    assert old in WALK_FILE
    with pytest.raises(InputError, match="problem.toml.*" + message):
        load_problem(write_walk(tmp_path, WALK_FILE.replace(old, new, 1)))


def test_a_box_may_not_cross_a_wrapped_edge():
    with pytest.raises(InputError, match="two boxes"):
        walk_problem(
            state={"x": {"range": [0, 1], "cells": 4, "edge": "wrap"}}, regions={"goal": [{"x": [0.9, 1.1]}]}
        )


def test_a_misspelt_example_is_suggested():
    with pytest.raises(InputError, match="did you mean 'bistable'"):
        load_problem("bistabel")


WORDS = [
    "x",
    "range",
    "cells",
    "edge",
    "wrap",
    "values",
    "levels",
    "file",
    "simulator",
    "samples",
    "law",
    "lag",
]
WORDS += ["method", "paper", "bandwidth", "next", "column", "time", "action", "cache", "error", "x > 1", ""]
words = st.sampled_from(WORDS)
values = st.recursive(
    words | st.floats() | st.integers(-3, 12) | st.booleans() | st.text(max_size=4) | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
TABLES = ["state", "regions", "actions", "inputs", "data", "initial", "estimator", "lipschitz", "properties"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(TABLES), words, st.none() | words, values)
def test_any_value_of_any_key_is_accepted_or_refused_cleanly(table, key, inner, value):
    keys = tomllib.loads(WALK_FILE) | {"data": {"file": "data.csv"}}
    entries = keys.setdefault(table, {})
    entries[key] = {**entries.get(key, {}), inner: value} if inner and table == "state" else value
    with suppress(InputError):
        space = make_problem(keys).space()
        assert len(space.initial) and (np.diff(space.grid.axes[0].lines) > 0).all()
