"""The local test of fit: small places where the trend is off.

Windows of neighbouring samples, of several sizes, are tested three ways on each axis: for residuals that
rank too high or too low (Wilcoxon), for too many in a tail, and for too many at the centre (binomial). The
smallest are also tested for jumps. Each test's chance of a false alarm is divided among its windows
(Bonferroni). Among many variables no sample has near neighbours, so the windows lie along each coordinate.
Among few, such lines may be added for the jumps alone, since a ball holds little of a thin slab.

In a window that fails, the trend may be off by any shift that its residuals suggest. No shift explains
residuals that are too narrow, so such a window counts as having no data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, reduce

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import bdtrc, bdtrik, ndtr, ndtri

from npe2storm.arrays import Bools, Floats, Ints, chunks, extremes, quantiles
from npe2storm.laws.learned.residual_law import HatLattice
from npe2storm.laws.learned.trend.robust import robust_scale
from npe2storm.laws.learned.tuning import TUNING

MOST_SAMPLES = 400_000
OVERLAP, LINE_OVERLAP = 3, 4  # windows of one size that hold each sample; along one coordinate
ROUGHLY_FROM = 50_000  # samples; a rough search takes half the time, and finds windows 1% to 4% wider
RANK_STEPS = 31  # so that the sum of eight fits a byte
NEAREST = 5  # samples that speak for a point
DONORS, MOST_NEIGHBOURS = 24, 216  # whose residuals a run may take in a patch; among how many of the nearest
QUANTILES = (0.1, 0.5, 0.9)  # of a window's residuals, whose moves are the shifts that it suggests


class Kind(IntEnum):
    RANK, TAIL, CENTRE, JUMP = range(4)


@dataclass(frozen=True, eq=False)
class Scan:
    """The windows over some coordinates of the samples, kept so that several fits can be tested."""

    columns: Ints
    z: Floats  # those columns
    is_line: bool  # along one of several coordinates

    @classmethod
    def all_of(cls, z: Floats, balls: bool, lines: bool) -> list["Scan"]:
        varying = np.flatnonzero(np.subtract(*extremes(z)))
        along = [cls(own, z[:, own], True) for own in varying[:, None] if lines and len(varying) > balls]
        return [cls(np.arange(z.shape[1]), z, False)] * (balls or not along) + along

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        lo, hi = extremes(self.z)
        return lo, np.where(hi > lo, hi - lo, 1)

    @cached_property
    def places(self) -> Floats:
        """Equal starts are parted by a hair, so that each sample is its own nearest neighbour."""
        lo, width = self._box
        return (self.z - lo) / width + np.random.default_rng(0).uniform(-1e-7, 1e-7, self.z.shape)

    @cached_property
    def tree(self) -> "scipy.spatial.KDTree":
        """Among many coordinates, a search is faster in large leaves."""
        return scipy.spatial.KDTree(self.places, 10 * max(len(self.columns) - 2, 1), balanced_tree=False)

    @cached_property
    def _fine_tree(self) -> "scipy.spatial.KDTree":
        return (
            self.tree
            if self.tree.leafsize == 10
            else scipy.spatial.KDTree(self.places, 10, balanced_tree=False)
        )

    @cached_property
    def order(self) -> Ints:
        """Along the first coordinate."""
        return np.argsort(self.places[:, 0])

    @cached_property
    def windows(self) -> list[tuple[Ints, Ints]]:
        """For each size of which at least six fit side by side: their centres, and (windows, samples)."""
        found, eps = list[tuple[Ints, Ints]](), float(len(self.z) >= ROUGHLY_FROM)
        for size in (size for size in TUNING.windows[::-1] if 6 * size <= len(self.z)):
            if self.is_line:
                windows = sliding_window_view(self.order, size)[:: size // LINE_OVERLAP]
                found.append((windows[:, size // 2], windows))
            else:  # a tree's own order runs through space, so every k-th sample in it is evenly spread
                centres = self._fine_tree.indices[:: size // OVERLAP]
                windows, is_new = np.empty((len(centres), size), np.int32), np.ones(len(centres), bool)
                for earlier, larger in found[-1:]:  # around the same centre, it begins with this one
                    is_new = ~np.isin(centres, earlier)
                    windows[~is_new] = larger[np.isin(earlier, centres), :size]
                windows[is_new] = self.neighbours(self.places[centres[is_new]], size, eps)
                found.append((centres, windows))
        return found[::-1]

    def unit(self, z: Floats) -> Floats:
        lo, width = self._box
        return (z[:, self.columns] - lo) / width

    def neighbours(self, unit: Floats, count: int, eps: float = 0.0) -> Ints:
        count = min(count, self.tree.n)
        workers = -1 if len(unit) * count > 20_000 else 1
        nearest = self.tree.query(unit, count, eps, workers=workers)[1]
        return nearest.reshape(len(unit), count).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Patches:
    """Per scanned sample, what the windows around it showed."""

    scans: tuple[Scan, ...]  # those that found any
    sizes: Ints  # (scans, samples) of the smallest window that flagged it; 0 if none did
    shift: Floats  # (2, samples, d) least and greatest shift of the trend
    too_narrow: Bools
    deviation: Floats  # (samples, d) residual minus the usual one

    @cached_property
    def flagged(self) -> Bools:
        return np.asarray(self.sizes.any(0))

    def at(self, z: Floats) -> tuple[Ints, Floats, Bools]:
        """The points in a patch; there, the likeliest, least and greatest shift; and where none fits."""
        index, _, nearest = self.nearest(z)
        likeliest = np.median(self.deviation[nearest], axis=1)
        least, greatest = self.shift[0][nearest].min(1), self.shift[1][nearest].max(1)
        shifts = np.stack([likeliest.clip(least, greatest), least, greatest])
        return index, shifts, self.too_narrow[nearest].sum(1) > 0

    def nearest(self, z: Floats) -> tuple[Ints, Ints, Ints]:
        """The points in a patch; for each, the scan with the smallest one, and its nearest samples there."""
        found = []
        for number, (scan, sizes, (marked, reach)) in enumerate(zip(self.scans, self.sizes, self._marked)):
            unit = scan.unit(z)
            close = np.flatnonzero(((marked.mins - reach <= unit) & (unit <= marked.maxes + reach)).all(1))
            close = close[np.isfinite(marked.query(unit[close], distance_upper_bound=reach)[0])]
            nearest = scan.neighbours(unit[close], NEAREST)
            size = np.where(sizes[nearest] > 0, sizes[nearest], np.inf).min(1)
            found.append(
                [each[np.isfinite(size)] for each in (size, close, np.full(len(close), number), nearest)]
            )
        size, index, scan_of, nearest = map(np.concatenate, zip(*found))
        # A slab also fails some of the balls that it crosses, but a ball hardly ever fails a line.
        order = np.lexsort((np.array([not scan.is_line for scan in self.scans])[scan_of], size))
        first = order[np.unique(index[order], return_index=True)[1]]
        return index[first], scan_of[first], nearest[first]

    def donors(self) -> tuple[Ints, Ints, Ints]:
        """The samples that speak for a patch's points. (scans, samples) a row for each flagged sample, or
        -1; (rows, DONORS) samples spread over as many neighbours as its window had; and that number."""
        scan_of, sample = np.nonzero(self.sizes)
        rows, counts = np.full(self.sizes.shape, -1), self.sizes[scan_of, sample].clip(max=MOST_NEIGHBOURS)
        rows[scan_of, sample], donors = np.arange(len(sample)), np.empty((len(sample), DONORS), np.int32)
        for number, count in set(zip(scan_of, counts.tolist())):
            own, scan = (scan_of == number) & (counts == count), self.scans[number]
            donors[own] = scan.neighbours(scan.places[sample[own]], count)[
                :, np.arange(DONORS) * count // DONORS
            ]
        return rows, donors, counts

    @cached_property
    def _marked(self) -> list[tuple["scipy.spatial.KDTree", float]]:
        """Each scan's flagged samples, and how far one can be among a point's nearest."""
        found = []
        for scan, sizes in zip(self.scans, self.sizes):
            marked = scan.places[sizes > 0]
            reach = scan.tree.query(marked, [min(NEAREST**2 - 1, scan.tree.n)])[0].max() + 1e-6
            found.append((scipy.spatial.KDTree(marked), float(reach)))
        return found


def find_patches(
    scans: list[Scan], z: Floats, residuals: Floats, nodes: HatLattice, trusted: Bools, least_scale: Floats
) -> Patches:
    """Hold every window against the law that the `trusted` samples give under `nodes`."""
    ordered = np.sort(np.ascontiguousarray(residuals[trusted].T))
    middle = quantiles(ordered.T, 0.5, is_sorted=True).astype(ordered.dtype)
    deviation, ordered = residuals - middle, ordered - middle[:, None]
    scale = np.array([robust_scale(row) for row in ordered]).clip(least_scale)
    events, kinds = _events(deviation, ordered, scale, least_scale)
    chance = _chances(events, nodes, z, trusted)
    usual = quantiles(ordered.T, QUANTILES, is_sorted=True)
    sizes, too_narrow = np.zeros((len(scans), len(z)), np.int16), np.zeros(len(z), bool)
    shift, is_rank = np.zeros((2, *residuals.shape)), kinds == Kind.RANK
    steps, lines = range(len(scans[0].windows)), [scan for scan in scans if scan.is_line]
    of_balls = [_levels(kinds, scans[:1], step) for step in steps]
    of_lines = [
        _levels(kinds, lines, step) * ((kinds == Kind.JUMP) | scans[0].is_line) for step in steps if lines
    ]
    tried = dict(zip(lines, _worth_testing(lines, events, is_rank, chance.min(0), of_lines) if lines else ()))

    # Small windows first, so that a sharp patch does not also condemn the large ones around it.
    for step in steps:
        open_ = sizes.max(0) == 0
        for number, scan in enumerate(scans):
            centres, windows = (
                each[tried[scan][step]] if scan.is_line else each for each in scan.windows[step]
            )
            level = (of_lines if scan.is_line else of_balls)[step]
            for row, event in _excesses(windows, events, is_rank, chance, open_, level):
                window = windows[row][open_[windows[row]]]
                shifts = quantiles(deviation[window], QUANTILES) - usual
                slack = scale * min(TUNING.most_slack, TUNING.shift_errors / np.sqrt(len(window)))
                # A patch reaches past the window that revealed it.
                centre = centres[row] if open_[centres[row]] else window[len(window) // 2 * scan.is_line]
                around = scan.neighbours(scan.places[[centre]], 2 * len(window) + NEAREST - 1)[0]
                sizes[number, around[sizes[number, around] == 0]] = windows.shape[1]
                too_narrow[around] |= kinds[event] == Kind.CENTRE
                shift[0, around] = np.minimum(shift[0, around], shifts.min(0) - slack)
                shift[1, around] = np.maximum(shift[1, around], shifts.max(0) + slack)
    found = np.flatnonzero(sizes.any(1))
    return Patches(tuple(scans[number] for number in found), sizes[found], shift, too_narrow, deviation)


def _levels(kinds: Ints, scans: list[Scan], step: int) -> Floats:
    """For each event, in the windows of one size. In a larger window, jumps could be too few for its shifts
    to show them, so they are left to the check on the value function."""
    is_rank, is_jump, sizes = kinds == Kind.RANK, kinds == Kind.JUMP, len(scans[0].windows)
    risks = np.select(
        [is_rank, is_jump],
        [
            TUNING.false_shift / max(is_rank.sum(), 1) / sizes,
            TUNING.false_alarm / max(is_jump.sum(), 1) * (step == 0),
        ],
        TUNING.false_alarm / np.sum(~is_rank & ~is_jump) / sizes,
    )
    return risks / (len(scans) * len(scans[0].windows[step][0]))


def _events(deviation: Floats, ordered: Floats, scale: Floats, least_scale: Floats) -> tuple[Floats, Ints]:
    """(samples, events) in [0, 1], and the kind of each. A rank counts as a fraction of an event."""
    events = []
    for column, known, sd, least in zip(np.ascontiguousarray(deviation.T), ordered, scale, least_scale):
        rounding = TUNING.noise_free * least
        if sd <= rounding:
            events += [(side > rounding, Kind.TAIL) for side in (column, -column)]
            continue
        order = np.argsort(column)  # a search is many times faster in order
        for side, own, rows in ((column, known, order), (-column, -known[::-1], order[::-1])):
            rank = np.empty(len(side), np.float32)
            rank[rows] = np.searchsorted(own, side[rows]) / len(own)
            events += [
                (rank, Kind.RANK),
                *((side > quantiles(own, 1 - tail, is_sorted=True), Kind.TAIL) for tail in TUNING.tails),
            ]
            if (jumps := side > TUNING.jump_deviations * sd).any():
                events.append((jumps, Kind.JUMP))
        events.append((np.abs(column) < quantiles(np.abs(known), TUNING.centre), Kind.CENTRE))
    columns, kinds = zip(*events)
    return np.ascontiguousarray(np.array(columns, np.float32).T), np.array(kinds)


def _worth_testing(
    scans: list[Scan], events: Floats, is_rank: Bools, chance: Floats, levels: Sequence[Floats]
) -> list[list[Ints]]:
    """By scan and size, the windows along a line that hold enough of any event to fail at its least `chance`.
    Sums of bytes find those far faster than the test would."""
    sizes, needed = TUNING.windows[: len(levels)], []
    for size, level in zip(sizes, levels):
        of_ranks = size * chance - ndtri(level) * np.sqrt(size / 12)
        count = np.floor(np.nan_to_num(size - bdtrik(level, size, 1 - chance), nan=0) - 1e-3) + 1
        count[level == 0] = np.inf
        needed.append((RANK_STEPS * np.where(is_rank, of_ranks, count)).clip(0, 65535).astype(np.uint16))
    small = np.ceil(events * RANK_STEPS).astype(np.uint8)
    tried: list[list[Ints]] = []
    for scan in scans:
        blocks, length = small.take(scan.order, axis=0), 1
        tried.append([])
        for size, least in zip(sizes, needed):
            joined, length = size // LINE_OVERLAP // length, size // LINE_OVERLAP
            kind = np.min_scalar_type(size * RANK_STEPS + 1)
            blocks = blocks[: len(blocks) // joined * joined].astype(kind, copy=False)
            blocks = reduce(np.add, (blocks[first::joined] for first in range(joined)))
            sums = reduce(
                np.add, (blocks[k : len(blocks) - LINE_OVERLAP + 1 + k] for k in range(LINE_OVERLAP))
            )
            enough = np.flatnonzero(sums >= least.clip(max=size * RANK_STEPS + 1).astype(kind))
            tried[-1].append(np.unique(enough // len(least)))
    return tried


def _chances(events: Floats, nodes: HatLattice, z: Floats, trusted: Bools) -> Floats:
    """The most that the law allows for each sample and event, with its smoothing bias. One row may stand for
    all."""
    if len(nodes) == 1:
        return (np.maximum(trusted.astype(np.float32) @ events, 1) / trusted.sum())[None].astype(np.float32)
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
) -> list[tuple[int, int]]:
    """Which windows' `open_` samples hold too many of an event, each with its most surprising one."""
    found: list[tuple[int, int]] = []
    for part in chunks(len(windows), (1 << 17) // windows.shape[1]) if len(windows) else ():
        block = windows[part]
        mask = open_[block].astype(np.float32)[:, None]
        size = mask.sum(2).clip(1)
        count = (mask @ events.take(block, axis=0))[:, 0]
        expected = size * chance if len(chance) == 1 else (mask @ chance.take(block, axis=0))[:, 0]
        variance = np.where(is_rank, size / 12, expected * (1 - expected / size).clip(0))  # a rank is uniform
        errors = (count - expected) / np.sqrt(variance.clip(1e-12))
        surprise, suspect = np.ones(errors.shape), errors > 3  # tails are costly, and no other could fail
        surprise[suspect] = ndtr(-errors[suspect])
        row, event = np.nonzero(~is_rank & suspect)
        trials = size[row, 0].astype(int)
        share = (expected[row, event] / trials).clip(max=1)
        surprise[row, event] = bdtrc(np.rint(count[row, event]).astype(int) - 1, trials, share)
        odd = (surprise < levels).any(1)
        worst = np.divide(surprise, levels, out=np.full(surprise.shape, np.inf), where=levels > 0).argmin(1)
        found += zip(part.start + np.flatnonzero(odd), worst[odd])
    return found
