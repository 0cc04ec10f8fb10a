import numpy as np
import pytest
from scipy.stats import kstest
from small_problems import WALK_CODE, WALK_FILE, walk, walk_problem, write_walk

from npe2storm.api.sample import sample
from npe2storm.data.simulator import REPLAYED
from npe2storm.errors import InputError
from npe2storm.problem import load_problem, load_transitions
from npe2storm.runtime.executors import open_executor

# One state a call. Each call leaves a mark, and the file "fuse" limits their number.
COUNTING = """
from pathlib import Path
from noise import SCALE
HERE = Path(__file__).parent
def step(x, u, rng):
    assert x.shape == (1,)
    with open(HERE / "calls", "a") as marks:
        if (HERE / "fuse").exists() and marks.tell() >= 36:
            raise KeyboardInterrupt
        marks.write(".")
    return x + u + rng.normal(0, SCALE)
"""
PROBE = 5  # calls, that examine a sound simulator
CACHED = WALK_FILE.replace("samples = 1500", 'samples = 30\nvectorized = false\ncache = "cache.csv"')


def same(a, b):
    return all(np.array_equal(getattr(a, field), getattr(b, field)) for field in ("x", "y", "action"))


@pytest.fixture
def cached(tmp_path):
    (tmp_path / "noise.py").write_text("SCALE = 0.1")
    return load_problem(write_walk(tmp_path, CACHED, COUNTING))


def calls(problem):
    return (problem.folder / "calls").stat().st_size


def test_samples_are_uniform_independent_and_follow_their_action():
    data = load_transitions(walk_problem())
    noise = (data.y - data.x - data.actions.inputs[data.action]).ravel()
    assert np.bincount(data.action).tolist() == [1500, 1500] and len(set(noise)) == 3000
    assert kstest(data.x.ravel(), "uniform").pvalue > 0.01 and kstest(noise / 0.1, "norm").pvalue > 0.01


def test_seeds_and_their_repeats_all_differ():
    simulator = walk_problem().simulator
    assert len({simulator.draw(10, seed).x[0, 0] for seed in (0, 1, (0, 0), (0, 1), (1, 0))}) == 5


def test_inputs_share_one_pool_and_edges_apply():
    state = {"x": {"range": [0, 1], "cells": 2, "edge": "clip"}}
    data = load_transitions(
        walk_problem(state=state, actions={}, inputs={"u": {"range": [-1, 1], "levels": 7}})
    )
    assert np.bincount(data.action).tolist() == [215, 215, 214, 214, 214, 214, 214]
    assert np.array_equal(data.u, data.actions.inputs[data.action]) and (data.y.min(), data.y.max()) == (0, 1)


def test_a_simulator_that_works_in_place_keeps_its_starts():
    data = load_transitions(walk_problem(data={"simulator": lambda x, u, rng: x.__iadd__(5), "samples": 10}))
    assert np.allclose(data.y - data.x, 5)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def step(x, u, rng):\n    return 1 / 0", "walk.py:step raised ZeroDivisionError at line 2"),
        ("def step(x, u, rng):\n    raise SystemExit(0)", "raised SystemExit"),
        ("def step(x, u, rng):\n    return x.T", r"returned shape \(1, 1000\).*vectorized = false"),
        ("def step(x, u, rng):\n    x += 1", "returned NoneType"),
        ("def step(x, u, rng):\n    return x * float('nan')", r"returned \[nan\] from x = .* 'left'"),
        ("def step(x, u, rng):\n    return x * 1e300", "must return numbers up to 1e"),
        ("def stop(x, u, rng): ...", "defines no 'step'; did you mean 'stop'"),
        ("def step(", "walk.py raised SyntaxError"),
    ],
)
def test_a_faulty_simulator_is_named(tmp_path, code, message):
    with pytest.raises(InputError, match=message):
        load_transitions(load_problem(write_walk(tmp_path, code=code)))


