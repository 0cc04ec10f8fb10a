"""The residual law as a table of its distribution function, from which any box's mass can be read."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.laws.learned.residual_law import ResidualLaw
from npe2storm.runtime.compiled import compiled

KNOTS = {1: 256, 2: 80, 3: 32, 4: 18, 5: 12, 6: 9, 7: 6, 8: 4}
MOST_ENTRIES = 4_000_000


@dataclass(frozen=True, eq=False)
class NoiseTable:
    knots: Floats  # (d, knots), strictly ascending
    cdf: Floats  # (nodes, knots ** d)
    slack: Floats  # (d,) how far interpolating between the knots moves the noise; boxes grow by as much

    @classmethod
    def of(cls, noise: ResidualLaw) -> "NoiseTable":
        pooled, _ = noise.cloud()
        d = pooled.shape[1]
        # Where knots are cheap, the table's error keeps pace with the samples'.
        wanted = KNOTS[d] * np.clip(len(noise.z) / 10_000, 1, 200) ** 0.25 if d < 3 else KNOTS[d]
        count = max(4, int(min(wanted, (MOST_ENTRIES / len(noise.nodes)) ** (1 / d))))
        knots = np.array(
            [_knots(column, count, 1e-6 * grain) for column, grain in zip(pooled.T, noise.grain)]
        )
        cdf = np.empty((len(noise.nodes), count**d))
        for node, row in enumerate(cdf):
            points, weights = noise.cloud(node)
            bins = np.zeros(len(points), np.int32)
            for axis_knots, column in zip(knots, points.T):
                bins = bins * count + np.searchsorted(axis_knots, column, "right").astype(np.int32)
            mass = np.bincount(bins, weights, len(row)).reshape((count,) * d).astype(float)
            for axis in range(d):
                mass = mass.cumsum(axis)
            row[:] = mass.ravel() / max(mass.ravel()[-1], 1e-300)
        return cls(knots, cdf, np.array([_slack(*axis, len(noise.z)) for axis in zip(pooled.T, knots)]))


def _slack(values: Floats, knots: Floats, samples: int) -> float:
    """How far a value lies from its place under the interpolated law, at most for nine in ten; but 0 if
    the table errs less than the samples do."""
    ordered = np.sort(values[thinned(len(values), 400_000)])
    ranks, below = np.arange(len(ordered)) + 0.5, np.searchsorted(ordered, knots)
    if np.quantile(np.abs(np.interp(ordered, knots, below) - ranks), 0.9) < 0.3 * len(ranks) / samples**0.5:
        return 0.0
    return float(np.quantile(np.abs(np.interp(ranks, below, knots) - ordered), 0.9))


def _knots(values: Floats, count: int, tiny: float) -> Floats:
    """Half at quantiles evenly spaced in normal score; the rest wherever interpolation errs most,
    which finds gaps and point masses."""
    ordered = np.sort(values[thinned(len(values), 400_000)]).astype(float)
    ordered[[0, -1]] = values.min(), values.max()
    n = len(ordered)
    ranks = np.unique(
        np.round(ndtr(np.linspace(-1, 1, 1500) * ndtri(1 - 0.5 / n)) * n - 0.5).astype(int).clip(0, n - 1)
    )
    level = (ranks + 0.5) / n
    place = ordered[ranks] + tiny * level
    chosen = set(np.searchsorted(level, ndtr(np.linspace(-3, 3, count // 2))).clip(max=len(ranks) - 1))
    chosen |= {0, len(ranks) - 1}
    while len(chosen) < min(count, len(ranks)):
        picks = sorted(chosen)
        error = np.abs(np.interp(place, place[picks], level[picks]) - level) / np.sqrt(level * (1 - level))
        error[picks] = -1
        chosen.add(int(error.argmax()))
    knots = np.r_[ordered[ranks[sorted(chosen)]], np.full(count - len(chosen), ordered[-1])]
    # Equal knots part by a hair, with a point mass in the first sliver.
    knots[-1] += max(tiny, abs(knots[-1]) * 1e-12)
    for i in range(1, count):
        knots[i] = max(knots[i], knots[i - 1] + max(tiny, abs(knots[i]) * 1e-12))
    return knots


@compiled(fastmath={"contract", "reassoc"})
def add_masses(
    out: Floats,
    weight: float,
    cdf: Floats,
    knots: Floats,
    lines: Floats,
    first: Ints,
    count: Ints,
    centre: Floats,
    grow: Floats,
    scratch: Floats,
) -> None:
    """Add to `out` the mass that noise around `centre` puts in each box of a window of slots, every box
    grown by `grow` on each side. Slot s of an axis lies between its `lines` s and s + 1."""
    d, size = knots.shape
    source, outer, inner = cdf, 1, len(cdf) // size
    for axis in range(d):
        result = scratch[axis % 2]
        for slot in range(count[axis]):
            start = lines[axis, first[axis] + slot] - grow[axis] - centre[axis]
            end = max(lines[axis, first[axis] + slot + 1] + grow[axis] - centre[axis], start)
            i, f = _locate(knots[axis], start)
            j, g = _locate(knots[axis], end)
            for a in range(outer):
                at_start, at_end = np.uint64((a * size + i) * inner), np.uint64((a * size + j) * inner)
                to, step = np.uint64((a * count[axis] + slot) * inner), np.uint64(inner)
                for b in range(step):
                    low = source[at_start + b] + f * (source[at_start + step + b] - source[at_start + b])
                    high = source[at_end + b] + g * (source[at_end + step + b] - source[at_end + b])
                    result[to + b] = high - low
        source, outer, inner = result, outer * count[axis], inner // size
    for box in range(outer):
        out[box] += weight * source[box]


@compiled
def _locate(knots: Floats, value: float) -> tuple[int, float]:
    left, right = 0, len(knots) - 1
    while right - left > 1:
        middle = (left + right) // 2
        if knots[middle] <= value:
            left = middle
        else:
            right = middle
    return left, min(max((value - knots[left]) / (knots[right] - knots[left]), 0.0), 1.0)
