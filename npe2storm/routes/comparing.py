"""The user's controller beside the best policy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.pctl.evaluate import maximises_policy
from npe2storm.pctl.syntax import Operator, names_no_policy
from npe2storm.problem import Problem
from npe2storm.problem.closed_loop import closed_loop, open_loop
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Answer, Difference, Result
from npe2storm.routes.job import Job

THEIR_SHARE = 0.3  # of the real system's steps; counting needs fewer than finding a policy does
OPEN = "The exported model is the open loop, and has only the properties that ask for a policy."


def compared(problem: Problem, job: Job, answer: Callable[[Problem, Job], Result]) -> Result:
    """A property without a direction is about the controller alone."""
    best, closed = open_loop(problem), closed_loop(problem)
    asked = {name: entry for name, entry in closed.properties.items() if names_no_policy(entry.formula)}
    closed = replace(closed, properties=asked)
    if problem.log is None:
        best = _with_calls(best, (1 - THEIR_SHARE) * problem.calls)
        closed = _with_calls(closed, THEIR_SHARE * problem.calls)
    own = answer(closed, replace(job, folder=None, engine="native")) if asked else None
    result = answer(best, job)
    answers, theirs = {}, own.answers if own else {}
    for name in problem.properties:
        if name not in result.answers:
            answers[name] = _on_cells_of(result, theirs[name])
        elif name in theirs:
            difference = _difference(problem, result, result.answers[name], theirs[name])
            answers[name] = replace(result.answers[name], theirs=theirs[name], difference=difference)
        else:
            answers[name] = result.answers[name]
    settings = dict(result.settings)
    if own and "simulator_calls" in settings:
        settings["simulator_calls"] += own.settings.get("simulator_calls", len(own.data))
    properties = {
        name: result.problem.properties.get(name, entry) for name, entry in problem.properties.items()
    }
    whole = replace(result.problem, keys=problem.keys, properties=properties, controller=problem.controller)
    notes = (*result.notes, *[OPEN] * (result.model is not None))
    return replace(result, problem=whole, answers=answers, settings=settings, notes=notes)


def _with_calls(problem: Problem, calls: float) -> Problem:
    samples = int(calls * problem.samples / problem.calls)
    data = problem.keys.data.model_copy(update={"samples": samples})
    return replace(problem, keys=problem.keys.model_copy(update={"data": data}))


def _on_cells_of(result: Result, answer: Answer) -> Answer:
    """On other cells than its own, only its start's claim is kept."""
    ours = result.space.grid
    answer = replace(answer, imdp_lower=None, imdp_upper=None, imdp_verdict=None)
    if result.space.has_cells_of(answer.space):
        return answer
    start = answer.start
    if start and answer.own_start is None:
        start = replace(
            start, below=replace(start.below, source="model"), above=replace(start.above, source="model")
        )
    lower, upper = (np.full(ours.shape, end) for end in answer.range)
    return replace(
        answer,
        space=result.space,
        lower=lower,
        upper=upper,
        estimate=np.full(ours.shape, answer.estimate.mean()),
        verdict=None if answer.verdict is None else np.full(ours.shape, "undecided"),
        known=np.zeros(ours.shape, bool),
        start=start,
    )


def _difference(problem: Problem, result: Result, ours: Answer, theirs: Answer) -> Difference | None:
    """Where the inputs lie furthest apart: on the controller's real runs, above all those that failed; or
    else among the cells, weighted by what our policy gains there."""
    controller, formula = problem.controller, problem.properties[ours.name].formula
    assert controller and isinstance(formula, Operator)
    if not ours.has_policy or ours.horizon == 0:
        return None
    policy, start, found = load_policy(result, ours.name), theirs.start, []
    inputs = controller.actions.inputs
    scale = np.where((span := np.ptp(inputs, axis=0)) > 0, span, 1)

    def consider(x: Floats, step: int, chosen: np.ndarray, taken: Floats, weights: Floats | float) -> None:
        apart = (np.abs(inputs[chosen] - taken[:, 1:]) / scale).sum(1) + (taken[:, 0] >= 0) * (
            taken[:, 0] != chosen
        )
        score = np.where(chosen >= 0, apart * weights, 0)
        if score[row := int(score.argmax())] > 0:
            found.append((score[row], Difference(x[row], step, taken[row], int(chosen[row]))))

    if start and start.plain_runs:
        for run in start.failures or start.plain_runs.examples:
            choose, one = policy.chooser(), np.zeros(1, int)
            for step, (x, taken) in enumerate(zip(run.states[:, None], run.actions[:, None])):
                consider(x, step, choose(step, one, x, one), taken, 1 + step / 1e6)  # of equals, the last
    elif min(result.space.n_cells, theirs.space.n_cells) > 1:
        x = result.space.grid.snapped(result.space.grid.centres)
        gain = ours.estimate.ravel() - theirs.estimate.flat[theirs.space.grid.cell_of(x)]
        is_known = theirs.known.flat[theirs.space.grid.cell_of(x)] & ours.known.ravel()
        consider(
            x,
            0,
            policy.indices(x, 0),
            controller(x),
            is_known * (gain if maximises_policy(formula) else -gain),
        )
    return max(found, key=lambda pair: pair[0])[1] if found else None
