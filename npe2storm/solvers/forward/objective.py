"""A property as a *gain* in [0, 1] that a run collects and a policy maximises.

The property's value is `offset + scale * gain`, with a negative scale where less is better. A run that
leaves the ranges or the data before it is decided is *open*: it may collect none or all of what remains.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.automaton import START, Progression
from npe2storm.pctl.evaluate import maximises_policy
from npe2storm.pctl.syntax import (
    Expectation,
    Formula,
    Label,
    Operator,
    PathProbability,
    Probability,
    Until,
    hopes_for_more,
    labels_of,
)
from npe2storm.pctl.truth import truth_of
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Boxes, Region
from npe2storm.space.rewards import StepReward

MOST_LABELS = 12  # in one formula; each doubles its letters
Box = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class Scene:
    """What gives a point its labels."""

    domain: Grid
    regions: Mapping[str, Region]
    box: Box  # the initial set

    def inside(self, x: Floats) -> Bools:
        return np.asarray(((self.domain.lo <= x) & (x <= self.domain.hi)).all(1))

    def letters(self, labels: tuple[str, ...], x: Floats, inside: Bools) -> Ints:
        """Bit i says whether label i holds."""
        letters = np.zeros(len(x), int)
        for bit, label in enumerate(labels):
            if label != "unknown":
                letters += (~inside if label == "outside" else self._region(label).contains(x)) << bit
        return letters

    def letters_at_start(self, labels: tuple[str, ...]) -> Ints:
        """All that some point of the initial set may have."""
        letters = np.arange(2 ** len(labels))
        for bit, label in enumerate(labels):
            surely = possibly = np.False_
            if label not in ("outside", "unknown"):
                surely, possibly = self._region(label).over(list(zip(*self.box)))
            letters = letters[np.where(letters >> bit & 1, possibly, ~np.asarray(surely))]
        return letters

    def _region(self, label: str) -> Region:
        return Boxes(self.box[0][None], self.box[1][None]) if label == "start" else self.regions[label]


class Objective(ABC):
    labels: tuple[str, ...] = ()
    horizon: int | None  # by which every run is decided
    offset: float
    scale: float
    is_wanted: bool  # whether who asks hopes for a high gain; not so for a threshold on every policy
    is_chance: bool  # whether a run's gain is 0 or 1
    lasts: bool  # whether a run takes the whole horizon unless something goes wrong

    @abstractmethod
    def read(self, step: int, x: Floats, letters: Ints, memory: Ints) -> tuple[Ints, Floats, Bools]:
        """For runs that arrive at `x`: their new memory, what they gain, and whether they are decided."""

    def earned(self, x: Floats, action: Ints) -> Floats | float:
        """By the step that starts there."""
        return 0.0

    def remaining(self, steps: int) -> float:
        """The most that a run can gain after it has earned for so many steps."""
        return 1.0

    @property
    def if_never_decided(self) -> float:
        return 0.0

    def values(self, lower: float, upper: float) -> tuple[float, float]:
        """The property's bounds, from those on the gain."""
        ends = self.offset + self.scale * lower, self.offset + self.scale * upper
        return min(ends), max(ends)


class _Chance(Objective):
    is_chance = True

    def __init__(self, formula: Operator, complement: bool) -> None:
        self.labels = tuple(sorted(labels_of(formula)))
        self.offset, self.scale = (0.0, 1.0) if maximises_policy(formula) else (1.0, -1.0)
        self.is_wanted = hopes_for_more(formula) == maximises_policy(formula)
        self.wants_acceptance, self.lasts = maximises_policy(formula) != complement, complement

    def _holds(self, formula: Formula) -> Bools:
        """On each letter."""
        letters = np.arange(2 ** len(self.labels))

        def atom(label: Formula) -> tuple[Bools, Bools]:
            assert isinstance(label, Label)
            holds = (letters >> self.labels.index(label.name) & 1).astype(bool)
            return holds, holds

        return truth_of(formula, atom, len(letters))[0]

    def _ended(self, accepted: Bools, rejected: Bools) -> tuple[Floats, Bools]:
        return (accepted if self.wants_acceptance else rejected).astype(float), accepted | rejected

    @property
    def if_never_decided(self) -> float:
        return float(not self.wants_acceptance)


