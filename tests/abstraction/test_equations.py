"""Bounds that are proved from a user's equations, against closed forms, quadrature and simulation."""

import json
import re

import numpy as np
import pytest
from equation_problems import answer_of, problem_of, staying
from scipy import stats
from small_problems import command

from npe2storm import InputError, fit, load_law, make_problem, run, validate
from npe2storm.abstraction.known.unimodal import Scaled, Truncated, draw_rows, landing_rows
from npe2storm.data.equations import parsed, values_of
from npe2storm.space.axis import axis_over
from npe2storm.space.enclosure import enclosure, sloped

NORMAL = {"law": "norm", "scale": 0.15}
LAWS = [
    NORMAL,
    {"law": "uniform", "loc": -0.2, "scale": 0.3},
    {"law": "expon", "scale": 0.1},
    {"law": "cauchy", "scale": 0.03},
    {"law": "arcsine", "loc": -0.2, "scale": 0.4},
    {"law": "binom", "n": 2, "p": 0.2},
]
FORMS = [
    *(f"({{}} {sign} {{}})" for sign in "+-*+-*/"),
    *(f"{name}({{}})" for name in ("abs", "sin", "cos", "tan", "atan", "tanh", "exp", "sqrt", "log")),
    *(
        "min({}, {})",
        "max({}, {})",
        "clip({}, -0.3, 0.4)",
        "clip({}, {}, {})",
        "({})^2",
        "({})^3",
        "abs({})^{}",
    ),
    *("where({} < {}, {}, {})", "where(a <= 0.2, {}, {})", "({} >= {})"),
]


def random_text(rng, depth, names="ab"):
    if not depth:
        return rng.choice([*names, *names, f"{rng.uniform(-1, 1):.2f}"])
    form = rng.choice(FORMS)
    return form.format(
        *(f"({random_text(rng, rng.integers(depth), names)})" for _ in range(form.count("{}")))
    )


def test_an_enclosure_holds_every_value_of_a_random_expression():
    rng, defined = np.random.default_rng(0), 0
    for _ in range(400):
        expression = parsed(text := random_text(rng, 4), [axis_over("a", 0, 1)], ["b"])
        lo = rng.uniform(-1, 1, (30, 2)).round(1)
        hi = lo + 10.0 ** rng.integers(-4, 1, (30, 2))
        (least, greatest), _ = enclosure(lambda v: sloped(expression, v), list(zip(lo.T, hi.T)), {0, 1})  # noqa: B023
        for share in ([0, 0], [0, 1], [1, 0], [1, 1], *rng.random((10, 2))):
            value = values_of(expression.program, (lo + share * (hi - lo)).clip(lo, hi))
            assert (np.isnan(least) | ((least <= value) & (value <= greatest))).all(), text
        defined += np.isfinite(least).mean()
    assert defined > 250


def test_a_tangent_is_undefined_across_its_poles_and_only_there():
    lo, hi = np.array([[-1.5, 1.5], [1.6, 4.7], [1.5, 1.6], [0, 6.3], [-1.6, -1.5]]).T
    least, greatest = parsed("tan(a)", [axis_over("a", 0, 1)], []).over([(lo, hi)])
    assert (
        np.c_[least, greatest][:2] == pytest.approx(np.tan(np.c_[lo, hi][:2])) and np.isnan(least[2:]).all()
    )


def test_a_variable_that_occurs_twice_costs_only_the_square_of_the_box():
    expression = parsed("a - 0.9 * a", [axis_over("a", 0, 1)], [])
    (least, greatest), _ = enclosure(lambda v: sloped(expression, v), [(np.zeros(1), np.ones(1))], {0})
    assert greatest - least == pytest.approx(0.1)


