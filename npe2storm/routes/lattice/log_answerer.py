"""Which guarantee each property of a log gets: the Markov model's where the log bears it out, and else
`observed`, unless the property asks for a policy."""

from dataclasses import replace

import numpy as np

from npe2storm.abstraction.on_model import ModelSolver
from npe2storm.abstraction.protocol import NO_GUARANTEE, Abstraction
from npe2storm.data.transitions import Transitions
from npe2storm.pctl.course import Course, Pair
from npe2storm.pctl.evaluate import Bounds
from npe2storm.pctl.parser import Property
from npe2storm.pctl.syntax import Expectation, PathProbability, names_no_policy, subformulas
from npe2storm.pctl.task import Solution
from npe2storm.problem import Problem
from npe2storm.problem.definition import asks_as_run
from npe2storm.results.result import Answer
from npe2storm.routes.lattice.answerer import Answerer
from npe2storm.solvers.observed.contradiction import find_change, find_contradiction
from npe2storm.solvers.observed.method import ObservedMethod
from npe2storm.space.states import StateSpace

BORNE_OUT = "the log passes the Markov test, and its own windows agree"
PASSED = "the log passes the Markov test"
AS_RUN = "no policy is named, so this is how it fared as it was run"
NOT_MARKOV = "counted on the log's own windows, since the log does not bear out a Markov model"
SAYS_MORE = "counted on the log's own windows, since the Markov model's bounds are over twice as wide"
NO_POLICY = "a choice of actions needs a Markov state; a plain P=? would tell how it fared as it was run"
NO_WINDOWS = "this needs a Markov state, since windows of the log cannot tell it"
# A factor and a margin. A model that must be widened so far has little to its claim, and the windows hold
# whether or not the state is Markov. The choice goes by width alone, and takes both sides from one source.
FAR_WIDER = 2.0, 0.1
TELLING = 0.8  # a cell with wider bounds is shown as having too few data


class LogAnswerer(Answerer):
    """A contradiction that `prepare` finds for one property takes the guarantee from the whole model."""

    def __init__(
        self,
        problem: Problem,
        space: StateSpace,
        method: Abstraction,
        solver: ModelSolver | None,
        data: Transitions,
    ) -> None:
        super().__init__(problem, space, method, solver)
        self.model, history = method, data.as_logged()
        assert history is not None
        self.observed = ObservedMethod(space, history, problem.estimator.confidence, method.logarithms)
        self.took_offered_actions = bool((data.action >= 0).all()) and all(
            each.lo <= values.min() and values.max() <= each.hi
            for each, values in zip(data.actions.disturbances, () if data.w is None else data.w.T)
        )
        self.passes_rows = history.every > 1
        self.has_no_choice = self.took_offered_actions and not self.several_actions
        self._tested: set[object] = set()
        self.is_disturbed = bool(data.actions.disturbances)
        # A mean or a copy stays near its reading, so most of their cells are no starts, and need no samples.
        visited = np.intersect1d(space.initial, self.observed.trace.state)
        if len(visited) and not all(recall.is_reading for recall in data.recalls):
            self.starts = visited

    @property
    def is_flagged(self) -> bool:
        return self.model.guarantee == NO_GUARANTEE

    def prepare(self, entry: Property) -> None:
        """Only the default method is tested: it alone claims its bounds from data without a theorem."""
        if (
            not self._is_observed(entry)
            and self.model.guarantee.kind == "approximate"
            and self.took_offered_actions
        ):
            self._bound(entry, self._tested_pair)

    def finer_cells_may_decide(self, entry: Property) -> bool | None:
        return None if self.is_flagged or self._is_observed(entry) else super().finer_cells_may_decide(entry)

    def on_model(self, entry: Property) -> Bounds | None:
        return None if self.several_actions and asks_as_run(entry) else super().on_model(entry)

    def answer(self, name: str, entry: Property) -> Answer:
        if self._is_observed(entry):
            return self._observed(name, entry, NOT_MARKOV if self.has_no_choice else AS_RUN)
        answer = super().answer(name, entry)
        if not self._windows_tell(entry):
            return replace(answer, reason=NO_WINDOWS if self.is_flagged else PASSED)
        if not (self.has_no_choice and self._tested):
            return replace(answer, reason=NO_POLICY if self.is_flagged else PASSED)
        if not self.is_disturbed:  # the windows know only the disturbances that there were
            (factor, margin), width = FAR_WIDER, self._usual_width(answer)
            if (
                width > margin
                and width > factor * self._usual_width(own := self._observed(name, entry, SAYS_MORE)) + margin
            ):
                return own
        return replace(answer, reason=BORNE_OUT)

    def _usual_width(self, answer: Answer) -> float:
        """Over the log's rows that do not decide the property at once."""
        state = self.observed.trace.state
        widths = (answer.upper - answer.lower).flat[state[state < self.space.n_cells]]
        return float(widths.sum() / max(np.count_nonzero(widths), 1))

    def _observed(self, name: str, entry: Property, reason: str) -> Answer:
        observer, on_model = Answerer(self.problem, self.space, self.observed), self.on_model(entry)
        observer.starts = self.starts
        answer = observer.answer(name, entry)
        return replace(
            answer,
            imdp_lower=self._sides(on_model)[0] if on_model else None,
            imdp_upper=self._sides(on_model)[1] if on_model else None,
            tighter=False,
            known=answer.upper - answer.lower < TELLING,
            reason=reason,
            notes=(*answer.notes, *self.observed.remarks()),
        )

    def _windows_tell(self, entry: Property) -> bool:
        """They know only chances, and follow an automaton only where every row is a step."""
        kinds = {type(part) for part in subformulas(entry.formula)}
        return Expectation not in kinds and not (PathProbability in kinds and self.passes_rows)

    def _is_observed(self, entry: Property) -> bool:
        if not self._windows_tell(entry):
            return False
        if self.several_actions and asks_as_run(entry):
            return True
        return self.is_flagged and (self.has_no_choice or names_no_policy(entry.formula))

    def _tested_pair(self, *courses: Course) -> Pair:
        assert self.solver
        solutions = self.solver(*courses)
        for course, solution in zip(courses, solutions):
            self._test(course, solution)
        return solutions

    def _test(self, course: Course, solution: Solution) -> None:
        if not course.until and (course.earning or self.passes_rows):
            return
        # With a choice, the log followed just one policy. It can contradict only a bound on all of them.
        bounds_the_log = self.has_no_choice or course.maximise_policy == course.maximise_intervals
        if self.is_flagged or not bounds_the_log or course.key in self._tested:
            return
        self._tested.add(course.key)
        bound = solution.high if course.maximise_intervals else solution.low
        found = find_contradiction(self.observed.trace, course, bound)
        if not found and self.has_no_choice:
            found = find_change(self.observed.trace, course, self.observed.extreme(course))
        if found:
            self.model.guarantee = NO_GUARANTEE
            self.model.notes.insert(0, found.sentence())
