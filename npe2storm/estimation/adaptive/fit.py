"""Fitting the default estimator to samples."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, thinned
from npe2storm.estimation.adaptive import local_test
from npe2storm.estimation.adaptive.law import AdaptiveLaw
from npe2storm.estimation.adaptive.residual_law import (
    HatLattice,
    blurred,
    choose_nodes,
    fit_noise,
)
from npe2storm.estimation.adaptive.saturation import undo_edges
from npe2storm.estimation.adaptive.support import Support
from npe2storm.estimation.adaptive.trend.piecewise import (
    Trend,
    fit_trend,
    parameters,
    pieces,
    trend_at,
)
from npe2storm.runtime.threads import in_threads

RESOLUTION = 1e-6  # of a variable's range: residuals below this are rounding, not noise
PATCH_SHARE = 0.06  # a misfit on more of the samples than this is no patch, but noise that varies
SMALL_PIECE = 0.03  # of the samples
LANDMARKS = 20_000
MOST_REFITS = 3


def fit_law(
    z: Floats, y: Floats, ranges: Floats, edges: list[str], evenly_spread: bool = False
) -> AdaptiveLaw:
    """The first columns of `z` are the state; `ranges` is (2, d), `edges` each axis's edge rule."""
    least_scale = RESOLUTION * (ranges[1] - ranges[0])
    limits, free = undo_edges(z, y, ranges, edges, least_scale)
    scanned = thinned(len(z), local_test.MOST_SAMPLES)
    windows = local_test.Scan(z[scanned])

    def outside(patches: local_test.Patches) -> Bools:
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
        patches = windows.test(fit.blurred[scanned], HatLattice.single(z), trusted, least_scale)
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
