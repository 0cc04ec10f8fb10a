"""An interval model for every cell, and runs from the start under its policies."""

from dataclasses import replace

import numpy as np

from npe2storm.data.budget import Budget, Calls, Episodes
from npe2storm.errors import Unsupported
from npe2storm.problem import Problem
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Answer, Result
from npe2storm.routes.job import Job
from npe2storm.routes.lattice.result import answer_on_lattice
from npe2storm.routes.model import Model, modelled
from npe2storm.routes.route import Case, Route
from npe2storm.routes.samples import Samples, Source
from npe2storm.routes.start.claims import Questions
from npe2storm.routes.start.result import beside_cells
from npe2storm.runtime.executors import InProcess

# A lattice's share of the calls beside runs from the start, without a choice and with one. A policy needs
# more, since it is the lattice's.
LATTICE_SHARES = 0.25, 0.6
SHARED = (
    "The lattice has {:,} of the {:,} samples, and the rest went to runs from the start. To give it all, put "
    'route = "lattice" under [estimator].'
)
BOLDER = (
    "The best policy for the observed frequencies played better than the model's careful one, and took its "
    "place. It is proved from the start, and nothing is claimed of it from other cells."
)


class Both(Route):
    name, lattice = "both", True

    def refuses(self, case: Case) -> str:
        return "runs answer none of it" * (not case.beside_a_model)

    def solve(self, problem: Problem, source: Source, job: Job) -> Result:
        """Runs follow the lattice's policies. A log must have borne out its Markov model."""
        budget = source if isinstance(source, Budget) else None
        asked = Case.of(problem, source.data).beside_a_model
        result = Model().solve(problem, source, job, LATTICE_SHARES[len(problem.actions or ()) > 1])
        if isinstance(budget, Episodes):
            with job.timed("runs"):
                result = _with_bolder_policies(problem, result, budget)
        answers = result.answers
        notes = [SHARED.format(budget.calls - budget.left, budget.calls)] if budget else []
        names = [name for name in asked if answers[name].guarantee.kind not in ("observed", "none")]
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
        return beside_cells(replace(result, notes=(*result.notes, *notes)), questions, starts)


def _with_bolder_policies(problem: Problem, result: Result, budget: Episodes) -> Result:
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
    calls = budget.left / len(names)
    for name, objective in questions.objectives.items():
        careful, rival = (
            questions.tried(name, budget, load_policy(each, name).chooser(), calls) for each in (result, bold)
        )
        if careful and rival and rival.sure - careful.sure > 2 * np.hypot(rival.error, careful.error):
            answers[name] = _with_policy(answers[name], bold.answers[name], objective.scale > 0)
    return replace(result, answers=answers)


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
