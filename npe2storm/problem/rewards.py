"""From the keys of [rewards] to what each step earns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from npe2storm.data.feedback import Feedback, Rule
from npe2storm.data.transitions import Actions, Disturbance, Transitions
from npe2storm.problem.schema import Reward
from npe2storm.space.axis import Axis, ValueAxis, axis_over
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Region
from npe2storm.space.rewards import StepReward


class _UnreadActions(Axis):
    """A log's actions are known only once it is read, so until then any name will do."""

    def number(self, value: Any) -> float:
        return 0.0


def build_reward(
    keys: Reward,
    domain: Grid,
    regions: Mapping[str, Region],
    actions: Actions | None,
    disturbances: tuple[Disturbance, ...],
    data: Transitions | None,
    controller: Feedback | None,
) -> StepReward:
    """Its range also holds what a step would earn where the `data` have left the state ranges."""
    actions = controller.actions if controller else actions
    line, known = np.array([0.0, 1.0]), actions or Actions.named()
    chosen = ValueAxis("action", line, labels=actions.names) if actions else _UnreadActions("action", line)
    names = [*known.input_names, *(each.name for each in disturbances)]
    own = np.c_[np.arange(len(known)), known.inputs]
    fixed = [
        np.c_[own, np.tile([getattr(each, end) for each in disturbances], (len(known), 1))]
        for end in ("lo", "hi")
    ]
    quantities = [chosen, *(axis_over(name, 0, 1) for name in names)]
    reward = StepReward.parse(keys.per_step, domain, regions, quantities, np.array(fixed))
    if controller:
        reward = _under(reward, controller)
    reward = replace(reward.widened(keys.range or ()), is_declared=keys.range is not None)
    return reward if data is None else reward.beyond(domain, data.x, data.y)


def _under(reward: StepReward, controller: Feedback) -> StepReward:
    """A rule takes the place of its inputs. On a cell, another controller's may be any."""
    fixed = np.stack([reward.fixed[0].min(0), reward.fixed[1].max(0)])[:, None]
    program = reward.expression.program
    if isinstance(controller.code, Rule):
        own = {
            index: [*each.program, *["count"] * each.is_condition]
            for index, each in enumerate(controller.code.expressions, reward.variables + 1)
        }
        program = [
            part for item in program for part in (own.get(item, [item]) if isinstance(item, int) else [item])
        ]
    return replace(reward, fixed=fixed, expression=replace(reward.expression, program=program))
