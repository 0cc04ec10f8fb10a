"""A linear system with standard Gaussian noise. The Lipschitz constant of its density is 0.1931."""

DEVIATION = 1.0


def mean(x, u):
    return x * [2, 1]


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
