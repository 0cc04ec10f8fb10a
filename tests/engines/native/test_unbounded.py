import networkx as nx
import numpy as np
import pytest
from interval_models import (
    DIRECTIONS,
    bounded_values,
    build,
    keep_only,
    random_model,
    unbounded_values,
    until,
)

from npe2storm import check, to_networkx
from npe2storm.bench import speed_models
from npe2storm.engines.native.engine import NativeEngine
from npe2storm.engines.native.graph import Graph
from npe2storm.engines.native.unbounded import enclose, linear
from npe2storm.engines.native.unbounded import enclose as unbounded
from npe2storm.engines.native.unbounded.components import stages
from npe2storm.engines.native.unbounded.equations import Equations
from npe2storm.pctl.task import Task

METHODS = ["sweeps", "improve_strategies", "solve_exactly"]


def assert_enclosed_and_attained(model, width):
    for directions in DIRECTIONS:
        task = until(model, 0, None, directions)
        solution, exact = NativeEngine(model).solve(task), unbounded_values(model, task)
        assert (solution.low <= exact).all() and (exact <= solution.high).all()
        assert np.max(solution.high - solution.low) <= width
        if solution.policy is not None:
            attained = unbounded_values(model, task, solution.policy[0])
            assert (attained >= solution.low if task.maximise_policy else attained <= solution.high).all()


def walk(n, down, up):
    """A gambler's ruin between 0 and the goal n."""
    inner = [[{s - 1: down, s + 1: up}] for s in range(1, n)]
    return build([[{0: 1}], *inner, [{n: 1}]], {"goal": [n]})


