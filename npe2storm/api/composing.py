"""Recorded samples, for a question about a controller that did not make them."""

from dataclasses import replace

from npe2storm.api.fit import Samples
from npe2storm.data.closed_loop import under
from npe2storm.errors import InputError
from npe2storm.problem import Problem


def composed(problem: Problem, samples: Samples) -> tuple[Problem, Samples]:
    """Any other problem stays as it is."""
    data, controller = samples.data, problem.controller
    if not (controller and problem.is_closed) or data.actions.names != controller.actions.names:
        return problem, samples
    if data.actions.pooled and problem.estimator.method != "adaptive":
        raise InputError(
            f"{problem.source}: controller: only the default method can tell what its inputs would do"
        )
    if data.stretch is not None and (faults := samples.faults):
        raise InputError(
            f"{problem.source}: controller: a log that is not Markov cannot tell what it would do. "
            + faults[0]
        )
    closed = under(controller, data)
    own = samples.with_data(closed) if data.actions.pooled else Samples(problem.domain, closed)
    return replace(problem, actions=closed.actions), own
