"""Real runs prove a claim about one start, where there is no choice to make."""

from dataclasses import replace

import numpy as np

from npe2storm.data.budget import Budget, Calls
from npe2storm.errors import InputError
from npe2storm.problem import Problem
from npe2storm.results.result import Result
from npe2storm.routes.job import Job
from npe2storm.routes.model import lattice_result, modelled
from npe2storm.routes.route import Case, Route
from npe2storm.routes.samples import Source
from npe2storm.routes.start.claims import Questions
from npe2storm.routes.start.reduced_model import with_reduced_model
from npe2storm.routes.start.reduction import NotReducible, require_few
from npe2storm.routes.start.result import beside_cells, start_alone, without_a_model

# A model beside a proof decides nothing, so it gets only so many cells on each axis, by the number of
# variables, and so many samples and transitions. Above two variables it says little, and a fit may take long.
SPARE_CELLS, SPARE_SAMPLES, SPARE_TRANSITIONS = (50, 20, 8, 5), (10_000, 3000), 100_000
SPARE = (
    "The samples went to runs from the start, and the model is made of {:,} of their steps. For a model of "
    'all states, use `npe2storm export`, or put route = "lattice" under [estimator].'
)


class PlainRuns(Route):
    name = "runs"

    def __init__(self, lattice: bool) -> None:
        self.lattice = lattice

    def refuses(self, case: Case) -> str:
        return case.needs_a_lattice or case.cannot_be_counted or "there is a choice" * case.has_choice

    def solve(self, problem: Problem, source: Source, job: Job) -> Result:
        """The model is made of what the runs saw, and only checks them."""
        budget = source
        assert isinstance(budget, Budget)
        questions, spare = Questions(problem, problem.properties), SPARE_SAMPLES[len(problem.names) > 2]
        with job.timed("runs"):
            budget.kept = min(spare / budget.calls, 1)
            starts = questions.proved(budget, {})
            budget.kept, ran = 1, problem.domain.fold(budget.data.y)
            leaving = np.asarray(((ran < problem.lo) | (ran > problem.hi)).any(0))
            if isinstance(budget, Calls) and not (problem.controller and problem.controller.has_memory):
                budget.draw_evenly(min(budget.left, spare))
        result = start_alone(questions, starts, data := budget.data, None)
        try:
            if problem.controller and problem.controller.has_memory:
                raise InputError("the controller has a memory, which is not a part of the state")
            if problem.environment and problem.cells is None:
                raise InputError("the episodes were only counted")
            own, samples = modelled(problem, budget)
            if not self.lattice:
                require_few(problem, leaving)  # which spares the fit
                return with_reduced_model(result, job)
            checked = lattice_result(problem, _spare(own), samples, job)
        except (InputError, NotReducible) as error:
            return without_a_model(result, str(error).removeprefix(f"{problem.source}: ").partition("; ")[0])
        return beside_cells(replace(checked, notes=(SPARE.format(len(data)),)), questions, starts)


def _spare(problem: Problem) -> Problem:
    """With few cells and transitions, where it leaves them open."""
    keys, cells = problem.keys, SPARE_CELLS[len(problem.names) - 1]
    state = {
        name: variable if given else variable.model_copy(update={"cells": cells})
        for (name, variable), given in zip(keys.state.items(), problem.given_cells)
    }
    model = keys.model.model_copy(update={"transitions": keys.model.transitions or SPARE_TRANSITIONS})
    return replace(problem, keys=keys.model_copy(update={"state": state, "model": model}))
