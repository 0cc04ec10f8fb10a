"""Answers from runs that begin in the initial set: on their own, or beside a lattice's."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.protocol import NO_GUARANTEE, Guarantee
from npe2storm.api.advice import FOR_EVER, MENDS, NEGLIGIBLE
from npe2storm.api.answering import WORTH
from npe2storm.data.budget import Budget
from npe2storm.data.transitions import Transitions
from npe2storm.engines.crosscheck import CrossCheck
from npe2storm.errors import Unsupported
from npe2storm.laws.markov_test import diagnose
from npe2storm.laws.scalable.law import ScalableLaw
from npe2storm.pctl.evaluate import reward_of
from npe2storm.pctl.syntax import Expectation, Operator, horizon
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.results.claim import Basis, Claim, PlainRuns, Side, join
from npe2storm.results.learned import Learned
from npe2storm.results.load_policy import load_policy
from npe2storm.results.progress import Progress, readable
from npe2storm.results.result import Answer, Result
from npe2storm.solvers.forward.method import Finding, ForwardMethod
from npe2storm.solvers.forward.objective import Objective, PathFormula, Scene, objective_of
from npe2storm.solvers.forward.runs import Chooser
from npe2storm.space.initial import initial_box, initial_space
from npe2storm.space.rewards import StepReward
from npe2storm.space.states import StateSpace

FROM_RUNS = (
    "The bounds come from {:,} plain runs of the simulator, and hold at the start with at least this "
    "confidence. That is a theorem, and assumes only that the runs are independent."
)
FROM_LAW = (
    "The bounds come from runs of a fitted law, and hold for every point of the initial set with about this "
    "confidence. That is measured on known systems, not proved."
)
SEARCHED = " What another policy could do was bounded by a search."
START_MENDS = MENDS | {
    "no_data": "Samples from the states and actions that have none would help most: runs reach them.",
    "starts": "A smaller initial set would help most: the answer varies within it.",
    "policy": "Most of the gap is what another policy might gain. More samples would narrow it a little.",
}


class _Questions:
    """Some of a problem's properties, as the method takes them."""

    def __init__(self, problem: Problem, names: Iterable[str], data: Transitions | None) -> None:
        self.problem, self.rewards = problem, problem.rewards(data)
        self.scene = Scene(problem.domain, problem.regions, initial_box(problem.domain, problem.initial))
        self.objectives: dict[str, Objective] = {}
        for name in names:
            with located(problem.source, f"properties.{name}"):
                self.objectives[name] = self.objective(name, self.rewards)

    def formula(self, name: str) -> Operator:
        formula = self.problem.properties[name].formula
        assert isinstance(formula, Operator)
        return formula

    def objective(self, name: str, rewards: Mapping[str, StepReward]) -> Objective:
        formula = self.formula(name)
        reward = rewards[reward_of(formula, rewards)] if isinstance(formula, Expectation) else None
        return objective_of(formula, self.scene, reward)

    def method(self, given: Mapping[str, Chooser] | None = None) -> ForwardMethod:
        problem = self.problem
        return ForwardMethod(self.scene, self.objectives, problem.estimator.confidence, problem.seed, given)

    def bounds(self, name: str, found: Finding, rewards: Mapping[str, StepReward]) -> Claim:
        """`rewards` have ranges that hold what all the samples showed, which may be more than was known."""
        objective, confidence = self.objectives[name], self.problem.estimator.confidence
        widening = np.subtract(self.objective(name, rewards).values(0, 1), objective.values(0, 1))

        def values(lower: float, upper: float, leaving: float) -> tuple[float, float]:
            least, greatest = objective.values(lower, upper) + leaving * widening
            return float(least), float(greatest)

        own = found.plain
        plain = PlainRuns(own.runs, *values(own.lower, own.upper, own.leaving)) if own else None
        guarantee = Guarantee("approximate", confidence, FROM_LAW + SEARCHED * found.searched)
        if plain and found.is_proof:
            guarantee = Guarantee("certified", confidence, FROM_RUNS.format(plain.runs))
        lower, upper = values(found.lower, found.upper, found.gap["leaving"])
        estimate = float(np.clip(objective.values(found.estimate, found.estimate)[0], lower, upper))
        more_samples = "" if self.problem.simulator else found.more_samples
        basis = Basis.half_of("plain runs" if plain and found.is_proof else "fitted runs", guarantee)
        claim = Claim(
            lower, upper, estimate, self.scene.box, basis, basis,
            range=self.objective(name, rewards).values(0, 1), plain_runs=plain, more_samples=more_samples,
        )  # fmt: skip
        return self.judged(name, claim)

    def judged(self, name: str, start: Claim) -> Claim:
        return start.judged(self.formula(name).threshold)


