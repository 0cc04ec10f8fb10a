"""One room under a fixed heating controller, with one-sided noise. There is no input."""

SCALE = 0.1


def mean(x, u):
    """The next temperature before the noise."""
    valve = 0.8 - 0.0120155 * x
    return (0.94 - 0.145 * valve) * x + 6.525 * valve - 0.9


def step(x, u, rng):
    return mean(x, u) + rng.exponential(SCALE, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import expon

    return mean(x, u), expon(scale=SCALE)
