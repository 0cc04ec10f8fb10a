import numpy as np
import pytest
from pytest import approx
from scipy.integrate import quad
from scipy.stats import gaussian_kde

from npe2storm.errors import InputError
from npe2storm.laws.kernel.bandwidths import CrossValidation, select_bandwidth
from npe2storm.laws.kernel.binning import Nodes, along_axes, spread
from npe2storm.laws.kernel.density import ConditionalDensity, kernel_density, kernel_matrix
from npe2storm.laws.kernel.kernels import GAUSSIAN, KERNELS, kernel_named

each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def test_canonical_bandwidths_are_those_of_table_1():
    table = [1.3510, 1.8890, 1.7188, 2.0362, 2.3122, 0.7764]
    assert [kernel.canonical_bandwidth for kernel in KERNELS.values()] == approx(table, abs=1e-3)
    assert kernel_named("biweight") is KERNELS["quartic"]
    with pytest.raises(InputError, match="did you mean 'gaussian'"):
        kernel_named("gausian")


@each_kernel
def test_cdf_slope_and_convolution_follow_from_the_density(kernel):
    u = np.array([-1.4, -0.7, -0.2, 0.3, 0.9])
    assert kernel.cdf(np.array([-np.inf, np.inf])).tolist() == [0, 1]
    assert (kernel.cdf(u + 1e-6) - kernel.cdf(u - 1e-6)) / 2e-6 == approx(kernel.density(u), abs=1e-6)
    assert (kernel.density(u + 1e-6) - kernel.density(u - 1e-6)) / 2e-6 == approx(kernel.slope(u), abs=1e-6)
    overlap = quad(lambda v: kernel.density(v) * kernel.density(0.6 - v), -8, 8, points=[-0.4, 0, 0.6, 1])[0]
    assert kernel.convolved(np.array(0.6)) == approx(overlap, abs=1e-4)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_rules_and_density_agree_with_scipy(rule):
    samples = np.random.default_rng(0).normal(size=(3000, 1))
    points, h = np.linspace(-2, 2, 9)[:, None], select_bandwidth(samples, rule)
    assert kernel_density(points, samples, h) == approx(gaussian_kde(samples.T, rule)(points.T), rel=1e-3)
    assert select_bandwidth(np.zeros((256, 1)), "rate") == approx(0.5)


@each_kernel
@pytest.mark.parametrize("d", [1, 2])
def test_cross_validation_score_against_the_double_sum(kernel, d):
    n, h = 500, np.array([0.3, 0.5][:d]) / kernel.deviation
    points = np.random.default_rng(0).normal(size=(n, d))
    u = (points[:, None] - points) / h
    left_out = kernel.density(u).prod(2).sum() - n * kernel.peak**d
    direct = (kernel.convolved(u).prod(2).sum() / n**2 - 2 * left_out / (n * (n - 1))) / h.prod()
    assert CrossValidation(points, kernel).score(h) == approx(direct, rel=3e-3)


def test_cross_validation_adapts_to_each_axis_and_to_heavy_tails():
    rng = np.random.default_rng(0)
    humps = np.c_[rng.normal(size=20_000), rng.normal(0, 0.1, 20_000) + rng.choice([-1, 1], 20_000)]
    assert select_bandwidth(humps, "cv") == approx([0.2, 0.022], rel=0.4)
    assert 0.05 < select_bandwidth(rng.standard_cauchy((20_000, 1)), "cv") < 0.3


def test_probability_is_the_integral_of_the_conditional_density():
    rng = np.random.default_rng(0)
    x = rng.random((300, 1))
    estimate, at = ConditionalDensity.fit(x, x + rng.normal(size=x.shape)), np.array([[0.4]])
    integral = quad(lambda y: estimate.density(at, np.array([[y]])).item(), -0.5, 1)[0]
    assert estimate.probability(at, np.array([[-0.5]]), np.array([[1.0]])).item() == approx(integral)


def test_binned_sums_against_direct_ones():
    rng, h = np.random.default_rng(0), np.array([0.05, 0.2])
    samples, values, grid = rng.random((5000, 2)), rng.random((5000, 3)), np.linspace(0, 1, 7)
    nodes = [Nodes.covering(0, 1, width, GAUSSIAN, 2) for width in h]
    binned = along_axes([axis.density(grid) for axis in nodes], spread(samples, nodes, values))
    points = np.stack(np.meshgrid(grid, grid, indexing="ij"), -1).reshape(-1, 2)
    assert binned.reshape(-1, 3) == approx(kernel_matrix(points, samples, h, GAUSSIAN) @ values, rel=1e-3)
