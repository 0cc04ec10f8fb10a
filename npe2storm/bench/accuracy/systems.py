"""The systems of `bench accuracy`. Each makes estimation hard in its own way."""

import numpy as np
from scipy import stats
from scipy.special import expit

from npe2storm.arrays import Floats
from npe2storm.bench.accuracy.truth import System


def _valve(x: Floats, u: float) -> Floats:
    """It does not respond within 0.3 of the set point."""
    return x - 0.6 * (x - x.clip(-0.3, 0.3)) + u


def _stock(x: Floats, u: float) -> Floats:
    return x + 0.5 * x * (1 - x / 80) - 9


def _double_well(x: Floats, u: float) -> Floats:
    return x + 0.3 * (np.tanh(2 * x) - x)


def _duffing(x: Floats, u: float) -> Floats:
    position, speed = x.T
    return np.c_[position + 0.25 * speed, 0.85 * speed + 0.25 * (position - position**3) + u]


def _eddy(x: Floats, u: float) -> Floats:
    return x @ np.array([[0.75, 0.3], [-0.3, 0.75]])


def _eddy_with_jet(x: Floats, u: float) -> Floats:
    """The jet covers 1% of the ranges."""
    in_jet = ((x >= [-0.55, 0.15]) & (x <= [-0.35, 0.35])).all(1)
    return _eddy(x, u) + np.outer(in_jet, [0, 0.8])


def _predation(x: Floats, u: float) -> Floats:
    prey, hunters = x.T
    return np.c_[prey * (1.35 - 0.15 * prey - 0.2 * hunters), hunters * (0.75 + 0.25 * prey - 0.05 * hunters)]


def _cascade(x: Floats, u: float) -> Floats:
    outflow = 0.3 * np.sqrt(x)
    return x - outflow + np.c_[np.full(len(x), 0.27), outflow[:, :2]]


def _bump(x: Floats, u: float) -> Floats:
    """As high as the noise's deviation, over a tenth of the range."""
    return 0.5 * x + 0.2 * np.exp(-((x / 0.1) ** 2))


def _pinhole(x: Floats, u: float) -> Floats:
    """A thousandth of the range throws the state out."""
    return 0.5 * x + 2 * ((x >= 0) & (x <= 0.002))


LINE, SQUARE = [(-1.0, 1.0)], [(-1.0, 1.0)] * 2
UNIFORM = stats.uniform(-1, 2)

SYSTEMS = {
    "dead-zone": System(
        _valve, lambda x: 0.1, stats.norm(), LINE, 40, 5,
        goal=[(0.5, 0.7)], inputs={"hold": 0, "open": 0.1},
    ),
    "skewed": System(_stock, lambda x: 4, stats.expon(-1), [(20, 70)], 50, 8),
    "double-well": System(
        _double_well, lambda x: 0.3, stats.norm(), [(-1.5, 1.5)], 30, 6,
        goal=[(1, 1.5)], one_trajectory=True,
    ),
    "duffing": System(
        _duffing, lambda x: 0.15, stats.norm(), [(-1.5, 1.5)] * 2, 20, 6,
        goal=[(0.6, 1.2), (-0.3, 0.3)], inputs={"pull": -0.15, "push": 0.15},
    ),
    "bounded": System(_eddy, lambda x: 0.3, UNIFORM, SQUARE, 20, 6),
    "odd-patch": System(_eddy_with_jet, lambda x: 0.1, stats.norm(), SQUARE, 20, 5),
    "heavy-tails": System(
        _predation, lambda x: 0.05 + 0.04 * x, stats.t(3),
        [(0.2, 2.2)] * 2, 20, 5,
    ),
    "eddy-log": System(
        _eddy, lambda x: 0.3, stats.norm(), SQUARE, 16, 5,
        goal=[(0.25, 0.75), (0.25, 0.75)], one_trajectory=True,
    ),
    "cascade": System(_cascade, lambda x: 0.12, stats.norm(), [(0.3, 1.3)] * 3, 8, 4),
    "fatigue": System(
        lambda x, u: 0.95 * x + 0.02, lambda x: 0.05, stats.norm(), LINE, 40, 15,
        hazard=lambda x: 0.01 * np.exp(3 * (x[:, 0] - 0.8)),
    ),
    "reef": System(
        _eddy, lambda x: 0.15, stats.norm(), SQUARE, 16, 6,
        hazard=lambda x: 0.05 * np.exp(-np.sum((x - [0.3, -0.2]) ** 2, 1) / 0.08),
    ),
    "stiction": System(
        lambda x, u: 0.6 * x, lambda x: 0.05, stats.norm(), LINE, 40, 5,
        goal=[(-0.1, 0.1)], sticking=lambda x: 0.5 * expit(8 * x[:, 0]),
    ),
    "outbreak": System(
        lambda x, u: x, lambda x: 1, stats.norm(), [(0, 25)], 1, 8,
        whole={0: lambda x: stats.poisson(0.9 * x[:, 0] + 1.5)},
    ),
    "pump": System(
        lambda x, u: 0.9 * x + 0.3 * x[:, 1:] - 0.15, lambda x: 0.12, stats.norm(), [(-1, 1), (0, 1)], 20, 10,
        whole={1: lambda x: stats.bernoulli(expit(6 * (x[:, 1] - 0.5 - x[:, 0])))},
    ),
    # These two have features that the smaller samples can hardly reveal.
    "bump": System(_bump, lambda x: 0.2, stats.norm(), LINE, 100, 1, goal=[(0.2, 0.6)]),
    "pinhole": System(_pinhole, lambda x: 0.2, stats.norm(), LINE, 125, 10),
}  # fmt: skip