@pytest.mark.parametrize("seed", range(24))
def test_no_proved_bound_misses_on_random_equations(seed):
    rng, names = np.random.default_rng(seed), "ab"[: 1 + seed % 2]
    entries = ["{} + {w}", "{} + (0.5 + abs(a)) * {w}", "{} + a * {w}", "{} - {w}", "clip({} + {w}, -1, 2)"]
    entries += ["{} * exp({w})", "{} + wa"]
    dynamics = {
        name: rng.choice(entries).format(
            f"0.6 * {name} + 0.3 * tanh({random_text(rng, 2, names)})", w=f"w{name}"
        )
        for name in names
    }
    noise = {w: LAWS[rng.integers(len(LAWS))] for w in ("wa", "wb") if w in str(dynamics)}
    problem = problem_of(dynamics, noise)
    try:
        answer = answer_of(problem)
    except InputError as error:
        assert "undefined" in str(error)
        return
    for start in [*rng.uniform(-1, 1, (6, len(names))), *rng.integers(-4, 5, (4, len(names))) / 4]:
        (lower,), (upper,) = answer.at([start])
        least, most = staying(problem.equations, start)
        assert lower <= most and least <= upper, (dynamics, noise, start)


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.expon(), stats.uniform(), stats.laplace(), stats.gamma(3)]
)
@pytest.mark.parametrize("scales", [(0.1, 0.1), (0.1, 0.12), (-0.11, -0.1)])
def test_rows_hold_the_chances_of_every_mean_and_scale(law, scales):
    rng, noise = np.random.default_rng(0), Scaled(Truncated.of(law, 1e-15), *scales)
    lines, aims = np.r_[-np.inf, np.sort(rng.uniform(-0.5, 0.5, 30)), np.inf], np.array([0, 0.04])

    def dense(rows):
        bounds = np.zeros((2, len(rows), len(lines) - 1))
        bounds[:, rows.row, rows.target] = rows.lower, rows.upper
        return bounds

    direct = dense(landing_rows(noise, lines, aims[:1], aims[1:], aims[:1]))[:, 0]
    drawn = dense(draw_rows(noise, lines, aims))
    for share, scale in zip(np.linspace(0, 1, 301), rng.choice([*scales, np.mean(scales)], 301)):
        truth = np.abs(np.diff(law.cdf((lines - share * aims[1]) / scale)))
        for lower, upper in (direct, (1 - share) * drawn[:, 0] + share * drawn[:, 1]):
            assert (lower <= truth + 1e-14).all() and (truth <= upper + 1e-14).all()
    if law.dist.name == "norm":  # without an edge, aims lose little
        assert np.diff(drawn, axis=0).sum(2).max() < 0.7 * np.diff(direct, axis=0).sum()


def test_a_spike_that_no_probe_would_find_is_found():
    answer = answer_of(problem_of({"a": "0.5 * a + 5 * exp(-((a - 0.31) / 1e-7)^2) + w"}, {"w": NORMAL}))
    assert answer.at([0.31])[0] < 1e-9 and answer.at([-0.6])[0] > 0.99


def test_a_small_risk_is_enclosed_closely_and_printed_with_its_digits():
    problem = problem_of(
        {"a": "0.5 * a + w"}, {"w": {"law": "norm", "scale": 0.17}}, 'P=? [ F<=8 "outside" ]'
    )
    result = run(problem.changed(initial={"a": 0}, model=None))
    x, weights = np.polynomial.legendre.leggauss(200)
    risk, points = np.zeros(201), np.r_[x, 0]
    for _ in range(8):
        leaves = stats.norm.sf(1, 0.5 * points, 0.17) + stats.norm.cdf(-1, 0.5 * points, 0.17)
        risk = leaves + stats.norm.pdf(x, 0.5 * points[:, None], 0.17) @ (weights * risk[:-1])
    (lower,), (upper,) = result.answers["p"].at([0])
    assert risk[-1] / 1.5 < lower < risk[-1] < upper < 1.5 * risk[-1] < 1e-5
    assert result.cross_check.agree is not False and re.search(r"\[0\.00000\d{3}, ", str(result))


