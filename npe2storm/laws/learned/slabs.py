"""Planes across which the law of the residuals changes at once, as on both sides of a slab of wider noise.

Even nodes smooth such a place over, however many the samples allow. So the direction is sought along which a
stretch of the samples differs most from the rest. Along it, they are cut into the stretches that explain
most, at a charge for each (optimal partitioning). Each cut gets a node on either side.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
from scipy.special import entr, ndtri

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.windows import View

MOST_SAMPLES, SLANT_SAMPLES = 20_000, 6000  # that choose the direction; and the best of the slanted ones
EVENT_SAMPLES = 50_000  # likewise for rare events
PLACES = 100  # that are tried along each, for the ends of a stretch
SLOPES, TILTS = np.outer([-1, 1], [0.25, 0.5, 0.7, 1, 1.4, 2, 4]).ravel(), 0.5 ** np.arange(2, 9)
SAMPLES_PER_BIN = 12  # about as closely as they can place a cut

Gain = Callable[[Floats], float]  # the deviance of the best stretch along a direction


def find_slabs(z: Floats, classes: Sequence[Ints]) -> tuple[Floats, Floats] | None:
    """The direction, and the nodes along it. `classes` are those of the residuals on each axis."""
    some, few = thinned(len(z), MOST_SAMPLES), thinned(len(z), SLANT_SAMPLES)
    gain, charge = (
        partial(_best_stretch, z[some], _scores(classes, some)),
        TUNING.slab_charge + 2 * len(classes),
    )
    rough = partial(_best_stretch, z[few], _scores(classes, few)[1::2])
    if not (normal := _best_direction(z[some], gain, rough, charge)).any():
        return None
    position = z @ normal
    view = View.of(position[:, None], (0,), SAMPLES_PER_BIN)
    binned = view.binned(np.vstack([np.ones(len(z)), position, _scores(classes, slice(None))]))
    binned = binned[:, binned[0] > 0]
    gains = _gains(binned[0], binned[2:]) - charge
    totals, last = np.zeros(len(gains)), np.zeros(len(gains), int)
    for end in range(1, len(gains)):
        last[end] = (own := totals[:end] + gains[:end, end]).argmax()
        totals[end] = own.max()
    cuts = [last[-1]]
    while cuts[-1]:
        cuts.append(last[cuts[-1]])
    beside = np.add.outer(cuts[:-1], [-1, 0]).astype(int).ravel()
    knots = np.unique(np.r_[position.min(), position.max(), binned[1, beside] / binned[0, beside]])
    return (normal, knots[np.diff(knots, append=np.inf) > 1e-9]) if len(beside) else None


def direction_of(z: Floats, events: Bools) -> Floats:
    """Along which their rate in a stretch of the samples differs most from the rest; 0 if there is none."""
    z, events = z[some := thinned(len(z), EVENT_SAMPLES)], events[some]

    def gain(normal: Floats) -> float:
        return stretch_of(_places(z, normal), events)[0]

    is_few = events.sum() < TUNING.windows[0]
    return np.zeros(z.shape[1]) if is_few else _best_direction(z, gain, gain, TUNING.slab_charge)


def stretch_of(bins: Ints, events: Bools) -> tuple[float, int, int]:
    """Its deviance, its first bin and the one after it."""
    count, seen = (np.r_[0, np.bincount(bins, each).cumsum()] for each in (None, events))
    first, last = np.triu_indices(len(count), 1)
    count, seen = count[last] - count[first], seen[last] - seen[first]
    parts = _entropy(seen, count) + _entropy(events.sum() - seen, len(bins) - count)
    return 2 * (_entropy(events.sum(), len(bins)) - parts.min()), first[parts.argmin()], last[parts.argmin()]


def _entropy(seen: Any, count: Any) -> Any:
    return entr(seen) + entr(count - seen) - entr(count)


def _best_direction(z: Floats, gain: Gain, rough: Gain, charge: float) -> Floats:
    """0 if none gains half as much again as one cut's `charge`. A `rough` gain picks the slant to try."""
    lengths = np.ptp(z, axis=0)
    axes = np.eye(len(lengths))[lengths > 0] / lengths[lengths > 0, None]
    best, normal = max(((gain(each), each) for each in axes), key=lambda pair: pair[0], default=(0, lengths))
    if len(axes) > 1:
        slopes = SLOPES if len(axes) <= TUNING.few_variables else (-1, 1)
        rival = gain(
            slant := max((a + each * b for a, b in combinations(axes, 2) for each in slopes), key=rough)
        )
        for tilt, toward, sign in product(TILTS, axes, (-1, 1)) if rival > max(1.5 * charge, best) else ():
            tried = gain(tilted := slant + sign * tilt * toward)
            if tried > rival + charge / 2 * (not slant @ toward):
                rival, slant = tried, tilted
        best, normal = (rival, slant) if rival > best + charge else (best, normal)
    return normal * (best > 1.5 * charge)


def _places(z: Floats, normal: Floats) -> Ints:
    position = z @ normal
    return ((position - position.min()) * ((PLACES - 0.5) / max(np.ptp(position), 1e-9))).astype(np.intp)


def _scores(classes: Sequence[Ints], rows: Ints | slice) -> Floats:
    """Of each residual's place and size, in deviations from their means."""
    levels = np.r_[0, TUNING.node_classes, 1]
    middles = ndtri((levels[1:] + levels[:-1]) / 2)
    scores = np.array([own.take(label[rows]) for label in classes for own in (middles, np.abs(middles))])
    scores -= scores.mean(1, keepdims=True)
    return scores / scores.std(1, keepdims=True).clip(1e-9)


def _best_stretch(z: Floats, scores: Floats, normal: Floats) -> float:
    bins = _places(z, normal)
    return _gains(np.bincount(bins), np.array([np.bincount(bins, each) for each in scores])).max()


def _gains(counts: Floats | Ints, sums: Floats) -> Floats:
    """[a, b] the squares of the scores that the means of the bins from a up to b explain."""
    counts, sums = np.r_[0, counts.cumsum()], np.pad(sums.cumsum(1), ((0, 0), (1, 0)))
    products = sums.T @ sums
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    return squares / np.abs(counts - counts[:, None]).clip(SAMPLES_PER_BIN)
