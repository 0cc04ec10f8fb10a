"""The default method: from a fitted law to an interval model, and to tighter bounds on sub-cells."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy.special import ndtri

from npe2storm.abstraction.protocol import Abstraction, Estimate, Guarantee
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Ints, mesh
from npe2storm.data.transitions import Transitions
from npe2storm.estimation.adaptive.system_law import Law, Part, fewest_samples
from npe2storm.estimation.adaptive.tuning import TUNING
from npe2storm.methods.adaptive.coverage import Coverage
from npe2storm.methods.adaptive.evidence import Evidence
from npe2storm.methods.adaptive.matrix.noise_cdf import NoiseTable
from npe2storm.methods.adaptive.matrix.rows import BlockJob, RowPlanner, block_rows, blocks
from npe2storm.methods.adaptive.subcells.bellman import Allowance
from npe2storm.methods.adaptive.subcells.budget import widths_for
from npe2storm.methods.adaptive.subcells.operator import SubcellOperator
from npe2storm.methods.adaptive.subcells.recursion import bound_on_sub_cells, estimate_at_centres
from npe2storm.methods.adaptive.trend_boxes import ActionLaw
from npe2storm.pctl.task import PairSolver, Solution, Task
from npe2storm.runtime.executors import in_order
from npe2storm.runtime.progress import track
from npe2storm.space.states import StateSpace

BLOCK_TRANSITIONS = 500_000
SAMPLED_ROWS = 24  # from which the model's size is foreseen


class AdaptiveAbstraction(Abstraction):
    """`data` are the law's samples as the problem has them: within its ranges, under its actions.

    Ask `tighter` about the problem's properties before asking for `rows`. Where the law fails the check on
    their value functions, the rows are widened too."""

    def __init__(self, space: StateSpace, law: Law, data: Transitions, confidence: float) -> None:
        self.space, self.law, self.names = space, law, data.actions.names
        self.sigmas = float(ndtri(1 - (1 - confidence) * TUNING.subcell_risk_share))
        self.entry_sigmas = float(ndtri(1 - (1 - confidence) * TUNING.entry_risk_share))
        self.coverage = Coverage(space.grid, law, data.actions, among_samples=data.drawn_from is not None)
        self.supported = self.coverage.wholly
        self.parts = list(dict.fromkeys(action.part for action in self.coverage.actions))
        summaries = {law.title_of(part): part.law.summary() for part in self.parts}
        self.settings: dict[str, Any] = {"standard_errors": self.sigmas, "fit": summaries}
        fitted = {action.action for action in self.coverage.actions}
        self.notes = [
            f"Action {name!r} has fewer than {fewest_samples(data)} samples, so it counts as untried."
            for index, name in enumerate(self.names)
            if index not in fitted
        ]
        self.guarantee = Guarantee(
            "approximate",
            confidence,
            f"Each cell's bounds hold for all of its points with about {100 * confidence:g}% confidence, "
            "if the state is Markov and measured exactly. That level is measured on known systems, "
            "not proved.",
        )
        self.tighter: PairSolver | None = self._bound
        self._operators: dict[tuple[float, ...], SubcellOperator] = {}

    def remarks(self) -> list[str]:
        """What the tests of the fit found, and what they could not have."""
        fewest = min(len(evidence.rows) for evidence in self._evidence.values())
        remarks = [
            f"A place that holds under {percent(TUNING.fewest_visible / fewest)} of the samples could go "
            f"unseen "
            "however it behaves; a larger one, if it differs only a little or only now and then."
        ]
        if misfit := max(summary["misfit_share"] for summary in self.settings["fit"].values()):
            remarks.append(
                f"The fit failed its local test around {percent(misfit)} of the samples; the bounds are "
                f"widened there."
            )
        if doubted := np.count_nonzero(self.coverage.doubted.any(1)):
            remarks.append(
                f"In {doubted:,} of the {self.space.n_cells:,} cells the samples nearby say something that "
                f"the fit "
                "does not; the bounds are widened there."
            )
        return remarks

    @cached_property
    def _evidence(self) -> dict[Part, Evidence]:
        total = sum(len(part.samples) for part in self.parts)
        return {
            part: Evidence(part, self.law.data, len(part.samples) / total, self.sigmas)
            for part in track(self.parts, "Checking the fit")
        }

    def _check_labels(self) -> None:
        """The model is for any property, so it is checked on every label, and on the rows passed over."""
        space = self.space
        regions = [states for name, states in space.labels.items() if name not in ("start", "unknown")]
        for part, evidence in self._evidence.items():
            outcomes = evidence.outcomes(space.state_of)
            for states in (*regions, *(~states for states in regions)):
                shortfalls = evidence.check.shortfalls(states.astype(np.float32), outcomes, 2 * len(regions))
                self.coverage.doubt(part, [each.mass for each in shortfalls])
            if detours := evidence.detours(space, space.state_of):
                self.coverage.doubt(
                    part, [evidence.local_mean(np.where(detours[0].max(1) >= 0, 1.0, 0.0), careful=True)]
                )

    @cached_property
    def _planners(self) -> dict[ActionLaw, RowPlanner]:
        tables = {part: NoiseTable.of(part.law.noise) for part in self.parts}
        return {
            action: RowPlanner(self.space, action, tables[action.part], self.entry_sigmas)
            for action in self.coverage.actions
        }

    def _job(self, cells: list[Ints], actions: Iterable[ActionLaw]) -> BlockJob:
        flat = np.ravel_multi_index(tuple(mesh(cells).T), self.space.grid.shape)
        coverage = self.coverage
        jobs = [self._planners[action].job(cells, coverage.known[action][0][flat]) for action in actions]
        return BlockJob(jobs, coverage.doubted[flat], self.space.n_states)

    @cached_property
    def _row_length(self) -> float:
        """The mean number of transitions in a supported row, from a few of them."""
        actions = self.coverage.actions
        cells, which = np.nonzero(np.column_stack([self.coverage.known[action][0] for action in actions]))
        picks = np.random.default_rng(0).permutation(len(cells))[:SAMPLED_ROWS]
        places = np.transpose(np.unravel_index(cells[picks], self.space.grid.shape))
        lengths = [
            block_rows(self._job(list(place[:, None]), [actions[index]])).lengths[actions[index].action]
            for place, index in zip(places, which[picks])
        ]
        return float(np.mean(lengths or [1]))

    def expected_transitions(self) -> int:
        return round(self.supported.size + self.supported.sum() * (self._row_length - 1))

    def rows(self, executor: Executor) -> Iterable[Rows]:
        self._check_labels()
        per_row = max(self._row_length, *(prod(planner.counts) for planner in self._planners.values()))
        cells_at_once = max(1, int(BLOCK_TRANSITIONS / per_row / min(len(self.names), 8)))
        runs = list(blocks(self.space.grid.shape, cells_at_once))
        jobs = (self._job(cells, self.coverage.actions) for cells in runs)
        return track(in_order(executor, block_rows, jobs), "Building the interval model", len(runs))

    def _operator(self, task: Task) -> SubcellOperator:
        widths = widths_for(self.space.grid, self.coverage.actions, task.last)
        if (key := tuple(widths)) not in self._operators:
            self._operators.clear()  # one at a time, since each may be large
            self._operators[key] = SubcellOperator(
                self.space, self.coverage, self._evidence, widths, self.sigmas
            )
        return self._operators[key]

    def _bound(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        operator = self._operator(pessimistic)
        worst, best = (
            bound_on_sub_cells(operator, task, Allowance.EVERYTHING) for task in (pessimistic, optimistic)
        )
        return worst, best

    def estimate(self, pessimistic: Task, optimistic: Task) -> Estimate:
        """Relax the pessimistic task towards the optimistic one, a cause at a time."""
        operator, cells = self._operator(pessimistic), self.space.n_cells
        hopeful_beyond = replace(
            pessimistic,
            stay=np.r_[pessimistic.stay[:cells], optimistic.stay[cells:]],
            goal=np.r_[pessimistic.goal[:cells], optimistic.goal[cells:]],
        )
        undecided = hopeful_beyond.stay & ~(pessimistic.goal & (pessimistic.first == 0))
        leaving_matters = (undecided | (hopeful_beyond.goal != pessimistic.goal))[cells:-1].any()
        cells_are_cut = (hopeful_beyond.stay != optimistic.stay).any() or (
            hopeful_beyond.goal != optimistic.goal
        ).any()

        surely = left = estimate_at_centres(operator, pessimistic)
        if leaving_matters:
            left = estimate_at_centres(operator, hopeful_beyond, without_data=float(pessimistic.goal[-1]))
        lost = left if self.supported.all() else estimate_at_centres(operator, hopeful_beyond)
        possibly = estimate_at_centres(operator, optimistic) if cells_are_cut else lost
        lower, upper = (
            bound_on_sub_cells(operator, task, Allowance.GRID).low[:cells]
            for task in (pessimistic, optimistic)
        )
        return Estimate.between(surely, left, lost, possibly, grid=upper - lower - (lost - surely))


def percent(share: float) -> str:
    return np.format_float_positional(100 * min(share, 1), 2, fractional=False, trim="-") + "%"
