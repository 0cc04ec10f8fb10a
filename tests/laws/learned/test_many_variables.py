"""The law for many variables, against systems whose laws are known."""

from unittest import mock

import numpy as np
import pytest
from small_problems import tuned

from npe2storm.data.transitions import Actions, Transitions
from npe2storm.errors import InputError
from npe2storm.laws.learned.support import Support
from npe2storm.laws.learned.trend.piecewise import fit_trend, searched
from npe2storm.solvers.forward.checks import find_misfit, find_uneven_worth
from npe2storm.solvers.forward.pools import fit_pools
from npe2storm.solvers.forward.tuning import TUNING
from npe2storm.space.axis import ValueAxis, axis_over
from npe2storm.space.grid import Grid


def cube(d, n=6000, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (n, d)), rng


def law_of(x, y, axes=None):
    axes = axes or [axis_over(f"x{i}", -1, 1) for i in range(x.shape[1])]
    return fit_pools(Grid(tuple(axes)), Transitions(x, y, Actions.named(), np.zeros(len(x), int)))


def draws(law, point, count=20_000):
    luck = np.random.default_rng(1).random((1, count))
    return law.step(np.array([point], float), np.zeros(1, int), luck)[0][0]


def error_of(function, noise=lambda rng, n: rng.normal(0, 0.1, n), d=10):
    """The root of the mean squared error at fresh points."""
    z, rng = cube(d)
    trend = fit_trend(z, function(z) + noise(rng, len(z)), 1e-6, searched(z, many=True))
    fresh = cube(d, seed=1)[0]
    return np.sqrt(np.mean((trend(fresh) - function(fresh)) ** 2))


def test_a_few_products_are_found_among_twenty_variables():
    assert error_of(lambda z: z[:, 3] * z[:, 17] + z[:, 3] ** 2 * z[:, 17] - z[:, 5] ** 3, d=20) < 0.015


def test_a_saturation_along_a_slanted_direction_takes_a_ridge():
    def saturating(z):
        return z[:, 0] + np.clip(z @ np.linspace(-1, 2, 10), -0.7, 0.7)

    assert error_of(saturating) < 0.02
    with mock.patch("npe2storm.laws.learned.trend.ridges.MOST_RIDGES", 0):
        assert error_of(saturating) > 0.1


@pytest.mark.parametrize(
    ("without", "function"),
    [
        ({"terms_for_a_ridge": 99}, lambda z: z[:, 0] + 0.5 * np.tanh(z[:, 1:4].sum(1))),
        ({"intricate_degree": 99}, lambda z: z[:, 0] + (2 * z[:, 1]).clip(-0.5, 0.5)),
    ],
)
def test_a_polynomial_that_only_imitates_a_ridge_or_a_kink_is_seen_through(without, function):
    error = error_of(function, d=6)
    with tuned(**without):
        assert error_of(function, d=6) > 1.4 * error


def test_noise_without_a_mean_does_not_bend_the_trend():
    def cauchy(rng, n):
        return 0.05 * rng.standard_cauchy(n)

    assert error_of(lambda z: np.sin(2 * z[:, 0]), cauchy) < 0.015
    with tuned(huber=1e9):
        assert error_of(lambda z: np.sin(2 * z[:, 0]), cauchy) > 0.05


def test_replicas_scatter_as_the_fits_of_fresh_samples_do():
    point, errors, spreads = np.full((1, 5), 0.6), [], []
    for seed in range(60):
        z, rng = cube(5, 800, seed)
        y = z[:, 0] * z[:, 1] + (0.05 + 0.1 * z[:, 0] ** 2) * rng.normal(size=len(z))
        trend = fit_trend(z, y, 1e-6, searched(z, many=True))
        errors.append(trend(point)[0] - 0.36)
        replicas = trend.replicas(z, y - trend(z), rng.choice([-1.0, 1.0], (len(z), 20)))
        spreads.append(np.std([replica(point) for replica in replicas]))
    assert np.sqrt(np.mean(np.square(errors)) / np.mean(np.square(spreads))) == pytest.approx(1, abs=0.25)


def test_noise_that_enters_through_one_force_stays_on_its_line():
    x, rng = cube(6)
    direction = np.array([1, -2, 0, 0, 0.5, 0])
    moves = draws(law_of(x, 0.5 * x + rng.normal(0, 0.1, (len(x), 1)) * direction), [0.4] * 6) - 0.2
    assert moves[:, 0].std() == pytest.approx(0.1, rel=0.05)
    assert np.abs(moves - moves[:, :1] * direction).max() < 0.03 and np.abs(moves[:, 2]).max() < 1e-5


