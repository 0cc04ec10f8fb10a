"""One step for every row, before any choice among actions."""

import numpy as np
import pytest
from interval_models import by_linear_program, random_model, rows_of

from npe2storm.engines.native.bellman import RowValues


@pytest.mark.parametrize("maximise", [False, True])
def test_each_row_gets_the_optimum_of_its_linear_program(maximise):
    rng = np.random.default_rng(0)
    model, values = random_model(rng, 12, actions=3, successors=5), rng.random(12)
    expected = [
        by_linear_program(lower, upper, values[targets], maximise)
        for state in range(model.n_states)
        for targets, lower, upper in rows_of(model, state)
    ]
    rows = model.row_start, model.target, model.lower, model.upper
    found = RowValues(*rows)(values, maximise, np.arange(model.n_rows))
    assert found == pytest.approx(expected, abs=1e-12)
