from dataclasses import replace

import linear_systems as system
import numpy as np
import pytest
from interval_models import bound
from linear_systems import PUSHES, dense_bounds, points_in_cells, state_chances
from pytest import approx

from npe2storm import load_policy, run
from npe2storm.api.run import solve
from npe2storm.errors import InputError
from npe2storm.laws.binomial import chernoff_upper, clopper_pearson
from npe2storm.problem import load_transitions
from npe2storm.routes.lattice.methods import abstract
from npe2storm.routes.samples import gather
from npe2storm.solvers.certified import certificate
from npe2storm.solvers.certified.lipschitz_test import least_lipschitz
from npe2storm.solvers.certified.windows import Windows, landing_places, subdivide, window_spans

FINE = 400


def certified(text='Pmax=? [ F<=1 "goal" ]', edges=("leave",), samples=200_000, **keys):
    # Folding adds at most the slopes of two images, which lie a period apart.
    keys.setdefault(
        "assumptions", {"lipschitz": system.lipschitz(len(edges)) * (1 + 0.2 * ("wrap" in edges))}
    )
    problem = system.problem("certified", edges, 10, samples, properties={"p": text}, **keys)
    return problem, *abstract(problem, gather(problem, None))


def solved(problem, space, method):
    formula = problem.properties["p"].formula
    return bound(formula, space.labels, space.maybe, method.bound)


def true_values(problem, task, policy=None):
    """On a much finer grid, whose states inherit the task's sets."""
    coarse, fine = problem.space(), problem.space((FINE,))
    inputs = problem.actions.inputs
    chances = np.array([state_chances(fine, system.mean(fine.grid.centres, u)) for u in inputs])
    owner = np.r_[coarse.grid.cell_of(fine.grid.centres), coarse.n_cells : coarse.n_states]
    stay, goal = task.stay[owner], task.goal[owner]
    values = goal * 1.0
    for time in range(task.first + 300 if task.last is None else task.last)[::-1]:
        means = chances @ values
        if policy is not None:
            best = means[policy[min(time, len(policy) - 1), owner[:FINE]], np.arange(FINE)]
        else:
            best = means.max(0) if task.maximise_policy else means.min(0)
        values = np.where(
            goal & (time >= task.first), 1, stay * np.r_[best, [values[-1]] * (len(owner) - FINE)]
        )
    return values[:FINE].reshape(coarse.n_cells, -1)


@pytest.mark.parametrize("actions", [{}, PUSHES])
@pytest.mark.parametrize(
    ("text", "edge", "far", "slack"),
    [
        ('Pmax=? [ !"outside" U<=4 "goal" ]', "leave", 1, 0.25),
        ('Pmin=? [ !"outside" U<=4 "goal" ]', "leave", 1, 0.25),
        ('Pmax=? [ F<=3 "goal" ]', "leave", 1, 0.25),
        ('Pmax=? [ G<=3 !"outside" ]', "leave", 1, 0.3),
        ('Pmin=? [ X "goal" ]', "leave", 1, 0.1),
        ('Pmax=? [ !"outside" U[2,3] "goal" ]', "leave", 1, 0.25),
        ('Pmax=? [ !"outside" U "goal" ]', "leave", 1, 0.35),
        ('Pmax=? [ !"outside" U<=2 "goal" ]', "leave", np.inf, 0.6),
        ('Pmax=? [ F<=2 "goal" ]', "clip", 1, 0.6),
        ('Pmin=? [ F<=2 "goal" ]', "wrap", 1, 0.2),
    ],
)
def test_bounds_hold_the_truth_and_the_policy_attains_its_own(text, edge, far, slack, actions):
    problem, space, method = certified(text, [edge], actions=actions, regions={"goal": [{"x0": [0.7, far]}]})
    bounds = solved(problem, space, method)
    low, high = (1 - bounds.upper, 1 - bounds.lower) if bounds.complement else (bounds.lower, bounds.upper)
    pessimistic, optimistic = (course.until for course in bounds.courses)
    policy, maximise = bounds.policy, pessimistic.maximise_policy
    least = true_values(problem, pessimistic, policy if maximise else None).min(1)
    most = true_values(problem, optimistic, None if maximise else policy).max(1)
    assert (low[:10] <= least).all() and (most <= high[:10]).all()
    assert np.mean(least - low[:10] + high[:10] - most) < slack
    surely, possibly = (true_values(problem, task)[:, 20] for task in (pessimistic, optimistic))
    centre = surely / (1 - possibly + surely)  # runs that leave are taken to end like the others
    if edge != "clip" and far == 1:
        assert method.estimate(*bounds.courses).value == approx(centre, abs=0.03)


def test_a_nested_operator_with_one_action():
    problem, space, method = certified('P=? [ X P>=0.3 [ X "goal" ] ]', ["wrap"])
    bounds, fine = solved(problem, space, method), problem.space((FINE,))
    chances = state_chances(fine, system.mean(fine.grid.centres, []))
    truth = (chances[:, :FINE] @ (chances @ fine.labels["goal"] >= 0.3)).reshape(10, -1)
    assert (bounds.lower[:10] <= truth.min(1)).all() and (truth.max(1) <= bounds.upper[:10] + 1e-12).all()
    assert bounds.lower[:10].max() > 0.2 and method.settings["operators"] == 2


def test_a_nested_operator_with_several_actions_is_refused():
    with pytest.raises(InputError, match="no nested"):
        certified('Pmax=? [ X P>=0.15 [ X "goal" ] ]', samples=1000, actions=PUSHES)


