"""The sides of an expected reward that nothing bounds, since runs may leave the ranges and earn there.

Every solver takes a step beyond the ranges to earn within the reward's `range`. That is put right here.
"""

from dataclasses import replace

import numpy as np

from npe2storm.abstraction.protocol import Estimate
from npe2storm.arrays import Bools, Floats
from npe2storm.pctl.evaluate import maximises_policy, reward_of
from npe2storm.pctl.syntax import Expectation, Formula
from npe2storm.results.result import Answer
from npe2storm.space.grid import Grid
from npe2storm.space.initial import Box
from npe2storm.space.rewards import StepReward

UNBOUNDED = (
    'Runs leave the ranges, and nothing bounds "{0}" out there. Widen the ranges until runs stay within '
    "them, or say what a step can earn, as in {0} = {{ per_step = ..., range = [low, high] }}."
)


def open_sides(
    formula: Expectation, reward: StepReward, domain: Grid, leaving: Floats, boxes: Box, has_choice: bool
) -> Bools:
    """For the lower and the upper side, whether it is infinite for each of the boxes. `leaving` is the share
    of the steps that runs from there spend beyond the ranges, under our policy. Another policy may seek to
    leave, so with a choice the best one's side is infinite wherever that can be done."""
    leaves = np.array([leaving > reward.faintest] * 2)
    leaves[int(maximises_policy(formula))] |= has_choice
    return leaves & reward.may_escape(domain, *boxes, (formula.steps or 0) - (formula.kind == "C"))


def with_open_sides(answer: Answer, formula: Formula, causes: Estimate | None, has_choice: bool) -> Answer:
    """For a lattice's cells. The exported model keeps its finite values."""
    if not isinstance(formula, Expectation):
        return answer
    name, grid = reward_of(formula, answer.space.rewards), answer.space.grid
    if not any((reward := answer.space.rewards[name]).unbounded):
        return answer
    leaving = causes.leaving if causes else np.ones(grid.n_cells)
    sides = open_sides(formula, reward, grid, leaving[: grid.n_cells], grid.boxes, has_choice)
    below, above = (side.reshape(grid.shape) for side in sides)
    verdict = answer.verdict
    if verdict is not None and formula.threshold:
        by_lower = (verdict == "holds") == formula.threshold.from_below
        verdict = np.where(np.where(by_lower, below, above), "undecided", verdict)
    return replace(
        answer,
        lower=np.where(below, -np.inf, answer.lower),
        upper=np.where(above, np.inf, answer.upper),
        verdict=verdict,
        range=whole_range(answer.range, reward),
        advice=UNBOUNDED.format(name) if (below | above).flat[answer.space.initial].any() else answer.advice,
    )


def whole_range(ends: tuple[float, float], reward: StepReward) -> tuple[float, float]:
    return -np.inf if reward.unbounded[0] else ends[0], np.inf if reward.unbounded[1] else ends[1]
