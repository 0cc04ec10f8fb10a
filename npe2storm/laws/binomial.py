"""Confidence bounds on the mean of independent outcomes, which need not share one law.

Each bound is one-sided and fails with probability at most `risk`.
"""

import numpy as np
from scipy.special import betaincinv, entr, rel_entr

from npe2storm.arrays import Floats, Ints

NEWTON_STEPS = 4
NEARLY_ONE = 1 - 1e-12


def chebyshev_margin(trials: Ints | int, risk: float) -> Floats:
    """The half-width in (5.2); `risk` covers both sides."""
    return 1 / (2 * np.sqrt(risk * np.asarray(trials)))


def clopper_pearson(successes: Ints, trials: Ints, risk: float) -> tuple[Floats, Floats]:
    """The lower and the upper bound on the mean chance of success."""
    base = int(np.max(trials)) + 1
    pairs, index = np.unique(trials.astype(np.int64) * base + successes, return_inverse=True)
    n, k = np.divmod(pairs, base)
    return _least_chance(k, n, risk)[index], 1 - _least_chance(n - k, n, risk)[index]


def _least_chance(k: Ints, n: Ints, risk: float) -> Floats:
    # Unequal chances give thinner tails than equal ones from two successes on. For one, Markov's
    # inequality gives a bound that is a hair lower than the usual one.
    return np.where(k > 1, betaincinv(np.maximum(k, 1), n - k + 1, risk), k * risk / np.maximum(n, 1))


def wilson(seen: Floats | Ints, count: Floats | Ints, sigmas: float) -> tuple[Floats, Floats]:
    """An approximate interval, of that many standard errors."""
    half = sigmas * np.sqrt((seen * (1 - seen / count.clip(1))).clip(0) + sigmas**2 / 4)
    lower, upper = ((seen + sigmas**2 / 2 + side * half) / (count + sigmas**2) for side in (-1, 1))
    return lower.clip(0), upper.clip(max=1)


def chernoff_upper(mean: Floats, trials: Floats | Ints, risk: float) -> Floats:
    """For outcomes in [0, 1], the largest q with trials * KL(mean, q) <= log(1 / risk).
    The lower bound is 1 - chernoff_upper(1 - mean)."""
    p = mean.clip(0, NEARLY_ONE)
    budget = -np.log(risk) / np.maximum(trials, 1)
    # Each start lies above the root, and KL is convex in q, so every Newton step stays above it.
    q = np.minimum(
        p + np.minimum(np.sqrt(budget / 2), np.sqrt(2 * p * budget) + 2 * budget),
        -np.expm1(-(budget + entr(p) + entr(1 - p)) / (1 - p)),
    )
    trivial = (q >= NEARLY_ONE) | (trials == 0)
    p, q = np.where(trivial, 0.0, p), np.where(trivial, -np.expm1(-budget).clip(-0.5), q)
    for _ in range(NEWTON_STEPS):
        excess = (rel_entr(p, q) + rel_entr(1 - p, 1 - q) - budget).clip(0)
        q -= excess * q * (1 - q) / (q - p)
    return np.where(trivial, 1.0, q)
