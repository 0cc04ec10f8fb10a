"""The staged model: what users see of it, and the allowances that its own coarseness needs."""

from functools import partial
from itertools import product
from unittest import mock

import numpy as np
import pytest
from scipy.stats import norm
from small_problems import tuned

from npe2storm import InputError, check, fit, load_policy, make_problem, run
from npe2storm.abstraction.learned.driven import driven_spread
from npe2storm.abstraction.staged import sharing
from npe2storm.abstraction.staged.motion import Image
from npe2storm.abstraction.staged.planning import Planner
from npe2storm.abstraction.staged.sharing import Alike
from npe2storm.abstraction.step import Step

QUERIES = {
    "reach": 'Pmax=? [ !"outside" U<=4 "goal" ]',
    "next": 'Pmax=? [ X ("goal" & !"outside") ]',
    "window": 'Pmax=? [ !"outside" U[2,3] "goal" ]',
    "ever": 'Pmax=? [ !"outside" U "goal" ]',
}


def glide(x, u, rng):
    return 0.8 * x + [u[0], 0] + rng.normal(0, 0.25, x.shape)


def gliding(**tables):
    keys = {
        "state": {name: {"range": [-1, 1], "cells": 6} for name in "ab"},
        "regions": {"goal": [{"a": [1 / 3, 1], "b": [0, 1]}]},
        "inputs": {"push": {"values": [-0.2, 0.2]}},
        "data": {"simulator": glide, "samples": 4000},
        "properties": QUERIES,
        "initial": {"a": 0.1, "b": -0.2},
        "estimator": {"route": "lattice"},
        "model": {"transitions": 30_000},
    }
    return make_problem(keys | tables)


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staged")
    return run(gliding(), folder), folder


@pytest.mark.parametrize("name", QUERIES)
def test_check_takes_a_property_as_it_is_written_for_the_system(staged, name):
    (result, folder), query = staged, QUERIES[name].replace("Pmax", "Pmaxmin")
    answer, found = result.answers[name], check(folder / "model.umb", query, engine="native").results[0]
    assert "within_step_of_4" in result.model.labels and result.cross_check.agree is not False
    assert found.lower[:36] == pytest.approx(answer.lower.ravel(), abs=2e-6)
    assert found.lower[result.model.initial] == pytest.approx(answer.start.lower, abs=2e-6)


def test_a_query_for_a_flat_model_fails_in_storm(staged):
    stormpy = pytest.importorskip("stormpy")
    model = stormpy.build_model_from_drn[stormpy.Interval](str(staged[1] / "model.drn"))
    (query,) = stormpy.parse_properties('Pmax=? [ F<=4 "goal" ]')
    with pytest.raises(Exception, match="goal"):
        stormpy.model_checking(
            model, query, uncertainty_resolution_mode=stormpy.UncertaintyResolutionMode.MINIMIZE
        )


def test_a_flat_model_keeps_its_names_and_is_wider(staged):
    flat = run(gliding(model={"transitions": 30_000, "flat": True}), engine="native")
    ours, theirs = flat.answers["reach"], staged[0].answers["reach"]
    assert {"goal", "outside", "unknown", "start"} <= flat.model.labels.keys()
    assert (ours.lower <= theirs.estimate).all() and (theirs.estimate <= ours.upper).all()
    assert np.mean(ours.upper - ours.lower) > np.mean(theirs.upper - theirs.lower)
    with pytest.raises(InputError, match="staged_goal"):
        check(flat.model, 'Pmax=? [ X "staged_goal" ]')


def test_the_stored_policy_is_the_results_and_attains_its_bound(staged):
    (result, folder), rng = staged, np.random.default_rng(0)
    stored, kept = load_policy(folder, "reach"), load_policy(result, "reach")
    x, won, going = np.tile([0.1, -0.2], (20_000, 1)), False, True
    for step in range(4):
        assert np.array_equal(action := stored.indices(x, step), kept.indices(x, step))
        x = 0.8 * x + np.outer(np.array([-0.2, 0.2])[action], [1, 0]) + rng.normal(0, 0.25, x.shape)
        going &= (np.abs(x) <= 1).all(1)
        won |= going & (x[:, 0] >= 1 / 3) & (x[:, 1] >= 0)
    start = result.answers["reach"].start
    assert start.lower < won.mean() < start.upper < start.lower + 0.25


