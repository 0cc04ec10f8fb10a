"""One fit: the next state is a trend, plus the residual of another sample, resized to this place.

    y = clamp( m(z) + s(z) * (y_i - m(z_i)) / s(z_i) )

A residual is taken whole, so noise keeps its tails, its point masses and its dependence between the axes,
even where it has no density.
"""

from dataclasses import dataclass, field

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.saturation import undo_edges
from npe2storm.laws.learned.system_law import mode_axes
from npe2storm.laws.scalable.surface import Regressor, Surface
from npe2storm.laws.scalable.switching import Switching, find_switching
from npe2storm.laws.scalable.tuning import TUNING
from npe2storm.space.grid import Grid

MOST_SAMPLES = 200_000  # in a regression; all give their residuals
SIZE_STEPS = 3


@dataclass(frozen=True, eq=False)
class NoiseSize:
    """s(z), on the axes where it is not the same everywhere."""

    axes: Ints
    logarithm: Surface
    ends: Floats  # (2, axes) of the logarithm, beyond which it is not extrapolated

    def __call__(self, z: Floats, replica: int = 0) -> Floats:
        return np.exp(self.logarithm(z, replica).clip(*self.ends))


@dataclass(frozen=True, eq=False)
class Fit:
    samples: Ints  # ascending, among all of the law's
    z: Floats
    y: Floats  # with saturation and wrapping undone
    trend: Surface
    size: NoiseSize | None
    limits: Floats  # (2, d) saturations; infinite where there is none
    least_scale: Floats
    switching: Switching | None
    _noise: dict[int, Floats] = field(default_factory=dict)

    def noise(self, replica: int = 0) -> Floats:
        """Each sample's residual over s(z). A replica has its own, so an error common to all cancels."""
        if replica not in self._noise:
            for other in [key for key in self._noise if key]:
                del self._noise[other]
            # Residuals are smaller than the noise by what the fit absorbed.
            absorbed = (self.trend.parameters / min(len(self.z), MOST_SAMPLES)).clip(max=0.5)
            noise = (self.y - self.trend(self.z, replica)) / np.sqrt(1 - absorbed)
            if self.size:
                noise[:, self.size.axes] /= self.size(self.z, replica)
            self._noise[replica] = noise
        return self._noise[replica]

    def next_states(self, z: Floats, donors: Ints, replica: int = 0, boost: float = 1) -> Floats:
        """(points, copies, d), with the residuals of `donors`, which are (points, copies) of its own rows."""
        y = self.noise(replica).take(donors, axis=0)
        y *= boost
        if self.size:
            y[..., self.size.axes] *= self.size(z, replica)[:, None]
        y += self.trend(z, replica)[:, None]
        y = y.clip(*self.limits) if np.isfinite(self.limits).any() else y
        return self.switching.applied(y, donors) if self.switching else y


def fit_samples(z: Floats, y: Floats, samples: Ints, domain: Grid) -> Fit:
    z, y, rng, modes = z[samples], y[samples], np.random.default_rng(len(samples)), mode_axes(domain)
    least_scale = TUNING.resolution * np.array([axis.length for axis in domain.axes])
    switching = find_switching(z, y, modes, domain) if len(modes) else None
    y[:, modes] = 0
    limits, columns = undo_edges(z, y, domain.axes, least_scale, modes)
    y = np.column_stack(columns)
    some = rng.permutation(len(z))[:MOST_SAMPLES]
    regressor = Regressor(z[some], rng)
    trend = regressor.fit(list(np.ascontiguousarray(y[some].T)), least_scale)
    size = _fit_size(regressor, z[some], np.abs(y[some] - trend(z[some])), least_scale)
    return Fit(samples, z, y, trend, size, limits, least_scale, switching)


def _fit_size(regressor: Regressor, z: Floats, sizes: Floats, least_scale: Floats) -> NoiseSize | None:
    """By Fisher scoring, on the axes where a first step finds anything."""
    noisy = np.flatnonzero(np.quantile(sizes, 0.75, axis=0) > least_scale)
    axes = np.array([axis for axis in noisy if regressor.varies(_scored(sizes[:, axis], np.ones(len(z))))])
    size = None
    for step in range(SIZE_STEPS if len(axes) else 0):
        present = size(z) if size else np.ones((len(z), len(axes)))
        responses = list(map(_scored, sizes.T[axes], present.T))
        surface = regressor.fit(responses, np.full(len(axes), 1e-3), with_ridges=step == SIZE_STEPS - 1)
        size = NoiseSize(axes, surface, np.quantile(surface(z), [TUNING.least_size_share, 1], axis=0))
    return size


def _scored(sizes: Floats, present: Floats) -> Floats:
    """The response whose regression is the next log s."""
    relative = sizes / present
    relative /= np.quantile(relative, 0.75) / 1.15  # in deviations, if Gaussian
    score = np.log(relative.clip(max=TUNING.jump_deviations) + TUNING.size_offset)
    return np.log(present) + (score - score.mean()) / np.mean(relative / (relative + TUNING.size_offset))
