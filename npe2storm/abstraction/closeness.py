"""How far the paper's abstraction can be from the real system, and the grid or samples that takes.

The Lipschitz constant is the largest partial derivative, so a cell's diameter is taken in the 1-norm.
The measure of the specification set is taken as that of the state ranges.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from npe2storm.abstraction.grid import Grid
from npe2storm.arrays import Floats
from npe2storm.estimation.bernstein import Design

MOST_SAMPLES = 1e100


def grid_error(grid: Grid, horizon: int, lipschitz: float) -> float:
    """Theorem B.1, and the first term of (4.3)."""
    return float(horizon * _widest_sides(grid).sum() * lipschitz * np.prod(grid.hi - grid.lo))


def cells_within(error: float, lengths: Floats, horizon: int, lipschitz: float) -> tuple[int, ...]:
    """Step 3 of Algorithm 2: cells per axis, near to cubes, for a grid error of at most `error`."""
    spare = error / max(horizon * lipschitz * float(np.prod(lengths)), 1e-300)
    cells = [1] * len(lengths)
    for done, axis in enumerate(np.argsort(lengths)):  # a short axis leaves its share to the others
        cells[axis] = max(1, ceil(lengths[axis] * (len(lengths) - done) / spare * (1 - 1e-12)))
        spare -= lengths[axis] / cells[axis]
    return tuple(cells)


def smallest_error(fits: Callable[[float], bool], error: float) -> float:
    """The least number above `error` that `fits`, rounded up to three digits."""
    least = _least_passing(fits, error, MOST_SAMPLES)
    if least is None:
        return float("inf")
    unit = 10 ** (np.floor(np.log10(least)) - 2)
    return float(f"{ceil(least / unit) * unit:.3g}")


@dataclass(frozen=True, eq=False)
class Closeness:
    """Theorem 4.3 for one horizon. The constants are those of `Design`; `risk` is one action's."""

    grid: Grid
    horizon: int
    lipschitz: float
    density: float | None
    second: float
    risk: float

    def sampling_error(self, design: Design) -> float:
        """Lemma 4.1, and the second term of (4.3)."""
        measure = float(_widest_sides(self.grid).prod())
        entry = design.uniform_probability_error(
            measure, self.density, self.second, self.lipschitz, self.risk
        )
        return self.horizon * prod(self.grid.shape) * entry

    def samples_needed(self, error: float) -> float | None:
        """Per action, for the second term to be at most `error` at the bandwidth n^(-1/(6 + 2d))."""
        lengths = self.grid.hi - self.grid.lo
        return _least_passing(
            lambda n: self.sampling_error(Design.at_rate(n, lengths)) <= error, 2, MOST_SAMPLES
        )


def _widest_sides(grid: Grid) -> Floats:
    return np.array([np.diff(axis.lines).max() for axis in grid.axes])


def _least_passing(passes: Callable[[float], bool], lo: float, hi: float) -> float | None:
    if not passes(hi):
        return None
    while hi > lo * (1 + 1e-6):
        middle = lo**0.5 * hi**0.5
        lo, hi = (lo, middle) if passes(middle) else (middle, hi)
    return hi
