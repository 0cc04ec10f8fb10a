"""A property as a *gain* in [0, 1] that a run collects and a policy maximises.

The property's value is `offset + scale * gain`, with a negative scale where less is better. A run that
leaves the ranges or the data before it is decided is *open*: it may collect none or all of what remains.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.automaton import START, Progression
from npe2storm.pctl.course import LOST, WON, Course
from npe2storm.pctl.evaluate import maximises_policy, path_courses, reward_of, until_tasks
from npe2storm.pctl.syntax import (
    Expectation,
    Formula,
    Label,
    Operator,
    PathProbability,
    Probability,
    hopes_for_more,
    labels_of,
)
from npe2storm.pctl.truth import Truth, truth_of
from npe2storm.space.grid import Grid
from npe2storm.space.initial import Box
from npe2storm.space.regions import Boxes, Region
from npe2storm.space.rewards import StepReward, Taken
from npe2storm.space.starts import StartLaw
from npe2storm.space.states import TERMINATED

MOST_LABELS = 12  # in one formula; each doubles its letters


@dataclass(frozen=True, eq=False)
class Scene:
    """What gives a point its labels."""

    domain: Grid
    regions: Mapping[str, Region]
    box: Box  # the initial set
    law: StartLaw | None = None  # of the start, if the question is about the average
    controller: Callable[[Floats], Taken] | None = None  # what a closed loop's one action stands for

    @property
    def is_one_start(self) -> bool:
        return self.law is not None or np.array_equal(*self.box)

    def starts(self, count: int, rng: np.random.Generator) -> Floats:
        """By their law, or evenly over the box."""
        return self.law.draw(count, rng) if self.law else self.domain.drawn(*self.box, count, rng)

    def inside(self, x: Floats) -> Bools:
        inside = np.ones(len(x), bool)
        for column, axis in zip(x.T, self.domain.axes):  # `all` along short rows is several times slower
            inside &= (axis.lo <= column) & (column <= axis.hi)
        return inside

    def letters(self, labels: tuple[str, ...], x: Floats, inside: Bools, ended: bool = False) -> Ints:
        """Bit i says whether label i holds. `ended` is for states in which an episode has terminated."""
        letters = np.zeros(len(x), int)
        for bit, label in enumerate(labels):
            if label == TERMINATED and label not in self.regions:
                letters += ended << bit
            elif label != "unknown":
                letters += (~inside if label == "outside" else self.region(label).contains(x)) << bit
        return letters

    def letters_at_start(self, labels: tuple[str, ...]) -> Ints:
        """All that some point of the initial set may have."""
        letters = np.arange(2 ** len(labels))
        for bit, label in enumerate(labels):
            surely = possibly = np.False_
            if label not in ("outside", "unknown"):
                surely, possibly = self.region(label).over(list(zip(*self.box)))
            letters = letters[np.where(letters >> bit & 1, possibly, ~np.asarray(surely))]
        return letters

    def region(self, label: str) -> Region:
        return Boxes(self.box[0][None], self.box[1][None]) if label == "start" else self.regions[label]


class Objective:
    """Of an operator with none nested in it. Its stages are those of a `Course` whose states are the letters
    of `labels`. A run's *memory* is its stage in an automaton; where the stages are steps, it needs none."""

    def __init__(
        self, formula: Operator, course: Course, labels: tuple[str, ...], ends: tuple[float, float]
    ) -> None:
        """`ends` are the least and the greatest value."""
        self.formula, self.course, self.labels, self.automaton = formula, course, labels, course.automaton
        worst, best = ends if maximises_policy(formula) else ends[::-1]
        self.offset, self.scale = worst, best - worst
        # Whether who asks hopes for a high gain; not so for a threshold on every policy.
        self.is_wanted = hopes_for_more(formula) == maximises_policy(formula)
        self.is_chance = course.earning is None
        self._entering = np.vstack([course.first, course.moves])[:, course.letter]

    @cached_property
    def horizon(self) -> int | None:
        """The step by which every run is decided."""
        if self.automaton is None:
            return self.course.decisions
        stages = np.array([START])
        for step in range(len(self.course.moves)):
            if not len(stages := np.setdiff1d(self.course.moves[stages], [WON, LOST])):
                return step
        return None

    @property
    def lasts(self) -> bool:
        """Whether a run takes the whole horizon unless something goes wrong."""
        return not self.is_chance or self.course.maximise_policy != maximises_policy(self.formula)

    @property
    def moves(self) -> Ints:
        """[memory, letter] in the automaton's own numbers."""
        assert self.automaton
        return self.automaton.moves[:, self.course.letter]

    @property
    def has_memory(self) -> bool:
        """Whether a run can be in more than one state of an automaton before it is decided."""
        return self.automaton is not None and len(self.automaton.moves) > 3

    @property
    def if_never_decided(self) -> float:
        return float(self.is_chance and not self.course.maximise_policy)

    def read(self, step: int, x: Floats, letters: Ints, memory: Ints) -> tuple[Ints, Floats, Bools]:
        """For runs that arrive at `x`: their new memory, what they gain, and whether they are decided."""
        stage = self._stage(step, letters, memory)
        return stage if self.automaton else memory, self._won(stage), stage < 0

    def at_rest(self, step: int, letters: Ints, memory: Ints) -> Floats:
        """All that runs gain which arrive and then stay for ever."""
        stage = self._stage(step, letters, memory)
        for letter in np.unique(letters[stage >= 0]):
            own = (letters == letter) & (stage >= 0)
            stage[own] = self.course.ends_on(self.course.letter[letter])[stage[own]]
        return self._won(stage)

    def earned(self, x: Floats, action: Taken) -> Floats | float:
        """By the step that starts there."""
        return 0.0

    def remaining(self, steps: int) -> float:
        """The most that a run can gain after it has earned for so many steps."""
        return 1.0

    def values(self, lower: Any, upper: Any) -> tuple[Any, Any]:
        """The property's bounds, from those on the gain."""
        ends = self.offset + self.scale * lower, self.offset + self.scale * upper
        return ends if self.scale >= 0 else ends[::-1]

    def _stage(self, step: int, letters: Ints, memory: Ints) -> Ints:
        row = memory + 1 if self.automaton else min(step, len(self._entering) - 1)
        return self._entering[row, letters]

    def _won(self, stage: Ints) -> Floats:
        return (stage == (WON if self.course.maximise_policy else LOST)).astype(float)


