"""A bicycle model. u is its speed and its steering angle."""

import numpy as np

STEP, DEVIATION = 0.1, (2 / 3) ** 0.5


def mean(x, u):
    speed, steering = u
    slip = np.arctan(np.tan(steering) / 2)
    course = np.c_[np.cos(slip + x[:, 2]), np.sin(slip + x[:, 2])] / np.cos(slip)
    return x + STEP * speed * np.c_[course, np.full(len(x), np.tan(steering))]


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)