def test_a_count_with_discrete_noise_is_exact():
    keys = {
        "state": {"n": {"values": list(range(6))}},
        "dynamics": {"n": "clip(n + came - 1, 0, 5)"},
        "noise": {"came": {"law": "poisson", "mu": 0.8}},
        "regions": {"full": "n >= 5"},
        "properties": {"p": 'P=? [ F<=6 "full" ]'},
    }
    chain = np.zeros((6, 6))
    for n in range(5):
        np.add.at(chain[n], (n + np.arange(40) - 1).clip(0, 5), stats.poisson.pmf(np.arange(40), 0.8))
    chain[5, 5] = 1
    answer, truth = answer_of(make_problem(keys)), np.linalg.matrix_power(chain, 6)[:, 5]
    assert answer.lower == pytest.approx(truth, abs=1e-8) and answer.upper == pytest.approx(truth, abs=1e-8)


def test_inputs_disturbances_a_rule_and_a_wrapped_axis():
    tables = {
        "inputs": {"u": {"range": [-0.3, 0.3], "levels": 3}},
        "disturbances": {"d": {"range": [0, 0.1]}},
    }
    problem = problem_of({"a": "a + u + d + w"}, {"w": NORMAL}, 'Pmax=? [ X !"outside" ]', **tables)
    best = answer_of(problem.changed(initial={"a": 0.9})).at([0.9])
    assert np.ravel(best) == pytest.approx(stats.norm.cdf(1, [0.7, 0.6], 0.15), abs=5e-3)
    ruled = problem.changed(controller={"rule": {"u": "-0.1 * a"}}, properties={"p": 'P=? [ X !"outside" ]'})
    held = answer_of(ruled.changed(initial={"a": 0.9})).at([0.9])
    assert np.ravel(held) == pytest.approx(stats.norm.cdf(1, [0.91, 0.81], 0.15), abs=0.01)
    state, regions = {"a": {"range": [-1, 1], "edge": "wrap"}}, {"left": "a < 0"}
    turning = problem_of(
        {"a": "a + 40.1 + w"}, {"w": NORMAL}, 'P=? [ X "left" ]', state=state, regions=regions
    )
    assert np.ravel(answer_of(turning.changed(initial={"a": 0.8})).at([0.8])) == pytest.approx(
        stats.norm.sf(0.1 / 0.15), abs=1e-6
    )


def test_a_place_where_an_equation_is_undefined_is_named_and_unknown():
    result = run(problem_of({"a": "0.1 / (a - 0.1) + w"}, {"w": NORMAL}), engine="native")
    assert "equation of a may be undefined or infinite at a 0 to 0.25" in result.notes[0]
    assert np.ravel(result.answers["p"].at([0.1])).tolist() == [0, 1]
    guarded = run(problem_of({"a": "where(a > 0.1, 0.1 * log(abs(a)), 0) + w"}, {"w": NORMAL}, cells=20))
    assert not guarded.notes and not validate(guarded, runs=200, cells=2).contradicted


def test_samples_come_from_a_file_and_any_key_can_be_set(tmp_path, capsys):
    gusts = np.random.default_rng(0).normal(0, 0.3, 5000)
    (tmp_path / "gusts.csv").write_text(
        "Time;Gust\n" + "".join(f"{i};{w:.4f}\n".replace(".", ",") for i, w in enumerate(gusts))
    )
    (tmp_path / "problem.toml").write_text(
        "[state]\na = { range = [-1, 1], cells = 10 }\n[initial]\na = 0.5\n[dynamics]\na = 'a + w'\n"
        "[noise]\nw = { file = 'gusts.csv', column = 'gust' }\n[properties]\np = 'P=? [ X !\"outside\" ]'\n"
    )
    for options, truth in (((), stats.norm.cdf(0.5 / 0.3)), (("--set", "dynamics.a=a + 2 * w"), 0.7915)):
        status, printed, _ = command(capsys, "run", tmp_path, "-o", tmp_path / "out", "--json", *options)
        start = json.loads(printed)["properties"]["p"]["start"]
        assert status == 0 and truth - 0.08 < start["lower"] < truth < start["upper"] < truth + 0.08


