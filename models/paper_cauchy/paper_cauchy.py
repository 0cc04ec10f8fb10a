"""A linear map with standard Cauchy noise."""

GAIN = 2


def mean(x, u):
    return GAIN * x


def step(x, u, rng):
    return mean(x, u) + rng.standard_cauchy(x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import cauchy

    return mean(x, u), cauchy()
