"""The claim that a lattice makes about the start."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from npe2storm.arrays import Floats
from npe2storm.pctl.evaluate import Bounds
from npe2storm.pctl.syntax import Operator, hopes_for_more
from npe2storm.problem import Problem
from npe2storm.results.claim import Basis, Claim, is_proof
from npe2storm.results.result import Answer, Result

ROUNDING = 1e-12  # of masses that add up to 1
SAMPLED = "The average over the episodes' starts is approximate."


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
        estimate = np.clip(own[1], lower, upper)
        verdicts = verdicts if verdicts is None or is_open else own[0].verdict
    worst = np.max if isinstance(formula, Operator) and not hopes_for_more(formula) else np.min
    basis = Basis.half_of("model" if own else "cells", answer.guarantee)
    start = Claim(
        float(lower.min()),
        float(upper.max()),
        float(worst(estimate)),
        problem.scene.box,
        basis,
        basis,
        range=answer.range,
        verdict=None if verdicts is None else str(verdicts[0]) if len(set(verdicts)) == 1 else "undecided",
    )
    return replace(answer, start=start)


def on_average(result: Result) -> Result:
    """For a start that has a law, the mean of its cells' bounds.
    A start beyond the ranges may have any value. Starts that were only sampled add their own error."""
    problem, answers = result.problem, dict(result.answers)
    if (law := problem.starts) is None:
        return result
    masses = law.masses(result.space.grid)
    cells, beyond = np.flatnonzero(masses), 1 - masses.sum()
    weights = np.r_[masses[cells], [beyond] * int(beyond > ROUNDING)]

    def mean(values: Floats, end: float, sign: int) -> float:
        values = np.r_[values.flat[cells], end][: len(weights)]
        if not np.isfinite(centre := float(weights @ values)):
            return centre
        error = np.sqrt(weights @ (values - centre) ** 2 / law.samples)
        return centre - sign * float(ndtri((1 - problem.estimator.confidence) / 2) * error)

    for name, answer in result.answers.items():
        formula, (least, most) = problem.properties[name].formula, answer.range
        if answer.start is None or answer.start.scope == "on average" or not isinstance(formula, Operator):
            continue
        lower, upper = max(mean(answer.lower, least, -1), least), min(mean(answer.upper, most, 1), most)
        estimate = float(np.clip(masses @ answer.estimate.ravel() / masses.sum(), lower, upper))
        guarantee = answer.guarantee
        if np.isfinite(law.samples) and is_proof(guarantee):
            guarantee = replace(guarantee, kind="approximate", statement=f"{guarantee.statement} {SAMPLED}")
        basis = Basis.half_of("model", guarantee)
        start = replace(
            answer.start,
            lower=lower,
            upper=upper,
            estimate=estimate,
            below=basis,
            above=basis,
            scope="on average",
        )
        answers[name] = replace(answer, start=start.judged(formula.threshold))
    return replace(result, answers=answers)
