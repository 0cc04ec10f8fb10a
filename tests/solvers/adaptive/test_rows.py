"""The default interval model against the estimate that it encloses, and against the truth."""

import linear_systems as linear
import numpy as np
import pytest
from plain_estimate import expectation, widening

from npe2storm.abstraction.layers import Allowed
from npe2storm.laws.learned import residual_law as noise
from npe2storm.routes.lattice.methods import abstract
from npe2storm.routes.samples import gather

EDGES = [("leave",), ("wrap",), ("clip",), ("leave", "leave"), ("wrap", "clip"), ("leave",) * 3]


def abstracted(problem):
    space, abstraction = abstract(problem, gather(problem, None))
    return space, abstraction, *linear.dense_bounds(space, abstraction)[:, :, 0]


@pytest.mark.parametrize("edges", EDGES[:5], ids="-".join)
def test_intervals_contain_the_estimate_at_dense_random_points(edges, monkeypatch):
    monkeypatch.setattr(noise, "CLOUD_POINTS", 12_000)  # keeps the plain twin quick
    problem = linear.problem("adaptive", edges, cells=4, data={"simulator": widening, "samples": 3000})
    space, abstraction, lower, upper = abstracted(problem)
    assert len(abstraction.motion.mixtures[0].law.noise.nodes) > 1
    one_hot = np.eye(space.n_states, dtype=bool)
    for x in linear.points_in_cells(space.grid, 30):
        chances = expectation(abstraction.motion.mixtures[0].law, x, lambda y: one_hot[space.state_of(y)])
        assert (lower <= chances + 1e-9).all()
        # What exceeds an entry, or was dropped, must fit in the allowance of `unknown`.
        assert ((chances - upper).clip(0).sum(1) <= upper[:, -1]).all()
        assert (chances <= upper + 1 / 3000)[upper > 0].all()  # the noise's table may be off by a sample


@pytest.mark.parametrize("edges", EDGES, ids="-".join)
def test_intervals_hold_the_true_chances_of_labels_and_are_not_much_wider_than_their_spread(edges):
    space, _, lower, upper = abstracted(linear.problem("adaptive", edges, cells=4, samples=20_000))
    points = linear.points_in_cells(space.grid, 10)
    truth = np.array([linear.state_chances(space, linear.mean(x, ())) for x in points])
    held = []
    for own in (
        space.labels["goal"],
        ~space.labels["goal"],
        space.labels["outside"],
    ):  # the widths are for sets
        least = np.maximum(lower @ own, 1 - upper @ ~own)
        held.append((least <= truth @ own + 1e-9) & (truth @ own <= upper @ own + upper[:, -1]))
    assert np.mean(held) > 0.95
    # On a wrapped axis, each turn has its own extremes.
    assert np.sum(upper - lower) < (2.6 if "wrap" in edges else 1.8) * np.ptp(truth, axis=0).sum()


def test_rows_are_sparse_when_the_noise_is_local_and_their_number_is_foreseen():
    data = {"simulator": lambda x, u, rng: x + rng.normal(0, 0.02, x.shape), "samples": 5000}
    _, abstraction, _, upper = abstracted(linear.problem("adaptive", ("leave",) * 2, cells=20, data=data))
    assert np.count_nonzero(upper, axis=1).max() <= 30
    assert abstraction.layout(Allowed(0, landing=False)).transitions == pytest.approx(
        np.count_nonzero(upper), rel=0.7
    )


def test_a_cell_without_data_goes_to_unknown():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 0.45, (2000, 1))
    problem = linear.problem("adaptive", data={"x": x, "x_next": linear.step(x, (), rng)})
    _, _, lower, _ = abstracted(problem)
    assert (lower[:, -1] == 1).tolist() == [False, False, True, True, True, True]
