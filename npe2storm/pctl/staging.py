"""Properties on a staged model, in which each step of the system takes several of the model's.

Its labels and rewards have other names, so that a query that was written for single steps fails and does not
give another number. The states within a step carry one label, whose name says how many a step takes.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from npe2storm.arrays import Bools
from npe2storm.imdp import IntervalMDP, Reward
from npe2storm.pctl.syntax import (
    TRUE,
    And,
    Condition,
    Expectation,
    Filter,
    Formula,
    Label,
    Not,
    Or,
    Until,
    subformulas,
)

PREFIX, WITHIN = "staged_", "within_step_of_{}"
KEPT = "start", "init", "deadlock"  # they name states to read, and no step count goes with them


@dataclass(frozen=True)
class Staging:
    stages: int = 1

    @classmethod
    def of(cls, labels: Collection[str]) -> "Staging":
        """From a model's labels, which every format keeps."""
        found = (re.fullmatch(WITHIN.format(r"(\d{1,2})"), name) for name in labels)
        return cls(max((int(each[1]) for each in found if each), default=1))

    @property
    def within(self) -> str:
        return WITHIN.format(self.stages)

    def name(self, name: str) -> str:
        return name if self.stages == 1 or name in KEPT else PREFIX + name

    def labels(self, labels: Mapping[str, Bools], within: int) -> dict[str, Bools]:
        """With that many further states, which lie within a step."""
        named = {self.name(name): np.pad(holds, (0, within)) for name, holds in labels.items()}
        places = len(next(iter(labels.values())))
        return named | ({self.within: np.arange(places + within) >= places} if self.stages > 1 else {})

    def formula(self, part: Any) -> Any:
        """The same question, in the staged model's steps and names."""
        if self.stages == 1 or not isinstance(part, Formula | tuple) or isinstance(part, Condition):
            return part
        if isinstance(part, tuple):
            return tuple(map(self.formula, part))
        if isinstance(part, Label):
            return replace(part, name=self.name(part.name))
        part = replace(part, **{each.name: self.formula(getattr(part, each.name)) for each in fields(part)})
        if isinstance(part, Until):
            stay = part.stay if part.stay == TRUE else Or((part.stay, Label(self.within)))
            first, last = part.first * self.stages, part.last and part.last * self.stages
            return replace(part, stay=stay, goal=self._between_steps(part.goal), first=first, last=last)
        if isinstance(part, Expectation):
            reward = self.name(part.reward) if isinstance(part.reward, str) else part.reward or self.within
            goal = part.goal and self._between_steps(part.goal)
            return replace(part, reward=reward, steps=part.steps and part.steps * self.stages, goal=goal)
        return replace(part, states=self._between_steps(part.states)) if isinstance(part, Filter) else part

    def is_staged(self, formula: Formula) -> bool:
        """Whether it was written for the staged model, and so counts stages."""
        names = (
            getattr(part, "name", None) or getattr(part, "reward", None) for part in subformulas(formula)
        )
        return any(isinstance(name, str) and name.startswith((PREFIX, self.within)) for name in names)

    def with_plain_names(self, model: IntervalMDP) -> IntervalMDP:
        """To look up a property's names in. A message must not suggest a staged name for a plain one, since
        the property would then count stages."""

        def plain(named: Mapping[str, Any]) -> dict[str, Any]:
            return {name.removeprefix(PREFIX): each for name, each in named.items() if name != self.within}

        if self.stages == 1:
            return model
        return replace(model, labels=plain(model.labels), rewards=plain(model.rewards))

    def counting_steps(self, model: IntervalMDP) -> IntervalMDP:
        """With the reward that a translated `T` takes."""
        if self.stages == 1:
            return model
        steps = Reward(1.0 * ~model.labels[self.within], np.zeros(model.n_rows))
        return replace(model, rewards=model.rewards | {self.within: steps})

    def _between_steps(self, goal: Formula) -> Formula:
        outside = Not(Label(self.within))
        return outside if goal == TRUE else And((goal, outside))
