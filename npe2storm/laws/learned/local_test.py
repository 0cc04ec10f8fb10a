"""The local test of fit: small places where the trend is off.

Windows of neighbouring samples, of several sizes, are tested three ways on each axis: for residuals that
rank too high or too low (Wilcoxon), for too many in a tail, and for too many at the centre (binomial).
Each test's chance of a false alarm is divided among its windows (Bonferroni).

In a window that fails, the trend may be off by any shift that its residuals suggest. No shift explains
residuals that are too narrow, so such a window counts as having no data.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtrc, ndtr

from npe2storm.arrays import Bools, Floats, Ints, chunks
from npe2storm.laws.learned.residual_law import HatLattice
from npe2storm.laws.learned.trend.polynomial import robust_scale
from npe2storm.laws.learned.tuning import TUNING

MOST_SAMPLES = 400_000
OVERLAP = 3  # windows of one size that hold each sample, on average
NEAREST = 5  # samples that speak for a point
QUANTILES = (0.1, 0.5, 0.9)  # of a window's residuals, whose moves are the shifts that it suggests


class Kind(IntEnum):
    RANK, TAIL, CENTRE = range(3)


@dataclass(frozen=True, eq=False)
class Patches:
    """Per scanned sample, what the windows around it showed."""

    scan: "Scan"
    flagged: Bools
    shift: Floats  # (2, samples, d) least and greatest shift of the trend
    too_narrow: Bools
    deviation: Floats  # (samples, d) residual minus the usual one

    def at(self, z: Floats) -> tuple[Ints, Floats, Bools]:
        """The points in a patch; there, the likeliest, least and greatest shift; and where none fits."""
        unit = self.scan.unit(z)
        marked = self.scan.tree.data[self.flagged]
        close = np.flatnonzero(np.isfinite(KDTree(marked).query(unit, distance_upper_bound=self.reach)[0]))
        nearest = self.scan.neighbours(unit[close], NEAREST)
        hit = self.flagged[nearest].any(1)
        nearest = nearest[hit]
        likeliest = np.median(self.deviation[nearest], axis=1)
        least, greatest = self.shift[0][nearest].min(1), self.shift[1][nearest].max(1)
        shifts = np.stack([likeliest.clip(least, greatest), least, greatest])
        return close[hit], shifts, self.too_narrow[nearest].sum(1) > 0

    @cached_property
    def reach(self) -> float:
        """How far a flagged sample can be among a point's nearest."""
        tree = self.scan.tree
        return float(tree.query(tree.data[self.flagged], [min(NEAREST**2 - 1, tree.n)])[0].max()) + 1e-6


