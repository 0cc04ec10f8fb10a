"""How runs start, where a question is about the average over them. Some may start beyond the ranges."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.errors import InputError, suggest
from npe2storm.space.axis import Axis
from npe2storm.space.grid import Grid

TAIL = 1e-15  # of a discrete law, which counts as starting beyond the ranges
TURNS = 50  # of a wrapped axis to each side; likewise for what lies further
MOST_VALUES = 1_000_000  # of a discrete law


class StartLaw(Protocol):
    @property
    def box(self) -> tuple[Floats, Floats]:
        """The lowest and the highest corner of the starts."""

    @property
    def samples(self) -> float:
        """That it was estimated from; infinite if it is known."""

    def draw(self, count: int, rng: np.random.Generator) -> Floats: ...

    def masses(self, grid: Grid) -> Floats:
        """Of each cell."""


def distribution(name: str, parameters: dict[str, float]) -> Any:
    """One of scipy.stats, with its own parameters."""
    from scipy import stats

    known = {
        key: each
        for key, each in vars(stats).items()
        if isinstance(each, stats.rv_continuous | stats.rv_discrete)
    }
    if name not in known:
        raise InputError(f"{name!r} is no distribution of scipy.stats; {suggest(name, known)}")
    own = [*(known[name].shapes or "").replace(",", " ").split(), "loc"]
    own += ["scale"] * isinstance(known[name], stats.rv_continuous)
    try:
        frozen = known[name](**parameters)
    except TypeError:
        raise InputError(f"{name} takes the parameters {', '.join(own)}") from None
    if np.isnan(frozen.support()).any():
        raise InputError(f"these parameters are not valid for {name}; see scipy.stats.{name}")
    return frozen


@dataclass(frozen=True, eq=False)
class IndependentStarts:
    domain: Grid
    laws: tuple[Any, ...]  # for each variable a number, or a `distribution`
    samples = np.inf

    def __post_init__(self) -> None:
        for axis, law in zip(self.domain.axes, self.laws):
            points, masses = _atoms(axis, law)
            if axis.values is not None and (hasattr(law, "pdf") or axis.unlisted(points[masses > 0]).any()):
                raise InputError(f"{axis.name} takes only its listed values; give it a law over those")
            if not masses[(axis.lo <= points) & (points <= axis.hi)].sum() > 0.5:
                raise InputError(
                    f"most starts of {axis.name} lie beyond its range; move its law or widen the range"
                )

    @property
    def box(self) -> tuple[Floats, Floats]:
        lo, hi = np.transpose([law.support() if hasattr(law, "rvs") else (law, law) for law in self.laws])
        turns = np.array([axis.wraps for axis in self.domain.axes]) & (
            (lo < self.domain.lo) | (self.domain.hi < hi)
        )
        ends = np.where(
            turns, [self.domain.lo, self.domain.hi], np.clip([lo, hi], self.domain.lo, self.domain.hi)
        )
        return ends[0], ends[1]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        columns = [
            law.rvs(size=count, random_state=rng) if hasattr(law, "rvs") else np.full(count, law)
            for law in self.laws
        ]
        return self.domain.fold(np.column_stack(columns).astype(float))

    def masses(self, grid: Grid) -> Floats:
        along = []
        for axis, law in zip(grid.axes, self.laws):
            points, masses = _atoms(axis, law)
            along.append(np.bincount(axis.slot(points), masses, axis.cells + 2)[1:-1])
        return np.ravel(reduce(np.multiply.outer, along))


def _atoms(axis: Axis, law: Any) -> tuple[Floats, Floats]:
    """Points, with masses that give each cell of the axis its own."""
    if not hasattr(law, "rvs"):
        return np.array([law], float), np.ones(1)
    if not hasattr(law, "pdf"):
        first = law.ppf(TAIL)
        points = np.arange(first, min(law.isf(TAIL), first + MOST_VALUES) + 1)
        return axis.fold(points), law.pmf(points)
    turns = np.arange(-TURNS, TURNS + 1) if axis.wraps else np.zeros(1)
    lines = np.unique(axis.borders + axis.length * turns[:, None])
    if axis.clips:
        lines = np.r_[-np.inf, lines, np.inf]
    return axis.fold((lines[1:] + lines[:-1]) / 2), np.diff(law.cdf(lines))


@dataclass(frozen=True, eq=False)
class SeenStarts:
    """Those of some episodes."""

    domain: Grid
    points: Floats

    @property
    def box(self) -> tuple[Floats, Floats]:
        within = self.points.clip(self.domain.lo, self.domain.hi)
        return within.min(0), within.max(0)

    @property
    def samples(self) -> float:
        return len(self.points)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.points, count)

    def masses(self, grid: Grid) -> Floats:
        return np.bincount(grid.cell_of(self.points) + 1, minlength=grid.n_cells + 1)[1:] / len(self.points)
