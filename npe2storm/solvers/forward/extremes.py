"""The worst and the best start in a box.

A population of starts makes one run each. A network learns the gain from them, and the next population
gathers where it is most extreme. That finds the right part of the box. From the best of each generation, one
coordinate at a time is then moved, by comparing runs that have the same luck, which is far more precise.
"""

from collections.abc import Callable, Sequence

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.solvers.forward.network import Network
from npe2storm.solvers.forward.objective import Scene
from npe2storm.solvers.forward.point_bounds import runs_for
from npe2storm.solvers.forward.rollout import Model
from npe2storm.solvers.forward.tuning import TUNING

GENERATIONS, POPULATION, TRAINING_STEPS = 3, 8000, 400
BOOSTS = (1.4, 2, 2.8)
MOST_SWEEPS, LEVELS = 3, 5
TRIAL_SHARE = 1 / 20  # of the runs that judge a start, for comparing it with others
FIRST_SHARE = 1 / 6  # of those, after which the comparison may stop
AS_EXTREME_AS_CAN_BE = 0.9995
CLIMBERS, CLIMBS = 200, 40


def spread_starts(scene: Scene, count: int, rng: np.random.Generator) -> Floats:
    """From all within the box to all in its corners, where extremes mostly lie and even points never do."""
    if scene.law:
        return scene.starts(count, rng)
    lo, hi = scene.box
    even = scene.domain.drawn(lo, hi, count, rng)
    sides = np.where(rng.random(even.shape) < 0.5, lo, hi)
    starts = np.where(rng.random(even.shape) < 1.3 * rng.random((count, 1)), sides, even)
    return scene.domain.snapped(starts)


def climbed(
    scene: Scene, height: Callable[[Floats], Floats], starts: Floats, rng: np.random.Generator
) -> Floats:
    """The highest starts, each moved uphill within the box; the highest first."""
    starts = starts[np.argsort(-height(starts))[:CLIMBERS]]
    heights = height(starts)
    for _ in range(CLIMBS + 4 * starts.shape[1]):
        moved = _mutated(scene, starts, 1, rng)
        better = (found := height(moved)) > heights
        starts[better], heights[better] = moved[better], found[better]
    return starts[np.argsort(-heights)]


def extreme_start(model: Model, worst: bool, thorough: bool, rng: np.random.Generator) -> Floats:
    """Where the sure gain is least, or the possible gain greatest."""
    search = _Search(model, worst, rng)
    if search.is_as_extreme_as_can_be(search.middle, 1):
        return search.middle
    leaders = search.raced(search.evolved(GENERATIONS if thorough else 1), kept=3)
    if not thorough or search.is_as_extreme_as_can_be(leaders[0], AS_EXTREME_AS_CAN_BE):
        return leaders[0]
    finalists = [*leaders, start := leaders[0]]
    for sweep in range(MOST_SWEEPS):
        before, start = start, search.swept(start)
        finalists.append(start)
        if sweep and (np.abs(start - before) <= np.subtract(*model.scene.box[::-1]) / (LEVELS - 1)).all():
            break
    return search.raced(finalists, kept=1, share=1 / 4)[0]


