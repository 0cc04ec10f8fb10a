"""Each against its definition."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import gammainc, gammaincc

from npe2storm.laws.learned.residual_law import HatLattice, _Outcomes
from npe2storm.laws.learned.support import Support
from npe2storm.laws.learned.trend.polynomial import fit_polynomial
from npe2storm.laws.learned.trend.score_steps import _best_score
from npe2storm.laws.learned.trend.terms import Design
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.value_check import _too_low


@pytest.mark.parametrize("counts", [(1, 1), (3, 1), (5, 3)])
def test_the_nodes_are_scored_without_each_sample(counts):
    rng = np.random.default_rng(0)
    z, classes = rng.random((200, 2)), [rng.integers(kinds, size=200) for kinds in (8, 5, 2)]
    nodes, expected = HatLattice(np.zeros(2), np.ones(2), counts), 0.0
    weights = np.zeros((len(nodes), len(z)))
    for own, (members, weight) in zip(weights, nodes.members(z)):
        own[members] = weight
    for label in classes:
        for i in range(len(z)):
            others, alike = weights * (np.arange(len(z)) != i), label == label[i]
            chance = (others @ alike + TUNING.node_prior * alike.mean()) / (others.sum(1) + TUNING.node_prior)
            expected += np.log(weights[:, i] @ chance)
    assert _Outcomes(classes).held_out_score(nodes, z) == pytest.approx(expected, rel=1e-9)


def test_no_window_that_is_passed_over_would_have_failed():
    rng, n = np.random.default_rng(0), 100_000
    jump, expected = rng.choice([-1, 1], n) * rng.uniform(0.1, 1, n), 10 ** rng.uniform(-3, 3, n)
    deficit = rng.uniform(0.01, 8, n) * np.abs(jump) * np.sqrt(expected)
    seen, level = (expected + deficit / jump).clip(0), TUNING.check_level * 10 ** rng.uniform(-6, 0, n)
    fails = np.where(jump > 0, gammainc(seen, expected), gammaincc(seen + 1, expected)) < level
    assert 0.1 < fails.mean() < 0.9
    assert np.array_equal(_too_low(deficit, expected * jump**2, -expected * jump**3, level), fails)


def test_the_score_solves_its_normal_equations():
    rng = np.random.default_rng(0)
    z, noise = rng.random((5000, 1)), rng.exponential(size=5000)
    score = _best_score(fit_polynomial(Design(z), noise, 1e-6), noise)
    ramps = np.array([noise.clip(a, b) / (b - a) for a, b in zip(score.knots, score.knots[1:])])
    values, slopes = score(noise)
    assert values == pytest.approx(np.interp(noise, score.knots, score.values))
    assert slopes == pytest.approx((score(noise + 1e-9)[0] - values) / 1e-9, abs=1e-3)
    mean_slopes = np.histogram(noise, score.knots)[0] / len(noise) / np.diff(score.knots)
    assert values.mean() == pytest.approx(0) and np.cov(values, ramps)[0, 1:] == pytest.approx(mean_slopes)


def test_a_point_is_known_if_its_nearest_sample_vouches_for_it():
    rng = np.random.default_rng(0)
    z = np.r_[rng.beta(8, 8, (1500, 2)), [[0, 0], [1, 1]]]
    spacing = np.sort(cdist(z, z))[:, TUNING.neighbours]
    spacing = spacing.clip(max=TUNING.stray_spacing * np.quantile(spacing, 0.9))
    support = Support(np.r_[z, z[:100]])
    for points in rng.random((3, 1000, 2)):
        distances = cdist(points, z)
        known = distances.min(1) <= spacing[distances.argmin(1)] * np.sqrt(TUNING.hole / TUNING.neighbours)
        assert 0.2 < known.mean() < 0.98 and np.array_equal(support(points), known)
