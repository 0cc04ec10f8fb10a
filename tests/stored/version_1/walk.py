def step(x, u, rng):
    return x + u + rng.normal(0, 0.05, x.shape)
