"""Two checks of a law against its samples. Each names a window of a pool that should stand on its own.

*Misfit.* One fit over all samples may be biased in the small part that runs visit. So in ever smaller
windows around the runs, the residuals and their sizes are regressed on the coordinates and their squares.

*Uneven worth.* The answer depends on a residual e only through its worth, the sum over the steps of
E V(m(z) + s(z) e), where V is the value function and z is where the runs are. If residuals may be pooled,
their worth has the same mean wherever they were seen. That is tested in windows along every coordinate, and
around the runs. It sees what matters to the property, such as a trip that happens only when hot.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, chdtrc, gammainc, gammaincc

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.trend.robust import huber_influence, robust_scale
from npe2storm.laws.learned.tuning import TUNING as LAW_TUNING
from npe2storm.solvers.forward.pools import Pools, View, Window
from npe2storm.solvers.forward.tuning import TUNING

SLICES = 16  # of a view, which windows are made of
FEWEST_VISITS = 20


@dataclass(frozen=True, eq=False)
class Alarm:
    window: Window
    chance: float  # of so strong a sign anywhere, if the law is right
    refit: bool

    @property
    def is_sure(self) -> bool:
        return self.chance < TUNING.sure_level


def find_misfit(law: Pools, x: Floats, action: Ints) -> Alarm | None:
    """`x` and `action` are steps of the runs."""
    tests = []
    least_scale = LAW_TUNING.resolution * np.array([axis.length for axis in law.law.as_fitted.domain.axes])
    for number, visited in _visited_pools(law, x, action):
        pool = law.pools[number]
        z, view = pool.z[pool.rows], _around(visited, pool.z)
        distance = np.abs(view(z))
        order, scores = np.argsort(distance), _scores(pool.residuals[pool.rows], least_scale)
        count = len(z) // 2
        while scores.size and count >= _fewest(z) and (reach := distance[order[count]]) < distance.max():
            if (np.abs(view(visited)) <= reach).mean() * len(visited) > len(
                x
            ) / 10:  # else few runs are there
                near = order[:count]
                tests.append((_chance_of_pattern(z[near], scores[near]), Window(number, view, -reach, reach)))
            count //= 2
    return _strongest(tests, TUNING.misfit_level, refit=True)


def find_uneven_worth(law: Pools, worth: Floats, uses: Floats, x: Floats, action: Ints) -> Alarm | None:
    """Each sample has a `worth`, and is expected to have so many `uses`. Those differ between nodes, so the
    worth of one use is tested, among the samples that the runs draw on."""
    tests = []
    for number, visited in _visited_pools(law, x, action):
        pool = law.pools[number]
        used = uses[pool.part.samples[pool.rows]]
        rows = pool.rows[used > TUNING.least_use * (used @ used) / max(used.sum(), 1e-300)]
        z, own = pool.z[rows], worth[pool.part.samples[rows]] / uses[pool.part.samples[rows]]
        if len(own) < 2 * _fewest(z) or not (own := own - own.mean()).any():
            continue
        axes = np.eye(z.shape[1])
        for view in [*(View(np.zeros(len(axis)), axis[:, None]) for axis in axes), _around(visited, z)]:
            if found := _least_likely_window(view(z), own, _fewest(z)):
                chance, lo, hi = found
                tests.append((chance, Window(number, view, lo, hi)))
    return _strongest(tests, TUNING.uneven_level, refit=False)


def _visited_pools(law: Pools, x: Floats, action: Ints) -> Iterator[tuple[int, Floats]]:
    z = law.coordinates(x, action)
    pool_of = law.pool_of(z, action)
    for number in np.flatnonzero(np.bincount(pool_of)[: len(law.pools)] >= FEWEST_VISITS):
        yield int(number), z[pool_of == number]


def _around(visited: Floats, z: Floats) -> View:
    """Mahalanobis's distance from the runs, whose cloud is taken to be at least a twentieth as wide as the
    samples' in every direction."""
    spread = np.where(np.ptp(z, axis=0) > 0, z.std(0), 1)
    cloud = np.atleast_2d(np.cov((visited / spread).T)) + np.eye(len(spread)) / 20**2
    sizes, axes = np.linalg.eigh(cloud)
    return View(visited.mean(0), axes / np.sqrt(sizes) / spread[:, None])


def _fewest(z: Floats) -> int:
    return TUNING.window_samples * (1 + z.shape[1])


