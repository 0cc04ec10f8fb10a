"""One step on sub-cells, for all actions and modes: from a value at each place to a value per action.

The places are the sub-cells in row-major order, then the states beyond the cells, `unknown` last.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from npe2storm.abstraction.parts import Parts
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.recursion import Objective
from npe2storm.laws.learned.system_law import Part
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.value_check import Shortfall
from npe2storm.runtime.progress import track
from npe2storm.solvers.adaptive.coverage import Coverage
from npe2storm.solvers.adaptive.doubts import FailedValues
from npe2storm.solvers.adaptive.evidence import Evidence, greatest
from npe2storm.solvers.adaptive.subcells.bellman import Allowance, BellmanOperator
from npe2storm.solvers.adaptive.subcells.lattice import SubAxis, between_neighbours, neighbours
from npe2storm.solvers.adaptive.trend_boxes import ActionLaw
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace


@dataclass(frozen=True, eq=False)
class _Fit:
    """What serves the actions that share one fit."""

    actions: list[ActionLaw]
    expect: BellmanOperator
    evidence: Evidence
    outcomes: Ints
    detours: tuple[Ints, Ints] | None


@dataclass(eq=False)
class Findings:
    """What the check on the value function last found in one recursion, for each fit, and for which
    values."""

    last: dict[Part, tuple[Floats, float, list[Shortfall]]] = field(default_factory=dict)


class SubcellOperator:
    def __init__(
        self,
        space: StateSpace,
        coverage: Coverage,
        evidence: Mapping[Part, Evidence],
        widths: Floats,
        sigmas: float,
    ) -> None:
        self.space, self.coverage = space, coverage
        laws = [part.law for part in evidence]
        limits = np.concatenate([law.limits for law in laws]).T
        switches = np.concatenate([limits.T[:0], *(law.guard.lo for law in laws if law.guard)]).T
        self.axes = [SubAxis.of(*each) for each in zip(space.grid.axes, widths, limits, switches)]
        self.continuous = [axis.is_continuous for axis in self.axes]
        self.parts = parts = Parts(space, Grid(tuple(axis.fine for axis in self.axes)))

        slots = [np.r_[0, owner + 1, cells + 1] for owner, cells in zip(parts.owners, space.grid.shape)]
        beyond = space.state_of_slot[np.ix_(*slots)] - space.n_cells
        inner = np.pad(np.arange(parts.count, dtype=np.int32).reshape(parts.shape), 1, "edge")
        self.place_of_slot = np.where(beyond >= 0, parts.count + beyond, inner)

        sharing = defaultdict(list)
        for action in coverage.actions:
            sharing[action.part].append(action)
        known = np.zeros((len(coverage.levels), coverage.n_actions, *parts.shape), bool)
        self.fits = [
            self._fit(actions, evidence[part], known, sigmas)
            for part, actions in track(sharing.items(), "Placing sub-cells", len(sharing))
        ]
        self.without_data = None if known.all() else ~known.all(0)
        self.roughness = np.max([fit.expect.roughness for fit in self.fits], axis=0)
        self.n_points = sum(len(fit.expect.images) for fit in self.fits)

    def _fit(self, actions: list[ActionLaw], evidence: Evidence, known: Bools, sigmas: float) -> _Fit:
        """Marks in `known` the sub-cells that the fit speaks for."""
        own = np.array([self._sub_cells_known(action) for action in actions])
        known[[action.level.index for action in actions], [action.action for action in actions]] |= own
        expect = BellmanOperator(self.axes, actions, self._points_of(own), sigmas)
        outcomes, detours = evidence.outcomes(self.place_of), evidence.detours(self.space, self.place_of)
        return _Fit(actions, expect, evidence, outcomes, detours)

    def _sub_cells_known(self, action: ActionLaw) -> Bools:
        """A cell at the edge of the data is known in part."""
        wholly, partly = (
            self.parts.spread(cells.reshape(self.space.grid.shape)) for cells in self.coverage.known[action]
        )
        asked = self._points_of(partly & ~wholly)
        if not asked.any():
            return wholly
        points = np.column_stack([axis.points[index] for axis, index in zip(self.axes, np.nonzero(asked))])
        asked[asked] = action.knows(points)
        for index in np.flatnonzero(self.continuous).tolist():
            asked = np.logical_and(*neighbours(asked, index - len(self.axes)))
        return wholly | (partly & asked)

    def _points_of(self, sub_cells: Bools) -> Bools:
        for index in np.flatnonzero(self.continuous) + sub_cells.ndim - len(self.axes):
            after, before = (np.insert(sub_cells, end, False, index) for end in (0, sub_cells.shape[index]))
            sub_cells = after | before
        return sub_cells.copy()

    def place_of(self, points: Floats) -> Ints:
        return self.place_of_slot[tuple(axis.fine.slot(x) for axis, x in zip(self.axes, points.T))]

    def at_points(
        self,
        values: Floats,
        step: int,
        objective: Objective,
        allowance: Allowance,
        findings: Findings,
        last: bool,
    ) -> Floats:
        """(levels, actions, *points) a lower bound on the expected value; under no allowance, its
        estimate."""
        slots, careful = values[self.place_of_slot], allowance is Allowance.EVERYTHING
        spans = [axis.around_points for axis in self.axes]
        shape = len(self.coverage.levels), self.coverage.n_actions, *(len(axis.points) for axis in self.axes)
        by_action = np.zeros(shape, np.float32)
        for fit in self.fits:
            bounds, means = fit.expect(slots, values[-1], allowance, last)
            shortfalls = self._checked(fit, values, findings) if careful else []
            detour = self._detour_loss(fit, values, step, objective)
            loss = [] if detour is None else [fit.evidence.local_mean(detour, careful)]
            for action, bound, mean, wanted in zip(fit.actions, bounds, means, fit.expect.wanted):
                if shortfalls:
                    short = greatest([each.value for each in shortfalls], spans, action.spans)
                    np.minimum(bound, mean - short, out=bound)
                if loss:
                    bound -= greatest(loss, spans, action.spans) * wanted
                by_action[action.level.index, action.action] += bound.clip(0, 1)
        return by_action

    def _checked(self, fit: _Fit, values: Floats, findings: Findings) -> list[Shortfall]:
        part, reached = fit.evidence.part, values[fit.outcomes[:, 0]]
        if part in findings.last:
            before, scatter, shortfalls = findings.last[part]
            if np.std(reached - before) <= TUNING.check_again * scatter:
                return shortfalls
        shortfalls = fit.evidence.check.shortfalls(values, fit.outcomes)
        scatter = float(np.std(reached - values[fit.outcomes[:, 1]]) / np.sqrt(2))
        findings.last[part] = reached, scatter, shortfalls
        self.coverage.doubts.add_values(part, FailedValues(self.parts.grid, values, shortfalls))
        return shortfalls

    def _detour_loss(self, fit: _Fit, values: Floats, step: int, objective: Objective) -> Floats | None:
        """Per sample, how much less its step is worth for what happened at the rows that it passed over."""
        if fit.detours is None:
            return None
        passed, end = fit.detours
        worth = values[end]
        for places in passed.T[::-1]:
            worth = np.where(places >= 0, objective.at(places).settle(worth, step), worth)
        return values[end] - worth

    def across(self, at_points: Floats, roughness: Floats) -> Floats:
        """From points to sub-cells, on the last axes."""
        return between_neighbours(at_points, roughness, self.continuous)

    def central(self, at_points: Floats) -> Floats:
        """From points to the cells' centres, on the last axes."""
        for index, axis in enumerate(self.axes, -len(self.axes)):
            centres = axis.coarse.snapped(axis.coarse.centres)
            place = np.interp(centres, axis.points, np.arange(len(axis.points)))
            left, right = (at_points.take(place.astype(int) + side, index, mode="clip") for side in (0, 1))
            at_points = left + (place % 1).reshape(-1, *[1] * (-index - 1)) * (right - left)
        return at_points
