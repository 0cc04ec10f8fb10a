"""From layers to the interval MDP that is exported: the places, and then the states within a step."""

from collections.abc import Mapping

import numpy as np

from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.rows import SMALLEST_BOUND
from npe2storm.abstraction.spooling import Spooled, SpooledModel
from npe2storm.arrays import Bools
from npe2storm.imdp import IntervalMDP, Reward
from npe2storm.pctl.names import reward_structure
from npe2storm.pctl.staging import Staging


def assemble(
    layers: Layers, actions: tuple[str, ...], comment: str = "", labels: Mapping[str, Bools] | None = None
) -> IntervalMDP:
    """`labels` are further ones, over the places."""
    states, staging, first = layers.states, Staging(len(layers.rows)), layers.rows[0]
    ends = np.cumsum([states.count, *map(len, layers.rows[1:])])
    within, (place, action) = ends[-1] - states.count, np.nonzero(layers.has_row)
    is_spooled = isinstance(first.target, Spooled)
    target, lower, upper = first.target, first.lower, first.upper
    if not is_spooled:
        shifted = (rows.target + np.int32(shift) for rows, shift in zip(layers.rows, [*ends[:-1], 0]))
        target = np.concatenate(list(shifted))
        lower, upper = (np.concatenate([rows.bounds[side] for rows in layers.rows]) for side in (0, 1))
        np.minimum(np.maximum(lower, SMALLEST_BOUND, out=lower), upper, out=lower)

    rewards = {}
    for name in states.space.rewards:
        for is_upper, table in enumerate(states.earnings(name)):
            # One that reads the state alone is a state reward, so that `I=k` can take it.
            by_state, by_row = np.zeros(ends[-1]), np.zeros(len(action) + within)
            if len(table) == 1:
                by_state[: states.count] = table[0]
            else:
                by_row[: len(action)] = table[action, place]
            rewards[staging.name(reward_structure(name, bool(is_upper)))] = Reward(by_state, by_row)

    return (SpooledModel if is_spooled else IntervalMDP)(
        np.r_[0, np.cumsum(np.r_[layers.has_row.sum(1), np.ones(within, int)])],
        np.r_[0, np.cumsum(np.concatenate([rows.lengths for rows in layers.rows]))],
        target, lower, upper,
        labels=staging.labels(states.labels | dict(labels or {}), within),
        initial=states.initial,
        action_names=actions,
        action=np.pad(action, (0, within)),
        comment=comment,
        rewards=rewards,
    )  # fmt: skip
