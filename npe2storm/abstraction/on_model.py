"""Questions about the cells, answered on a model's layers."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from npe2storm.abstraction.assembly import assemble
from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.protocol import Estimate
from npe2storm.abstraction.recursion import Recursion
from npe2storm.abstraction.rows import SMALLEST_BOUND
from npe2storm.abstraction.spooling import mapped
from npe2storm.abstraction.step import Step
from npe2storm.abstraction.tracking import Tracking
from npe2storm.arrays import Bools, Floats, change_across
from npe2storm.engines.recursion import SETTLED, Seen
from npe2storm.pctl.course import LOST, WON, Course, Pair, Solver
from npe2storm.pctl.evaluate import AbstractionEvaluator, reward_of
from npe2storm.pctl.syntax import Expectation
from npe2storm.pctl.task import Solution, Task
from npe2storm.space.states import StateSpace

MOST_TRACKED = 60_000_000  # transitions of a product that only the native solver sees
PATIENCE = 900  # sweeps
MOST_ENCLOSED = 300_000  # transitions; with more, enclosing a value that settles slowly takes minutes
ESTIMATE_SWEEPS = 300  # after which it is extrapolated


def evaluator_of(space: StateSpace, solve: Solver) -> AbstractionEvaluator:
    ranges = {name: reward.range for name, reward in space.rewards.items()}

    def escapes(formula: Expectation) -> Bools:
        reward, steps = (
            space.rewards[reward_of(formula, ranges)],
            (formula.steps or 0) - (formula.kind == "C"),
        )
        beyond = np.tile(np.array(reward.unbounded)[:, None], space.n_states - space.n_cells)
        return np.c_[reward.may_escape(space.grid, *space.grid.boxes, steps), beyond]

    return AbstractionEvaluator(space.labels, space.maybe, solve, ranges, escapes)


def staged_task(task: Task, layers: Layers) -> Task:
    """From one whose sets are over the places, to the same on the assembled model."""
    is_open = task.stay & (~task.goal | bool(task.first))
    # No solver need visit the states within a step that only decided places lead to.
    _, *reached = layers.reached(layers.row_of[layers.has_row & is_open[:, None]])
    within = [np.bincount(own, minlength=len(rows)) > 0 for own, rows in zip(reached, layers.rows[1:])]
    stay, stages = np.concatenate([task.stay, *within]), len(layers.rows)
    goal = np.pad(task.goal, (0, len(stay) - len(task.goal)))
    return replace(
        task, stay=stay, goal=goal, first=task.first * stages, last=task.last and task.last * stages
    )


class ModelSolver:
    """A landing state takes its sets from its cell. So a nested threshold, which must hold at every point,
    is judged on the cells alone. `used` has the (places, actions) on which the solutions so far rest."""

    def __init__(self, layers: Layers) -> None:
        self.layers, self.states, self.space = layers, layers.states, layers.states.space
        self.solved: dict[object, tuple[Course, Solution]] = {}
        self.used: Bools = np.zeros_like(layers.has_row)

    @cached_property
    def step(self) -> Step:
        return Step(self.in_memory(self.layers))

    @staticmethod
    def in_memory(layers: Layers) -> Layers:
        return (
            layers
            if isinstance(layers.rows[0].target, np.ndarray)
            else replace(layers, rows=(mapped(layers.rows[0]),))
        )

    def __call__(self, pessimistic: Course, optimistic: Course) -> Pair:
        own = slice(self.space.n_states)
        worst, best = (
            replace(s, low=s.low[own], high=s.high[own]) for s in map(self.solve, (pessimistic, optimistic))
        )
        return worst, best

    def solve(self, course: Course) -> Solution:
        """Per place, though the values hold only at the starts and beyond the cells."""
        if (key := course.key) not in self.solved:
            self.solved[key] = course, self._solved(course)
        return self.solved[key][1]

    def estimate(self, worst: Course, best: Course) -> Estimate:
        """At the starts. Relaxes the pessimistic course towards the optimistic one, a cause at a time."""
        cells = self.space.n_cells
        hopeful_beyond = replace(worst, letter=np.r_[worst.letter[:cells], best.letter[cells:]])

        def at_centres(course: Course, helped: bool = False, blank_letter: int | None = None) -> Floats:
            step = self.step.estimating(helped)
            recursion = Recursion(step, course, blank_letter=blank_letter, sweeps=ESTIMATE_SWEEPS)
            return recursion.solve().low[self.states.starts]

        surely = left = at_centres(worst)
        if not np.array_equal(worst.ends_beyond(cells)[:, :-1], best.ends_beyond(cells)[:, :-1]):
            left = at_centres(hopeful_beyond, blank_letter=worst.letter[-1])
        within = np.r_[self.states.starts, self.states.arrivals]
        lost = left if self.layers.tried[within].all() else at_centres(hopeful_beyond)
        possibly = lost if np.array_equal(hopeful_beyond.letter, best.letter) else at_centres(best)
        swing = at_centres(best, helped=True) - possibly if self.layers.is_disturbed else None
        grid = possibly - lost
        grid[:cells] += _variation(surely[:cells], worst.first[worst.letter[:cells]] >= 0, self.space)
        return replace(Estimate.between(surely, left, lost, possibly, grid), disturbances=swing)

    def _solved(self, course: Course) -> Solution:
        if not course.order(self.space.n_cells).repeats:
            return Recursion(self.step, course, watch=self._note).solve()
        if self.layers.leaks:  # then rising and falling iterates meet
            found = Recursion(self.step, course, watch=self._note, sweeps=PATIENCE).solve()
            if not found.cut_short or self.layers.transitions > MOST_ENCLOSED:
                rest = (1 if found.cut_short else 8 * SETTLED) * (-1 if course.maximise_intervals else 1)
                other = (found.low + rest).clip(0, 1)
                return replace(found, low=np.minimum(found.low, other), high=np.maximum(found.low, other))
        return self._enclosed(course)

    def _note(self, seen: Seen) -> None:
        distance = np.nan_to_num(np.abs(seen.by_action - seen.expected[:, None]), nan=np.inf)
        taken = np.where(self.used[seen.places] & (distance == 0), -1, distance).argmin(1)
        self.used[seen.places[seen.is_open], taken[seen.is_open]] = True

    def _enclosed(self, course: Course) -> Solution:
        """Where iterates settle too slowly, the native solver encloses the value of an
        until on the product with the course."""
        from npe2storm.engines.native.engine import NativeEngine

        tracked = Tracking(self.states, [course]).product(self.step.layers, MOST_TRACKED)
        (stage,), layers = tracked.stages, tracked.layers
        task = Task(stage != LOST, stage == WON, 0, None, course.maximise_policy, course.maximise_intervals)
        model = assemble(layers, ("",) * layers.has_row.shape[1])
        found = NativeEngine(model, SMALLEST_BOUND).solve(staged_task(task, layers))
        own, policy = slice(self.states.count), None
        if found.policy is not None:
            going = np.flatnonzero(stage >= 0)
            action, place = (
                model.action[model.state_start[going] + found.policy[0, going]],
                layers.states.original[going],
            )
            self.used[place, action] = True
            if course.maximise_policy != course.maximise_intervals:
                # Where all is lost, any action will do.
                matters = (found.low > 0 if course.maximise_policy else found.high < 1)[going]
                matters &= self.layers.tried[place, action]
                recursion = Recursion(self.step, course)
                recursion.choices[stage[going][matters], place[matters]] = action[matters]
                policy = recursion.completed(recursion.choices)
        return Solution(found.low[own], found.high[own], policy, found.iterations)


def _variation(values: Floats, is_open: Bools, space: StateSpace) -> Floats:
    """Within each cell, as its undecided neighbours suggest."""
    values = np.where(is_open, values, np.nan).reshape(space.grid.shape)
    along = (
        change_across(values, index) for index, axis in enumerate(space.grid.axes) if axis.most_values > 1
    )
    return sum(along, np.zeros(space.grid.shape)).ravel()
