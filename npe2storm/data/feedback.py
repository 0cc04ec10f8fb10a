"""A controller of the user's: a function, a class with a memory, an object with `predict`, or a rule."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import dataclass, field
from inspect import isclass
from typing import Any

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.transitions import Actions
from npe2storm.data.usercode import UserCode, calling
from npe2storm.errors import InputError, suggest
from npe2storm.space.expression import Expression
from npe2storm.space.grid import Grid

ROUNDING = 1e-6  # of an input's size, since controllers often work in single precision


@dataclass(frozen=True, eq=False)
class Rule:
    expressions: tuple[Expression, ...]  # of the state, one for each input

    def __call__(self, x: Floats) -> Floats:
        variables = list(zip(x.T, x.T))
        return np.column_stack([each.over(variables)[0] + np.zeros(len(x)) for each in self.expressions])


@dataclass(frozen=True, eq=False)
class Feedback:
    """For each state it gives a row: the action's index, or -1 under [inputs], and then the inputs."""

    code: Any
    domain: Grid
    actions: Actions  # of the plant
    listed: tuple[bool, ...]  # for each input, whether it takes only its levels, and nothing between them
    as_observed: Callable[[Floats], Any] = np.array  # what `predict` is given for rows of states

    def __str__(self) -> str:
        if isinstance(self.code, Rule):
            return "the controller's rule"
        name = getattr(self.code, "__name__", type(self.code).__name__)
        return f"the controller {self.code if isinstance(self.code, UserCode) else name}"

    @property
    def loaded(self) -> Any:
        with redirect_stdout(sys.stderr):  # standard output may be promised to --json
            return self.code.load() if isinstance(self.code, UserCode) else self.code

    @property
    def has_memory(self) -> bool:
        """A policy of ours goes by the step."""
        return isclass(self.loaded) or hasattr(self.loaded, "chooser")

    def __call__(self, x: Floats) -> Floats:
        """Without a memory."""
        code = self.loaded
        with self.guarded(x):
            returned = self.asked(code, x)
        return self.taken(x, returned)

    def chooser(self) -> Callable[[int, Ints, Floats, Ints], Floats]:
        """For many runs at once."""
        if not hasattr(policy := self.loaded, "chooser"):
            return _Runs(self)
        if (policy.actions.names, policy.grid.names) != (self.actions.names, self.domain.names):
            raise InputError(f"{self} is a policy for other variables or actions; give the problem the same")
        return _Following(policy.chooser(), self.actions)

    def asked(self, code: Any, x: Floats) -> Any:
        if not hasattr(code, "predict"):
            return code(x.copy())
        observed = self.as_observed(np.atleast_2d(x))
        found = code.predict(observed if x.ndim == 2 else observed[0], deterministic=True)
        if isinstance(found, tuple) and len(found) == 2 and found[1] is not None:
            raise InputError(
                f"{self} returns a hidden state; wrap it in a class that keeps that from step to step"
            )
        return found[0] if isinstance(found, tuple) else found

    def guarded(self, x: Floats) -> AbstractContextManager[None]:
        others = f", or one of {len(x) - 1:,} other states" * (len(x) > 1)
        return calling(
            self.code, lambda failure: f"{self} {failure}, at {self.domain.point_text(x[0])}{others}"
        )

    def taken(self, x: Floats, returned: Any) -> Floats:
        actions, width = self.actions, self.actions.inputs.shape[1]
        try:
            given = np.asarray(returned)
        except (TypeError, ValueError, RuntimeError):
            given = np.array(None)
        if (
            not actions.pooled
            and given.size == len(x)
            and (index := self._named(x, given.ravel())) is not None
        ):
            return np.c_[index, actions.inputs[index]]
        fits = given.shape == (len(x), width) or (
            given.ndim < 2 and given.size == len(x) * width and 1 in (len(x), width)
        )
        if not fits or given.dtype.kind not in "biuf":
            found = f"shape {given.shape}" if given.dtype.kind in "biuf" else type(returned).__name__
            wanted = ", ".join(actions.input_names) + ", or an action's name" * (not actions.pooled)
            raise InputError(
                f"{self} returned {found} for states of shape {x.shape}, the first of them "
                f"{self.domain.point_text(x[0])}; for each it must return a row of {wanted}"
            )
        inputs = given.reshape(len(x), width).astype(float)
        if actions.pooled:
            columns = (self._within(x, inputs[:, i], i) for i in range(width))
            return np.column_stack([np.full(len(x), -1.0), *columns])
        matches: Any = _are_close(inputs[:, None], actions.inputs, np.abs(actions.inputs).max(0)).all(2)
        if not (is_known := matches.any(1)).all():
            row = int(is_known.argmin())
            raise InputError(
                f"{self} returned {inputs[row].tolist()} at {self.domain.point_text(x[row])}, which are no "
                "action's inputs; return those or its name, or declare a range under [inputs]"
            )
        return np.c_[matches.argmax(1), actions.inputs[matches.argmax(1)]]

    def _named(self, x: Floats, given: np.ndarray) -> Ints | None:
        """Names; or indices, if no action has another's index as its input."""
        names, inputs = self.actions.names, self.actions.inputs
        if given.dtype.kind in "OU" and all(isinstance(name, str) for name in given):
            if unknown := [row for row, name in enumerate(given) if name not in names]:
                name, place = str(given[unknown[0]]), self.domain.point_text(x[unknown[0]])
                raise InputError(f"{self} returned {name!r} at {place}; {suggest(name, names)}")
            return np.array([names.index(name) for name in given])
        own = np.arange(len(names))
        is_clear = inputs.shape[1] != 1 or not (np.isin(inputs[:, 0], own) & (inputs[:, 0] != own)).any()
        return (
            given.astype(int)
            if given.dtype.kind in "biu" and is_clear and np.isin(given, own).all()
            else None
        )

    def _within(self, x: Floats, given: Floats, index: int) -> Floats:
        levels = np.unique(self.actions.inputs[:, index])
        nearest = given.clip(levels[0], levels[-1])
        if self.listed[index]:
            nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, given)]
        if not (is_close := _are_close(given, nearest, np.abs(levels).max())).all():
            row = int(is_close.argmin())
            allowed = (
                "none of its values"
                if self.listed[index]
                else f"beyond its range [{levels[0]:g}, {levels[-1]:g}]"
            )
            raise InputError(
                f"{self} returned {self.actions.input_names[index]} = {given[row]:g} at "
                f"{self.domain.point_text(x[row])}, which is {allowed}; limit it as the actuator does, or "
                "mend [inputs]"
            )
        return nearest


