"""The values at which the disturbances are probed, and what may lie between them.

Along a range, the levels crowd where the law moves fast, and where its path turns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

import numpy as np

from npe2storm.arrays import Floats, thinned
from npe2storm.data.transitions import Actions, Disturbance
from npe2storm.errors import InputError
from npe2storm.laws.learned.law import AdaptiveLaw
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.windows import Span

USUAL_COMBINATIONS, MOST_COMBINATIONS = 25, 1000  # each costs as much as the whole problem without them
FEW_ACTIONS = 20  # can afford levels twice as close, which quarters the allowance for a dip between them
TRACED = 200, 513  # samples, and values of a disturbance, at which the law's path along its range is traced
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
    overshoot: Floats  # (2, d) how far below and above the levels' own the trend goes where it turns


@dataclass(frozen=True, eq=False)
class _Ladder:
    """The levels of one disturbance."""

    values: Floats
    has_between: bool = False
    spacing: float = 0.0  # the most that the trend moves from one level to the next, in grains
    overshoot: Floats | None = None  # (levels, 2, d)


class _Path:
    """Where the trend sends some samples, at even values along a disturbance's range."""

    def __init__(self, each: Disturbance, coordinate: int, laws: Sequence[AdaptiveLaw], step: float) -> None:
        """`step` is the wanted spacing of the levels, in grains."""
        samples, count = TRACED
        self.values, images, grains = np.linspace(each.lo, each.hi, count), [], []
        for law in laws:
            z = law.noise.z[thinned(len(law.noise.z), -(-samples // len(laws)))]
            z = np.repeat(z[:, None], count, 1).astype(float)
            z[..., coordinate] = self.values
            images.append(
                np.stack([trend(z.reshape(-1, z.shape[2])).reshape(-1, count) for trend in law.trends], -1)
            )
            grains.append(np.tile(law.noise.grain, (len(z), 1, 1)))
        self.images = np.concatenate(images)
        self.in_grains = self.images / np.concatenate(grains)
        moves, bends = (np.linalg.norm(np.diff(self.in_grains, n, axis=1), axis=2).max(0) for n in (1, 2))
        # A step from one node of the noise to the next counts as a grain.
        moves += (max(law.noise.nodes.counts[coordinate] for law in laws) - 1 + 1e-3) / (count - 1)
        turns = np.sqrt(np.r_[bends[0], bends] / (8 * TUNING.level_bulge))
        # In levels. A jump has no values between its sides, so it needs few.
        self.length = np.r_[0, np.cumsum(np.hypot(moves / step, turns).clip(max=1))]

    def ladder(self, count: int) -> _Ladder:
        wanted = np.linspace(0, self.length[-1], count)
        at = np.unique(np.rint(np.interp(wanted, self.length, np.arange(len(self.values)))).astype(int))
        overshoot = np.zeros((len(at), 2, self.images.shape[2]))
        for level, (first, last) in enumerate(pairwise(at)):
            between, ends = self.images[:, first : last + 1], self.images[:, [first, last]]
            beyond = np.array([ends.min(1) - between.min(1), between.max(1) - ends.max(1)]).max(1)
            overshoot[level : level + 2] = np.maximum(overshoot[level : level + 2], beyond)
        spacing = np.linalg.norm(np.diff(self.in_grains[:, at], axis=1), axis=2).max()
        return _Ladder(self.values[at], True, float(spacing), overshoot)


@dataclass(frozen=True, eq=False)
class Levels:
    ladders: list[_Ladder]

    @classmethod
    def of(cls, actions: Actions, laws: Sequence[AdaptiveLaw], drawn: bool) -> "Levels":
        """`drawn`: we drew the samples ourselves, all over the ranges."""
        disturbances, step = actions.disturbances, TUNING.probe_spacing / (1 + (len(actions) <= FEW_ACTIONS))
        paths = [
            None if each.values else _Path(each, index, laws, step)
            for index, each in enumerate(disturbances, -len(disturbances))
        ]
        fewest = [len(each.values) or max(each.levels, FEWEST[drawn]) for each in disturbances]
        counts = [
            max(least, 1 + int(np.ceil(path.length[-1])) if path else 0) for least, path in zip(fewest, paths)
        ]
        while prod(counts) > USUAL_COMBINATIONS and counts != fewest:
            counts[int(np.argmax(np.subtract(counts, fewest)))] -= 1
        if prod(counts) > MOST_COMBINATIONS:
            raise InputError(
                f"the disturbances have {prod(counts):,} combinations of levels, and the limit is "
                f"{MOST_COMBINATIONS:,}; list fewer values, or give a range"
            )
        ladders = zip(disturbances, paths, counts)
        return cls(
            [path.ladder(count) if path else _Ladder(np.array(each.values)) for each, path, count in ladders]
        )

    @property
    def values(self) -> list[Floats]:
        return [ladder.values for ladder in self.ladders]

    def __len__(self) -> int:
        return prod(map(len, self.values))

    def __iter__(self) -> Iterator[Level]:
        curvature = sum(min(ladder.spacing, TUNING.probe_spacing) ** 2 for ladder in self.ladders) / 8
        for index, place in enumerate(product(*(range(len(each)) for each in self.values))):
            own = np.array([each[at] for each, at in zip(self.values, place)])
            spans, distant, overshoot = [], [], np.zeros((2, 1))
            for axis, (ladder, at) in enumerate(zip(self.ladders, place)):
                beside = ladder.values.take(at + ladder.has_between * np.array([-1, 1]), mode="clip")
                spans.append(((beside[:1] + own[axis]) / 2, (beside[1:] + own[axis]) / 2))
                if ladder.spacing > TUNING.probe_spacing:
                    distant += [np.where(np.arange(len(own)) == axis, value, own) for value in beside]
                if ladder.overshoot is not None:
                    overshoot = overshoot + ladder.overshoot[at]
            yield Level(index, own, spans, distant, curvature, overshoot)

    def least(self, by_level: Floats, between: bool) -> Floats:
        """Over the first axis; with `between`, also where the value bends and so may dip between levels."""
        values = by_level.reshape(*map(len, self.values), *by_level.shape[1:])
        for ladder in self.ladders:
            may_dip = between and ladder.has_between and len(values) > 2
            values = _dips(values).min(0).clip(0) if may_dip else values.min(0)
        return values


def _dips(values: Floats) -> Floats:
    """Between each two levels, the least of a parabola through both that sags as far as a kink could."""
    bends = np.diff(values, 2, axis=0).clip(0)
    bends = np.concatenate([bends[:1], bends, bends[-1:]])
    sag = np.float32(TUNING.kink_depth) * (bends[1:] + bends[:-1]) / 2
    excess = (4 * sag - np.abs(np.diff(values, axis=0))).clip(0)
    return np.minimum(values[1:], values[:-1]) - excess**2 / (16 * sag).clip(1e-30)