@dataclass(frozen=True, eq=False)
class Scan:
    """The windows over a set of samples, kept so that several fits can be tested."""

    z: Floats

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        width = np.ptp(self.z, axis=0)
        return self.z.min(0), np.where(width > 0, width, 1)

    @cached_property
    def tree(self) -> KDTree:
        # Equal starts are parted by a hair, so that each sample is its own nearest neighbour.
        hair = np.random.default_rng(0).uniform(-1e-7, 1e-7, self.z.shape)
        return KDTree(self.unit(self.z) + hair, balanced_tree=False)

    @cached_property
    def windows(self) -> list[Ints]:
        """For each size of which at least six fit side by side, (windows, samples)."""
        sizes = [size for size in TUNING.windows if 6 * size <= len(self.z)]
        # The tree's own order runs through space, so every k-th sample in it is evenly spread.
        return [
            self.neighbours(self.tree.data[self.tree.indices[:: size // OVERLAP]], size) for size in sizes
        ]

    def unit(self, z: Floats) -> Floats:
        lo, width = self._box
        return (z - lo) / width

    def neighbours(self, unit: Floats, count: int) -> Ints:
        count = min(count, self.tree.n)
        return self.tree.query(unit, count, workers=-1)[1].reshape(len(unit), count).astype(np.int32)

    def test(self, residuals: Floats, nodes: HatLattice, trusted: Bools, least_scale: Floats) -> Patches:
        """Hold every window against the law that the `trusted` samples give under `nodes`."""
        deviation = residuals - np.median(residuals[trusted], axis=0)
        scale = np.array([robust_scale(column) for column in deviation[trusted].T]).clip(least_scale)
        events, kinds = _events(deviation, trusted, scale, least_scale)
        chance = _chances(events, nodes, self.z, trusted)
        usual = np.quantile(deviation[trusted], QUANTILES, axis=0)
        flagged, too_narrow = np.zeros((2, len(residuals)), bool)
        shift = np.zeros((2, *residuals.shape))
        is_rank = kinds == Kind.RANK
        risks = np.where(
            is_rank, TUNING.false_shift / max(is_rank.sum(), 1), TUNING.false_alarm / np.sum(~is_rank)
        )

        # Small windows first, so that a sharp patch does not also condemn the large ones around it.
        for windows in self.windows:
            levels = risks / (len(self.windows) * len(windows))
            for window, event in _excesses(windows, events, is_rank, chance, ~flagged, levels):
                shifts = np.quantile(deviation[window], QUANTILES, axis=0) - usual
                slack = scale * min(TUNING.most_slack, TUNING.shift_errors / np.sqrt(len(window)))
                # A patch reaches past the window that revealed it.
                around = self.neighbours(self.tree.data[window[:1]], 2 * len(window) + NEAREST - 1)[0]
                flagged[around] = True
                too_narrow[around] |= kinds[event] == Kind.CENTRE
                shift[0, around] = np.minimum(shift[0, around], shifts.min(0) - slack)
                shift[1, around] = np.maximum(shift[1, around], shifts.max(0) + slack)
        return Patches(self, flagged, shift, too_narrow, deviation)


def _events(deviation: Floats, trusted: Bools, scale: Floats, least_scale: Floats) -> tuple[Floats, Ints]:
    """(samples, events) in [0, 1], and the kind of each. A rank counts as a fraction of an event."""
    events = []
    for column, sd, least in zip(deviation.T, scale, least_scale):
        rounding = TUNING.noise_free * least
        if sd <= rounding:
            events += [(side > rounding, Kind.TAIL) for side in (column, -column)]
            continue
        for side in (column, -column):
            ordered = np.sort(side[trusted])
            events.append((np.searchsorted(ordered, side) / len(ordered), Kind.RANK))
            events += [(side > np.quantile(ordered, 1 - tail), Kind.TAIL) for tail in TUNING.tails]
        events.append((np.abs(column) < np.quantile(np.abs(column[trusted]), TUNING.centre), Kind.CENTRE))
    columns, kinds = zip(*events)
    return np.column_stack(columns).astype(np.float32), np.array(kinds)


def _chances(events: Floats, nodes: HatLattice, z: Floats, trusted: Bools) -> Floats:
    """The most that the fitted law allows for each sample and event, with its smoothing bias."""
    index, weight = nodes.around(z)
    own = weight * trusted
    total = np.bincount(index.ravel(), own.ravel(), len(nodes))
    share = nodes.bias_share(z)
    chance = np.empty(events.shape, np.float32)
    for column, event in zip(chance.T, events.T):
        count = np.bincount(index.ravel(), (own * event).ravel(), len(nodes))
        by_node = (np.maximum(count, 1) / np.maximum(total, 1))[index]
        column[:] = np.einsum("cn,cn->n", weight, by_node) + share * np.ptp(by_node, axis=0)
    return chance.clip(max=1)


def _excesses(
    windows: Ints, events: Floats, is_rank: Bools, chance: Floats, open_: Bools, levels: Floats
) -> list[tuple[Ints, int]]:
    """The windows whose `open_` samples hold too many of an event, each with its most surprising one."""
    found = []
    for part in chunks(len(windows), (1 << 17) // windows.shape[1]):
        block = windows[part]
        mask = open_[block].astype(np.float32)[:, None]
        size = mask.sum(2).clip(1)
        count, expected = (mask @ events[block])[:, 0], (mask @ chance[block])[:, 0]
        variance = np.where(is_rank, size / 12, expected * (1 - expected / size).clip(0))  # a rank is uniform
        errors = (count - expected) / np.sqrt(variance.clip(1e-12))
        surprise = np.where(is_rank, ndtr(-errors), 1)
        row, event = np.nonzero(~is_rank & (errors > 3))  # the exact tail is costly, and no other could fail
        trials = size[row, 0].astype(int)
        share = (expected[row, event] / trials).clip(max=1)
        surprise[row, event] = bdtrc(np.rint(count[row, event]).astype(int) - 1, trials, share)
        odd = (surprise < levels).any(1)
        worst = (surprise / levels).argmin(1)
        found += [(window[open_[window]], event) for window, event in zip(block[odd], worst[odd])]
    return found
