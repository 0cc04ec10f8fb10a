"""A courier on a plane, drawn towards its centre. u is a push along each axis."""

DEVIATION = 0.2**0.5


def mean(x, u):
    return 0.9 * x + u


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
