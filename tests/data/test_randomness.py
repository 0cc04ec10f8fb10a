import random

import numpy as np
import pytest
from small_problems import WALK_FILE, command, walk_problem, write_walk

from npe2storm.api.sample import sample
from npe2storm.data.budget import Calls
from npe2storm.errors import InputError
from npe2storm.problem import load_problem, load_transitions

PLANE = dict.fromkeys("xy", {"range": [0, 1], "cells": 2})


def draw(step, vectorized=True):
    data = {"simulator": step, "samples": 20, "vectorized": vectorized}
    return load_transitions(walk_problem(state=PLANE, data=data))


def seeded(seed, noise):
    def step(x, u, rng):
        seed(3)
        return x + noise(x)

    return step


SHARED = {
    "one number": lambda x, u, rng: x + rng.normal(),
    "one for each variable": lambda x, u, rng: x + rng.normal(size=2),
    "a gain": lambda x, u, rng: (x - 0.5) * rng.normal(),
    "in one variable": lambda x, u, rng: x + np.c_[rng.normal(size=len(x)), np.full(len(x), rng.normal())],
    "beside its own": lambda x, u, rng: x + rng.normal(size=x.shape) + rng.normal(0, 0.3),
    "under one action": lambda x, u, rng: x + rng.normal(size=x.shape if u[0] < 0 else None),
    "a rare event": lambda x, u, rng: x + rng.normal(0, 0.1, x.shape) + (rng.random() < 0.02),
    "from its own generator": lambda x, u, rng: x + np.random.normal(),
}
RESEEDED = {
    "a new generator": lambda x, u, rng: x + np.random.default_rng(3).normal(size=x.shape),
    "and one number": lambda x, u, rng: x + np.random.default_rng(seed=3).normal(),
    "the old kind": lambda x, u, rng: x + np.random.RandomState(3).normal(size=x.shape),
    "NumPy's": seeded(lambda seed: np.random.seed(seed), lambda x: np.random.normal(size=x.shape)),
    "Python's": seeded(lambda seed: random.seed(seed), lambda x: random.random()),
}
SOUND = {
    "deterministic": lambda x, u, rng: (x @ [[0.3, 0.1], [0.2, 0.7]]).astype(np.float32),
    "noise that is dealt by state": lambda x, u, rng: x + rng.poisson(1 + 30 * x) / 100,
    "a gain": lambda x, u, rng: x * rng.lognormal(size=x.shape),
    "both generators": lambda x, u, rng: x + rng.normal(size=x.shape) + np.random.normal(size=x.shape),
    "a noise-free variable": lambda x, u, rng: x + rng.normal(size=x.shape) * [0, 1],
    "a rare event": lambda x, u, rng: x + (rng.random(x.shape) < 1 / 256),
    "a less rare event": lambda x, u, rng: x + (rng.random(x.shape) < 1 / 32),
    "seeded from rng": lambda x, u, rng: x + np.random.default_rng(rng.integers(2**32)).normal(size=x.shape),
    "its own generator": lambda x, u, rng: x + np.random.default_rng().normal(size=x.shape),
    "one noise for both variables": lambda x, u, rng: x + rng.standard_cauchy(x.shape)[..., :1],
}


@pytest.mark.parametrize("kind", SHARED)
def test_noise_that_the_states_share_is_refused_unless_they_come_one_by_one(kind):
    with pytest.raises(InputError, match="one noise for all .* vectorized = false"):
        draw(SHARED[kind])
    assert kind == "in one variable" or len(draw(SHARED[kind], vectorized=False)) == 40


@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize("kind", RESEEDED)
def test_a_simulator_that_reseeds_itself_is_refused(kind, vectorized):
    with pytest.raises(InputError, match="same noise at every call"):
        draw(RESEEDED[kind], vectorized)


@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize("kind", SOUND)
def test_sound_simulators_run(kind, vectorized):
    assert len(draw(SOUND[kind], vectorized)) == 40


def in_place(change):
    def step(x, u, rng):
        x[0] = change(x, u)
        return x + rng.normal(0, 0.1, x.shape)

    return step


ONE_STATE = {
    "assigns a variable": in_place(lambda x, u: 0.9 * x[0]),
    "adds another": in_place(lambda x, u: x[0] + 0.01 * x[1]),
    "pushes under one action": in_place(lambda x, u: x[0] + max(u[0], 0) ** 0.1),
    "reads a variable": lambda x, u, rng: x + 0.01 * np.sin(x[1]) + rng.normal(size=x.shape),
    "takes a norm": lambda x, u, rng: x / (1 + np.linalg.norm(x)) + rng.normal(size=x.shape),
    "branches": lambda x, u, rng: x + (abs(x[0] - 0.5) < 0.3).all() + rng.normal(size=x.shape),
    "scales its noise": lambda x, u, rng: x + x[-1] * rng.normal(size=x.shape),
    "has its own generator": lambda x, u, rng: x + x[0] + np.random.normal(0, 0.1, x.shape),
}


@pytest.mark.parametrize("kind", ONE_STATE)
def test_a_simulator_for_one_state_is_refused_a_batch(kind):
    with pytest.raises(InputError, match="each row of x by itself.* vectorized = false"):
        draw(ONE_STATE[kind])
    assert len(draw(ONE_STATE[kind], vectorized=False)) == 40


