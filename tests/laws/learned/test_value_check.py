"""Window sums against plain loops, and the check on the value function against laws that are known."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import poisson

from npe2storm.laws.learned.rates import local_rate
from npe2storm.laws.learned.value_check import ValueCheck, upper_error
from npe2storm.laws.learned.windows import Field, View

PLACES = np.linspace(0, 1, 21)


@pytest.mark.parametrize("side", [1, 2, 4, 16])
def test_windows_are_all_the_boxes_of_bins(side):
    rng = np.random.default_rng(0)
    z, weights = np.c_[rng.random(300), rng.integers(0, 3, 300)], rng.random((1, 300))
    view = View.of(z, (0, 1))
    bins, sides = np.transpose(np.unravel_index(view.bin, view.shape)), np.array(view.extent(side))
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


def failures(rate, seed, n=5000):
    """At `rate(x, time)`."""
    rng = np.random.default_rng(seed)
    x = rng.random((n, 1))
    return x, rng.random(n) < rate(x[:, 0], np.arange(n) / n)


def greatest(fields):
    return np.max(
        np.broadcast_arrays(0 * PLACES, *(each.greatest([(PLACES, PLACES)]) for each in fields)), axis=0
    )


def test_a_dozen_failures_in_one_fifth_of_the_range_are_put_there():
    found = (local_rate(*failures(lambda x, time: 0.012 * (x > 0.8), seed), 1.96) for seed in range(30))
    rates = np.array([greatest(rate.above) for rate in found])
    assert np.mean(rates[:, 17:] >= 0.012) > 0.9
    assert rates[:, 17:].mean() < 0.04 and rates[:, :10].mean() < 0.007


def test_a_rate_lies_within_its_bounds_even_in_a_narrow_place():
    def rate(x, time):
        return 0.02 * x + 0.5 * (np.abs(x - 0.5) < 0.005)

    found, truth = [local_rate(*failures(rate, seed), 1.96) for seed in range(20)], rate(PLACES, 0)
    lower = -np.array([greatest(Field(f.view, f.table + 1) for f in each.below) - 1 for each in found])
    held = (lower <= truth + 1e-12) & (truth <= np.array([greatest(each.above) for each in found]))
    assert held.mean() > 0.9 and held[:, 10].mean() > 0.7


def test_failures_that_happen_everywhere_alike_are_seldom_suspected():
    found = [local_rate(*failures(lambda x, time: 0.02, seed), 1.96) for seed in range(40)]
    assert sum(not rate.is_even for rate in found) <= 6


def test_a_bad_season_counts_at_every_place():
    x, failed = failures(lambda x, time: 0.005 + 0.05 * (np.abs(time - 0.4) < 0.06), 0)
    rng = np.random.default_rng(0)
    values = 1.0 - np.array(
        [failed, *(rng.permutation(failed) for _ in range(16))]
    )  # the law spreads them evenly
    as_log, as_table = (ValueCheck(x, time, 2.24).shortfalls(values) for time in (np.arange(len(x)), None))
    assert (failed.mean() + greatest(as_log) >= 0.055).all() and not as_table


@pytest.mark.parametrize("events", [[50], [20, 260, 480]])
def test_a_few_failures_cannot_show_that_they_happen_everywhere_alike(events):
    assert not local_rate(np.linspace(0, 1, 500)[:, None], np.isin(np.arange(500), events), 1.96).is_even
