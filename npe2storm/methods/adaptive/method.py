"""The default method: from a fitted law to an interval model, and to tighter bounds on sub-cells."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from npe2storm.abstraction.layout import Allowed, Layout
from npe2storm.abstraction.profile import Profile
from npe2storm.abstraction.protocol import Abstraction, Estimate, Guarantee
from npe2storm.data.transitions import Transitions
from npe2storm.estimation.adaptive.system_law import Law, Part, fewest_samples
from npe2storm.estimation.adaptive.tuning import TUNING
from npe2storm.methods.adaptive.coverage import Coverage
from npe2storm.methods.adaptive.doubts import FailedValues
from npe2storm.methods.adaptive.evidence import Evidence
from npe2storm.methods.adaptive.matrix.model import ModelBuilder
from npe2storm.methods.adaptive.profiling import Profiler
from npe2storm.methods.adaptive.subcells.bellman import Allowance
from npe2storm.methods.adaptive.subcells.budget import widths_for
from npe2storm.methods.adaptive.subcells.operator import SubcellOperator
from npe2storm.methods.adaptive.subcells.recursion import bound_on_sub_cells, estimate_at_centres
from npe2storm.pctl.task import PairSolver, Solution, Task
from npe2storm.runtime.progress import track
from npe2storm.space.states import StateSpace


class AdaptiveAbstraction(Abstraction):
    """`data` are the law's samples as the problem has them: within its ranges, under its actions.

    Ask `tighter` about the problem's properties before asking for the `layout`. The model is suited
    to them, and widened where the law fails the check on their value functions."""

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
        self.profile = Profile(space.grid, len(self.names))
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
        if doubted := np.count_nonzero(self.coverage.cells_in_doubt):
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
                values = states.astype(np.float32)
                shortfalls = evidence.check.shortfalls(values, outcomes, 2 * len(regions))
                self.coverage.doubts.add_values(part, FailedValues(space.grid, values, shortfalls))
            if detours := evidence.detours(space, space.state_of):
                self.coverage.doubts.add_masses(
                    part, [evidence.local_mean(np.where(detours[0].max(1) >= 0, 1.0, 0.0), careful=True)]
                )

    def layout(self, allowed: Allowed) -> Layout:
        self._operators.clear()  # to make room
        self._check_labels()
        return ModelBuilder(self.space, self.coverage, self.profile, self.entry_sigmas).layout(allowed)

    def _bound(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        operator = self._operator(pessimistic)
        worst, best = (
            bound_on_sub_cells(operator, task, Allowance.EVERYTHING, Profiler(self.profile, operator, task))
            for task in (pessimistic, optimistic)
        )
        self.profile.width += float(np.mean((best.high - worst.low)[: self.space.n_cells]))
        return worst, best

    def _operator(self, task: Task) -> SubcellOperator:
        widths = widths_for(self.space.grid, self.coverage.actions, task.last)
        if (key := tuple(widths)) not in self._operators:
            self._operators.clear()  # one at a time, since each may be large
            self._operators[key] = SubcellOperator(
                self.space, self.coverage, self._evidence, widths, self.sigmas
            )
        return self._operators[key]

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
