import numpy as np
import pytest
from pytest import approx

from npe2storm.arrays import mesh
from npe2storm.errors import InputError
from npe2storm.laws.kernel import steepest_slope as lipschitz
from npe2storm.laws.kernel.density import ConditionalDensity, kernel_matrix
from npe2storm.laws.kernel.kernels import KERNELS
from npe2storm.laws.kernel.slopes import slopes_at


def estimate_of(d, kernel="gaussian", n=1500):
    rng, h = np.random.default_rng(d), np.array([0.15, 0.2][:d]) / KERNELS[kernel].deviation
    x = rng.random((n, d))
    return ConditionalDensity(x, np.sin(2 * x[:, ::-1]) + rng.normal(0, 0.2, x.shape), h, h, KERNELS[kernel])


@pytest.mark.parametrize("kernel", ["gaussian", "quartic", "triweight"])
def test_derivatives_against_finite_differences(kernel):
    estimate = estimate_of(2, kernel)
    x, y = np.random.default_rng(0).random((2, 6, 2))
    for slopes, nudge in zip(slopes_at(estimate, x, y)[0], np.eye(2) * 1e-6):
        difference = estimate.density(x + nudge, y) - estimate.density(x - nudge, y)
        assert slopes == approx(difference / 2e-6, abs=1e-5)


def test_edge_free_slopes_are_those_of_weighted_least_squares():
    estimate, x, y = estimate_of(2), np.array([[0.0, 0.6]]), np.array([[0.8, 0.2]])
    root = np.sqrt(kernel_matrix(x, estimate.x, estimate.h_x, estimate.kernel)).T
    outcome = kernel_matrix(y, estimate.y, estimate.h_y, estimate.kernel).T
    fit = np.linalg.lstsq(root * np.c_[np.ones(len(root)), estimate.x], root * outcome)[0]
    assert slopes_at(estimate, x, y, edge_free=True)[0].ravel() == approx(fit[1:, 0])


@pytest.mark.parametrize("binned", [True, False])
@pytest.mark.parametrize("edge_free", [False, True])
@pytest.mark.parametrize(("d", "kernel"), [(1, "gaussian"), (1, "quartic"), (2, "gaussian")])
def test_the_search_finds_the_maximum_of_a_dense_lattice(d, kernel, edge_free, binned, monkeypatch):
    if not binned:
        monkeypatch.setattr(lipschitz, "_affordable_nodes", lambda *_: None)
    estimate, points = estimate_of(d, kernel), mesh([np.linspace(0, 1, 300 if d == 1 else 25)] * d)
    dense = np.abs(slopes_at(estimate, points, points, edge_free)[0]).max((1, 2))
    found = lipschitz.steepest(estimate, np.repeat([[0.0], [1.0]], 2 * d, axis=1), edge_free).slopes
    assert (found > (0.998 if binned else 0.97) * dense).all() and (found < 1.02 * dense).all()


@pytest.mark.parametrize("kernel", ["uniform", "triangle", "epanechnikov"])
def test_a_kernel_without_a_derivative_is_refused(kernel):
    with pytest.raises(InputError, match="lacks the derivative"):
        lipschitz.steepest(estimate_of(1, kernel), np.array([[0.0, 0], [1, 1]]))
