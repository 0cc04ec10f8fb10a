"""Each reward as two structures of the exported model: the least and the greatest that a step can earn."""

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.arrays import Ints
from npe2storm.imdp import Reward
from npe2storm.pctl.names import reward_structure


def model_rewards(states: ModelStates, state_of_row: Ints, action: Ints) -> dict[str, Reward]:
    """One that reads the state alone is a state reward, so that `I=k` can take it."""
    space, rewards = states.space, {}
    grids = [space.grid] if states.landing is None else [space.grid, states.landing]
    for name, reward in space.rewards.items():
        choices = reward.fixed.shape[1] if reward.depends_on_action else 1
        ends = [space.earnings(name, grid) for grid in grids]
        for side in (0, 1):
            tables = [
                np.broadcast_to(each[side], (choices, *grid.shape)).reshape(choices, -1)
                for each, grid in zip(ends, grids)
            ]
            tables.insert(1, np.full((choices, space.n_states - space.n_cells), reward.range[side]))
            table = np.hstack(tables)
            rewards[reward_structure(name, bool(side))] = (
                Reward(np.zeros(states.count), table[action, state_of_row])
                if choices > 1
                else Reward(table[0], np.zeros(len(action)))
            )
    return rewards
