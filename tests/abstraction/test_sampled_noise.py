"""Proofs from samples of the noise: each statement at its confidence, and the whole against simulation."""

from functools import cache

import numpy as np
import pytest
from equation_problems import answer_of, problem_of, staying
from scipy import stats

from npe2storm import run
from npe2storm.abstraction.known import order_statistics, runs
from npe2storm.abstraction.known.bins import bins_of_law, levels
from npe2storm.abstraction.known.order_statistics import SampleBins, ranks_below
from npe2storm.abstraction.staged import planning


def dependent(rng, count):
    first = rng.normal(0, 0.3, count)
    return np.c_[first, np.where(rng.random(count) < 0.9, first, -first) + rng.normal(0, 0.05, count)]


def counts(rng, count):
    return rng.poisson(1, (count, 2)) * 0.2


def striped(rng, count):
    """The second tells in which thin stripe the first lies, and no block is thin enough to show that."""
    first = rng.uniform(-0.4, 0.4, count)
    return np.c_[first, 0.3 * np.sign(np.sin(400 * first)) + rng.normal(0, 0.1, count)]


def three(rng, count):
    pair = dependent(rng, count)
    return np.c_[pair, pair.prod(1) + rng.exponential(0.1, count)]


def sampled(w):
    return {name: {"samples": column} for name, column in zip("vw", w.T)}


@pytest.mark.parametrize(("size", "count"), [(30, 1000), (2000, 1000), (2000, 30)])
def test_all_ranks_lie_below_their_levels_at_once_and_the_risk_is_used(size, count):
    values = np.sort(np.random.default_rng(0).random((3000, size)))
    ranks, at = ranks_below(size, count, 0.1), levels(count)[:-1]
    assert (np.pad(values, [(0, 0), (1, 0)])[:, ranks] > at).any(1).mean() <= 0.1
    assert ranks.sum() > stats.binom.ppf(0.1 / count, size, at).clip(0).sum()


@pytest.mark.parametrize("draw", [dependent, counts, striped, three])
def test_the_bins_of_samples_hold_every_box_at_their_confidence(draw):
    """What the bins surely and possibly put into a box encloses its true chance."""
    rng, widths = np.random.default_rng(0), []
    lo, hi = np.sort([draw(rng, 40), draw(rng, 40)], axis=0)
    lo[::2] = -np.inf
    many = draw(rng, 100_000)[:, None]
    truth = ((lo <= many) & (many <= hi)).all(2).mean(0)
    for _ in range(20):
        chain, surely, possibly = SampleBins(draw(rng, 3000), 0.1, 60).bins(), 1, 1
        for bins, a, b in reversed(list(zip(chain, lo.T[:, :, None, None], hi.T[:, :, None, None]))):
            if bins.onward is not None:
                surely, possibly = surely[:, bins.onward], possibly[:, bins.onward]
            surely = (surely * ((a <= bins.lo) & (bins.hi <= b))) @ bins.chance
            possibly = (possibly * ((a <= bins.hi) & (bins.lo <= b))) @ bins.chance
        least, most = (1 - chain[0].lost) * surely[:, 0], possibly[:, 0] + chain[0].lost
        assert (least <= truth).all() and (truth <= most).all()
        widths.append(np.mean(most - least))
    assert np.mean(widths) < 0.2 * len(chain) and chain[0].lost < 0.005


def test_what_lies_beyond_all_samples_is_lost():
    rng = np.random.default_rng(0)
    samples = rng.random((300, 50, 2))
    beyond = 1 - np.ptp(samples, axis=1).prod(1)
    assert beyond.mean() < np.quantile(beyond, 0.99) < SampleBins(samples[0], 0.05, 20).bins()[0].lost < 0.25


@pytest.mark.parametrize("scales", [(1, 1), (-1.2, -1), (-0.5, 1)])
@pytest.mark.parametrize("draw", [dependent, counts, None])
def test_bins_from_aims_allow_whatever_they_do_from_between_them(draw, scales):
    rng, spacing, lines = np.random.default_rng(0), 0.07, np.linspace(-3, 3, 401)
    bins = (
        SampleBins(draw(rng, 5000), 0.1, 100).bins()[1] if draw else bins_of_law(stats.arcsine(), 100, 1e-9)
    )
    bins = bins.times(*scales)
    aimed = bins.from_aims(spacing)

    def least(values, own, trend):
        first, last = (np.searchsorted(lines, trend + each)[..., None] for each in (own.lo, own.hi))
        index = np.arange(len(values))
        return np.where((first <= index) & (index <= last), values, 1).min(2) @ own.chance

    for length in (1, 2, 5, 20, 100):  # of the plateaus of a value function
        values = rng.integers(2, size=402).repeat(length)[:402]
        at_aims = np.array([least(values, aimed, aim) for aim in (0, spacing)])
        for share in (0, 0.01, 0.3, 0.5, 0.83, 1):
            assert ([1 - share, share] @ at_aims <= least(values, bins, share * spacing) + 1e-12).all()


