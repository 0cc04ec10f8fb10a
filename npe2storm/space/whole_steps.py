"""Variables that move in whole steps: counts, and readings that are rounded coarsely."""

from dataclasses import replace

import numpy as np

from npe2storm.arrays import Floats, thinned
from npe2storm.space.axis import ROUNDING, Axis

MOST_SAMPLES = 200_000  # that are looked at
MOST_VALUES = 100_000  # with more, no single one holds enough probability to matter
TOLERANCE = 0.02  # of a step: a file shows a sixth as 0.167


def with_values_found(axis: Axis, x: Floats, y: Floats) -> Axis:
    """With its `values`, if the starts `x` and next states `y` repeat and lie whole steps apart."""
    some = thinned(len(y), MOST_SAMPLES)
    # Where most next states differ, each holds less probability than the samples can resolve.
    if axis.values is not None or 2 * len(np.unique(y[some])) >= len(y[some]):
        return axis
    seen = np.unique(np.r_[x[some], y[some]])
    seen = seen[np.r_[True, np.diff(seen) > ROUNDING * axis.length]]
    if len(seen) < 2:
        return axis
    gaps = np.diff(seen)
    step = np.ptp(seen) / np.rint(gaps / np.median(gaps[gaps < 1.5 * gaps.min()])).sum()
    positions = np.r_[seen, seen[0] + axis.length * axis.wraps] - seen[0]
    if np.abs((positions / step + 0.5) % 1 - 0.5).max() > TOLERANCE or axis.length > MOST_VALUES * step:
        return axis
    first = np.ceil((axis.lo - seen[0]) / step - TOLERANCE)
    last = np.floor((axis.hi - seen[0]) / step + (-TOLERANCE if axis.wraps else TOLERANCE))
    values = seen[0] + step * np.arange(first, last + 1)
    if len(values) < 2:
        return axis
    # As a user would type them, so that a region's edge at 0.3 meets the value 0.3.
    return replace(
        axis, values=np.round(values, 10 - int(np.log10(axis.length))).clip(axis.lo, axis.hi) + 0.0
    )
