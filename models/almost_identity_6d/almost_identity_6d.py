"""Stable coordinates in a ring, each pulled a little by the next. There is no input."""

import numpy as np

DEVIATION = 0.1


def step(x, u, rng):
    return 0.7 * x - 0.1 * np.roll(x, -1, axis=1) + rng.normal(0, DEVIATION, x.shape)
