"""From formulas to the questions that solvers take, and back: thresholds, duality and nesting.

A formula evaluates to two sets, where it surely holds and where it possibly does. On a model taken
as it is (on_model.py) they differ only where an enclosure straddles a threshold. On an abstraction
they also differ wherever the real system's labels or probabilities are uncertain.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.errors import InputError, suggest
from npe2storm.pctl.automaton import Progression, letters_of
from npe2storm.pctl.course import Course, Solver
from npe2storm.pctl.product import Product
from npe2storm.pctl.syntax import (
    Expectation,
    Filter,
    Formula,
    Label,
    Operator,
    PathProbability,
    Probability,
    Threshold,
)
from npe2storm.pctl.task import Solution, Task
from npe2storm.pctl.truth import Truth, truth_of

Ranges = Mapping[str, tuple[float, float]]  # of what a step may earn, by reward


@dataclass(frozen=True, eq=False)
class Bounds:
    """Per state. Without a probability operator on top, the bounds are 1 where the formula surely
    and possibly holds, and there are no courses."""

    lower: Floats
    upper: Floats
    truth: Truth | None  # None for a query
    policy: Ints | None = None  # as in `Solution`; it attains lower under Pmax and upper under Pmin
    complement: bool = False  # whether the bounds are 1 minus the solutions, and so swapped
    iterations: int = 0
    error: float = 0.0  # the widest enclosure of a task's value
    product: Product | None = None  # for a path formula, whose policy is then [memory, state]
    courses: tuple[Course, Course] | None = None  # on an abstraction, the pessimistic and the optimistic
    range: tuple[float, float] = 0.0, 1.0  # of all values

    @property
    def verdict(self) -> NDArray[np.str_] | None:
        if self.truth is None:
            return None
        surely, possibly = self.truth
        return np.where(surely, "holds", np.where(possibly, "undecided", "fails"))


def maximises_policy(formula: Operator) -> bool:
    """A threshold without a direction must hold for every policy, so the least favourable one decides."""
    if formula.policy:
        return formula.policy == "max"
    return not (formula.threshold and formula.threshold.from_below)


def reward_of(formula: Expectation, rewards: Collection[str]) -> str:
    """The name of the one that it asks about, among a problem's."""
    if not rewards:
        raise InputError('there is no reward; add one under [rewards], as in energy = "heater"')
    if isinstance(formula.reward, int) and 0 < formula.reward <= len(rewards):
        return list(rewards)[formula.reward - 1]
    if formula.reward not in rewards:
        raise InputError(f'there is no reward "{formula.reward}"; {suggest(str(formula.reward), rewards)}')
    return str(formula.reward)


def until_tasks(formula: Probability, truth: Callable[[Formula], Truth]) -> tuple[Task, Task]:
    """The pessimistic and the optimistic one. If the path is negated, their values are 1 minus its own."""
    path, maximise = formula.path, maximises_policy(formula) != formula.path.negated
    sets = zip(truth(path.stay), truth(path.goal), (False, True))
    worst, best = (Task(stay, goal, path.first, path.last, maximise, hopeful) for stay, goal, hopeful in sets)
    return worst, best


def path_courses(
    formula: Probability | PathProbability, truth: Callable[[Formula], Truth], n_states: int
) -> tuple[tuple[Course, Course], bool]:
    """Likewise by its automaton, and whether their values are 1 minus its own."""
    progression = Progression(formula.path)
    letters, letter = letters_of([np.concatenate(truth(atom)) for atom in progression.atoms], 2 * n_states)
    automaton, maximise = progression.automaton(letters), maximises_policy(formula) != progression.complement
    sides = zip(np.split(letter, 2), (False, True))
    worst, best = (Course.of_automaton(automaton, own, maximise, hopeful) for own, hopeful in sides)
    return (worst, best), progression.complement


