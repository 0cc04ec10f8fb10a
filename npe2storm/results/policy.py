"""A policy as a function of the state and the step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from npe2storm.arrays import Floats, Ints
from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError
from npe2storm.results.controller import Controller
from npe2storm.results.progress import Progress
from npe2storm.solvers.forward.runs import Chooser
from npe2storm.space.grid import Grid


@dataclass(frozen=True, eq=False)
class Policy(ABC):
    """For a formula with several temporal operators it goes by the progress in place of the step. That is the
    progress before the state was reached; `begin` keeps it."""

    grid: Grid  # over the state ranges; a single cell, unless the policy goes by cells
    actions: Actions
    horizon: int | None  # None: it serves any step
    recalls: tuple[Recall, ...] = ()  # how each variable comes from a log
    time_unit: str = ""  # of a step
    progress: Progress | None = None
    rule: "Policy | None" = None  # one table for all steps, where a shield's loses little by that

    def begin(self) -> Controller:
        """A controller for one run, which keeps the step, the progress, and what the state recalls of the
        past."""
        return Controller(self)

    def __call__(self, state: ArrayLike, step: int = 0, progress: str | None = None) -> Floats | str | None:
        """The input to apply, or the action's name if the actions have no inputs.
        None where the data support no action, and beyond the state ranges."""
        index = int(self.indices(self._point(state), step, progress)[0])
        if index < 0:
            return None
        return self.actions.inputs[index].copy() if self.actions.input_names else self.actions.names[index]

    def action(self, state: ArrayLike, step: int = 0, progress: str | None = None) -> str | None:
        """The name of the action to take, or None."""
        index = int(self.indices(self._point(state), step, progress)[0])
        return None if index < 0 else self.actions.names[index]

    def allowed(self, state: ArrayLike, step: int = 0, progress: str | None = None) -> list[str]:
        """The names of the actions such that every way of choosing among them attains the bound. Without a
        shield, that is the policy's own."""
        return [] if (own := self.action(state, step, progress)) is None else [own]

    @abstractmethod
    def indices(self, states: ArrayLike, step: int, progress: str | Ints | None = None) -> Ints:
        """The action's index for each row of `states`, or -1. Each may have its own `progress`, by number."""

    def advanced(self, states: ArrayLike, progress: str | Ints) -> Ints:
        """The number of the progress once each of the `states` is reached."""
        return np.zeros(len(self.grid.states(states)), int)

    def chooser(self) -> Chooser:
        """For many runs at once. It keeps each one's progress."""
        return _Runs(self)

    def _progress_at(self, step: int, progress: str | Ints | None) -> int | Ints:
        """Its number, if the policy has such a step."""
        if step < 0 or (self.horizon is not None and step >= self.horizon):
            raise InputError(
                f"the policy has no step {step}; steps count from 0 and its horizon is {self.horizon}"
            )
        if self.progress is None:
            return 0
        if progress is None and step:
            raise InputError(
                "this policy depends on how far the run has come in its formula; call the controller that "
                "policy.begin() returns, or give the progress"
            )
        if isinstance(progress, str):
            return self.progress.number(progress)
        return 0 if progress is None else progress

    def _point(self, state: ArrayLike) -> Floats:
        names = self.grid.names
        if np.size(state) != len(names) or not np.isfinite(point := self.grid.states(state)).all():
            raise InputError(f"a state is one finite number for each of {', '.join(names)}, not {state!r}")
        return point


@dataclass(eq=False)
class _Runs:
    policy: Policy
    progress: Ints = field(default_factory=lambda: np.zeros(0, int))

    def __call__(self, step: int, runs: Ints, x: Floats, memory: Ints) -> Ints:
        if self.policy.progress is None:
            return self.policy.indices(x, step).astype(int)
        if step == 0:
            self.progress = np.zeros(runs.max() + 1, int)
        before = self.progress[runs]
        self.progress[runs] = self.policy.advanced(x, before)
        return self.policy.indices(x, step, before).astype(int)
