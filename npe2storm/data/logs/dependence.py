"""Rough, quick measures of how one column depends on others. They work on ranks, so tails do no harm."""

import numpy as np

from npe2storm.arrays import Floats

NEIGHBOURS = 10
CLEAR = 4.5  # standard errors: chance goes so far three times in a million


def ranks(values: Floats) -> Floats:
    """Between 0 and 1, column by column. Equal values have equal ranks."""
    if values.ndim > 1:
        return np.column_stack([ranks(column) for column in values.T])
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[level] / len(values)


def correlation(a: Floats, b: Floats) -> float:
    """Spearman's; 0 if either is constant."""
    a, b = ranks(a) - 0.5, ranks(b) - 0.5
    return float(a @ b) / max(float(np.linalg.norm(a) * np.linalg.norm(b)), 1e-9)


def is_clear(correlation: float, count: int, at_least: float = 0) -> bool:
    return correlation > at_least and correlation * np.sqrt(count) > CLEAR


def predictions(x: Floats, y: Floats, at: Floats) -> tuple[Floats, Floats]:
    """Of y at the points `at`: by a plane, and by that plane corrected from the nearest samples."""
    from scipy.spatial import KDTree

    design, wanted = (np.column_stack([np.ones(len(points)), points]) for points in (x, at))
    plane = np.linalg.lstsq(design, y)[0]
    nearest = KDTree(x).query(at, min(NEIGHBOURS, len(x)))[1]
    return wanted @ plane, wanted @ plane + np.median((y - design @ plane)[nearest], axis=1)


def follows(x: Floats, y: Floats, at_least: float = 0) -> bool:
    """Whether y clearly depends on the columns of x."""
    x, y = ranks(x), ranks(y)
    if any(is_clear(abs(correlation(column, y)), len(y), at_least) for column in x.T):
        return True
    fitted = np.random.default_rng(0).permutation(len(y)) % 2 == 0
    guesses = predictions(x[fitted], y[fitted], x[~fitted])
    return any(is_clear(correlation(guess, y[~fitted]), len(guess), at_least) for guess in guesses)
