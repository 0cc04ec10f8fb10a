"""A simulator, or recorded samples, under the user's controller. Either then has one action."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.feedback import Feedback
from npe2storm.data.randomness import MOST_TRIALS, differ
from npe2storm.data.simulator import Simulator
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.errors import InputError
from npe2storm.runtime.executors import awaited

PROBED = 12  # states
# A call has one `u`. But many simulators also work with each state's own, in one of these shapes, which is
# far faster: u[i] is then a vector or a column, or u has a row for each state.
LAYOUTS: tuple[Callable[[Floats], Floats], ...] = (np.transpose, lambda u: u.T[..., None], np.array)


def closed_actions(actions: Actions) -> Actions:
    return replace(Actions.named(("controller",)), disturbances=actions.disturbances)


@dataclass(frozen=True, eq=False, kw_only=True)
class FedBack(Actions):
    """One action, whose inputs are the controller's. Its `inputs` only stand in for those."""

    controller: Feedback

    def inputs_at(self, x: Floats, action: Ints) -> Floats:
        domain = self.controller.domain
        return self.controller(x.clip(domain.lo, domain.hi))[:, 1:] if len(x) else self.inputs[:0]

    @property
    def input_spans(self) -> tuple[Floats, Floats]:
        levels = self.controller.actions.inputs
        return levels.min(0, keepdims=True), levels.max(0, keepdims=True)


def under(controller: Feedback, data: Transitions) -> Transitions:
    """A law that is conditioned on the inputs can be asked about the controller's. Named actions share no
    samples, so only those of the controller's own count. The order of a log no longer tells anything."""
    actions, lost = closed_actions(data.actions), data.lost and under(controller, data.lost)
    if data.actions.pooled:
        middle, names = data.actions.inputs.mean(0, keepdims=True), data.actions.input_names
        actions = FedBack(actions.names, middle, names, True, actions.disturbances, controller=controller)
    else:
        data = data.only(controller(data.x)[:, 0] == data.action)
    action = np.zeros(len(data), np.int32)
    return replace(
        data, actions=actions, action=action, lost=lost or None, stretch=None, history=None, drawn_from=None
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ClosedLoop(Simulator):
    plant: Simulator
    controller: Feedback
    layouts: list[int] = field(default_factory=list)  # one that `examine` found to give the same steps

    @classmethod
    def of(cls, plant: Simulator, controller: Feedback) -> "ClosedLoop":
        actions = closed_actions(plant.actions)
        return cls(
            plant.function, plant.domain, actions, plant.vectorized, plant=plant, controller=controller
        )

    def step(self, x: Floats, action: Any, rng: np.random.Generator, w: Floats | None = None) -> Floats:
        """`action` may be what the controller gave for these states."""
        if w is None:
            w = np.tile([each.lo for each in self.actions.disturbances], (len(x), 1))
        u = np.c_[(action if np.ndim(action) == 2 else self.controller(x))[:, 1:], w]
        for layout in self.layouts:
            with suppress(InputError):  # which a call as promised reports better
                return self._at_once(x, u, rng, layout)
        order = np.lexsort(u.T) if u.size else np.arange(len(x))
        return super().step(x[order], 0, rng, u[order])[np.argsort(order)]

    def examine(
        self, executor: Executor | None, most_trials: int = MOST_TRIALS
    ) -> tuple[tuple[str, ...], int]:
        notes, spent = self.plant.examine(executor, most_trials)
        if self.vectorized and self.plant.actions.pooled:
            self.layouts[:], probed = awaited(executor.submit(self._probe)) if executor else self._probe()
            spent += probed
        return notes, spent

    def _probe(self) -> tuple[list[int], int]:
        """A layout under which each of a mixed batch moves as it does in a call with its input for all."""
        rng, inputs = np.random.default_rng(0), self.plant.actions.inputs
        x = self.domain.drawn(self.domain.lo, self.domain.hi, PROBED, rng)
        w = [[each.lo, each.hi, each.lo] for each in self.actions.disturbances]
        u, own = np.column_stack([inputs[[0, len(inputs) // 3, -1]], *w]), np.arange(PROBED) % 3
        step = partial(Simulator.step, self, x, 0)
        apart = np.array([step(np.random.default_rng(1), np.tile(each, (PROBED, 1))) for each in u])
        expected, spent = apart[own, np.arange(PROBED)], 3 * PROBED
        for layout in range(len(LAYOUTS)) if differ(apart[0], apart[2], self.domain).any() else ():
            spent += PROBED
            with suppress(InputError):
                if not differ(
                    self._at_once(x, u[own], np.random.default_rng(1), layout), expected, self.domain
                ).any():
                    return [layout], spent
        return [], spent

    def _at_once(self, x: Floats, u: Floats, rng: np.random.Generator, layout: int) -> Floats:
        def step(x: Floats, _: Floats, rng: np.random.Generator) -> Any:
            return self.function(x, LAYOUTS[layout](u.copy()), rng)

        return Simulator(step, self.domain, Actions.named()).step(x, 0, rng)

    def _contract(self, x: Floats) -> str:
        return self.plant._contract(x)
