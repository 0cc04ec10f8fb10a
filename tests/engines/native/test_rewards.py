from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from interval_models import (
    DIRECTIONS,
    build,
    by_linear_program,
    corners,
    keep_only,
    random_model,
    rows_of,
    solved,
)
from scipy.optimize import linprog

from npe2storm import Reward, check
from npe2storm.engines.native.engine import NativeEngine
from npe2storm.engines.native.unbounded import enclose
from npe2storm.pctl.task import RewardTask


def total(model, earned, directions, goal=None):
    goal = np.arange(model.n_states) >= model.n_states - 2 if goal is None else goal
    return RewardTask(np.asarray(earned, float), np.zeros(model.n_states), None, goal, *directions)


def chain_totals(chain, goal):
    """Exactly, from a reward and a distribution per state. Infinite where the goal can be missed."""
    n, steps = len(chain), [() if done else row for (_, row), done in zip(chain, goal)]
    reaching = set(np.flatnonzero(goal))
    for _ in range(n):
        reaching |= {s for s in range(n) if any(t in reaching for t, _ in steps[s])}
    lost = set(range(n)) - reaching
    for _ in range(n):
        lost |= {s for s in range(n) if any(t in lost for t, _ in steps[s])}
    rows = {s: (Fraction(chain[s][0]), steps[s]) for s in range(n) if s not in lost and not goal[s]}
    return [np.inf if s in lost else value for s, value in enumerate(solved(rows, n))]


def enumerated(model, task, policy=None):
    """Over every stationary policy, or the one given, and every choice of corner distributions."""
    earned = iter(task.earned)
    options = [
        [[(reward, corner) for corner in corners(*row)] for row, reward in zip(rows_of(model, state), earned)]
        for state in range(model.n_states)
    ]
    if policy is not None:
        options = [[rows[action]] for rows, action in zip(options, policy)]
    outer, inner = (np.max if aim else np.min for aim in (task.maximise_policy, task.maximise_intervals))
    values = [
        inner([chain_totals(chain, task.goal) for chain in product(*rows)], axis=0)
        for rows in product(*options)
    ]
    return outer(values, axis=0)


def assert_enclosed_and_attained(seed, tiny=0.0, width=1e-9, points=False):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 5, successors=2 if tiny else 3, tiny=tiny, points=points)
    earned = rng.choice([0, 0, 1, 2.5], model.n_rows)  # so that loops that earn nothing abound
    for directions in DIRECTIONS:
        task = total(model, earned, directions, model.labels["goal"] if seed % 3 == 0 else None)
        solution, exact = NativeEngine(model).expect(task), enumerated(model, task)
        assert (solution.low <= exact).all() and (exact <= solution.high).all()
        assert (solution.widths <= width * np.maximum(solution.low, 1)).all()
        assert np.array_equal(solution.high == 0, exact == 0)
        if solution.policy is not None:
            attained = enumerated(model, task, solution.policy[0])
            assert (attained >= solution.low if task.maximise_policy else attained <= solution.high).all()


@pytest.mark.parametrize("tiny", [0, 2.0**-40], ids=["plain", "exits of 1e-12"])
@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("points", [False, True], ids=["intervals", "points"])
def test_the_enclosure_holds_the_total_of_enumeration(seed, tiny, points):
    assert_enclosed_and_attained(seed, tiny, points=points)


@pytest.mark.parametrize("method", ["sweeps", "improve_strategies", "solve_exactly"])
def test_each_method_is_sound_alone(method, monkeypatch):
    keep_only(method, monkeypatch)
    for seed in range(100, 112):
        assert_enclosed_and_attained(seed, width=np.inf if method == "sweeps" else 1e-9)


