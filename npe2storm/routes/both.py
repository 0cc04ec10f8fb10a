"""An interval model for every cell, and runs from the start under its policies."""

from dataclasses import replace

from npe2storm.data.budget import Budget, Calls
from npe2storm.errors import Unsupported
from npe2storm.problem import Problem
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Result
from npe2storm.routes.job import Job
from npe2storm.routes.model import Model
from npe2storm.routes.route import Case, Route
from npe2storm.routes.samples import Source
from npe2storm.routes.start.claims import Questions
from npe2storm.routes.start.result import beside_cells

# A lattice's share of the calls beside runs from the start, without a choice and with one. A policy needs
# more, since it is the lattice's.
LATTICE_SHARES = 0.25, 0.6
SHARED = (
    "The lattice has {:,} of the {:,} samples, and the rest went to runs from the start. To give it all, put "
    'route = "lattice" under [estimator].'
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
