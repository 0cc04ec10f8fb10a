"""Three rooms that exchange heat. u opens the heaters of the first and the third."""

import numpy as np

EXCHANGE, LOSS, HEATING = 0.2, 0.022, 0.05
OUTDOORS, HEATER = -1, 50
DEVIATION = 0.02**0.5


def mean(x, u):
    neighbours = np.roll(x, 1, axis=1) + np.roll(x, -1, axis=1)
    valves = np.array([u[0], 0, u[1]])
    return x + EXCHANGE * (neighbours - 2 * x) + LOSS * (OUTDOORS - x) + HEATING * valves * (HEATER - x)


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
