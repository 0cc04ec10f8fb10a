"""A damped oscillator with a softening spring. There is no input."""

import numpy as np

STEP, DEVIATION = 0.1, 0.01


def step(x, u, rng):
    position, speed = x.T
    return x + STEP * np.c_[speed, -position - speed + position**3 / 3] + rng.normal(0, DEVIATION, x.shape)
