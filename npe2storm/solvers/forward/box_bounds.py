"""Bounds on the gain from every point of the initial set, from a fitted law."""

from dataclasses import dataclass, replace

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.pctl.automaton import START
from npe2storm.runtime.progress import track
from npe2storm.solvers.forward.checks import find_misfit
from npe2storm.solvers.forward.extremes import extreme_start, spread_starts
from npe2storm.solvers.forward.foresight import bound_every_policy
from npe2storm.solvers.forward.point_bounds import MOST_MENDS, MOST_RUNS, PointBounds, bound_point
from npe2storm.solvers.forward.policy import LearnedPolicy
from npe2storm.solvers.forward.rollout import WATCHED_RUNS, Model, Trace, joined
from npe2storm.solvers.forward.tuning import TUNING


@dataclass(frozen=True, eq=False)
class BoxBounds:
    """Of one policy's gain, at the worst start and at the best. They are one if the box is a point."""

    worst: PointBounds
    best: PointBounds
    worst_start: Floats
    best_start: Floats


def bound_box(model: Model, risk: float, rng: np.random.Generator) -> BoxBounds:
    lo, hi = model.scene.box
    seed = int(rng.integers(2**32))
    if model.scene.is_one_start:
        bounds = bound_point(model, model.scene.starts(MOST_RUNS, rng) if model.scene.law else lo, risk, seed)
        return BoxBounds(bounds, bounds, lo, lo)
    worst_start, best_start = extreme_starts(model, rng, thorough=True)
    worst = bound_point(model, worst_start, risk, seed, side=0)
    best = bound_point(model, best_start, risk, seed, side=1)
    # A search could miss a sliver of the box in which the property is decided at once.
    letters = model.scene.letters_at_start(model.objective.labels)
    corners, memory = np.tile(lo, (len(letters), 1)), np.full(len(letters), START)
    _, gain, decided = model.objective.read(0, corners, letters, memory)
    if model.objective.is_chance and (gain[decided] == 0).any():
        worst = replace(worst, lower=0.0, sure=0.0, possible=0.0, leaving=0.0, no_data=0.0)
    if model.objective.is_chance and (gain[decided] == 1).any():
        best = replace(best, upper=1.0, sure=1.0, possible=1.0, leaving=0.0, no_data=0.0)
    return BoxBounds(worst, best, worst_start, best_start)


def extreme_starts(model: Model, rng: np.random.Generator, thorough: bool = False) -> tuple[Floats, Floats]:
    """The worst and the best. A rough search will do for choosing where to sample."""
    model = _focused(model, rng)
    sides = track((True, False), "Searching the initial set")
    worst, best = (extreme_start(model, is_worst, thorough, rng) for is_worst in sides)
    return worst, best


def _focused(model: Model, rng: np.random.Generator) -> Model:
    """With the law refitted where runs from the initial set go, if it surely misfits there."""
    starts = spread_starts(model.scene, WATCHED_RUNS, rng)
    for _ in range(MOST_MENDS // 2):
        model.run(starts, 0, trace := Trace())
        if not (trace.steps and (alarm := find_misfit(model.law, *joined(trace.watched))) and alarm.is_sure):
            break
        model = model.under(model.law.cut(alarm.window, alarm.refit))
    return model


def upper_for_every_policy(
    model: Model, bounds: BoxBounds, values: LearnedPolicy | None, risk: float, rng: np.random.Generator
) -> float:
    """The best policy's sampling error is taken to be like that of ours."""
    ours = bounds.best
    if (
        values is None
        or model.scene.law
        or ours.upper >= TUNING.near_the_top
        or ours.possible < TUNING.least_signal
    ):
        return 1.0
    if ours.was_mended:  # only where our own policy goes, and may be as wrong elsewhere
        return 1.0
    found = bound_every_policy(model, values, bounds.best_start, TUNING.risk_share * risk, rng)
    return min(ours.upper + max(found - ours.possible, 0), 1)
