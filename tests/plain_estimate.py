"""The adaptive estimate, written out as plainly as it can be: the twin of its tables."""

import numpy as np


def expectation(law, z, function):
    """At each row of `z`, the mean of `function` over the estimated next state."""
    nodes, weights = law.noise.nodes.around(z)
    clouds = [law.noise.cloud(node) for node in range(len(law.noise.nodes))]
    return np.array([
        sum(
            weight * np.average(function((mean + clouds[node][0]).clip(*law.limits)), 0, clouds[node][1])
            for node, weight in zip(around, shares)
        )
        for mean, around, shares in zip(law.forecast(z, 0).mean, nodes.T, weights.T)
    ])  # fmt: skip


def widening(x, u, rng):
    """A curved trend, with correlated noise that grows along the first axis."""
    shared = rng.normal(size=(len(x), 1))
    noise = (0.06 + 0.12 * x[:, :1]) * (0.6 * shared + 0.8 * rng.normal(size=x.shape))
    return 0.2 + 0.6 * x + 0.1 * np.sin(4 * x[:, ::-1]) + noise