class BoundedUntil(_Chance):
    """The step is all the memory that it needs."""

    def __init__(self, formula: Operator, path: Until) -> None:
        super().__init__(formula, path.negated)
        self.first, self.horizon = path.first, path.last
        self.stay, self.goal = self._holds(path.stay), self._holds(path.goal)

    def read(self, step: int, x: Floats, letters: Ints, memory: Ints) -> tuple[Ints, Floats, Bools]:
        accepted = self.goal[letters] & (step >= self.first)
        return memory, *self._ended(accepted, ~accepted & (~self.stay[letters] | (step == self.horizon)))


class PathFormula(_Chance):
    """The memory is the state of its automaton."""

    def __init__(self, formula: Operator, path: Formula) -> None:
        progression = Progression(path)
        super().__init__(formula, progression.complement)
        holds = np.array([self._holds(atom) for atom in progression.atoms]).reshape(-1, 2 ** len(self.labels))
        letters, letter = np.unique(holds.T, axis=0, return_inverse=True)
        self.automaton = progression.automaton([frozenset(np.flatnonzero(row).tolist()) for row in letters])
        self.moves = self.automaton.moves[:, letter.ravel()]
        self.horizon, states = None, np.array([START])
        for step in range(len(self.moves)):
            states = np.setdiff1d(self.moves[states], [self.automaton.accepting, self.automaton.rejecting])
            if not len(states):
                self.horizon = step
                break

    @property
    def has_memory(self) -> bool:
        """Whether a run can be in more than one state before it is decided."""
        return len(self.moves) > 3

    def read(self, step: int, x: Floats, letters: Ints, memory: Ints) -> tuple[Ints, Floats, Bools]:
        memory = self.moves[memory, letters]
        return memory, *self._ended(memory == self.automaton.accepting, memory == self.automaton.rejecting)


class _Reward(Objective):
    is_chance, lasts = False, True

    def __init__(self, formula: Expectation, reward: StepReward, scene: Scene, terms: int) -> None:
        self.reward, self.scene, self.horizon = reward, scene, formula.steps
        self._worst, best = reward.range if maximises_policy(formula) else reward.range[::-1]
        self.is_wanted = hopes_for_more(formula) == maximises_policy(formula)
        self.offset, self.scale = terms * self._worst, terms * (best - self._worst)

    def _share(self, x: Floats, action: Ints | int) -> Floats:
        return (self.reward.at(x, action)[0] - self._worst) / (self.scale or 1)


class Total(_Reward):
    def __init__(self, formula: Expectation, reward: StepReward, scene: Scene) -> None:
        super().__init__(formula, reward, scene, formula.steps or 0)

    def read(self, step: int, x: Floats, letters: Ints, memory: Ints) -> tuple[Ints, Floats, Bools]:
        return memory, np.zeros(len(x)), np.full(len(x), step == self.horizon)

    def earned(self, x: Floats, action: Ints) -> Floats:
        return self._share(x, action)

    def remaining(self, steps: int) -> float:
        return 1 - steps / (self.horizon or 1)


class Instant(_Reward):
    def __init__(self, formula: Expectation, reward: StepReward, scene: Scene) -> None:
        super().__init__(formula, reward, scene, 1)

    def read(self, step: int, x: Floats, letters: Ints, memory: Ints) -> tuple[Ints, Floats, Bools]:
        gain, decided = np.zeros(len(x)), np.zeros(len(x), bool)
        if step == self.horizon:
            decided = self.scene.inside(x)  # beyond the ranges, only the reward's range is claimed
            gain[decided] = self._share(x[decided], 0)
        return memory, gain, decided


def objective_of(formula: Formula, scene: Scene, reward: StepReward | None = None) -> Objective:
    """Of an operator with none nested in it. `reward` is the one that an `R` names."""
    if isinstance(formula, Expectation):
        assert reward and formula.kind != "F"
        return (Total if formula.kind == "C" else Instant)(formula, reward, scene)
    assert isinstance(formula, Probability | PathProbability)
    if isinstance(formula, Probability) and formula.path.last is not None:
        return BoundedUntil(formula, formula.path)
    return PathFormula(formula, formula.path)
