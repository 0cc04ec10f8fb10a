"""The default estimator on systems whose trend and noise are known."""

import numpy as np
import pytest
from pytest import approx
from small_problems import tuned

from npe2storm.laws.learned.fit import fit_law
from npe2storm.laws.learned.saturation import find_limits
from npe2storm.laws.learned.support import Support
from npe2storm.laws.learned.trend import piecewise as trend
from npe2storm.space.axis import axis_over

TRENDS = {
    "linear": lambda z: 0.5 * z[:, 0] - 0.2 * z[:, 1],
    "curved": lambda z: np.sin(2 * z[:, 0]) * z[:, 1],
    "switch": lambda z: 0.5 * z[:, 0] + 0.6 * (z[:, 1] > 0.2),
    "slanted switch": lambda z: 0.5 * z[:, 0] + 0.6 * (z[:, 0] + 0.7 * z[:, 1] > 0.1),
    "dead zone": lambda z: z[:, 0] - z[:, 0].clip(-0.4, 0.4),
}


def sampled(mean, n=4000, noise=lambda z, rng: rng.normal(0, 0.1, len(z)), seed=0):
    """The second coordinate is an input."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(-1, 1, (n, 2))
    return z, mean(z) + noise(z, rng)


def fitted(z, y, edge="leave"):
    return fit_law(z, y[:, None], [axis_over("x", -1, 1, edge)])


@pytest.mark.parametrize("name", TRENDS)
def test_the_trend_is_found_and_its_box_holds_the_truth(name):
    z, held = np.random.default_rng(99).uniform(-1, 1, (2000, 2)), []
    for seed in range(6):
        forecast = fitted(*sampled(TRENDS[name], seed=seed)).forecast(z, 2.24)
        truth = TRENDS[name](z)[:, None]
        truth += np.median(forecast.mean - truth)  # an error common to all places moves into the residuals
        assert np.median(np.abs(forecast.mean - truth)) < 0.01
        assert np.median(forecast.hi - forecast.lo) < 0.06
        held.append((forecast.lo <= truth) & (truth <= forecast.hi))
    assert np.mean(held) > 0.88  # the misses of one seed come together, so few seeds scatter widely


def test_a_sharp_edge_of_the_noise_pins_the_trend_down_better_than_least_squares_can():
    ours, plain, held = [], [], []
    for seed in range(6):
        z, y = sampled(TRENDS["linear"], 8000, lambda z, rng: rng.exponential(0.1, len(z)), seed)
        forecast, truth = fitted(z, y).forecast(z, 2.24), TRENDS["linear"](z)[:, None]
        truth += np.mean(forecast.mean - truth)
        ours.append(np.var(forecast.mean - truth))
        plain.append(np.var(z @ np.linalg.lstsq(z, y - y.mean())[0] - truth[:, 0]))
        held.append((forecast.lo <= truth) & (truth <= forecast.hi))
    assert np.mean(ours) < np.mean(plain) / 4 and np.mean(held) > 0.95


def test_noise_without_a_mean_does_not_bend_the_trend():
    z, y = sampled(TRENDS["curved"], noise=lambda z, rng: 0.1 * rng.standard_cauchy(len(z)))
    assert np.abs(fitted(z, y).forecast(z, 0).mean[:, 0] - TRENDS["curved"](z)).mean() < 0.025


def test_refining_on_all_samples_is_as_good_as_searching_them_all(monkeypatch):
    z, y = sampled(TRENDS["switch"], 20_000)
    whole = trend.fit_trend(z, y, 1e-6)(z)
    monkeypatch.setattr(trend, "SEARCH_SAMPLES", 4000)
    assert np.median(np.abs(trend.fit_trend(z, y, 1e-6)(z) - whole)) < 0.003


def test_the_pool_is_split_only_along_an_axis_where_the_noise_changes():
    assert fitted(*sampled(TRENDS["linear"])).noise.nodes.counts == (1, 1)
    law = fitted(*sampled(TRENDS["linear"], noise=lambda z, rng: rng.normal(0, 0.15 + 0.1 * z[:, 1])))
    assert law.noise.nodes.counts[0] == 1 < law.noise.nodes.counts[1]
    first, last = (np.cov(cloud.T, aweights=w) ** 0.5 for cloud, w in map(law.noise.cloud, (0, -1)))
    assert first < 0.1 and last > 0.2


def test_a_small_odd_patch_is_not_discarded_as_outliers():
    def mean(z):
        return TRENDS["linear"](z) + 0.9 * (np.linalg.norm(z - 0.4, axis=1) < 0.08)

    law, spots = fitted(*sampled(mean)), np.array([[0.4, 0.4], [-0.4, 0.4]])
    forecast = law.forecast(spots, 2.5)
    assert np.abs(law.noise.residuals).max() < 0.5  # the patch's samples stay out of the pooled noise
    assert forecast.lo[0] <= mean(spots)[0] <= forecast.hi[0]
    assert forecast.hi[1] - forecast.lo[1] < 0.05


def test_the_local_test_rarely_cries_wolf():
    alarms = [fitted(*sampled(TRENDS["linear"], 1000, seed=seed)).patches is not None for seed in range(30)]
    assert sum(alarms) <= 2


def test_a_repeated_extreme_is_a_saturation_but_rounding_is_not():
    y = np.random.default_rng(0).normal(size=3000)
    assert find_limits(y.clip(max=1.5)) == (-np.inf, 1.5)
    assert find_limits(y) == find_limits(y.round(1)) == (-np.inf, np.inf)
    assert find_limits(y.clip(-1).round(1)) == (-1, np.inf)


def test_the_trend_and_noise_are_recovered_behind_a_saturation():
    z, y = sampled(lambda z: z[:, 0])
    law = fitted(z, y.clip(max=0.7))
    assert law.limits.ravel().tolist() == [-np.inf, 0.7]
    assert law.forecast(np.array([[0.75, 0]]), 0).mean.item() == approx(0.75, abs=0.03)
    assert law.residuals.std() == approx(0.1, abs=0.01)


def test_an_angle_is_unwrapped():
    z, y = sampled(lambda z: z[:, 0] + 0.5)
    assert fitted(z, (y + 1) % 2 - 1, "wrap").residuals.std() == approx(0.1, abs=0.01)


def test_nothing_is_known_in_a_hole_or_beyond_the_data_but_all_between_even_samples():
    z, y = sampled(TRENDS["linear"])
    ring = np.linalg.norm(z, axis=1) > 0.4
    assert fitted(z[ring], y[ring]).knows(np.array([[0, 0], [1.1, 0], [0.7, 0]])).tolist() == [0, 0, 1]
    assert fitted(z, y).knows(np.random.default_rng(1).uniform(-1, 1, (50_000, 2))).all()


def test_a_stray_sample_does_not_vouch_for_the_gap_before_it():
    z, gap = np.r_[np.linspace(0, 1, 1000), 3][:, None], np.array([[2.5]])
    assert not Support(z)(gap).any()
    with tuned(stray_spacing=1e9):
        assert Support(z)(gap).all()


def test_samples_that_thin_out_towards_the_edge_still_speak_for_it():
    for seed in range(10):
        z = np.random.default_rng(seed).normal(0, 0.4, (20_000, 1))
        assert Support(z[np.abs(z[:, 0]) <= 1])(np.array([[-1], [1], [1.1]])).tolist() == [True, True, False]
