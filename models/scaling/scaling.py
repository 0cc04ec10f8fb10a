"""Independent, stable coordinates. There is no input."""

DEVIATION = 0.2**0.5


def mean(x, u):
    return 0.8 * x


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
