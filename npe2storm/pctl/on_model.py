"""Properties of a model taken as it is: PCTL, and also conditions, path formulas, rewards and filters."""

from dataclasses import replace
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.errors import InputError, Unsupported, suggest
from npe2storm.imdp import IntervalMDP, Reward
from npe2storm.pctl.evaluate import Bounds, Evaluator, maximises_policy, path_courses, until_tasks
from npe2storm.pctl.expressions import value_of
from npe2storm.pctl.product import product_of
from npe2storm.pctl.syntax import (
    Condition,
    Expectation,
    Filter,
    Formula,
    Operator,
    PathProbability,
    Probability,
    Threshold,
    require_meaningful,
    subformulas,
)  # fmt: skip
from npe2storm.pctl.task import ModelEngine, RewardTask, Solution, Task
from npe2storm.pctl.truth import Truth

_REDUCTIONS: dict[str, Any] = {
    "min": np.min,
    "max": np.max,
    "avg": np.mean,
    "forall": np.min,
    "exists": np.max,
}


def model_labels(model: IntervalMDP) -> dict[str, Bools]:
    """With the two that Storm and PRISM always provide."""
    return {"init": model.is_initial, "deadlock": np.zeros(model.n_states, bool), **model.labels}


def require_answerable(formula: Formula, model: IntervalMDP) -> None:
    require_meaningful(formula, model_labels(model), model.several_actions)
    for part in subformulas(formula):
        if isinstance(part, Expectation):
            _reward(part, model)


def evaluate(formula: Formula, model: IntervalMDP, engine: ModelEngine) -> Bounds:
    require_answerable(formula, model)
    return _ModelEvaluator(model, engine).bounds(formula)


def _reward(formula: Expectation, model: IntervalMDP) -> Reward:
    if formula.reward is None:
        return Reward(np.ones(model.n_states), np.zeros(model.n_rows))
    names = list(model.rewards)
    if isinstance(formula.reward, str) and formula.reward not in names:
        raise InputError(f'there is no reward "{formula.reward}"; {suggest(formula.reward, names)}')
    if isinstance(formula.reward, int) and not 0 < formula.reward <= len(names):
        raise InputError(f"the model has {f'only {len(names)}' if names else 'no'} rewards")
    return model.rewards[formula.reward if isinstance(formula.reward, str) else names[formula.reward - 1]]


