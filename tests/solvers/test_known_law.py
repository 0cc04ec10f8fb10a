import linear_systems as system
import numpy as np
import pytest
from linear_systems import PUSHES, dense_bounds, points_in_cells, state_chances
from pytest import approx
from scipy.stats import expon, norm, poisson, uniform

from npe2storm.errors import InputError
from npe2storm.routes.lattice.methods import abstract
from npe2storm.routes.samples import gather


def bounds_of(problem):
    space, known = abstract(problem, gather(problem, None))
    return space, dense_bounds(space, known)


@pytest.mark.parametrize("far", [1, np.inf])
@pytest.mark.parametrize(
    "edges", [("leave",), ("leave", "leave"), ("clip", "wrap"), ("leave", "wrap", "clip")]
)
def test_intervals_enclose_the_law_closely(edges, far):
    regions = {"goal": [{"x0": [0.7, far]}]}
    space, (lower, upper) = bounds_of(
        system.problem("model-based", edges, 4, actions=PUSHES, regions=regions)
    )
    points = points_in_cells(space.grid, 50)
    for action, u in enumerate(PUSHES.values()):
        truth = state_chances(space, system.mean(points.reshape(-1, len(edges)), u))
        truth = truth.reshape(len(points), space.n_cells, -1)
        assert (lower[:, action] <= truth + 1e-9).all() and (
            truth <= upper[:, action] + upper[:, action, -1:]
        ).all()
        assert (upper - lower)[:, action].sum() < (1.3 if len(edges) == 1 else 1.7) * np.ptp(
            truth, axis=0
        ).sum()


def test_a_mixture_much_narrower_than_a_cell_is_enclosed():
    def law(x, u):
        return [(0.7, 3 * x - 1, norm(scale=[0.002, 0.05])), (0.3, np.sin(3 * x), norm(scale=0.01))]

    space, (lower, upper) = bounds_of(system.problem("model-based", ["leave"] * 2, data={"law": law}))
    points = points_in_cells(space.grid, 500).reshape(-1, 2)
    truth = 0.7 * state_chances(space, 3 * points - 1, [0.002, 0.05])
    truth = (truth + 0.3 * state_chances(space, np.sin(3 * points), 0.01)).reshape(-1, *lower[:, 0].shape)
    assert (lower[:, 0] <= truth + 1e-9).all() and (truth <= upper[:, 0] + 1e-9).all()


@pytest.mark.parametrize("noise", [expon(scale=0.1), uniform(-0.03, 0.06)])
def test_skewed_and_bounded_noise(noise):
    space, (lower, upper) = bounds_of(
        system.problem("model-based", data={"law": lambda x, u: (x - 0.05, noise)})
    )
    truth = np.diff(noise.cdf(space.grid.axes[0].lines - points_in_cells(space.grid, 4000) + 0.05))
    assert lower[:, 0, :-2] == approx(truth.min(0), abs=1e-6)
    assert upper[:, 0, :-2] == approx(truth.max(0), abs=2e-3)


def test_the_point_mdp_is_the_law_at_the_centres():
    space, (lower, upper) = bounds_of(system.problem("point-mdp", ["leave", "wrap"]))
    truth = state_chances(space, system.mean(space.grid.centres, []))
    assert lower[:, 0] == approx(truth, abs=1e-8) and upper[:, 0] == approx(truth, abs=1e-8)


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (lambda x, u: norm(x), "must return"),
        (lambda x, u: 1 / 0, "ZeroDivisionError"),
        (lambda x, u: (x[:1], norm()), "x's shape"),
        (lambda x, u: (x, norm(scale=1 + x)), "do not depend on x"),
        (lambda x, u: (x, norm(scale=0)), "must be positive"),
        (lambda x, u: (x, poisson(1)), "continuous"),
        (lambda x, u: [(0.5, x, norm())], "sum to 1"),
    ],
)
def test_a_bad_law_is_refused(law, message):
    with pytest.raises(InputError, match=message):
        bounds_of(system.problem("model-based", data={"law": law}))
