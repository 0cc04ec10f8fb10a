"""Recorded runs: their count, and those that broke a property."""

from dataclasses import replace

import numpy as np

from npe2storm.abstraction.protocol import Guarantee
from npe2storm.arrays import thinned
from npe2storm.data.transitions import Transitions
from npe2storm.problem import Problem
from npe2storm.results.claim import Basis
from npe2storm.results.result import Result
from npe2storm.routes.job import Job
from npe2storm.routes.model import Model
from npe2storm.routes.route import Case, Route
from npe2storm.routes.samples import Source, first_rows
from npe2storm.routes.start.claims import Questions, Start
from npe2storm.routes.start.result import beside_cells, start_alone, without_a_model
from npe2storm.solvers.forward.recorded import count_recorded
from npe2storm.space.initial import in_box

MOST_SEARCHED = 5000  # starts within a log, for runs that broke a property
REWEIGHTED = (
    "The bounds come from the recorded episodes, and hold with about this confidence. Those that were "
    "cut short are taken to go on like the others."
)


class RecordedEpisodes(Route):
    name = "episodes"

    def refuses(self, case: Case) -> str:
        return "nothing is asked of recorded episodes" * (not case.as_recorded)

    def solve(self, problem: Problem, source: Source, job: Job) -> Result:
        """The properties that ask how they fared are counted. A model is made if the others need one, or
        if the problem gives cells."""
        data, names = source.data, Case.of(problem, source.data).as_recorded
        questions = Questions(problem, names, data, as_run=True)
        with job.timed("runs"):
            starts = _counted(questions, data)
        if len(names) == len(problem.properties) and (problem.cells is None or len(data.actions) > 1):
            return without_a_model(
                start_alone(questions, starts, data, None), "the episodes were only counted"
            )
        return beside_cells(
            Model().solve(problem, source, job), questions, starts, is_checked=len(data.actions) == 1
        )


def _counted(questions: Questions, data: Transitions) -> dict[str, Start]:
    problem, starts = questions.problem, {}
    first, at_random = first_rows(problem, data), problem.keys.data.gaps == "random"
    assert data.history
    for name, objective in questions.objectives.items():
        count, is_reweighted = count_recorded(
            data, data.history, first, questions.scene, objective, at_random
        )
        start = starts[name] = questions.counted(name, count, "episodes", len(data))
        if is_reweighted:
            basis = Basis.half_of(
                "episodes", Guarantee("approximate", problem.estimator.confidence, REWEIGHTED)
            )
            starts[name] = replace(start, claim=replace(start.claim, below=basis, above=basis))
    return starts


def with_recorded_failures(result: Result, asked: Problem) -> Result:
    """A log's own runs from the initial set, where it was run as the answers assume."""
    problem, data, history = result.problem, result.data, result.data.history
    if (
        history is None
        or problem.initial is None
        or problem.starts
        or problem.controller
        or len(data.actions) > 1
    ):
        return result
    obstacles = Case(asked, has_choice=False, is_live=False).obstacles
    names = [name for name in asked.properties if name not in obstacles]
    questions, answers = Questions(problem, names, data), dict(result.answers)
    first = history.sampled[in_box(problem.domain, questions.scene.box, data.x)]
    for name, objective in questions.objectives.items() if len(first) else ():
        if (start := answers[name].start) and objective.is_chance and objective.horizon is not None:
            # So far apart that they show different events.
            apart = first[np.unique(first // max(objective.horizon, 1), return_index=True)[1]]
            count = count_recorded(
                data, history, apart[thinned(len(apart), MOST_SEARCHED)], questions.scene, objective
            )[0]
            answers[name] = replace(answers[name], start=replace(start, failures=count.counterexamples))
    return replace(result, answers=answers)