def pairs(step, count=4000):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (count, 1))
    return {"x": x, "x_next": step(x) + rng.normal(0, 0.15, x.shape)}


def test_an_additive_noise_is_certified_unless_the_data_contradict_it():
    assumed, edge = {"additive_noise": True}, 'P=? [ X !"outside" ]'
    problem = problem_of({"a": "0.9 * a"}, {}, edge, data=pairs(lambda x: 0.9 * x), assumptions=assumed)
    result = run(problem.changed(initial={"a": 1}), engine="native")
    (lower,), (upper,) = result.answers["p"].at([1])
    assert result.guarantee.kind == "certified" and upper - 0.15 < lower < stats.norm.cdf(0.1 / 0.15) < upper
    with pytest.raises(InputError, match=r"additive_noise: the data contradict it.* a = 0\.3"):
        run(problem.changed(data=pairs(lambda x: 0.9 * x + 0.6 * (np.abs(x - 0.35) < 0.01))))


def test_good_equations_save_samples_and_bad_ones_cost_nothing(tmp_path):
    def wavy(x):
        return 0.5 * np.sin(14 * x)

    problem = problem_of(
        {"a": "0.5 * sin(14 * a)"},
        {},
        'P=? [ X "high" ]',
        200,
        data=pairs(wavy, 400),
        regions={"high": "a >= 0.1"},
    )
    x, widths = np.linspace(-0.95, 0.95, 300), []
    for each in (problem, problem.changed(dynamics={"a": "3 * cos(40 * a)"}), problem.changed(dynamics=None)):
        result = run(each, engine="native")
        (lower, upper), truth = result.answers["p"].at(x), stats.norm.sf(0.1, wavy(x), 0.15)
        assert result.guarantee.kind == "approximate" and np.mean((lower <= truth) & (truth <= upper)) > 0.95
        widths.append(np.mean(upper - lower))
    assert widths[0] < 0.8 * widths[2] and widths[1] == widths[2]
    again = run(problem, law=load_law(fit(problem).save(tmp_path / "law.npz")), engine="native").answers["p"]
    assert np.mean(np.diff(again.at(x), axis=0)) == pytest.approx(widths[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dynamics": {"a": "a + v"}}, "dynamics.a: 'v' at column 5 is not a variable, an input or a noise"),
        ({"dynamics": {"a": "a"}}, "noise.w: no equation reads it"),
        ({"dynamics": {"a": "log(-1 - a^2) + w"}}, "equation of a may be undefined.* no cell is free"),
        ({"dynamics": None}, "data: is missing"),
        ({"state": {"b": {"range": [0, 1]}}}, "b has no equation, and there are no data"),
        ({"noise": {"w": {"law": "normal"}}}, "noise.w: 'normal' is no distribution.*norm"),
        ({"noise": {"w": {"law": "norm", "scale": -1}}}, "not valid for norm"),
        ({"noise": {"w": {"samples": [0.1, np.nan] * 20}}}, "sample 2 is no finite number"),
        ({"noise": {"w": {"samples": [0.1]}}}, "too few"),
        ({"noise": {"w": {"scale": 1}}}, "noise.w"),
        ({"assumptions": {"additive_noise": True}}, r"give those, and no \[noise\]"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        run(problem_of({"a": "0.5 * a + w"}, {"w": NORMAL}).changed(**changes))


def test_what_cannot_be_proved_is_refused_and_can_be_sampled():
    noise = dict.fromkeys("pqrst", NORMAL)
    problem = problem_of({"a": "0.5 * a + sin(p + q + r + s + t)"}, noise)
    with pytest.raises(InputError, match="a proof cannot follow so many"):
        run(problem)
    assert run(problem.changed(data={"samples": 2000}), engine="native").guarantee.kind == "approximate"
