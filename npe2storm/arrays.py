"""Names for array types, and some ways to index arrays."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

CHUNK = 1 << 15  # rows whose temporaries stay in the processor's cache


def mesh(coordinates: Sequence[np.ndarray]) -> np.ndarray:
    """Every combination of the coordinates, as rows in row-major order."""
    return np.stack(np.meshgrid(*coordinates, indexing="ij"), -1).reshape(-1, len(coordinates))


@lru_cache(8)
def thinned(count: int, most: int) -> Ints | slice:
    """At most `most` of `count` indices, ascending; random, since logs can be periodic."""
    if count <= most:
        return slice(None)
    indices = np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    indices.flags.writeable = False
    return indices


def quantiles(values: np.ndarray, levels: ArrayLike, is_sorted: bool = False) -> Any:
    """As `np.quantile` down the first axis, which takes several times as long as a sort."""
    ordered = values if is_sorted else np.sort(np.ascontiguousarray(values.T)).T
    below, part = np.divmod(np.multiply(levels, len(ordered) - 1), 1)
    lo, hi = (ordered[np.minimum(below.astype(int) + step, len(ordered) - 1)] for step in (0, 1))
    return lo + (hi - lo) * part.reshape(part.shape + (1,) * (ordered.ndim - 1))


class Edges:
    """Ascending numbers, to be searched as by `np.searchsorted`. A processor cannot foresee the turns of a
    binary search, so that is left to the values whose bucket, of many equal ones, holds an edge. Where
    the buckets would far outnumber the values, those are sought in order."""

    def __init__(self, edges: Floats) -> None:
        self.edges, self._count = edges, 64 * len(edges)

    def search(self, values: Floats, side: Literal["left", "right"] = "left") -> Ints:
        if np.size(values) <= 1000 or self._count < 200 or not 0 < self._scale < np.inf:
            return np.searchsorted(self.edges, values, side)
        if 8 * values.size < self._count:
            order, places = values.argsort(None), np.empty(values.shape, np.intp)
            places.put(order, np.searchsorted(self.edges, values.take(order), side))
            return places
        found = self._before.take(self._bucket(values))
        unsure = np.flatnonzero(found < 0)
        found.put(unsure, np.searchsorted(self.edges, values.flat[unsure], side))
        return found

    @cached_property
    def _scale(self) -> float:
        return self._count / (float(self.edges[-1]) - float(self.edges[0]) or np.inf)

    def _bucket(self, values: Floats) -> Ints:
        with np.errstate(over="ignore"):
            place = np.subtract(values, self.edges[0] - 1 / self._scale, dtype=float)
            place *= self._scale
        return np.fmin(place, self._count + 3, out=place).clip(0, out=place).astype(np.intp)  # NaN comes last

    @cached_property
    def _before(self) -> Ints:
        held = np.bincount(self._bucket(self.edges), minlength=self._count + 4)
        return np.where(held, -1, held.cumsum())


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
