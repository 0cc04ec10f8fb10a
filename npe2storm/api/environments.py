"""An environment's problem as a lattice can take it, and policies that are chosen by playing."""

from dataclasses import replace

import numpy as np

from npe2storm.api.fit import Samples
from npe2storm.api.job import Job
from npe2storm.api.lattice_answering import answer_on_lattice
from npe2storm.api.start_claims import Questions
from npe2storm.data.budget import Budget, Episodes
from npe2storm.errors import InputError
from npe2storm.pctl.syntax import TRUE, And, Formula, Label, Not, Probability, labels_of
from npe2storm.problem import Problem
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Answer, Result
from npe2storm.runtime.executors import InProcess
from npe2storm.solvers.forward.counting import Count
from npe2storm.solvers.forward.plain import Trials
from npe2storm.solvers.forward.playing import is_table, survey
from npe2storm.solvers.forward.policy import LearnedPolicy
from npe2storm.solvers.forward.racing import raced
from npe2storm.solvers.forward.runs import Chooser
from npe2storm.space.regions import Boxes
from npe2storm.space.states import TERMINATED

RESTS = 500  # steps that stand for staying in a state in which episodes terminate, under each action
# Of the steps: for random play, for the search among affine policies, and for trying each of two policies.
SURVEY_SHARE, RACE_SHARE, TRIAL_SHARE = 0.05, 0.3, 0.05
BOLDER = (
    "The best policy for the observed frequencies played better than the model's careful one, and took its "
    "place. It is proved from the start, and nothing is claimed of it from other cells."
)


def modelled(problem: Problem, budget: Budget) -> tuple[Problem, Samples]:
    """With what the budget has shown so far. The states in which episodes terminated become a region, in
    which runs stay and earn nothing."""
    data = budget.data
    if not isinstance(budget, Episodes):
        return problem, Samples(problem.domain, data)
    problem = problem.starting_at(np.concatenate(budget.starts))
    ends = np.unique(np.concatenate([data.x[:0], *budget.ends]), axis=0)
    ends = ends[problem.domain.cell_of(ends) >= 0]
    if not len(ends) and not any(
        TERMINATED in labels_of(entry.formula) for entry in problem.properties.values()
    ):
        return problem, Samples(problem.domain, data)
    cells, actions = problem.domain.cell_of, len(data.actions)
    if not is_table(problem.domain, actions) or np.isin(cells(ends), cells(data.x)).any():
        raise InputError(
            f"{problem.source}: a model cannot tell from the state whether an episode has terminated; the "
            'route "start" needs none'
        )
    rests, taken = (
        np.repeat(ends, RESTS * actions, 0),
        np.resize(np.arange(actions), len(ends) * RESTS * actions),
    )
    action = np.r_[data.action, taken].astype(np.int32)
    u = None if data.u is None else data.actions.inputs[action]
    data = replace(data, x=np.r_[data.x, rests], y=np.r_[data.y, rests], action=action, u=u)
    rewards = {
        name: keys.model_copy(update={"per_step": f'({keys.per_step}) * (!"{TERMINATED}")'})
        for name, keys in problem.keys.rewards.items()
    }
    return replace(
        problem,
        keys=problem.keys.model_copy(update={"rewards": rewards}),
        regions=problem.regions | {TERMINATED: Boxes(ends, ends)},
        properties={
            name: replace(entry, formula=_ending(entry.formula)) for name, entry in problem.properties.items()
        },
    ), Samples(problem.domain, data)


def with_bolder_policies(problem: Problem, result: Result, budget: Episodes) -> Result:
    """The model's policy guards against all that the samples leave open, so over a long horizon it hurries.
    The best one for the mere frequencies takes its place if it plays clearly better."""
    names = [name for name, answer in result.answers.items() if answer.has_policy and not answer.shield]
    if not names:
        return result
    own = modelled(problem, budget)[0]
    settings = own.estimator.model_copy(update={"method": "empirical", "confidence": 0.0})
    own = replace(own, estimator=settings, properties={name: own.properties[name] for name in names})
    bold = answer_on_lattice(own, Samples(own.domain, result.data), Job(InProcess()))
    questions, answers = Questions(problem, names, result.data), dict(result.answers)
    calls = int(TRIAL_SHARE * budget.left / len(names))
    for name, objective in questions.objectives.items():
        careful, rival = (
            _tried(questions, name, budget, load_policy(each, name).chooser(), calls)
            for each in (result, bold)
        )
        if careful and rival and rival.sure - careful.sure > 2 * np.hypot(rival.error, careful.error):
            answers[name] = _with_policy(answers[name], bold.answers[name], objective.scale > 0)
    return replace(result, answers=answers)


def played_policies(questions: Questions, budget: Episodes) -> dict[str, LearnedPolicy]:
    """Affine ones; or if those fail too often, networks from a fitted law, where they play better."""
    scene, objectives, share = questions.scene, questions.objectives, budget.calls / len(questions.objectives)
    survey(budget, scene, list(objectives.values()), int(SURVEY_SHARE * budget.calls))
    if not len(budget.data):  # every episode is decided where it starts
        return {
            name: LearnedPolicy.always(0, len(budget.actions), len(scene.domain.axes)) for name in objectives
        }
    policies = {
        name: raced(budget, scene, each, int(RACE_SHARE * share)) for name, each in objectives.items()
    }
    tried = {
        name: _tried(questions, name, budget, policies[name], int(TRIAL_SHARE * share)) for name in objectives
    }
    if all(count and count.sure == 1 for count in tried.values()):
        return policies
    for name, network in questions.method().learn_by_playing(budget).items():
        own, rival = tried[name], _tried(questions, name, budget, network, int(TRIAL_SHARE * share))
        if rival and own and rival.sure > own.sure:
            policies[name] = network
    return policies


def _tried(questions: Questions, name: str, budget: Episodes, choose: Chooser, calls: int) -> Count | None:
    counts = Trials(budget, questions.scene, [questions.objectives[name]], choose).count(calls)
    return counts[0] if counts else None


def _with_policy(answer: Answer, other: Answer, maximises: bool) -> Answer:
    """The cells' bounds on its side were the former policy's."""
    unclaimed = np.where(answer.lower < answer.upper, answer.range[not maximises], answer.lower)
    lower, upper = (unclaimed, answer.upper) if maximises else (answer.lower, unclaimed)
    verdict = answer.verdict
    if verdict is not None:
        verdict = np.where(answer.lower < answer.upper, "undecided", verdict)
    return replace(
        answer, lower=lower, upper=upper, verdict=verdict, policy=other.policy, progress=other.progress,
        landing_policy=None, notes=(*answer.notes, BOLDER),
    )  # fmt: skip


def _ending(formula: Formula) -> Formula:
    """A goal that is not met on terminating never will be. Saying so spares a model its doubt of rests."""
    if not isinstance(formula, Probability) or formula.path.first:
        return formula
    going, stay = Not(Label(TERMINATED)), formula.path.stay
    return replace(formula, path=replace(formula.path, stay=going if stay == TRUE else And((stay, going))))
