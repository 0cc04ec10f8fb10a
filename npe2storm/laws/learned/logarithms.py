"""Positive variables whose noise grows with them, as with prices, concentrations and populations.

Such a one is fitted in its logarithm, if the likelihood with its Jacobian says so. A range may start at 0,
so below a *knee*, which lies beneath all samples, the logarithm goes on as its tangent. Landing states,
support and a log's windows use that scale too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.data.transitions import Transitions
from npe2storm.laws.learned.saturation import find_limits
from npe2storm.laws.learned.trend.polynomial import fit_polynomial
from npe2storm.laws.learned.trend.terms import Design
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.rules import rules_of
from npe2storm.space.grid import Grid

TRIAL_SAMPLES, TRIAL_GROUPS = 3000, 4  # in each of the largest groups
KNEE = 0.1  # of the least sample
NEARLY_ZERO = -0.999  # 0 goes to -1


@dataclass(frozen=True, eq=False)
class Logarithms:
    """The first columns of any points are the state."""

    axes: Ints
    knees: Floats

    def __call__(self, points: Floats, with_knee: bool = True) -> Floats:
        points, own = points.astype(float), points[..., self.axes] / self.knees
        logs = np.log(own.clip(1 if with_knee else 1e-300))
        # What lies below 0 has left the range, however far.
        points[..., self.axes] = logs + (own.clip(-1e-6, 1) - 1) * with_knee
        return points

    def undone(self, points: Floats, with_knee: bool = True) -> Floats:
        points, own = points.astype(float), points[..., self.axes].clip(max=600)
        points[..., self.axes] = self.knees * np.where((own < 0) & with_knee, own + 1, np.exp(own))
        return points

    def of_grid(self, grid: Grid) -> Grid:
        axes = list(grid.axes)
        for index, knee in zip(self.axes, self.knees):
            own, axis = Logarithms(np.zeros(1, int), knee[None]), axes[index]
            lines, borders, atoms = (
                own(each[:, None])[:, 0] for each in (axis.lines, axis.borders, axis.atoms)
            )
            shifts = None if axis.shifts is None else borders - lines
            axes[index] = replace(axis, lines=lines, shifts=shifts, atoms=atoms)
        return Grid(tuple(axes))

    def undone_grid(self, grid: Grid, like: Grid) -> Grid:
        """Its lines that stand for those of `like` are those again, to the last digit."""
        axes, known = list(grid.axes), self.of_grid(like).axes
        for index, knee in zip(self.axes, self.knees):
            lines = Logarithms(np.zeros(1, int), knee[None]).undone(axes[index].lines[:, None])[:, 0]
            at = np.searchsorted(known[index].lines, axes[index].lines).clip(max=known[index].cells)
            lines = np.where(known[index].lines[at] == axes[index].lines, like.axes[index].lines[at], lines)
            axes[index] = replace(axes[index], lines=lines)
        return Grid(tuple(axes))

    def of_data(self, data: Transitions) -> Transitions:
        between, box = (None if each is None else self(each) for each in (data.between, data.drawn_from))
        lost = self.of_data(data.lost) if data.lost else None
        own = replace(data, x=self(data.x), y=self(data.y), between=between, drawn_from=box, lost=lost)
        return replace(
            own, guesses=tuple(each and self._of_guess(axis, each) for axis, each in enumerate(data.guesses))
        )

    def _of_guess(self, axis: int, program: Any) -> tuple:
        knees, found = dict(zip(self.axes.tolist(), self.knees.tolist())), []
        for item in program:
            found += (
                [item, "exp", knees[item], "multiply"] if isinstance(item, int) and item in knees else [item]
            )
        return (*found, *([knees[axis], "divide", "log"] if axis in knees else []))


@dataclass(frozen=True, eq=False)
class Floor:
    """No samples reach down to 0 in logarithms. Beneath the `least`, a variable is taken to move in
    proportion, and surely to land no higher than from there."""

    axes: Ints
    least: Floats
    thin: Floats  # beneath this, samples are too few to show a hole; -inf if that is not near the range's end

    @classmethod
    def beneath(cls, z: Floats, logarithms: Logarithms, domain: Grid) -> "Floor":
        """`z` is in logarithms, and `domain` is not."""
        axes, near = logarithms.axes, logarithms(domain.lo + TUNING.thin_margin * (domain.hi - domain.lo))
        least, thin = z[:, axes].min(0), np.quantile(z[:, axes], TUNING.thin_share, axis=0)
        return cls(axes, least, np.where(least <= near[axes], np.minimum(thin, near[axes]), -np.inf))

    def raised(self, z: Floats, to: Floats) -> Floats:
        z = z.copy()
        z[:, self.axes] = np.maximum(z[:, self.axes], to)
        return z

    def depth(self, z: Floats) -> Floats:
        """(points, axes)."""
        return (self.least - z[:, self.axes]).clip(0)


def find_logarithms(domain: Grid, data: Transitions, groups: Sequence[Ints]) -> Logarithms | None:
    """Each of the `groups` of samples gets a fit."""
    rules, some = rules_of(data), thinned(len(data), TRIAL_SAMPLES)
    ruled = {*rules, *(rule.follows for rule in rules.values())}.union(
        *(np.flatnonzero(rule.weights) for rule in rules.values())
    )
    axes = [
        index
        for index, (axis, x, y) in enumerate(zip(domain.axes, data.x.T, data.y.T))
        if groups and axis.lo >= 0 and axis.values is None and not axis.wraps and index not in ruled
        if min(x.min(), y.min()) > 0 and np.log(y[some]).var() > TUNING.logarithm_gain
    ]
    largest = sorted(groups, key=len)[-TRIAL_GROUPS:] if axes else []
    trials = [_Trial(domain, data, own[thinned(len(own), TRIAL_SAMPLES)]) for own in largest]

    def over(axes: list[int]) -> Logarithms:
        return Logarithms(np.array(axes), KNEE * np.minimum(data.x[:, axes].min(0), data.y[:, axes].min(0)))

    def mean(values: list[Any]) -> Floats:
        return np.average(np.array(values), 0, [len(each.y) for each in trials])

    # The plain fit is quick, and shows at least a part of any growth.
    for in_logarithms, power in ((False, TUNING.noise_power / 3), (True, TUNING.noise_power)):
        if axes:
            powers = mean([each.growth(over(axes), in_logarithms) for each in trials])
            axes = np.compress(powers > power, axes).tolist()
    if not axes:
        return None
    # Starts that reach far nearer to 0 than next states do are stretched for nothing, which costs the trend.
    stretch = np.max(np.log(data.x[some][:, axes]).var(0) / np.log(data.y[some][:, axes]).var(0), initial=1)
    gain = mean([each.gain(over(axes)) for each in trials])
    return over(axes) if gain > TUNING.logarithm_gain * stretch else None


class _Trial:
    """Polynomials for a few samples of one group, without those that are saturated."""

    def __init__(self, domain: Grid, data: Transitions, rows: Ints) -> None:
        z: Floats = np.hstack([part[rows] for part in data.conditions])
        y: Floats = data.y[rows]
        self.smooth = [
            index for index, axis in enumerate(domain.axes) if axis.values is None and not axis.wraps
        ]
        lo, hi = np.transpose([find_limits(y[:, index]) for index in self.smooth])
        free = ((lo < y[:, self.smooth]) & (y[:, self.smooth] < hi)).all(1)
        free |= free.sum() < TUNING.samples_per_coordinate * z.shape[1]
        self.z: Floats = z[free]
        self.y: Floats = y[free]
        self.many = len(domain.axes) > TUNING.few_variables

    def growth(self, logarithms: Logarithms, in_logarithms: bool) -> Floats:
        """For each of its axes, the power of the trend with which the noise grows."""
        z, y = (logarithms(each) if in_logarithms else each for each in (self.z, self.y))
        y, powers = y[:, logarithms.axes], []
        for residual, column in zip(self._residuals(z, y), y.T):
            level = column - residual if in_logarithms else np.log((column - residual).clip(column.min()))
            level -= level.mean()
            slope = level @ np.log(np.abs(residual) + 1e-300) / max(level @ level, 1e-300)
            powers.append((in_logarithms + slope) * (level.var() > TUNING.logarithm_gain))
        return np.array(powers)

    def gain(self, logarithms: Logarithms) -> float:
        """Per sample, in the log-likelihood of all axes under Laplace's noise."""

        def loss(z: Floats, y: Floats) -> float:
            sizes = np.abs(self._residuals(z, y[:, self.smooth]))
            least = TUNING.resolution * np.ptp(y[:, self.smooth], axis=0) + 1e-300
            return float(np.log(sizes.mean(1).clip(least)).sum())

        jacobian = np.log(self.y[:, logarithms.axes]).sum(1).mean()
        return loss(self.z, self.y) - loss(logarithms(self.z), logarithms(self.y)) - float(jacobian)

    def _residuals(self, z: Floats, y: Floats) -> Floats:
        design, least = Design(z, self.many), TUNING.resolution * np.ptp(y, axis=0) + 1e-300
        fits = (fit_polynomial(design, column, own, TUNING.max_degree) for column, own in zip(y.T, least))
        return y.T - [fit(z) for fit in fits]
