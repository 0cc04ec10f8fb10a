"""Results from claims about the start, with a lattice beside them or without one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.data.transitions import Transitions
from npe2storm.engines.crosscheck import CrossCheck
from npe2storm.pctl.evaluate import reward_of
from npe2storm.pctl.syntax import Expectation, horizon
from npe2storm.results.result import Answer, Result
from npe2storm.routes.advice import FOR_EVER, MENDS, NEGLIGIBLE, WORTH
from npe2storm.routes.open_sides import UNBOUNDED
from npe2storm.routes.start.claims import Questions, Start
from npe2storm.space.initial import initial_space

if TYPE_CHECKING:
    from npe2storm.solvers.forward.pools import Pools

START_MENDS = MENDS | {
    "no_data": "Samples from the states and actions that have none would help most: runs reach them.",
    "starts": "A smaller initial set would help most: the answer varies within it.",
    "policy": "Most of the gap is what another policy might gain. More samples would narrow it a little.",
}
CUT_SHORT = (
    "Longer runs would help most: some broke off before they decided the property, and count both ways."
)


def without_a_model(result: Result, reason: str) -> Result:
    note = f"Nothing was exported, since {reason}."
    return replace(result, cross_check=CrossCheck({}, None, None, (note,)), notes=(*result.notes, note))


def beside_cells(
    result: Result, questions: Questions, starts: Mapping[str, Start], is_checked: bool = True
) -> Result:
    answers = dict(result.answers)
    for name, start in starts.items():
        if is_checked and (cells := answers[name].start):
            start = questions.joined(name, start, cells)
        answers[name] = _with_start(answers[name], questions, start)
    return replace(result, answers=answers)


def start_alone(
    questions: Questions, starts: Mapping[str, Start], data: Transitions, law: "Pools | None"
) -> Result:
    """The initial set is the only cell."""
    problem, box, answers = questions.problem, questions.scene.box, {}
    space = initial_space(problem.domain, problem.regions, box, problem.rewards(data if len(data) else None))
    for name, start in starts.items():
        claim, formula, shape = start.claim, questions.objectives[name].formula, space.grid.shape
        lower, upper, estimate = (
            np.full(shape, value) for value in (claim.lower, claim.upper, claim.estimate)
        )
        notes = []
        if isinstance(formula, Expectation):
            reward = reward_of(formula, space.rewards)
            notes.append(WORTH.format(*space.rewards[reward].range, reward))
        answer = Answer(
            name, problem.properties[name].text, space, lower, upper, estimate, None, None,
            verdict=None if claim.verdict is None else np.full(shape, claim.verdict),
            horizon=horizon(formula),
            tighter=False,
            policy=None,
            gap={},
            advice="",
            notes=tuple(notes),
            guarantee=claim.guarantee,
            known=np.full(shape, start.gap["no_data"] < abs(questions.objectives[name].scale or 1)),
            range=claim.range,
        )  # fmt: skip
        answers[name] = _with_start(answer, questions, start)
    actions = np.arange(len(data.actions))
    centre = np.tile(problem.domain.drawn(*box, 1, np.random.default_rng(0)), (len(actions), 1))
    supported = law.knows(centre, actions) if law else np.ones(len(actions), bool)
    return Result(
        problem, space, data, answers,
        supported=supported.reshape(*space.grid.shape, -1),
        model=None,
        model_states=ModelStates(space),
        model_files=(),
        cross_check=CrossCheck({}, None, None, ()),
        residuals=law.residuals if law else None,
        settings={"law": law.summary()} if law else {},
        notes=(),
        timings={},
        law=law.law if law else None,
    )  # fmt: skip


def _with_start(answer: Answer, questions: Questions, start: Start) -> Answer:
    """The gap and the advice are then the start's."""
    claim, gap, objective = start.claim, start.gap, questions.objectives[answer.name]
    cause = max(gap, key=gap.__getitem__)
    advice = CUT_SHORT if cause == "no_data" and claim.plain_runs else START_MENDS[cause]
    if isinstance(objective.formula, Expectation) and np.isinf(claim.upper - claim.lower):
        advice = UNBOUNDED.format(reward_of(objective.formula, questions.rewards))
    elif objective.lasts and objective.horizon is None and claim.lower < 1e-3:
        advice = FOR_EVER
    elif sum(gap.values()) <= NEGLIGIBLE * abs(objective.scale) and claim.verdict != "undecided":
        advice = ""
    notes = (*answer.notes, *start.notes)
    return replace(answer, start=claim, gap=gap, advice=advice, notes=notes, learned=start.learned)
