"""The default estimator: the next state is a trend m(z) plus a residual e, z being state and inputs.

    P(A | z) = sum_k w_k(z) P_k(clamp(m(z) + e) in A)

over the nodes k of the residual law. With m = 0 this is the paper's (2.7).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.estimation import scan
from npe2storm.estimation.limits import freed
from npe2storm.estimation.noise import Nodes, Noise, blurred, choose_nodes, fit_noise
from npe2storm.estimation.support import Support
from npe2storm.estimation.trend import (
    Split,
    Trend,
    fit_trend,
    parameters,
    pieces,
    thinned,
    trend_at,
    trend_interval,
)
from npe2storm.threads import in_threads

RESOLUTION = 1e-6  # of a variable's range: residuals below this are rounding, not noise
PATCH_SHARE = 0.06  # a misfit on more of the samples than this is no patch, but noise that varies
SMALL_PIECE = 0.03  # of the samples
LANDMARKS = 20_000
MOST_REFITS = 3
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
    noise: Noise
    limits: Floats  # (2, d) saturations; infinite where there is none
    patches: scan.Patches | None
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
            "smallest_visible_share": scan.FEWEST_VISIBLE / min(len(self.residuals), scan.MOST_SAMPLES),
        }


def fit_law(
    z: Floats, y: Floats, ranges: Floats, edges: list[str], evenly_spread: bool = False
) -> AdaptiveLaw:
    """The first columns of `z` are the state; `ranges` is (2, d), `edges` each axis's edge rule."""
    least_scale = RESOLUTION * (ranges[1] - ranges[0])
    limits, free = freed(z, y, ranges, edges, least_scale)
    scanned = thinned(len(z), scan.MOST_SAMPLES)
    windows = scan.Scan(z[scanned])

    def outside(patches: scan.Patches) -> Bools:
        if len(windows.z) == len(z) or not patches.flagged.any():
            return np.resize(~patches.flagged, len(z))
        return ~np.isin(np.arange(len(z)), patches.at(z)[0])

    def small(flagged: Bools) -> bool:
        return 0 < flagged.sum() <= min(max(PATCH_SHARE * len(flagged), 60), len(flagged) / 4)

    # Set a small patch aside first, or it would bend the trend and split the pool everywhere. The next
    # fit may no longer follow what is left of the patch, so the test is repeated.
    kept: Bools | slice = slice(None)
    trusted = np.ones(len(windows.z), bool)
    for refits in range(MOST_REFITS + 1):
        fit = _Fit.of(z, free, kept, least_scale)
        patches = windows.test(fit.blurred[scanned], Nodes.single(z), trusted, least_scale)
        news = np.sum(patches.flagged & trusted) > 0.1 * np.sum(~trusted)
        if refits == MOST_REFITS or not (news and small(patches.flagged | ~trusted)):
            break
        trusted &= ~patches.flagged
        kept = outside(patches) & (True if isinstance(kept, slice) else kept)
    nodes = choose_nodes(z[kept], fit.blurred[kept], least_scale)
    if len(nodes) > 1:
        patches = windows.test(fit.blurred[scanned], nodes, trusted, least_scale)
    # The law of the noise takes all that passes the last test, and no small patch that fails it.
    if small(patches.flagged):
        kept = outside(patches)
    elif isinstance(kept, np.ndarray):
        kept |= outside(patches)

    every_piece = (index for trend in fit.trends for _, index in pieces(trend, windows.z))
    tiny = [index for index in every_piece if len(index) < SMALL_PIECE * len(trusted)]
    landmarks = np.unique(np.concatenate([np.flatnonzero(patches.flagged), *tiny]))
    # Residuals are smaller than the noise by what the fit absorbed.
    inflated = fit.residuals[kept] / np.sqrt(1 - fit.absorbed.clip(max=0.5)).astype(np.float32)
    return AdaptiveLaw(
        fit.trends,
        fit_noise(z[kept], inflated, nodes, least_scale),
        limits,
        patches if patches.flagged.any() else None,
        windows.diffuse_bias(fit.residuals[scanned], ~patches.flagged, least_scale),
        None if evenly_spread else Support(z),
        windows.z[landmarks[thinned(len(landmarks), LANDMARKS)], : len(edges)],
        fit.residuals,
    )


@dataclass(frozen=True, eq=False)
class _Fit:
    """Trends from the `kept` samples, and the residuals of all."""

    trends: tuple[Trend, ...]
    absorbed: Floats  # parameters per sample
    residuals: Floats
    blurred: Floats

    @classmethod
    def of(cls, z: Floats, columns: list[Floats], kept: Bools | slice, least_scale: Floats) -> "_Fit":
        residuals = np.empty((len(z), len(columns)), np.float32)

        def fit(axis: int) -> Trend:
            trend = fit_trend(z[kept], columns[axis][kept], least_scale[axis])
            residuals[:, axis] = columns[axis] - trend_at(trend, z)
            return trend

        trends = tuple(in_threads(fit, range(len(columns))))
        absorbed = np.array([parameters(trend) for trend in trends]) / len(z)
        return cls(trends, absorbed, residuals, blurred(residuals, absorbed))