def _are_close(a: Floats, b: Floats, size: Any) -> np.ndarray:
    return np.abs(a - b) <= ROUNDING * size


@dataclass(eq=False)
class _Runs:
    """A class is made anew for each run, and is given that run's state alone."""

    feedback: Feedback
    instances: dict[int, Any] = field(default_factory=dict)
    takes_rows: bool | None = None  # as one row, if it is written as a function would be

    def __call__(self, step: int, runs: Ints, x: Floats, memory: Ints) -> Floats:
        feedback, code = self.feedback, self.feedback.loaded
        if not isclass(code):
            return feedback(x)
        if self.takes_rows is None:
            with feedback.guarded(x[:1]):
                self.takes_rows = self._wants_rows(code, x[0])
        if step == 0:
            with feedback.guarded(x[:1]):
                self.instances = {run: code() for run in runs.tolist()}
        returned = []
        for run, state in zip(runs.tolist(), x[:, None]):
            own, given = self.instances[run], state if self.takes_rows else state[0]
            with feedback.guarded(state):
                returned.append(np.ravel(feedback.asked(own, given)))
        if len({len(row) for row in returned}) > 1:
            return np.concatenate([feedback.taken(state, row) for state, row in zip(x[:, None], returned)])
        return feedback.taken(x, np.array(returned))

    def _wants_rows(self, code: Any, state: Floats) -> bool:
        try:
            self.feedback.asked(code(), state)
        except IndexError as error:
            return "too many indices" in str(error)
        return False


@dataclass(frozen=True, eq=False)
class _Following:
    """A policy of ours. Where it has no action, the row is NaN."""

    choose: Callable[[int, Ints, Floats, Ints], Ints]
    actions: Actions

    def __call__(self, step: int, runs: Ints, x: Floats, memory: Ints) -> Floats:
        index = self.choose(step, runs, x, memory)
        return np.where(index[:, None] < 0, np.nan, np.c_[index, self.actions.inputs[index]])
