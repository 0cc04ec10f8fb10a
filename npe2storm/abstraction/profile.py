"""What a problem's own recursions show about where its model's transitions are best spent."""

from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush

import numpy as np
from scipy.ndimage import maximum_filter1d

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.bellman import row_values
from npe2storm.engines.recursion import Reaching, backwards
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.task import Solution, Task
from npe2storm.space.grid import Grid

MOST_PARTS = 32  # of a cell, on one axis
MOST_REFINEMENTS = 20_000
MOST_KEPT_VALUES = 4
# A model's own values vary further from an edge than the true ones, by up to a landing state a step. So
# a slab counts for at least this share of its neighbour.
SPREAD = 0.5
# An action is as good as another within rounding, and this share of the distance to 0 or 1: far less than the
# margin for sampling error that both values carry.
ROUNDING, AS_GOOD = 5e-6, 2e-3
UNBOUNDED_STEPS = 20  # that a run without a horizon is taken to last

Loss = Callable[
    [int, float], float
]  # from an axis and a landing state's width to the share of it that is lost


class Profile:
    def __init__(self, grid: Grid, n_actions: int) -> None:
        self.grid = grid
        # Per axis and slab of cells: how much the expected value changes across it, summed over the steps.
        self.change = [np.zeros(axis.cells) for axis in grid.axes]
        self.useful: Bools = np.zeros((n_actions, *grid.shape), bool)  # best for some bound at some step
        self.values: list[Floats] = []  # some of the value functions, per state
        self.sets: list[Bools] = []  # of states, in which its runs go on or end
        self.width = 0.0  # the mean width of the tighter bounds, summed over the properties

    def add_step(self, expected: Floats, undecided: Bools, owners: Sequence[Ints]) -> None:
        """The arrays lie on sub-cells, and `owners` gives each one's cell along each axis."""
        for axis, (owner, change) in enumerate(zip(owners, self.change)):
            along, counts = np.moveaxis(expected, axis, 0), np.moveaxis(undecided, axis, 0)
            steps = np.abs(np.diff(along, axis=0)) * (counts[1:] & counts[:-1])
            mean = steps.reshape(len(steps), expected.size // len(along)).mean(1)
            change += (
                np.bincount(owner[1:], mean, len(change)) + np.bincount(owner[:-1], mean, len(change))
            ) / 2

    def watch(self, model: IntervalMDP, task: Task) -> Solution:
        """Follows a task on a model without landing states; one without a horizon, for some steps."""
        shape, cells = self.grid.shape, self.grid.n_cells
        best = np.maximum if task.maximise_policy else np.minimum

        def expect(values: Floats, step: int) -> Floats:
            expected = best.reduceat(
                row_values(model, values, task.maximise_intervals), model.state_start[:-1]
            )
            undecided = (task.stay & ~(task.goal & (step >= task.first)))[:cells].reshape(shape)
            if step:  # the first step is taken from the cells
                self.add_step(expected[:cells].reshape(shape), undecided, list(map(np.arange, shape)))
            return expected

        steps = task.first + UNBOUNDED_STEPS if task.last is None else task.last
        values = backwards(
            expect, Reaching(task.stay, task.goal, task.first), task.goal * 1.0, steps, "Studying"
        )
        return Solution(values, values)

    def add_least(self, by_action: Floats, undecided: Bools, owners: Sequence[Ints]) -> None:
        """Keeps an action that gives the least value at each sub-cell; one that is kept already, if it
        does."""
        kept = self.useful[np.ix_(np.arange(len(self.useful)), *owners)]
        least = by_action.min(0)
        as_good = least + ROUNDING + AS_GOOD * np.minimum(least, 1 - least)
        lacking = undecided & (by_action.min(0, initial=np.inf, where=kept) > as_good)
        cells = [owner[index] for owner, index in zip(owners, np.nonzero(lacking))]
        self.useful[(by_action[:, lacking].argmin(0), *cells)] = True

    def add_choice(self, choice: Ints) -> None:
        np.put_along_axis(self.useful, choice.clip(0)[None], True, 0)

    def add_values(self, per_state: Floats) -> None:
        self.values = [*self.values, per_state][-MOST_KEPT_VALUES:]

    def kept(self) -> Bools:
        """(cells, actions), with at least one action in each cell."""
        kept = self.useful.reshape(len(self.useful), -1).T.copy()
        kept[~kept.any(1), 0] = True
        return kept

    def refinements(self, loss: Loss, enough: float) -> list[tuple[int, int]]:
        """Each is an axis and a slab that gets one more part, the best bargain first. They end once the
        width that the landing states are foreseen to add is below `enough`.

        A slab whose parts have the width w adds its change times w times `loss`, over twice the range."""
        axes = self.grid.axes
        weights = [_spread(change) / (2 * axis.length) for axis, change in zip(axes, self.change)]
        widths, parts = [np.diff(axis.lines) for axis in axes], [np.ones(axis.cells, int) for axis in axes]

        def added(axis: int, slab: int, count: int) -> float:
            width = widths[axis][slab] / count
            return weights[axis][slab] * width * loss(axis, width)

        def offer(axis: int, slab: int) -> tuple[float, int]:
            count = parts[axis][slab]
            is_spent = count >= min(MOST_PARTS, axes[axis].most_values)
            return 0.0 if is_spent else added(axis, slab, count + 1) - added(axis, slab, count), slab

        offers = [[offer(index, slab) for slab in range(axis.cells)] for index, axis in enumerate(axes)]
        left = sum(
            added(i, slab, 1)
            for i, axis in enumerate(axes)
            if axis.most_values > 1
            for slab in range(axis.cells)
        )
        counts, taken = [axis.cells for axis in axes], list[tuple[int, int]]()
        for heap in offers:
            heapify(heap)
        while left > enough and len(taken) < MOST_REFINEMENTS:
            # One more part multiplies the model's size by a factor that falls with the axis's count.
            axis = min(range(len(axes)), key=lambda index: offers[index][0][0] * counts[index])
            gain, slab = heappop(offers[axis])
            if not gain:
                break
            parts[axis][slab] += 1
            counts[axis], left = counts[axis] + 1, left + gain
            heappush(offers[axis], offer(axis, slab))
            taken.append((axis, slab))
        return taken


def _spread(change: Floats) -> Floats:
    for _ in range(min(len(change), 12)):
        change = np.maximum(change, SPREAD * maximum_filter1d(change, 3))
    return change
