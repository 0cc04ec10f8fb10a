"""A property's answer: the interval model's bounds, the tighter ones, and where the gap comes from."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npe2storm.abstraction.on_model import CellPolicies, Exported, OnCells
from npe2storm.abstraction.protocol import Estimate, Method
from npe2storm.abstraction.shield import Shielded, Shielding
from npe2storm.abstraction.tracking import TooLarge
from npe2storm.api.advice import advise, split_gap
from npe2storm.api.open_sides import with_open_sides
from npe2storm.api.shields import PolicyTables
from npe2storm.api.tracked_model import evaluator_of, nothing_known
from npe2storm.arrays import Floats
from npe2storm.pctl.course import Course, Question, Solver, as_course
from npe2storm.pctl.evaluate import Bounds
from npe2storm.pctl.parser import Property
from npe2storm.pctl.syntax import Operator, asks_for_a_policy, horizon, require_checkable
from npe2storm.pctl.task import ModelEngine, Solution, Task
from npe2storm.problem.schema import PolicyKeys
from npe2storm.results.result import Answer
from npe2storm.space.states import StateSpace

ROUNDING = 1e-12
CUT_SHORT = (
    "The recursion reached its limit of work after {:,} steps. Its bounds hold, but more steps would have "
    "narrowed them; a step bound, or fewer cells or actions, avoids that."
)
CONTRADICTED = (
    "The interval model and the tighter recursion contradict each other in {:,} states, by up to {:.2g}, so "
    "one "
    "of them is wrong there. The bounds shown hold both. That is a fault of npe2storm, or a rare miss."
)
WORTH = (
    "Where nothing is known of a run, each step is taken to bring from {:.6g} to {:.6g} of {}. If it may "
    "bring less or more there, give that reward a wider range."
)

WORTH_REFINING = 0.15  # the cells' share of the gap, below which finer ones would hardly move the bounds

Key = tuple[object, ...]


class Answerer:
    """First `prepare` every property, which shows the method what is asked; then build the interval model,
    and hand it over to `use`. Without one, the tighter bounds stand alone."""

    def __init__(self, space: StateSpace, abstraction: Method, shield: PolicyKeys | None = None) -> None:
        self.space, self.abstraction, self.shield = space, abstraction, shield
        self.engine: OnCells | None = None
        self.policies: CellPolicies | None = None
        self.several_actions = abstraction.supported.shape[1] > 1
        self.needs_model = not abstraction.tighter
        self.starts = space.initial  # the cells whose gap the advice is about
        self._on_model: dict[Key, Solution] = {}
        self._attained: dict[Key, Solution] = {}
        self._tighter: dict[Key, tuple[Solution, Solution]] = {}
        self._estimates: dict[Key, Estimate] = {}
        self._model_leads: dict[Key, float] = {}  # where its policy is taken, by how much at most
        self._shields: dict[Key, Shielded] = {}

    def prepare(self, entry: Property, estimate: bool = True) -> None:
        bounds = self._bound(entry, self._without_model)
        if estimate and bounds.questions and self._has_tighter(bounds.questions[0]):
            self._estimate(bounds)  # now, while the method has its sub-cells at hand

    def finer_cells_may_decide(self, entry: Property) -> bool | None:
        """None unless it is a threshold that the tighter bounds leave open for the initial set."""
        bounds, starts = self._bound(entry, self._without_model), self.space.initial
        if bounds.verdict is None or not bounds.questions or not self._has_tighter(bounds.questions[0]):
            return None
        if "fails" in bounds.verdict[starts] or not len(starts := starts[bounds.verdict[starts] != "holds"]):
            return None
        width, size = bounds.upper - bounds.lower, bounds.range[1] - bounds.range[0]
        gap = split_gap(width, size, self._estimate(bounds), None, starts)
        return gap["grid"] > WORTH_REFINING * sum(gap.values())

    def use(self, exported: Exported, engine: ModelEngine) -> None:
        self.engine = OnCells(engine, exported)
        if self.several_actions:
            self.policies = CellPolicies(exported.plain, exported.plain_states, self.abstraction.supported)

    def on_model(self, entry: Property) -> Bounds | None:
        try:
            return self._bound(entry, self._model_pair) if self.engine else None
        except TooLarge:
            if self.abstraction.follows_courses:
                return None
            raise

    def answer(self, name: str, entry: Property, on_model: Bounds | None) -> Answer:
        notes: list[str] = []
        best = bounds = self._bound(entry, partial(self._best_pair, notes))
        if shielded := self._shielded(entry, best):
            bounds = self._bound(entry, partial(self._under_shield, notes, best, shielded))
        lower, upper = self._sides(bounds)
        causes = self._estimate(bounds)
        given_up = (upper - lower) - np.subtract(*self._sides(best)[::-1]) if shielded else None
        size = bounds.range[1] - bounds.range[0]
        gap = split_gap((upper - lower).ravel(), size, causes, given_up, self.starts)
        imdp_lower, imdp_upper = self._sides(on_model) if on_model else (None, None)
        verdict = bounds.verdict if self.abstraction.guarantee.kind != "none" else None
        steps = horizon(entry.formula)
        for_ever = bounds.complement and steps is None and lower.flat[self.space.initial].max() < 1e-3
        if bounds.courses and (earning := bounds.courses[0].earning):
            notes.append(WORTH.format(*earning.range, earning.reward))
        answer = Answer(
            name, entry.text, self.space, lower, upper,
            self._best_value(entry, bounds, causes).clip(lower, upper), imdp_lower, imdp_upper,
            verdict=None if verdict is None else self._shaped(verdict),
            horizon=steps,
            tighter=bool(np.any(lower != imdp_lower) or np.any(upper != imdp_upper)),
            policy=None,
            gap=gap,
            advice=advise(gap, size, self.abstraction.guarantee.kind, for_ever),
            imdp_verdict=None if verdict is None or not on_model else self._shaped(on_model.verdict),
            notes=tuple(dict.fromkeys(notes)),
            guarantee=self.abstraction.guarantee,
            known=self._shaped(self.abstraction.supported.sum(1) > 0),
            range=bounds.range,
        )  # fmt: skip
        answer = with_open_sides(answer, entry.formula, causes, self.several_actions)
        if bounds.policy is None or not self.several_actions:
            return answer
        tables = PolicyTables(self.space, course := as_course(_attainable(bounds)))
        answer = replace(answer, policy=tables.actions(bounds.policy), progress=tables.progress)
        if not (shielded and self.shield):
            return answer
        is_upper = course.maximise_intervals != bounds.complement
        return replace(answer, shield=tables.shield(shielded, self.shield, bounds, is_upper))

    def _bound(self, entry: Property, solve: Solver) -> Bounds:
        require_checkable(entry.formula, self.space.labels, self.several_actions)
        return evaluator_of(self.space, solve).bounds(entry.formula)

    def _has_tighter(self, question: Question) -> bool:
        return bool(self.abstraction.tighter) and (
            isinstance(question, Task) or self.abstraction.follows_courses
        )

    def _without_model(self, pessimistic: Question, optimistic: Question) -> tuple[Solution, Solution]:
        if self._has_tighter(pessimistic):
            return self._tighter_pair(pessimistic, optimistic)
        self.needs_model = True
        if (
            isinstance(pessimistic, Task)
            and isinstance(optimistic, Task)
            and (study := self.abstraction.study())
        ):
            return study(pessimistic, optimistic)
        return nothing_known(self.space)(pessimistic, optimistic)

    def _estimate(self, bounds: Bounds) -> Estimate | None:
        if not bounds.questions or (bounds.courses and not self.abstraction.follows_courses):
            return None
        if (key := _key(*bounds.questions)) not in self._estimates:
            questions: Any = bounds.questions
            self._estimates[key] = self.abstraction.estimate(*questions)
        return self._estimates[key]

    def _best_value(self, entry: Property, bounds: Bounds, causes: Estimate | None) -> Floats:
        """Disturbances work against a policy or a threshold. A plain query gets their middle."""
        if causes is None or bounds.questions is None:
            return sum(self._sides(bounds), np.zeros(1)) / 2
        value, formula = causes.value, entry.formula
        if causes.disturbances is not None and isinstance(formula, Operator):
            raises = bounds.questions[0].maximise_policy == (formula.policy is None)
            value = value + causes.disturbances * (raises if formula.policy or formula.threshold else 0.5)
        least, greatest = bounds.range
        return self._shaped(least + (greatest - least) * (1 - value if bounds.complement else value))

    def _shielded(self, entry: Property, bounds: Bounds) -> Shielded | None:
        if not (self.shield and self.several_actions and asks_for_a_policy(entry.formula)):
            return None
        question = _attainable(bounds)
        if (key := _key(question)) not in self._shields and (course := as_course(question)).decisions:
            # The slack counts from the better bound. Sub-cells tell more actions apart, if enough is left.
            new_step, slack = (
                self.abstraction.steps(course),
                self.shield.slack - self._model_leads.get(key, 0),
            )
            if self.policies and (new_step is None or slack < self.shield.slack / 3):
                new_step, slack = self.policies.step, self.shield.slack
            assert new_step
            self._shields[key] = Shielding(new_step, course, slack, self.shield.prefer).solve()
        return self._shields.get(key)

    def _under_shield(
        self, notes: list[str], best: Bounds, shielded: Shielded, *questions: Question
    ) -> tuple[Solution, Solution]:
        worst, hoped = (
            shielded.solution if _key(question) == _key(_attainable(best)) else solution
            for question, solution in zip(questions, self._best_pair(notes, *questions))
        )
        return worst, hoped

    def _model_pair(self, pessimistic: Question, optimistic: Question) -> tuple[Solution, Solution]:
        assert self.engine
        for question in (pessimistic, optimistic):
            if _key(question) not in self._on_model:
                self._on_model[_key(question)] = self.engine.solve(question)
        return self._on_model[_key(pessimistic)], self._on_model[_key(optimistic)]

    def _tighter_pair(self, pessimistic: Question, optimistic: Question) -> tuple[Solution, Solution]:
        tighter: Any = self.abstraction.tighter
        if (key := _key(pessimistic, optimistic)) not in self._tighter:
            self._tighter[key] = tighter(pessimistic, optimistic)
        return self._tighter[key]

    def _best_pair(
        self, notes: list[str], pessimistic: Question, optimistic: Question
    ) -> tuple[Solution, Solution]:
        if not self._has_tighter(pessimistic):
            model_worst, model_best = self._model_pair(pessimistic, optimistic)
            return self._with_policy(pessimistic, model_worst), self._with_policy(optimistic, model_best)
        worst, best = self._tighter_pair(pessimistic, optimistic)
        notes += [CUT_SHORT.format(each.iterations) for each in (worst, best) if each.cut_short][:1]
        if not self.engine:
            return worst, best
        try:
            model_worst, model_best = self._model_pair(pessimistic, optimistic)
        except TooLarge as error:
            notes.append(f"It has no checked bounds, since {error}.")
            return worst, best
        excess = np.maximum(worst.low - model_best.high, model_worst.low - best.high)
        if not (apart := excess > ROUNDING).any():
            return self._better(pessimistic, worst, model_worst), self._better(optimistic, best, model_best)
        notes.append(CONTRADICTED.format(apart.sum(), excess.max()))
        lower = np.where(apart, np.minimum(worst.low, model_worst.low), worst.low)
        upper = np.where(apart, np.maximum(best.high, model_best.high), best.high)
        return replace(worst, low=lower, high=lower), replace(best, low=upper, high=upper)

    def _better(self, question: Question, tighter: Solution, on_model: Solution) -> Solution:
        """State by state the better bound; but a bound that a policy attains is taken whole, with it."""
        sign = -1 if question.maximise_intervals else 1

        def merit(solution: Solution) -> Floats:
            return sign * (solution.high if question.maximise_intervals else solution.low)

        def beats_it(solution: Solution) -> bool:
            return bool((merit(solution) - merit(tighter))[self.space.initial].sum() > 0)

        if not self._needs_policy(question):
            values = sign * np.maximum(merit(tighter), merit(on_model))
            return replace(tighter, low=values, high=values)
        if beats_it(on_model) and beats_it(attained := self._with_policy(question, on_model)):
            self._model_leads[_key(question)] = float((merit(attained) - merit(tighter)).max())
            return attained
        return tighter

    def _needs_policy(self, question: Question) -> bool:
        return self.several_actions and question.maximise_policy != question.maximise_intervals

    def _with_policy(self, question: Question, on_model: Solution) -> Solution:
        if not (self.policies and self._needs_policy(question)):
            return on_model
        if _key(question) not in self._attained:
            self._attained[_key(question)] = self.policies.attained(question)
        return self._attained[_key(question)]

    def _shaped(self, per_state: Any) -> np.ndarray:
        return per_state[: self.space.n_cells].reshape(self.space.grid.shape)

    def _sides(self, bounds: Bounds) -> tuple[Floats, Floats]:
        return self._shaped(bounds.lower).clip(*bounds.range), self._shaped(bounds.upper).clip(*bounds.range)


def _attainable(bounds: Bounds) -> Question:
    """The question whose bound a policy attains."""
    assert bounds.questions
    return bounds.questions[not bounds.questions[0].maximise_policy]


def _key(*questions: Question) -> Key:
    parts = (
        part for each in questions for part in (each.key if isinstance(each, Course) else vars(each).values())
    )
    return tuple(part.tobytes() if isinstance(part, np.ndarray) else part for part in parts)
