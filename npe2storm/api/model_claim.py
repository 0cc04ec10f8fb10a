"""The claim that a lattice makes about the start."""

from dataclasses import replace

import numpy as np

from npe2storm.pctl.syntax import Operator, hopes_for_more
from npe2storm.problem import Problem
from npe2storm.results.claim import Basis, Claim
from npe2storm.results.result import Answer
from npe2storm.space.initial import initial_box


def with_start(problem: Problem, answer: Answer) -> Answer:
    """From the cells that the initial set meets."""
    if problem.initial is None:
        return answer
    cells, formula = answer.space.initial, problem.properties[answer.name].formula
    worst = np.max if isinstance(formula, Operator) and not hopes_for_more(formula) else np.min
    basis, verdict = Basis.half_of("cells", answer.guarantee), None
    if answer.verdict is not None:
        found = np.unique(answer.verdict.flat[cells])
        verdict = str(found[0]) if len(found) == 1 else "undecided"
    start = Claim(
        float(answer.lower.flat[cells].min()),
        float(answer.upper.flat[cells].max()),
        float(worst(answer.estimate.flat[cells])),
        initial_box(problem.domain, problem.initial),
        basis,
        basis,
        range=answer.range,
        verdict=verdict,
    )
    return replace(answer, start=start)
