"""At each step one of two linear systems acts, so the next state has two modes. There is no input."""

import numpy as np

CHANCE = 0.7  # of the first system
MATRICES = np.array([[[0.1, 0.9], [0.8, 0.2]], [[0.8, 0.2], [0.1, 0.9]]])
DEVIATIONS = np.array([[0.3, 0.2], [0.2, 0.1]])


def step(x, u, rng):
    mode = (rng.random(len(x)) >= CHANCE).astype(int)
    return np.einsum("nij,nj->ni", MATRICES[mode], x) + rng.normal(0, DEVIATIONS[mode])


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    modes = zip([CHANCE, 1 - CHANCE], MATRICES, DEVIATIONS)
    return [(weight, x @ matrix.T, norm(scale=deviation)) for weight, matrix, deviation in modes]
