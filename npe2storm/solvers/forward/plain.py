"""Plain runs of the simulator from one start. Their bounds are a proof for the policy that they follow: they
assume nothing but that runs are independent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.budget import Budget
from npe2storm.laws.binomial import chernoff_upper, clopper_pearson
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.solvers.forward.runs import LONGEST_RUN, Chooser, Tally, follow
from npe2storm.solvers.forward.tuning import TUNING

FEWEST_RUNS = 50  # without a horizon, runs are cut short so that there are so many
FEWEST_PILOTS = 5
MOST_RUNS = 1_000_000
SPARE_ERRORS = 3.0  # of the runs' total length, so that the calls seldom run out


@dataclass(frozen=True)
class PlainBounds:
    """On the gain."""

    runs: int
    lower: float
    upper: float
    sure: float
    possible: float
    leaving: float


@dataclass(frozen=True, eq=False)
class Trials:
    """Runs of the simulator under one policy, which all these objectives judge."""

    budget: Budget
    scene: Scene
    objectives: Sequence[Objective]
    choose: Chooser

    def prove(self, calls: int, risk: float) -> list[PlainBounds] | None:
        """None if not even one run can be afforded. The number of runs is fixed before the first that counts,
        since stopping on their outcomes would void the proof. A run that finds no calls left is open."""
        start, end, longest = self.scene.box[0], self.budget.left - calls, self._longest(calls)
        count = calls // longest
        pilots = max(int(TUNING.pilot_share * count), FEWEST_PILOTS)
        if not any(each.lasts for each in self.objectives) and count > 4 * pilots:
            lengths = self._run(np.tile(start, (pilots, 1)), longest, end)[1]
            calls = self.budget.left - end
            # One more pilot is taken to have run the longest, since a few may all have been short by luck.
            lengths = np.r_[lengths, longest]
            error = lengths.std() * np.sqrt(1 / pilots + 1 / count)
            count = int(calls / min(lengths.mean() + SPARE_ERRORS * error, longest))
        if not count:
            return None
        tallies = self._run(np.tile(start, (min(count, MOST_RUNS), 1)), longest, end)[0]
        return [_bounds(tally, risk) for tally in tallies]

    def spend(self, calls: int, starts: Floats) -> None:
        """On runs from these starts in turn, for their transitions alone."""
        end, longest, done = self.budget.left - calls, self._longest(calls), 0
        while (left := self.budget.left - end) > calls / 50:
            count = max(left // longest, 1)
            if not self._run(starts[(done + np.arange(count)) % len(starts)], longest, end)[1].any():
                return
            done += count

    def _longest(self, calls: int) -> int:
        cut = min(LONGEST_RUN, calls // FEWEST_RUNS)
        return max(1, *(cut if each.horizon is None else each.horizon for each in self.objectives))

    def _run(self, starts: Floats, longest: int, end: int) -> tuple[list[Tally], Ints]:
        """Until only `end` calls are left. With the runs' lengths."""
        lengths = np.zeros(len(starts), int)

        def advance(runs: Ints, x: Floats, action: Ints) -> Floats:
            if self.budget.left - len(x) < end:
                return np.full(x.shape, np.nan)
            lengths[runs] += 1
            return self.budget.step(x, action)

        return follow(self.scene, self.objectives, starts, self.choose, advance, longest), lengths


def widened(scene: Scene, visited: Floats, count: int, rng: np.random.Generator) -> Floats:
    """So many of the visited states, moved away from their middle as far as the ranges allow."""
    domain, x = scene.domain, visited[rng.integers(len(visited), size=count)]
    away = (x - visited.mean(0)) * [axis.values is None for axis in domain.axes]
    room = np.divide(
        np.where(away > 0, domain.hi, domain.lo) - x, away, out=np.full(x.shape, np.inf), where=away != 0
    )
    factor = np.minimum(TUNING.widening - 1, room.min(1)) * rng.uniform(0.5, 1, count)
    return (x + factor[:, None] * away).clip(domain.lo, domain.hi)


def _bounds(tally: Tally, risk: float) -> PlainBounds:
    sure, possible, runs = tally.sure.clip(0, 1), tally.possible.clip(0, 1), len(tally.sure)
    if tally.objective.is_chance:
        counts = np.rint([sure.sum(), possible.sum()]).astype(int)
        (lower, _), (_, upper) = clopper_pearson(counts, np.full(2, runs), risk / 2)
    else:
        lower, upper = 1 - _most_mean(1 - sure, risk / 2), _most_mean(possible, risk / 2)
    leaving = tally.unfollowed[0]
    return PlainBounds(runs, float(lower), float(upper), float(sure.mean()), float(possible.mean()), leaving)


def _most_mean(gains: Floats, risk: float) -> float:
    """Hoeffding's bound, or Maurer and Pontil's (2009) where gains scatter little; each at half the risk."""
    runs, level = len(gains), np.log(4 / risk)
    hoeffding = float(chernoff_upper(gains.mean(keepdims=True), np.array([runs]), risk / 2)[0])
    if runs < 2:
        return hoeffding
    return min(
        hoeffding, gains.mean() + np.sqrt(2 * gains.var(ddof=1) * level / runs) + 7 * level / 3 / (runs - 1)
    )
