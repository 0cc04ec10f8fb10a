"""Which action a policy takes where several are as good for its property.

First the safest, then the one that the nearest cells take, so that a policy neither gives up where its
goal is out of reach nor flickers from cell to cell.
"""

from dataclasses import replace
from math import prod

import numpy as np
import scipy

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


def break_ties(best: Bools, risk: Floats, shape: tuple[int, ...]) -> Ints:
    """Per place, one of its `best` actions. `risk` is the value of `danger` after each. Both are
    (places, actions), and the first places make a grid of that shape."""
    risk = np.where(best, risk, np.inf)
    best = best & (risk <= risk.min(1, keepdims=True) + AS_SAFE)
    # The action that is best in most places serves where no neighbour's does.
    choice, count = (best * (1 + best.sum(0))).argmax(1), prod(shape)
    tied = (best[:count].sum(1) != 1).reshape(shape)
    if tied.any() and not tied.all():
        nearest = scipy.ndimage.distance_transform_edt(tied, return_distances=False, return_indices=True)
        neighbours = choice[np.ravel_multi_index(tuple(nearest), shape).ravel()]
        choice[:count] = np.where(best[np.arange(count), neighbours], neighbours, choice[:count])
    return choice
