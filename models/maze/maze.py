"""A car on a plane. u is its speed and its angle, and the noise enters through both, and the position."""

import numpy as np

GAIN, DEVIATION = 10, 0.01


def step(x, u, rng):
    speed, angle = rng.normal(u, DEVIATION, (len(x), 2)).T
    return x + GAIN * speed[:, None] * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, DEVIATION, x.shape)
