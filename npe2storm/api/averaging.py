"""A lattice's claim about a start that has a law: the mean of its cells' bounds."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from npe2storm.arrays import Floats
from npe2storm.pctl.syntax import Operator
from npe2storm.results.claim import Basis, is_proof
from npe2storm.results.result import Result

ROUNDING = 1e-12  # of masses that add up to 1
SAMPLED = "The average over the episodes' starts is approximate."


def on_average(result: Result) -> Result:
    """A start beyond the ranges may have any value. Starts that were only sampled add their own error."""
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