@pytest.mark.parametrize("maximise", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_larger_totals_match_a_linear_program(seed, maximise):
    """Where both sides agree, each corner is an action, and each action a constraint."""
    rng, n = np.random.default_rng(seed), 60
    model = random_model(rng, n, actions=3, successors=4)
    goal = (rng.random(n) < (0.6 if maximise else 0.2)) | (np.arange(n) >= n - 2)
    task = total(model, rng.choice([0, 0, 1, 7], model.n_rows), (maximise, maximise), goal)
    solution = NativeEngine(model).expect(task)
    finite, sign, constraints, rewards = np.isfinite(solution.low), 1 if maximise else -1, [], []
    for state in np.flatnonzero(finite & ~goal):
        for reward, row in zip(task.earned[model.state_start[state] :], rows_of(model, state)):
            for corner in corners(*row):
                chances = np.bincount([t for t, _ in corner], [float(p) for _, p in corner], n)
                assert not (maximise and chances[~finite].any())
                if not chances[~finite].any():
                    constraints.append(sign * (chances - np.eye(n)[state]))
                    rewards.append(-sign * reward)
    bounds = [(0, None if free else 0) for free in finite & ~goal]
    expected = linprog(np.full(n, sign), constraints, rewards, bounds=bounds).x
    assert (finite & ~goal).sum() > 5 and solution.high[finite] == pytest.approx(expected[finite], abs=1e-7)


@pytest.mark.parametrize("directions", DIRECTIONS)
def test_bounded_rewards_match_a_linear_program_in_each_row(directions):
    rng = np.random.default_rng(0)
    model = random_model(rng, 7, actions=3)
    task = RewardTask(rng.normal(size=model.n_rows), rng.normal(size=7), 3, None, *directions)
    solution, values = NativeEngine(model).expect(task), task.final
    for step in (2, 1, 0):
        rows = (row for state in range(7) for row in rows_of(model, state))
        worth = task.earned + [by_linear_program(lo, up, values[to], directions[1]) for to, lo, up in rows]
        values = (np.maximum if directions[0] else np.minimum).reduceat(worth, model.state_start[:-1])
        assert worth[model.state_start[:-1] + solution.policy[step]] == pytest.approx(values)
    assert solution.low == pytest.approx(values)


def test_a_loop_that_earns_nothing_is_no_way_to_the_goal():
    model = build([[{1: 1}, {2: 1}], [{0: 1}, {2: 1}], [{2: 1}]], {"goal": [2]})
    model = replace(model, rewards={"r": Reward(np.zeros(3), [0, 5, 0, 3, 0])})
    least, most = check(model, ['Rmin=? [ F "goal" ]', 'Rmax=? [ F "goal" ]'], policies=True).results
    assert least.upper == pytest.approx([3, 3, 0]) and least.policy[0, :2].tolist() == [0, 1]
    assert most.lower.tolist() == [np.inf, np.inf, 0] and most.policy[0, :2].tolist() == [0, 0]


def test_a_slow_walk_takes_as_long_as_its_closed_form_says():
    n = 2000
    model = build([[{0: 1}], *([{s - 1: 0.5, s + 1: 0.5}] for s in range(1, n)), [{n: 1}]], {"end": [0, n]})
    (result,) = check(model, 'T=? [ F "end" ]', engine="native").results
    exact = np.arange(n + 1) * np.arange(n, -1, -1)
    assert (
        (result.lower <= exact).all() and (exact <= result.upper).all() and result.error < 1e-9 * exact.max()
    )


def test_at_the_work_limit_a_total_has_no_upper_bound(monkeypatch):
    keep_only("sweeps", monkeypatch)
    monkeypatch.setattr(enclose, "_VISITS", 0)
    states = [[{0: 1}], [{2: 1 - 1e-9, 0: 1e-9}], [{1: 1}], [{1: 0.5, 0: 0.5}]]
    checked = check(build(states, {"end": [0]}), 'T=? [ F "end" ]', engine="native")
    assert checked.results[0].upper.tolist() == [0, np.inf, np.inf, np.inf]
    assert "work limit" in checked.cross_check.remarks[0]
