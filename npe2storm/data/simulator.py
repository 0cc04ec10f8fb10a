"""Transitions from a black-box simulator.

Samples are drawn in blocks, each with a generator of its own, so that the numbers depend neither on
the number of workers nor on where an earlier run was interrupted.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.randomness import MOST_TRIALS, NO_RANDOMNESS, Examination, Finding, draws_fewer_than
from npe2storm.data.replay import Block, Replayed, compare
from npe2storm.data.transitions import LARGEST, Actions, Transitions
from npe2storm.data.usercode import UserCode, describe_failure
from npe2storm.errors import InputError
from npe2storm.runtime.executors import LocalProcesses, awaited, in_order
from npe2storm.runtime.progress import track
from npe2storm.space.axis import Axis
from npe2storm.space.grid import Grid

if TYPE_CHECKING:
    from npe2storm.data.cache import SampleCache

Seed = int | tuple[int, ...]
VECTORIZED_BLOCK, ONE_STATE_BLOCK = 1000, 10  # samples; stored caches depend on these
# A call has one `u`, so its samples share their disturbances. With so few, a budget still meets hundreds.
SAME_DISTURBANCE = 10
REPLAYED = 3  # samples of a block, if the simulator takes them one by one
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Simulator:
    function: Callable[..., Any]  # step(x, u, rng) -> x_next
    domain: Grid  # only its ranges and edge rules count
    actions: Actions
    vectorized: bool = True

    def __str__(self) -> str:
        return f"the simulator {getattr(self.function, '__name__', self.function)}"

    def step(self, x: Floats, action: int, rng: np.random.Generator, w: Floats | None = None) -> Floats:
        """The successors of the states `x`, of shape (n, d), under one action and the edge rules. `w` has
        each state's disturbances, by default their least; neighbours with the same ones share a call."""
        if w is None:
            w = np.tile([each.lo for each in self.actions.disturbances], (len(x), 1))
        changes = np.flatnonzero((w[1:] != w[:-1]).any(1)) + 1
        inputs, y = self.actions.inputs[action], np.empty(x.shape)
        with redirect_stdout(sys.stderr):  # standard output may be promised to --json
            if self.vectorized:
                for first, end in pairwise([0, *changes, len(x)] if len(x) else []):
                    y[first:end] = self._call(x[first:end], np.r_[inputs, w[first]], rng)
            else:
                for row, state in enumerate(x):
                    y[row] = self._call(state, np.r_[inputs, w[row]], rng)
        if not (finite := np.abs(y) <= LARGEST).all():
            row = int(np.argmin(finite.all(1)))
            raise InputError(
                f"{self} returned {y[row].tolist()} from x = {x[row].tolist()} under action "
                f"{self.actions.names[action]!r}; it must return numbers up to {LARGEST:g} from any state"
            )
        self.domain.require_listed(y, f"{self} returned")
        return self.domain.fold(y)

    def draw(
        self,
        n: int,
        seed: Seed = 0,
        executor: Executor | None = None,
        cache: Path | None = None,
        keep_cache: bool = False,
    ) -> Transitions:
        """`n` transitions per action, or in all if the actions are pooled, from uniform states.
        With `keep_cache`, the cache's samples outlive an edit of the simulator that leaves them the same."""
        blocks = list(self._blocks(n))
        action = _action_of_each(blocks)
        x, y = np.empty((2, len(action), len(self.domain.axes)))
        ends = np.cumsum([block.size for block in blocks])
        place = {block: slice(end - block.size, end) for block, end in zip(blocks, ends)}
        w = np.concatenate([self._disturbances(seed, block) for block in blocks])
        self.require_sendable(executor)
        with self._open_cache(cache, seed, keep_cache) if cache else nullcontext() as store:
            doubtful, notes = self._check_cache(store, seed, executor) if store else (False, ())
            for block, samples in store.stored if store else ():
                if span := place.pop(block, None):
                    x[span], y[span] = samples
            if place or doubtful:
                notes += self.examine(executor)[0]
            results = in_order(executor, partial(self._simulate, seed), list(place))
            for samples, (block, span) in zip(track(results, "Sampling", len(place)), place.items()):
                x[span], y[span] = samples
                if store:
                    store.append(block, x[span], w[span], y[span])
        u = self.actions.inputs[action] if self.actions.pooled else None
        box = np.array([self.domain.lo, self.domain.hi])
        return Transitions(
            x, y, self.actions, action, u, drawn_from=box, notes=notes, w=w if w.size else None
        )

    def points(self, n: int, seed: Seed = 0) -> tuple[Floats, Ints, Floats]:
        """The states, actions and disturbances from which `draw` would step."""
        blocks = list(self._blocks(n))
        x = np.concatenate([self._start(seed, block)[0] for block in blocks])
        w = np.concatenate([self._disturbances(seed, block) for block in blocks])
        return x, _action_of_each(blocks), w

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
        return self.domain.drawn(self.domain.lo, self.domain.hi, block.size, rng), rng

    def _disturbances(self, seed: Seed, block: Block) -> Floats:
        w = np.zeros((block.size, len(self.actions.disturbances)))
        for index, disturbance in enumerate(self.actions.disturbances):
            key = (block.action, block.first, np.size(seed), index)
            drawn = disturbance.drawn(
                block.size, np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
            )
            w[:, index] = drawn[np.arange(block.size) // (SAME_DISTURBANCE if self.vectorized else 1)]
        return w

    def _simulate(self, seed: Seed, block: Block) -> tuple[Floats, Floats]:
        x, rng = self._start(seed, block)
        return x, self.step(x, block.action, rng, self._disturbances(seed, block))

    def examine(
        self, executor: Executor | None, most_trials: int = MOST_TRIALS
    ) -> tuple[tuple[str, ...], int]:
        """Refuses a simulator that is not as the bounds assume. Returns notes, and the steps that it took."""
        found = _run(executor, partial(self._examined, most_trials))
        if found.fault:
            raise InputError(f"{self} {found.fault}")
        return () if found.is_random else (f"T{str(self)[1:]} {NO_RANDOMNESS}",), found.steps

    def _examined(self, most_trials: int) -> Finding:
        with redirect_stdout(sys.stderr):
            function = self._loaded
        return Examination(self.step, self.domain, len(self.actions), self.vectorized).run(
            function, most_trials
        )

    @property
    def _loaded(self) -> Callable[..., Any]:
        return self.function.load() if isinstance(self.function, UserCode) else self.function

    def _check_cache(
        self, store: "SampleCache", seed: Seed, executor: Executor | None
    ) -> tuple[bool, tuple[str, ...]]:
        """Whether the noise of its samples is still in doubt, and notes."""

        def replay(block: Block, count: int) -> Replayed:
            return _run(executor, partial(self._simulate_again, seed, block, count))

        stored = [(block, y) for block, (_, y) in store.stored]
        count = VECTORIZED_BLOCK if self.vectorized else REPLAYED
        try:
            finding = compare(replay, stored, count, self.domain) if stored else "same"
        except InputError as error:  # the samples may have been brought from where it does run
            if store.edited:
                raise
            return False, (
                f"The cache was used unchecked, since {str(error).partition('. It is called')[0]}.",
            )
        if finding == "changed":
            raise InputError(
                f"the cache {store.path} holds samples that {self} no longer gives, so it has changed, or "
                "something that it reads; undo that, delete the cache, or name another file as the cache"
            )
        store.adopt()
        return finding == "unproven", ()

    def _simulate_again(self, seed: Seed, block: Block, count: int) -> Replayed:
        x, rng = self._start(seed, block)
        before = deepcopy(rng)
        y = self.step(x[:count], block.action, rng, self._disturbances(seed, block)[:count])
        return Replayed(y, *(not draws_fewer_than(n, deepcopy(before), deepcopy(rng)) for n in (1, len(y))))

    def _call(self, x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
        function = self._loaded
        try:
            returned = function(x.copy(), u, rng)  # it may work in place
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{self} {describe_failure(error, getattr(self.function, 'path', None))}. {self._contract(x)}"
            ) from error
        try:
            y = np.asarray(returned).astype(float, casting="same_kind")
            y = np.where(returned.mask, np.nan, y) if np.ma.isMaskedArray(returned) else y
        except (TypeError, ValueError):
            raise InputError(
                f"{self} returned {type(returned).__name__}, not real numbers. {self._contract(x)}"
            ) from None
        if y.shape != x.shape and not (x.shape[-1] == 1 and y.shape == x.shape[:-1]):
            raise InputError(f"{self} returned shape {y.shape}. {self._contract(x)}")
        return y.reshape(x.shape)

    def _contract(self, x: Floats) -> str:
        width = self.actions.inputs.shape[1] + len(self.actions.disturbances)
        other = "; if it takes one state a call, set vectorized = false in [data]" if self.vectorized else ""
        return (
            f"It is called as step(x, u, rng) with x of shape {x.shape} and u of shape "
            f"({width},), and must return an array of x's shape{other}"
        )

    def require_sendable(self, executor: Executor | None) -> None:
        try:
            if isinstance(executor, LocalProcesses):
                pickle.dumps(self.function)
        except (pickle.PicklingError, AttributeError, TypeError):
            raise InputError(
                f"{self} cannot be sent to worker processes; define it at the top level of a module"
            ) from None

    def _open_cache(self, path: Path, seed: Seed, keep: bool) -> "SampleCache":
        from npe2storm.data.cache import SampleCache

        if not isinstance(self.function, UserCode):
            raise InputError('a cache needs simulator = "file.py:name", so that a change to it can be seen')
        origin = {
            "simulator": [self.function.digest(), self.vectorized],
            "seed": seed,
            "state ranges": [
                (axis.name, axis.lo, axis.hi, axis.edge, *_listed(axis)) for axis in self.domain.axes
            ],
            "actions": [self.actions.names, self.actions.inputs.tolist()],
        }
        if self.actions.disturbances:
            origin["disturbances"] = [[w.name, w.lo, w.hi, w.values] for w in self.actions.disturbances]
        return SampleCache(path, origin, self.domain.names, self.actions, keep)


def _run(executor: Executor | None, task: Callable[[], T]) -> T:
    """Where the sampling runs, since the simulator may need what only the workers have."""
    return awaited(executor.submit(task)) if executor else task()


def _action_of_each(blocks: list[Block]) -> Ints:
    return np.repeat(np.array([block.action for block in blocks], np.int32), [block.size for block in blocks])


def _listed(axis: Axis) -> list[float]:
    return [] if axis.values is None else axis.values.tolist()