def test_the_numbers_do_not_depend_on_the_workers(tmp_path):
    problem = load_problem(write_walk(tmp_path))
    with open_executor(2) as executor:
        assert same(load_transitions(problem, executor), load_transitions(problem))
        with pytest.raises(InputError, match="top level of a module"):
            load_transitions(walk_problem(data={"simulator": lambda *a: walk(*a), "samples": 10}), executor)


def test_the_cache_resumes_after_an_interruption_and_a_torn_write(cached):
    (cached.folder / "fuse").touch()
    with pytest.raises(KeyboardInterrupt):
        load_transitions(cached)
    (cached.folder / "fuse").unlink()
    cached.cache.write_bytes(cached.cache.read_bytes()[:-70])  # cuts into the third block of ten
    resumed = load_transitions(cached)
    assert calls(cached) == 36 + REPLAYED + PROBE + 40
    assert same(load_transitions(cached), resumed) and calls(cached) == 76 + PROBE + 3 * REPLAYED
    assert same(load_transitions(cached.changed(data={"cache": None})), resumed)


def test_the_cache_grows_shrinks_and_is_a_data_file(cached):
    first = load_transitions(cached)
    assert same(load_transitions(walk_problem(data={"file": cached.cache})), first)
    more = load_transitions(cached.changed(data={"samples": 40}))
    assert same(load_transitions(cached), first) and calls(cached) == 80 + 2 * PROBE + 4 * REPLAYED
    assert same(load_transitions(cached.changed(data={"samples": 40, "cache": None})), more)


@pytest.mark.parametrize("change", ["seed", "state ranges", "actions", "simulator", "simulator's import"])
def test_the_cache_refuses_another_origin_and_stays_whole(cached, change):
    load_transitions(cached)
    before = cached.cache.read_bytes()
    edited = {"simulator": "walk.py", "simulator's import": "noise.py"}
    if change in edited:
        with (cached.folder / edited[change]).open("a") as file:
            file.write("\nSCALE = 0.2")
    tables = {
        "seed": {"data": {"seed": 1}},
        "state ranges": {"state": {"x": {"range": [0, 2], "cells": 10}}},
        "actions": {"actions": {"left": -0.2}},
    }
    with pytest.raises(InputError, match="a change to the " + change.partition("'")[0]):
        load_transitions(cached.changed(**tables.get(change, {})))
    assert cached.cache.read_bytes() == before


def test_a_foreign_file_is_not_used_as_the_cache(cached):
    cached.cache.write_text("x,x_next\n1,2\n")
    with pytest.raises(InputError, match="is not a sample cache"):
        load_transitions(cached)
    assert cached.cache.read_text() == "x,x_next\n1,2\n"


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".npz"])
@pytest.mark.parametrize(
    "tables", [{"actions": {"=a": -0.1, "b": 0.1}}, {"actions": {}, "inputs": {"u": {"values": [0, 0.1]}}}]
)
def test_written_samples_read_back_exactly(tmp_path, suffix, tables):
    sample(walk_problem(**tables), tmp_path / f"s{suffix}")
    again = walk_problem(**tables, data={"file": tmp_path / f"s{suffix}"})
    assert same(load_transitions(again), load_transitions(walk_problem(**tables)))


def test_points_only_needs_no_simulator():
    points = sample(walk_problem(data={"samples": 1500}), points_only=True)
    assert points.equals(sample(walk_problem()).drop("x_next")) and points.columns == ["x", "action", "u1"]


def test_samples_never_replace_the_problems_data(tmp_path):
    (path := tmp_path / "data.csv").write_text(WALK_CODE)
    with pytest.raises(InputError, match="one of the problem's own files"):
        sample(walk_problem(data={"file": path}), path, samples=10, points_only=True)


def test_transitions_load_from_a_path(tmp_path):
    path = write_walk(tmp_path)
    assert np.array_equal(load_transitions(path).y, load_transitions(load_problem(path)).y)
