"""Which guarantee each property of a log gets: the Markov model's where the log bears it out, and else
`observed`, unless the property asks for a policy."""

from dataclasses import replace

import numpy as np

from npe2storm.abstraction.protocol import NO_GUARANTEE, Abstraction
from npe2storm.api.answering import Answerer
from npe2storm.data.history import History
from npe2storm.data.transitions import Transitions
from npe2storm.pctl.course import Course, Question
from npe2storm.pctl.evaluate import Bounds
from npe2storm.pctl.parser import Property
from npe2storm.pctl.syntax import Expectation, PathProbability, is_query, subformulas
from npe2storm.pctl.task import Solution
from npe2storm.problem import Problem
from npe2storm.problem.definition import names_no_policy
from npe2storm.results.result import Answer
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
# whether or not the state is Markov.
FAR_WIDER = 2.0, 0.1
TELLING = 0.8  # a cell with wider bounds is shown as having too few data


def answerer_for(problem: Problem, space: StateSpace, data: Transitions, method: Abstraction) -> Answerer:
    if (history := data.as_logged()) is None:
        return Answerer(space, method, problem.shield)
    return LogAnswerer(space, method, problem, data, history)


def for_the_model(problem: Problem, several_actions: bool) -> dict[str, Property]:
    """The properties that have a meaning on the interval model."""
    properties = problem.properties.items()
    return {name: entry for name, entry in properties if not (several_actions and _asks_as_run(entry))}


class LogAnswerer(Answerer):
    """A contradiction that `prepare` finds for one property takes the guarantee from the whole model."""

    def __init__(
        self, space: StateSpace, method: Abstraction, problem: Problem, data: Transitions, history: History
    ) -> None:
        super().__init__(space, method, problem.shield)
        self.model, self.observed = method, ObservedMethod(space, history, problem.estimator.confidence)
        self.took_offered_actions = bool((data.action >= 0).all()) and all(
            each.lo <= values.min() and values.max() <= each.hi
            for each, values in zip(data.actions.disturbances, () if data.w is None else data.w.T)
        )
        self.is_disturbed, self.passes_rows = data.w is not None, history.every > 1
        self.has_no_choice = self.took_offered_actions and not self.several_actions
        self._tested: set[int] = set()
        # A mean or a copy stays near its reading, so most of their cells are no starts, and need no samples.
        visited = np.intersect1d(space.initial, self.observed.trace.state)
        if len(visited) and not all(recall.is_reading for recall in data.recalls):
            self.starts = visited

    @property
    def is_flagged(self) -> bool:
        return self.model.guarantee == NO_GUARANTEE

    def prepare(self, entry: Property, estimate: bool = True) -> None:
        if not self._is_observed(entry):
            super().prepare(entry, estimate)

    def finer_cells_may_decide(self, entry: Property) -> bool | None:
        return None if self.is_flagged or self._is_observed(entry) else super().finer_cells_may_decide(entry)

    def on_model(self, entry: Property) -> Bounds | None:
        return None if self.several_actions and _asks_as_run(entry) else super().on_model(entry)

    def answer(self, name: str, entry: Property, on_model: Bounds | None) -> Answer:
        if self._is_observed(entry):
            return self._observed(name, entry, on_model, NOT_MARKOV if self.has_no_choice else AS_RUN)
        answer = super().answer(name, entry, on_model)
        if not self._windows_tell(entry):
            return replace(answer, reason=NO_WINDOWS if self.is_flagged else PASSED)
        if not (self.has_no_choice and self._tested):
            return replace(answer, reason=NO_POLICY if self.is_flagged else PASSED)
        if self.is_disturbed:  # the windows know only the disturbances that there were
            return replace(answer, reason=BORNE_OUT)
        rival = self._observed(name, entry, on_model, SAYS_MORE)
        factor, margin = FAR_WIDER
        is_vague = self._usual_width(answer) > factor * self._usual_width(rival) + margin
        return rival if is_vague else replace(answer, reason=BORNE_OUT)

    def _usual_width(self, answer: Answer) -> float:
        """Over the log's rows that do not decide the property at once."""
        state = self.observed.trace.state
        widths = (answer.upper - answer.lower).flat[state[state < self.space.n_cells]]
        return float(widths.sum() / max(np.count_nonzero(widths), 1))

    def _observed(self, name: str, entry: Property, on_model: Bounds | None, reason: str) -> Answer:
        observer = Answerer(self.space, self.observed)
        observer.starts = self.starts
        answer = observer.answer(name, entry, None)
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
        if self.several_actions and _asks_as_run(entry):
            return True
        return self.is_flagged and (self.has_no_choice or names_no_policy(entry.formula))

    def _tighter_pair(self, pessimistic: Question, optimistic: Question) -> tuple[Solution, Solution]:
        """Only the default method is tested: it alone claims its bounds from data without a theorem."""
        worst, best = super()._tighter_pair(pessimistic, optimistic)
        if self.model.guarantee.kind == "approximate" and self.took_offered_actions and not self.engine:
            self._test(pessimistic, worst)
            self._test(optimistic, best)
        return worst, best

    def _test(self, task: Question, solution: Solution) -> None:
        if isinstance(task, Course) and (task.earning or self.passes_rows):
            return
        # With a choice, the log followed just one policy. It can contradict only a bound on all of them.
        bounds_the_log = self.has_no_choice or task.maximise_policy == task.maximise_intervals
        if self.is_flagged or not bounds_the_log or id(solution) in self._tested:
            return
        self._tested.add(id(solution))
        bound = solution.high if task.maximise_intervals else solution.low
        found = find_contradiction(self.observed.trace, task, bound)
        if not found and self.has_no_choice:
            found = find_change(self.observed.trace, task, self.observed.extreme(task))
        if found:
            self.model.guarantee = NO_GUARANTEE
            self.model.notes.insert(0, found.sentence())


def _asks_as_run(entry: Property) -> bool:
    return is_query(entry.formula) and names_no_policy(entry.formula)
