"""The local test of fit: small places whose residuals do not follow the fitted law.

Windows of several sizes are tested for an excess of residuals in a tail or at the centre. In a window
that fails, the trend may be off by any shift that its residuals suggest. No shift explains residuals
that are too narrow, so such a window counts as having no data.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtrc, ndtri

from npe2storm.arrays import Bools, Floats, Ints, chunks
from npe2storm.estimation.adaptive.residual_law import HatLattice
from npe2storm.estimation.adaptive.trend.polynomial import huber_influence, robust_scale

MOST_SAMPLES = 400_000
WINDOWS = (8, 24, 72, 216, 648)  # samples in a window
OVERLAP = 3  # windows of one size that hold each sample, on average
FALSE_ALARM = 0.01
TAILS = (0.5, 0.1, 0.01)
FEWEST_VISIBLE = 3  # samples that a place must hold before it is likely to be found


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
        nearest = self.scan.neighbours(unit[close], 5)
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
        return float(tree.query(tree.data[self.flagged], [min(24, tree.n)])[0].max()) + 1e-6


class Scan:
    """The windows over a set of samples, kept so that several fits can be tested."""

    def __init__(self, z: Floats) -> None:
        self.z, self.lo = z, z.min(0)
        self.width = np.where(np.ptp(z, axis=0) > 0, np.ptp(z, axis=0), 1)
        # Equal starts are parted by a hair, so that each sample is its own nearest neighbour.
        hair = np.random.default_rng(0).uniform(-1e-7, 1e-7, z.shape)
        self.tree = KDTree(self.unit(z) + hair, balanced_tree=False)
        # The tree's own order runs through space, so every k-th sample in it is evenly spread.
        centres = {size: self.tree.indices[:: size // OVERLAP] for size in WINDOWS if 6 * size <= len(z)}
        self.windows = [self.neighbours(self.tree.data[index], size) for size, index in centres.items()]

    def unit(self, z: Floats) -> Floats:
        return (z - self.lo) / self.width

    def neighbours(self, unit: Floats, count: int) -> Ints:
        count = min(count, self.tree.n)
        return self.tree.query(unit, count, workers=-1)[1].reshape(len(unit), count).astype(np.int32)

    def test(self, residuals: Floats, nodes: HatLattice, trusted: Bools, least_scale: Floats) -> Patches:
        """Hold every window against the law that the `trusted` samples give under `nodes`."""
        deviation = residuals - np.median(residuals[trusted], axis=0)
        scale = np.array([robust_scale(column) for column in deviation[trusted].T]).clip(least_scale)
        events, kinds = _events(deviation, trusted, scale, least_scale)
        chance = _chances(events, nodes, self.z, trusted)
        usual = np.quantile(deviation[trusted], [0.1, 0.5, 0.9], axis=0)
        flagged, too_narrow = np.zeros((2, len(residuals)), bool)
        shift = np.zeros((2, *residuals.shape))

        def flag(window: Ints, event: int) -> None:
            shifts = np.quantile(deviation[window], [0.1, 0.5, 0.9], axis=0) - usual
            if kinds[event] in ("rare", "gross"):
                shifts = np.vstack(
                    [shifts, np.quantile(deviation[window[events[window, event]]], [0.1, 0.9], axis=0)]
                )
            slack = scale * min(0.5, 3 / np.sqrt(len(window)))
            # A patch reaches past the window that revealed it.
            around = self.neighbours(self.tree.data[window[:1]], 2 * len(window) + 4)[0]
            flagged[around] = True
            too_narrow[around] |= kinds[event] == "centre"
            shift[0, around] = np.minimum(shift[0, around], shifts.min(0) - slack)
            shift[1, around] = np.maximum(shift[1, around], shifts.max(0) + slack)

        for event in np.flatnonzero(kinds == "gross").tolist():
            for window in self._clusters(events[:, event], chance[:, event]):
                flag(window, event)
        # Small windows first, so that a sharp patch does not also condemn the large ones around it.
        for windows in self.windows:
            level = FALSE_ALARM / (len(self.windows) * len(windows) * max(len(kinds), 1))
            for window, event in _excesses(windows, events, chance, ~flagged, level):
                flag(window, event)
        return Patches(self, flagged, shift, too_narrow, deviation)

    def diffuse_bias(self, residuals: Floats, passed: Bools, least_scale: Floats) -> Floats:
        """Per axis, the typical error of the trend that no single window shows: by how much the windows'
        mean residuals scatter beyond chance. Zero unless they clearly do."""
        bias = np.zeros(residuals.shape[1])
        for axis, (column, least) in enumerate(zip(residuals.T, least_scale)):
            influence = huber_influence(column, max(robust_scale(column[passed]), least))[0].astype(
                np.float32
            )
            influence -= influence[passed].mean()
            for windows in self.windows[1:]:
                values = influence[windows[passed[windows].mean(1) > 0.5]]
                if len(values) >= 10 * OVERLAP:
                    excess = values.mean(1) ** 2 - values.var(1, ddof=1) / windows.shape[1]
                    if excess.mean() > 3 * excess.std() * np.sqrt(OVERLAP / len(values)):
                        bias[axis] = max(bias[axis], np.sqrt(excess.mean()))
        return bias

    def _clusters(self, gross: Bools, chance: Floats) -> list[Ints]:
        """Windows around gross outliers that lie closer to each other than chance allows.

        The fewer the outliers, the less they show that they happen everywhere, so the lower the bar.
        """
        outliers = np.flatnonzero(gross)
        if not 0 < len(outliers) < len(gross) / 4:
            return []
        nearest = self.neighbours(self.tree.data[outliers], 16)
        others, size = np.cumsum(gross[nearest], axis=1) - 1, np.arange(nearest.shape[1])
        expected = np.maximum(chance[outliers] - 1 / len(gross), 1e-12)[:, None]
        surprise = np.where(others > 0, bdtrc(others - 1, size, expected), 1)
        odd = (
            surprise.min(1) < 0.2 / len(outliers) ** 2 if len(outliers) > 2 else np.ones(len(outliers), bool)
        )
        return [row[: max(best + 1, 4)] for row, best in zip(nearest[odd], surprise.argmin(1)[odd])]


def _events(
    deviation: Floats, trusted: Bools, scale: Floats, least_scale: Floats
) -> tuple[Bools, np.ndarray]:
    """(samples, events), and the kind of each event."""
    columns, kinds = [], []
    gross = 1 - ndtri(0.5 / len(deviation))  # one more standard deviation than the largest expected
    for column, sd, least in zip(deviation.T, scale, least_scale):
        for side in (column, -column):
            for tail, cut in zip(TAILS, np.quantile(side[trusted], 1 - np.array(TAILS))):
                columns.append(side > max(cut, 10 * least if sd < 10 * least else -np.inf))
                kinds.append("rare" if tail < 0.05 else "tail")
            columns.append(side > max(gross * sd, 20 * least))
            kinds.append("gross")
        if sd > 10 * least:
            columns.append(np.abs(column) < np.quantile(np.abs(column[trusted]), 0.3))
            kinds.append("centre")
    return np.column_stack(columns), np.array(kinds)


def _chances(events: Bools, nodes: HatLattice, z: Floats, trusted: Bools) -> Floats:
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
    windows: Ints, events: Bools, chance: Floats, open_: Bools, level: float
) -> list[tuple[Ints, int]]:
    """The windows whose `open_` samples hold too many of an event, each with its most surprising one."""
    found = []
    for part in chunks(len(windows), (1 << 17) // windows.shape[1]):
        block = windows[part]
        mask = open_[block].astype(np.float32)[:, None]
        size = mask.sum(2)
        count, expected = (mask @ events[block].astype(np.float32))[:, 0], (mask @ chance[block])[:, 0]
        row, event = np.nonzero(
            count > expected + 3 * np.sqrt(expected * (1 - expected / size.clip(1)).clip(0))
        )
        surprise = np.ones(count.shape)
        trials = size[row, 0].astype(int)
        surprise[row, event] = bdtrc(
            count[row, event].astype(int) - 1, trials, (expected[row, event] / trials).clip(max=1)
        )
        odd = surprise.min(1) < level
        found += [(window[open_[window]], best) for window, best in zip(block[odd], surprise.argmin(1)[odd])]
    return found
