"""The model that is exported: the abstraction's own, in step with the problem's path formulas."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npe2storm.abstraction.assembly import SpooledModel
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.on_model import Exported, OnCells
from npe2storm.abstraction.rows import SMALLEST_BOUND
from npe2storm.abstraction.tracking import TooLarge, Tracking
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.course import LOST, WON, Course, Question, Solver
from npe2storm.pctl.evaluate import AbstractionEvaluator
from npe2storm.pctl.names import fresh_name, nearest_valid_name
from npe2storm.pctl.parser import Property
from npe2storm.pctl.syntax import PathProbability
from npe2storm.pctl.task import Solution
from npe2storm.results.progress import readable
from npe2storm.space.states import StateSpace

log = logging.getLogger("npe2storm")


@dataclass(frozen=True, eq=False)
class PlainSolver:
    """For nested operators, on the model without copies. It is made only if there are any."""

    model: IntervalMDP
    states: ModelStates

    @cached_property
    def whole(self) -> IntervalMDP:
        return self.model.mapped() if isinstance(self.model, SpooledModel) else self.model

    @cached_property
    def _on_cells(self) -> OnCells:
        from npe2storm.engines.native.engine import NativeEngine

        engine = NativeEngine(self.whole, SMALLEST_BOUND, policies=False)
        return OnCells(engine, Exported.of(self.whole, self.states))

    def __call__(self, pessimistic: Question, optimistic: Question) -> tuple[Solution, Solution]:
        try:
            return self._on_cells.solve(pessimistic), self._on_cells.solve(optimistic)
        except TooLarge:
            return nothing_known(self.states.space)(pessimistic, optimistic)


def nothing_known(space: StateSpace) -> Solver:
    least, greatest = np.zeros(space.n_states), np.ones(space.n_states)
    return lambda *_: (Solution(least, least), Solution(greatest, greatest))


def evaluator_of(space: StateSpace, solve: Solver) -> AbstractionEvaluator:
    ranges = {name: reward.range for name, reward in space.rewards.items()}
    return AbstractionEvaluator(space.labels, space.maybe, solve, ranges)


def foreseen_copies(properties: Mapping[str, Property], space: StateSpace) -> float:
    """Of each state, before there is a model to solve nested operators on."""
    pairs = _courses(properties, evaluator_of(space, nothing_known(space))).values()
    with suppress(TooLarge):
        if pairs:
            return Tracking(ModelStates(space), [course for pair, _ in pairs for course in pair]).copies
    return 1.0


def tracked(properties: Mapping[str, Property], solver: PlainSolver, most: int) -> Exported:
    """While that would take more than `most` transitions, the largest automaton is left out."""
    states = solver.states
    followed = _courses(properties, evaluator_of(states.space, solver))
    while followed:
        courses = [course for pair, _ in followed.values() for course in pair]
        try:
            product = Tracking(states, courses).product(solver.whole, most)
            break
        except TooLarge as error:
            name = max(followed, key=lambda name: len(followed[name][0][0].moves))
            log.info("The exported model does not follow %s: %s.", name, error)
            del followed[name]
    else:
        return Exported.of(solver.model, states)

    labels, ends, progress = dict(product.model.labels), dict[object, tuple[str, str]](), {}
    for (name, (pair, complement)), stages in zip(followed.items(), np.split(product.stages, len(followed))):
        for hopeful, (course, stage) in enumerate(zip(pair, stages)):
            stem = f"{nearest_valid_name(name)}_{'upper' if hopeful != complement else 'lower'}"
            ends[course.key] = fresh_name(f"{stem}_stop", labels), fresh_name(f"{stem}_goal", labels)
            labels |= {label: stage == end for label, end in zip(ends[course.key], (LOST, WON))}
        assert (automaton := pair[0].automaton)
        decided = "decided", automaton.names[automaton.accepting], automaton.names[automaton.rejecting]
        names = np.array([readable(each) for each in (*automaton.names, *decided)], object)
        progress[name] = names[stages[int(not pair[0].maximise_policy)]]
    return Exported(
        solver.model,
        replace(product.model, labels=labels),
        replace(states, copied=product.source[states.count :], progress=progress),
        ends,
    )


def _courses(
    properties: Mapping[str, Property], evaluator: AbstractionEvaluator
) -> dict[str, tuple[tuple[Course, Course], bool]]:
    formulas = ((name, entry.formula) for name, entry in properties.items())
    return {name: evaluator.courses(each) for name, each in formulas if isinstance(each, PathProbability)}