def test_landing_states_and_aims_need_their_allowances_for_a_bounded_noise(monkeypatch):
    def step(x, u, rng):
        return 0.5 * x + rng.uniform(-0.1, 0.1, x.shape)

    rng, x, far = np.random.default_rng(0), np.zeros(100_000), False
    for _ in range(200):
        x = step(x, (), rng)
        far |= x >= 0.17
    keys = {
        "state": {name: {"range": [-0.3, 0.3], "cells": 15} for name in "pq"},
        "regions": {"far": "p >= 0.17"},
        "data": {"simulator": step, "samples": 50_000},
        "properties": {"p": 'P=? [ F<=200 "far" ]'},
    }
    law = fit(problem := make_problem(keys))

    def lower_bounds():
        changed = (problem.changed(model={"transitions": budget}) for budget in range(1500, 8000, 500))
        return np.array(
            [run(each, law=law, engine="native").answers["p"].at([[0, 0]])[0] for each in changed]
        )

    assert (lower_bounds() < far.mean()).all()
    with tuned(abrupt_width=np.inf):
        assert (lower_bounds() > far.mean()).any()
    monkeypatch.setattr("npe2storm.abstraction.staged.stages.EDGE", np.inf)
    with tuned(point_error=0):
        assert (lower_bounds() > far.mean()).any()