def test_the_size_of_the_noise_follows_the_state():
    x, rng = cube(5, 12_000)
    law = law_of(x, 0.5 * x + (0.05 + 0.2 * x[:, 1:2] ** 2) * rng.normal(size=x.shape))
    for place in (0, 0.5, -0.9):
        assert draws(law, [0, place, 0, 0, 0]).std(0) == pytest.approx(0.05 + 0.2 * place**2, rel=0.15)


def test_a_clipped_edge_keeps_its_point_mass():
    x, rng = cube(5)
    law = law_of(x, (x + 0.1 + rng.normal(0, 0.1, x.shape)).clip(-1, 1), [axis_over("x", -1, 1, "clip")] * 5)
    assert np.mean(draws(law, [0.9, 0.8, 0, 0, 0]) == 1, axis=0)[:3] == pytest.approx(
        [0.5, 0.159, 0], abs=0.04
    )


@pytest.mark.parametrize("by", ["start", "landing"])
def test_a_mode_switches_where_the_system_does(by):
    x, rng = cube(5)
    x[:, 4] = rng.integers(2, size=len(x))
    y = 0.8 * x + 0.2 * x[:, 4:] + rng.normal(0, 0.1, x.shape)
    y[:, 4] = rng.random(len(x)) < np.where(x[:, 0] > 0.3, 0.7, 0.1) if by == "start" else y[:, 0] > 0.5
    law = law_of(x, y, [*[axis_over("x", -1, 1)] * 4, ValueAxis.of("on", [0, 1])])
    found = [draws(law, [place, 0, 0, 0, 1])[:, 4].mean() for place in (0.25, 0.5)]
    assert found == pytest.approx([0.1, 0.7] if by == "start" else [0.159, 0.841], abs=0.04)


def test_a_mode_that_follows_the_landing_by_chance_is_refused():
    x, rng = cube(5)
    x[:, 4] = rng.integers(2, size=len(x))
    y = 0.5 * x + rng.normal(0, 0.3, x.shape)
    y[:, 4] = rng.random(len(x)) < np.where(y[:, 0] > 0, 0.8, 0.2)
    with pytest.raises(InputError, match="next on depends on where the state lands"):
        law_of(x, y, [*[axis_over("x", -1, 1)] * 4, ValueAxis.of("on", [0, 1])])


def test_a_hole_in_two_of_twelve_variables_is_unknown_and_the_corners_are_known():
    z = cube(12, 20_000)[0]
    support = Support(z[(np.abs(z[:, [2, 7]]) > 0.2).any(1)], many=True)
    assert not support(np.zeros((1, 12))).any()
    assert support(np.sign(z[:500])).all()
    with tuned(remoteness=1.0):
        assert not Support(z, many=True)(np.sign(z[:500])).all()


def test_a_log_vouches_for_its_own_tails_but_not_for_inputs_that_it_never_tried():
    rng = np.random.default_rng(0)
    z, fresh = rng.normal(size=(2, 20_000, 8))
    for each in (z, fresh):
        each[:, 7] = each[:, :7].sum(1) + 0.05 * each[:, 7]  # a feedback law
    assert np.mean(~Support(z, many=True)(fresh)) < 0.001
    assert Support(z, many=True)(fresh + 2 * np.eye(8)[7]).mean() < 0.01
    with tuned(neighbours=0):
        assert np.sum(~Support(z, many=True)(fresh)) > 100


def test_the_checks_find_a_local_fault_and_pass_a_sound_law():
    x, rng = cube(6, 10_000)
    runs, calm = (rng.normal(0, 0.1, (2000, 6)), np.zeros(2000, int)), 0.8 * x + rng.normal(0, 0.1, x.shape)
    assert find_misfit(law := law_of(x, calm), *runs) is None
    dented = calm + 0.08 * (np.linalg.norm(x, axis=1, keepdims=True) < 1)
    assert find_misfit(law_of(x, dented), *runs).is_sure

    worth, uses = rng.normal(size=len(x)), np.ones(len(x))
    alarms = [find_uneven_worth(law, rng.permutation(worth), uses, *runs) for _ in range(40)]
    assert sum(map(bool, alarms)) <= 2 * TUNING.uneven_level * len(alarms)
    worth[np.flatnonzero(x[:, 3] > 0.5)[:12]] = -10
    alarm = find_uneven_worth(law, worth, uses, *runs)
    assert alarm.is_sure and abs(alarm.window.holds(x).mean() - 0.5) == pytest.approx(0.25, abs=0.07)
    with mock.patch.dict(vars(TUNING), jump_deviations=np.inf):
        assert not getattr(find_uneven_worth(law, worth, uses, *runs), "is_sure", False)


