"""Which action a policy takes where several are as good for its property.

First the safest, then the one that the nearest cells take, so that a policy neither gives up where its
goal is out of reach nor flickers from cell to cell. Arrays have the shape (actions, *cells).
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.task import Task

SAFE_STEPS = 3  # looked ahead: a push must show in the speed, and the speed in the position
AS_SAFE = 1e-3  # chances of staying safe that differ by less are taken as equal


def danger(task: Task, n_cells: int) -> Task:
    """The least chance of meeting what the policy of `task` is to avoid, from the next step on. Nothing
    is known of a run that has left the cells, so that is a danger too, unless it was the aim."""
    bad = ~(task.stay | task.goal) if task.maximise_policy else task.goal.copy()
    bad[n_cells:] |= ~task.goal[n_cells:] if task.maximise_policy else True
    return replace(
        task,
        stay=np.ones_like(bad),
        goal=bad,
        first=1,
        last=SAFE_STEPS,
        maximise_policy=False,
        maximise_intervals=True,
    )


def break_ties(best: Bools, risk: Floats) -> Ints:
    """Per cell, one of its `best` actions. `risk` is the value of `danger` after each action."""
    risk = np.where(best, risk, np.inf)
    best = best & (risk <= risk.min(0) + AS_SAFE)
    # The action that is best in most cells serves where no neighbour's does.
    popularity = best.sum(tuple(range(1, best.ndim)), keepdims=True)
    choice = (best * (1 + popularity)).argmax(0)
    tied = best.sum(0) != 1
    if tied.all() or not tied.any():
        return choice
    nearest = distance_transform_edt(tied, return_distances=False, return_indices=True)
    neighbours = choice[tuple(nearest)]
    return np.where(np.take_along_axis(best, neighbours[None], 0)[0], neighbours, choice)
