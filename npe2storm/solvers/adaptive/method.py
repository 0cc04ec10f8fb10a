"""The default method: from a fitted law to an interval model, and to tighter bounds on sub-cells."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from npe2storm.abstraction.layout import Allowed, Layout
from npe2storm.abstraction.profile import Profile
from npe2storm.abstraction.protocol import WIDENED, Abstraction, Estimate, Guarantee
from npe2storm.abstraction.stages import Recursion, Step
from npe2storm.arrays import Floats
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.learned.system_law import Law, Part, fewest_samples
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.pctl.course import Course, Question, as_course
from npe2storm.pctl.task import PairSolver, Solution
from npe2storm.runtime.progress import track
from npe2storm.solvers.adaptive.coverage import Coverage
from npe2storm.solvers.adaptive.doubts import FailedValues
from npe2storm.solvers.adaptive.evidence import Evidence
from npe2storm.solvers.adaptive.matrix.model import ModelBuilder
from npe2storm.solvers.adaptive.profiling import Profiler
from npe2storm.solvers.adaptive.subcells.bellman import Allowance
from npe2storm.solvers.adaptive.subcells.budget import LOOP_SWEEPS, widths_for
from npe2storm.solvers.adaptive.subcells.operator import SubcellOperator
from npe2storm.solvers.adaptive.subcells.step import SubcellStep
from npe2storm.space.states import StateSpace


class AdaptiveAbstraction(Abstraction):
    """`data` are the law's samples as the problem has them: within its ranges, under its actions.

    Ask `tighter` about the problem's properties before asking for the `layout`. The model is suited
    to them, and widened where the law fails the check on their value functions."""

    follows_courses = True

    def __init__(self, space: StateSpace, law: Law, data: Transitions, confidence: float) -> None:
        self.space, self.law, self.names = space, law, data.actions.names
        self.sigmas = float(ndtri(1 - (1 - confidence) * TUNING.subcell_risk_share))
        self.entry_sigmas = float(ndtri(1 - (1 - confidence) * TUNING.entry_risk_share))
        self.coverage = Coverage(space.grid, law, data.actions, among_samples=data.drawn_from is not None)
        self.supported, self.levels = self.coverage.wholly, len(self.coverage.levels)
        self.parts = list(dict.fromkeys(action.part for action in self.coverage.actions))
        summaries = {law.title_of(part): part.law.summary() for part in self.parts}
        self.settings: dict[str, Any] = {"standard_errors": self.sigmas, "fit": summaries}
        fitted = {action.action for action in self.coverage.actions}
        self.notes = [
            f"Action {name!r} has fewer than {fewest_samples(data)} samples, so it counts as untried."
            for index, name in enumerate(self.names)
            if index not in fitted
        ]
        for each, logged in zip(data.actions.disturbances, () if data.w is None else data.w.T):
            if not self.coverage.partly.any() and not each.values:
                self.notes.append(
                    f"No cell has data for all of the range of {each.name}, which the samples have from "
                    f"{logged.min():.6g} to {logged.max():.6g}. Narrow its range, or list its values."
                )
        self.guarantee = Guarantee(
            "approximate",
            confidence,
            f"Each cell's bounds hold for all of its points with about {100 * confidence:g}% confidence, "
            + "whatever the disturbances do within their ranges, " * bool(data.actions.disturbances)
            + "if the state is Markov and measured exactly. That level is measured on known systems, "
            "not proved.",
        )
        self.tighter: PairSolver | None = self._bound
        self.profile = Profile(space.grid, len(self.names))
        if data.actions.disturbances:
            levels = zip(data.actions.disturbances, self.coverage.levels.values)
            self.settings["disturbance_levels"] = {each.name: values.tolist() for each, values in levels}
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
                f"The fit failed its local test around {percent(misfit)} of the samples; {WIDENED}."
            )
        if doubted := np.count_nonzero(self.coverage.cells_in_doubt):
            remarks.append(
                f"In {doubted:,} of the {self.space.n_cells:,} cells the samples nearby say something that "
                f"the fit does not; {WIDENED}."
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

    def steps(self, course: Course) -> Callable[[], Step]:
        return lambda: SubcellStep(self._operator(course), Allowance.EVERYTHING)

    def _bound(self, *questions: Question) -> tuple[Solution, Solution]:
        courses = list(map(as_course, questions))
        if courses[0].automaton and self._has_detours:
            raise InputError(
                "the log enters or leaves a region between two steps, and a formula with several temporal "
                "operators sees only the steps; remove every from [data]"
            )
        operator = self._operator(courses[0])
        worst, best = (
            Recursion(
                SubcellStep(operator, Allowance.EVERYTHING),
                course,
                watch=Profiler(self.profile, operator.parts, course),
            ).solve()
            for course in courses
        )
        self.profile.width += float(np.mean((best.high - worst.low)[: self.space.n_cells]))
        return worst, best

    @property
    def _has_detours(self) -> bool:
        return any(each.detours(self.space, self.space.state_of) for each in self._evidence.values())

    def _operator(self, course: Course) -> SubcellOperator:
        sweeps = course.order(self.space.n_cells).sweeps(LOOP_SWEEPS)
        widths = widths_for(self.space.grid, self.coverage.actions, sweeps)
        if (key := tuple(widths)) not in self._operators:
            self._operators.clear()  # one at a time, since each may be large
            self._operators[key] = SubcellOperator(
                self.space, self.coverage, self._evidence, widths, self.sigmas
            )
        return self._operators[key]

    def estimate(self, pessimistic: Question, optimistic: Question) -> Estimate:
        """Relax the pessimistic course towards the optimistic one, a cause at a time."""
        worst, best = as_course(pessimistic), as_course(optimistic)
        operator, cells = self._operator(worst), self.space.n_cells
        hopeful_beyond = replace(worst, letter=np.r_[worst.letter[:cells], best.letter[cells:]])

        def at_centres(course: Course, helped: bool = False, blank_letter: int | None = None) -> Floats:
            step = SubcellStep(operator, Allowance.NOTHING, helped)
            return Recursion(step, course, blank_letter=blank_letter).solve().low[:cells]

        surely = left = at_centres(worst)
        if not np.array_equal(worst.ends_beyond(cells)[:, :-1], best.ends_beyond(cells)[:, :-1]):
            left = at_centres(hopeful_beyond, blank_letter=worst.letter[-1])
        lost = left if self.supported.all() else at_centres(hopeful_beyond)
        possibly = lost if np.array_equal(hopeful_beyond.letter, best.letter) else at_centres(best)
        swing = at_centres(best, helped=True) - possibly if len(self.coverage.levels) > 1 else None
        lower, upper = (
            Recursion(SubcellStep(operator, Allowance.GRID), course).solve().low[:cells]
            for course in (worst, best)
        )
        grid = upper - lower - (lost - surely) - (0 if swing is None else swing)
        return replace(Estimate.between(surely, left, lost, possibly, grid), disturbances=swing)


def percent(share: float) -> str:
    return np.format_float_positional(100 * min(share, 1), 2, fractional=False, trim="-") + "%"
