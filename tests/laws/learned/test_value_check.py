"""Window sums against plain loops, and the check on the value function against laws that are known."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import poisson

from npe2storm.laws.learned.value_check import ValueCheck, upper_error
from npe2storm.laws.learned.windows import Field, View

WORTH = np.array([1.0, 0.0])  # of going on, and of failing


@pytest.mark.parametrize("side", [1, 2, 4, 16])
def test_windows_are_all_the_cubes_of_bins(side):
    rng = np.random.default_rng(0)
    z, weights = np.c_[rng.random(300), rng.integers(0, 3, 300)], rng.random((1, 300))
    view = View.of(z, (0, 1))
    bins, sides = np.transpose(np.unravel_index(view.bin, view.shape)), np.minimum(side, view.shape)
    sums, worst = view.window_sums(view.binned(weights), side)[0], np.zeros(view.shape)
    for last in product(*map(range, sums.shape)):
        assert sums[last] == pytest.approx(weights[0, ((bins <= last) & (bins > last - sides)).all(1)].sum())
        within = tuple(slice(max(end - size + 1, 0), end + 1) for end, size in zip(last, sides))
        worst[within] = np.maximum(worst[within], sums[last])
    assert view.shape[1] == 3 and np.array_equal(view.worst_around(sums, side), worst)


def test_a_field_gives_its_greatest_value_on_each_box_at_any_time():
    rng = np.random.default_rng(0)
    view = View.of(rng.random((2000, 3)), (1, 2))
    field, starts = Field(view, rng.random(view.shape)), np.array([-1, 0.1, 0.5, 0.5])
    ends = starts + [1.05, 0.3, 0, 9]
    first, last = np.searchsorted(view.edges[0], [starts, ends])
    expected = [field.table[a : b + 1].max() for a, b in zip(first, last)]
    assert field.greatest([(starts[:2], ends[:2]), (starts, ends)]).tolist() == [expected]


@pytest.mark.parametrize("count", [0, 1, 5, 40])
def test_the_error_of_a_count_is_about_that_of_the_exact_bound(count):
    assert 0.015 < poisson.cdf(count, count + upper_error(np.float64(count), 1, 1.96)) < 0.04


def shortfall(rate, seed, n=5000, as_log=False):
    """Failures at `rate(x, time)`, against a law that spreads them evenly; at 21 places."""
    rng = np.random.default_rng(seed)
    x, time = rng.random((n, 1)), np.arange(n)
    failed = rng.random(n) < rate(x[:, 0], time / n)
    outcomes = np.column_stack([failed, *(rng.permutation(failed) for _ in range(16))])
    check = ValueCheck(x, time if as_log else None, outcomes, 2.24)
    places = (np.linspace(0, 1, 21),) * 2
    found = [each.value.greatest([places]) for each in check.shortfalls(WORTH, outcomes.astype(np.int32))]
    return failed.mean() + np.max(
        [np.zeros(21), *np.broadcast_arrays(places[0], *found)[1:]], axis=0
    ), failed.mean()


def test_a_dozen_failures_in_one_fifth_of_the_range_are_put_there():
    rates = np.array([shortfall(lambda x, time: 0.012 * (x > 0.8), seed)[0] for seed in range(30)])
    assert np.mean(rates[:, 17:] >= 0.012) > 0.9
    assert rates[:, 17:].mean() < 0.04 and rates[:, :10].mean() < 0.006


def test_failures_that_happen_everywhere_alike_are_seldom_suspected():
    found = [shortfall(lambda x, time: 0.02, seed) for seed in range(40)]
    assert sum((rates > pooled).any() for rates, pooled in found) <= 6


def test_a_bad_season_counts_at_every_place():
    def rate(x, time):
        return 0.005 + 0.05 * (np.abs(time - 0.4) < 0.06)

    assert (shortfall(rate, 0, as_log=True)[0] >= 0.055).all()
    assert (shortfall(rate, 0)[0] < 0.02).all()
