"""Independent, stable coordinates. There is no input."""

DEVIATION = 0.2


def step(x, u, rng):
    return 0.8 * x + rng.normal(0, DEVIATION, x.shape)
