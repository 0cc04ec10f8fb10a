"""The noise's scale s(z), where it is not the same everywhere. A residual is then resized to the place:

    e = s(z) e_i / s(z_i)

Nodes can follow a law along two or three coordinates. This follows each axis along its own, and pools all
samples. log s is a polynomial, fitted by Fisher scoring.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npe2storm.arrays import Floats, Ints, quantiles
from npe2storm.laws.learned.trend.joint import JointTrend
from npe2storm.laws.learned.trend.polynomial import Polynomial, fit_polynomial
from npe2storm.laws.learned.trend.terms import Design
from npe2storm.laws.learned.tuning import TUNING

STEPS = 3
UPPER_QUARTILE = 1.15  # of a Gaussian's absolute value


@dataclass(frozen=True, eq=False)
class NoiseScale:
    axes: Ints
    logarithms: tuple[Polynomial, ...]  # about 0 at the usual sample
    ends: Floats  # (2, axes) of each, beyond which it is not extrapolated

    @cached_property
    def _joint(self) -> JointTrend:
        return JointTrend(self.logarithms)

    def __call__(self, z: Floats) -> Floats:
        """(points, axes)."""
        return np.exp(self._joint(z).clip(*self.ends))

    def bends(self) -> list[list[int]]:
        """For each scale that is curved, the coordinates along which; first for the one that varies most.
        The guard fit of a straight one has terms up to the third degree."""
        found = []
        for index in np.argsort(self.ends[0] - self.ends[1]):
            terms, count = self.logarithms[index].terms, len(self.logarithms[index].frame.centre)
            found.append(np.flatnonzero(terms[terms.sum(1) > 3, :count].any(0)).tolist())
        return list(filter(None, found))

    def undone(self, z: Floats, residuals: Floats) -> Floats:
        resized = residuals.copy()
        resized[:, self.axes] /= self(z)
        return resized

    def replicas(self, z: Floats, residuals: Floats, signs: Floats) -> list["NoiseScale"]:
        """From the resized `residuals`."""
        each = [
            own.replicas(z, _score(np.abs(residuals[:, axis])), signs)
            for axis, own in zip(self.axes, self.logarithms)
        ]
        return [replace(self, logarithms=logarithms) for logarithms in zip(*each)]


def fit_scale(design: Design, residuals: Floats, least_scale: Floats, modes: Ints) -> NoiseScale | None:
    """On the axes where a first step finds anything."""
    found, charge = {}, np.log(len(residuals) * design.z.shape[1] ** 2)
    for axis, sizes in enumerate(np.abs(residuals.T, dtype=float, order="C")):
        if axis in modes or np.mean(sizes > TUNING.noise_free * least_scale[axis]) <= 0.25:
            continue
        if design.gains(_score(sizes)).max() < charge:
            continue
        fit: Floats = np.zeros(len(sizes))
        for step in range(1, STEPS + 1):
            top = None if step == STEPS else TUNING.max_degree  # ridges are sought once
            own = fit_polynomial(design, fit - fit.mean() + _score(sizes / np.exp(fit)), 1e-3, top)
            own = replace(own, coefficients=own.guard_coefficients)
            fit = own(design.z)
            fit = fit.clip(*(ends := quantiles(fit, [TUNING.least_scale_share, 1])))
        found[axis] = own, ends
    if not found:
        return None
    logarithms, all_ends = zip(*found.values())
    return NoiseScale(np.array(list(found)), logarithms, np.transpose(all_ends))


def _score(sizes: Floats) -> Floats:
    """The response whose regression is the next step of log s."""
    relative = sizes / max(float(quantiles(sizes, 0.75)) / UPPER_QUARTILE, 1e-300)
    score = np.log(relative.clip(max=TUNING.jump_deviations) + TUNING.size_offset)
    return (score - score.mean()) / max(np.mean(relative / (relative + TUNING.size_offset)), 1e-9)
