"""One step by Fourier transform against a plain average over the residuals."""

import linear_systems as linear
import numpy as np
import pytest
from plain_estimate import expectation, widening

from npe2storm.api.choose_method import abstract
from npe2storm.api.fit import gather
from npe2storm.arrays import mesh
from npe2storm.solvers.adaptive.subcells.bellman import Allowance, BellmanOperator
from npe2storm.solvers.adaptive.subcells.lattice import SubAxis


@pytest.mark.parametrize("edges", [("leave",), ("wrap",), ("clip", "leave"), ("leave", "wrap")], ids="-".join)
def test_the_transform_gives_the_plain_expectation_and_allowances_only_lower_it(edges):
    problem = linear.problem("adaptive", edges, data={"simulator": widening, "samples": 3000})
    space, abstraction = abstract(problem, gather(problem, None))
    (action,), rng = abstraction.coverage.actions, np.random.default_rng(0)
    axes = [SubAxis.of(axis, 0.01, limits) for axis, limits in zip(space.grid.axes, action.law.limits.T)]
    vertices = mesh([axis.fine.lines for axis in axes])
    backup = BellmanOperator(axes, [action], np.ones((1, len(vertices)), bool), 2.5)

    by_state = rng.random(space.n_states).astype(np.float32)
    slots = space.state_of_slot[
        np.ix_(*(np.r_[0, a.coarse.slot(a.fine.centres), a.coarse.cells + 1] for a in axes))
    ]
    picked = rng.choice(len(vertices), 25, replace=False)
    best, on_grid, careful = (backup(by_state[slots], 0, each)[0].ravel()[picked] for each in Allowance)
    plain = expectation(action, vertices[picked], lambda y: by_state[space.state_of(y)])
    assert best == pytest.approx(plain, abs=2e-3)
    assert (on_grid <= best + 1e-6).all()
    assert (plain - 0.15 < careful).all() and (careful < plain).all()
