"""Checks of a law against its samples. Each names a window of a pool that should stand on its own.

*Misfit.* One fit over all samples may be biased in the small part that runs visit. So in ever smaller
windows around the runs, the residuals and their sizes are regressed on the coordinates and their squares.

*Uneven worth.* The answer depends on a residual e only through its worth, the sum over the steps of
E V(m(z) + s(z) e), where V is the value function and z is where the runs are. If residuals may be pooled,
their worth has the same mean wherever they were seen. That is tested in windows along every coordinate, and
around the runs. It sees what matters to the property, such as a trip that happens only when hot.

A ball in many coordinates is wide in each, and blurs what happens in a few. So both checks also take balls in
the two or three coordinates that look worst, and pay for having chosen those. So does a band in which the
rare samples of outlying worth lie, at whatever slant. The inputs that runs take are known beforehand, so
their test pays for no choice: a few failures, all under those, are enough.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
from scipy.special import bdtrc, chdtrc, gammainc, gammaincc

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.laws.learned.trend.robust import huber_influence, robust_scale
from npe2storm.laws.learned.tuning import TUNING as LAW_TUNING
from npe2storm.solvers.forward.pools import Pools, View, Window
from npe2storm.solvers.forward.tuning import TUNING

# The shares of the samples at which a view is cut into slices, which windows are made of.
SLICES, SHELLS = np.arange(1, 16) / 16, 0.5 ** (np.arange(15, 0, -1) / 2)
NEAR_SHARES = 0.5, 0.25, 0.125  # of the samples along each coordinate, in choosing among those
MOST_SCREENED, MOST_BENT = 30_000, 3  # samples; coordinates
MOST_IN_THREES = 10  # coordinates; with more, only the worst two are tried with a third
TILTS = 30  # of a plane in each direction, that a band as thin as a tenth of the samples tells apart
FEWEST_VISITS = 20


@dataclass(frozen=True, eq=False)
class Alarm:
    window: Window
    chance: float  # of so strong a sign anywhere, if the law is right
    refit: bool

    def mended(self, law: Pools) -> Pools:
        """A window that is too small for a fit still lends its own residuals."""
        z = (pool := law.pools[self.window.pool]).z[pool.rows]
        return law.cut(self.window, self.refit and self.window.holds(z).sum() >= _fewest(z.shape[1]))

    @property
    def is_sure(self) -> bool:
        return self.chance < TUNING.sure_level


Test = tuple[float, Window]  # with the chance of so strong a sign there


def find_misfit(law: Pools, x: Floats, action: Ints) -> Alarm | None:
    """`x` and `action` are steps of the runs."""
    wide, narrow = list[Test](), list[Test]()
    least_scale = LAW_TUNING.resolution * np.array([axis.length for axis in law.law.as_fitted.domain.axes])
    for number, visited in _visited_pools(law, x, action):
        pool = law.pools[number]
        z, scores = pool.z[pool.rows], _scores(pool.residuals[pool.rows], least_scale)
        if not scores.size:
            continue
        views = [(wide, _around(visited, pool.z), 1)]
        views += [(narrow, *each) for each in _in_few_coordinates(visited, z, scores)]
        for tests, view, rivals in views:
            distance, count = np.abs(view(z)), len(z) // 2
            order = np.argsort(distance)
            while (
                count >= (_fewest(z.shape[1]) if tests is wide else TUNING.smallest_ball)
                and (reach := distance[order[count]]) < distance.max()
            ):
                if np.sum(np.abs(view(visited)) <= reach) > len(x) / 10:  # else few runs are there
                    chance = _chance_of_pattern(z[order[:count]], scores[order[:count]])
                    tests.append((chance * rivals, Window(number, view, -reach, reach)))
                count //= 2
    return _strongest(wide, narrow, TUNING.misfit_level, 1, refit=True)


def find_uneven_worth(law: Pools, worth: Floats, uses: Floats, x: Floats, action: Ints) -> Alarm | None:
    """Each sample has a `worth`, and is expected to have so many `uses`. Those differ between nodes, so the
    worth of one use is tested, among the samples that the runs draw on."""
    wide, narrow = list[Test](), list[Test]()
    for number, visited, z, own in _worths(law, worth, uses, x, action):
        axes, fewest = np.eye(z.shape[1]), _fewest(1)
        for view in [*(View(np.zeros(len(axis)), axis[:, None]) for axis in axes), _around(visited, z)]:
            if found := _least_likely_window(view(z), own, fewest):
                wide.append((found[0], Window(number, view, *found[1:])))
        if z.shape[1] > 1 and (found := _least_likely_window((view := _across(visited, z))(z), own, fewest)):
            wide.append((found[0], Window(number, view, *found[1:])))
        for view, rivals in _in_few_coordinates(visited, z, own[:, None]):
            if found := _least_likely_window(view(z), own, _fewest(view.axes.shape[1]), is_ball=True):
                narrow.append((found[0] * rivals, Window(number, view, *found[1:])))
        for view, rivals in _across_jumps(z, own):
            if found := _least_likely_window(np.abs(view(z)), own, fewest, is_ball=True):
                narrow.append((found[0] * rivals, Window(number, view, -found[2], found[2])))
    return _strongest(wide, narrow, TUNING.uneven_level, TUNING.narrow_share, refit=False)


def find_failing_inputs(law: Pools, worth: Floats, uses: Floats, x: Floats, action: Ints) -> Alarm | None:
    """As `find_uneven_worth`, for the inputs of most steps against all the others."""
    tests = list[Test]()
    for number, visited, z, own in _worths(law, worth, uses, x, action) if law.data.u is not None else ():
        view = _around_in(range(x.shape[1], z.shape[1]), visited, z)
        window = _holding(number, view, z, visited, 0.5, max(_fewest(1), int(NEAR_SHARES[-1] * len(z))))
        if (is_taken := window.holds(z)).mean() <= 0.5 and (
            found := _least_likely_window(1.0 * ~is_taken, own, _fewest(1), is_ball=True)
        ):
            tests.append((found[0], window))
    return _strongest(tests, [], TUNING.input_level, 1, refit=False)


def find_curved_scale(law: Pools, x: Floats, action: Ints) -> Alarm | None:
    """A polynomial flattens a peak or a kink of the noise's scale, by about as much as the checks can miss.
    So the residuals near the runs, in the few coordinates where it bends, always get their say."""
    for number, visited in _visited_pools(law, x, action):
        pool = law.pools[number]
        if not (scale := pool.fit.noise.scale) or len(visited) < len(x) / 4:
            continue
        for own in scale.bends():
            if 1 < len(own) <= MOST_BENT:  # along one, it has degrees enough
                z, view = pool.z[pool.rows], _around_in(own, visited, pool.z)
                window = _holding(number, view, z, visited, TUNING.near_runs, _fewest(len(own)))
                if window.holds(z).mean() < 0.5:
                    return Alarm(window, 1.0, refit=False)
    return None


def core_of(failed: Window, law: Pools, x: Floats, action: Ints) -> Window | None:
    """A ball in a few coordinates fails where it has most power, which is wider than a bump in it, and its
    mend flattens that. This is the part of it that just holds the runs."""
    if not 1 < failed.view.axes.shape[1] <= MOST_BENT:
        return None
    pool, visited = law.pools[failed.pool], dict(_visited_pools(law, x, action))[failed.pool]
    core = _holding(failed.pool, failed.view, pool.z, visited, TUNING.near_runs, TUNING.smallest_ball)
    return core if core.hi < failed.hi else None


def _holding(number: int, view: View, z: Floats, visited: Floats, share: float, fewest: int) -> Window:
    """The least ball with that share of the runs' steps, and so many of the samples."""
    reach = max(np.quantile(np.abs(view(visited)), share), np.sort(np.abs(view(z)))[:fewest][-1]) + 1e-9
    return Window(number, view, -reach, reach)


