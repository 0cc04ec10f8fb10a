"""The worst and the best start in a box.

A population of starts makes one run each. A network learns the gain from them, and the next population
gathers where it is most extreme. The best of each generation then race each other with the same luck.
"""

from collections.abc import Callable

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.methods.forward.network import Network
from npe2storm.methods.forward.objective import Scene
from npe2storm.methods.forward.point_bounds import runs_for
from npe2storm.methods.forward.rollout import Model
from npe2storm.methods.forward.tuning import TUNING

GENERATIONS, POPULATION, TRAINING_STEPS = 4, 8000, 400
BOOSTS = (1, 1.4, 2, 2.8)
CLIMBERS, CLIMBS = 200, 40


def spread_starts(scene: Scene, count: int, rng: np.random.Generator) -> Floats:
    """From all within the box to all in its corners, where extremes mostly lie and even points never do."""
    lo, hi = scene.box
    even = scene.domain.drawn(lo, hi, count, rng)
    sides = np.where(rng.random(even.shape) < 0.5, lo, hi)
    starts = np.where(rng.random(even.shape) < 1.3 * rng.random((count, 1)), sides, even)
    return _snapped(scene, starts)


def _snapped(scene: Scene, starts: Floats) -> Floats:
    return np.column_stack([axis.snapped(column) for axis, column in zip(scene.domain.axes, starts.T)])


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


def extreme_start(model: Model, worst: bool, rng: np.random.Generator) -> Floats:
    """Where the sure gain is least, or the possible gain greatest."""
    scene, (lo, hi) = model.scene, model.scene.box

    def extremity(starts: Floats, seed: int, boost: float = 1) -> Floats:
        tally = model.run(starts, seed, boost=boost, heed_support=boost == 1)
        return 1 - tally.sure if worst else tally.possible

    starts = spread_starts(scene, POPULATION, rng)
    runs = runs_for(model, starts)
    starts = starts[: runs // 2]
    network = Network.fresh((lo + hi) / 2, np.where(lo < hi, (hi - lo) / 2, 1), 1, rng)
    finalists = [_snapped(scene, (lo + hi)[None] / 2)[0]]
    for _ in range(GENERATIONS):
        for boost in BOOSTS:
            found = extremity(starts, int(rng.integers(2**32)), boost)
            if boost == 1:  # what a network would smooth away, such as a small place without data
                finalists.append(starts[found.argmax()])
            if not (worst and model.objective.is_chance) or found.sum() >= TUNING.telling_runs:
                break
        scaled = (found - found.min()) / (np.ptp(found) or 1)
        network = network.trained(starts, scaled[:, None], TRAINING_STEPS, rng)
        tops = climbed(scene, lambda x, network=network: network(x)[:, 0], starts, rng)  # type: ignore[misc]
        finalists += [tops[0], _snapped(scene, tops.mean(0, keepdims=True))[0]]
        starts = _mutated(scene, tops[rng.integers(len(tops), size=len(starts))], 1 + len(lo) / 4, rng)

    racing = np.unique(finalists, axis=0)
    for share, kept in ((1 / 24, 3), (1 / 4, 1)):
        seed = int(rng.integers(2**32))
        means = [extremity(np.tile(start, (int(share * runs), 1)), seed).mean() for start in racing]
        racing = racing[np.argsort(means)[::-1][:kept]]
    return racing[0]


def _mutated(scene: Scene, starts: Floats, coordinates: float, rng: np.random.Generator) -> Floats:
    """With about that many of each one's coordinates drawn anew."""
    free = np.count_nonzero(scene.box[0] < scene.box[1])
    anew = rng.random(starts.shape) < min(coordinates / free, 0.6)
    return np.where(anew, spread_starts(scene, len(starts), rng), starts)
