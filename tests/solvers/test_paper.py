import linear_systems as system
import numpy as np
import pytest
from linear_systems import PUSHES, dense_bounds, points_in_cells, state_chances
from pytest import approx
from scipy.stats import norm

from npe2storm.abstraction.cell_extremes import cell_extremes, lattice
from npe2storm.errors import InputError
from npe2storm.laws.kernel.density import ConditionalDensity
from npe2storm.laws.kernel.kernels import KERNELS
from npe2storm.problem import load_transitions
from npe2storm.routes.lattice.methods import abstract
from npe2storm.routes.samples import gather
from npe2storm.solvers.paper import rows as smoothing

BINNING_ERROR = 5e-4


def built(problem):
    data = load_transitions(problem)
    return data, *abstract(problem, gather(problem, None, data))


def direct_sum(space, points, x, y, h_x, h_y, weight=1):
    weights = np.ones((len(points), len(x))) * weight
    for axis, at, column, h in zip(space.grid.axes, points.T, x.T, h_x):
        turns = [-1, 0, 1] if axis.wraps else [0]
        weights *= sum(np.exp(-0.5 * ((at[:, None] - column + turn) / h) ** 2) for turn in turns)
    return weights @ state_chances(space, y, h_y) / weights.sum(1, keepdims=True)


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize(
    "edges", [("leave",), ("wrap",), ("leave", "leave"), ("clip", "wrap"), ("leave", "clip", "leave")]
)
def test_intervals_are_the_extremes_of_the_direct_sum(edges, in_blocks, monkeypatch):
    if in_blocks:
        monkeypatch.setattr(smoothing, "HISTOGRAM", 0)
        monkeypatch.setattr(smoothing, "BLOCK", 2 ** (4 + 5 * len(edges)))
    regions = {"goal": [{"x0": [0.7, 1]}], "far": [{"x0": [0.7, np.inf if edges[0] == "leave" else 1]}]}
    problem = system.problem("paper", edges, 3 if len(edges) > 2 else 5, 600, actions=PUSHES, regions=regions)
    data, space, paper = built(problem)
    lower, upper = dense_bounds(space, paper)
    points = points_in_cells(space.grid, 60)
    for action, widths in enumerate(paper.settings["bandwidth"].values()):
        own = data.action == action
        flat = points.reshape(-1, len(edges))
        direct = direct_sum(space, flat, data.x[own], data.y[own], widths["x"], widths["y"])
        direct = direct.reshape(len(points), space.n_cells, -1)
        assert (lower[:, action] <= direct + BINNING_ERROR).all()
        assert (direct <= upper[:, action] + BINNING_ERROR).all()
        assert (upper - lower)[:, action].sum() < 1.25 * np.ptp(direct, axis=0).sum()


def test_narrow_kernels_give_sparse_rows_that_hold_the_direct_sum():
    def calm(x, u, rng):
        return 0.9 * x + rng.normal(0, 0.01, x.shape)

    data = {"simulator": calm, "samples": 20000}
    problem = system.problem("paper", ["leave"] * 2, 20, estimator={"bandwidth": 0.01}, data=data)
    data, space, paper = built(problem)
    lower, upper = dense_bounds(space, paper)[:, :, 0]
    direct = direct_sum(space, space.grid.centres, data.x, data.y, [0.01] * 2, [0.01] * 2)
    assert (lower <= direct + 1e-3).all() and (direct <= upper + 1e-3).all()
    assert np.count_nonzero(upper) < 0.1 * upper.size and upper[:, -1].max() < 1e-6
    assert paper.expected_transitions() == approx(np.count_nonzero(upper), rel=0.4)


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_agrees_with_its_direct_sum(kernel):
    data, space, paper = built(system.problem("paper", estimator={"kernel": kernel}))
    lower, upper = dense_bounds(space, paper)[:, :, 0, : space.n_cells]
    points = points_in_cells(space.grid, 200)
    estimate = ConditionalDensity.fit(data.x, data.y, kernel=KERNELS[kernel])
    direct = estimate.probability(points.reshape(-1, 1), *space.grid.boxes).reshape(len(points), *lower.shape)
    tolerance = 6e-3 if kernel == "uniform" else 2e-3
    assert lower == approx(direct.min(0), abs=tolerance) and upper == approx(direct.max(0), abs=tolerance)


def test_pooled_inputs_are_further_coordinates():
    data, space, paper = built(system.problem("paper", inputs={"u": {"range": [0, 0.2], "levels": 21}}))
    lower, upper = dense_bounds(space, paper)[:, :, 7]
    h = np.hstack([data.x, data.u]).std(0) * len(data) ** (-1 / 6)
    weight = norm.pdf((data.u[:, 0] - 0.07) / h[1])
    h_y = data.y.std(0) * len(data) ** -0.2
    direct = direct_sum(
        space, points_in_cells(space.grid, 99).reshape(-1, 1), data.x, data.y, h[:1], h_y, weight
    )
    direct = direct.reshape(-1, *lower.shape)
    assert lower == approx(direct.min(0), abs=1e-3) and upper == approx(direct.max(0), abs=1e-3)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_places_without_weight_lead_to_unknown(kernel):
    x = np.random.default_rng(0).uniform(0, 0.42, (2000, 1))
    _, space, paper = built(
        system.problem("paper", estimator={"kernel": kernel}, data={"x": x, "x_next": x / 2})
    )
    assert paper.supported[:, 0].tolist() == [True, True, False, False, False, False]
    assert (dense_bounds(space, paper)[0, 2:, 0, -1] == 1).all()


def test_a_bandwidth_too_narrow_to_bin_is_refused():
    with pytest.raises(InputError, match="x0 is 1e.06 kernel widths"):
        built(system.problem("paper", estimator={"bandwidth": 1e-6}))


def test_extremes_between_lattice_points_are_enclosed():
    lines = np.array([0, 1, 2.5, 3])
    lower, upper = cell_extremes(np.sin(lattice(lines, 2)), [2])
    assert lower == approx([0, np.sin(2.5), np.sin(3)])
    assert 1 <= upper[1] < 1.06 and upper[[0, 2]] == approx(np.sin([1, 2.5]))