def test_the_confidence_is_not_spent_twice():
    problem, space, method = certified(samples=1000)
    assert (solved(problem, space, method).lower == solved(problem, space, method).lower).all()
    with pytest.raises(ValueError, match="among 1 operators"):
        solved(problem.changed(properties={"p": 'P=? [ F<=2 "goal" ]'}), space, method)


def test_the_risks_of_the_model_and_of_the_recursion_add_up_to_the_stated_one(monkeypatch):
    spent = []

    def counting(bound, sides):
        def counted(values, trials, risk):
            spent.append(sides * np.broadcast(values, trials).size * risk)
            return bound(values, trials, risk)

        return counted

    monkeypatch.setattr(certificate, "chernoff_upper", counting(chernoff_upper, 1))
    monkeypatch.setattr("npe2storm.solvers.certified.method.clopper_pearson", counting(clopper_pearson, 2))
    properties = {"p": 'P=? [ F<=3 "goal" ]', "q": 'P=? [ G<=2 !"goal" ]'}
    problem = system.problem("certified", properties=properties, assumptions={"lipschitz": 2.2})
    solve(problem, load_transitions(problem))
    assert sum(spent) == approx(0.05)


def test_the_split_is_not_that_of_a_users_own_seed():
    x = np.random.default_rng(0).random((20_000, 1))
    y = system.step(x, [], np.random.default_rng(1))
    data = {"x": x, "x_next": y, "action": np.tile(["a", "b"], 10_000)}
    for windows in certified(data=data)[2].certificate.held_out:
        assert windows.trials[0].min() > 0


@pytest.mark.parametrize("edges", [("leave",), ("clip",), ("leave", "clip"), ("wrap", "leave")])
def test_the_interval_model_holds_the_law_at_every_point(edges):
    _, space, method = certified(edges=edges, samples=50_000, actions=PUSHES)
    lower, upper = dense_bounds(space, method)
    points = points_in_cells(space.grid, 10)
    for action, u in enumerate(PUSHES.values()):
        truth = state_chances(space, system.mean(points.reshape(-1, len(edges)), u))
        truth = truth.reshape(len(points), space.n_cells, -1)
        assert (lower[:, action] <= truth + 1e-12).all() and (truth <= upper[:, action] + 1e-12).all()
    assert np.median(upper - lower) < 0.1


def test_windows_against_a_loop_over_the_samples():
    problem = system.problem("empirical", ["leave"] * 2, 3, 4000)
    data, fine = load_transitions(problem), subdivide(problem.grid(), 4000)
    sizes, landing = window_spans(fine, 4000), landing_places(fine, data.y)
    windows, values = Windows(fine, sizes, data.x, landing), np.random.default_rng(0).random(fine.n_cells + 1)
    index, points = np.unravel_index(fine.cell_of(data.x), fine.shape), points_in_cells(fine, 20)
    for size, spans in enumerate(sizes):
        for cell, place in enumerate(np.ndindex(fine.shape)):
            within = np.all([(a[k] <= i) & (i < b[k]) for (a, b), k, i in zip(spans, place, index)], axis=0)
            distances = np.abs(points[:, cell, None] - data.x[within]).sum(2).mean(1)
            assert windows.trials[size, cell] == within.sum()
            assert windows.distance[size, cell] == approx(distances.max())
            assert windows.means(values)[size, cell] == approx(values[landing[within]].mean())


@pytest.mark.parametrize("d", [1, 2])
def test_the_data_show_much_of_the_true_constant_and_no_more(d):
    problem = system.problem("empirical", ["leave"] * d, samples=200_000)
    data = load_transitions(problem)
    assert 0.25 < least_lipschitz(problem.grid(), data.x, data.y, 1e-4) / system.lipschitz(d) < 1


def test_a_contradicted_or_missing_constant_is_refused():
    with pytest.raises(InputError, match="contradicted by the data"):
        certified(samples=20_000, assumptions={"lipschitz": 0.5})
    with pytest.raises(InputError, match="lipschitz: is missing"):
        certified(samples=1000, assumptions={})


def test_only_independent_samples_and_a_given_constant_are_certified():
    rng, path = np.random.default_rng(0), [np.full((1, 1), 0.5)]
    for _ in range(1000):
        path.append(system.step(path[-1], [], rng) % 1)
    order, path = rng.permutation(1000), np.vstack(path)
    shuffled = {"x": path[:-1][order], "x_next": path[1:][order]}
    independent = {"x": path[:-1] ** 2, "x_next": system.step(path[:-1] ** 2, [], rng)}
    assert certified(data=independent)[2].guarantee.kind == "certified"
    assert certified(data=shuffled)[2].guarantee.kind == "asymptotic"
    constants = {"density": 1.4, "third_derivative": 25}
    assert certified(samples=5000, assumptions=constants)[2].guarantee.kind == "asymptotic"


def test_the_certificate_answers_where_the_model_is_too_large(monkeypatch, tmp_path):
    problem, space, method = certified('Pmax=? [ !"outside" U<=2 "goal" ]', samples=50_000, actions=PUSHES)
    truth = true_values(problem, solved(problem, space, method).courses[0].until)
    layout = type(method).layout
    monkeypatch.setattr(type(method), "layout", lambda *given: replace(layout(*given), most=10))
    result = run(problem, tmp_path)
    answer = result.answers["p"]
    assert (
        result.model is None
        and answer.imdp_lower is None
        and "too large to build" in " ".join(str(result).split())
    )
    assert (answer.lower <= truth.min(1)).all() and (truth.max(1) <= answer.upper).all()
    assert np.mean(answer.upper - answer.lower) < 0.3 and answer.guarantee.kind == "certified"
    assert load_policy(tmp_path).action([0.3]) == "push"
