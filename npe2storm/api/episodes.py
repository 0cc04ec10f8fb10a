"""Recorded runs: where they start, their count, and those that broke a property."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from npe2storm.abstraction.protocol import Guarantee
from npe2storm.api.start_claims import Questions, Start
from npe2storm.arrays import Ints, finite_rows, thinned
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.problem import Problem
from npe2storm.results.claim import Basis
from npe2storm.results.result import Result
from npe2storm.solvers.forward.recorded import count_recorded
from npe2storm.space.initial import in_box

MOST_SEARCHED = 5000  # starts within a log, for runs that broke a property
REWEIGHTED = (
    "The bounds come from the recorded episodes, and hold with about this confidence. Those that were "
    "cut short are taken to go on like the others."
)


def first_rows(problem: Problem, data: Transitions) -> Ints:
    """Of each episode in the history, the first at which the state's lags are known."""
    history = data.history
    if history is None or history.begins is None or len(history.begins) < 2:
        raise InputError(
            f'{problem.source}: initial: "episodes" takes several recorded runs, and the data hold '
            "only one; name the column that tells them apart as episode in [data]"
        )
    lag = max((recall.lag for recall in data.recalls), default=0) * history.every
    return np.minimum(history.begins + lag, np.r_[history.begins[1:], len(history)] - 1)


def with_recorded_starts(problem: Problem, data: Transitions) -> Problem:
    if not problem.starts_as_recorded:
        return problem
    rows = first_rows(problem, data)
    assert data.history
    starts = data.history.state[rows]
    if not (is_read := finite_rows(starts)).all():
        raise InputError(
            f"{problem.source}: initial: {np.sum(~is_read):,} of the {len(starts):,} episodes lack a "
            "reading in their first row, so their start is not known; fill those in, or drop such rows"
        )
    return problem.starting_at(starts)


def counted_episodes(questions: Questions, data: Transitions) -> dict[str, Start]:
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


def with_recorded_failures(result: Result, names: Iterable[str]) -> Result:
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