@pytest.mark.parametrize("tiny", [0, 2.0**-40], ids=["plain", "exits of 1e-12"])
@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("points", [False, True], ids=["intervals", "points"])
def test_the_enclosure_holds_the_value_of_enumeration(seed, tiny, points):
    model = random_model(
        np.random.default_rng(seed), 5, successors=2 if tiny else 3, tiny=tiny, points=points
    )
    assert_enclosed_and_attained(model, 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_sound_alone(method, monkeypatch):
    keep_only(method, monkeypatch)
    for seed in range(100, 110):
        width = 1 if method == "sweeps" else 1e-9  # they cannot prove a tie on a cycle that can be closed
        assert_enclosed_and_attained(random_model(np.random.default_rng(seed), 5), width)


@pytest.mark.parametrize("seed", range(5))
def test_larger_models_match_a_long_horizon(seed):
    model = random_model(np.random.default_rng(seed), 150, actions=3, successors=4)
    engine = NativeEngine(model)
    for directions in DIRECTIONS:
        solution = engine.solve(until(model, 0, None, directions))
        far = engine.solve(until(model, 0, 20_000, directions)).low
        assert solution.low == pytest.approx(far, abs=1e-9) and solution.high == pytest.approx(far, abs=1e-9)


@pytest.mark.parametrize("affordable", [0, 1e12], ids=["iteration alone", "then factorisation"])
def test_the_linear_solvers_for_large_models_reach_the_same_values(affordable, monkeypatch):
    keep_only("improve_strategies", monkeypatch)
    monkeypatch.setattr(linear, "_CHEAP", 0)
    monkeypatch.setattr(linear, "_AFFORDABLE", affordable)
    (result,) = check(walk(400, 0.5, 0.5), 'P=? [ F "goal" ]', engine="native").results
    assert result.error < 1e-9 and result.lower == pytest.approx(np.arange(401) / 400)


@pytest.mark.parametrize("leak", [0.1, 1e-9], ids=["by sweeps", "in batches"])
def test_many_small_cycles_in_a_row_keep_their_digits(leak):
    """Each cycle passes on half of the chance, so that the first state's is 2 to the power of -300."""
    cycles = [
        [row] for s in range(0, 600, 2) for row in ({s + 1: 1}, {s: 1 - 2 * leak, s + 2: leak, 601: leak})
    ]
    (result,) = check(
        build([*cycles, [{600: 1}], [{601: 1}]], {"goal": [600]}), 'P=? [ F "goal" ]', engine="native"
    ).results
    exact = 0.5 ** np.arange(300, 0, -1)
    assert (result.lower[:600:2] <= exact).all() and (exact <= result.upper[:600:2]).all()
    assert result.upper[:600:2] == pytest.approx(result.lower[:600:2], rel=1e-8, abs=0)


def test_sweeps_leap_where_a_component_mixes_fast_and_leaks_slowly(monkeypatch):
    keep_only("sweeps", monkeypatch)
    monkeypatch.setattr(unbounded, "_SMALL_MODEL", 0)
    row = dict.fromkeys(range(20), 0.049995) | {20: 0.000025, 21: 0.000075}
    model = build([[row]] * 20 + [[{20: 1}], [{21: 1}]], {"goal": [20]})
    solution = NativeEngine(model).solve(until(model, 0, None, (True, True)))
    assert (solution.low[:20] <= 0.25).all() and (solution.high[:20] >= 0.25).all()
    assert solution.widths.max() < 1e-7 and solution.iterations < 3000  # plain sweeps would take 100,000


def test_the_stages_are_the_components_with_successors_first():
    rng = np.random.default_rng(0)
    model = build([[{t: 1} for t in (s + rng.integers(-2, 9, 2)).clip(0, 199).tolist()] for s in range(200)])
    arrays = model.state_start, model.row_start, model.target, model.lower, model.upper, np.zeros(0)
    order, starts, cyclic = stages(Equations(*arrays, False, True, True), np.ones(200, bool))
    graph, found = to_networkx(model), [set(states) for states in np.split(order, starts[1:-1])]
    cycles = [states for states, is_cyclic in zip(found, cyclic) if is_cyclic]
    expected = [states for states in nx.strongly_connected_components(graph) if len(states) > 1]
    assert len(cycles) > 3 and sorted(cycles, key=min) == sorted(expected, key=min)
    position = np.argsort(order)
    assert all(position[t] <= position[s] or any({s, t} <= c for c in cycles) for s, t in graph.edges())


def test_a_window_without_an_end():
    model = random_model(np.random.default_rng(3), 5)
    for directions in DIRECTIONS:
        rest = unbounded_values(model, until(model, 0, None, directions)).astype(float)
        expected = bounded_values(model, until(model, 2, 2, directions), values=rest)
        assert NativeEngine(model).solve(until(model, 2, None, directions)).low == pytest.approx(expected)


def test_exits_of_1e_12_decide_the_value():
    exits = {0: (0.9, 1), 1: (1e-12, 2e-12), 2: (2e-12, 4e-12)}
    model = build([[exits], [{1: 1}], [{2: 1}]], {"goal": [1]})
    (result,) = check(model, 'P=? [ F "goal" ]', engine="native").results
    assert (result.lower[0], result.upper[0]) == pytest.approx((1 / 5, 1 / 2), abs=1e-9)


def test_a_long_walk_matches_its_closed_form():
    n, ratio = 3000, 0.5001 / 0.4999
    model = walk(n, (0.4999, 0.5001), (0.4999, 0.5001))
    (result,) = check(model, 'P=? [ F "goal" ]', engine="native").results
    for values, r in ((result.lower, ratio), (result.upper, 1 / ratio)):
        assert values == pytest.approx((1 - r ** np.arange(n + 1)) / (1 - r**n), abs=1e-8)


def test_a_tie_does_not_pick_the_loop():
    model = build([[{0: 1}, {1: 1}], [{0: 1}, {2: 0.5, 3: 0.5}], [{2: 1}], [{3: 1}]], {"goal": [2]})
    assert NativeEngine(model).solve(until(model, 0, None, (True, False))).policy[0, :2].tolist() == [1, 1]


def test_at_the_work_limit_the_bounds_hold_and_say_so(monkeypatch):
    keep_only("sweeps", monkeypatch)
    monkeypatch.setattr(unbounded, "_VISITS", 0)
    checked = check(walk(100, 0.5, 0.5), 'P=? [ F "goal" ]', engine="native")
    (result,), exact = checked.results, np.arange(101) / 100
    assert (result.lower <= exact).all() and (exact <= result.upper).all() and result.error > 0.5
    assert "reached its work limit" in checked.cross_check.remarks[0]


def test_with_point_values_the_hopeless_states_are_those_without_a_path():
    rng = np.random.default_rng(0)
    model = build([[{t: 1} for t in rng.choice(60, 2).tolist()] for _ in range(60)], {"goal": [0]})
    never = Graph(model).certainty(np.ones(60, bool), model.labels["goal"], True, False).never
    assert set(np.flatnonzero(~never)) == nx.ancestors(to_networkx(model), 0) | {0}


def test_ctrl_c_stops_the_sweeps(monkeypatch):
    stopped = []

    def interrupt(future):
        stopped.append(future)
        raise KeyboardInterrupt

    monkeypatch.setattr(enclose, "awaited", interrupt)
    monkeypatch.setattr(enclose, "_VISITS", 10**15)
    model = speed_models.walk(20_000)  # which would take a billion sweeps
    with pytest.raises(KeyboardInterrupt):
        NativeEngine(model).solve(Task(np.ones(20_000, bool), model.labels["goal"], 0, None, True, False))
    solved, sweeps = stopped[0].result()
    assert not solved and sweeps < 10**6
