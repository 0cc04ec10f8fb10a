"""A test of a claimed Lipschitz constant against the samples.

From two boxes, the chances of landing in a third differ by at most the constant, times the third's
volume, times the mean 1-norm distance between the samples of the two. Boxes of many sizes are compared.
"""

from itertools import product

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.binomial import chernoff_upper
from npe2storm.solvers.certified.windows import landing_places
from npe2storm.space.grid import Grid

MOST_ENTRIES = 2**16  # start boxes times landing boxes
SAMPLES_PER_BOX = 20
FINEST = 8  # halvings of an axis


def least_lipschitz(grid: Grid, x: Floats, y: Floats, risk: float) -> float:
    """A number that the Lipschitz constant is at least, but for a chance of `risk`."""
    d, lengths = len(grid.axes), grid.hi - grid.lo
    inside = landing_places(grid, y) < grid.n_cells
    unit_x, unit_y = ((points - grid.lo) / lengths for points in (x, grid.fold(y[inside])))
    fine_x, fine_y = (
        (unit * 2**FINEST).astype(np.int32).clip(0, 2**FINEST - 1).T for unit in (unit_x, unit_y)
    )
    levels = [
        (start, end)
        for start, end in product(range(1, FINEST + 1), range(FINEST + 1))
        if 2 ** (d * (start + end)) <= MOST_ENTRIES and 2 ** (d * start) * SAMPLES_PER_BOX <= len(x)
    ]
    landings = {end: np.ravel_multi_index(fine_y >> FINEST - end, (2**end,) * d) for _, end in levels}
    least = 0.0
    for start in {start for start, _ in levels}:
        shape, size = (2**start,) * d, 2 ** (d * start)
        box = np.ravel_multi_index(fine_x >> FINEST - start, shape)
        trials = np.bincount(box, minlength=size)[:, None]
        mean, square = (
            np.column_stack([np.bincount(box, column**power, size) for column in unit_x.T]) / trials.clip(1)
            for power in (1, 2)
        )
        variance = (square - mean**2).clip(0)
        for end in (end for level, end in levels if level == start):
            targets = 2 ** (d * end)
            counts = np.bincount(box[inside] * targets + landings[end], minlength=size * targets)
            share = counts.reshape(size, targets) / trials.clip(1)
            each = risk / (2 * size * targets * len(levels))
            lower, upper = 1 - chernoff_upper(1 - share, trials, each), chernoff_upper(share, trials, each)
            boxes = np.arange(size).reshape(shape)
            for axis, apart in product(range(d), (2**k for k in range(start))):
                a, b = (boxes.take(np.arange(2**start - apart) + shift, axis).ravel() for shift in (0, apart))
                gap = np.maximum(lower[a] - upper[b], lower[b] - upper[a]).max(1)
                # The root mean square distance along an axis is at least the mean distance.
                distance = np.sqrt((mean[a] - mean[b]) ** 2 + variance[a] + variance[b]) @ lengths
                least = max(least, float((gap / distance.clip(1e-300)).max() * targets / lengths.prod()))
    return least