class Evaluator:
    def __init__(self, labels: Mapping[str, Bools]) -> None:
        self.labels = labels
        self.n_states = len(next(iter(labels.values())))
        self._nested: dict[Formula, Truth] = {}

    def possibly(self, label: str) -> Bools:
        raise NotImplementedError

    def tie(self, threshold: Threshold, is_chance: bool) -> float:
        """How near a value must be to count as equal to the threshold."""
        raise NotImplementedError

    def bounds(self, formula: Formula) -> Bounds:
        """Of a formula with no operator on top."""
        surely, possibly = self.truth(formula)
        return Bounds(surely.astype(float), possibly.astype(float), (surely, possibly))

    def combined(
        self, formula: Operator, worst: Solution, best: Solution, complement: bool = False
    ) -> Bounds:
        """From the solutions of its two tasks, whose values with `complement` are 1 minus its own."""
        lower, upper = (1 - best.high, 1 - worst.low) if complement else (worst.low, best.high)
        promising = worst if maximises_policy(formula) != complement else best
        truth = None
        if threshold := formula.threshold:
            truth = _compare(
                lower, upper, threshold, self.tie(threshold, not isinstance(formula, Expectation))
            )
        return Bounds(
            lower,
            upper,
            truth,
            promising.policy if formula.policy else None,
            complement=complement,
            iterations=max(worst.iterations, best.iterations),
            error=max(float(solution.widths.max()) for solution in (worst, best)),
        )

    def truth(self, formula: Formula) -> Truth:
        return truth_of(formula, self.atom, self.n_states)

    def atom(self, formula: Formula) -> Truth:
        if isinstance(formula, Label):
            return self.labels[formula.name], self.possibly(formula.name)
        assert isinstance(formula, Operator | Filter)
        if formula not in self._nested:
            truth = self.bounds(formula).truth
            assert truth is not None, "the parser allows no nested query"
            self._nested[formula] = truth
        return self._nested[formula]


def verdict_of(lower: float, upper: float, threshold: Threshold) -> str:
    """For bounds on the real system."""
    surely, possibly = _compare(np.array(lower), np.array(upper), threshold, 0)
    return "holds" if surely else "undecided" if possibly else "fails"


def _compare(lower: Floats, upper: Floats, threshold: Threshold, tie: float) -> Truth:
    p = threshold.value
    match threshold.comparison:
        case ">=":
            return lower >= p - tie, upper >= p - tie
        case ">":
            return lower > p + tie, upper > p + tie
        case "<=":
            return upper <= p + tie, lower <= p + tie
    return upper < p - tie, lower < p - tie


class AbstractionEvaluator(Evaluator):
    """Bounds for the real system behind an abstraction. That system has no intervals to choose from, so
    `Pmaxmin` and `Pmaxmax` both mean `Pmax`."""

    def __init__(
        self,
        labels: Mapping[str, Bools],
        maybe: Mapping[str, str],
        solver: Solver,
        rewards: Ranges | None = None,
        escapes: Callable[[Expectation], Bools] | None = None,
    ) -> None:
        """`escapes` gives (2, states): where a reward may go below its range, and above it, without bound."""
        super().__init__(labels)
        self.escapes = escapes
        self.maybe, self.solver, self.rewards = maybe, solver, rewards or {}

    def bounds(self, formula: Formula) -> Bounds:
        if not isinstance(formula, Operator):
            return super().bounds(formula)
        courses, complement = self.courses(formula)
        worst, best = self.solver(*courses)
        ends = np.array([0.0, 1.0])
        if earning := courses[0].earning:
            ends = earning.total(ends)
            worst, best = (
                replace(s, low=earning.total(s.low), high=earning.total(s.high)) for s in (worst, best)
            )
        bounds = self.combined(formula, worst, best, complement)
        return replace(bounds, courses=courses, range=(float(ends[0]), float(ends[1])))

    def atom(self, formula: Formula) -> Truth:
        surely, possibly = super().atom(formula)
        if not (self.escapes and isinstance(formula, Expectation) and formula.threshold):
            return surely, possibly
        against, towards = self.escapes(formula)[:: 1 if formula.threshold.from_below else -1]
        return surely & ~against, possibly | towards

    def courses(self, formula: Operator) -> tuple[tuple[Course, Course], bool]:
        """The pessimistic and the optimistic one, and whether their values are 1 minus the formula's."""
        if isinstance(formula, Expectation):
            name, beyond = reward_of(formula, self.rewards), self.possibly("outside")
            steps, is_final, maximise = formula.steps or 0, formula.kind == "I", maximises_policy(formula)
            return Course.of_reward(name, self.rewards[name], steps, is_final, beyond, maximise), False
        if isinstance(formula, PathProbability):
            return path_courses(formula, self.truth, self.n_states)
        worst, best = map(Course.of_until, until_tasks(formula, self.truth))
        return (worst, best), formula.path.negated

    def possible_labels(self, label: str) -> list[str]:
        """The labels of the states in which `label` possibly holds."""
        return list(dict.fromkeys([label, self.maybe.get(label, label), "unknown"]))

    def possibly(self, label: str) -> Bools:
        return np.logical_or.reduce([self.labels[name] for name in self.possible_labels(label)])

    def tie(self, threshold: Threshold, is_chance: bool) -> float:
        size = 1 if is_chance else max(abs(threshold.value), 1)
        return 1e-12 * size  # also keeps the stand-ins for zero bounds from proving P>0
