"""Policies for an environment, which are found and then proved by playing it."""

from dataclasses import replace

from npe2storm.data.budget import Episodes
from npe2storm.errors import InputError
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.results.result import Result
from npe2storm.routes.job import Job
from npe2storm.routes.route import Case, Route
from npe2storm.routes.samples import Source
from npe2storm.routes.start.claims import Questions
from npe2storm.routes.start.result import start_alone, without_a_model
from npe2storm.solvers.forward.playing import survey
from npe2storm.solvers.forward.policy import LearnedPolicy

SURVEY_SHARE, RACE_SHARE = 0.05, 0.3  # of the steps: for random play, and to search among affine policies


class Playing(Route):
    name = "start"

    def refuses(self, case: Case) -> str:
        return case.needs_a_lattice or "it is no environment" * (not case.problem.environment)

    def solve(self, problem: Problem, source: Source, job: Job) -> Result:
        """However the policies were found, fresh episodes prove them."""
        from npe2storm.solvers.forward.method import NO_SEARCH

        budget = source
        assert isinstance(budget, Episodes)
        questions = Questions(problem, problem.properties)
        with job.timed("runs"), located(problem.source, "data"):
            policies = _played_policies(questions, budget)
            # A reward's range may have grown.
            questions = Questions(problem, problem.properties, budget.data or None)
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
        return without_a_model(
            start_alone(questions, starts, budget.data, None), "the states are not a table"
        )


def _played_policies(questions: Questions, budget: Episodes) -> dict[str, LearnedPolicy]:
    """Affine ones; or if those fail too often, networks from a fitted law, where they play better."""
    from npe2storm.solvers.forward.racing import raced

    scene, objectives, share = questions.scene, questions.objectives, budget.calls / len(questions.objectives)
    survey(budget, scene, list(objectives.values()), int(SURVEY_SHARE * budget.calls))
    if not len(budget.data):  # every episode is decided where it starts
        return {
            name: LearnedPolicy.always(0, len(budget.actions), len(scene.domain.axes)) for name in objectives
        }
    policies = {
        name: raced(budget, scene, each, int(RACE_SHARE * share)) for name, each in objectives.items()
    }
    tried = {name: questions.tried(name, budget, policies[name], share) for name in objectives}
    if all(count and count.sure == 1 for count in tried.values()):
        return policies
    for name, network in questions.method().learn_by_playing(budget).items():
        own, rival = tried[name], questions.tried(name, budget, network, share)
        if rival and own and rival.sure > own.sure:
            policies[name] = network
    return policies
