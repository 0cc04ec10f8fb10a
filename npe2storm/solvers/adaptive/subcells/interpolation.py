"""Reads a field of expectations at the trend's images, erring on the low side.

Points go through in batches, by short loops that the compiler can vectorise.
"""

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.runtime.compiled import compiled

BATCH = 256
MEAN, LEAST, GREATEST = range(3)  # a point's images
ZERO, HALF = np.float32(0), np.float32(0.5)


def block_minima(field: Floats, block: Ints) -> Floats:
    """Flat, the least value in each block of the field."""
    for axis, size in enumerate(block):
        if size > 1:
            field = np.minimum.reduceat(field, np.arange(0, field.shape[axis], size), axis)
    return field.ravel()


@compiled(fastmath=True)
def look_up(
    mean: Floats, between: Floats, margin: Floats, minima: Floats,
    start: Ints, size: Ints, block: Ints, roughness: Floats,
    images: Floats, large: Bools, points: Ints, weights: Floats, careful: bool, compare: bool, totals: Floats,
) -> None:  # fmt: skip
    """Add one node's bound at each of its points to `totals`; unless `careful`, its plain expectation.

    The loss from the trend's error on each axis joins the margin as an independent error. A `large` box
    is no small error, and gets the least bound anywhere within it.
    """
    d = len(size)
    places, slopes = np.empty((3, d, BATCH), np.float32), np.empty((2, 2, d, BATCH), np.float32)
    corners, fraction = np.empty((2**d + 1, BATCH), np.float32), np.empty((d, BATCH), np.float32)
    flat, moved = np.empty(BATCH, np.uint32), np.empty((d, BATCH), np.float32)
    central, variance, loss = np.empty(BATCH, np.float32), np.zeros(BATCH, np.float32), corners[0].copy()
    for begin in range(0, len(points), BATCH):
        batch, shares = points[begin : begin + BATCH], weights[begin : begin + BATCH]
        n = len(batch)
        for end in range(3 if careful else 1):
            for axis in range(d):
                origin, last = np.float32(start[axis]), np.float32(size[axis] - 1)
                for i in range(n):
                    place = images[np.uint32(batch[i]), end, axis] - origin
                    places[end, axis, i] = min(max(place, ZERO), last)
        _interpolate(mean, between, size, roughness, places[MEAN], n, flat, fraction, corners, slopes[0])
        for i in range(n):
            central[i] = corners[0, i]

        if careful:
            for i in range(n):
                nearest = 0
                for axis in range(d):
                    nearest = nearest * size[axis] + int(places[MEAN, axis, i] + 0.5)
                variance[i] = margin[np.uint64(nearest)]
        for axis in range(d if careful else 0):
            for i in range(n):
                loss[i] = 0
            for end in (LEAST, GREATEST):
                # Within one lattice cell the slope tells the loss. Beyond that, look.
                here, there, slope = places[MEAN, axis], places[end, axis], slopes[0, end - 1, axis]
                far = False
                for i in range(n):
                    far |= abs(there[i] - here[i]) > 1
                if far:
                    for other in range(d):
                        for i in range(n):
                            moved[other, i] = places[end if other == axis else MEAN, other, i]
                    _interpolate(mean, between, size, roughness, moved, n, flat, fraction, corners, slopes[1])
                for i in range(n):
                    shift = abs(there[i] - here[i])
                    loss[i] = max(loss[i], central[i] - corners[0, i] if shift > 1 else slope[i] * shift)
            for i in range(n):
                variance[i] += loss[i] * loss[i]

        for i in range(n):
            point, least = np.uint32(batch[i]), central[i] - np.sqrt(variance[i])
            if careful and large[point]:
                least = _least_in_box(minima, size, block, places[LEAST, :, i], places[GREATEST, :, i])
            totals[0, point] += shares[i] * least
            totals[1, point] += shares[i] * central[i]
            if len(totals) > 2 and compare:
                totals[2, point] = min(totals[2, point], central[i])
                totals[3, point] = max(totals[3, point], central[i])


@compiled(fastmath=True)
def _interpolate(
    field: Floats, between: Floats, size: Ints, roughness: Floats, places: Floats, n: int,
    flat: Ints, fraction: Floats, corners: Floats, slopes: Floats,
) -> None:  # fmt: skip
    """Leaves the field's value at the first `n` places in `corners[0]`, and in `slopes` how fast it
    falls, going down and going up each axis.

    `between` bounds the field midway between its lattice points. The rougher an axis, the less of the
    slope along it is trusted to improve on that.
    """
    d, dip = len(size), corners[-1]
    for i in range(n):
        flat[i] = 0
    for axis in range(d):
        length, smooth = np.int32(size[axis]), np.float32(1 - roughness[axis])
        for i in range(n):
            left = min(np.int32(places[axis, i]), np.int32(length - 2))
            fraction[axis, i] = HALF + smooth * (places[axis, i] - np.float32(left) - HALF)
            flat[i] = flat[i] * np.uint32(length) + np.uint32(left)
    for i in range(n):
        dip[i] = between[flat[i]]
    for corner in range(1 << d):
        offset, share = 0, np.float32(0.5**d)
        for axis in range(d):
            offset = offset * size[axis] + (corner >> (d - 1 - axis) & 1)
        shifted, values = field[offset:], corners[corner]
        for i in range(n):
            values[i] = shifted[flat[i]]
        for i in range(n):
            dip[i] -= share * values[i]
    for axis in range(d):
        half, part, down, up = 1 << (d - 1 - axis), fraction[axis], slopes[0, axis], slopes[1, axis]
        for i in range(n):
            down[i] = up[i] = 0
        for corner in range(half):
            lower, upper = corners[corner], corners[corner + half]
            for i in range(n):
                a, b = lower[i], upper[i]
                down[i], up[i] = max(down[i], b - a), max(up[i], a - b)
                lower[i] = a + part[i] * (b - a)
    if roughness.any():
        for i in range(n):
            corners[0, i] += dip[i]


@compiled
def _least_in_box(minima: Floats, size: Ints, block: Ints, lo: Floats, hi: Floats) -> np.float32:
    d, lines, least = len(size), 1, np.float32(1)

    def span(axis: int) -> tuple[int, int]:
        first = int(lo[axis]) // block[axis]
        return first, min(int(hi[axis]) + 1, size[axis] - 1) // block[axis] - first + 1

    for axis in range(d - 1):
        lines *= span(axis)[1]
    start, length = span(d - 1)
    for line in range(lines):
        flat, rest = 0, line
        for axis in range(d - 1):
            first, count = span(axis)
            flat = (flat + first + rest % count) * -(-size[axis + 1] // block[axis + 1])
            rest //= count
        for index in range(flat + start, flat + start + length):
            least = min(least, minima[np.uint64(index)])
    return least
