"""A property's answer: the interval model's bounds, the tighter ones, and where the gap comes from."""

from dataclasses import replace

import numpy as np

from npe2storm.abstraction.protocol import Abstraction
from npe2storm.api.advice import advise, split_gap
from npe2storm.arrays import Ints
from npe2storm.pctl.evaluate import Bounds, bound
from npe2storm.pctl.parser import Property
from npe2storm.pctl.syntax import horizon
from npe2storm.pctl.task import Engine, PairSolver, Solution, Task
from npe2storm.results.result import Answer
from npe2storm.space.states import StateSpace


class Answerer:
    """`engine` solves the interval model, and is None if that was not built."""

    def __init__(self, space: StateSpace, abstraction: Abstraction, engine: Engine | None) -> None:
        self.space, self.abstraction, self.engine = space, abstraction, engine
        self.several_actions = abstraction.supported.shape[1] > 1
        self._solved: dict[tuple[object, ...], Solution] = {}

    def on_model(self, entry: Property) -> Bounds | None:
        return self._bound(entry, self._model_pair) if self.engine else None

    def answer(self, name: str, entry: Property, on_model: Bounds | None) -> Answer:
        bounds = (
            on_model if on_model and not self.abstraction.tighter else self._bound(entry, self._best_pair)
        )
        lower, upper = self._shaped(bounds.lower).clip(0, 1), self._shaped(bounds.upper).clip(0, 1)
        estimate, causes = (lower + upper) / 2, None
        if bounds.pessimistic and bounds.optimistic:
            causes = self.abstraction.estimate(bounds.pessimistic, bounds.optimistic)
            estimate = self._shaped(1 - causes.value if bounds.complement else causes.value).clip(
                lower, upper
            )
        gap = split_gap((upper - lower).ravel(), causes, self.space.initial)
        imdp_lower, imdp_upper = (
            (self._shaped(on_model.lower).clip(0, 1), self._shaped(on_model.upper).clip(0, 1))
            if on_model
            else (None, None)
        )
        verdict = bounds.verdict if self.abstraction.guarantee.kind != "none" else None
        for_ever = (
            bounds.complement
            and horizon(entry.formula) is None
            and lower.ravel()[self.space.initial].max() < 1e-3
        )
        return Answer(
            name, entry.text, lower, upper, estimate, imdp_lower, imdp_upper,
            verdict=None if verdict is None else self._shaped(verdict),
            horizon=horizon(entry.formula),
            tighter=bool(np.any(lower != imdp_lower) or np.any(upper != imdp_upper)),
            policy=self._policy(bounds.policy),
            gap=gap,
            advice=advise(gap, self.abstraction.guarantee.kind, for_ever),
        )  # fmt: skip

    def _bound(self, entry: Property, solve_pair: PairSolver) -> Bounds:
        return bound(entry.formula, self.space.labels, self.space.maybe, solve_pair, self.several_actions)

    def _model_pair(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        def solve(task: Task) -> Solution:
            assert self.engine
            key = tuple(
                part.tobytes() if isinstance(part, np.ndarray) else part for part in vars(task).values()
            )
            if key not in self._solved:
                self._solved[key] = self.engine.solve(task)
            return self._solved[key]

        return solve(pessimistic), solve(optimistic)

    def _best_pair(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        assert self.abstraction.tighter
        worst, best = self.abstraction.tighter(pessimistic, optimistic)
        if not self.engine:
            return worst, best
        model_worst, model_best = self._model_pair(pessimistic, optimistic)
        lower, upper = (
            self._better(pessimistic, worst, model_worst),
            self._better(optimistic, best, model_best),
        )
        return (lower, upper) if (lower.low <= upper.high + 1e-12).all() else (worst, best)

    def _better(self, task: Task, first: Solution, second: Solution) -> Solution:
        """State by state the better bound; but a bound that a policy attains is taken whole, with it."""
        sign = -1 if task.maximise_intervals else 1
        one, other = (sign * (each.high if task.maximise_intervals else each.low) for each in (first, second))
        if self.several_actions and task.maximise_policy != task.maximise_intervals:
            return first if one[self.space.initial].sum() >= other[self.space.initial].sum() else second
        values = sign * np.maximum(one, other)
        return replace(first, low=values, high=values)

    def _shaped(self, per_state: np.ndarray) -> np.ndarray:
        return per_state[: self.space.n_cells].reshape(self.space.grid.shape)

    def _policy(self, policy: Ints | None) -> Ints | None:
        if policy is None or not self.several_actions:
            return None
        policy, supported = policy[:, : self.space.n_cells].astype(np.int16), self.abstraction.supported
        # An untried action is worth the least that any can be, so a tried one does at least as well.
        tried = np.where(supported.any(1), supported.argmax(1), -1).astype(np.int16)
        policy = np.where(supported[np.arange(len(supported)), policy], policy, tried)
        return policy.reshape(len(policy), *self.space.grid.shape)