def test_a_faint_saturation_of_many_variables_is_followed():
    def faint(z):
        return 0.06 * np.tanh(z @ np.linspace(0.3, 0.8, 10) * 1.2)

    with tuned(ridge_charge=np.log(6000)):
        plain = error_of(faint)
    assert error_of(faint) < 0.6 * plain


def test_the_check_does_not_take_a_direction_without_noise_for_a_fault():
    x, rng = cube(4)
    y = 0.5 * x + rng.normal(0, 0.1, x.shape)
    y[:, 1] = y[:, 0] + 0.002 * (np.linalg.norm(x, axis=1) < 0.7)  # a fiftieth of the noise
    law, runs = law_of(x, y), (rng.normal(0, 0.1, (2000, 4)), np.zeros(2000, int))
    assert find_misfit(law, *runs) is None
    with mock.patch.dict(vars(TUNING), own_noise=1e-9):
        assert find_misfit(law, *runs).is_sure


@pytest.mark.parametrize("d", [5, 20])
def test_a_jump_stays_sharp(d):
    def drained(z):
        return np.where(z[:, 3] > 0.6, -0.8, z[:, 3] + 0.14) + 0.3 * z[:, 0]

    z, rng = cube(d)
    trend = fit_trend(z, drained(z) + rng.normal(0, 0.02, len(z)), 1e-6, searched(z, many=True))
    fresh = cube(d, seed=1)[0]
    assert np.mean(np.abs(trend(fresh) - drained(fresh)) > 0.01) < 0.005


@pytest.mark.parametrize("d", [1, 2, 3, 6, 20])
def test_runs_in_a_small_faulty_place_go_where_its_samples_went(d):
    x, rng = cube(d, 3000)
    y = 0.7 * x + rng.normal(0, 0.1, x.shape)
    y[:, 0] += 3 * (np.abs(x[:, -1] - 0.3) <= np.sort(np.abs(x[:, -1] - 0.3))[4])  # five samples
    law = law_of(x, y)
    failing = [np.mean(draws(law, [0] * (d - 1) + [place])[:, 0] > 2) for place in (0.3, 0)]
    assert failing[0] >= 0.5 and failing[1] == 0
    with tuned(jump_deviations=1e9):
        assert np.mean(draws(law_of(x, y), [0] * (d - 1) + [0.3])[:, 0] > 2) < 0.1


def test_the_local_test_rarely_cries_wolf_among_many_variables():
    def is_flagged(seed):
        x, rng = cube(8, 1500, seed)
        return law_of(x, 0.5 * x + rng.normal(0, 0.1, x.shape)).law.parts[0].law.patches is not None

    assert sum(map(is_flagged, range(20))) <= 2


def test_replicas_of_axes_that_share_their_noise_err_together():
    x, rng = cube(5, 2000)
    law = law_of(x, 0.5 * x + rng.normal(0, 0.1, (len(x), 1)) * [1, -2, 0, 0, 0])
    point, luck = np.full((1, 5), 0.8), np.full((1, 1), 0.5)
    moves = np.array([each.step(point, np.zeros(1, int), luck)[0].ravel() for each in law.replicas()])
    assert np.corrcoef(moves[:, 0], moves[:, 1])[0, 1] < -0.8


def test_a_model_gets_the_noise_without_its_scale():
    x, rng = cube(5)
    y = 0.5 * x + rng.normal(0, 0.1, x.shape) * np.c_[np.exp(x[:, 1]), np.ones((len(x), 4))]
    law = law_of(x, y).law
    assert law.parts[0].law.noise.scale.axes.tolist() == [0] and law.suited(True) is law
    noise = law.suited(False).parts[0].law.noise
    first, last = (np.cov(cloud[:, 0], aweights=w) ** 0.5 for cloud, w in map(noise.cloud, (0, -1)))
    assert noise.scale is None and first < 0.06 and last > 0.2
