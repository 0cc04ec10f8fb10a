from dataclasses import replace

import numpy as np
import pytest
from interval_models import DIRECTIONS, bounded_values, build, by_linear_program, random_model, until

from npe2storm.engines.induced_chain import induced_chain
from npe2storm.engines.native import bellman as step
from npe2storm.engines.native.engine import NativeEngine
from npe2storm.errors import InputError
from npe2storm.pctl.task import Task


def wide_model(rng, n, lengths, ties):
    """Rows of the given lengths. With `ties`, a few different rows repeat, so many values are equal."""

    def row():
        targets = rng.choice(n, rng.choice(lengths), replace=False)
        p = rng.dirichlet(np.full(len(targets), 0.3))
        lower, upper = p * rng.random(len(p)) * (rng.random(len(p)) < 0.5), p * rng.uniform(1, 3, len(p))
        return dict(zip(targets.tolist(), zip(lower, upper.clip(0, 1))))

    few = [row() for _ in range(4)]
    states = [[few[rng.integers(4)] if ties else row() for _ in range(rng.integers(1, 4))] for _ in range(n)]
    return build(states, {"goal": range(3), "safe": range(5, n)})


def test_the_spare_mass_goes_to_the_worst_or_the_best_successor():
    model = build([[{1: (0.4, 0.9), 2: (0.1, 0.6)}], [{1: 1}], [{2: 1}]], {"goal": [1]})
    values = [NativeEngine(model).solve(until(model, 1, 1, (True, up))).low[0] for up in (False, True)]
    assert values == pytest.approx([0.4, 0.9])


@pytest.mark.parametrize("seed", range(6))
def test_values_match_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 6, successors=5)
    for directions in DIRECTIONS:
        task = until(model, seed % 3, 3, directions)
        expected = bounded_values(model, task, by_linear_program)
        assert NativeEngine(model).solve(task).low == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("lengths", [[40], [1, 2, 9, 25], [3, 40]], ids=["dense", "sparse", "mixed"])
def test_each_path_matches_sorting_every_row(lengths, ties, monkeypatch):
    monkeypatch.setattr(step, "_TRANSITIONS_PER_THREAD", 100)
    model = wide_model(np.random.default_rng(1), 40, lengths, ties)
    for directions in DIRECTIONS:
        task = until(model, 2, 7, directions)
        assert NativeEngine(model).solve(task).low == pytest.approx(bounded_values(model, task), abs=1e-13)


def test_a_small_probability_keeps_its_digits_in_a_dense_row():
    rare = dict.fromkeys(range(1, 40), (0, 1)) | {0: (1e-20, 1e-18)}
    model = build([[rare]] * 40, {"goal": [0]})
    values = [NativeEngine(model).solve(until(model, 0, 1, (True, up))).low[1] for up in (False, True)]
    assert values == pytest.approx([1e-20, 1e-18], rel=1e-9, abs=0)


@pytest.mark.parametrize("seed", range(20))
def test_the_induced_chain_has_the_value_of_the_policy(seed):
    model = random_model(np.random.default_rng(seed), 8, actions=3)
    for directions in DIRECTIONS:
        task = until(model, seed % 3, 6, directions)
        solution = NativeEngine(model).solve(task)
        chain = induced_chain(model, solution.policy)
        attained = bounded_values(chain, until(chain, task.first, task.last, directions))
        assert attained[: model.n_states] == pytest.approx(bounded_values(model, task), abs=1e-12)


def test_the_policy_gambles_only_when_time_runs_out():
    model = build([[{1: 1}, {2: 0.5, 3: 0.5}], [{2: 1}], [{2: 1}], [{3: 1}]], {"goal": [2]})
    assert NativeEngine(model).solve(until(model, 0, 3, (True, False))).policy[:, 0].tolist() == [0, 0, 1]


@pytest.mark.parametrize("seed", range(20))
def test_exact_ends_are_where_the_values_are_0_and_1(seed):
    model = random_model(np.random.default_rng(seed), 7)  # eighths, so floats are exact
    for directions in DIRECTIONS:
        task = until(model, seed % 3, 4, directions)
        values = NativeEngine(model).solve(replace(task, exact_ends=True)).low
        assert np.array_equal(values, bounded_values(model, task))


def test_stand_ins_for_zero_bounds_give_zero():
    model = build([[{0: (0.5, 1), 1: (1e-30, 0.5)}], [{1: 1}]], {"goal": [1]})
    for last in (5, None):
        assert NativeEngine(model, zero=1e-30).solve(until(model, 0, last, (True, False))).high[0] == 0
    assert NativeEngine(model).solve(until(model, 0, None, (True, False))).low[0] == 1


def test_a_policy_too_large_to_hold_is_refused():
    model = build([[{0: 1}, {1: 1}]] * 2000)
    everywhere = np.ones(2000, bool)
    with pytest.raises(InputError, match="shorten the horizon"):
        NativeEngine(model).solve(Task(everywhere, ~everywhere, 0, 10**6, True, True))


def test_a_policy_must_name_existing_actions():
    model = build([[{0: 1}, {1: 1}], [{1: 1}]])
    with pytest.raises(InputError, match="position of one of its actions"):
        induced_chain(model, np.array([[0, 1]]))
