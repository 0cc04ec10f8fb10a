"""A property's answer: the interval model's bounds, the tighter ones, and where the gap comes from."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.on_model import CellPolicies, OnCells
from npe2storm.abstraction.protocol import Estimate, Method
from npe2storm.api.advice import advise, split_gap
from npe2storm.arrays import Floats, Ints
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.evaluate import Bounds, bound
from npe2storm.pctl.parser import Property
from npe2storm.pctl.syntax import horizon
from npe2storm.pctl.task import Engine, PairSolver, Solution, Task
from npe2storm.results.result import Answer
from npe2storm.space.states import StateSpace

ROUNDING = 1e-12
CUT_SHORT = (
    "The recursion reached its limit of work after {:,} steps. Its bounds hold, but more steps would have "
    "narrowed them; a step bound, or fewer cells or actions, avoids that."
)
CONTRADICTED = (
    "The interval model and the tighter recursion contradict each other in {:,} states, by up to {:.2g}, so "
    "one "
    "of them is wrong there. The bounds shown hold both. That is a fault of npe2storm, or a rare miss."
)

Key = tuple[object, ...]


class Answerer:
    """First `prepare` every property, which shows the method what is asked; then build the interval model,
    and hand it over to `use`. Without one, the tighter bounds stand alone."""

    def __init__(self, space: StateSpace, abstraction: Method) -> None:
        self.space, self.abstraction = space, abstraction
        self.engine: Engine | None = None
        self.policies: CellPolicies | None = None
        self.several_actions = abstraction.supported.shape[1] > 1
        self.starts = space.initial  # the cells whose gap the advice is about
        self._on_model: dict[Key, Solution] = {}
        self._attained: dict[Key, Solution] = {}
        self._tighter: dict[Key, tuple[Solution, Solution]] = {}
        self._estimates: dict[Key, Estimate] = {}

    def prepare(self, entry: Property, estimate: bool = True) -> None:
        if self.abstraction.tighter:
            bounds = self._bound(entry, self._tighter_pair)
            if estimate:  # now, while the method has its sub-cells at hand
                self._estimate(bounds)
        elif study := self.abstraction.study():
            self._bound(entry, study)

    def use(self, model: IntervalMDP, states: ModelStates, engine: Engine) -> None:
        self.engine = OnCells(engine, states)
        if self.several_actions:
            self.policies = CellPolicies(model, states, self.abstraction.supported)

    def on_model(self, entry: Property) -> Bounds | None:
        return self._bound(entry, self._model_pair) if self.engine else None

    def answer(self, name: str, entry: Property, on_model: Bounds | None) -> Answer:
        notes: list[str] = []
        bounds = self._bound(entry, partial(self._best_pair, notes))
        lower, upper = self._chances(bounds.lower), self._chances(bounds.upper)
        estimate = (lower + upper) / 2
        if causes := self._estimate(bounds):
            estimate = self._chances(1 - causes.value if bounds.complement else causes.value).clip(
                lower, upper
            )
        gap = split_gap((upper - lower).ravel(), causes, self.starts)
        imdp_lower = self._chances(on_model.lower) if on_model else None
        imdp_upper = self._chances(on_model.upper) if on_model else None
        verdict = bounds.verdict if self.abstraction.guarantee.kind != "none" else None
        steps = horizon(entry.formula)
        for_ever = bounds.complement and steps is None and lower.flat[self.space.initial].max() < 1e-3
        return Answer(
            name, entry.text, self.space, lower, upper, estimate, imdp_lower, imdp_upper,
            verdict=None if verdict is None else self._shaped(verdict),
            horizon=steps,
            tighter=bool(np.any(lower != imdp_lower) or np.any(upper != imdp_upper)),
            policy=self._policy(bounds.policy),
            gap=gap,
            advice=advise(gap, self.abstraction.guarantee.kind, for_ever),
            imdp_verdict=None if verdict is None or not on_model else self._shaped(on_model.verdict),
            notes=tuple(dict.fromkeys(notes)),
            guarantee=self.abstraction.guarantee,
            known=self._shaped(self.abstraction.supported.sum(1) > 0),
        )  # fmt: skip

    def _bound(self, entry: Property, solve_pair: PairSolver) -> Bounds:
        return bound(entry.formula, self.space.labels, self.space.maybe, solve_pair, self.several_actions)

    def _estimate(self, bounds: Bounds) -> Estimate | None:
        if not (bounds.pessimistic and bounds.optimistic):
            return None
        if (key := _key(bounds.pessimistic, bounds.optimistic)) not in self._estimates:
            self._estimates[key] = self.abstraction.estimate(bounds.pessimistic, bounds.optimistic)
        return self._estimates[key]

    def _model_pair(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        assert self.engine
        for task in (pessimistic, optimistic):
            if _key(task) not in self._on_model:
                self._on_model[_key(task)] = self.engine.solve(task)
        return self._on_model[_key(pessimistic)], self._on_model[_key(optimistic)]

    def _tighter_pair(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        assert self.abstraction.tighter
        if (key := _key(pessimistic, optimistic)) not in self._tighter:
            self._tighter[key] = self.abstraction.tighter(pessimistic, optimistic)
        return self._tighter[key]

    def _best_pair(self, notes: list[str], pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        if not self.abstraction.tighter:
            model_worst, model_best = self._model_pair(pessimistic, optimistic)
            return self._with_policy(pessimistic, model_worst), self._with_policy(optimistic, model_best)
        worst, best = self._tighter_pair(pessimistic, optimistic)
        notes += [CUT_SHORT.format(each.iterations) for each in (worst, best) if each.cut_short][:1]
        if not self.engine:
            return worst, best
        model_worst, model_best = self._model_pair(pessimistic, optimistic)
        excess = np.maximum(worst.low - model_best.high, model_worst.low - best.high)
        if not (apart := excess > ROUNDING).any():
            return self._better(pessimistic, worst, model_worst), self._better(optimistic, best, model_best)
        notes.append(CONTRADICTED.format(apart.sum(), excess.max()))
        lower = np.where(apart, np.minimum(worst.low, model_worst.low), worst.low)
        upper = np.where(apart, np.maximum(best.high, model_best.high), best.high)
        return replace(worst, low=lower, high=lower), replace(best, low=upper, high=upper)

    def _better(self, task: Task, tighter: Solution, on_model: Solution) -> Solution:
        """State by state the better bound; but a bound that a policy attains is taken whole, with it."""
        sign = -1 if task.maximise_intervals else 1

        def merit(solution: Solution) -> Floats:
            return sign * (solution.high if task.maximise_intervals else solution.low)

        def beats_it(solution: Solution) -> bool:
            return bool((merit(solution) - merit(tighter))[self.space.initial].sum() > 0)

        if not self._needs_policy(task):
            values = sign * np.maximum(merit(tighter), merit(on_model))
            return replace(tighter, low=values, high=values)
        if beats_it(on_model) and beats_it(attained := self._with_policy(task, on_model)):
            return attained
        return tighter

    def _needs_policy(self, task: Task) -> bool:
        return self.several_actions and task.maximise_policy != task.maximise_intervals

    def _with_policy(self, task: Task, on_model: Solution) -> Solution:
        if not (self.policies and self._needs_policy(task)):
            return on_model
        if _key(task) not in self._attained:
            self._attained[_key(task)] = self.policies.attained(task)
        return self._attained[_key(task)]

    def _shaped(self, per_state: Any) -> np.ndarray:
        return per_state[: self.space.n_cells].reshape(self.space.grid.shape)

    def _chances(self, per_state: Floats) -> Floats:
        return self._shaped(per_state).clip(0, 1)

    def _policy(self, policy: Ints | None) -> Ints | None:
        if policy is None or not self.several_actions:
            return None
        return policy[:, : self.space.n_cells].astype(np.int16).reshape(len(policy), *self.space.grid.shape)


def _key(*tasks: Task) -> Key:
    parts = (part for task in tasks for part in vars(task).values())
    return tuple(part.tobytes() if isinstance(part, np.ndarray) else part for part in parts)
