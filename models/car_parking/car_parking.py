"""A car's position, with one input per axis."""

DEVIATION = 1.0


def mean(x, u):
    return 0.9 * x + 0.7 * u


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
