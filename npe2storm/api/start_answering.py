"""The solvers that answer for the start by runs, with a lattice beside them or without one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.protocol import NO_GUARANTEE
from npe2storm.api.advice import FOR_EVER, MENDS, NEGLIGIBLE
from npe2storm.api.answering import WORTH
from npe2storm.api.averaging import on_average
from npe2storm.api.environments import modelled, played_policies, with_bolder_policies
from npe2storm.api.episodes import counted_episodes
from npe2storm.api.fit import Samples
from npe2storm.api.job import Job
from npe2storm.api.lattice_answering import answer_on_lattice
from npe2storm.api.open_sides import UNBOUNDED
from npe2storm.api.reduced_answering import with_reduced_model
from npe2storm.api.start_claims import Questions, Start
from npe2storm.data.budget import Budget, Calls, Episodes
from npe2storm.data.transitions import Transitions
from npe2storm.engines.crosscheck import CrossCheck
from npe2storm.errors import InputError, Unsupported
from npe2storm.pctl.evaluate import reward_of
from npe2storm.pctl.parser import parse
from npe2storm.pctl.syntax import Expectation, horizon
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.results.claim import Basis
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Answer, Result
from npe2storm.solvers.forward.method import NO_SEARCH
from npe2storm.solvers.forward.objective import Scene, objective_of
from npe2storm.solvers.forward.plain import Trials
from npe2storm.solvers.forward.playing import survey
from npe2storm.solvers.forward.pools import Pools
from npe2storm.solvers.forward.runs import LONGEST_RUN
from npe2storm.space.initial import initial_space

Source = Samples | Budget  # recorded, or still to be drawn

# A lattice's share of the calls beside runs from the start, without a choice and with one. A policy needs
# more, since it is the lattice's.
LATTICE_SHARES = 0.25, 0.6
# A model beside a proof decides nothing, so it gets only so many cells on each axis, by the number of
# variables, and so many samples and transitions. Above two variables it says little, and a fit may take long.
SPARE_CELLS, SPARE_SAMPLES, SPARE_TRANSITIONS = (50, 20, 8, 5), (10_000, 3000), 100_000
SHARED = (
    "The lattice has {:,} of the {:,} samples, and the rest went to runs from the start. To give it all, put "
    'route = "lattice" under [estimator].'
)
SPARE = (
    "The samples went to runs from the start, and the model is made of {:,} of their steps. For a model of "
    'all states, use `npe2storm export`, or put route = "lattice" under [estimator].'
)
START_MENDS = MENDS | {
    "no_data": "Samples from the states and actions that have none would help most: runs reach them.",
    "starts": "A smaller initial set would help most: the answer varies within it.",
    "policy": "Most of the gap is what another policy might gain. More samples would narrow it a little.",
}
CUT_SHORT = (
    "Longer runs would help most: some broke off before they decided the property, and count both ways."
)


def by_plain_runs(problem: Problem, budget: Source, job: Job, lattice: bool) -> Result:
    """The model is made of what the runs saw, and only checks them."""
    assert isinstance(budget, Budget)
    questions, spare = Questions(problem, problem.properties), SPARE_SAMPLES[len(problem.names) > 2]
    with job.timed("runs"):
        budget.kept = min(spare / budget.calls, 1)
        starts = questions.proved(budget, {})
        budget.kept = 1
        if isinstance(budget, Calls) and not (problem.controller and problem.controller.has_memory):
            budget.draw_evenly(min(budget.left, spare))
    result = _alone(questions, starts, data := budget.data, None)
    try:
        if problem.controller and problem.controller.has_memory:
            raise InputError("the controller has a memory, which is not a part of the state")
        if problem.environment and problem.cells is None:
            raise InputError("the episodes were only counted")
        own, samples = modelled(problem, budget)
        if not lattice:
            return with_reduced_model(result, job)
        checked = _on_lattice(problem, _spare(own), samples, job)
    except InputError as error:
        return _without_a_model(result, str(error).removeprefix(f"{problem.source}: ").partition("; ")[0])
    return _beside(replace(checked, notes=(SPARE.format(len(data)),)), questions, starts)


def by_episodes(problem: Problem, samples: Source, job: Job, names: list[str]) -> Result:
    """Those properties are counted. A model is made if the others need one, or if the problem gives cells."""
    assert isinstance(samples, Samples)
    questions = Questions(problem, names, samples.data, as_run=True)
    with job.timed("runs"):
        starts = counted_episodes(questions, samples.data)
    if len(names) == len(problem.properties) and (problem.cells is None or len(samples.data.actions) > 1):
        return _without_a_model(
            _alone(questions, starts, samples.data, None), "the episodes were only counted"
        )
    return _beside(
        by_model(problem, samples, job), questions, starts, is_checked=len(samples.data.actions) == 1
    )


def by_model(problem: Problem, source: Source, job: Job, share: float = 1) -> Result:
    return _on_lattice(problem, *surveyed(problem, source, job, share), job)


def surveyed(problem: Problem, source: Source, job: Job, share: float = 1) -> tuple[Problem, Samples]:
    """What a lattice is made of, from that share of a budget."""
    if isinstance(source, Samples):
        return problem, source
    with job.timed("data"):
        calls, scene = (
            int(share * source.left),
            Scene(problem.domain, problem.regions, (problem.lo, problem.hi)),
        )
        steps = problem.environment and problem.environment.most_steps
        staying = objective_of(parse(f'P=? [ G<={steps or LONGEST_RUN} !"outside" ]'), scene, {})
        if isinstance(source, Episodes) and problem.controller:
            Trials(source, scene, [staying], problem.controller.chooser()).spend(calls)
        else:
            survey(source, scene, [staying], calls)
    return modelled(problem, source)


def by_model_and_runs(problem: Problem, source: Source, job: Job, names: Iterable[str]) -> Result:
    """Runs follow the lattice's policies. A log must have borne out its Markov model."""
    budget = source if isinstance(source, Budget) else None
    result = by_model(problem, source, job, LATTICE_SHARES[len(problem.actions or ()) > 1])
    if isinstance(budget, Episodes):
        with job.timed("runs"):
            result = with_bolder_policies(problem, result, budget)
    answers, notes = (
        result.answers,
        [SHARED.format(budget.calls - budget.left, budget.calls)] if budget else [],
    )
    names = [name for name in names if answers[name].guarantee.kind not in ("observed", "none")]
    given = {name: load_policy(result, name).chooser() for name in names if answers[name].has_policy}
    questions, starts = Questions(problem, names, result.data), {}
    with job.timed("runs"):
        if budget and problem.has_one_start:
            starts = questions.proved(budget, given)
        elif names:
            try:
                method = questions.method(given)
                findings = (
                    method.from_simulator(budget)
                    if isinstance(budget, Calls)
                    else method.from_data(result.data, result.law)
                )
                starts = {
                    name: questions.fitted(name, findings[name], result.space.rewards) for name in names
                }
            except Unsupported as reason:
                notes.append(f"There are no bounds from runs, since {reason}.")
    return _beside(replace(result, notes=(*result.notes, *notes)), questions, starts)