def remembering(update, noise):
    past = [0.0] * 4

    def step(x, u, rng):
        past.append(update(past, x.mean(), rng))
        return x + np.sin(past[-1]) + noise(rng).normal(0, 0.05, x.shape)

    return step


HIDDEN = {
    "heat": lambda past, x, rng: 0.9 * past[-1] + 0.1 * x,
    "coloured noise": lambda past, x, rng: 0.7 * past[-1] + rng.normal(0, 0.3),
    "a clock": lambda past, x, rng: past[-1] + 0.3,
    "a toggle": lambda past, x, rng: 1 - past[-1],
    "an echo": lambda past, x, rng: x - 0.8 * past[-3],
}


@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize("noise", [lambda rng: rng, lambda rng: np.random], ids=["rng", "its own"])
@pytest.mark.parametrize("kind", HIDDEN)
def test_a_hidden_state_is_refused(kind, noise, vectorized):
    np.random.seed(0)
    with pytest.raises(InputError, match="hidden state"):
        draw(remembering(HIDDEN[kind], noise), vectorized)


@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize("kind", SOUND)
def test_only_a_simulator_without_randomness_is_said_to_have_none(kind, vectorized):
    assert ("no randomness" in "".join(draw(SOUND[kind], vectorized).notes)) == (kind == "deterministic")


@pytest.mark.parametrize("kind", ["deterministic", "a gain", "noise that is dealt by state"])
def test_the_examination_counts_within_a_budget(kind):
    sizes = []

    def step(x, u, rng):
        sizes.append(len(x))
        return SOUND[kind](x, u, rng)

    budget = Calls(walk_problem(state=PLANE, data={"simulator": step}).simulator, 1000, 0)
    assert budget.left == 1000 - sum(sizes) > 650


READING = """
import numpy as np
from pathlib import Path
def step(x, u, rng):
    size = float(Path(__file__).with_name("size").read_text())
    return x + {}
"""


def cached(folder, code, vectorized):
    keys = f'samples = {2000 if vectorized else 200}\nvectorized = {str(vectorized).lower()}\ncache = "c.csv"'
    return write_walk(folder, WALK_FILE.replace("samples = 1500", keys), code)


@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize(
    "noise",
    ["rng.normal(0, size, x.shape)", "size", "size * (u > 0)", "np.random.normal(size, size, x.shape)"],
)
def test_a_cache_is_refused_once_a_file_that_the_simulator_reads_has_changed(tmp_path, noise, vectorized):
    path = cached(tmp_path, READING.format(noise), vectorized)
    np.random.seed(0)
    (tmp_path / "size").write_text("0.02")
    first = load_transitions(path)
    assert np.array_equal(load_transitions(path).y, first.y)
    (tmp_path / "size").write_text("0.5")
    before = (tmp_path / "c.csv").read_bytes()
    with pytest.raises(InputError, match="cache .* no longer gives"):
        load_transitions(path)
    assert (tmp_path / "c.csv").read_bytes() == before
    (tmp_path / "size").unlink()
    unchecked = load_transitions(path)
    assert np.array_equal(unchecked.y, first.y) and "unchecked" in unchecked.notes[0]


def test_a_whole_cache_does_not_hide_shared_noise(tmp_path, monkeypatch):
    path = cached(tmp_path, "def step(x, u, rng):\n    return x + rng.normal()", True)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("npe2storm.data.simulator.Simulator.examine", lambda *_: ((), 0))
        load_transitions(path)
    with pytest.raises(InputError, match="one noise for all"):
        load_transitions(path)


def test_samples_can_be_kept_after_a_failure_is_mended(tmp_path, capsys):
    code = (
        "import numpy as np\ndef step(x, u, rng):\n    return np.where(x > 0.99, {}, x + rng.normal(0, {}))"
    )
    with pytest.raises(InputError, match="returned .nan"):
        load_transitions(path := cached(tmp_path, code.format("np.nan", 0.1), False))
    kept = (tmp_path / "c.csv").read_text().partition("\n")[2]
    assert kept.count("\n") > 10

    cached(tmp_path, code.format(1, 0.2), False)
    with pytest.raises(InputError, match="no longer gives"):
        sample(path, keep_cache=True)
    cached(tmp_path, code.format(1, 0.1), False)
    with pytest.raises(InputError, match="--keep-cache"):
        load_transitions(path)
    assert command(capsys, "sample", path, "--keep-cache")[0] == 0
    assert kept in (tmp_path / "c.csv").read_text()
    fresh = load_transitions(load_problem(path).changed(data={"cache": None}))
    assert np.array_equal(load_transitions(path).y, fresh.y)


@pytest.mark.parametrize("header", [",x_next", ""])
def test_points_replace_points_but_never_measurements(tmp_path, header):
    problem, path = walk_problem(data={"samples": 10}), tmp_path / "points.csv"
    for count in (10, 20):
        sample(problem, path, samples=count, points_only=True)
    names, *rows = path.read_text().splitlines()
    path.write_text(measured := "\n".join([names + header, *(row + ",0.5" for row in rows)]))
    with pytest.raises(InputError, match="not overwritten"):
        sample(problem, path, points_only=True)
    assert len(rows) == 40 and path.read_text() == measured
