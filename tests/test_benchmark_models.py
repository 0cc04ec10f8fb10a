"""Each shipped simulator that offers a law must follow it."""

import numpy as np
import pytest
from scipy.stats import kstest

from npe2storm.data.known_law import components
from npe2storm.problem import examples, load_problem
from npe2storm.problem.shipped import example_folder

WITH_LAW = [
    name for name in examples() for file in example_folder(name).glob("*.py") if "def law" in file.read_text()
]


@pytest.mark.parametrize("name", WITH_LAW)
def test_the_simulator_follows_its_law(name):
    problem, rng = load_problem(name), np.random.default_rng(0)
    problem.check_properties(len(problem.simulator.actions) > 1)
    law = problem.changed(estimator={"method": "model-based"}, data={"law": f"{name}.py:law"}).law
    x = rng.uniform(problem.lo, problem.hi, (5000, len(problem.names)))
    y = problem.simulator.step(x, -1, rng)
    mixture = components(law, x, problem.simulator.actions.inputs[-1])
    ranks = sum(
        part.weight * np.array([noise.cdf(e) for noise, e in zip(part.noises(), (y - part.mean).T)])
        for part in mixture
    )
    assert kstest(ranks, "uniform", axis=1).pvalue.min() > 1e-4
