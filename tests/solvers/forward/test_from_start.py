"""Bounds without a lattice, against closed forms and quadrature. In `fading` the variables are independent,
so what holds for one gives the truth for many."""

from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
from scipy.special import ndtr

from npe2storm import fit, load_problem, load_transitions, make_problem, run, validate
from npe2storm.bench.starts.systems import SYSTEMS
from npe2storm.errors import InputError
from npe2storm.routes.start.claims import Questions
from npe2storm.solvers.forward.checks import Alarm
from npe2storm.solvers.forward.pools import View, Window
from npe2storm.solvers.forward.runs import no_choice
from npe2storm.solvers.forward.tuning import TUNING

NAMES = [f"x{i}" for i in range(1, 6)]
SAFE = 'P=? [ G<=5 !"outside" ]'
LINES = np.linspace(-1, 1, 401)
CENTRES = (LINES[1:] + LINES[:-1]) / 2


def fading(x, u, rng):
    return 0.8 * x + rng.normal(0, 0.25, x.shape)


def chances(starts):
    """Of each of the cells between `LINES`, for one variable."""
    return np.diff(ndtr((LINES - 0.8 * np.reshape(starts, (-1, 1))) / 0.25))


def survival(start, steps=5):
    return float(chances(start)[0] @ np.linalg.matrix_power(chances(CENTRES), steps - 1).sum(1))


def pairs(step=fading, n=5000, d=5, reach=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-reach, reach, (n, d))
    return {"x": x, "x_next": step(x, None, rng)}


def problem_of(data, properties=SAFE, names=NAMES, ends=(-1, 1), **tables):
    keys = {
        "state": {name: {"range": ends} for name in names},
        "initial": dict.fromkeys(names, 0),
        "data": data,
        "properties": properties if isinstance(properties, dict) else {"p": properties},
    }
    return make_problem(keys | tables)


def start_of(*arguments, **tables):
    return run(problem_of(*arguments, **tables)).answers["p"].start


def holds(start, truth, widest):
    assert start.lower <= truth <= start.upper < start.lower + widest, (start.lower, truth, start.upper)


def tuned(**numbers):
    return mock.patch.dict(vars(TUNING), numbers)


def test_twenty_variables_from_a_file_of_transitions():
    names = [f"x{i}" for i in range(20)]
    result = run(problem_of(pairs(d=20, n=10_000), names=names))
    answer = result.answers["p"]
    holds(answer.start, survival(0) ** 20, 0.06)
    assert not result.on_lattice and result.model is None and answer.lower.size == 1
    assert result.guarantee.kind == "approximate" and answer.start.plain_runs is None
    lower, upper = answer.at([[0] * 20, [0.1] * 20])
    assert lower.tolist() == [answer.start.lower, 0] and upper.tolist() == [answer.start.upper, 1]


def test_a_box_is_bounded_at_its_worst_corner_and_its_best_point():
    answer = run(problem_of(pairs(), initial=dict.fromkeys(NAMES, [-0.3, 0.7]))).answers["p"]
    worst, best = survival(0.7) ** 5, survival(0) ** 5
    assert worst - 0.07 < answer.start.lower <= worst and best <= answer.start.upper < best + 0.04
    assert "has x1 0.7, x2 0.7, x3 0.7, x4 0.7, x5 0.7" in answer.notes[-1]


def test_a_threshold_is_judged_at_the_one_corner_of_many_where_failures_are_not_rare():
    def summing(x, u, rng):
        y = 0.3 * x + rng.normal(0, 0.05, x.shape)
        y[:, 0] = x @ np.resize([0.1, -0.1], 14) + rng.normal(0, 0.1, len(x)) - 0.65
        return y

    names, regions = [f"x{i}" for i in range(14)], {"over": "x0 > 0.2"}
    tables = {"initial": dict.fromkeys(names, [-0.5, 0.5]), "regions": regions}
    start = start_of(pairs(summing, d=14), 'P>=0.97 [ X !"over" ]', names, **tables)
    assert start.lower <= ndtr(1.5) and start.estimate == pytest.approx(ndtr(1.5), abs=0.025)
    assert start.verdict == "undecided"


def test_a_sliver_of_the_box_that_fails_at_once_counts():
    box = dict.fromkeys(NAMES, 0) | {"x1": [0, 0.2]}
    regions = {"trap": [{"x1": [0.1, 0.1000001]}]}
    assert (
        start_of(pairs(n=1000), 'P=? [ G<=2 (!"trap" & !"outside") ]', initial=box, regions=regions).lower
        == 0
    )