class _Search:
    def __init__(self, model: Model, worst: bool, rng: np.random.Generator) -> None:
        self.model, self.worst, self.rng, self.scene = model, worst, rng, model.scene
        self.runs, self.boost = runs_for(model, spread_starts(self.scene, POPULATION, rng)), 1.0
        self.middle = self.scene.domain.snapped(np.mean(self.scene.box, axis=0)[None])[0]

    def is_as_extreme_as_can_be(self, start: Floats, least: float) -> bool:
        trials = (self.extremity(np.tile(start, (runs, 1))) for runs in (200, min(self.runs // 4, 10_000)))
        return all(found.mean() >= least for found in trials)

    def extremity(self, starts: Floats, boost: float = 1, period: int | None = None) -> Floats:
        """Of a run from each."""
        seed = int(self.rng.integers(2**32))
        tally = self.model.run(starts, seed, boost=boost, heed_support=boost == 1, period=period)
        return 1 - tally.sure if self.worst else tally.possible

    def means(self, starts: Floats, runs: int, boost: float = 1, inner: Sequence[int] = ()) -> Floats:
        """A first few runs will do if they leave no doubt which start leads, or that it does not matter.
        The lead of an `inner` one never settles it, since the top may lie beside it."""

        def gains(count: int) -> Floats:
            return self.extremity(starts.repeat(count, axis=0), boost, count).reshape(-1, count)

        found = gains(first := max(int(FIRST_SHARE * runs), 1))
        behind = found[leader := found.mean(1).argmax()] - found
        # How far each may be ahead of the leader; or for a parabola, off either way.
        doubt = TUNING.lead_errors * behind.std(1) / np.sqrt(first)
        doubt += np.abs(behind.mean(1)) if leader in inner else -behind.mean(1)
        if found.std() > 0 and doubt.max() <= found.std() / np.sqrt(
            runs
        ):  # runs that all end alike show none
            return found.mean(1)
        return np.c_[found, gains(max(runs - first, 1))].mean(1)

    def raced(self, starts: list[Floats], kept: int, share: float = TRIAL_SHARE) -> Floats:
        racing = np.unique(starts, axis=0)
        return racing[np.argsort(-self.means(racing, int(share * self.runs)))[:kept]]

    def evolved(self, generations: int) -> list[Floats]:
        """Candidates from each generation."""
        scene, rng, (lo, hi) = self.scene, self.rng, self.scene.box
        starts = spread_starts(scene, min(POPULATION, self.runs // 2), rng)
        network = Network.fresh((lo + hi) / 2, np.where(lo < hi, (hi - lo) / 2, 1), 1, rng)
        candidates = [self.middle]
        for _ in range(generations):
            found, self.boost = self.extremity(starts), 1.0
            candidates.append(starts[found.argmax()])  # a network would smooth a small place away
            for boost in BOOSTS if self.model.objective.is_chance else ():
                if found.mean() < TUNING.telling_share:
                    found, self.boost = self.extremity(starts, boost), boost
            scaled = (found - found.min()) / (np.ptp(found) or 1)
            network = network.trained(starts, scaled[:, None], TRAINING_STEPS, rng)
            tops = climbed(scene, network.first_output, starts, rng)
            candidates.append(tops[0])
            starts = _mutated(scene, tops[rng.integers(len(tops), size=len(starts))], 1 + len(lo) / 4, rng)
        return candidates

    def swept(self, start: Floats) -> Floats:
        """With each coordinate in turn moved to where it is most extreme."""
        lo, hi = self.scene.box
        for index in self.rng.permutation(np.flatnonzero(lo < hi)):
            tried = np.tile(start, (LEVELS + 1, 1))  # the last stays as it is
            tried[:-1, index] = levels = np.linspace(lo[index], hi[index], LEVELS)
            inner = [*range(1, LEVELS - 1), *[LEVELS] * bool(lo[index] < start[index] < hi[index])]
            # Boosted noise makes the differences larger too.
            runs = int(TRIAL_SHARE * self.runs / self.boost**2)
            means = self.means(tried := self.scene.domain.snapped(tried), runs, self.boost, inner)
            best = int(means[:-1].argmax())
            lead = means[-1] - means[best]
            if lead >= 0 and (best in (0, LEVELS - 1) or lead > np.ptp(means[:-1]) / 4):
                continue
            start = tried[best]
            if 0 < best < LEVELS - 1:  # a parabola places a flat top better than any comparison there
                left, middle, right = means[best - 1 : best + 2]
                start[index] += (levels[1] - levels[0]) * (right - left) / (2 * (2 * middle - left - right))
                start = self.scene.domain.snapped(start[None])[0]
        return start


def _mutated(scene: Scene, starts: Floats, coordinates: float, rng: np.random.Generator) -> Floats:
    """With about that many of each one's coordinates drawn anew."""
    free = np.count_nonzero(scene.box[0] < scene.box[1])
    anew = rng.random(starts.shape) < min(coordinates / free, 0.6)
    return np.where(anew, spread_starts(scene, len(starts), rng), starts)
