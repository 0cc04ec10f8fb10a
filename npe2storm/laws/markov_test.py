"""Whether a log's state is Markov, and its law the same over time.

If both hold, nothing but the present state and input says anything about the next residual. So its
normal score, and the score's size, are regressed on features of the past and on the time, after taking
out what the present explains. A fault needs a multiple correlation that is both beyond chance and
large enough to matter, since no real log is exactly Markov.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import chdtri, chndtrinc, ndtri

from npe2storm.arrays import Floats, Ints, quantiles
from npe2storm.data.transitions import Transitions
from npe2storm.laws.rules import rules_of

FEWEST_SAMPLES, MOST_SAMPLES, PIECES = 50, 40_000, 20  # a longer log is tested on that many pieces of it
RISK = 0.002  # of each test, at the tolerated correlation
NEIGHBOURS, BLOCKS = 10, 40
NOISE_FREE = 0.1  # share of the variance left by the nearest samples, below which residuals are misfit
LAGS, SLOW_SPANS = (1, 2, 3), (8, 32, 128)


@dataclass(frozen=True)
class Fault:
    tolerated: float  # multiple correlation
    sentence: str


RECENT = Fault(
    0.2,
    "The state is not Markov: earlier steps predict the noise of {name} (correlation {correlation:.2f}). "
    "Add a lagged copy of it (lag = 1) or the variable that drives it; if it is measured with noise, add a "
    "fading mean of it (memory = 5).",
)
# A slow cause acts on every step of a run in the same direction, so a weak one matters already.
SLOW = Fault(
    0.03,
    "The state is not Markov: {name} errs to one side for long spells (correlation {correlation:.2f}), "
    "as when a slow variable is missing. Add that variable to [state], or else a fading mean "
    "(memory = 30).",
)
DRIFT = Fault(
    0.1,
    "The system is not the same over time: the noise of {name} shifts along the log (correlation "
    "{correlation:.2f}). Add the variable that changes or a clock to [state], or use a steady part.",
)
SPREAD = Fault(
    0.15,
    "The system is not the same over time, or the state is not Markov: the size of the noise of {name} "
    "comes in spells (correlation {correlation:.2f}). Add the variable behind them to [state], or use only "
    "a steady part of the log.",
)


def diagnose(data: Transitions, residuals: Floats, names: Sequence[str] = ()) -> list[str]:
    """Sentences that name a fault and its mend; none unless the log is clearly not Markov or not steady."""
    return [
        fault.sentence.format(
            name=names[axis] if names else f"state variable {axis + 1}", correlation=correlation
        )
        for axis, (fault, correlation) in find_faults(data, residuals).items()
    ]


def find_faults(data: Transitions, residuals: Floats) -> dict[int, tuple[Fault, float]]:
    """For each variable that has a fault, the fault and its correlation."""
    found = {}
    # A log without a choice can fall back on its windows, so there a fault need only be sure, and seem large.
    is_eager = len(data.actions) == 1
    for axis, tests in enumerate(measure(data, residuals)):
        faults = [
            (fault, correlation)
            for fault, correlation, least in tests
            if least > fault.tolerated or (is_eager and least > 0 and correlation > fault.tolerated)
        ]
        if faults:  # one cause shows in several tests; a later one must be clearly stronger to be named
            strongest = max(correlation for _, correlation in faults)
            found[axis] = next(pair for pair in faults if pair[1] > 0.8 * strongest)
    return found


def measure(data: Transitions, residuals: Floats) -> list[list[tuple[Fault, float, float]]]:
    """Per variable and test: the multiple correlation, and a lower confidence bound on it."""
    rows = _pieces(np.flatnonzero(np.isfinite(residuals).all(1)))
    if data.stretch is None or len(rows) < FEWEST_SAMPLES:
        return []
    chosen = data.u[rows] if data.u is not None else indicators(data.action[rows])
    present = standard(beside(data.x[rows], chosen, *([] if data.w is None else [data.w[rows]])))
    noise = beside(*map(_scores, residuals[rows].T))
    near = _neighbours(present)
    joined = (np.diff(rows) == 1) & (np.diff(data.stretch[rows]) == 0)
    age = np.arange(len(rows)) - np.maximum.accumulate(np.arange(len(rows)) * np.r_[True, ~joined])
    # A coordinate without noise, like a lagged copy, has only the trend's misfit as its residual.
    noisy = [
        np.mean((score - score[near[0]]) ** 2) > 2 * NOISE_FREE and _spread(residual) > 1e-3 * _spread(y - x)
        for score, residual, x, y in zip(noise.T, residuals[rows].T, data.x[rows].T, data.y[rows].T)
    ]
    for axis in rules_of(data):  # and a fading mean only repeats the noise of its reading
        noisy[axis] = False
    history = beside(noise[:, noisy], present[:, data.x.shape[1] :])
    recent = (np.roll(history, lag, 0) * (age >= lag)[:, None] for lag in LAGS)
    past = beside(*recent, _fading(beside(noise[:, noisy], present[:, : data.x.shape[1]])))
    time = np.cos(np.pi * np.outer(np.arange(1, 5), np.linspace(0, 1, len(rows)))).T
    smooth = beside(np.ones(len(rows)), present, *map(hinges, present.T))

    tests: list[list[tuple[Fault, float, float]]] = []
    for score, x, is_noisy in zip(noise.T, present.T, noisy):
        if not is_noisy:
            tests.append([])
            continue
        level = beside(smooth, score.take(near).mean(0))
        surprise = remainder(score, level)
        size, earlier = np.abs(surprise), _fading(np.roll(surprise, 1)[:, None])
        scale = beside(level, size.take(near).mean(0))
        weight = 1 / np.maximum(size - remainder(size, scale), 0.2 * size.mean() + 1e-12)
        tests.append(
            [
                (DRIFT, *_correlation(score, time, level, weight)),
                (RECENT, *_correlation(score, past, level, weight * (age > 0))),
                (SLOW, *_attraction(score, _fading(x[:, None]), level, weight)),
                (SLOW, *_attraction(surprise, earlier, smooth[:, :1], weight)),
                (SPREAD, *_correlation(size, time, scale, weight)),
                (SPREAD, *_attraction(size, _fading(size[:, None] - size.mean()), scale, weight)),
            ]
        )
    return tests


def _correlation(target: Floats, features: Floats, present: Floats, weight: Floats) -> tuple[float, float]:
    """The weighted multiple correlation given `present`, corrected for chance, and its lower bound."""
    left = remainder(beside(target, features) * weight[:, None], present * weight[:, None])
    total, unexplained = np.sum(left[:, 0] ** 2), np.sum(remainder(left[:, 0], left[:, 1:]) ** 2)
    k = features.shape[1]
    free = np.count_nonzero(weight) - present.shape[1] - k
    if free < 10 or total < 1e-9:
        return 0.0, 0.0
    statistic = free * (total / max(unexplained, 1e-9 * total) - 1)  # noncentral chi-squared
    shifts = (
        max(statistic - k, 0),
        chndtrinc(min(statistic, 1e6), k, 1 - RISK) if statistic > chdtri(k, RISK) else 0,
    )
    best, least = (float(np.sqrt(shift / (shift + free))) for shift in shifts)
    return best, least


def _attraction(target: Floats, levels: Floats, present: Floats, weight: Floats) -> tuple[float, float]:
    """The largest positive correlation with one of the levels, given `present`, and its lower bound."""
    left = remainder(beside(target, levels) * weight[:, None], present * weight[:, None])
    left /= np.linalg.norm(left, axis=0).clip(1e-9)
    best = float(np.max(left[:, 0] @ left[:, 1:]))
    return best, best + ndtri(RISK) / np.sqrt(max(len(target) - present.shape[1], 1))


def remainder(values: Floats, regressors: Floats) -> Floats:
    slopes = np.linalg.lstsq(regressors.T @ regressors, regressors.T @ values, rcond=1e-12)[0]
    return (values.T - slopes.T @ regressors.T).T


def _fading(series: Floats) -> Floats:
    """Exponentially weighted means of the values before each step, over several spans."""
    before = np.roll(series, 1, 0)
    before[0] = 0
    # A span near the log's length would see the fit's own centring as a pull.
    spans = np.unique(np.minimum(SLOW_SPANS, len(series) // 10))
    bands = (np.full((2, len(series)), 1 / span - 1, order="F") for span in spans)
    sums = (scipy.linalg.lapack.dtbtrs(band, before, "L", diag="U")[0] for band in bands)
    return beside(*(each / span**0.5 for each, span in zip(sums, spans)))


def beside(*columns: Floats) -> Floats:
    """As `np.column_stack`, but each column lies in one piece, which makes the work on it far faster."""
    return np.vstack([np.ascontiguousarray(each.T) for each in columns]).T


def _neighbours(points: Floats) -> Ints:
    """A column of each sample's nearest ones among other times: they show what the trend missed there."""
    side = np.arange(len(points)) * min(BLOCKS, len(points) // 10) // len(points) % 2 == 0
    near, order = np.empty((len(points), NEIGHBOURS), int), np.argsort(points[:, 0])
    for own in (side, ~side):
        asking = order[own[order]]  # each search then goes much as the last one did
        nearest = scipy.spatial.KDTree(points[~own]).query(points[asking], NEIGHBOURS, eps=1)[1]
        near[asking] = np.flatnonzero(~own)[nearest]
    return np.ascontiguousarray(near.T)


def _pieces(rows: Ints) -> Ints:
    if len(rows) <= MOST_SAMPLES:
        return rows
    return np.concatenate([part[: MOST_SAMPLES // PIECES] for part in np.array_split(rows, PIECES)])


def indicators(action: Ints) -> Floats:
    """Of the commonest actions."""
    return (action[:, None] == np.argsort(-np.bincount(action))[:8]).astype(float)


def standard(columns: Floats) -> Floats:
    """Centred and scaled by quantiles, with heavy tails drawn in."""
    scale = np.array([_spread(column) or 1 for column in columns.T])
    return 3 * np.arcsinh((columns - quantiles(columns, 0.5)) / scale / 3)


def _spread(values: Floats) -> float:
    return float(np.ptp(quantiles(values, [0.16, 0.84])) / 2 or values.std())


def _scores(values: Floats) -> Floats:
    """Normal scores; equal values share theirs."""
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ndtri((np.cumsum(counts) - counts / 2) / len(values))[position]


def hinges(column: Floats, levels: Sequence[float] = (0.2, 0.5, 0.8)) -> Floats:
    return (column - quantiles(column, levels)[:, None]).clip(0).T
