"""The claim that a lattice makes about the start."""

from dataclasses import replace

import numpy as np

from npe2storm.pctl.evaluate import Bounds
from npe2storm.pctl.syntax import Operator, hopes_for_more
from npe2storm.problem import Problem
from npe2storm.results.claim import Basis, Claim
from npe2storm.results.result import Answer
from npe2storm.space.initial import initial_box


def with_start(problem: Problem, answer: Answer, own: tuple[Bounds, float] | None = None) -> Answer:
    """From the bounds and the estimate of the start's `own` state, or else from the cells that it meets."""
    if problem.initial is None:
        return answer
    cells, formula = answer.space.initial, problem.properties[answer.name].formula
    lower, upper, estimate = (each.flat[cells] for each in (answer.lower, answer.upper, answer.estimate))
    verdicts = None if answer.verdict is None else answer.verdict.flat[cells]
    if own:
        is_open = np.isinf(lower).any() or np.isinf(upper).any()  # then the cell's verdict stands
        ends = zip((lower, upper), (own[0].lower, own[0].upper))
        lower, upper = (np.where(np.isinf(cell), cell, end.clip(*answer.range)) for cell, end in ends)
        estimate, verdicts = (
            np.clip(own[1], lower, upper),
            verdicts if verdicts is None or is_open else own[0].verdict,
        )
    worst = np.max if isinstance(formula, Operator) and not hopes_for_more(formula) else np.min
    basis = Basis.half_of("model" if own else "cells", answer.guarantee)
    start = Claim(
        float(lower.min()),
        float(upper.max()),
        float(worst(estimate)),
        initial_box(problem.domain, problem.initial),
        basis,
        basis,
        range=answer.range,
        verdict=None if verdicts is None else str(verdicts[0]) if len(set(verdicts)) == 1 else "undecided",
    )
    return replace(answer, start=start)