class _ModelEvaluator(Evaluator):
    def __init__(self, model: IntervalMDP, engine: ModelEngine) -> None:
        super().__init__(model_labels(model))
        self.model, self.engine = model, engine

    def possibly(self, label: str) -> Bools:
        return self.labels[label]

    def tie(self, threshold: Threshold, is_chance: bool) -> float:
        return 1e-10 * (min(threshold.value, 1 - threshold.value) if is_chance else abs(threshold.value))

    def bounds(self, formula: Formula) -> Bounds:
        match formula:
            case Probability():
                return self._until(formula)
            case PathProbability():
                return self._on_product(formula)
            case Expectation():
                return self._expected(formula)
            case Filter():
                return self._filtered(formula)
        return super().bounds(formula)

    def atom(self, formula: Formula) -> Truth:
        if not isinstance(formula, Condition):
            return super().atom(formula)
        holds = np.broadcast_to(value_of(formula.expression, self.model.variables), self.n_states).copy()
        return holds, holds

    def _until(self, formula: Probability) -> Bounds:
        tasks = until_tasks(formula, self.truth)
        aims = self._interval_aims(formula, formula.path.negated)
        first, second = (_for_threshold(task, aim, formula.threshold) for task, aim in zip(tasks, aims))
        worst = self.engine.solve(first)
        same = aims[0] == aims[1] and (first.stay == second.stay).all() and (first.goal == second.goal).all()
        return self.combined(
            formula, worst, worst if same else self.engine.solve(second), formula.path.negated
        )

    def _interval_aims(self, formula: Operator, complement: bool = False) -> tuple[bool, bool]:
        """Whether the intervals maximise the task, for its lower bound and for its upper one."""
        word, threshold = formula.intervals, formula.threshold
        if word is None and threshold:
            word = "min" if threshold.from_below else "max"
        elif word is None and self.model.is_chain:
            word = formula.policy
        if word is None:
            return False, self.model.has_intervals
        return (word == "max") != complement, (word == "max") != complement

    def _on_product(self, formula: PathProbability) -> Bounds:
        courses, complement = path_courses(formula, self.truth, self.n_states)
        is_decided = np.array_equal(courses[0].letter, courses[1].letter)
        maximise = courses[0].maximise_policy
        aims = self._interval_aims(formula, complement)
        products, solutions = [], []
        for side, aim in enumerate(aims[: 1 if is_decided and aims[0] == aims[1] else 2]):
            if side == 0 or not is_decided:
                product = product_of(self.model, courses[side])
                engine = self.engine.for_model(product.model)
            task = Task(np.ones_like(product.accepted), product.accepted, 0, None, maximise, aim)
            found = engine.solve(_for_threshold(task, aim, formula.threshold))
            policy = None if found.policy is None else product.policy(found.policy[0])
            products.append(product)
            solutions.append(
                Solution(found.low[product.entry], found.high[product.entry], policy, found.iterations)
            )
        bounds = self.combined(formula, solutions[0], solutions[-1], complement)
        return replace(bounds, product=products[0 if maximise else -1])

    def _expected(self, formula: Expectation) -> Bounds:
        model, reward = self.model, _reward(formula, self.model)
        if not reward.is_known:
            raise Unsupported("this reward is not one finite number for each state and action")
        earned, final = reward.state[model.state_of_row] + reward.action, np.zeros_like(reward.state)
        if formula.kind == "I":
            earned, final = np.zeros_like(earned), reward.state
        if formula.kind == "F" and earned.min() < 0:
            state = model.name_state(model.state_of_row[earned.argmin()])
            raise Unsupported(
                f"a total without a step bound needs rewards of at least 0, unlike that in {state}"
            )
        # The larger the goal, the smaller the total.
        goals = self.truth(formula.goal)[::-1] if formula.goal else (None, None)
        least, greatest = (
            RewardTask(
                earned, final, formula.steps, goal, maximises_policy(formula), aim, bool(formula.threshold)
            )
            for goal, aim in zip(goals, self._interval_aims(formula))
        )
        worst = self.engine.expect(least)
        same = least.maximise_intervals == greatest.maximise_intervals and np.array_equal(*goals)
        return self.combined(formula, worst, worst if same else self.engine.expect(greatest))

    def _filtered(self, formula: Filter) -> Bounds:
        operator, inner = formula.operator, self.bounds(formula.operand)
        states, possibly = self.truth(formula.states)
        if not np.array_equal(states, possibly):
            raise Unsupported("in some states, the filter's condition is too near its threshold to decide")
        if self.model.only_reachable_count:
            states = states & _reachable(self.model)
        if operator == "state" and states.sum() != 1:
            raise Unsupported(f"this filter needs exactly one state, but {states.sum():,} meet its condition")
        if not states.any() and operator not in ("forall", "exists", "count", "sum"):
            raise Unsupported("no state meets the filter's condition")
        chosen = np.flatnonzero(states)
        if operator == "first" and self.model.variables:  # PRISM sorts the states by their values
            chosen = chosen[
                np.lexsort([values[chosen] for values in reversed(self.model.variables.values())])
            ]

        def reduced(values: Floats, side: int) -> Floats:
            values = values[chosen[:1] if operator == "first" else chosen]
            name = ("min", "max")[side] if operator == "range" else operator
            return np.full(
                self.n_states,
                _REDUCTIONS.get(name, np.sum)(values) if len(values) else operator == "forall",
                float,
            )

        sides = inner.truth or (inner.lower, inner.upper)
        lower, upper = (reduced(values.astype(float), side) for side, values in enumerate(sides))
        truth = (lower > 0, upper > 0) if inner.truth and operator != "count" else None
        error = inner.error * (len(chosen) if operator == "sum" else 1)
        return replace(inner, lower=lower, upper=upper, truth=truth, error=error)


def _reachable(model: IntervalMDP) -> Bools:
    from scipy import sparse
    from scipy.sparse.csgraph import dijkstra

    starts, shape = model.row_start[model.state_start], (model.n_states, model.n_states)
    graph = sparse.csr_array((np.sign(model.upper), model.target, starts), shape, copy=True)
    graph.eliminate_zeros()
    return np.isfinite(dijkstra(graph, indices=model.initial, min_only=True))


def _for_threshold(task: Task, maximise_intervals: bool, threshold: Threshold | None) -> Task:
    exact_ends = threshold is not None and threshold.value in (0, 1)
    sharp = threshold is not None and not exact_ends
    return replace(task, maximise_intervals=maximise_intervals, exact_ends=exact_ends, sharp=sharp)