def test_every_kind_of_property_against_quadrature():
    regions = {"high": [{"x1": [0.3, 1]}], "low": [{"x1": [-1, -0.3]}]}
    properties = {
        "window": 'P=? [ F[3,3] "high" ]',
        "unbounded": 'P=? [ !"low" U "high" ]',
        "sequence": 'P=? [ X ("high" & (X !"high")) ]',
        "total": 'R{"square"}=? [ C<=4 ]',
        "instant": 'R{"square"}=? [ I=3 ]',
        "holds": 'P>=0.1 [ X "high" ]',
        "fails": 'P<0.1 [ X "high" ]',
        "for_ever": 'P=? [ G !"outside" ]',
    }
    keys = {"regions": regions, "rewards": {"square": "x1**2"}, "initial": dict.fromkeys(NAMES, 0.1)}
    answers = run(problem_of(pairs(reach=2.5), properties, ends=(-2.5, 2.5), **keys)).answers
    found = {name: answer.start for name, answer in answers.items()}
    means, variances = 0.1 * 0.8 ** np.arange(4), 0.25**2 * (1 - 0.64 ** np.arange(4)) / 0.36
    holds(found["window"], np.diff(ndtr((np.array([0.3, 1]) - means[3]) / variances[3] ** 0.5))[0], 0.07)
    high, between, step = CENTRES > 0.3, np.abs(CENTRES) < 0.3, chances(CENTRES)
    onward = np.linalg.solve(np.eye(between.sum()) - step[between][:, between], step[between] @ high)
    holds(found["unbounded"], chances(0.1)[0, between] @ onward + chances(0.1)[0] @ high, 0.12)
    holds(found["sequence"], chances(0.1)[0, high] @ (1 - step[high] @ high), 0.04)
    holds(found["total"], np.sum(means**2 + variances), 0.15)
    holds(found["instant"], means[3] ** 2 + variances[3], 0.05)
    assert [found[name].verdict for name in ("holds", "fails", "total")] == ["holds", "fails", None]
    assert found["for_ever"].lower == 0 and "for ever" in answers["for_ever"].advice


def test_runs_that_leave_count_against_both_bounds():
    answer = run(problem_of(pairs(), 'P=? [ G<=5 !"far" ]', regions={"far": "x1 > 9"})).answers["p"]
    assert answer.start.lower < survival(0, 4) ** 5 and answer.start.upper == 1
    assert max(answer.gap, key=answer.gap.get) == "leaving"


def test_a_place_without_data_is_unknown_and_is_named():
    data = pairs()
    kept = data["x"][:, 2] < 0.2
    start = start_of({key: rows[kept] for key, rows in data.items()})
    assert start.lower < 0.6 < survival(0) ** 5 < start.upper
    assert "without data, with x3 from 0." in start.more_samples
    assert "Samples where the runs go" in start_of(data).more_samples


def test_failures_too_rare_to_have_been_seen_are_allowed_for():
    start = start_of(pairs(lambda x, u, rng: rng.normal(0, 0.01, x.shape), n=1000))
    assert start.lower == pytest.approx(0.025 ** (5 / 1000), abs=1e-3)  # as from 200 runs without a failure


def test_a_trip_that_happens_only_where_the_runs_go_is_not_spread_over_the_ranges():
    """Nodes follow the rate where trips are many. Where they are few, the check on their worth finds it."""
    system = SYSTEMS["tripping"]
    truth, few = system.simulated(50_000), replace(system, samples=3000).problem(2)
    holds(found := run(few).answers["safe"].start, truth, 0.13)
    with mock.patch("npe2storm.solvers.forward.point_bounds.find_uneven_worth", return_value=None):
        holds(run(system.problem(0)).answers["safe"].start, truth, 0.12)
        assert run(few).answers["safe"].start.lower > truth
    with tuned(step_bias=0):  # the rate rises within its pool
        assert run(few).answers["safe"].start.lower > found.lower + 0.005


def test_a_fit_that_is_biased_near_the_start_is_mended():
    system = SYSTEMS["bump"]
    truth = system.simulated(100_000)
    holds(run(system.problem(2)).answers["safe"].start, truth, 0.08)
    with mock.patch("npe2storm.solvers.forward.checks._in_few_coordinates", return_value=()):
        holds(run(system.problem(2)).answers["safe"].start, truth, 0.08)  # as for a bump in more coordinates
        with tuned(bias_left=0):
            assert run(system.problem(2)).answers["safe"].start.lower > truth


