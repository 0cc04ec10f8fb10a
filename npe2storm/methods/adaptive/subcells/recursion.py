"""The recursions (2.11) and (2.12) on sub-cells, with `BellmanOperator` in place of an interval matrix.

Every recursion here finds a lower bound; an upper bound is 1 minus the lower bound on failing.
"""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.methods.adaptive.subcells.bellman import Allowance, BellmanOperator
from npe2storm.methods.adaptive.subcells.lattice import SubAxis, across_sub_cells
from npe2storm.methods.adaptive.trend_boxes import ActionLaw
from npe2storm.pctl.task import Solution, Task
from npe2storm.runtime.progress import track
from npe2storm.space.states import StateSpace

SETTLED = 2e-6  # an unbounded recursion ends when no value moves by more
SWEEP_WORK = 3e8  # or after about this many backups of a point; every iterate is a valid bound


class SubcellEngine:
    """Answers tasks with bounds that hold for every point of each cell."""

    def __init__(
        self, space: StateSpace, actions: list[ActionLaw], supported: Bools, widths: Floats, sigmas: float
    ) -> None:
        self.space, self.supported = space, supported.T.reshape(-1, *space.grid.shape)
        limits = np.concatenate([action.law.limits for action in actions]).T
        self.axes = [SubAxis.of(*each) for each in zip(space.grid.axes, widths, limits)]
        wanted = self.spread(self.supported)
        for index in range(1, wanted.ndim):  # from sub-cells to their vertices
            wanted = np.insert(wanted, 0, False, index) | np.insert(wanted, wanted.shape[index], False, index)
        sharing = [list(group) for _, group in groupby(range(len(actions)), lambda index: actions[index].law)]
        self.backups = [
            BellmanOperator(self.axes, [actions[index] for index in group], wanted[group], sigmas)
            for group in track(sharing, "Placing sub-cells", len(sharing))
        ]
        self.roughness = np.max([backup.roughness for backup in self.backups], axis=0)
        self.points = sum(len(backup.images) for backup in self.backups)
        slots = [np.r_[0, axis.owner + 1, axis.coarse.cells + 1] for axis in self.axes]
        self.state_of_slot = space.state_of_slot[np.ix_(*slots)]

    def solve(self, task: Task, allowance: Allowance = Allowance.EVERYTHING) -> Solution:
        recursion = _Recursion(self, task, allowance)
        values = recursion.run()
        policy = None
        if recursion.commits:
            policy = np.zeros((len(recursion.policy), self.space.n_states), np.int16)
            for step, choice in enumerate(reversed(recursion.policy)):
                policy[step, : self.space.n_cells] = choice.ravel()
        return Solution(values, values, policy, recursion.sweeps)

    def at_centres(self, task: Task, without_data: float | None = None) -> Floats:
        """Per cell, the estimate at its centre. A place without data is worth `without_data`, by default
        as much as `unknown`."""
        return _Recursion(self, task, Allowance.NOTHING, without_data).run()[: self.space.n_cells]

    def spread(self, per_cell: np.ndarray) -> np.ndarray:
        """From cells to sub-cells, on the last axes."""
        for index, axis in enumerate(self.axes, -len(self.axes)):
            per_cell = per_cell.take(axis.owner, index)
        return per_cell

    def gather(self, combine: np.ufunc, per_sub_cell: Floats) -> Floats:
        """From sub-cells to cells, on the last axes."""
        for index, axis in enumerate(self.axes, -len(self.axes)):
            per_sub_cell = combine.reduceat(per_sub_cell, axis.starts, index)
        return per_sub_cell

    def central(self, at_vertices: Floats) -> Floats:
        """From vertices to the cells' centres, on the last axes."""
        for index, axis in enumerate(self.axes, -len(self.axes)):
            place = np.interp(axis.coarse.centres, axis.fine.lines, np.arange(axis.fine.cells + 1))
            left, right = (at_vertices.take(place.astype(int) + side, index) for side in (0, 1))
            at_vertices = left + (place % 1).reshape(-1, *[1] * (-index - 1)) * (right - left)
        return at_vertices

    @cached_property
    def unsupported(self) -> Bools | None:
        """(actions, *sub-cells)"""
        return None if self.supported.all() else self.spread(~self.supported)


@dataclass(frozen=True, eq=False)
class _Values:
    inside: Floats  # per sub-cell, or per cell after the last backup
    beyond: Floats  # per outside state, then unknown


