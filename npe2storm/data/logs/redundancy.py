"""State variables that add nothing. They confine the samples to a slice of the ranges."""

import numpy as np

from npe2storm.arrays import Floats, thinned
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.space.grid import Grid

MOST_ROWS = 5000


def refuse_redundant(data: Transitions, domain: Grid, source: str) -> None:
    names = domain.names
    listed = [axis.values is not None for axis in domain.axes]
    for name, values, is_listed in zip(names, data.x.T, listed):
        # A mode may be left only once, at the end of a run. Its other cells just have no data.
        if values.min() == values.max() and not is_listed:
            raise InputError(
                f"{source}: the state variable {name} is {values[0]:g} at the start of every transition "
                "within the ranges, so nothing can be learnt about its other values; remove it from [state], "
                "or check its column and range"
            )
    # A lagged copy or a mean may be as close to its original as it likes. Some tables come with one.
    own = [
        i
        for i, recall in enumerate(data.recalls)
        if recall.is_reading
        and not listed[i]
        and not any(np.array_equal(data.y[:, i], x) for j, x in enumerate(data.x.T) if j != i)
    ]
    if len(own) > 1 and (found := find_copy(data.x[:, own])):
        copy, originals = names[own[found[0]]], " and ".join(names[own[i]] for i in found[1])
        raise InputError(
            f"{source}: the state variable {copy} duplicates {originals}, up to scale and rounding, so most "
            f"cells could never have samples; remove {copy} from [state], or check its column"
        )


def find_copy(x: Floats) -> tuple[int, list[int]] | None:
    """A column that is a linear function of earlier ones, up to the rounding of all; and those.
    No column may be constant."""
    sample = x[thinned(len(x), MOST_ROWS)]
    centre, scale = x.mean(0), x.std(0)
    rounding = np.array([_resolution(column) for column in sample.T]) / scale / 2
    for i in range(1, x.shape[1]):
        z = (sample[:, : i + 1] - centre[: i + 1]) / scale[: i + 1]
        weights = np.linalg.lstsq(z[:, :i], z[:, i])[0]
        # Twice the rounding, since the fit is not exact; but whole numbers may differ in earnest.
        allowed = np.clip(2 * (rounding[i] + np.abs(weights) @ rounding[:i]), 1e-6, 0.1)
        if np.abs(z[:, i] - z[:, :i] @ weights).max() <= allowed:
            whole = x[:, : i + 1] - centre[: i + 1]
            if np.abs(whole @ (np.r_[-weights, 1] / scale[: i + 1])).max() <= allowed:
                return i, np.flatnonzero(np.abs(weights) > 0.01).tolist()
    return None


def _resolution(values: Floats) -> float:
    return float(np.diff(np.unique(values)).min(initial=np.ptp(values)))
