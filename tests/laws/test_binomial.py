import numpy as np
import pytest
from pytest import approx
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import poisson_binom

from npe2storm.laws.binomial import chernoff_upper, clopper_pearson


@pytest.mark.parametrize("trials", [1, 7, 100, 10**4, 10**8])
@pytest.mark.parametrize("mean", [0, 1e-6, 0.01, 0.5, 0.97, 1])
def test_chernoff_bound_lies_just_above_the_root(mean, trials):
    def excess(q):
        return trials * (rel_entr(mean, q) + rel_entr(1 - mean, 1 - q)) + np.log(1e-7)

    root = brentq(excess, mean, 1 - 1e-15, xtol=1e-18) if mean < 1 and excess(1 - 1e-15) > 0 else 1
    found = chernoff_upper(np.array([mean], float), np.array([trials]), 1e-7)[0]
    assert found >= root - 1e-12 and found - mean == approx(root - mean, rel=0.01, abs=1e-9)


def test_no_samples_say_nothing():
    assert chernoff_upper(np.zeros(1), np.zeros(1), 0.1) == 1


def test_clopper_pearson_covers_unequal_chances():
    rng, k = np.random.default_rng(0), np.arange(13)
    lower, upper = clopper_pearson(k, np.array(12), 0.05)
    lone = np.r_[0.0505, np.zeros(11)]  # the usual bound for one success fails here
    for chances in [lone, 1 - lone, *(rng.random((200, 12)) ** rng.uniform(0.1, 8, (200, 1)))]:
        mass = poisson_binom(chances).pmf(k)
        assert mass @ (lower > chances.mean()) <= 0.05 and mass @ (upper < chances.mean()) <= 0.05
