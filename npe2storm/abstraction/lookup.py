"""Reads a field of expectations at the trend's images, erring on the low side."""

import numpy as np
from numba import njit

from npe2storm.arrays import Bools, Floats, Ints


def block_minima(field: Floats, block: Ints) -> Floats:
    """Flat, the least value in each block of the field."""
    for axis, size in enumerate(block):
        if size > 1:
            field = np.minimum.reduceat(field, np.arange(0, field.shape[axis], size), axis)
    return field.ravel()


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def look_up(
    mean: Floats,
    margin: Floats,
    minima: Floats,
    start: tuple[int, ...],
    size: tuple[int, ...],
    block: tuple[int, ...],
    roughness: tuple[float, ...],
    images: Floats,
    large: Bools,
    points: Ints,
    weights: Floats,
    careful: bool,
    compare: bool,
    totals: Floats,
) -> None:
    """Add one node's bound at each of its points to `totals`; unless `careful`, its plain expectation.

    The trend's error is probed at both ends of each axis, and joins the margin as an independent error.
    A `large` box is no small error, and gets the least bound anywhere within it.
    """
    d = len(size)  # a tuple's length is known when compiling, so the loops over it unroll
    corners, offsets = np.empty(1 << d), np.zeros(1 << d, np.int64)
    fraction, first, count = np.empty(d), np.empty(d, np.int64), np.empty(d, np.int64)
    for corner in range(1 << d):
        for axis in range(d):
            offsets[corner] = offsets[corner] * size[axis] + (corner >> (d - 1 - axis) & 1)
    for member in range(len(points)):
        point = points[member]
        central, variance, loss = 0.0, 0.0, 0.0
        for probe in range(1 + 2 * d if careful and not large[point] else 1):
            flat, nearest = 0, 0
            for axis in range(d):
                end = 1 + (probe & 1) if axis == (probe - 1) >> 1 else 0
                inside = min(max(images[point, end, axis] - start[axis], 0.0), size[axis] - 1.0)
                left = min(int(inside), size[axis] - 2)
                fraction[axis] = inside - left
                flat, nearest = flat * size[axis] + left, nearest * size[axis] + int(inside + 0.5)
            for corner in range(1 << d):
                corners[corner] = mean[np.uint64(flat + offsets[corner])]
            for axis in range(d):
                half = 1 << (d - 1 - axis)
                for corner in range(half):
                    a, b = corners[corner], corners[corner + half]
                    between = a + fraction[axis] * (b - a)
                    corners[corner] = between + roughness[axis] * (min(a, b) - between)
            if probe == 0:
                central, variance = corners[0], margin[nearest]
            elif probe & 1:
                loss = max(central - corners[0], 0.0)
            else:
                variance += max(central - corners[0], loss) ** 2
        least = central - np.sqrt(variance) if careful else central

        if careful and large[point]:
            lines = 1
            for axis in range(d):
                low = min(max(images[point, 1, axis] - start[axis], 0.0), size[axis] - 1.0)
                high = min(max(images[point, 2, axis] - start[axis] + 1, 0.0), size[axis] - 1.0)
                first[axis] = int(low) // block[axis]
                count[axis] = int(high) // block[axis] - first[axis] + 1
                lines *= count[axis] if axis < d - 1 else 1
            for line in range(lines):
                flat, rest = 0, line
                for axis in range(d - 1):
                    flat = (flat + first[axis] + rest % count[axis]) * -(-size[axis + 1] // block[axis + 1])
                    rest //= count[axis]
                for index in range(flat + first[d - 1], flat + first[d - 1] + count[d - 1]):
                    least = min(least, minima[np.uint64(index)])

        totals[0, point] += weights[member] * least
        if len(totals) > 1 and compare:
            totals[1, point] = min(totals[1, point], central)
            totals[2, point] = max(totals[2, point], central)