def test_a_run_is_not_spread_over_a_landing_state_that_is_wider_than_the_noise():
    """It rests near its start, so a wide landing state must not carry it to the edge."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (20_000, 1))
    keys = {
        "state": {"x": {"range": [0, 1], "cells": 50}},
        "data": {"x": x, "x_next": x + rng.normal(0, 0.01, x.shape)},
        "properties": {"p": 'P=? [ F<=20 "outside" ]'},
        "model": {"transitions": 150},
    }
    problem, starts = make_problem(keys), np.linspace(0.01, 0.99, 50)
    truth = 2 * norm.sf((np.minimum(starts, 1 - starts) + 0.5826 * 0.01) / (0.01 * 20**0.5))

    def miss():
        lower, upper = run(problem, engine="native").answers["p"].at(starts)
        return np.maximum(lower - truth, truth - upper).max()

    assert miss() < 1e-3
    with tuned(whole_width=1e3, doubt=0, second_order=0):
        assert miss() > 2e-3


def test_steps_whose_outcome_was_lost_count_both_ways():
    rng, x = np.random.default_rng(0), np.zeros(20_000)
    for t in range(1, len(x)):
        x[t] = 0.5 * x[t - 1] + rng.normal(0, 0.3)
    keys = {
        "state": {"x": {"range": [-2, 2], "cells": 20}},
        "regions": {"high": "x >= 0.6"},
        "data": {"x": np.where(x > 0.6, np.nan, x), "gaps": "unknown"},
        "properties": {"p": 'P=? [ X "high" ]'},
    }
    (lower,), (upper,) = run(make_problem(keys), engine="native").answers["p"].at([0.3])
    assert lower < norm.sf(0.6, 0.15, 0.3) < upper < 0.25


SQUARE = {name: {"range": [-1, 1], "cells": 10} for name in "ab"}


def staying(step, steps, **tables):
    keys = {
        "state": SQUARE,
        "data": {"simulator": step, "samples": 100_000},
        "estimator": {"route": "lattice"},
    }
    return make_problem(keys | {"properties": {"p": f'P=? [ G<={steps} !"outside" ]'}} | tables)


def stays(step, start, steps):
    x, rng, safe = np.tile(np.array(start, float), (100_000, 1)), np.random.default_rng(0), True
    for _ in range(steps):
        safe &= (np.abs(x := step(x, (), rng)) <= 1).all(1)
    return safe.mean()


def test_a_cell_whose_image_is_slanted_is_taken_in_pieces():
    def step(x, u, rng):
        return x @ [[0.7, -0.6], [0.6, 0.7]] + rng.normal(0, 0.15, x.shape)

    law = fit(problem := staying(step, 3))
    pieces = run(problem, law=law)
    with mock.patch.object(Planner, "_splits", lambda *_: False):
        whole = run(problem, law=law, engine="native").answers["p"]
    answer = pieces.answers["p"]
    assert np.mean(answer.upper - answer.lower) < 0.93 * np.mean(whole.upper - whole.lower)
    assert (
        answer.estimate == pytest.approx(whole.estimate, abs=0.002) and pieces.cross_check.agree is not False
    )
    truths = [stays(step, corner, 3) for corner in product((0.601, 0.799), (0.401, 0.599))]
    assert answer.lower[8, 7] < min(truths) and max(truths) < answer.upper[8, 7]


def coasting(x, u, rng, fastest=np.inf):
    place, speed = x.T
    speed_next = 0.8 * speed - 0.2 * place + rng.normal(0, 0.12, len(x))
    return np.c_[place + 0.15 * speed, speed_next.clip(-fastest, fastest)]


@pytest.mark.parametrize(("start", "steps"), [((0.85, 0.3), 12), ((0.85, 0.5), 2), ((0.9, 0.665), 2)])
def test_a_place_is_spread_by_the_noise_of_its_speed(start, steps):
    problem = staying(coasting, steps, initial=dict(zip("ab", start)), model={"transitions": 200_000})
    law, truth = fit(problem), stays(coasting, start, steps)
    claim = run(problem, law=law, engine="native").answers["p"].start
    assert claim.lower - 0.003 <= truth <= claim.upper + 0.003
    with mock.patch("npe2storm.abstraction.learned.driven.DRIVEN", np.inf):
        by_boxes = run(problem, law=law, engine="native").answers["p"].start
    # Boxes lose at every step, so only a long run gains.
    assert claim.upper - claim.lower < (0.9 if steps > 10 else 1.25) * (by_boxes.upper - by_boxes.lower)


def test_a_first_step_that_surely_leaves_is_not_spread_back_inside():
    problem = staying(coasting, 1, initial={"a": 0.9, "b": 0.667})
    assert run(problem, engine="native").answers["p"].start.lower < 1e-9


def test_only_what_noise_surely_spreads_counts_as_driven():
    grain, drives = np.array([1e-6, 1e-6, 0.1]), np.ones(3, bool)
    apart, alike = (np.array([[[1, 0, 0.2], [0.2, 1, second], [0, 0, 0.75]]]) for second in (0, 0.2))
    assert driven_spread(apart, grain, drives) == pytest.approx([0.02 / 1.25, 0, 0], rel=1e-3)
    assert not driven_spread(alike, grain, drives).any()  # their difference has no noise
    assert not driven_spread(np.r_[apart, apart * np.eye(3)], grain, drives).any()  # nor has a dead zone

    def landing_states(fastest):
        problem = staying(partial(coasting, fastest=fastest), 5, model={"transitions": 50_000})
        return run(problem, engine="native").model_states.roughness[0]

    assert landing_states(np.inf).min() < 0.6 and landing_states(0.5).min() == 1  # a speed at its limit


@pytest.mark.parametrize("is_known", [False, True])
def test_steps_that_are_alike_on_an_axis_share_its_move(is_known):
    """Neither the input nor `a` moves `b`. Shared rows must hold all that each step's own would."""
    noise = {name: {"law": "norm", "scale": 0.25} for name in "vw"}
    known = {"dynamics": {"a": "0.8 * a + push + v", "b": "0.8 * b + w"}, "noise": noise, "data": None}
    data = {"simulator": glide, "samples": 200_000}
    problem = gliding(properties={"p": QUERIES["reach"]}, model={"transitions": 300_000}, data=data)
    problem = problem.changed(**known) if is_known else problem
    problem = problem.changed(state={name: {"range": [-1, 1], "cells": 30} for name in "ab"})
    planned, built = Planner._final, []

    def both_ways(planner, *how):
        with mock.patch("npe2storm.abstraction.staged.sharing.FEWEST_STEPS", np.inf):
            built.append(planned(planner, *how))
        built.append(planned(planner, *how))
        return built[-1]

    with mock.patch.object(Planner, "_final", both_ways):
        run(problem, engine="native")
    values = np.sin(np.arange(built[0].states.count) / 50) ** 2
    apart, shared = (Step(layers)(values, False) for layers in built)
    assert len(built[1].rows[-3].target) < 0.7 * len(built[0].rows[-3].target)
    assert (shared <= apart + 1e-3).all() and (apart - shared).mean() < 5e-3


