"""From the keys of [rewards] to what each step earns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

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
) -> StepReward:
    """Its range also holds what a step would earn where the `data` have left the state ranges."""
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
    reward = replace(reward.widened(keys.range or ()), is_declared=keys.range is not None)
    return reward if data is None else reward.beyond(domain, data.x, data.y)
