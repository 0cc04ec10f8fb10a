"""A robot on a plane. u is its speed, its heading, and then a wind that moves it along both axes."""

import numpy as np

GAIN = 10
DEVIATION = 0.75**0.5


def mean(x, u):
    speed, heading, wind = u
    return x + GAIN * speed * np.array([np.cos(heading), np.sin(heading)]) + wind


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)
