"""A Gymnasium environment. Its state cannot be set, so it gives only whole episodes."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.data.transitions import LARGEST
from npe2storm.data.usercode import calling
from npe2storm.errors import InputError
from npe2storm.space.grid import Grid

COPIES = 64  # that play side by side, so that a controller is called once for all of them
SINGLE = 2.0**-23  # the rounding of single precision, in which an observation may pass its space's own bound

_copies: dict[str, list[Any]] = {}  # of each process, by `Environment.token`


@dataclass(frozen=True, eq=False)
class Space:
    """Flat, with an entry for each number."""

    lo: Floats
    hi: Floats
    is_whole: bool
    shape: tuple[int, ...]
    dtype: Any

    @classmethod
    def of(cls, space: Any, role: str) -> "Space":
        from gymnasium import spaces

        if isinstance(space, spaces.Box):
            lo, hi = (np.ravel(end).astype(str).astype(float) for end in (space.low, space.high))  # as typed
            return cls(lo, hi, np.issubdtype(space.dtype, np.integer), space.shape, space.dtype)
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            raise InputError(
                f"its {role} space is a {type(space).__name__}; wrap it so that it is a Box, Discrete or "
                "MultiDiscrete, as gymnasium.wrappers.FlattenObservation does"
            )
        lo = np.ravel(space.start).astype(float)
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return cls(lo, lo + counts - 1, True, space.shape or (), space.dtype)

    def __call__(self, rows: Floats) -> np.ndarray:
        """As the environment has them."""
        return (np.rint(rows) if self.is_whole else rows).astype(self.dtype).reshape(len(rows), *self.shape)


@dataclass(frozen=True, eq=False)
class Environment:
    source: Any  # an id, or a function that makes one
    options: Mapping[str, Any]
    observations: Space
    inputs: Space
    most_steps: int | None  # after which it truncates, if it says so
    token: str = field(default_factory=lambda: uuid4().hex)

    @classmethod
    def of(cls, source: Any, options: Mapping[str, Any]) -> "Environment":
        made = _make(source, options)
        try:
            seen = Space.of(made.observation_space, "observation")
            taken = Space.of(made.action_space, "action")
            return cls(source, options, seen, taken, getattr(made.spec, "max_episode_steps", None))
        finally:
            made.close()

    def __str__(self) -> str:
        return _name(self.source)

    def copies(self) -> list[Any]:
        """A function that always returns the same object has only one."""
        if self.token not in _copies:
            made = [_make(self.source, self.options) for _ in range(2)]
            is_shared = made[0].unwrapped is made[1].unwrapped
            made += [_make(self.source, self.options) for _ in range(0 if is_shared else COPIES - 2)]
            _copies[self.token] = made[is_shared:]
        return _copies[self.token]

    def close(self) -> None:
        for copy in _copies.pop(self.token, ()):
            copy.close()

    def reset(self, seeds: list[int], domain: Grid | None) -> Floats:
        with _guarded(self.source):
            return self._states(
                [copy.reset(seed=seed)[0] for copy, seed in zip(self.copies(), seeds)], domain
            )

    def step(self, copies: list[int], inputs: Floats, domain: Grid | None) -> tuple[Floats, Bools, Bools]:
        """The next states, and which are terminated and truncated."""
        own, actions = self.copies(), self.inputs(inputs)
        with _guarded(self.source):
            steps = [
                own[i].step(action)
                for i, action in zip(copies, actions if actions.ndim > 1 else actions.tolist())
            ]
            seen, _, terminated, truncated, _ = zip(*steps)
            return self._states(seen, domain), np.array(terminated, bool), np.array(truncated, bool)

    def _states(self, seen: Any, domain: Grid | None) -> Floats:
        x = np.array(seen, float).reshape(len(seen), len(self.observations.lo))
        if not (np.abs(x) <= LARGEST).all():
            raise InputError(
                f"{self} gave the observation {x[(np.abs(x) <= LARGEST).all(1).argmin()].tolist()}"
            )
        if domain is None:
            return x
        domain.require_listed(x, f"{self} gave")
        return domain.fold(within_rounding(x, domain))


def within_rounding(x: Floats, domain: Grid) -> Floats:
    """On the range's end, where only single precision lies beyond it."""
    within = x.clip(domain.lo, domain.hi)
    return np.where(np.abs(x - within) <= SINGLE * np.abs(within), within, x)


def _make(source: Any, options: Mapping[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError(
            "an environment needs Gymnasium: install npe2storm with its [gymnasium] extra"
        ) from None
    with _guarded(source):
        made = gymnasium.make(source, **options) if isinstance(source, str) else source(**options)
    if not isinstance(made, gymnasium.Env):
        raise InputError(f"{_name(source)} gave a {type(made).__name__}; it must make a single gymnasium.Env")
    return made


def _name(source: Any) -> str:
    return f"the environment {getattr(source, '__name__', source)}"


def _guarded(source: Any) -> AbstractContextManager[None]:
    return calling(source, lambda failure: f"{_name(source)} {failure}")
