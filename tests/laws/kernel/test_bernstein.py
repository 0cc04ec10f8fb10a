"""Every variance formula against simulation, at the centre of a cube on which X is uniform."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

from npe2storm.laws.kernel import asymptotics
from npe2storm.laws.kernel.bernstein import Design, Term
from npe2storm.laws.kernel.density import ConditionalDensity, kernel_density
from npe2storm.laws.kernel.kernels import GAUSSIAN, KERNELS
from npe2storm.laws.kernel.slopes import slopes_at

SIDE, SD = 2.0, 2.0


def terms(d, kernel, h_x, h_y, sd=SD, n=1_000_000):
    """Per sample, the kernels in x and y and the first's derivative, at x = y = 0."""
    rng = np.random.default_rng(d)
    x = rng.uniform(-SIDE / 2, SIDE / 2, (n, d))
    factors = kernel.density(x / h_x) / h_x
    in_y = (kernel.density(rng.normal(0, sd, (n, d)) / h_y) / h_y).prod(1)
    return factors.prod(1), in_y, kernel.slope(-x[:, 0] / h_x) / h_x**2 * factors[:, 1:].prod(1)


@pytest.mark.parametrize("kernel", [GAUSSIAN, KERNELS["quartic"]], ids=["gaussian", "quartic"])
@pytest.mark.parametrize("d", [1, 2])
def test_lemma_3_4(d, kernel):
    h_x, h_y, f = 0.2 / kernel.deviation, 0.3 / kernel.deviation, norm.pdf(0, scale=SD) ** d
    design = Design(1, np.full(d, SIDE), np.full(d, h_x), np.full(d, h_y), kernel)
    in_x, in_y, slope = terms(d, kernel, h_x, h_y)
    cross = in_x * (in_y - f) / SIDE**d
    for term, values, second_moment in [
        (design.marginal(), in_x, np.mean(in_x**2)),
        (design.cross_product(f), cross, np.mean((in_x * in_y / SIDE**d) ** 2)),
        (design.marginal_slope(), slope, slope.var()),
        (design.joint_slope(f), slope * in_y, np.var(slope * in_y)),
    ]:
        assert term.variance == approx(second_moment, rel=0.1)
        assert (
            values.var() <= 1.1 * term.variance and np.abs(values - values.mean()).max() <= 1.01 * term.size
        )
    assert asymptotics.kernel_moment(4, 0, SIDE**-d, design.h_x, kernel) == approx(np.mean(in_x**4), rel=0.05)


@pytest.mark.parametrize("d", [1, 2])
def test_lemma_c_1_holds_without_a_density(d):
    design = Design(1, np.full(d, SIDE), np.full(d, 0.2), np.full(d, 0.2))
    in_x, in_y, slope = terms(d, GAUSSIAN, 0.2, 0.2, sd=0)
    assert design.joint_slope(None).variance == approx(np.var(slope * in_y), rel=0.03)
    assert design.cross_product(None).variance > np.mean((in_x * in_y / SIDE**d) ** 2)


def test_bernstein_radius_solves_the_inequality():
    radius = Term(variance=0.3, size=2).radius(50, tau=4)
    assert 50 * radius**2 / (2 * 0.3 + 2 * 2 * radius / 3) == approx(4)


def test_bias_and_variance_of_the_estimators():
    rng, n, h, at = np.random.default_rng(0), 4000, np.array([0.2]), np.zeros((1, 1))
    runs = []
    for _ in range(1500):
        x, noise = rng.uniform(-1, 1, (n, 1)), rng.normal(size=(n, 1))
        estimate = ConditionalDensity(x, x / 2 + noise, h, h)
        runs.append([kernel_density(at, noise, h), estimate.density(at, at), slopes_at(estimate, at, at)[0]])
    plain, conditional, slope = np.array([[value.item() for value in run] for run in runs]).T
    f, design = norm.pdf(0), Design(n, np.array([2.0]), h, h)
    assert plain.mean() - f == approx(asymptotics.density_bias(np.array([-f]), h), rel=0.12)
    assert plain.var() + f**2 / n == approx(asymptotics.density_variance(f, n, h), rel=0.12)
    assert conditional.mean() - f == approx(
        asymptotics.conditional_bias(np.array([-f / 4, -f]), np.zeros(1), h, h), rel=0.15
    )
    assert conditional.var() == approx(asymptotics.conditional_variance(f, 0.5, n, h, h), rel=0.12)
    # Lemma 3.13 drops the integral of the squared slope, and the centring that (A.3) has.
    dropped = GAUSSIAN.slope_energy * (1 - 0.2 * f / GAUSSIAN.moment(2, 0))
    assert slope.var() == approx(design.slope_variance(f) * dropped, rel=0.15)
    assert np.abs(slope).max() < design.slope_error(f, (0.3, 0.1), 0.13, tau=8)
    assert np.abs(conditional - f).max() < design.probability_error(1, f, f, tau=8)


def test_bias_where_the_samples_are_uneven():
    rng, h, at, y = np.random.default_rng(0), np.array([0.2]), np.ones((1, 1)), np.full((1, 1), 2.0)
    x = rng.normal(size=(3_000_000, 1))
    found = ConditionalDensity(x, x + rng.normal(size=x.shape), h, h).density(at, y).item()
    # One deviation from the mean, the density has no curvature and its slope equals its height.
    f = norm.pdf(1)
    assert found - f == approx(asymptotics.conditional_bias(np.zeros(2), np.array([-f]), h, h), rel=0.25)


def test_amise_is_least_at_the_normal_reference_bandwidth():
    x, widths = np.linspace(-8, 8, 801)[:, None], np.linspace(0.1, 0.5, 401)
    errors = [asymptotics.amise((x**2 - 1) * norm.pdf(x), 0.02, 1000, np.array([h])) for h in widths]
    assert widths[np.argmin(errors)] == approx((4 / 3000) ** 0.2, abs=1e-3)


@pytest.mark.parametrize(
    ("n", "published", "corrected"), [(1e4, 0.079, 0.090), (6e4, 0.051, 0.058), (1e5, 0.045, 0.051)]
)
def test_half_widths_of_example_5_2(n, published, corrected):
    design = Design.at_rate(n, np.array([2.0]))
    assert design.lipschitz_margin(1, (0.5, 0.5), published=True) == approx(published, abs=6e-4)
    assert design.lipschitz_margin(1, (0.5, 0.5)) == approx(corrected, abs=6e-4)


@pytest.mark.parametrize("d", [1, 2])
def test_uniform_bounds_fall_at_the_stated_rate_up_to_a_logarithm(d):
    few, many = (Design.at_rate(n, np.ones(d)) for n in (1e30, 1e40))
    for error in (
        lambda design: design.uniform_probability_error(0.1, 1, 1, 1, 0.05),
        lambda design: design.lipschitz_error(1, (1, 1), 1, 0.05),
    ):
        assert np.log10(error(many) / error(few)) / 10 == approx(-1 / (3 + d), abs=0.01)
