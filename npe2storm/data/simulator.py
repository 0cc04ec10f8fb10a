"""Transitions from a black-box simulator.

Samples are drawn in blocks, each with a generator of its own, so that the numbers depend neither on
the number of workers nor on where an earlier run was interrupted.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.cache import Block, SampleCache
from npe2storm.data.transitions import LARGEST, Actions, Transitions
from npe2storm.data.usercode import UserCode, describe_failure
from npe2storm.errors import InputError
from npe2storm.runtime.executors import LocalProcesses, in_order
from npe2storm.runtime.progress import track
from npe2storm.space.grid import Grid

Seed = int | tuple[int, ...]
VECTORIZED_BLOCK, ONE_STATE_BLOCK = 1000, 10  # samples; stored caches depend on these


@dataclass(frozen=True, eq=False)
class Simulator:
    function: Callable[..., Any]  # step(x, u, rng) -> x_next
    domain: Grid  # only its ranges and edge rules count
    actions: Actions
    vectorized: bool = True

    def __str__(self) -> str:
        return f"the simulator {getattr(self.function, '__name__', self.function)}"

    def step(self, x: Floats, action: int, rng: np.random.Generator) -> Floats:
        """The successors of the states `x`, of shape (n, d), under one action and the edge rules."""
        with redirect_stdout(sys.stderr):  # standard output may be promised to --json
            if self.vectorized:
                y = self._call(x, action, rng)
            else:
                y = np.reshape([self._call(state, action, rng) for state in x], x.shape)
        if not (finite := (np.abs(y) <= LARGEST).all(1)).all():
            row = int(np.argmin(finite))
            raise InputError(
                f"{self} returned {y[row].tolist()} from x = {x[row].tolist()} under action "
                f"{self.actions.names[action]!r}; it must return numbers up to {LARGEST:g} from any state"
            )
        return self.domain.fold(y)

    def draw(
        self, n: int, seed: Seed = 0, executor: Executor | None = None, cache: Path | None = None
    ) -> Transitions:
        """`n` transitions per action, or in all if the actions are pooled, from uniform states."""
        blocks = list(self._blocks(n))
        action = _action_of_each(blocks)
        x, y = np.empty((2, len(action), len(self.domain.axes)))
        ends = np.cumsum([block.size for block in blocks])
        place = {block: slice(end - block.size, end) for block, end in zip(blocks, ends)}
        if isinstance(executor, LocalProcesses):
            self._require_picklable()
        with self._open_cache(cache, seed) if cache else nullcontext() as store:
            for block, samples in store.stored(set(place)) if store else ():
                span = place.pop(block)
                x[span], y[span] = samples
            results = in_order(executor, partial(self._simulate, seed), list(place))
            for samples, (block, span) in zip(track(results, "Sampling", len(place)), place.items()):
                x[span], y[span] = samples
                if store:
                    store.append(block, *samples)
        u = self.actions.inputs[action] if self.actions.pooled else None
        return Transitions(
            x, y, self.actions, action, u, drawn_from=np.array([self.domain.lo, self.domain.hi])
        )

    def points(self, n: int, seed: Seed = 0) -> tuple[Floats, Ints]:
        """The states and actions from which `draw` would step."""
        blocks = list(self._blocks(n))
        return np.concatenate([self._start(seed, block)[0] for block in blocks]), _action_of_each(blocks)

    def _blocks(self, n: int) -> Iterator[Block]:
        size = VECTORIZED_BLOCK if self.vectorized else ONE_STATE_BLOCK
        share, spare = divmod(n, len(self.actions)) if self.actions.pooled else (n, 0)
        for action in range(len(self.actions)):
            count = share + (action < spare)
            for first in range(0, count, size):
                yield Block(action, first, min(size, count - first))

    def _start(self, seed: Seed, block: Block) -> tuple[Floats, np.random.Generator]:
        # The length goes in because numpy reads the seeds (s, 0) and s alike.
        key = (block.action, block.first, np.size(seed))
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
        return rng.uniform(self.domain.lo, self.domain.hi, (block.size, len(self.domain.axes))), rng

    def _simulate(self, seed: Seed, block: Block) -> tuple[Floats, Floats]:
        x, rng = self._start(seed, block)
        return x, self.step(x, block.action, rng)

    def _call(self, x: Floats, action: int, rng: np.random.Generator) -> Floats:
        function = self.function.load() if isinstance(self.function, UserCode) else self.function
        try:
            returned = function(x.copy(), self.actions.inputs[action].copy(), rng)  # it may work in place
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{self} {describe_failure(error, getattr(self.function, 'path', None))}. {self._contract(x)}"
            ) from error
        try:
            y = np.asarray(returned).astype(float, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError(
                f"{self} returned {type(returned).__name__}, not real numbers. {self._contract(x)}"
            ) from None
        if y.shape != x.shape and not (x.shape[-1] == 1 and y.shape == x.shape[:-1]):
            raise InputError(f"{self} returned shape {y.shape}. {self._contract(x)}")
        return y.reshape(x.shape)

    def _contract(self, x: Floats) -> str:
        other = "; if it takes one state a call, set vectorized = false in [data]" if self.vectorized else ""
        return (
            f"It is called as step(x, u, rng) with x of shape {x.shape} and u of shape "
            f"{self.actions.inputs.shape[1:]}, and must return an array of x's shape{other}"
        )

    def _require_picklable(self) -> None:
        try:
            pickle.dumps(self.function)
        except (pickle.PicklingError, AttributeError, TypeError):
            raise InputError(
                f"{self} cannot be sent to worker processes; define it at the top level of a module"
            ) from None

    def _open_cache(self, path: Path, seed: Seed) -> SampleCache:
        if not isinstance(self.function, UserCode):
            raise InputError('a cache needs simulator = "file.py:name", so that a change to it can be seen')
        origin = {
            "simulator": [self.function.digest(), self.vectorized],
            "seed": seed,
            "state ranges": [(axis.name, axis.lo, axis.hi, axis.edge) for axis in self.domain.axes],
            "actions": [self.actions.names, self.actions.inputs.tolist()],
        }
        return SampleCache(path, origin, self.domain.names, self.actions)


def _action_of_each(blocks: list[Block]) -> Ints:
    return np.repeat(np.array([block.action for block in blocks], np.int32), [block.size for block in blocks])