def test_the_reserves_cover_an_unlucky_fit():
    unlucky, truth = (pairs(n=600, seed=136), 'P=? [ G<=3 !"outside" ]'), survival(0, 3) ** 5
    holds(start_of(*unlucky), truth, 0.08)
    with tuned(risk_share=1 / 2):
        assert start_of(*unlucky).upper < truth
    unlucky, corner = (pairs(n=600, seed=133), 'P=? [ X !"outside" ]'), dict.fromkeys(NAMES, 0.9)
    assert start_of(*unlucky, initial=corner).lower < survival(0.9, 1) ** 5 + 0.005
    with tuned(trend_reserve=1):
        assert start_of(*unlucky, initial=corner).lower > survival(0.9, 1) ** 5 + 0.015


def test_a_false_alarm_that_changes_nothing_costs_no_width():
    def alarmed():
        alarm = Alarm(Window(0, View(np.zeros(5), np.eye(5)), 0, 1.05), chance=0.01, refit=True)
        with mock.patch("npe2storm.solvers.forward.point_bounds.find_misfit", side_effect=[alarm, None]):
            return start_of(pairs(n=2000, seed=8), 'P=? [ G<=3 !"outside" ]')

    holds(found := alarmed(), survival(0, 3) ** 5, 0.03)
    with tuned(negligible_shift=0):
        assert alarmed().lower < found.lower - 0.01


def test_the_margin_is_the_scatter_of_the_estimate():
    found = [start_of(pairs(n=600, seed=seed), 'P=? [ G<=3 !"outside" ]') for seed in range(40)]
    truth = survival(0, 3) ** 5
    scatter = np.sqrt(np.mean([(start.estimate - truth) ** 2 for start in found]))
    assert sum(start.lower <= truth <= start.upper for start in found) >= 38
    assert 2 < np.mean([start.upper - start.estimate for start in found]) / scatter < 4.5


def test_a_log_that_is_not_markov_gets_no_guarantee():
    rng, x = np.random.default_rng(0), np.zeros((4000, 5))
    shocks = rng.normal(0, 0.1, x.shape)
    for t in range(1, len(x)):
        x[t] = 0.5 * x[t - 1] + shocks[t] + 0.9 * shocks[t - 1]
    problem = problem_of({"x": x}, 'P>=0.5 [ G<=5 !"outside" ]')
    result = run(problem)
    assert result.guarantee.kind == "none" and result.answers["p"].verdict is None
    assert "not Markov" in result.notes[0] and validate(problem, folds=2).not_markov


def test_held_out_steps_bear_a_sound_law_out():
    found = validate(problem_of(pairs()), folds=3)
    assert found.calibrated and sum(row.runs for row in found.comparisons) > 4900


def test_a_fitted_law_brings_its_samples():
    problem = problem_of(pairs(n=1500))
    own, again = (run(problem, law=law).answers["p"].start for law in (None, fit(problem)))
    assert (own.lower, own.upper) == (again.lower, again.upper)


@pytest.mark.parametrize(
    ("properties", "tables", "message"),
    [
        (
            'P=? [ F<=3 P>0.5 [ X "outside" ] ]',
            {},
            "a threshold within another takes a lattice; one takes at most 8",
        ),
        ('!"outside"', {}, "no P or R on top takes a lattice"),
        (
            'Pmin>=0 [ X "outside" ]',
            {"disturbances": {"w": {"range": [0, 1]}}},
            "all disturbances takes a lattice",
        ),
        (
            'Pmax=? [ X "outside" ]',
            {"actions": {"a": 0, "b": 1}, "policy": {"slack": 0.1}},
            "a shield takes a lattice",
        ),
    ],
)
def test_what_runs_cannot_answer_is_refused_before_any_call(properties, tables, message):
    data = {"simulator": lambda x, u, rng: pytest.fail("it was called"), "samples": 1000}
    with pytest.raises(InputError, match=f"properties.p: .*{message}"):
        run(problem_of(data, properties, [f"x{i}" for i in range(9)], **tables))


