"""A policy as a function of the state and the step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from npe2storm.arrays import Floats, Ints
from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError, suggest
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

    def filter(
        self, state: ArrayLike, step: int, wanted: str | ArrayLike, progress: str | None = None
    ) -> Floats | str | None:
        """`wanted`, an action's name or an input, if it is allowed; otherwise the nearest action that is, in
        the same form. None where none is."""
        if (own := self.action(state, step, progress)) is None:
            return None
        index = self.nearest(wanted, own, self.allowed(state, step, progress))
        return self.actions.names[index] if isinstance(wanted, str) else self.actions.inputs[index].copy()

    def nearest(self, wanted: str | ArrayLike, own: str, allowed: Sequence[str]) -> int:
        """The index of the allowed action that is nearest, with each input in units of its span. The
        policy's `own` wins a tie, and so stands in for NaN and for an action without inputs."""
        names, inputs = self.actions.names, self.actions.inputs
        if isinstance(wanted, str):
            if wanted not in names:
                raise InputError(f"there is no action {wanted!r}; {suggest(wanted, names)}")
            if wanted in allowed:
                return names.index(wanted)
            wanted = inputs[names.index(wanted)]
        elif (
            not inputs.size or np.size(wanted) != inputs.shape[1] or np.ravel(wanted).dtype.kind not in "biuf"
        ):
            numbers = f", or a number for each of {', '.join(self.actions.input_names)}" * bool(inputs.size)
            raise InputError(f"give an action's name{numbers}, not {wanted!r}")
        among = [names.index(name) for name in (own, *allowed)]
        distances = np.zeros(len(among))
        for value, levels in zip(np.ravel(wanted).astype(float), inputs.T):
            gaps = np.clip(value, levels.min(), levels.max()) - levels[among]
            distances += np.square(gaps / (np.ptp(levels) or 1))
        return among[distances.argmin()]

    def save(self, path: Path | str, force: bool = False) -> list[Path]:
        """As C99 with its header (`.c`), or for dtControl (`.csv`). Returns the files that it wrote."""
        from npe2storm.results.deployment.save import save_policy

        return save_policy(self, Path(path), force)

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