def test_aims_cost_a_smooth_noise_much_less_than_their_spacing():
    (bins,) = SampleBins(np.random.default_rng(0).normal(size=(50_000, 1)), 0.05, 1000).bins()
    assert bins.from_aims(0.3).width - bins.width < 0.06


@pytest.mark.parametrize("seed", range(4))
def test_noises_that_were_sampled_together_are_not_taken_as_independent(seed):
    w = dependent(np.random.default_rng(seed), 40_000)
    noise = {"v": {"samples": w[:, 0]}, "w": {"samples": w[:, 1]}}
    tables = {"regions": {"up": "a >= 0 & b >= 0"}, "initial": {"a": 0, "b": 0}}
    problem = problem_of(
        {"a": "0.5 * a + v", "b": "0.5 * b + w"}, noise, 'P=? [ X "up" ]', budget=400_000, **tables
    )
    result, truth = (
        run(problem, engine="native"),
        np.mean((dependent(np.random.default_rng(9), 10**6) >= 0).all(1)),
    )
    (lower,), (upper,) = result.answers["p"].at([[0, 0]])
    assert result.guarantee.kind == "certified" and 0.28 < lower < truth < upper
    assert any("independent_noise = true" in note for note in result.notes)
    assert answer_of(problem.changed(assumptions={"independent_noise": True})).at([[0, 0]])[1] < truth


@pytest.mark.parametrize("draw", [dependent, counts, striped])
@pytest.mark.parametrize(("size", "growth"), [(1, 0), (1, 0.2), (0.03, 0)])
def test_no_certified_bound_misses_over_several_steps(draw, size, growth):
    rng = np.random.default_rng(0)
    dynamics = {"a": "0.9 * a + 0.3 * b - v", "b": f"0.8 * b - 0.4 * a + (1 + {growth} * a) * w"}
    answer = answer_of(problem_of(dynamics, sampled(size * draw(rng, 20_000)), cells=20, budget=300_000))

    def step(x, _, rng):
        (a, b), (v, w) = x.T, size * draw(rng, len(x)).T
        return np.c_[0.9 * a + 0.3 * b - v, 0.8 * b - 0.4 * a + (1 + growth * a) * w]

    for start in rng.uniform(-1, 1, (40, 2)):
        (lower,), (upper,) = answer.at([start])
        least, most = staying(step, start, runs=1000)
        assert lower <= most and least <= upper
    assert np.mean(answer.upper - answer.lower) < 0.8


def test_a_small_noise_need_not_push_a_run_into_the_next_landing_state():
    """Every run drifts upwards. Boxes of aims would let it fall by a landing state at each step."""
    dynamics = {name: f"{name} + 0.025 + w{name}" for name in "abc"}
    noise = {
        f"w{name}": {"samples": np.random.default_rng(k).normal(0, 0.003, 20_000)}
        for k, name in enumerate("abc")
    }
    tables = {
        "assumptions": {"independent_noise": True},
        "regions": {"low": "a <= -0.75 | b <= -0.75 | c <= -0.75"},
    }
    answer = answer_of(
        problem_of(dynamics, noise, 'P=? [ !"outside" U<=12 "low" ]', budget=100_000, **tables)
    )
    assert answer.at([[-0.6, -0.6, -0.6]])[1] < 0.05


def test_a_sampled_count_is_bounded_as_closely_as_its_frequencies_are():
    came = np.random.default_rng(0).poisson(0.9, 5000)
    tables = {"state": {"n": {"values": list(range(10))}}, "regions": {"full": "n >= 9"}}
    answer = answer_of(
        problem_of({"n": "clip(n + v - 1, 0, 9)"}, sampled(came[:, None]), 'P=? [ F<=8 "full" ]', **tables)
    )
    chain = np.diag(1.0 * (np.arange(10) == 9))
    for n in range(9):
        np.add.at(chain[n], (n + np.arange(40) - 1).clip(0, 9), stats.poisson.pmf(np.arange(40), 0.9))
    truth = np.linalg.matrix_power(chain, 8)[:, 9]
    assert (answer.lower <= truth).all() and (truth <= answer.upper).all()
    assert np.mean(answer.upper - answer.lower) < 0.1


def test_a_noise_within_a_function_is_not_blurred_by_a_flat_model():
    w = np.random.default_rng(0).normal(0, 0.3, (20_000, 1))
    answer = answer_of(
        problem_of({"a": "0.7 * a + sin(v)"}, sampled(w), 'P=? [ G<=8 !"outside" ]', 20, 300_000)
    )
    least, most = staying(lambda x, _, rng: 0.7 * x + np.sin(rng.normal(0, 0.3, x.shape)), [0.01], 8)
    (lower,), (upper,) = answer.at([0.01])
    assert upper - 0.15 < lower <= most and least <= upper


