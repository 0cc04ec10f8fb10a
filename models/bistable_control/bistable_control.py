"""The bistable switch with an additive input: Example 5.5 of Zhang and Soudjani."""

import numpy as np

ALPHA, BETA, TAU = 1.3, 0.25, 0.05
VARIANCE = 0.1


def step(x, u, rng):
    """One successor for each row of x. u is the push of the chosen action."""
    a, b = x.T
    drift = np.c_[b - ALPHA * a, a**2 / (a**2 + 1) - BETA * b]
    return x + TAU * drift + u + rng.normal(0, VARIANCE**0.5, x.shape)
