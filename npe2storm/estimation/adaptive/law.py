"""The default estimator: the next state is a trend m(z) plus a residual e, z being state and inputs.

    P(A | z) = sum_k w_k(z) P_k(clamp(m(z) + e) in A)

over the nodes k of the residual law. With m = 0 this is the paper's (2.7).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, thinned
from npe2storm.estimation.adaptive import local_test
from npe2storm.estimation.adaptive.residual_law import (
    ResidualLaw,
)
from npe2storm.estimation.adaptive.support import Support
from npe2storm.estimation.adaptive.trend.piecewise import (
    Split,
    Trend,
    pieces,
    trend_at,
    trend_interval,
)

PIECEWISE_RESERVE = 1.3  # on standard errors, which do not know that the data chose the borders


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
    patches: local_test.Patches | None
    diffuse_bias: Floats  # per axis, the root mean square of what the trend misses everywhere
    support: Support | None  # None where we drew the samples evenly ourselves
    landmarks: Floats  # samples in places so small that a lattice of points could step over them
    residuals: Floats  # of every sample, in order

    def forecast(self, z: Floats, sigmas: float) -> Forecast:
        reserves = [PIECEWISE_RESERVE if isinstance(trend, Split) else 1 for trend in self.trends]
        ends = np.stack(
            [
                trend_interval(trend, z, reserve * sigmas, len(self.noise.z))
                for trend, reserve in zip(self.trends, reserves)
            ],
            axis=-1,
        )
        ends[1:] += [[-sigmas * self.diffuse_bias], [sigmas * self.diffuse_bias]]
        if self.patches:
            index, shifts, _ = self.patches.at(z)
            ends[:, index] += shifts
        return Forecast(*ends)

    def knows(self, z: Floats) -> Bools:
        """Whether each point lies among the data, and the law fits there."""
        known = self.support(z) if self.support else np.ones(len(z), bool)
        if self.patches:
            index, _, unexplained = self.patches.at(z)
            known[index[unexplained]] = False
        return known

    @cached_property
    def source_grain(self) -> Floats:
        """Per state axis, the move of the start that typically shifts the next state by one grain."""
        z = self.noise.z[thinned(len(self.noise.z), 200)]
        steps = np.diag(1e-4 * np.ptp(z, axis=0).clip(1e-300))[: len(self.trends)]
        moves = [[trend_at(trend, z + step) - trend_at(trend, z) for trend in self.trends] for step in steps]
        in_grains = (np.quantile(np.abs(moves), 0.8, axis=2) / self.noise.grain).max(1)
        return steps.max(1) / in_grains.clip(1e-12)

    def summary(self) -> dict[str, Any]:
        return {
            "samples": len(self.residuals),
            "trend_terms": [
                [piece.size for piece, _ in pieces(trend, self.noise.z[:0])] for trend in self.trends
            ],
            "noise_nodes": list(self.noise.nodes.counts),
            "noise_grain": self.noise.grain.tolist(),
            "saturation": [
                [float(end) if np.isfinite(end) else None for end in pair] for pair in self.limits.T
            ],
            "misfit_share": float(self.patches.flagged.mean()) if self.patches else 0.0,
            "diffuse_bias": self.diffuse_bias.tolist(),
            "smallest_visible_share": local_test.FEWEST_VISIBLE
            / min(len(self.residuals), local_test.MOST_SAMPLES),
        }
