"""The values at which the disturbances are probed, and what may lie between them.

Along a range, the levels lie evenly by how far the law moves, so they crowd where it changes fast.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from npe2storm.arrays import Floats, thinned
from npe2storm.data.transitions import Actions, Disturbance
from npe2storm.errors import InputError
from npe2storm.estimation.adaptive.law import AdaptiveLaw
from npe2storm.estimation.adaptive.tuning import TUNING
from npe2storm.estimation.adaptive.windows import Span

USUAL_COMBINATIONS, MOST_COMBINATIONS = 25, 1000  # each costs as much as the whole problem without them
FEW_ACTIONS = 20  # can afford levels twice as close, which quarters the allowance for a dip between them
TRACED = 200, 257  # samples, and values of a disturbance, at which the law's path along its range is traced
# A parabola needs three levels. Recorded data may have gaps within the range, which five meet sooner.
FEWEST = {True: 3, False: 5}


@dataclass(frozen=True, eq=False)
class Level:
    """One value of every disturbance."""

    index: int
    values: Floats
    spans: Sequence[Span]  # the stretch of each range that it speaks for
    # The levels beside it, along ranges on which the trend may move further than the noise smooths over.
    distant: Sequence[Floats]
    curvature: float  # how far, relatively, a chance may stray from the levels' between them


@dataclass(frozen=True, eq=False)
class Levels:
    values: list[Floats]  # of each disturbance
    has_between: list[bool]
    spacing: list[float]  # the most that the trend moves from one level to the next, in grains

    @classmethod
    def of(cls, actions: Actions, laws: Sequence[AdaptiveLaw], drawn: bool) -> "Levels":
        """`drawn`: we drew the samples ourselves, all over the ranges."""
        disturbances = actions.disturbances
        spacing_wanted = TUNING.probe_spacing / (2 if len(actions) <= FEW_ACTIONS else 1)
        paths = [
            None if each.values else _path(each, index, laws)
            for index, each in enumerate(disturbances, -len(disturbances))
        ]
        fewest = [len(each.values) or max(each.levels, FEWEST[drawn]) for each in disturbances]
        counts = [
            least if path is None else max(least, 1 + int(np.ceil(path[-1] / spacing_wanted)))
            for least, path in zip(fewest, paths)
        ]
        while prod(counts) > USUAL_COMBINATIONS and counts != fewest:
            counts[int(np.argmax(np.subtract(counts, fewest)))] -= 1
        if prod(counts) > MOST_COMBINATIONS:
            raise InputError(
                f"the disturbances have {prod(counts):,} combinations of levels, and the limit is "
                f"{MOST_COMBINATIONS:,}; list fewer values, or give a range"
            )
        values, spacing = [], []
        for each, path, count in zip(disturbances, paths, counts):
            if path is None:
                values.append(np.array(each.values))
            else:
                traced = np.linspace(each.lo, each.hi, len(path))
                values.append(np.interp(np.linspace(0, path[-1], count), path, traced))
            spacing.append(0.0 if path is None else max(path[-1] / (count - 1), np.diff(path).max()))
        return cls(values, [path is not None for path in paths], spacing)

    def __len__(self) -> int:
        return prod(map(len, self.values))

    def __iter__(self) -> Iterator[Level]:
        curvature = sum(min(step, TUNING.probe_spacing) ** 2 for step in self.spacing) / 8
        for index, place in enumerate(product(*(range(len(each)) for each in self.values))):
            own = np.array([each[at] for each, at in zip(self.values, place)])
            spans, distant = [], []
            for axis, (each, at) in enumerate(zip(self.values, place)):
                beside = each[
                    [max(at - 1, 0), min(at + 1, len(each) - 1)] if self.has_between[axis] else [at] * 2
                ]
                spans.append(((beside[:1] + each[at]) / 2, (beside[1:] + each[at]) / 2))
                if self.spacing[axis] > TUNING.probe_spacing:
                    distant += [np.where(np.arange(len(own)) == axis, value, own) for value in beside]
            yield Level(index, own, spans, distant, curvature)

    def least(self, by_level: Floats, between: bool) -> Floats:
        """Over the first axis; with `between`, also where the value bends and so may dip between levels."""
        values = by_level.reshape(*map(len, self.values), *by_level.shape[1:])
        for has_between in self.has_between:
            values = _dips(values).min(0).clip(0) if between and has_between else values.min(0)
        return values


def _dips(values: Floats) -> Floats:
    """Between each two levels, the least of a parabola through both that sags as far as a kink could."""
    bends = np.diff(values, 2, axis=0).clip(0)
    bends = np.concatenate([bends[:1], bends, bends[-1:]])
    sag = np.float32(TUNING.kink_depth) * (bends[1:] + bends[:-1]) / 2
    excess = (4 * sag - np.abs(np.diff(values, axis=0))).clip(0)
    return np.minimum(values[1:], values[:-1]) - excess**2 / (16 * sag).clip(1e-30)


def _path(disturbance: Disturbance, coordinate: int, laws: Sequence[AdaptiveLaw]) -> Floats:
    """At even values along its range, how far the law has moved: in grains, at the sample where it moves
    most. A step from one node of the noise to the next counts as a grain."""
    samples, values = TRACED
    traced, steps = np.linspace(disturbance.lo, disturbance.hi, values), np.full(values - 1, 1e-3 / values)
    for law in laws:
        z = np.repeat(law.noise.z[thinned(len(law.noise.z), samples)][:, None], values, 1).astype(float)
        z[..., coordinate] = traced
        images = np.column_stack([trend(z.reshape(-1, z.shape[2])) for trend in law.trends])
        moves = np.diff(images.reshape(len(z), values, -1), axis=1) / law.noise.grain
        nodes = law.noise.nodes.counts[coordinate] - 1
        steps = np.maximum(steps, np.linalg.norm(moves, axis=2).max(0) + nodes / (values - 1))
    # A jump has no values between its sides, so it needs no levels there.
    return np.r_[0, np.cumsum(steps.clip(max=2 * TUNING.probe_spacing))]