def _worths(
    law: Pools, worth: Floats, uses: Floats, x: Floats, action: Ints
) -> Iterator[tuple[int, Floats, Floats, Floats]]:
    """As `_visited_pools`, with the samples that the runs draw on, and the centred worth of a use of each."""
    for number, visited in _visited_pools(law, x, action):
        pool = law.pools[number]
        used = uses[pool.part.samples[pool.rows]]
        rows = pool.rows[used > TUNING.least_use * (used @ used) / max(used.sum(), 1e-300)]
        own = worth[pool.part.samples[rows]] / uses[pool.part.samples[rows]]
        if len(own) >= 2 * _fewest(1) and (own := own - own.mean()).any():
            yield number, visited, pool.z[rows], own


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


def _across(visited: Floats, z: Floats) -> View:
    """The direction in which the runs spread least, as where one variable follows another."""
    around = _around(visited, z)
    return View(around.centre, around.axes[:, :1])


def _around_in(own: Sequence[int], visited: Floats, z: Floats) -> View:
    return View(visited.mean(0), np.eye(z.shape[1])[:, own] @ _around(visited[:, own], z[:, own]).axes)


def _in_few_coordinates(visited: Floats, z: Floats, scores: Floats) -> Iterator[tuple[View, int]]:
    """The distance from the runs in the two coordinates, and in the three, where one of the scores is most
    shifted near them. Each with the number of such views that there are."""
    some, count = thinned(len(z), MOST_SCREENED), z.shape[1]
    away, scores = np.abs(z[some] - visited.mean(0)), scores[some].astype(np.float32)
    nearness = [np.asfortranarray(away <= reach) for reach in np.quantile(away, NEAR_SHARES, axis=0)]

    def extended(own: tuple[int, ...], near: Bools) -> tuple[float, tuple[int, ...]]:
        inside = np.flatnonzero(near[:, own].all(1))
        rows = near[inside].astype(np.float32)
        shifts = np.abs(rows.T @ scores[inside]).max(1) / np.sqrt(rows.sum(0).clip(1))
        shifts[list(own)] = -1
        return float(shifts.max()), (*own, int(shifts.argmax()))

    seeds: Iterable[tuple[int, ...]] = combinations(range(count - 1), 1)
    for size in range(2, min(count, 4)):
        best = max(extended(own, near) for own in seeds for near in nearness)[1]
        yield _around_in(best, visited, z), comb(count, size)
        seeds = combinations(range(count - 1), 2) if count <= MOST_IN_THREES else [best]


