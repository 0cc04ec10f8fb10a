"""The default method: the adaptive estimator, its interval model and its tighter bounds."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy.special import ndtri

from npe2storm.abstraction.protocol import Estimate, Guarantee
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.estimation.adaptive.fit import fit_law
from npe2storm.estimation.adaptive.law import AdaptiveLaw
from npe2storm.methods.adaptive.matrix.noise_cdf import NoiseTable
from npe2storm.methods.adaptive.matrix.rows import RowJob, RowPlanner, block_rows, blocks
from npe2storm.methods.adaptive.subcells.bellman import Allowance
from npe2storm.methods.adaptive.subcells.budget import widths_for
from npe2storm.methods.adaptive.subcells.recursion import SubcellEngine
from npe2storm.methods.adaptive.trend_boxes import ActionLaw
from npe2storm.pctl.task import PairSolver, Solution, Task
from npe2storm.runtime.executors import in_order
from npe2storm.runtime.progress import track
from npe2storm.space.axis import SLIVER
from npe2storm.space.states import StateSpace

BLOCK_TRANSITIONS = 500_000
SAMPLES_PER_COORDINATE = 10
SUPPORT_POINTS = 60_000


class AdaptiveAbstraction:
    def __init__(self, space: StateSpace, data: Transitions, confidence: float) -> None:
        self.space, self.names = space, data.actions.names
        # Two sides, and a factor of 2 in reserve for what the choice of the fit itself leaves out.
        self.sigmas = float(ndtri(1 - (1 - confidence) / 4))
        # A row's widths add up, which leaves reserve enough.
        self.entry_sigmas = float(ndtri(1 - (1 - confidence) / 2))
        fitted, self.residuals = fit_actions(space, data)
        fewest = _fewest(data)
        if not any(fitted):
            count = len(data) if data.u is not None else np.bincount(data.action, minlength=1).max()
            raise InputError(
                f"too few samples: {count} transitions start within the state ranges"
                f"{' under the commonest action' * int(count < len(data))}, and the estimator needs "
                f"{fewest}; bring more samples or widen the ranges"
            )
        self.notes = [
            f"Action {name!r} has fewer than {fewest} samples, so it counts as untried."
            for name, action in zip(self.names, fitted)
            if not action
        ]
        # An action without a law reads another's, and is supported nowhere.
        self.actions = [action or next(filter(None, fitted)) for action in fitted]
        points = SUPPORT_POINTS // int(np.sqrt(len(fitted)))
        self.supported: Bools = np.column_stack(
            [
                action.supported(space.grid, points) if action else np.zeros(space.n_cells, bool)
                for action in fitted
            ]
        )
        summaries = {name: action.law.summary() for name, action in zip(self.names, fitted) if action}
        if data.actions.pooled:
            summaries = {"all actions": summaries[self.names[0]]}
        self.settings: dict[str, Any] = {"standard_errors": self.sigmas, "fit": summaries}
        self.notes += _fit_notes(summaries)
        self.guarantee = Guarantee(
            "approximate",
            confidence,
            f"Each cell's bounds hold for all of its points with about {100 * confidence:g}% confidence, "
            "if the state is Markov and measured exactly. That level is measured on known systems, "
            "not proved.",
        )
        self.tighter: PairSolver | None = self._bound
        self._engines: dict[tuple[float, ...], SubcellEngine] = {}

    @cached_property
    def _planners(self) -> list[RowPlanner]:
        tables = {law: NoiseTable.of(law.noise) for law in {action.law for action in self.actions}}
        return [
            RowPlanner(self.space, action, tables[action.law], self.entry_sigmas) for action in self.actions
        ]

    def _jobs(self, cells: list[Ints], actions: Iterable[int]) -> list[RowJob]:
        flat = np.ravel_multi_index(tuple(mesh(cells).T), self.space.grid.shape)
        return [self._planners[action].job(cells, self.supported[flat, action]) for action in actions]

    @cached_property
    def _row_length(self) -> float:
        """The mean number of transitions in a supported row, from a few of them."""
        cells, actions = np.nonzero(self.supported)
        picks = np.random.default_rng(0).permutation(len(cells))[:24]
        places = np.transpose(np.unravel_index(cells[picks], self.space.grid.shape))
        lengths = [
            block_rows(self._jobs(list(place[:, None]), [action])).lengths[0]
            for place, action in zip(places, actions[picks])
        ]
        return float(np.mean(lengths or [1]))

    def expected_transitions(self) -> int:
        return round(self.supported.size + self.supported.sum() * (self._row_length - 1))

    def rows(self, executor: Executor) -> Iterable[Rows]:
        per_row = max(self._row_length, prod(self._planners[0].counts))
        runs = list(
            blocks(self.space.grid.shape, max(1, int(BLOCK_TRANSITIONS / per_row / min(len(self.names), 8))))
        )
        jobs = (self._jobs(cells, range(len(self.names))) for cells in runs)
        return track(in_order(executor, block_rows, jobs), "Building the interval model", len(runs))

    def _engine(self, task: Task) -> SubcellEngine:
        widths = widths_for(self.space.grid, self.actions, task.last)
        if (key := tuple(widths)) not in self._engines:
            self._engines.clear()  # one at a time, since each may be large
            self._engines[key] = SubcellEngine(self.space, self.actions, self.supported, widths, self.sigmas)
        return self._engines[key]

    def _bound(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        engine = self._engine(pessimistic)
        return engine.solve(pessimistic), engine.solve(optimistic)

    def estimate(self, pessimistic: Task, optimistic: Task) -> Estimate:
        """Relax the pessimistic task towards the optimistic one, a cause at a time."""
        engine, cells = self._engine(pessimistic), self.space.n_cells
        surely = left = engine.at_centres(pessimistic)
        beyond = replace(
            pessimistic,
            stay=np.r_[pessimistic.stay[:cells], optimistic.stay[cells:]],
            goal=np.r_[pessimistic.goal[:cells], optimistic.goal[cells:]],
        )
        undecided = beyond.stay if beyond.first else beyond.stay & ~pessimistic.goal
        if (undecided | (beyond.goal != pessimistic.goal))[cells:-1].any():
            left = engine.at_centres(beyond, without_data=float(pessimistic.goal[-1]))
        lost = left if self.supported.all() else engine.at_centres(beyond)
        same = np.array_equal(beyond.stay, optimistic.stay) and np.array_equal(beyond.goal, optimistic.goal)
        possibly = lost if same else engine.at_centres(optimistic)
        lower, upper = (engine.solve(task, Allowance.GRID).low[:cells] for task in (pessimistic, optimistic))
        # Runs that the data cannot follow are taken to end like those that they can; a cut cell counts half.
        decided = surely + (possibly - lost) / 2
        share = (decided + 5e-4) / (1 - (lost - surely) + 1e-3)
        return Estimate(
            decided + share * (lost - surely), left - surely, lost - left, upper - lower - (lost - surely)
        )


def fit_actions(space: StateSpace, data: Transitions) -> tuple[list[ActionLaw | None], Floats]:
    """Each action's law, None if it has too few samples; and each sample's residual, NaN if it has no law."""
    grid, residuals = space.grid, np.full(data.y.shape, np.nan, np.float32)

    def fit(z: Floats, samples: Bools | slice) -> AdaptiveLaw | None:
        if len(z) < _fewest(data):
            return None
        y = data.y[samples]
        law = fit_law(
            z, y, np.array([grid.lo, grid.hi]), [axis.edge for axis in grid.axes], data.drawn_from is not None
        )
        residuals[samples] = law.residuals
        return replace(law, limits=_sided_limits(space, law.limits, y))

    if data.u is not None:
        law = fit(np.column_stack([data.x, data.u]), slice(None))
        return [ActionLaw(law, inputs) if law else None for inputs in data.actions.inputs], residuals
    fitted = []
    for action in track(range(len(data.actions)), "Estimating", len(data.actions)):
        samples = data.action == action if len(data.actions) > 1 else slice(None)
        law = fit(data.x[samples], samples)
        fitted.append(ActionLaw(law, np.empty(0)) if law else None)
    return fitted, residuals


def _fewest(data: Transitions) -> int:
    return SAMPLES_PER_COORDINATE * (1 + data.x.shape[1] + (0 if data.u is None else data.u.shape[1]))


def _sided_limits(space: StateSpace, limits: Floats, y: Floats) -> Floats:
    """A limit on a grid line belongs to the cell above it, unless the regions, being closed, say that
    the point mass there is labelled like the cell below."""
    limits = limits.copy()
    for side, index in zip(*np.nonzero(np.isfinite(limits))):
        axis, on_limit = space.grid.axes[index], y[y[:, index] == limits[side, index]][:1000]
        below = limits[side, index] - SLIVER / 2 * (axis.hi - axis.lo)
        mislabelled = []
        for place in (limits[side, index], below):
            states = space.state_of(np.where(np.arange(y.shape[1]) == index, place, on_limit))
            mislabelled.append(
                sum(
                    np.sum(region.contains(on_limit) != space.labels[name][states])
                    for name, region in space.regions.items()
                )
            )
        if mislabelled[1] < mislabelled[0] and below > axis.lo:
            limits[side, index] = below
    return limits


def _fit_notes(summaries: dict[str, dict[str, Any]]) -> list[str]:
    smallest = max(summary["smallest_visible_share"] for summary in summaries.values())
    notes = [
        f"A place that behaves differently but holds under {100 * smallest:.2g}% of the samples "
        "could go unseen."
    ]
    if misfit := max(summary["misfit_share"] for summary in summaries.values()):
        notes.append(
            f"The fit failed its local test around {100 * misfit:.2g}% of the samples; "
            "the bounds are widened there."
        )
    return notes
