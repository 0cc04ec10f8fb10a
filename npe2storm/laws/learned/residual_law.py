"""The law of the residuals, which may change from place to place.

Each node of a coarse lattice over the samples holds the residuals near it, under hat weights, and the
law at a point mixes those of the nodes around it. With one node, every sample informs every place.
With weights w, a node is worth (sum w)^2 / sum w^2 samples. tuning.py defines the grain.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import combinations
from math import prod

import numpy as np
from scipy.special import chdtrc, fdtri, ndtr

from npe2storm.arrays import Bools, Floats, Ints, chunks, extremes, quantiles, thinned
from npe2storm.laws.learned.noise_scale import NoiseScale
from npe2storm.laws.learned.slabs import find_slabs
from npe2storm.laws.learned.trend.robust import robust_scale
from npe2storm.laws.learned.trend.terms import Frame
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.urns import Urns

NODE_COUNTS = (1, 3, 5, 7, 9, 13, 17, 25, 33)
# By the number of variables, since each needs draws of its own; with more, three an axis for three axes.
MOST_NODES = {1: 400, 2: 400, 3: 64}
# Of Gaussian samples, in deviations: the central one is 0.51, and the least of many is less.
NARROWEST_FIFTH = 0.48
HOPELESS = 20  # a loss of log-likelihood after which still more nodes are not tried
SELECTION_SAMPLES = 200_000
# Jumps reset a variable if their next values spread less than this share of what their residuals do, and less
# than they would by this chance.
RESET, FALSE_RESET = 0.5, 0.05
CLOUD_POINTS = 300_000  # smoothing repeats each residual, jittered, up to about this many points


@dataclass(frozen=True, eq=False)
class HatLattice:
    lo: Floats
    hi: Floats
    counts: tuple[int, ...]
    slabs: tuple[Floats, Floats] | None = None  # a further axis: its direction, and the nodes along it

    @classmethod
    def single(cls, z: Floats) -> "HatLattice":
        return cls(z[0], z[0], (1,) * z.shape[1])

    @property
    def shape(self) -> list[int]:
        """Along the axes that have several nodes."""
        return [count for count in self.counts if count > 1] + ([len(self.slabs[1])] if self.slabs else [])

    def __len__(self) -> int:
        return prod(self.shape)

    def positions(self, z: Floats) -> Iterator[Floats]:
        """Along each of those, with the nodes at the whole numbers."""
        for column, lo, hi, count in zip(z.T, self.lo, self.hi, self.counts):
            if count > 1:
                yield ((column - lo) / (hi - lo)).clip(0, 1) * (count - 1)
        if self.slabs:
            yield np.interp(z @ self.slabs[0], self.slabs[1], np.arange(len(self.slabs[1])))

    def around(self, z: Floats) -> tuple[Ints, Floats]:
        """The nodes at the corners of each point's lattice cell, and their weights: (corners, points)."""
        index, weight = np.zeros((1, len(z)), np.int32), np.ones((1, len(z)), np.float32)
        for position, count in zip(self.positions(z), self.shape):
            left = position.astype(np.int32).clip(max=count - 2)
            part = (position - left).astype(np.float32)
            index = np.vstack([index * count + left, index * count + left + 1])
            weight = np.vstack([weight * (1 - part), weight * part])
        return index, weight

    def drawn(self, z: Floats, luck: Floats) -> tuple[Ints, Floats]:
        """The nodes that (points, copies) numbers in [0, 1) pick, and what is left of those numbers."""
        if len(self) == 1:
            return np.zeros(luck.shape, np.int32), luck
        corner, weight = self.around(z)
        ends = np.c_[np.zeros(len(z)), weight.T.cumsum(1, float)]
        ends /= ends[:, -1:]
        passed = (luck[..., None] >= ends[:, None, 1:-1]).sum(2)
        start, end = (np.take_along_axis(ends, passed + side, 1) for side in (0, 1))
        return np.take_along_axis(corner.T, passed, 1), (luck - start) / (end - start)

    def members(self, z: Floats) -> list[tuple[Ints, Floats]]:
        """Per node, the points that it is a corner of, and its weights there."""
        index, weight = self.around(z)
        order = np.argsort(index.ravel().astype(np.int16), kind="stable")
        ends = np.cumsum(np.bincount(index.ravel(), minlength=len(self)))[:-1]
        return list(
            zip(np.split((order % len(z)).astype(np.int32), ends), np.split(weight.ravel()[order], ends))
        )

    def effective_samples(self, z: Floats) -> Floats:
        index, weight = (each.ravel() for each in self.around(z))
        return np.bincount(index, weight, len(self)) ** 2 / np.bincount(index, weight**2, len(self)).clip(
            1e-12
        )

    def bias_share(self, z: Floats) -> Floats:
        """Smoothing bias, as a share of the difference between the nodes around a point."""
        nearness = np.zeros(len(z))
        for position, count in zip(self.positions(z), self.shape):
            nearness = np.maximum(nearness, 1 - np.minimum(position, count - 1 - position))
        return TUNING.bias_share * (1 + nearness)