def answer_from_start(problem: Problem, source: Transitions | Budget) -> tuple[Result, ScalableLaw | None]:
    """Without a lattice. Plain runs alone may need no law."""
    questions = _Questions(problem, problem.properties, None if isinstance(source, Budget) else source)
    method = questions.method()
    with located(problem.source, "data"):
        findings = _findings(method, source)
    data, law = source.data if isinstance(source, Budget) else source, method.law
    space = initial_space(problem.domain, problem.regions, questions.scene.box, problem.rewards(data))
    residuals = law.residuals if law else None
    faults = diagnose(data, residuals, problem.names) if residuals is not None else []
    answers = {}
    for name, found in findings.items():
        start = questions.bounds(name, found, space.rewards)
        if faults:
            none = Basis.half_of(start.below.source, NO_GUARANTEE)
            start = questions.judged(name, replace(start, below=none, above=none))
        answers[name] = _answer(questions, name, space, found, start)
    actions = np.arange(len(data.actions))
    centre = np.tile(
        problem.domain.drawn(*questions.scene.box, 1, np.random.default_rng(0)), (len(actions), 1)
    )
    supported = law.knows(centre, actions) if law else np.ones(len(actions), bool)
    settings: dict[str, Any] = {"law": law.summary()} if law else {}
    return Result(
        problem, space, data, answers,
        supported=supported.reshape(*space.grid.shape, -1),
        model=None,
        model_states=ModelStates(space),
        model_files=(),
        cross_check=CrossCheck({}, None, None, ()),
        residuals=residuals,
        settings=settings,
        notes=tuple(faults),
        timings={},
        on_lattice=False,
    ), law  # fmt: skip


def with_start_bounds(result: Result, names: Iterable[str], budget: Budget | None) -> Result:
    """Beside a lattice, whose policies the runs follow. A log must have borne out its Markov model."""
    answers, problem = dict(result.answers), result.problem
    names = [name for name in names if answers[name].guarantee.kind == "approximate"]
    if not names:
        return result
    given = {name: load_policy(result, name).chooser() for name in names if answers[name].has_policy}
    try:
        questions = _Questions(problem, names, result.data)
        findings = _findings(questions.method(given), budget or result.data)
    except Unsupported as reason:
        return replace(result, notes=(*result.notes, f"There are no bounds from runs, since {reason}."))
    for name, found in findings.items():
        start, notes = (
            questions.bounds(name, found, result.space.rewards),
            (*answers[name].notes, *found.notes),
        )
        if cells := answers[name].start:
            side: Side = "upper" if questions.objectives[name].scale > 0 else "lower"
            start = join(start, cells, side if name in given else None)
        answers[name] = replace(answers[name], start=questions.judged(name, start), notes=notes)
    return replace(result, answers=answers)


def _findings(method: ForwardMethod, source: Transitions | Budget) -> dict[str, Finding]:
    return method.from_simulator(source) if isinstance(source, Budget) else method.from_data(source)


def _answer(questions: _Questions, name: str, space: StateSpace, found: Finding, start: Claim) -> Answer:
    formula, objective, shape = questions.formula(name), questions.objectives[name], space.grid.shape
    gap = {cause: part * abs(objective.scale) for cause, part in found.gap.items()}
    advice = START_MENDS[max(gap, key=gap.__getitem__)] * (sum(found.gap.values()) > NEGLIGIBLE)
    notes = list(found.notes)
    if isinstance(formula, Expectation):
        reward = reward_of(formula, space.rewards)
        notes.append(WORTH.format(*space.rewards[reward].range, reward))
    if found.worst_start is not None and gap.get("starts", 0) > gap["sampling"]:
        place = ", ".join(axis.value_text(value) for axis, value in zip(space.ranges.axes, found.worst_start))
        notes.append(f"The worst start that was found has {place}.")
    lower, upper, estimate = (np.full(shape, value) for value in (start.lower, start.upper, start.estimate))
    return Answer(
        name, questions.problem.properties[name].text, space, lower, upper, estimate, None, None,
        verdict=None if start.verdict is None else np.full(shape, start.verdict),
        horizon=horizon(formula),
        tighter=False,
        policy=None,
        gap=gap,
        advice=FOR_EVER if objective.lasts and objective.horizon is None and start.lower < 1e-3 else advice,
        notes=tuple(notes),
        guarantee=start.guarantee,
        known=np.full(shape, found.gap["no_data"] < 1),
        range=questions.objective(name, space.rewards).values(0, 1),
        start=start,
        learned=_learned(questions, objective, found) if formula.policy else None,
    )  # fmt: skip


def _learned(questions: _Questions, objective: Objective, found: Finding) -> Learned | None:
    if found.policy is None:
        return None
    scene, written = questions.scene, questions.problem.keys.regions
    if not (isinstance(objective, PathFormula) and objective.has_memory):
        return Learned(found.policy, scene.domain, scene.box, None, (), {})
    progress = Progress(tuple(map(readable, objective.automaton.names)), objective.moves)
    shapes = {label: written[label] for label in objective.labels if label in written}
    return Learned(found.policy, scene.domain, scene.box, progress, objective.labels, shapes)
