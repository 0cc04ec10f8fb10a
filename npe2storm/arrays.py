"""Names for array types, and some ways to index arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

CHUNK = 1 << 15  # rows whose temporaries stay in the processor's cache


def mesh(coordinates: Sequence[np.ndarray]) -> np.ndarray:
    """Every combination of the coordinates, as rows in row-major order."""
    return np.stack(np.meshgrid(*coordinates, indexing="ij"), -1).reshape(-1, len(coordinates))


def thinned(count: int, most: int) -> Ints | slice:
    """At most `most` of `count` indices, ascending; random, since logs can be periodic."""
    return (
        slice(None) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    )


def extremes(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's least and greatest. NumPy is far slower down a narrow array than along its copy."""
    columns = np.ascontiguousarray(rows.T)
    return columns.min(1), columns.max(1)


def chunks(count: int, size: int = CHUNK) -> list[slice]:
    return [slice(start, start + size) for start in range(0, max(count, 1), size)]


def finite_rows(*arrays: Floats) -> Bools:
    """Those with no NaN or infinity in any of the matrices."""
    found = np.ones(len(arrays[0]), bool)
    for column in (
        column for array in arrays for column in array.T
    ):  # far faster than `all` along short rows
        found &= np.isfinite(column)
    return found


def change_across(values: Floats, axis: int) -> Floats:
    """How much they change across each entry along an axis, as its neighbours suggest. NaN has no say."""
    steps = np.abs(np.diff(values, axis=axis, prepend=np.nan, append=np.nan))
    before, after = np.delete(steps, -1, axis), np.delete(steps, 0, axis)
    return np.nan_to_num((np.fmin(before, after) + np.fmax(before, after)) / 2)
