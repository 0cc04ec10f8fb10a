"""Each shipped simulator that offers a law or equations must follow them."""

import runpy

import numpy as np
import pytest
from scipy.stats import ks_2samp, kstest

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


class Steady(np.random.Generator):
    """Draws the same number in each row, so that two ways to write a step can be compared digit by digit."""

    def __init__(self):
        super().__init__(np.random.PCG64(0))

    def standard_normal(self, size):
        return np.full(size, 0.7)

    def normal(self, loc, scale, size=None):
        return loc + scale * self.standard_normal(size or np.shape(scale))

    def standard_exponential(self, size):
        return np.full(size, 0.7)

    def exponential(self, scale, size):
        return scale * self.standard_exponential(size)

    def random(self, size):
        return np.zeros(size)

    def binomial(self, n, p, size):
        return np.full(size, n)


@pytest.mark.parametrize(
    "name", sorted(file.parent.name for file in example_folder().glob("*/equations.toml"))
)
def test_the_simulator_follows_its_equations(name):
    sampled, known, rng = load_problem(name), load_problem(f"{name}/equations.toml"), np.random.default_rng(0)
    assert known.estimator.method == "model-based" and known.keys.properties == sampled.keys.properties
    step, inputs = (
        runpy.run_path(str(sampled.folder / f"{name}.py"))["step"],
        sampled.simulator.actions.inputs,
    )
    for action in rng.integers(len(inputs), size=4):
        u = np.r_[inputs[action], rng.uniform(-0.5, 0.5, len(sampled.keys.disturbances))]
        x = rng.uniform(sampled.lo, sampled.hi, (20, len(sampled.names)))
        assert known.equations(x, u, Steady()) == pytest.approx(step(x, u, Steady()), abs=1e-12)
        ours, theirs = (each(np.tile(x[0], (5000, 1)), u, rng) for each in (known.equations, step))
        directions = np.c_[np.eye(x.shape[1]), rng.normal(size=(x.shape[1], 3))]
        assert ks_2samp(ours @ directions, theirs @ directions).pvalue.min() > 1e-5