def _strongest(tests: list[tuple[float, Window]], level: float, refit: bool) -> Alarm | None:
    if not tests:
        return None
    chance, window = min(tests, key=lambda test: test[0])
    return Alarm(window, chance * len(tests), refit) if chance * len(tests) < level else None


def _scores(noise: Floats, least_scale: Floats) -> Floats:
    """Of the axes that have noise: the residuals with their tails drawn in, and their sizes; standardised."""
    columns = np.ascontiguousarray(noise.T, float)
    # The upper quantile stands in where most residuals are 0.
    scales = [max(robust_scale(column), np.quantile(np.abs(column), 0.9) / 1.645 / 2) for column in columns]
    each = [huber_influence(own, sd)[0] for own, sd, least in zip(columns, scales, least_scale) if sd > least]
    drawn_in = np.reshape(each, (-1, len(noise)))
    scores = np.vstack([drawn_in, np.abs(drawn_in)]).T
    return (scores - scores.mean(0)) / scores.std(0).clip(1e-300)


def _chance_of_pattern(z: Floats, scores: Floats) -> float:
    """A slope or a bend in one of the scores; or a shift, which a bump that fills the window gives, in one of
    them or in all together."""
    unit = (z - z.mean(0)) / z.std(0).clip(1e-300)
    terms = _orthonormal(np.column_stack([np.ones(len(z)), unit, unit**2]))
    each = scores / np.linalg.norm(scores, axis=0).clip(1e-300)
    together = _orthonormal(scores, TUNING.own_noise)
    chances = (
        scores.shape[1] * chdtrc(terms.shape[1], len(z) * ((terms.T @ each) ** 2).sum(0).max()),
        scores.shape[1] * chdtrc(1, (each.sum(0) ** 2).max()),
        chdtrc(together.shape[1], (together.sum(0) ** 2).sum()),
    )
    return float(min(chances)) * len(chances)


def _orthonormal(columns: Floats, least: float = 1e-9) -> Floats:
    sizes, axes = np.linalg.eigh(columns.T @ columns)
    kept = sizes > least * sizes[-1]
    return columns @ (axes[:, kept] / np.sqrt(sizes[kept]))


def _least_likely_window(place: Floats, worth: Floats, fewest: int) -> tuple[float, float, float] | None:
    """Among all runs of adjacent slices, with the chance multiplied by the number that count as apart."""
    edges = np.unique(np.quantile(place, np.arange(1, SLICES) / SLICES))
    edges = np.r_[-np.inf, edges + 1e-9 * np.ptp(place), np.inf]  # so that no repeated value lies on one
    slice_of = np.searchsorted(edges, place) - 1
    first, last = np.triu_indices(len(edges), 1)

    def sums(weights: Floats | None) -> Floats:
        running = np.r_[0, np.bincount(slice_of, weights, len(edges) - 1).cumsum()]
        return running[last] - running[first]

    counts = sums(None)
    usable = np.minimum(counts, len(place) - counts) >= fewest
    if not usable.any():
        return None
    share = (counts / len(place)).clip(1e-9, 1 - 1e-9)
    chances = [_two_sided(sums(worth), share, worth)]
    for jumps in (sign * worth > TUNING.jump_deviations * worth.std() for sign in (1, -1)):
        if total := int(jumps.sum()):
            inside = np.rint(sums(jumps.astype(float))).astype(int)
            chances.append(
                np.minimum(bdtrc(inside - 1, total, share), bdtrc(total - inside - 1, total, 1 - share))
            )
    chance = np.where(usable, np.min(chances, axis=0), np.inf)
    best = int(chance.argmin())
    # Overlapping windows are far from independent: they raise the chance about as much as half as many.
    return (
        float(chance[best]) * len(chances) * max(usable.sum() / 2, 1),
        edges[first[best]],
        edges[last[best]],
    )


def _two_sided(sums: Floats, share: Floats, worth: Floats) -> Floats:
    """The chance of such a sum over a random share of the samples, by a gamma law with its moments."""
    variance = share * (1 - share) * np.sum(worth**2)
    skew = share * (1 - share) * (1 - 2 * share) * np.sum(worth**3) / variance**1.5
    shape = 4 / np.abs(skew).clip(0.02) ** 2
    seen = shape + np.sqrt(shape) * np.where(skew < 0, -1, 1) * sums / np.sqrt(variance)
    # The short tail of a gamma law ends too soon for a sum, which has a Gaussian part too.
    short = np.maximum(gammainc(shape, seen.clip(0)), chdtrc(1, sums**2 / variance) / 2)
    return 2 * np.where(seen > shape, gammaincc(shape, seen.clip(0)), short)