class Counted:
    def __init__(self, step=fading):
        self.step, self.calls = step, 0

    def __call__(self, x, u, rng):
        self.calls += len(np.atleast_2d(x))
        return self.step(x, u, rng)


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_simulator_is_never_behind_plain_monte_carlo(vectorized):
    counted, truth = Counted(), survival(0) ** 5
    result = run(problem_of({"simulator": counted, "samples": 5000, "vectorized": vectorized}))
    start, plain = result.answers["p"].start, result.answers["p"].start.plain_runs
    assert 4850 < counted.calls == result.settings["simulator_calls"] <= 5000 and plain.runs >= 950
    holds(plain, truth, 0.05)
    holds(start, truth, 1.1 * 2 * 1.96 * np.sqrt(truth * (1 - truth) / 1000))


def test_runs_that_end_early_leave_calls_for_more_runs():
    counted, regions = Counted(), {"high": "x1 > 0.3", "low": "x1 < -0.3"}
    data, asked = {"simulator": counted, "samples": 8000}, 'P=? [ !"low" U<=40 "high" ]'
    plain = start_of(data, asked, ends=(-4, 4), regions=regions).plain_runs
    assert counted.calls <= 8000 and plain.runs > 8000 / 40
    holds(plain, 0.5, 0.2)


def test_a_rare_shock_that_all_the_states_of_a_call_share_is_caught():
    def shocked(x, u, rng):
        return fading(x, u, rng) + 3 * (rng.random() < 0.02)

    with pytest.raises(InputError, match="draws one noise for all the states of a call"):
        run(problem_of({"simulator": shocked, "samples": 20_000}))


def test_a_box_with_a_simulator_gets_no_proof_but_keeps_its_budget():
    counted, box = Counted(), dict.fromkeys(NAMES, 0) | {"x1": [0, 0.7]}
    result = run(problem_of({"simulator": counted, "samples": 5000}, initial=box))
    start = result.answers["p"].start
    assert counted.calls <= 5000 and start.plain_runs is None
    assert (
        start.lower <= survival(0.7) * survival(0) ** 4
        and survival(0) ** 5 <= start.upper < start.lower + 0.2
    )
    assert not validate(result, cells=3).contradicted
    too_high = replace(result.answers["p"], start=replace(start, lower=0.99, upper=1))
    assert validate(replace(result, answers={"p": too_high}), cells=3).contradicted


def test_the_corners_of_a_box_get_samples_too():
    problem = load_problem("almost_identity_7d").changed(data={"samples": 10_000})
    assert run(problem).answers["safe"].start.lower > 0.99
    with tuned(wider_share=0):
        assert run(problem).answers["safe"].gap["no_data"] > 0.01


def _first_stays_low(step):
    x, rng, safe = np.zeros((40_000, 6)), np.random.default_rng(1), True
    for _ in range(10):
        safe &= (x := step(x, None, rng))[:, 0] < 0.5
    return safe.mean()


def trips_in_two(x, u, rng):
    y = 0.5 * x + rng.normal(0, 0.1, x.shape)
    y[(rng.random(len(x)) < 0.1) & (np.abs(x[:, 1:3]) < 0.25).all(1), 0] += 0.8
    return y


def trips_in_step(x, u, rng):
    """The third variable follows the second, and only then does the first trip."""
    y = x * [0.5, 0.9, 0, 0.5, 0.5, 0.5] + rng.normal(0, [0.1, 0.15, 0.02, 0.1, 0.1, 0.1], x.shape)
    y[:, 2] += y[:, 1]
    y[(rng.random(len(x)) < 0.05) & (np.abs(x[:, 2] - x[:, 1]) < 0.08), 0] = 0.8
    return y


def trips_across(x, u, rng, normal=(0, 1, -1, 0, 0, 0)):
    y = 0.5 * x + rng.normal(0, 0.1, x.shape)
    y[(rng.random(len(x)) < 0.05) & (np.abs(x @ normal) < 0.1), 0] = 0.8
    return y


def loud_in_two(x, u, rng):
    noise = rng.normal(0, 0.1, x.shape)
    noise[:, 0] *= 1 + 1.5 * np.exp(-(x[:, 1:3] ** 2).sum(1) / 0.1)
    return 0.5 * x + noise