def test_steps_share_more_on_an_axis_that_hardly_matters(monkeypatch):
    """The landing states along `c` are wide, so its images need not be told apart as finely."""

    def step(x, u, rng):
        return x @ [[0.8, 0, 0.03], [0, 0.8, 0.03], [0.01, 0, 0.3]] + rng.normal(0, 0.2, x.shape)

    problem = make_problem(
        {
            "state": {name: {"range": [-1, 1], "cells": 8} for name in "abc"},
            "data": {"simulator": step, "samples": 40_000},
            "properties": {"safe": 'P=? [ G<=5 !"outside" ]'},
            "model": {"transitions": 200_000},
        }
    )
    law, planned, results = fit(problem), Planner._final, []
    for losses in (sharing.LOSSES, 0):

        def final(*given, losses=losses):
            with mock.patch.object(sharing, "LOSSES", losses):
                return planned(*given)

        monkeypatch.setattr(Planner, "_final", final)
        results.append(run(problem, law=law, engine="native"))
    shared, apart = (np.mean(each.answers["safe"].upper - each.answers["safe"].lower) for each in results)
    assert results[0].model.n_transitions < 0.85 * results[1].model.n_transitions
    assert shared < 1.02 * apart


def test_the_nodes_around_one_level_of_an_input_need_no_fork():
    """Levels that are far apart have both their nodes to themselves, so those have the same law."""

    def step(x, u, rng):
        return 0.8 * x + rng.normal(0, 0.1 if u[0] == 0.4 else 0.25, x.shape)

    safe = {"p": 'Pmax=? [ G<=3 !"outside" ]'}
    data = {"simulator": step, "samples": 12_000}
    result = run(
        gliding(inputs={"push": {"values": [0, 0.4, 1]}}, data=data, properties=safe), engine="native"
    )
    noise = result.law.parts[0].law.noise
    has_samples = noise.nodes.effective_samples(noise.z) > 0
    assert len(set(noise.twins[has_samples])) == 3 < has_samples.sum()
    assert "within_step_of_4" in result.model.labels
    x, rng = np.tile([0.99, -0.99], (100_000, 1)), np.random.default_rng(0)
    corner = np.all([(np.abs(x := step(x, [0.4], rng)) <= 1).all(1) for _ in range(3)], axis=0).mean()
    assert corner - 0.1 < result.answers["p"].lower[-1, 0] < corner < result.answers["p"].upper[-1, 0]


def test_a_pilot_that_has_lost_most_does_not_size_the_model():
    law = fit("package_delivery")
    with mock.patch("npe2storm.abstraction.staged.planning.LARGE", np.inf):
        blind = run("package_delivery", law=law, engine="native")
    result = run("package_delivery", law=law, engine="native")
    assert result.model.n_transitions < blind.model.n_transitions / 2
    assert result.answers["deliver"].start.lower > blind.answers["deliver"].start.lower - 0.001


def test_a_shared_image_holds_each_of_its_own():
    rng = np.random.default_rng(0)
    lo, spread = rng.integers(5, size=2000) + rng.uniform(0, 0.01, (2, 2000))
    found = Alike.of(image := Image(lo, lo + 1, spread, lo + 0.5, spread))
    shared = found.images[found.own]
    assert len(found.images) < 20
    for side in (-1, 1):
        assert (shared.lo + side * shared.spread <= image.lo + side * spread + 1e-12).all()
        assert (image.hi + side * spread <= shared.hi + side * shared.spread + 1e-12).all()


@pytest.mark.parametrize("steps", [1, 3])
def test_check_counts_a_reward_once_for_each_of_the_systems_steps(tmp_path, steps):
    rewards = {"time": 1, "effort": "push + 0.7", "far": "min(abs(a), 1)"}
    queries = {name: f'R{{"{name}"}}min=? [ C<={steps} ]' for name in rewards}
    result = run(gliding(rewards=rewards, properties=queries), tmp_path, engine="native")
    assert "within_step_of_4" in result.model.labels
    lowest = [query.replace('"}', '_lower"}') for query in queries.values()]
    time, effort, far = check(tmp_path / "model.umb", lowest, engine="native").results
    assert time.upper[:36] == pytest.approx(steps)
    assert effort.lower[:36] == pytest.approx(0.5 * steps)
    assert far.lower[:36] == pytest.approx(result.answers["far"].imdp_lower.ravel(), abs=1e-5)
    with pytest.raises(InputError, match="""no reward "time"; .* 'time_upper'"""):
        check(result.model, queries["time"])


def test_a_misspelt_label_is_not_mended_to_one_that_counts_stages(staged):
    with pytest.raises(InputError, match="""no label "gaol"; did you mean 'goal'"""):
        check(staged[0].model, 'Pmax=? [ F<=4 "gaol" ]')
