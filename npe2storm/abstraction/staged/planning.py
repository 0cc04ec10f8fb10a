"""From a law and a budget to its model: small pilot models show where the landing states are needed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from npe2storm.abstraction.layers import Allowed, Layers, Layout
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.on_model import evaluator_of
from npe2storm.abstraction.recursion import Recursion
from npe2storm.abstraction.rows import MOST_TRANSITIONS
from npe2storm.abstraction.staged.builder import build_layers
from npe2storm.abstraction.staged.grading import SMALL, Graded, Grader, Slopes
from npe2storm.abstraction.staged.limits import MOST_BUILT, most_built, too_large
from npe2storm.abstraction.staged.motion import Motion, Sources
from npe2storm.abstraction.staged.tuning import TUNING
from npe2storm.abstraction.step import Step
from npe2storm.abstraction.tracking import TooLarge
from npe2storm.arrays import Floats, Ints
from npe2storm.engines.recursion import Seen
from npe2storm.pctl.course import Course
from npe2storm.pctl.syntax import horizon, operands, operators
from npe2storm.pctl.task import Solution
from npe2storm.runtime.progress import track
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace

# By default a model has at most so many transitions, and so many times the steps that Storm takes on it.
BUDGET, CHECKED_WORK = 7_500_000, 300_000_000
PRICE = 0.8e-10  # the width that is not worth one more transition at one more of those steps
SETUP = 35  # steps that Storm's reading and preparing of a transition cost as much as
FEWEST = 200_000  # however long the horizon
UNBOUNDED_STEPS = 40  # that a run without a horizon is taken to last
PILOTS = 0.005, 0.02, 0.08  # their shares of the budget
FURTHER_PILOT, LARGE = 0.25, 300_000  # its share, and the least model for which it pays
PILOT_GROWTH = 2.5  # the least from one to the next
SMALL_SCALE = 4.0  # what a small pilot has beyond so many times its foreseen size does not grow with it
PILOT_SWEEPS = 24
MOST_FUNCTIONS = 6  # of a recursion, that are held against the samples
OVERSHOOT, RETRIES = 1.25, 2  # a model that grows so far beyond its budget is begun again, half as large
PRUNED_TO = 3  # actions that a place is foreseen to keep

# Takes a pilot's states, and some of the value functions of a lower bound on them.
Check = Callable[[ModelStates, list[Floats]], None]


class Planner:
    def __init__(self, space: StateSpace, motion: Motion, start: Floats | None, allowed: Allowed) -> None:
        self.space, self.motion, self.start, self.allowed = space, motion, start, allowed
        # With one thing to decide, stages have nothing to split.
        decided = (
            sum(not axis.is_mode for axis in space.grid.axes) + motion.is_disturbed + motion.scales.has_sets
        )
        self.flat = allowed.flat or not allowed.landing or decided < 2
        parts = set(operators(*allowed.formulas))
        self.steps = sum(UNBOUNDED_STEPS if horizon(part) is None else horizon(part) or 0 for part in parts)
        is_nested = any(operators(*operands(formula)) for formula in allowed.formulas)
        self.grader = Grader(space, motion, self.flat, allowed.within_cells or is_nested)
        self.loss, self.most = 1.0, most_built(allowed.budget)
        self.gain = 1.0  # how many times as large the model may be built, since actions will be pruned
        # Of the last pilot: its transitions, and its widest question's width over the initial cells.
        self.slopes: Slopes | None = None
        self.built, self.width = 0, 0.0

    def layout(self, check: Check | None = None) -> Layout:
        for share in track((*PILOTS, FURTHER_PILOT), "Planning"):
            if share != FURTHER_PILOT or self._is_worth_another_pilot():
                self._pilot(share, check if share == PILOTS[-1] else None)
        graded = self._graded()
        if splits := self._splits(graded):
            self.grader.cells = self._pieces[0]
            graded = self._graded()
        unshared = graded.from_cells / min(self.grader.scale, 1)
        is_crowded = unshared > self._budget(graded) / 2 and self.motion.n_actions > PRUNED_TO
        wanted = self.allowed.actions
        if prunes := bool(self.allowed.formulas) and (
            wanted == "useful" or (wanted == "auto" and is_crowded)
        ):
            self.gain = max(self.motion.n_actions / (PRUNED_TO - 1), 1)
            graded = self._graded()
        self.loss = graded.loss / max(graded.loss + graded.other, 1e-300)
        if not self.allowed.landing:
            own = self.grader.foreseen(self.space.grid, 0, 0)
            graded, self.loss = replace(own, states=ModelStates(self.space), transitions=0), 0.0
        size = round(graded.transitions + graded.from_cells)
        # The builder has a limit of its own.
        return Layout(size, lambda *_: self._within_budget(graded, splits), prunes, np.inf)

    def _pilot(self, share: float, check: Check | None) -> None:
        pilot = self._graded(share)
        if share < PILOTS[-1] and self.built > share * self._room(pilot):
            return  # the one before was already as large
        with self._refusing():
            layers = self._built(pilot.states, self.most, with_starts=False)
        if not self.flat:
            bare = pilot.transitions / self.grader.scale
            self.grader.scale = min(layers.transitions / bare, SMALL_SCALE if bare < SMALL else np.inf)
        self.slopes, self.built = Slopes(pilot.states), layers.transitions
        self._study(layers, self.slopes, check)

    def _is_worth_another_pilot(self) -> bool:
        """Where a pilot has lost most, its slopes are those of its own losses. The price then buys far too
        many landing states."""
        if self.motion.is_proved or self.width < 0.5:
            return False
        final, least = self._graded(), max(PILOT_GROWTH * self.built, LARGE / self.allowed.copies)
        return least < final.transitions < self._room(final) / 2

    def _graded(self, share: float = 1.0) -> Graded:
        """For a pilot with that share of the budget, or for the model itself."""

        def fits(graded: Graded) -> bool:
            """Pilots must grow, or what each node costs at any size would be taken for a cost per state."""
            least = max(SMALL, min(PILOT_GROWTH * self.built, self._room(graded) / 4))
            return graded.transitions <= max(share * self._room(graded), least * (share < 1))

        def price(graded: Graded) -> float:
            """Of a transition, as a width."""
            work = (self.steps * graded.stages + SETUP) * self.allowed.copies * (self.allowed.budget is None)
            return PRICE * work / (share**1.5 * self.gain * self.motion.scales.effort)

        return self.grader.graded(self.slopes, fits, price)

    def _room(self, graded: Graded) -> float:
        """However many the cells take, landing states get some."""
        budget = self._budget(graded)
        wanted = min(budget * self.gain, max(budget, MOST_BUILT / 4), self.most / 2)
        return max(wanted - graded.from_cells, wanted / 3)

    def _within_budget(self, graded: Graded, splits: bool) -> Layers:
        """Pilots foresee little of a model with sets, whose kind of aims goes with its landing states."""
        most = round(OVERSHOOT * max(graded.transitions + graded.from_cells, self._budget(graded)))
        for _ in range(RETRIES * (self.motion.scales.has_sets and self.allowed.landing)):
            with suppress(TooLarge):
                return self._final(graded.states, splits, min(most, self.most))
            self.grader.scale *= 2
            graded = self._graded()
        with self._refusing():
            return self._final(graded.states, splits, self.most)

    def _budget(self, graded: Graded) -> float:
        usual = np.clip(CHECKED_WORK / max(self.steps * graded.stages, 1), FEWEST, BUDGET)
        usual = min(self.motion.scales.effort * usual, MOST_TRANSITIONS)
        return float(usual if self.allowed.budget is None else self.allowed.budget) / self.allowed.copies

    def _splits(self, graded: Graded) -> bool:
        """Whether pieces of cells gain more than a little, and at most double the model."""
        if self.flat or self.motion.is_disturbed or graded.slant <= TUNING.enough * graded.other:
            return False
        added = self.grader.foreseen(graded.states.grid, 0, 0, self._pieces[0]).from_cells - graded.from_cells
        return added < min(max(graded.transitions, 10 * SMALL), self._budget(graded) / 4)

    @cached_property
    def _pieces(self) -> tuple[Grid, Ints, Ints]:
        """Each cell cut in three along each continuous axis. With each piece's cell and number."""
        axes, cell, piece = [], np.zeros((), int), np.zeros((), int)
        for axis in self.space.grid.axes:
            count = 3 if axis.values is None else 1
            along = np.arange(count * axis.cells)
            lines = np.interp(np.arange(len(along) + 1) / count, np.arange(axis.cells + 1), axis.lines)
            axes.append(replace(axis, lines=lines))
            cell = np.add.outer(cell * axis.cells, along // count)
            piece = np.add.outer(piece * count, (along - 1) % count)
        return Grid(tuple(axes)), cell.ravel(), piece.ravel()

    def _final(self, states: ModelStates, splits: bool, most: int) -> Layers:
        layers = self._built(replace(states, start=self.start), most, with_starts=True, splits=splits)
        return layers.flattened() if self.flat else layers

    def _built(self, states: ModelStates, most: int, with_starts: bool, splits: bool = False) -> Layers:
        of = partial(Sources.of, is_closed=self.motion.is_proved)
        sources = [] if states.landing is None else [of(states.landing, states.arrivals, states.roughness)]
        if splits:
            grid, cell, piece = self._pieces
            sources.append(of(grid, cell + states.count * piece))
        elif with_starts:
            sources.append(of(self.space.grid, np.arange(self.space.n_cells)))
        if states.start is not None:
            sources.append(Sources(tuple((x[None], x[None]) for x in states.start), states.starts[-1:]))
        return build_layers(states, self.motion, sources, self.flat, most)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            raise too_large(self.space.grid, self.motion.n_actions, self.allowed.budget) from None

    def _study(self, layers: Layers, slopes: Slopes, check: Check | None) -> None:
        """Both bounds show where they lose. Where they have lost all, the estimate shows what matters."""
        bound, states, self.width = Step(layers), layers.states, 0.0

        def solved(course: Course, step: Step) -> Solution:
            stages = list[Seen]()
            stride, last = len(course.moves) // MOST_FUNCTIONS + 1, np.zeros(states.count)

            def watch(seen: Seen) -> None:
                if seen.stage % stride == 0 or course.automaton or not stages:
                    stages.append(replace(seen, weight=max(seen.weight, stride)))
                last[seen.places] = seen.expected

            recursion = Recursion(step, course, watch=watch, chooses=False, sweeps=PILOT_SWEEPS)
            values = recursion.solve(from_starts=False).low
            slopes.add(step, stages)
            if check and step.is_bound:
                check(states, [seen.values for seen in stages[:: len(stages) // MOST_FUNCTIONS + 1]])
            # A nested threshold needs values at the cells, and a pilot has no rows for those.
            at_cells = last[states.place_of(self.space.grid.centres)]
            is_open = course.first[course.letter[: len(at_cells)]] >= 0
            values[: len(at_cells)][is_open] = (1 - at_cells if recursion.flipped else at_cells)[is_open]
            return Solution(values[: self.space.n_states], values[: self.space.n_states])

        def both(pessimistic: Course, optimistic: Course) -> tuple[Solution, Solution]:
            solved(pessimistic, bound.estimating())
            worst, best = solved(pessimistic, bound), solved(optimistic, bound)
            self.width = max(self.width, float(np.mean((best.low - worst.low)[self.space.initial])))
            return worst, best

        evaluator = evaluator_of(self.space, both)
        for formula in self.allowed.formulas:
            evaluator.bounds(formula)