def by_playing(problem: Problem, budget: Source, job: Job) -> Result:
    """However the policies were found, fresh episodes prove them."""
    assert isinstance(budget, Episodes)
    questions = Questions(problem, problem.properties)
    with job.timed("runs"), located(problem.source, "data"):
        policies = played_policies(questions, budget)
        questions = Questions(
            problem, problem.properties, budget.data or None
        )  # a reward's range may have grown
        proofs = questions.proved(budget, policies)
        if len(proofs) < len(problem.properties):
            raise InputError("the samples are too few to play whole episodes; give more")
    starts = {
        name: replace(
            questions.alone(name, proof),
            learned=questions.learned(name, policies[name]),
            notes=(NO_SEARCH,),
        )
        for name, proof in proofs.items()
    }
    return _without_a_model(_alone(questions, starts, budget.data, None), "the states are not a table")


def by_fitted_runs(problem: Problem, source: Source, job: Job) -> Result:
    """Where real runs can be made from one start, they prove the side that the learned policy attains."""
    questions = Questions(problem, problem.properties, None if isinstance(source, Budget) else source.data)
    method, proofs = questions.method(), {}
    with job.timed("runs"), located(problem.source, "data"):
        if isinstance(source, Calls):
            method.explore(source)
            if problem.has_one_start:
                proofs = questions.proved(source, {name: method.chooser(name) for name in problem.properties})
            findings = method.from_simulator(source)
        else:
            assert isinstance(source, Samples)
            findings = method.from_data(source.data, source.given)
    assert method.law
    data = source.data
    faults, rewards, starts = method.law.law.faults(data), problem.rewards(data), {}
    for name, found in findings.items():
        start = starts[name] = questions.fitted(name, found, rewards)
        if faults:
            none = Basis.half_of("fitted runs", NO_GUARANTEE)
            starts[name] = replace(start, claim=replace(start.claim, below=none, above=none, verdict=None))
        elif name in proofs:
            starts[name] = replace(
                questions.joined(name, proofs[name], start.claim), learned=start.learned, notes=start.notes
            )
    return with_reduced_model(replace(_alone(questions, starts, data, method.law), notes=tuple(faults)), job)


def _on_lattice(problem: Problem, own: Problem, samples: Samples, job: Job) -> Result:
    """`own` is the problem as the lattice takes it."""
    result = on_average(answer_on_lattice(own, samples, job))
    return replace(result, problem=replace(own, keys=problem.keys))


def _without_a_model(result: Result, reason: str) -> Result:
    note = f"Nothing was exported, since {reason}."
    return replace(result, cross_check=CrossCheck({}, None, None, (note,)), notes=(*result.notes, note))


def _spare(problem: Problem) -> Problem:
    """With few cells and transitions, where it leaves them open."""
    keys, cells = problem.keys, SPARE_CELLS[len(problem.names) - 1]
    state = {
        name: variable if given else variable.model_copy(update={"cells": cells})
        for (name, variable), given in zip(keys.state.items(), problem.given_cells)
    }
    model = keys.model.model_copy(update={"transitions": keys.model.transitions or SPARE_TRANSITIONS})
    return replace(problem, keys=keys.model_copy(update={"state": state, "model": model}))


def _beside(
    result: Result, questions: Questions, starts: Mapping[str, Start], is_checked: bool = True
) -> Result:
    answers = dict(result.answers)
    for name, start in starts.items():
        if is_checked and (cells := answers[name].start):
            start = questions.joined(name, start, cells)
        answers[name] = _with_start(answers[name], questions, start)
    return replace(result, answers=answers)


def _alone(questions: Questions, starts: Mapping[str, Start], data: Transitions, law: Pools | None) -> Result:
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
