"""Runs of a fitted law answer for the initial set, at little cost in any dimension."""

from dataclasses import replace

from npe2storm.abstraction.protocol import NO_GUARANTEE
from npe2storm.data.budget import Budget, Calls
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.results.claim import Basis
from npe2storm.results.result import Result
from npe2storm.routes.job import Job
from npe2storm.routes.route import Route
from npe2storm.routes.samples import Samples, Source
from npe2storm.routes.start.claims import Questions
from npe2storm.routes.start.reduced_model import with_reduced_model
from npe2storm.routes.start.result import start_alone


class FittedRuns(Route):
    name = "start"

    def solve(self, problem: Problem, source: Source, job: Job) -> Result:
        """Where real runs can be made from one start, they prove the side that the learned policy attains."""
        questions = Questions(
            problem, problem.properties, None if isinstance(source, Budget) else source.data
        )
        method, proofs = questions.method(), {}
        with job.timed("runs"), located(problem.source, "data"):
            if isinstance(source, Calls):
                method.explore(source)
                if problem.has_one_start:
                    proofs = questions.proved(
                        source, {name: method.chooser(name) for name in problem.properties}
                    )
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
                starts[name] = replace(
                    start, claim=replace(start.claim, below=none, above=none, verdict=None)
                )
            elif name in proofs:
                starts[name] = replace(
                    questions.joined(name, proofs[name], start.claim),
                    learned=start.learned,
                    notes=start.notes,
                )
        return with_reduced_model(
            replace(start_alone(questions, starts, data, method.law), notes=tuple(faults)), job
        )