@dataclass(frozen=True, eq=False)
class ResidualLaw:
    nodes: HatLattice
    z: Floats
    residuals: Floats
    grain: Floats  # per axis, the shift over which the law changes as a Gaussian's does over one sd
    kernel: Floats  # (d, d) root of the smoothing kernel's covariance, at Scott's bandwidth
    scale: NoiseScale | None = None  # with one, all of the above are in its units

    @cached_property
    def _members(self) -> list[tuple[Ints, Floats]]:
        return self.nodes.members(self.z)

    @cached_property
    def twins(self) -> Ints:
        """For each node, the first with the same law, as the two around one level of an input have."""
        first: dict[tuple[bytes, ...], int] = {}
        held = ((own[weight > 0], weight[weight > 0]) for own, weight in self._members)
        keys = ((own.tobytes(), (len(w) * w[:1] / w.sum()).round(3).tobytes()) for own, w in held)
        return np.array([first.setdefault(key, node) for node, key in enumerate(keys)])

    @cached_property
    def jitter(self) -> Floats:
        """The `kernel`, narrowed as each axis needs."""
        ordered = np.sort(np.ascontiguousarray(self.residuals[thinned(len(self.z), SELECTION_SAMPLES)].T))
        widths = np.linalg.norm(self.kernel, axis=1)
        return self.kernel * np.array([*map(_narrowing, ordered, widths)])[:, None]

    @cached_property
    def _smoothed(self) -> Floats:
        """(copies, samples, d)"""
        pairs = min(CLOUD_POINTS // len(self.z), 40) // 2
        if not (pairs and self.jitter.any()):
            return self.residuals[None]
        shape = (pairs, *self.residuals.shape)
        nudge = np.random.default_rng(0).standard_normal(shape, np.float32) @ self.jitter.T
        return self.residuals + np.concatenate([nudge, -nudge])

    def cloud(self, node: int | None = None) -> tuple[Floats, Floats | None]:
        """A node's law, or the pooled one, as points and their relative weights (None if equal)."""
        assert self.scale is None, "a model takes `Law.suited(False)`"
        if node is None or len(self.nodes) == 1:
            return self._smoothed.reshape(-1, len(self.grain)), None
        index, weight = self._members[node]
        return self._smoothed[:, index].reshape(-1, len(self.grain)), np.tile(weight, len(self._smoothed))

    def is_jump(self, residuals: Floats) -> Bools:
        """Whether each lies, on any axis, further out than the usual noise ever goes."""
        least, greatest = self._usual
        ends = zip(np.moveaxis(residuals, -1, 0), least, greatest)
        return np.logical_or.reduce([(column < lo) | (column > hi) for column, lo, hi in ends])

    @cached_property
    def _usual(self) -> tuple[Floats, Floats]:
        """Where each tail would end once in ten such sets of samples, if it fell off exponentially as it
        does from its quarter to its twentieth."""
        some = self.residuals[thinned(len(self.z), SELECTION_SAMPLES)]
        far_below, below, above, far_above = quantiles(some, [0.05, 0.25, 0.75, 0.95])
        fifths = np.log(0.05 * 10 * len(self.z)) / np.log(5)  # times that the tail must shrink to a fifth
        down, up = (fifths * np.maximum(run, self.grain) for run in (below - far_below, far_above - above))
        return far_below - down, far_above + up

    def draw(self, z: Floats, copies: int, rng: np.random.Generator) -> Floats:
        """(points, copies, d) smoothed residuals. Each is used as evenly as its weight allows, so that a rare
        one comes up as often as it should."""
        node = self.nodes.drawn(z, rng.random((len(z), copies)))[0].ravel().astype(np.int16)
        luck = np.empty(len(node))
        for asking in np.split(np.argsort(node, kind="stable"), np.cumsum(np.bincount(node))[:-1]):
            luck[asking] = (rng.permutation(len(asking)) + rng.random()) / max(len(asking), 1)
        smoothing = rng.integers(len(self._smoothed), size=len(node))
        urns = Urns(self.urns)
        rows = smoothing * len(self.z) + urns.sample.take(urns.drawn(node, luck))
        return self._smoothed.reshape(-1, len(self.grain)).take(rows, 0).reshape(len(z), copies, -1)

    @cached_property
    def urns(self) -> list[tuple[Ints, Floats]]:
        """Each node's residuals and their weights. A node without any takes some of all."""
        some = np.arange(len(self.z))[thinned(len(self.z), 2000)]
        return [own if own[1].any() else (some, np.ones(len(some))) for own in self._members]


def resets(landed: Floats, residuals: Floats) -> Bools:
    """Per axis, whether some jumps end in one place, wherever they began."""
    by_chance = fdtri(len(landed) - 1, len(landed) - 1, FALSE_RESET) ** 0.5 if len(landed) > 2 else 0
    return np.asarray(landed.std(0) < min(RESET, by_chance) * residuals.std(0))


def fit_noise(
    z: Floats,
    residuals: Floats,
    nodes: HatLattice,
    least_scale: Floats,
    followers: Sequence[int] = (),
    size: NoiseScale | None = None,
) -> ResidualLaw:
    """The noise of the `followers` is a share of another axis's."""
    some = residuals[thinned(len(z), SELECTION_SAMPLES)]
    ordered = np.sort(np.ascontiguousarray(some.T))
    middle = (ordered[:, len(some) // 2] + ordered[:, (len(some) - 1) // 2]) / 2
    scale = np.array([robust_scale(row) for row in ordered - middle[:, None]]).clip(least_scale)
    grain = np.minimum([_narrowest(row) for row in ordered], scale)

    standard = ((some - middle) / scale).clip(-3, 3)
    covariance = standard.T @ standard / len(some) + 1e-9 * np.eye(len(scale))
    correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    kernel = (grain * len(some) ** (-1 / (len(scale) + 4)))[:, None] * np.linalg.cholesky(correlation)
    # Strongly correlated noise is a thin ridge, and as rough as the ridge is thin. But a follower's
    # ridge is no roughness of the law: a move of the start shifts both axes along it, and across it by a
    # known rule.
    own = np.delete(np.arange(len(scale)), list(followers))
    grain[own] /= np.sqrt(np.linalg.inv(correlation[np.ix_(own, own)]).diagonal())
    return ResidualLaw(nodes, z, residuals, grain.clip(least_scale), kernel, size)


def blurred(residuals: Floats, absorbed: Floats) -> Floats:
    """Residuals for tests, with a little noise added. Otherwise a sharp edge of their law would show the
    trend's own small error as a change of law. `absorbed` is parameters per sample, for each axis."""
    some = residuals[thinned(len(residuals), SELECTION_SAMPLES)].T
    grain, scale = np.transpose([(_narrowest(np.sort(column)), robust_scale(column)) for column in some])
    of_the_trend = np.minimum(TUNING.blur_errors * np.sqrt(absorbed), TUNING.most_blur) * scale
    blur = np.maximum(TUNING.blur_grains * grain, of_the_trend).astype(np.float32)
    return residuals + blur * np.random.default_rng(0).standard_normal(residuals.shape, np.float32)


def _narrowest(ordered: Floats) -> float:
    """A Gaussian's standard deviation, judged by the narrowest stretch with a fifth of the mass. That
    sees through mixtures and point masses."""
    fifth = max(len(ordered) // 5, 1)
    return float((ordered[fifth:] - ordered[:-fifth]).min() / NARROWEST_FIFTH)


def _narrowing(ordered: Floats, scott: float) -> float:
    """The greatest share of Scott's bandwidth that moves the distribution function by less than its sampling
    error. So a sharp edge or a point mass is not smoothed."""
    n = len(ordered)
    ranks = np.unique((ndtr(np.linspace(-3.5, 3.5, 29)) * (n - 1)).astype(int))
    level = (ranks + 0.5) / n
    allowed = TUNING.smoothing_errors * np.sqrt(level * (1 - level) / n) + 1.5 / n  # and a step's height
    for bandwidth in scott * 0.75 ** np.arange(10 if scott else 0):
        starts, ends = np.searchsorted(ordered, ordered[ranks] + [[-4 * bandwidth], [4 * bandwidth]])
        strides = (ends - starts) // 512 + 1  # a sample stands for those beside it, to within a rank
        smoothed = [
            a + k * ndtr((ordered[r] - ordered[a + k // 2 : b : k]) / bandwidth).sum()
            for r, a, b, k in zip(ranks, starts, ends, strides)
        ]
        if (np.abs(np.array(smoothed) / n - level) <= allowed).all():
            return float(bandwidth / scott)
    return 0.0


def choose_nodes(z: Floats, residuals: Floats, least_scale: Floats, many: bool = False) -> HatLattice:
    """The nodes per axis that best predict each residual from the others."""
    lo, hi = extremes(z)
    most = min(len(z) // TUNING.samples_per_node, MOST_NODES.get(residuals.shape[1], 27))
    some = thinned(len(z), SELECTION_SAMPLES)
    z, classes = z[some], _classes(residuals[some], least_scale)
    axes: Ints = np.flatnonzero(hi > lo)
    slabs = find_slabs(z, classes) if classes else None
    if many:
        across = [HatLattice(lo, hi, (), slabs).around(z)[0][0]] if slabs else []
        axes, classes = _dependent(np.column_stack([z, *across]), classes)
        axes = axes[axes < z.shape[1]]
    if not classes:
        return HatLattice(lo, hi, (1,) * z.shape[1])
    z = np.asfortranarray(z)
    above_median = [label > len(TUNING.node_classes) // 2 for label in classes]
    classes += [(a == b).astype(int) for a, b in combinations(above_median, 2)]  # which shows a correlation
    outcomes = _Outcomes(classes)

    @cache
    def score(is_cut: bool, counts: tuple[int, ...]) -> float:
        lattice = HatLattice(lo, hi, counts, slabs if is_cut else None)
        cuts = (lattice.shape[-1] - 1) // 2 if is_cut else 0
        charge = TUNING.node_charge * len(lattice.shape) + TUNING.slab_charge / 2 * cuts
        return outcomes.held_out_score(lattice, z) - charge

    best = _best_counts(partial(score, False), axes, z.shape[1], most)
    if slabs and (room := most // len(slabs[1])):  # they are tried alone, and with the other axes' nodes
        rivals = (1,) * len(best), tuple(1 if along else count for along, count in zip(slabs[0], best))
        if max(score(True, each) for each in rivals if prod(each) <= room) > score(False, best):
            return HatLattice(lo, hi, _best_counts(partial(score, True), axes, len(best), room), slabs)
    return HatLattice(lo, hi, best)


def _best_counts(
    score: Callable[[tuple[int, ...]], float], axes: Ints, size: int, most: int
) -> tuple[int, ...]:
    best = (1,) * size
    while True:
        rivals = [best]
        for axis in axes:
            for count in NODE_COUNTS:
                rival = (*best[:axis], count, *best[axis + 1 :])
                well_beyond = count > max(best[axis], 5)
                if prod(rival) > most or (well_beyond and score(rivals[-1]) < score(best) - HOPELESS):
                    break
                rivals.append(rival)
        # Two axes at once, for a law that changes along a diagonal and to trade nodes between axes.
        for first, second in combinations(axes, 2):
            for count in NODE_COUNTS[1:]:
                rival = tuple(count if axis in (first, second) else old for axis, old in enumerate(best))
                if prod(rival) <= most and count <= max(*best, 3):
                    rivals.append(rival)
        if (winner := max(rivals, key=score)) == best:
            return best
        best = winner


def varies(z: Floats, residuals: Floats, least_scale: Floats) -> bool:
    """Whether their law plainly changes along some coordinate."""
    return len(_dependent(z, _classes(residuals, least_scale))[0]) > 0


def _classes(residuals: Floats, least_scale: Floats) -> list[Ints]:
    """Coarse views of the residuals: each noisy axis by quantile."""
    noisy = [
        column
        for column, least in zip(residuals.T, least_scale)
        if np.ptp(column) > TUNING.noise_free * least
    ]
    levels = (quantiles(column, TUNING.node_classes)[:, None] for column in noisy)
    return [(column > own).sum(0, np.uint8).astype(int) for column, own in zip(noisy, levels)]


def _dependent(z: Floats, classes: list[Ints]) -> tuple[Ints, list[Ints]]:
    """Of many coordinates and classes, the few that depend on each other, by Pearson's test."""
    kinds, fifths = len(TUNING.node_classes) + 1, ((Frame.around(z)(z) + 1) * 2.5).astype(int).clip(0, 4)
    chances = np.ones((z.shape[1], len(classes)))
    for row, place in zip(chances, fifths * kinds if classes else ()):
        seen = np.array([np.bincount(place + label, minlength=5 * kinds) for label in classes])
        seen = seen.reshape(-1, 5, kinds)
        expected = seen.sum(1, keepdims=True) * seen.sum(2, keepdims=True) / len(z)
        row[:] = chdtrc(4 * (kinds - 1), ((seen - expected) ** 2 / expected.clip(1)).sum((1, 2)))
    depends = chances * chances.size < TUNING.false_pattern
    axes, own = (np.argsort(chances.min(side, initial=1))[: depends.any(side).sum()][:4] for side in (1, 0))
    return axes, [classes[index] for index in own]


class _Outcomes:
    """Each sample's classes. They are counted all at once, by their combination."""

    def __init__(self, classes: list[Ints]) -> None:
        self.classes, kinds = classes, np.arange(len(TUNING.node_classes) + 1)
        codes = np.ravel_multi_index(classes, [label.max() + 1 for label in classes])
        self.combination = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
        example = np.empty(self.combination.max() + 1, int)
        example[self.combination] = np.arange(len(codes))
        self.has = np.array([label[example, None] == kinds for label in classes], float)
        self.prior = TUNING.node_prior * np.bincount(self.combination) @ self.has / len(codes)

    def held_out_score(self, nodes: HatLattice, z: Floats) -> float:
        """The log-likelihood of each sample's classes under the nodes around it, which leave it out."""
        _, combinations, kinds = self.has.shape
        parts = [(part, *nodes.around(z[part])) for part in chunks(len(z), 1 << 14)]
        counts = np.zeros(len(nodes) * combinations)
        for part, index, weight in parts:
            np.add.at(
                counts, (index * combinations + self.combination[part]).ravel(), weight.astype(float).ravel()
            )
        counts = counts.reshape(len(nodes), -1)
        total, tables = counts.sum(1) + TUNING.node_prior, counts @ self.has + self.prior[:, None]
        score = 0.0
        for part, index, weight in parts:
            share, index = weight / (total.take(index) - weight), index * np.intp(kinds)
            own, likelihood = np.einsum("cn,cn->n", share, weight), 1.0
            for table, label in zip(tables, self.classes):
                likelihood *= np.einsum("cn,cn->n", share, table.take(index + label[part], mode="clip")) - own
            score += np.log(likelihood).sum()
        return score
