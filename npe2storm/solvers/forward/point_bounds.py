"""Bounds on a policy's gain from one start, or on average over many.

The estimate is the mean gain of runs of the law. Each side's margin is

    u / 2 + sqrt(u^2 / 4 + c^2 (pool + trend + runs))

- `pool` is the variance that comes from the residuals being a sample: the sum of their squared *worths*. A
  sample's worth is the covariance of a run's gain with its uses of that sample's residual.
- `trend` is the mean squared change of the estimate under the law's replicas, with the same luck.
- `runs` is the variance of the mean over the runs.
- u allows for outcomes too rare to have been seen: a step in a pool of n may meet one with a chance of
  log(2 / risk) / n, which is Clopper and Pearson's bound for no events.

Before that, the law is checked where these runs go, and mended for as long as it fails.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from npe2storm.arrays import Floats, Ints
from npe2storm.runtime.progress import track
from npe2storm.solvers.forward.checks import (
    Alarm,
    core_of,
    find_curved_scale,
    find_failing_inputs,
    find_misfit,
    find_uneven_worth,
)
from npe2storm.solvers.forward.pools import Pools
from npe2storm.solvers.forward.rollout import Model, Steps, Trace, joined
from npe2storm.solvers.forward.tuning import TUNING

FEWEST_RUNS, MOST_RUNS, MOST_STEPS, PILOT_RUNS = 20_000, 200_000, 3_000_000, 300
REPLICA_SHARE = 1 / 12  # of the runs, for each replica
MOST_MENDS = 4


@dataclass(frozen=True, eq=False)
class PointBounds:
    """On the gain."""

    lower: float
    upper: float
    sure: float  # the estimates, with open runs counted against it and for it
    possible: float
    leaving: float  # the parts of the gap between those two, from runs that leave the ranges or the data
    no_data: float
    visited: Steps | None
    lost: Steps | None
    was_mended: bool  # whether the law surely failed a check, in a way that matters here


class _Trial:
    """Runs of one law."""

    def __init__(self, model: Model, start: Floats, runs: int, seed: int) -> None:
        self.model, self.trace = model, Trace()
        self.tally = model.run(np.resize(start, (runs, start.shape[-1])), seed, self.trace)
        self.gains = np.array([self.tally.sure, self.tally.possible])
        self.means = self.gains.mean(1)

    @cached_property
    def _uses(self) -> tuple[Ints, Ints]:
        return np.concatenate(self.trace.runs), np.concatenate(self.trace.slots)

    @cached_property
    def worth(self) -> Floats:
        """(2, samples), for the sure gain and the possible one."""
        (runs, drawn), slots = self._uses, self.model.law.slots
        shares = (self.gains - self.means[:, None]) / self.gains.shape[1]
        worths = (np.bincount(drawn, own[runs], len(slots.urn)) for own in shares)
        # What it is worth to come to an urn at all is none of its samples' doing.
        return np.array([self._by_sample(worth - self._evenly(worth)) for worth in worths])

    def _evenly(self, of_slots: Floats | Ints) -> Floats:
        """Each urn's total, shared by its chances."""
        slots = self.model.law.slots
        return slots.chance * np.bincount(slots.urn, of_slots)[slots.urn]

    def _by_sample(self, of_slots: Floats) -> Floats:
        return np.bincount(self.model.law.slots.sample, of_slots, len(self.model.law.data)).astype(float)

    @cached_property
    def variance(self) -> Floats:
        """From the pools and from the runs. What each use adds to a worth by itself is the runs' noise."""
        count = self.gains.shape[1]
        squares = ((self.gains - self.means[:, None]) / count) ** 2
        noise = squares @ np.bincount(self._uses[0], minlength=count)
        return ((self.worth**2).sum(1) - noise).clip(0) + squares.sum(1)

    @property
    def exposure(self) -> Floats:
        """What a chance of 1/n at each step could take from the sure gain, and add to the possible one."""
        runs, drawn = self._uses
        each = np.bincount(runs, 1 / self.model.law.slots.size[drawn], self.gains.shape[1])
        return np.array([each @ self.gains[0], each @ (1 - self.gains[1])]) / len(each)

    def alarm(self) -> Alarm | None:
        visited = joined(self.trace.watched)
        law = self.model.law
        uses = self._by_sample(self._evenly(np.bincount(self._uses[1], minlength=len(law.slots.urn))))
        return (
            find_misfit(law, *visited)
            or find_uneven_worth(law, self.worth.sum(0), uses, *visited)
            or find_failing_inputs(law, self.worth.sum(0), uses, *visited)
            or find_curved_scale(law, *visited)
        )