def _across_jumps(z: Floats, worth: Floats) -> Iterator[tuple[View, int]]:
    """The direction in which the samples of outlying worth spread least against all: in the best two
    coordinates, and in all of them. Each with about the number of such views that there are."""
    varying = np.flatnonzero(np.ptp(z, axis=0) > 0)
    for jumps in (z[sign * worth > TUNING.jump_deviations * worth.std()] for sign in (1, -1)):
        for size in (each for each in {2, len(varying)} if 2 <= each <= min(len(varying), len(jumps) - 3)):
            own = np.array(list(combinations(varying, size)))
            theirs, usual = (np.cov(each.T)[own[:, :, None], own[:, None]] for each in (jumps, z))
            ratios, axes = np.linalg.eig(np.linalg.pinv(usual) @ theirs)
            best, least = np.unravel_index(ratios.real.argmin(), ratios.shape)
            normal = np.eye(z.shape[1])[:, own[best]] @ axes[best, :, least, None].real
            yield View(jumps.mean(0), normal), len(own) * TILTS ** (size - 1)


def _fewest(coordinates: int) -> int:
    return TUNING.window_samples * (1 + coordinates)


def _strongest(
    wide: list[Test], narrow: list[Test], level: float, narrow_share: float, refit: bool
) -> Alarm | None:
    found = [(chance * len(wide), window) for chance, window in wide]
    found += [(chance * len(narrow) / narrow_share, window) for chance, window in narrow]
    chance, window = min(found, key=lambda test: test[0], default=(1.0, None))
    return Alarm(window, chance, refit) if window and chance < level else None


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


def _least_likely_window(
    place: Floats, worth: Floats, fewest: int, is_ball: bool = False
) -> tuple[float, float, float] | None:
    """Among all runs of adjacent slices, with the chance multiplied by the number that count as apart."""
    edges = np.unique(np.quantile(place, SHELLS if is_ball else SLICES))
    edges = np.r_[-np.inf, edges + 1e-9 * np.ptp(place), np.inf]  # so that no repeated value lies on one
    slice_of = np.searchsorted(edges, place) - 1
    first, last = np.triu_indices(len(edges), 1)
    if is_ball:  # a ring would leave out the runs' own middle
        first, last = first[first == 0], last[first == 0]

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