class Earnings(Objective):
    """`side` picks the least or the greatest that a step earns, which differ only by a disturbance."""

    def __init__(self, formula: Expectation, reward: StepReward, scene: Scene, side: int = 0) -> None:
        self.reward, self.scene, self.side, self.is_final = reward, scene, side, formula.kind == "I"
        inside, maximise = np.zeros(1, bool), maximises_policy(formula)
        course = Course.of_reward("", reward.range, formula.steps or 0, self.is_final, inside, maximise)[0]
        assert course.earning
        self.terms = course.earning.steps
        super().__init__(formula, course, (), tuple(course.earning.total(np.arange(2.0)).tolist()))

    def read(self, step: int, x: Floats, letters: Ints, memory: Ints) -> tuple[Ints, Floats, Bools]:
        gain, decided = np.zeros(len(x)), np.full(len(x), step == self.horizon)
        if self.is_final and step == self.horizon:
            decided = self.scene.inside(x)  # beyond the ranges, only the reward's range is claimed
            gain[decided] = self._share(self.reward.at(x[decided], 0)[self.side])
        return memory, gain, decided

    def at_rest(self, step: int, letters: Ints, memory: Ints) -> Floats:
        """They earn nothing more."""
        return self._share(np.zeros(len(letters))) * self.terms * self.remaining(step)

    def earned(self, x: Floats, action: Taken) -> Floats | float:
        if self.scene.controller and action.ndim == 1 and len(x):
            action = self.scene.controller(x)
        return 0.0 if self.is_final else self._share(self.reward.at(x, action)[self.side])

    def remaining(self, steps: int) -> float:
        return 1.0 if self.is_final else 1 - steps / (self.terms or 1)

    def _share(self, earned: Floats) -> Floats:
        return (earned - self.offset / (self.terms or 1)) / (self.scale or 1)


def atoms_of(formula: Probability | PathProbability) -> list[Formula]:
    """The formulas without time that its path reads."""
    if isinstance(formula, Probability) and formula.path.last is not None:
        return [formula.path.stay, formula.path.goal]
    return list(Progression(formula.path).atoms)


def chance_of(
    formula: Probability | PathProbability, labels: tuple[str, ...], truth: Callable[[Formula], Truth]
) -> Objective:
    """`truth` says for which letters of the labels each of its atoms holds."""
    if isinstance(formula, Probability) and formula.path.last is not None:
        course = Course.of_until(until_tasks(formula, truth)[0])
    else:
        course = path_courses(formula, truth, 2 ** len(labels))[0][0]
    return Objective(formula, course, labels, (0.0, 1.0))


def objective_of(formula: Formula, scene: Scene, rewards: Mapping[str, StepReward]) -> Objective:
    if isinstance(formula, Expectation):
        return Earnings(formula, rewards[reward_of(formula, rewards)], scene)
    assert isinstance(formula, Probability | PathProbability)
    labels = tuple(sorted(labels_of(formula)))
    letters = np.arange(2 ** len(labels))

    def label(atom: Formula) -> tuple[Bools, Bools]:
        assert isinstance(atom, Label)
        holds = (letters >> labels.index(atom.name) & 1).astype(bool)
        return holds, holds

    return chance_of(formula, labels, lambda atom: truth_of(atom, label, len(letters)))
