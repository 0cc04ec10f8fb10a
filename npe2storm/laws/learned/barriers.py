"""Steps that the law takes and the samples do not, as through a wall.

A law that pools its residuals carries runs across a wall from as far as its noise reaches. Only beside the
wall do enough samples show that, and a leak there would take from the outcomes on both sides of it. A
*barrier* says instead: of the steps from these starts to those ends, this share may go to `unknown`.

Its starts and its ends are each a polytope, in a point's value, coordinates and their squares. The search
begins at a plane, a sphere or a level of the value that too few samples cross, or at a window that failed the
check on the value function. Each face in turn is moved and tilted to where the samples within are fewest
against the law's draws, by their likelihood ratio (Kulldorff's scan statistic). In the end it is moved
outwards as far as the samples allow, and so takes in the starts from which a crossing is rare.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations, product

import numpy as np
from scipy.special import xlogy

from npe2storm.arrays import Bools, Floats, Ints, extremes, thinned
from npe2storm.laws.binomial import wilson
from npe2storm.laws.learned.law import AdaptiveLaw
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.value_check import Shortfall
from npe2storm.space.grid import Grid, slot_boxes

PLACES = 1024  # at which a face is tried
TILTS, SLOPES, CENTRES = 0.5 ** np.arange(7), (-2, -1, -0.5, 0.5, 1, 2), (-0.5, 0, 0.5)
MOST_PASSES = 6  # over the faces
MOST_CROSSING = 30_000  # draws that are held against each surface
START, END = range(2)

Value = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Face:
    """It holds the starts or the ends whose features have `features @ normal >= offset`."""

    side: int
    normal: Floats
    offset: float = -np.inf
    outermost: float = -np.inf  # that the offset may be
    deviance: float = 0.0  # of the steps within all faces


# The faces from which a search begins, and how many samples' worth a leak from all outcomes would lose.
Seed = tuple[list[Face], float]


@dataclass(frozen=True, eq=False)
class Barrier:
    features: Callable[[Floats], Floats]
    faces: Sequence[Face]
    share: float = 1.0
    _ends: dict[Grid, Bools] = field(default_factory=dict)

    def holds(self, side: int, points: Floats) -> Bools:
        own, found = self.features(points), np.ones(len(points), bool)
        for face in (each for each in self.faces if each.side == side):
            found &= own @ face.normal >= face.outermost
        return found

    def spares(self, z: Floats) -> Bools:
        return ~self.holds(START, z)

    def ends_in(self, grid: Grid) -> Bools:
        """Per slot, whether its middle or any corner is among the ends."""
        if grid not in self._ends:
            lo, hi = (end.clip(2 * grid.lo - grid.hi, 2 * grid.hi - grid.lo) for end in slot_boxes(grid))
            corners = (np.where(upper, hi, lo) for upper in product((False, True), repeat=len(grid.axes)))
            held = np.any([self.holds(END, each) for each in ((lo + hi) / 2, *corners)], axis=0)
            self._ends[grid] = held.reshape(np.add(grid.shape, 2))
        return self._ends[grid]


class BarrierSearch:
    """`outcomes` is (K + 1, samples, d): where each sample went from `z`, then the `law`'s draws. Barriers
    join those `found`."""

    def __init__(
        self, grid: Grid, law: AdaptiveLaw, z: Floats, outcomes: Floats, sigmas: float, found: list[Barrier]
    ) -> None:
        self.grid, self.z, self.outcomes, self.sigmas = grid, z, outcomes, sigmas
        self.shifts = np.zeros((2, *outcomes.shape[1:]))  # the least and the greatest, in a patch
        if law.patches:
            index, shifts, _ = law.patches.at(z)
            self.shifts[:, index] = shifts[1:]
        self.is_free = np.ones(outcomes.shape[:2], bool)  # a draw that a wall has stopped crosses nothing
        for wall in law.walls:
            self.is_free &= outcomes[..., wall.axis] != wall.line
        self.found, self.d, self.rng = found, outcomes.shape[2], np.random.default_rng(0)
        self.kept = np.ones(outcomes.shape[:2], bool)  # the draws that nothing has explained away
        self.lo, self.hi = extremes(z)
        self.lo[: self.d], self.hi[: self.d] = grid.lo, grid.hi
        self.surface = self._least_crossed()

    def search(self, value: Value, values: Floats, shortfalls: Sequence[Shortfall]) -> bool:
        """Whether it explains any draws away. `values` are the outcomes'."""
        features, some = partial(self._features, value), self._some
        starts, kept = value(self.z[some[1], : self.d]), self.kept[some] & self.is_free[some]
        level = _crossed(np.eye(2 * self.d + 1)[0], starts, values[some], kept)
        # Among many samples a mere hint is dear to follow, and the check finds what the surfaces miss.
        enough = TUNING.barrier_hint if isinstance(some[1], slice) else 1.5 * TUNING.barrier_deviance
        seeds = [self._both_sides(each) for each in (self.surface, level) if each.deviance > enough]
        seeds += filter(None, (self._around(each, features, values) for each in shortfalls))
        self.surface = replace(self.surface, deviance=0)
        sides = (features(self.z), features(self.outcomes.reshape(-1, self.d))) if seeds else ()
        for faces, leak in seeds:
            faces, core = self._grown(faces, sides)
            draws = core[1:] * self.kept[1:] / (len(core) - 1)
            seen, expected, barrier = core[0].sum(), draws.sum(), Barrier(features, faces)
            least = wilson(seen, np.array(len(self.z)), self.sigmas)[0] * len(self.z)
            is_slight = expected - least > leak if leak else seen > TUNING.barrier_ratio * expected
            read = sum(np.count_nonzero(each.normal) for each in faces if np.isfinite(each.offset))
            if is_slight or faces[-1].deviance < TUNING.barrier_deviance + TUNING.barrier_charge * read:
                continue
            at = np.nonzero(core[1:] & self.shifts.any((0, 2)))
            for shift in self.shifts:  # a patch allows for the draws that it may shift elsewhere
                draws[at] *= barrier.holds(END, self.outcomes[1:][at] + shift[at[1]])
            if draws.sum() > seen + 1:
                self.found.append(replace(barrier, share=1 - least / draws.sum()))
                ends = barrier.holds(END, self.outcomes.reshape(-1, self.d)).reshape(core.shape)
                core = barrier.holds(START, self.z) & ends
            self.kept[1:][core[1:]] &= self.rng.random(core[1:].sum()) < least / expected
            self.surface = self._least_crossed()
            return True
        return False

    def _features(self, value: Value, points: Floats) -> Floats:
        """The value; the state, from -1 to 1, and its squares, which let a face be round; any inputs."""
        grid, d, count = self.grid, self.d, points.shape[1]
        x = grid.snapped(grid.fold(points[:, :d]))
        unit = (np.c_[x, points[:, d:]] - self.lo[:count]) / (self.hi - self.lo)[:count].clip(1e-300)
        unit = (2 * unit - 1).clip(-1.2, 1.2)  # how far beyond the ranges makes no difference
        return np.c_[value(x), unit[:, :d], unit[:, :d] ** 2, unit[:, d:]].astype(np.float32)

    @cached_property
    def _some(self) -> tuple[slice, Ints | slice]:
        """Of the outcomes."""
        count = min(len(self.z), MOST_CROSSING // 3)
        return slice(MOST_CROSSING // count + 1), thinned(len(self.z), count)

    def _least_crossed(self) -> Face:
        """The best of some planes and spheres, which is then tilted if it looks promising."""
        outcomes, kept, d = self.outcomes[self._some], (self.kept & self.is_free)[self._some], self.d
        starts, ends = (
            self._features(lambda x: 0 * x[:, 0], each)
            for each in (self.z[self._some[1], :d], outcomes.reshape(-1, d))
        )

        def tried(normal: Floats) -> Face:
            normal = normal.astype(np.float32)
            return _crossed(normal, starts @ normal, (ends @ normal).reshape(kept.shape), kept)

        spheres = [np.r_[0, -2 * np.array(centre), [1] * d] for centre in product(CENTRES, repeat=d)]
        faces = sorted(map(tried, _planes(d) + spheres * (1 < d < 4)), key=lambda face: -face.deviance)
        promising = [each for each in faces[:3] if each.deviance > TUNING.barrier_hint and d > 1]
        return max(
            (faces[0], *(_tilted(each, tried, 2) for each in promising)), key=lambda face: face.deviance
        )

    def _both_sides(self, surface: Face) -> Seed:
        normal = np.pad(-surface.normal, (0, self.z.shape[1] - self.d))
        return [surface, Face(START, normal, -surface.offset)], 0.0

    def _around(self, shortfall: Shortfall, features: Value, values: Floats) -> Seed | None:
        """The box of its worst window, and the ends that the samples there shun."""
        amounts = shortfall.amount.at_samples
        rows = (rows := np.flatnonzero(amounts == amounts.max()))[thinned(len(rows), MOST_CROSSING // 3)]
        points = (len(self.z) * np.arange(len(values))[:, None] + rows).ravel()
        starts, ends = features(self.z[rows]), features(self.outcomes[:, rows].reshape(-1, self.d))
        normals = [np.eye(2 * self.d + 1)[0], *_planes(self.d), *np.negative(_planes(self.d))]
        best = max(map(partial(self._placed, END, ends, points), normals), key=lambda face: face.deviance)
        if best.deviance < TUNING.barrier_deviance + 2 * TUNING.barrier_charge:
            return None
        box = [Face(START, each, (starts @ each).min()) for each in self._upright(starts.shape[1])[2:]]
        return [best, *box], shortfall.at_samples.sum() * values[:, rows].max() / values[1:, rows].mean()

    def _upright(self, count: int) -> list[Floats]:
        """Both ways along each of so many features but the squares."""
        own = np.delete(np.eye(count, dtype=np.float32), np.s_[1 + self.d : 1 + 2 * self.d], 0)
        return [sign * each for each in own for sign in (-1, 1)]

    def _grown(self, faces: list[Face], sides: Sequence[Floats]) -> tuple[list[Face], Bools]:
        """The faces, and which outcomes lie within them."""
        faces += [Face(side, each) for side in (START, END) for each in self._upright(sides[side].shape[1])]

        def beyond(face: Face) -> Bools:
            return (sides[face.side] @ face.normal < face.offset).reshape(-1, len(self.z))

        count = sum(map(beyond, faces), np.zeros(self.kept.shape, np.int8))
        for number in range(MOST_PASSES):
            before = faces[-1].deviance
            for index, face in enumerate(faces):
                count -= beyond(face)
                points = np.flatnonzero(count == 0)
                placed = partial(
                    self._placed, face.side, sides[face.side].take(points, 0, mode="wrap"), points
                )
                face = placed(face.normal)
                if number and np.isfinite(face.offset) and not face.normal[0] and len(face.normal) > 3:
                    face = _tilted(face, placed, TUNING.band_deviance)
                faces[index] = face
                count += beyond(face)
            if number and faces[-1].deviance < before + 1 or faces[-1].deviance < TUNING.barrier_hint:
                break
        return faces, count == 0

    def _placed(self, side: int, features: Floats, points: Ints, normal: Floats) -> Face:
        """Among those outcomes, which are ascending. It stays open if that does about as well."""
        position, real = features @ normal.astype(np.float32), np.searchsorted(points, len(self.z))
        top = float(position.max(initial=-1e9))
        step = max(top - float(position.min(initial=top)), 1e-6) / (PLACES - 0.5)
        bins = ((top - position) / step).astype(np.intp)
        seen = np.bincount(bins[:real], minlength=PLACES).cumsum()
        drawn = np.bincount(bins[real:], self.kept.take(points[real:]), PLACES).cumsum()
        gains = _deviance(seen, drawn, len(self.kept) - 1)
        last = np.flatnonzero(gains >= gains.max() - TUNING.band_deviance)[-1]
        if last == PLACES - 1:
            return Face(side, normal, deviance=gains[-1])
        return Face(side, normal, top - step * (gains.argmax() + 1), top - step * (last + 1), gains.max())


def _planes(d: int) -> list[Floats]:
    eye = np.eye(2 * d + 1)[1 : d + 1]
    return [*eye, *(a + slope * b for a, b in combinations(eye, 2) for slope in SLOPES)]


def _tilted(face: Face, placed: Callable[[Floats], Face], price: float) -> Face:
    """Each further feature that it reads must gain that deviance."""
    for tilt, toward, sign in product(TILTS, np.eye(len(face.normal))[1:], (-1, 1)):
        tried = placed(face.normal + sign * tilt * toward * np.abs(face.normal).max())
        if tried.deviance > face.deviance + 2 + price * (not face.normal @ toward):
            face = tried
    return face


def _crossed(normal: Floats, starts: Floats, ends: Floats, kept: Bools) -> Face:
    """The ends beyond the surface across `normal` that the samples cross most rarely, against the draws. More
    must start beyond it than the law takes there, or it shuts off nothing but a law's own edge."""
    lo, count = min(starts.min(), ends.min()), PLACES // 4
    step = max(float(max(starts.max(), ends.max()) - lo), 1e-6) / (count - 0.5)
    first, last = (((each - lo) / step).astype(np.intp) for each in (starts, ends))
    last = last if kept.all() else np.where(kept, last, first)
    before, below, within = (
        np.array([np.bincount(own.ravel(), minlength=count).cumsum() for own in each])
        for each in ([first], np.split(last, [1]), np.split(np.maximum(first, last), [1]))
    )
    seen, drawn = (
        np.stack([before * [[1], [len(ends) - 1]], below], 1) - within[:, None]
    )  # upwards, downwards
    gains = _deviance(seen, drawn, len(ends) - 1) * (
        seen * (len(ends) - 1) < TUNING.barrier_ratio**0.5 * drawn
    )
    gains *= drawn < (len(ends) - 1) * np.array([len(first) - before[0], before[0]])
    down, place = divmod(int(gains.argmax()), count)
    return Face(END, (-1) ** down * normal, (-1) ** down * (lo + step * (place + 1)), deviance=gains.max())


def _deviance(seen: Floats | Ints, drawn: Floats | Ints, draws: int) -> Floats:
    """Of so few samples, against so many of the `draws` that the law made for each."""
    even = ((seen + drawn) / (draws + 1)).clip(1e-9)
    return 2 * (xlogy(seen, seen / even) + xlogy(drawn, drawn / draws / even)) * (seen < even)
