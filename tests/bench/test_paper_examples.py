import json

import numpy as np
import pytest
from pytest import approx
from scipy.stats import kstest

from npe2storm.bench.paper.truth import gaussian_switch, shipped_function, true_values
from npe2storm.cli.app import main
from npe2storm.data.known_law import components
from npe2storm.problem import load_problem, load_transitions

WITH_A_LAW = [
    "paper_linear",
    "paper_mixture",
    "paper_cauchy",
    "paper_rivals",
    "paper_rivals_cauchy",
    "bistable_cauchy",
]


@pytest.mark.parametrize("name", WITH_A_LAW)
def test_the_law_is_that_of_the_simulator(name):
    data = load_transitions(load_problem(name).changed(data={"samples": 20_000}))
    mixture = components(shipped_function(name, "law"), data.x, np.zeros(0))
    for axis, y in enumerate(data.y.T):
        ranks = sum(part.weight * part.noises()[axis].cdf(y - part.mean[:, axis]) for part in mixture)
        assert kstest(ranks, "uniform").pvalue > 1e-3


def test_true_values_against_simulated_runs():
    problem, rng = load_problem("bistable"), np.random.default_rng(0)
    x, reached = np.full((400_000, 2), 0.75), 0
    for _ in range(5):
        x = problem.simulator.step(x, 0, rng)
        goal, avoid = (problem.regions[name].contains(x) for name in ("goal", "avoid"))
        reached += goal.sum()
        x = x[~goal & ~avoid & (problem.domain.cell_of(x) >= 0)]
    assert true_values(problem, gaussian_switch)[0, 7, 7] == approx(reached / 400_000, abs=6e-4)


def test_the_command_gives_the_published_range_of_example_5_2(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["lipschitz", "paper_mixture", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert [found["lower"], found["upper"]] == approx([0.057, 0.142], abs=0.004)
