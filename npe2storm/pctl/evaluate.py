"""All of PCTL on top of one question, the `Task`: thresholds, duality and nesting are done here.

A formula evaluates to two sets, where it surely holds and where it possibly does. On a model taken
as it is (`evaluate`) they differ only where an enclosure straddles a threshold. On an abstraction
(`bound`) they also differ wherever the real system's labels or probabilities are uncertain.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.syntax import (
    Formula,
    Label,
    Probability,
    Threshold,
    require_checkable,
)
from npe2storm.pctl.task import Engine, PairSolver, Solution, Task
from npe2storm.pctl.truth import Truth, truth_of


@dataclass(frozen=True, eq=False)
class Bounds:
    """Per state. Without a probability operator on top, the bounds are 1 where the formula surely
    and possibly holds, and there are no tasks."""

    lower: Floats
    upper: Floats
    truth: Truth | None  # None for a query
    policy: Ints | None = None  # as in `Solution`; it attains lower under Pmax and upper under Pmin
    pessimistic: Task | None = None
    optimistic: Task | None = None
    complement: bool = False  # whether the bounds are 1 minus the tasks' values, and so swapped
    iterations: int = 0
    error: float = 0.0  # the widest enclosure of a task's value

    @property
    def verdict(self) -> NDArray[np.str_] | None:
        if self.truth is None:
            return None
        surely, possibly = self.truth
        return np.where(surely, "holds", np.where(possibly, "undecided", "fails"))


def pair_solver(engine: Engine) -> PairSolver:
    return lambda pessimistic, optimistic: (engine.solve(pessimistic), engine.solve(optimistic))


def bound(
    formula: Formula,
    labels: Mapping[str, Bools],
    maybe: Mapping[str, str],
    solve_pair: PairSolver,
    several_actions: bool,
) -> Bounds:
    """Bounds for the real system behind an abstraction. That system has no intervals to choose from,
    so `Pmaxmin` and `Pmaxmax` both mean `Pmax`."""
    require_checkable(formula, labels, several_actions)
    return AbstractionEvaluator(labels, maybe, solve_pair).bounds(formula)


def model_labels(model: IntervalMDP) -> dict[str, Bools]:
    """With the two that Storm and PRISM always provide."""
    return {"init": model.is_initial, "deadlock": np.zeros(model.n_states, bool), **model.labels}


def evaluate(formula: Formula, model: IntervalMDP, engine: Engine) -> Bounds:
    """Plain PCTL on the model as it is."""
    labels = model_labels(model)
    require_checkable(formula, labels, model.several_actions)
    return _ModelEvaluator(labels, engine, model.is_chain).bounds(formula)


def maximises_policy(formula: Probability) -> bool:
    """A threshold without a direction must hold for every policy, so the least favourable one decides."""
    if formula.policy:
        return formula.policy == "max"
    return not (formula.threshold and formula.threshold.from_below)


class _Evaluator:
    def __init__(self, labels: Mapping[str, Bools]) -> None:
        self.labels = labels
        self.n_states = len(next(iter(labels.values())))
        self._nested: dict[Probability, Truth] = {}

    def possibly(self, label: str) -> Bools:
        raise NotImplementedError

    def solve(self, formula: Probability, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        raise NotImplementedError

    def tie(self, threshold: float) -> float:
        """How near a value must be to count as equal to the threshold."""
        raise NotImplementedError

    def bounds(self, formula: Formula) -> Bounds:
        if not isinstance(formula, Probability):
            surely, possibly = self.truth(formula)
            return Bounds(surely.astype(float), possibly.astype(float), (surely, possibly))
        path = formula.path
        maximise = maximises_policy(formula) != path.negated
        pessimistic, optimistic = (
            Task(stay, goal, path.first, path.last, maximise, maximise_intervals)
            for stay, goal, maximise_intervals in zip(
                self.truth(path.stay), self.truth(path.goal), (False, True)
            )
        )
        worst, best = self.solve(formula, pessimistic, optimistic)
        lower, upper = (1 - best.high, 1 - worst.low) if path.negated else (worst.low, best.high)
        return Bounds(
            lower,
            upper,
            self._compare(lower, upper, formula.threshold) if formula.threshold else None,
            (worst if maximise else best).policy if formula.policy else None,
            pessimistic,
            optimistic,
            path.negated,
            max(worst.iterations, best.iterations),
            max(float(np.max(solution.high - solution.low)) for solution in (worst, best)),
        )

    def truth(self, formula: Formula) -> Truth:
        return truth_of(formula, self._atom, self.n_states)

    def _atom(self, formula: Formula) -> Truth:
        if isinstance(formula, Label):
            return self.labels[formula.name], self.possibly(formula.name)
        assert isinstance(formula, Probability)
        if formula not in self._nested:
            truth = self.bounds(formula).truth
            assert truth is not None, "the parser allows no nested query"
            self._nested[formula] = truth
        return self._nested[formula]

    def _compare(self, lower: Floats, upper: Floats, threshold: Threshold) -> Truth:
        p, tie = threshold.value, self.tie(threshold.value)
        match threshold.comparison:
            case ">=":
                return lower >= p - tie, upper >= p - tie
            case ">":
                return lower > p + tie, upper > p + tie
            case "<=":
                return upper <= p + tie, lower <= p + tie
        return upper < p - tie, lower < p - tie


class AbstractionEvaluator(_Evaluator):
    def __init__(self, labels: Mapping[str, Bools], maybe: Mapping[str, str], solve_pair: PairSolver) -> None:
        super().__init__(labels)
        self.maybe, self.solve_pair = maybe, solve_pair

    def possible_labels(self, label: str) -> list[str]:
        """The labels of the states in which `label` possibly holds."""
        return list(dict.fromkeys([label, self.maybe.get(label, label), "unknown"]))

    def possibly(self, label: str) -> Bools:
        return np.logical_or.reduce([self.labels[name] for name in self.possible_labels(label)])

    def solve(self, formula: Probability, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        return self.solve_pair(pessimistic, optimistic)

    def tie(self, threshold: float) -> float:
        return 1e-12  # also keeps the stand-ins for zero bounds from proving P>0


class _ModelEvaluator(_Evaluator):
    def __init__(self, labels: Mapping[str, Bools], engine: Engine, is_chain: bool) -> None:
        super().__init__(labels)
        self.engine, self.is_chain = engine, is_chain

    def possibly(self, label: str) -> Bools:
        return self.labels[label]

    def solve(self, formula: Probability, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        intervals, threshold = formula.intervals, formula.threshold
        if intervals is None and threshold:
            intervals = "min" if threshold.from_below else "max"
        elif intervals is None and self.is_chain:
            intervals = formula.policy
        if intervals is None:
            return self.engine.solve(pessimistic), self.engine.solve(optimistic)
        pessimistic, optimistic = (
            replace(
                task,
                maximise_intervals=(intervals == "max") != formula.path.negated,
                exact_ends=threshold is not None and threshold.value in (0, 1),
            )
            for task in (pessimistic, optimistic)
        )
        worst = self.engine.solve(pessimistic)
        same = (pessimistic.stay == optimistic.stay).all() and (pessimistic.goal == optimistic.goal).all()
        return worst, worst if same else self.engine.solve(optimistic)

    def tie(self, threshold: float) -> float:
        return 1e-10 * min(threshold, 1 - threshold)