class _Recursion:
    def __init__(
        self, engine: SubcellEngine, task: Task, allowance: Allowance, without_data: float | None = None
    ) -> None:
        self.engine, self.task, self.allowance, self.without_data = engine, task, allowance, without_data
        self.flipped = task.maximise_intervals and allowance is not Allowance.NOTHING
        self.success, self.failure = (0, 1) if self.flipped else (1, 0)
        self.maximise = task.maximise_policy != self.flipped
        # A bound that the policy is to attain takes one action per cell; any other, the best per point.
        self.commits = self.maximise and allowance is not Allowance.NOTHING and len(engine.supported) > 1
        self.policy: list[Ints] = []  # last step first
        self.sweeps = 0
        cells, shape = engine.space.n_cells, engine.space.grid.shape
        self.stay, self.goal = (states[:cells].reshape(shape) for states in (task.stay, task.goal))
        self.fine_stay, self.fine_goal = engine.spread(self.stay), engine.spread(self.goal)

    def run(self) -> Floats:
        """The value of every state."""
        task = self.task
        if task.last is None:
            values, steps = self.fixed_point(), range(task.first - 1, -1, -1)
            if not task.first:
                values = self.sweep(
                    values, reaching=True, final=True, choice=self.policy[0] if self.commits else None
                )[0]
        else:
            values, steps = self.start(self.failure, final=task.last == 0), range(task.last - 1, -1, -1)
        for step in track(steps, "Bounding on sub-cells", len(steps)):
            values, choice = self.sweep(values, reaching=step >= task.first, final=step == 0)
            self.policy += [choice] if choice is not None else []
        result = np.r_[values.inside.ravel(), values.beyond].astype(float)
        return 1 - result if self.flipped else result

    def start(self, undecided: float, final: bool = False) -> _Values:
        stay, goal = (self.stay, self.goal) if final else (self.fine_stay, self.fine_goal)
        cells = self.engine.space.n_cells
        inside = self.settle(np.float32(undecided), stay, goal)
        return _Values(
            inside, self.settle(np.float32(self.failure), self.task.stay[cells:], self.task.goal[cells:])
        )

    def fixed_point(self) -> _Values:
        """Iterates that rise from 0 are all lower bounds, wherever they stop."""
        values, choice = self.iterate(None)
        if choice is not None:  # its actions changed on the way, so the last ones must prove their value
            self.policy.append(choice)
            values, _ = self.iterate(choice)
        return values

    def iterate(self, fixed: Ints | None) -> tuple[_Values, Ints | None]:
        bounding = self.allowance is Allowance.EVERYTHING
        values = self.start(0 if bounding else self.failure)
        values = replace(values, beyond=self.step_beyond(values, reaching=True))  # these change no more
        most = np.clip(SWEEP_WORK / (self.engine.points + 20_000), 60, 5000 if bounding else 300)
        stride, recent = int(most) // 6, deque[Floats](maxlen=3)
        for sweep in track(range(1, 6 * stride + 1), "Bounding on sub-cells"):
            previous, (values, choice) = values, self.sweep(values, reaching=True, final=False, choice=fixed)
            if bounding:  # or rounding in the margins would never settle
                np.maximum(values.inside, previous.inside, out=values.inside)
            if np.abs(values.inside - previous.inside).max() < SETTLED:
                return values, choice
            if sweep % stride == 0:
                recent.append(values.inside)
        return (values if bounding else replace(values, inside=_limit(*recent))), choice

    def settle(self, expected: Floats | np.float32, stay: Bools, goal: Bools | None) -> Floats:
        values = np.where(stay, expected, np.float32(self.failure))
        return values if goal is None else np.where(goal, np.float32(self.success), values)

    def sweep(
        self, values: _Values, reaching: bool, final: bool, choice: Ints | None = None
    ) -> tuple[_Values, Ints | None]:
        """One step back in time; the `final` one gives values per cell. Before the window opens the
        goal does not count, and the step is not `reaching`."""
        engine, cells, unknown = self.engine, self.engine.space.n_cells, values.beyond[-1]
        self.sweeps += 1
        slots = np.r_[np.zeros(cells, np.float32), values.beyond][engine.state_of_slot]
        slots[(slice(1, -1),) * slots.ndim] = values.inside
        by_action = np.concatenate(
            [backup(slots, unknown, self.allowance, final) for backup in engine.backups]
        )
        blank = np.float32(unknown if self.without_data is None else self.without_data)

        if final and self.allowance is Allowance.NOTHING:
            by_action = np.where(engine.supported, engine.central(by_action), blank)
        else:
            roughness = engine.roughness * (self.allowance is not Allowance.NOTHING)
            # The answer must hold at the cell's worst point, not only as noise sees the cell.
            by_action = across_sub_cells(by_action, np.ones_like(roughness) if final else roughness)
            if engine.unsupported is not None:
                by_action[engine.unsupported] = blank
        if self.commits:
            if choice is None:
                choice = self.choose(by_action, final)
            expected = np.take_along_axis(by_action, engine.spread(choice)[None], 0)[0]
        else:
            expected = by_action.max(0) if self.maximise else by_action.min(0)
        if final and self.allowance is not Allowance.NOTHING:
            expected = engine.gather(np.minimum, expected)

        stay, goal = (self.stay, self.goal) if final else (self.fine_stay, self.fine_goal)
        inside = self.settle(expected, stay, goal if reaching else None)
        return _Values(inside, self.step_beyond(values, reaching)), choice

    def step_beyond(self, values: _Values, reaching: bool) -> Floats:
        """Every state beyond the cells leads to `unknown`."""
        task, cells = self.task, self.engine.space.n_cells
        return self.settle(values.beyond[-1], task.stay[cells:], task.goal[cells:] if reaching else None)

    def choose(self, by_action: Floats, final: bool) -> Ints:
        """Per cell, the action that is best on average; at the first step, best at its worst point."""
        score = self.engine.gather(np.add, by_action)
        if final:
            score = self.engine.gather(np.minimum, by_action) + 1e-4 * score / score.max(0).clip(1e-30)
        return np.where(self.engine.supported, score, -1).argmax(0)


def _limit(first: Floats, second: Floats, third: Floats) -> Floats:
    """Where evenly spaced iterates end if they go on slowing as they do (Aitken). It is no bound."""
    earlier, later = (np.abs(change).sum(dtype=float) for change in (second - first, third - second))
    ratio = min(later / max(earlier, 1e-30), 1 - 1e-6)
    return (third + (third - second) * np.float32(ratio / (1 - ratio))).clip(0, 1)
