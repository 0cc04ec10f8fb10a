"""What the recursion on sub-cells tells the interval model."""

import numpy as np

from npe2storm.abstraction.profile import UNBOUNDED_STEPS, Profile
from npe2storm.arrays import Floats, Ints
from npe2storm.methods.adaptive.subcells.operator import SubcellOperator
from npe2storm.pctl.task import Task


class Profiler:
    """Watches the steps of one task's recursion, from the last to the first."""

    def __init__(self, profile: Profile, operator: SubcellOperator, task: Task) -> None:
        self.profile, self.operator, self.task = profile, operator, task
        self.steps = max(task.first, 1) if task.last is None else task.last
        self.seen = 0
        profile.sets += [task.stay, task.goal]

    def __call__(self, values: Floats, by_action: Floats, expected: Floats, choice: Ints | None) -> None:
        operator, task, step = self.operator, self.task, self.steps - (seen := self.seen + 1)
        self.seen, inside = seen, slice(operator.n_sub_cells)
        undecided = operator.places(task.stay & ~(task.goal & (step >= task.first)))[inside].reshape(
            operator.shape
        )
        owners = [axis.owner for axis in operator.axes]
        if step or task.last is None:  # the first step is taken from the cells
            self.profile.add_step(expected * (UNBOUNDED_STEPS if task.last is None else 1), undecided, owners)
        if choice is not None:
            self.profile.add_choice(choice)
        elif len(by_action) > 1:
            self.profile.add_least(by_action, undecided, owners)
        if seen == 1 or step == 0:
            sums = operator.gather(
                np.add, np.stack([values[inside].reshape(operator.shape), np.ones_like(expected)])
            )
            self.profile.add_values(np.r_[(sums[0] / sums[1]).ravel(), values[operator.n_sub_cells :]])
