"""Five rooms that exchange heat. u opens the heaters of the first and the third."""

import numpy as np

EXCHANGE, LOSS, HEATING = 0.3, 0.022, 0.05
OUTDOORS, HEATER = -1, 50
DEVIATION = 0.1


def step(x, u, rng):
    neighbours = np.roll(x, 1, axis=1) + np.roll(x, -1, axis=1)
    valves = np.array([u[0], 0, u[1], 0, 0])
    mean = x + EXCHANGE * (neighbours - 2 * x) + LOSS * (OUTDOORS - x) + HEATING * valves * (HEATER - x)
    return mean + rng.normal(0, DEVIATION, x.shape)