def runs_for(model: Model, starts: Floats) -> int:
    length = model.usual_length(np.resize(starts, (PILOT_RUNS, starts.shape[1])))
    wanted = np.clip(TUNING.steps_per_sample * len(model.law.data) / length, FEWEST_RUNS, MOST_RUNS)
    return int(min(wanted, MOST_STEPS / length))


def bound_point(model: Model, start: Floats, risk: float, seed: int, side: int | None = None) -> PointBounds:
    """With a `side`, 0 for the lower and 1 for the upper, only that bound is wanted."""
    runs = runs_for(model, np.atleast_2d(start))
    if side is not None:
        pilot = _Trial(model, start, min(runs, FEWEST_RUNS // 2), seed)
        if abs(pilot.means[side] - side) < 1 / runs:  # no margin could add to that
            return _bounds(pilot, 0, 1, False)
    first = _Trial(model, start, runs, seed)
    if not first.trace.steps:  # it is decided at once, or nothing is known there
        return _bounds(first, first.means[0], first.means[1], False)
    trial, plausible, was_mended = _mended(first, start, seed)
    variance = trial.variance + _trend_variance(trial.model, start, int(REPLICA_SHARE * runs), seed + 1)
    half = np.log(2 / risk) * trial.exposure / 2
    margin = half + np.sqrt(half**2 + ndtri(TUNING.risk_share * risk) ** 2 * variance)
    least, most = np.min(plausible, axis=0)[0], np.max(plausible, axis=0)[1]
    return _bounds(trial, least - margin[0], most + margin[1], was_mended)


def _mended(first: _Trial, start: Floats, seed: int) -> tuple[_Trial, list[Floats], bool]:
    """The trial to go by, the estimates that the bounds must allow for, and whether an alarm was sure."""
    trial, plausible, mends, was_sure, was_biased = first, [first.means], 0, False, False
    cores = list[_Trial]()

    def under(law: Pools) -> _Trial:
        return _Trial(first.model.under(law), start, first.gains.shape[1], seed)

    while trial.trace.steps and (alarm := trial.alarm()):
        if alarm.chance < 1 and (
            window := core_of(alarm.window, trial.model.law, *joined(trial.trace.watched))
        ):
            cores.append(under(trial.model.law.lent(window)))
        was_sure |= alarm.is_sure
        was_biased |= alarm.is_sure and (alarm.refit or mends == MOST_MENDS)
        if mends == MOST_MENDS:
            break
        trial, mends = under(alarm.mended(trial.model.law)), mends + 1
        plausible = [trial.means] if alarm.is_sure else [*plausible, trial.means]
    if was_sure:
        plausible += [trial.means + side * TUNING.step_bias * (trial.means - first.means) for side in (-1, 1)]
    if was_biased:
        plausible.append(trial.means + TUNING.bias_left * (trial.means - first.means))
    if _is_near(trial, first, TUNING.negligible_shift * np.sqrt(first.variance)) and all(
        _is_near(core, first, np.sqrt(core.variance)) for core in cores
    ):
        return first, [first.means, trial.means], False
    for core in cores:  # the margin will be the trial's, which has more samples
        more = was_sure * TUNING.core_errors * (np.sqrt(core.variance) - np.sqrt(trial.variance)).clip(0)
        plausible += [core.means - more, core.means + more]
    return trial, plausible, was_sure


def _is_near(one: _Trial, other: _Trial, distance: Floats) -> bool:
    return bool((np.abs(one.means - other.means) <= distance).all())


def _trend_variance(model: Model, start: Floats, runs: int, seed: int) -> Floats:
    starts = np.resize(start, (runs, start.shape[-1]))
    laws = track([model.law, *model.law.replicas()], "Running the law's replicas")
    tallies = (model.under(law).run(starts, seed, heed_support=False) for law in laws)
    gains = np.array([[tally.sure, tally.possible] for tally in tallies])
    changes = gains[1:] - gains[0]
    # The runs' own noise is taken out, but for the error with which it is known.
    noise = changes.var(2).mean(0) / runs * (1 - np.sqrt(2 / len(changes)))
    return TUNING.trend_reserve**2 * ((changes.mean(2) ** 2).mean(0) - noise).clip(0)


def _bounds(trial: _Trial, lower: float, upper: float, was_mended: bool) -> PointBounds:
    visited, lost = (joined(steps) if steps else None for steps in (trial.trace.watched, trial.trace.lost))
    sure, possible = map(float, trial.means)
    leaving, no_data = trial.tally.unfollowed
    return PointBounds(
        max(float(lower), 0),
        min(float(upper), 1),
        sure,
        possible,
        leaving,
        no_data,
        visited,
        lost,
        was_mended,
    )