@pytest.mark.parametrize(
    ("step", "samples", "check", "nothing"),
    [
        (trips_in_two, 3000, "checks._in_few_coordinates", ()),
        (trips_across, 5000, "checks._across_jumps", ()),
        (partial(trips_across, normal=(0, 0.4, 1, -0.7, 0.5, 0)), 5000, "checks._across_jumps", ()),
        (loud_in_two, 30_000, "point_bounds.find_curved_scale", None),
    ],
)
def test_what_happens_near_the_runs_in_a_few_of_many_variables_is_seen(step, samples, check, nothing):
    truth, tables = _first_stays_low(step), {"names": [*NAMES, "x6"], "regions": {"high": "x1 >= 0.5"}}
    formula = 'P=? [ G<=10 (!"high" & !"outside") ]'

    def starts():
        return [start_of(pairs(step, samples, 6, seed=seed), formula, **tables) for seed in range(3)]

    def bias(found):
        return abs(np.mean([start.estimate for start in found]) - truth)

    found = starts()
    assert all(start.lower <= truth <= start.upper for start in found)
    with mock.patch(f"npe2storm.solvers.forward.{check}", lambda *_: nothing):
        assert bias(found) < 0.7 * bias(starts())


def trips_on_the_way(x, u, rng):
    """The second variable passes the place just once."""
    y = 0.5 * x + rng.normal(0, 0.1, x.shape)
    y[:, 1] = np.minimum(x[:, 1] + 0.15 + rng.normal(0, 0.01, len(x)), 0.95)
    y[(np.abs(x[:, 1] - 0.6) < 0.07) & (np.abs(x[:, 2]) < 0.3) & (rng.random(len(x)) < 0.3), 0] = 0.8
    return y


def pushed_in_three(x, u, rng):
    y = 0.5 * x + rng.normal(0, 0.1, x.shape)
    y[:, 0] += 0.25 * np.exp(-(x[:, 1:4] ** 2).sum(1) / 0.15)
    return y


@pytest.mark.parametrize(("step", "samples"), [(trips_in_step, 4000), (trips_on_the_way, 4000)])
def test_a_thin_or_small_place_that_the_runs_keep_to_is_seen(step, samples):
    truth, tables = _first_stays_low(step), {"names": [*NAMES, "x6"], "regions": {"high": "x1 >= 0.5"}}
    starts = [start_of(pairs(step, samples, 6, seed=k), 'P=? [ G<=10 !"high" ]', **tables) for k in range(3)]
    assert sum(start.lower <= truth <= start.upper for start in starts) >= 2  # a few dozen samples show it


def test_a_bump_in_three_variables_is_not_flattened_by_its_mend():
    truth, tables = (
        _first_stays_low(pushed_in_three),
        {"names": [*NAMES, "x6"], "regions": {"high": "x1 >= 0.5"}},
    )

    def covered():
        samples = (pairs(pushed_in_three, 6000, 6, seed=seed) for seed in range(4))
        starts = (start_of(each, 'P=? [ G<=10 !"high" ]', **tables) for each in samples)
        return [start.lower <= truth <= start.upper for start in starts]

    assert all(covered())
    with tuned(core_errors=0):
        assert not all(covered())


def test_a_few_failures_under_the_input_that_runs_take_are_not_spread_over_the_others():
    """The lowest of five levels resets x1 to a bad value, in about six of all the samples."""

    def step(x, u, rng):
        y = 0.5 * x + rng.normal(0, 0.1, x.shape)
        y[:, 0] = x[:, 0] + 0.17 + u[0] + rng.normal(0, 0.05, len(x))
        y[(u[0] < -0.15) & (rng.random(len(x)) < 0.03), 0] = 0.9
        return y

    def starts():
        for seed in range(4):
            problem = problem_of(
                {"simulator": step, "samples": 1000, "seed": seed},
                'Pmax=? [ G<=10 (!"high" & !"outside") ]',
                regions={"high": "x1 >= 0.5"},
                inputs={"u": {"range": [-0.2, 0.2], "levels": 5}},
            )
            questions = Questions(problem, ["p"], data := load_transitions(problem))
            yield questions.method({"p": no_choice}).from_data(data)["p"]

    truth = _first_stays_low(lambda x, _, rng: step(x, [-0.2], rng))
    assert all(found.lower <= truth for found in starts())
    with tuned(input_level=0):
        assert sum(found.lower > truth + 0.1 for found in starts()) >= 2


def test_a_jump_that_resets_a_variable_ends_in_the_same_place_from_every_start():
    def step(x, u, rng):
        y = 0.5 * x + rng.normal(0, 0.02, x.shape)
        y[rng.random(len(x)) < 0.02, 0] = 0.9
        return y

    # The residuals of half of the jumps would fall short of it.
    start = start_of(pairs(step, 10_000), 'P=? [ G<=5 !"high" ]', regions={"high": "x1 >= 0.85"})
    holds(start, 0.98**5, widest=0.06)
