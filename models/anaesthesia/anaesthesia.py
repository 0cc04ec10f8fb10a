"""Propofol concentration in three compartments, at steps of 20 seconds. u is the pump's rate."""

import numpy as np

A = np.array([[0.8192, 0.03412, 0.01265], [0.01646, 0.9822, 0.0001], [0.0009, 0.00002, 0.9989]])
B = np.array([0.01883, 0.0002, 0.00001])
DEVIATION = 0.001**0.5


def mean(x, u):
    return x @ A.T + B * u[0]


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