@cache
def width_within_a_budget(deviation, *changed):
    w = np.random.default_rng(0).normal(0, deviation, (50_000, 2))
    dynamics = {"a": "a + 0.1 * b + v", "b": "0.8 * b - 0.2 * a + w"}
    with pytest.MonkeyPatch.context() as patch:
        if changed:
            patch.setattr(*changed)
        answer = answer_of(problem_of(dynamics, sampled(w), 'P=? [ G<=8 !"outside" ]', 20, 1_000_000))
    return np.mean(answer.upper - answer.lower)


@pytest.mark.parametrize(
    "case",
    [
        (0.12, order_statistics, "MERGE_COST", 0.02),
        (0.12, runs, "HATS", 0),
        (0.12, runs, "STRIDE", 0),
        (0.12, runs, "BOXES", 1),
        (0.0024, runs, "WIDE", np.inf),
        (0.0024, runs, "ROUNDED_TO", 1),
    ],
    ids=lambda case: case[2],
)
def test_each_saving_buys_width(case):
    assert width_within_a_budget(*case) > 1.01 * width_within_a_budget(case[0])


def test_independent_samples_need_few_contexts():
    contexts = SampleBins(np.random.default_rng(0).normal(size=(100_000, 2)), 0.05, 1000).bins(0.15)[1]
    assert len(contexts.lo) <= 10


@pytest.mark.parametrize("edge", ["wrap", "leave"])
def test_samples_with_a_heavy_tail_are_followed_closely_even_around_a_wrapped_axis(edge):
    w = 0.05 * np.random.default_rng(0).standard_cauchy((100_000, 1))
    tables = {"state": {"a": {"range": [-1, 1], "edge": edge}}, "regions": {"near": "-0.5 <= a <= 0.5"}}
    answer = answer_of(
        problem_of({"a": "a + v"}, sampled(w), 'P=? [ X "near" ]', initial={"a": 0.4}, **tables)
    )
    turns = 2 * np.arange(-1000, 1001) if edge == "wrap" else 0
    truth = np.sum(stats.cauchy.cdf(0.5 + turns, 0.4, 0.05) - stats.cauchy.cdf(-0.5 + turns, 0.4, 0.05))
    (lower,), (upper,) = answer.at([0.4])
    assert truth - 0.03 < lower < truth < upper < truth + 0.03


def test_a_heavy_tail_does_not_keep_the_landing_states_coarse(monkeypatch):
    w = 0.05 * np.random.default_rng(0).standard_cauchy((100_000, 2))
    problem = problem_of({"a": "0.8 * a + v", "b": "0.8 * b + w"}, sampled(w), cells=20, budget=500_000)
    answers = [answer_of(problem)]
    monkeypatch.setattr("npe2storm.abstraction.known.bins.WIDEST", np.inf)
    capped, whole = (np.mean(each.upper - each.lower) for each in (*answers, answer_of(problem)))
    assert capped < 0.75 * whole


def test_a_model_that_outgrows_its_budget_is_begun_again(monkeypatch):
    w = np.random.default_rng(0).normal(0, 0.04, (20_000, 2))
    problem = problem_of({"a": "a + 0.3 * b + v", "b": "0.7 * b + w"}, sampled(w), budget=300_000)
    size = run(problem, engine="native").model.n_transitions
    monkeypatch.setattr(planning, "RETRIES", 0)
    assert size < 375_000 < run(problem, engine="native").model.n_transitions


def test_the_noise_that_matters_least_is_conditioned_on_the_other_in_whatever_order_they_come():
    w, widths = np.random.default_rng(0).normal(0, 0.15, (20_000, 2)), []
    for one, other in ("ab", "ba"):
        dynamics = {one: f"{one} + v", other: f"0.3 * {other} + w"}
        for noise in (sampled(w), dict(reversed(sampled(w).items()))):
            answer = answer_of(problem_of(dict(sorted(dynamics.items())), noise, budget=300_000))
            widths.append(np.mean(answer.upper - answer.lower))
    assert widths[0] == widths[1] and widths[2] == widths[3] and max(widths) < 1.05 * min(widths)


def test_long_runs_of_landing_states_stop_at_a_label():
    """The samples' box ends just short of the edge, so only what lies beyond it may leave."""
    w = np.random.default_rng(0).normal(size=(5000, 2))
    problem = problem_of({"a": "v", "b": "w"}, sampled(0.9 * w / np.abs(w).max(0)), budget=1_000_000)
    assert answer_of(problem).lower.min() > 1 - 3 * 12 / 5000
