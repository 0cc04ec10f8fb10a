"""Fitting one law to its samples.

1. Saturation and wrapping are undone.
2. A trend is fitted to each coordinate. If the steps are of several kinds, each is fitted by itself.
   Otherwise, small patches where the residuals misbehave are set aside.
3. The residuals are resized by the noise's scale, if the law is for runs.
4. Their law is split into nodes, as far as that predicts them better.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, chunks, thinned
from npe2storm.laws.learned import local_test
from npe2storm.laws.learned.guard import find_guard
from npe2storm.laws.learned.kinds import find_kinds
from npe2storm.laws.learned.law import AdaptiveLaw
from npe2storm.laws.learned.local_test import Patches, Scan, find_patches
from npe2storm.laws.learned.noise_scale import NoiseScale, fit_scale
from npe2storm.laws.learned.residual_law import HatLattice, blurred, choose_nodes, fit_noise
from npe2storm.laws.learned.saturation import NO_LIMITS, inner_walls, undo_edges, with_walls
from npe2storm.laws.learned.support import Support
from npe2storm.laws.learned.trend.guessed import with_guess
from npe2storm.laws.learned.trend.joint import JointTrend
from npe2storm.laws.learned.trend.piecewise import SEARCH_SAMPLES, fit_mode_trend, fit_trend, searched
from npe2storm.laws.learned.trend.protocol import Trend
from npe2storm.laws.learned.trend.ruled import Ruled
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.rules import Rule
from npe2storm.runtime.threads import in_threads
from npe2storm.space.axis import Axis

MOST_LANDMARKS, MOST_DRAWN = 20_000, 50_000
MOST_REFITS = 3
ROUGH_SAMPLES = 8000  # that choose the nodes of a pool of several kinds, which no bound rests on
NO_MODES = np.zeros(0, int)


def fit_law(
    z: Floats,
    y: Floats,
    axes: Sequence[Axis],
    modes: Ints = NO_MODES,
    rules: Mapping[int, Rule] | None = None,
    for_runs: bool = False,
    guesses: Mapping[int, tuple] | None = None,
    may_mix: bool = True,
) -> AdaptiveLaw:
    """The first columns of `z` are the state. Those in `modes` are the same in all samples."""
    of_a_kind = partial(fit_law, axes=axes, modes=modes, rules=rules, guesses=guesses, may_mix=False)
    real_y, guard = y, find_guard(z, y, modes) if len(modes) else None
    if guard:
        y = y.copy()
        y[:, modes] = z[:, modes]
    least_scale = TUNING.resolution * np.array([axis.length for axis in axes])
    rules = rules or {}
    followers = [axis for axis, rule in rules.items() if rule.follows is not None]
    limits, columns = undo_edges(z, y, axes, least_scale, modes)
    rules = _unbent(rules, axes, modes, limits)
    for axis, rule in rules.items():
        if axes[axis].wraps:
            columns[axis] = axes[axis].turned(y[:, axis], Ruled(rule, None)(z))
        else:
            columns[axis], limits[:, axis] = y[:, axis], NO_LIMITS
    many = len(axes) > TUNING.few_variables
    samples = _Samples(z, columns, least_scale, modes, rules, many, for_runs, guesses or {})
    fit, support = samples.fitted(slice(None)), Support(z, many)
    if may_mix and not (for_runs or many) and (groups := find_kinds(z, columns, fit.residuals, axes, limits)):
        kinds = tuple((of_a_kind(z[rows], real_y[rows]), rows) for rows in groups)
        some, pooled = thinned(len(z), ROUGH_SAMPLES), np.ones(len(z), bool)
        noise = fit_noise(z, fit.resized, choose_nodes(z[some], fit.blurred[some], least_scale), least_scale)
        return AdaptiveLaw(
            fit.trends, noise, limits, None, support, y[:0], fit.residuals, pooled, guard, kinds=kinds
        )
    scanned = thinned(len(z), local_test.MOST_SAMPLES)
    scans = Scan.all_of(seen := z[scanned], balls=not many, lines=many or for_runs)

    # Set a small patch aside first, or it would bend the trend and split the pool everywhere. The next
    # fit may no longer follow what is left of the patch, so the test is repeated.
    kept: Bools | slice = slice(None)
    trusted = np.ones(len(seen), bool)
    for refits in range(MOST_REFITS + 1):
        fit = samples.fitted(kept) if refits else fit
        patches = find_patches(scans, seen, fit.blurred[scanned], HatLattice.single(z), trusted, least_scale)
        has_grown = np.sum(patches.flagged & trusted) > 0.1 * np.sum(~trusted)
        if refits == MOST_REFITS or not (has_grown and _is_patch(patches.flagged | ~trusted)):
            break
        trusted &= ~patches.flagged
        kept = _outside(patches, z) if isinstance(kept, slice) else _outside(patches, z) & kept
    nodes = choose_nodes(z, fit.blurred, least_scale, many)
    # A patch may be a slab with a noise of its own, which nodes follow far more closely than shifts do.
    tested = partial(find_patches, scans, seen, fit.blurred[scanned], least_scale=least_scale)
    if not trusted.all():
        is_slab = nodes.slabs and nodes.effective_samples(z).min() >= TUNING.samples_per_slab_node
        if is_slab and (left := tested(nodes, np.ones(len(seen), bool))).flagged.sum() < np.sum(~trusted) / 4:
            kept, trusted = slice(None), ~left.flagged
        else:
            nodes = choose_nodes(z[kept], fit.blurred[kept], least_scale, many)
    if len(nodes) > 1:
        patches = tested(nodes, trusted)
    # The law of the noise takes all that passes the last test, and no small patch that fails it.
    if _is_patch(patches.flagged):
        kept = _outside(patches, z)
    elif isinstance(kept, np.ndarray):
        kept |= _outside(patches, z)

    # Residuals are smaller than the noise by what the fit absorbed.
    inflated = fit.resized[kept] / np.sqrt(1 - fit.absorbed.clip(max=0.5)).astype(np.float32)
    law = AdaptiveLaw(
        fit.trends,
        fit_noise(z[kept], inflated, nodes, least_scale, followers, fit.scale),
        limits,
        patches if patches.flagged.any() else None,
        support,
        _landmarks(fit.trends, patches, seen)[:, : len(axes)],
        fit.residuals,
        np.ones(len(z), bool) if isinstance(kept, slice) else kept,
        guard,
    )
    free = [
        index
        for index, axis in enumerate(axes)
        if axis.values is None and not axis.wraps and index not in rules
    ]
    some = thinned(len(z), MOST_DRAWN)
    drawn = law.draw(z[some], 1, np.random.default_rng(0))[0][:, 0]
    limits = with_walls(limits, y, drawn, {index: axes[index] for index in free})
    return replace(
        law, limits=limits, walls=inner_walls(z, y, some, drawn.clip(*limits), [] if for_runs else free)
    )


def _unbent(rules: Mapping[int, Rule], axes: Sequence[Axis], modes: Ints, limits: Floats) -> dict[int, Rule]:
    """The rules that hold as they stand. An edge or a switch bends the others, so those are fitted."""

    def holds(axis: int, rule: Rule) -> bool:
        involved = [axis, *np.flatnonzero(rule.weights[: len(axes)])]
        if axis in modes or any(axes[each].clips for each in involved):
            return False
        source = rule.follows
        return source is None or not (
            source in modes or axes[source].wraps or np.isfinite(limits[:, source]).any()
        )

    return {axis: rule for axis, rule in rules.items() if holds(axis, rule)}


def _is_patch(flagged: Bools) -> bool:
    """Whether the flagged samples are few. In a small log, the neighbours of one window count as few."""
    most = max(TUNING.patch_share * len(flagged), 60)
    return 0 < flagged.sum() <= min(most, len(flagged) / 4)


def _outside(patches: Patches, z: Floats) -> Bools:
    """Which of all the samples lie in no patch; the test may have seen only some of them."""
    if len(patches.flagged) == len(z) or not patches.flagged.any():
        return np.resize(~patches.flagged, len(z))
    return ~np.isin(np.arange(len(z)), patches.nearest(z)[0])


def _landmarks(trends: Sequence[Trend], patches: Patches, z: Floats) -> Floats:
    every_piece = (index for trend in trends for _, index in trend.pieces(z))
    small = [index for index in every_piece if len(index) < TUNING.small_piece * len(z)]
    marked = np.unique(np.concatenate([np.flatnonzero(patches.flagged), *small]))
    found = [z[marked[thinned(len(marked), MOST_LANDMARKS)]]]
    for scan, sizes in zip(patches.scans, patches.sizes):
        if scan.is_line:  # its patches run through all the other coordinates
            found.append(z[thinned(len(z), MOST_LANDMARKS // len(patches.scans))].copy())
            found[-1][:, scan.columns] = np.resize(scan.z[sizes > 0], (len(found[-1]), 1))
    return np.vstack(found)


@dataclass(frozen=True, eq=False)
class _Fit:
    trends: tuple[Trend, ...]
    absorbed: Floats  # per axis, parameters per sample
    residuals: Floats
    scale: NoiseScale | None
    resized: Floats
    blurred: Floats


@dataclass(frozen=True, eq=False)
class _Samples:
    z: Floats
    columns: list[Floats]  # of the next state, with its edges undone
    least_scale: Floats
    modes: Ints
    rules: Mapping[int, Rule]
    many: bool
    for_runs: bool
    guesses: Mapping[int, tuple]

    def fitted(self, kept: Bools | slice) -> _Fit:
        """Trends from the `kept` samples, and the residuals of all."""
        residuals = np.empty((len(self.z), len(self.columns)), np.float32)
        design = searched(z := self.z[kept], self.many)
        design.dictionary(TUNING.max_degree)  # once, before the threads share it

        def fit(axis: int) -> Trend:
            fitter = fit_mode_trend if axis in self.modes else fit_trend
            y, least = np.ascontiguousarray(self.columns[axis][kept]), self.least_scale[axis]
            if axis in self.guesses and axis not in self.modes:
                return with_guess(self.guesses[axis], lambda y: fitter(z, y, least, design), z, y, least)
            return fitter(z, y, least, design)

        free = [axis for axis in range(len(self.columns)) if axis not in self.rules]
        found = dict(zip(free, in_threads(fit, free)))
        for axis, rule in sorted(self.rules.items(), key=lambda item: item[1].follows is not None):
            found[axis] = Ruled(rule, None if rule.follows is None else found[rule.follows])
        trends = tuple(found[axis] for axis in sorted(found))
        absorbed = np.array([trend.parameters for trend in trends]) / len(self.z)
        joint, scale = JointTrend(trends), None
        for part in chunks(len(self.z)):
            residuals[part] = np.column_stack([column[part] for column in self.columns]) - joint(self.z[part])
        resized = residuals
        some = residuals[kept][thinned(len(z), SEARCH_SAMPLES)]
        if self.for_runs and (scale := fit_scale(design, some, self.least_scale, self.modes)):
            resized = scale.undone(self.z, residuals)
        return _Fit(trends, absorbed, residuals, scale, resized, blurred(resized, absorbed))
