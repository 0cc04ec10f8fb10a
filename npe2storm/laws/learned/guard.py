"""A next mode that depends on where the rest of the state lands, as a thermostat's does.

    P(x', mode' | z) = P(x' | z) K(mode' | x')

K is constant on each leaf of a classification tree over x' (Breiman et al., CART). A split must gain more
than the Bayesian information criterion charges for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from npe2storm.arrays import Bools, Floats, Ints, thinned

MAX_DEPTH = 6
FEWEST_IN_LEAF = 3
MOST_SAMPLES = 200_000


@dataclass(frozen=True, eq=False)
class Guard:
    axes: Ints  # the state variables that are modes
    modes: Floats  # (modes, axes) the next modes that were seen
    lo: Floats  # (leaves, d) each leaf's box; neighbours meet midway between their samples
    hi: Floats
    gap: Floats  # (2, leaves, d) how far each side lies from the leaf's nearest sample
    counts: Floats  # (leaves, modes)

    @property
    def chances(self) -> Floats:
        return self.counts / self.counts.sum(1, keepdims=True)

    def leaf_of(self, y: Floats) -> Ints:
        leaf = np.zeros(len(y), int)
        for index, (lo, hi) in enumerate(zip(self.lo, self.hi)):
            leaf[((lo <= y) & (y <= hi)).all(1)] = index
        return leaf

    def leaves_meeting(self, lo: Floats, hi: Floats) -> Bools:
        """(boxes, leaves). What lies between two leaves' samples is too rare to have been seen."""
        meets = ((self.lo + self.gap[0] <= hi[:, None]) & (lo[:, None] <= self.hi - self.gap[1])).all(2)
        meets[np.arange(len(lo)), self.leaf_of((lo + hi) / 2)] = True
        return meets

    def switched(self, y: Floats, luck: Floats) -> Floats:
        """`y` with its modes drawn, by a number in [0, 1) for each row."""
        below = self.chances.cumsum(1)[self.leaf_of(y), :-1]
        y = y.copy()
        y[:, self.axes] = self.modes[(luck[:, None] >= below).sum(1)]
        return y


def find_guard(z: Floats, y: Floats, axes: Ints) -> Guard | None:
    """None unless the next state tells the next mode better than the start does, and better than the
    move between them does. The trend and the residuals' law follow those two themselves."""
    some = thinned(len(z), MOST_SAMPLES)
    z, y = z[some], y[some]
    modes, label = np.unique(y[:, axes], axis=0, return_inverse=True)
    if len(modes) < 2 or len(axes) == y.shape[1]:
        return None
    outcome = np.eye(len(modes))[label.ravel()]
    landing = y.copy()
    landing[:, axes] = 0
    design = np.c_[np.ones(len(z)), z - z.mean(0)]
    move = landing - design @ np.linalg.lstsq(design, landing)[0]
    price = (len(modes) + 1) * np.log(
        len(z)
    )  # the modes' chances, and the place of the split, which is chosen

    trees = [list(grow_leaves(features, outcome, price)) for features in (landing, np.c_[z, move])]
    own, rival = (sum(_deviance(leaf[-1]) + price for leaf in tree) for tree in trees)
    if own >= rival:
        return None
    lo, hi, gap, counts = map(np.array, zip(*trees[0]))
    return Guard(axes, modes, lo, hi, gap.swapaxes(0, 1), counts)


def grow_leaves(
    features: Floats, outcome: Floats, price: float
) -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
    d = features.shape[1]
    open_leaves = [(np.arange(len(features)), np.tile([[-np.inf], [np.inf]], d), np.zeros((2, d)), 0)]
    while open_leaves:
        rows, box, gap, depth = open_leaves.pop()
        gain, axis, below, above = _best_split(features[rows], outcome[rows])
        if gain <= price or depth == MAX_DEPTH:
            yield box[0], box[1], gap, outcome[rows].sum(0)
            continue
        for side, own in ((1, features[rows, axis] <= below), (0, features[rows, axis] >= above)):
            part, part_gap = box.copy(), gap.copy()
            part[side, axis], part_gap[side, axis] = (below + above) / 2, (above - below) / 2
            open_leaves.append((rows[own], part, part_gap, depth + 1))


def _best_split(features: Floats, outcome: Floats) -> tuple[float, int, float, float]:
    """The deviance that it saves, its axis, and the values on either side of it."""
    best, total = (0.0, 0, 0.0, 0.0), outcome.sum(0)
    for axis, column in enumerate(features.T):
        order = np.argsort(column)
        ordered = column[order]
        last = np.flatnonzero(np.diff(ordered) > 0)  # of the samples below a split
        last = last[(last + 1 >= FEWEST_IN_LEAF) & (last < len(order) - FEWEST_IN_LEAF)]
        if len(last):
            below = outcome[order].cumsum(0)[last]
            gains = _deviance(total) - _deviance(below) - _deviance(total - below)
            at = last[gains.argmax()]
            best = max(best, (float(gains.max()), axis, ordered[at], ordered[at + 1]))
    return best


def _deviance(counts: Floats) -> Floats:
    return -2 * xlogy(counts, counts / counts.sum(-1, keepdims=True)).sum(-1)
