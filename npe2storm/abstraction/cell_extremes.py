"""The least and greatest value of a smooth function in each cell, from its values on a lattice.

Each cell is cut into pieces, and each piece holds three points per axis. The quadratic through them
lies between its Bezier control points. Those are the corner values where the function is monotone,
and reach a little past an extreme that lies between the points.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from npe2storm.arrays import Floats


def lattice(lines: Floats, pieces: int) -> Floats:
    """The points along one axis."""
    steps = np.arange(2 * pieces * (len(lines) - 1) + 1) / (2 * pieces)
    return np.interp(steps, np.arange(len(lines)), lines)


def cell_extremes(values: Floats, pieces: Sequence[int]) -> tuple[Floats, Floats]:
    """The leading axes of `values`, which is overwritten, run along the lattices; those of the results,
    along the cells. With no pieces, an axis is left as it is."""
    searched = [(axis, 2 * count) for axis, count in enumerate(pieces) if count]
    for axis, _ in searched:
        along = values.swapaxes(0, axis)
        along[1::2] *= 2
        along[1::2] -= (along[:-1:2] + along[2::2]) / 2
    lower = upper = values
    for axis, stride in searched:
        lower, upper = _per_cell(np.minimum, lower, axis, stride), _per_cell(np.maximum, upper, axis, stride)
    return lower, upper


def _per_cell(extreme: np.ufunc, values: Floats, axis: int, stride: int) -> Floats:
    along = values.swapaxes(0, axis)
    end = len(along) - stride
    return reduce(extreme, (along[k : end + k : stride] for k in range(stride + 1))).swapaxes(0, axis)
