"""The default estimator's law: the next state is a trend m(z) plus a residual e, z being state and inputs.

    P(A | z) = sum_k w_k(z) P_k(clamp(m(z) + e) in A)

P_k is the law of the residuals near node k, w_k are hat weights, and clamp applies any saturation.
With m = 0 this is (2.7) of Zhang and Soudjani.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.laws.learned.guard import Guard
from npe2storm.laws.learned.local_test import Patches
from npe2storm.laws.learned.logarithms import Floor
from npe2storm.laws.learned.residual_law import ResidualLaw
from npe2storm.laws.learned.saturation import Wall
from npe2storm.laws.learned.support import Support
from npe2storm.laws.learned.trend.joint import JointTrend
from npe2storm.laws.learned.trend.protocol import Trend
from npe2storm.laws.learned.tuning import TUNING

FAR_DOWN = 10.0  # in logarithms, past 0 whatever the noise adds


@dataclass(frozen=True, eq=False)
class Forecast:
    """The trend at some points: its best value and the box that holds it, each (points, d)."""

    mean: Floats
    lo: Floats
    hi: Floats


@dataclass(frozen=True, eq=False)
class AdaptiveLaw:
    trends: tuple[Trend, ...]
    noise: ResidualLaw
    limits: Floats  # (2, d) saturations; infinite where there is none
    patches: Patches | None
    support: Support
    landmarks: Floats  # samples in places so small that a lattice of points could step over them
    residuals: Floats  # of every sample, in order
    pooled: Bools  # which of them the law of the noise has
    guard: Guard | None = None  # with one, the trend keeps the mode, and the guard then switches it
    floor: Floor | None = None  # of the variables in logarithms
    walls: tuple[Wall, ...] = ()
    # With kinds of steps, each has a law and its samples, and this one only describes their pool.
    kinds: tuple[tuple["AdaptiveLaw", Ints], ...] = ()

    def forecast(self, z: Floats, sigmas: float, bias: float = 1.0) -> Forecast:
        """`bias` is the share that counts of the reserve for a trend in pieces."""
        ends = np.empty((3, len(z), len(self.trends)))
        raised = self.floor.raised(z, self.floor.least) if self.floor else z
        for axis, trend in enumerate(self.trends):
            reserve = 1 + bias * (TUNING.piecewise_reserve - 1) if len(list(trend.pieces(z[:0]))) > 1 else 1
            ends[..., axis] = trend.interval(raised, reserve * sigmas, len(self.noise.z))
        if self.floor:  # below the knee, which is 0, it may lie any way down
            depth, axes = self.floor.depth(z), self.floor.axes
            ends[0][:, axes] -= depth
            ends[1][:, axes] -= 2 * depth + (z[:, axes] < 0) * (np.abs(ends[1][:, axes]) + FAR_DOWN)
        if self.patches:
            index, shifts, _ = self.patches.at(z)
            ends[:, index] += shifts
        return Forecast(*ends)

    def draw(self, z: Floats, copies: int, rng: np.random.Generator) -> tuple[Floats, Bools]:
        """(points, copies, d) next states, and which of them are jumps. They take no account of the
        patches."""
        residuals = self.noise.draw(z, copies, rng)
        return self.landed(z, residuals.astype(float), rng.random((len(z), copies))), self.noise.is_jump(
            residuals
        )

    def landed(self, z: Floats, residuals: Floats, luck: Floats) -> Floats:
        """The next states for (points, copies, d) residuals, which are overwritten. `luck` is the guard's."""
        y = residuals
        if scale := self.noise.scale:
            y[..., scale.axes] *= scale(z)[:, None]
        y += self.trend(z)[:, None]
        limits = self.limits.copy()
        if self.floor:  # a limit beneath all samples only stands for 0
            limits[0, self.floor.axes[limits[0, self.floor.axes] < 0]] = -np.inf
        y = y.clip(*limits) if np.isfinite(limits).any() else y
        for wall in self.walls:
            y[wall.faces(z)[:, None] & ~wall.faces(y), wall.axis] = wall.line
        return (
            self.guard.switched(y.reshape(-1, y.shape[2]), luck.ravel()).reshape(y.shape) if self.guard else y
        )

    def trend(self, z: Floats) -> Floats:
        """(points, d)."""
        if not self.floor:
            return self._joint(z)
        values = self._joint(self.floor.raised(z, self.floor.least))
        values[:, self.floor.axes] -= self.floor.depth(z)
        return values

    def is_among_samples(self, z: Floats) -> Bools:
        return self.support(self.floor.raised(z, self.floor.thin) if self.floor else z)

    @cached_property
    def _joint(self) -> JointTrend:
        return JointTrend(self.trends)

    def knows(self, z: Floats, among_samples: bool = False) -> Bools:
        """Whether the law fits at each point, and the point lies among the samples, unless that is given."""
        known = np.ones(len(z), bool) if among_samples else self.is_among_samples(z)
        if self.patches:
            index, _, unexplained = self.patches.at(z)
            known[index[unexplained]] = False
        return known

    @cached_property
    def source_grain(self) -> Floats:
        """Per state axis, the move of the start that shifts the next state by one grain, at four in five
        of the samples."""
        z = self.noise.z[thinned(len(self.noise.z), 200)]
        steps = np.diag(1e-4 * np.ptp(z, axis=0).clip(1e-300))[: len(self.trends)]
        moves = [[trend(z + step) - trend(z) for trend in self.trends] for step in steps]
        in_grains = (np.quantile(np.abs(moves), 0.8, axis=2) / self.noise.grain).max(1)
        return np.where(in_grains > 0, steps.max(1) / in_grains.clip(1e-12), np.inf)

    def summary(self) -> dict[str, Any]:
        nowhere = self.noise.z[:0]
        found = {
            "samples": len(self.residuals),
            "trend_terms": [
                [piece.parameters for piece, _ in trend.pieces(nowhere)] for trend in self.trends
            ],
            "noise_nodes": list(self.noise.nodes.counts),
            "noise_grain": self.noise.grain.tolist(),
            "saturation": [
                [float(end) if np.isfinite(end) else None for end in pair] for pair in self.limits.T
            ],
            "misfit_share": self.misfit_share,
        }
        more = {
            "guard_leaves": self.guard and len(self.guard.counts),
            "noise_slabs": self.noise.nodes.slabs and len(self.noise.nodes.slabs[1]) // 2,
            "walls": [[wall.axis, wall.line] for wall in self.walls],
            "kinds": [law.summary() for law, _ in self.kinds],
        }
        return found | {key: value for key, value in more.items() if value}

    @property
    def misfit_share(self) -> float:
        """Of the samples, those in patches."""
        of_kinds = sum(law.misfit_share * len(own) for law, own in self.kinds) / len(self.residuals)
        return float(self.patches.flagged.mean()) if self.patches else of_kinds


@dataclass(frozen=True, eq=False)
class Part:
    """One fit, and the samples that it stands on."""

    action: str | None  # None: all actions, through their inputs
    mode: Floats  # the state variables' values there; NaN for those that are no mode
    law: AdaptiveLaw
    samples: Ints
