"""How far the paper's abstraction can be from the real system, and the grid or samples that takes.

The Lipschitz constant is the largest partial derivative, so a cell's diameter is taken in the 1-norm.
The measure of the specification set is taken as that of the state ranges.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, log, prod

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.kernel.asymptotics import conditional_bias, conditional_variance
from npe2storm.laws.kernel.bernstein import Design
from npe2storm.space.grid import Grid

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
        return self.horizon * prod(self.grid.shape) * self._entry_error(design)

    def steps(self, design: Design) -> dict[str, float]:
        """The bounds that lead up to the sampling error. Each holds on its own, but for `risk`."""
        tau, (n, h_x, h_y) = log(2 / self.risk), (design.n, design.h_x, design.h_y)
        terms = {
            "marginal": design.marginal(),
            "cross_product": design.cross_product(self.density),
            "marginal_slope": design.marginal_slope(),
            "joint_slope": design.joint_slope(self.density),
        }
        found = {name: term.radius(n, tau) for name, term in terms.items()}
        found["entry_at_a_point"] = design.probability_error(self._measure, self.density, self.second, tau)
        found["entry_everywhere"] = self._entry_error(design)
        curvatures = np.full(len(h_x) + len(h_y), self.second)
        found["density_bias"] = conditional_bias(curvatures, 0 * h_x, h_x, h_y, design.kernel)
        # The variance is a parabola in the density, with its top here.
        worst = min(float(np.prod(design.kernel.moment(2, 0) / h_y)) / 2, self.density or np.inf)
        found["density_variance"] = conditional_variance(worst, 1 / design.volume, n, h_x, h_y, design.kernel)
        return found

    def samples_needed(self, error: float) -> float | None:
        """Per action, for the second term to be at most `error` at the bandwidth n^(-1/(6 + 2d))."""
        lengths = self.grid.hi - self.grid.lo
        return _least_passing(
            lambda n: self.sampling_error(Design.at_rate(n, lengths)) <= error, 2, MOST_SAMPLES
        )

    @property
    def _measure(self) -> float:
        return float(_widest_sides(self.grid).prod())

    def _entry_error(self, design: Design) -> float:
        return design.uniform_probability_error(
            self._measure, self.density, self.second, self.lipschitz, self.risk
        )


def counted_samples_needed(error: float, grid: Grid, horizon: int, risk: float) -> float:
    """Section 5.3: per cell and action, for Chebyshev's margins to add at most `error` to a result."""
    return 1 / (4 * risk * (error / (2 * horizon * grid.n_cells)) ** 2)


def _widest_sides(grid: Grid) -> Floats:
    return np.array([np.diff(axis.lines).max() for axis in grid.axes])


def _least_passing(passes: Callable[[float], bool], lo: float, hi: float) -> float | None:
    if not passes(hi):
        return None
    while hi > lo * (1 + 1e-6):
        middle = lo**0.5 * hi**0.5
        lo, hi = (lo, middle) if passes(middle) else (middle, hi)
    return hi
