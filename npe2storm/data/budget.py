"""An allowance of steps of the real system, to be spent wherever they help. It keeps what they showed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.environment import Environment
from npe2storm.data.randomness import FEW_COPIES, MOST_TRIALS, SHARED, lopsided_variable
from npe2storm.data.simulator import ONE_STATE_BLOCK, Simulator
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.errors import InputError
from npe2storm.runtime.executors import in_order
from npe2storm.space.grid import Grid
from npe2storm.space.rewards import Taken

STREAM = 0x72756E  # keeps these random numbers apart from those of `Simulator.draw`
FEWEST_CALLS = 8 * FEW_COPIES  # with fewer, examining the simulator would take over half
LARGEST_CALL = 10_000  # states

Call = tuple[Floats, Any, np.random.Generator]
Draw = Callable[[int, np.random.Generator], Floats]


class Live(NamedTuple):
    """Runs that have begun."""

    starts: Floats
    # (some of the runs, their states, their actions) -> their next states; NaN where there is none.
    step: Callable[[Ints, Floats, Taken], Floats]
    ended: Bools | None = None  # which have terminated; `step` keeps it up to date


class Budget(ABC):
    def __init__(
        self, domain: Grid, actions: Actions, calls: int, seed: int, executor: Executor | None
    ) -> None:
        self.domain, self.actions, self.seed, self.executor = domain, actions, seed, executor
        self.calls = self.left = calls
        self.rng = np.random.default_rng([seed, STREAM])
        self.kept = 1.0  # the share of the steps that `data` has
        self.notes: tuple[str, ...] = ()
        self.guesses: tuple = ()  # as in `Transitions`
        self._steps: list[tuple[Floats, Ints, Floats]] = []
        self._all_even = True

    @abstractmethod
    def begin(self, count: int, draw: Draw) -> Live:
        """Up to so many runs. They start as `draw` says, if they can start anywhere."""

    @property
    def data(self) -> Transitions:
        actions, domain = self.actions, self.domain
        nothing = np.zeros((0, len(domain.axes))), np.zeros(0, np.int32), np.zeros((0, len(domain.axes)))
        x, action, y = map(np.concatenate, zip(nothing, *self._steps))
        box = np.array([domain.lo, domain.hi]) if self._all_even else None
        u = actions.inputs[action] if actions.pooled else None
        return Transitions(
            x, y, actions, action, u, drawn_from=box, notes=self.notes, variables=domain, guesses=self.guesses
        )

    def _record(self, x: Floats, action: Taken, y: Floats) -> None:
        """A controller's rows are all the one action of the closed loop."""
        self.left, self._all_even = self.left - len(x), False
        kept = self.rng.random(len(x)) < self.kept if self.kept < 1 else slice(None)
        index = action if action.ndim == 1 else np.zeros(len(x))
        self._steps.append((x[kept], index[kept].astype(np.int32), y[kept]))


class Calls(Budget):
    """Of a simulator."""

    def __init__(self, simulator: Simulator, calls: int, seed: int, executor: Executor | None = None) -> None:
        super().__init__(simulator.domain, simulator.actions, calls, seed, executor)
        self.simulator = simulator
        simulator.require_sendable(executor)
        self.notes, spent = simulator.examine(executor, most_trials=1)
        self.left = max(calls - spent, calls // 4)  # a long suspicion that came to nothing leaves some

    def begin(self, count: int, draw: Draw) -> Live:
        return Live(draw(count, self.rng), lambda runs, x, action: self.step(x, action))

    def draw_evenly(self, calls: int) -> None:
        """From states all over the ranges, under all actions."""
        actions = self.simulator.actions
        if not (count := calls if actions.pooled else calls // len(actions)):
            return
        x, action, _ = self.simulator.points(count, self.seed)
        all_even = self._all_even
        self.step(x, action)
        self._all_even = all_even

    def step(self, x: Floats, action: Taken) -> Floats:
        """The next states; NaN for all, if the calls left do not suffice for all."""
        y = np.full(x.shape, np.nan)
        if len(x) > self.left:
            return y
        # So many calls meet a rare event that strikes all the states of one.
        size = int(np.clip(self.calls // MOST_TRIALS, 2 * FEW_COPIES, LARGEST_CALL))
        if not self.simulator.vectorized:  # a small budget is a slow simulator's, which workers should share
            size = max(size // 10, ONE_STATE_BLOCK)
        order, index = self.rng.permutation(len(x)), action if action.ndim == 1 else np.zeros(len(x), int)
        blocks = [
            block
            for own in (order[index[order] == number] for number in np.unique(index))
            for block in np.array_split(own, 2 * -(-len(own) // (2 * size)))
        ]
        filled = [block for block in blocks if len(block)]
        calls = (
            (x[block], action[block] if action.ndim > 1 else int(action[block[0]]), self.rng.spawn(1)[0])
            for block in filled
        )
        for block, found in zip(filled, in_order(self.executor, partial(_call, self.simulator), calls)):
            y[block] = found
        moves = y - x
        for first, second in zip(blocks[::2], blocks[1::2]):
            self._require_own_noise(moves[first[: len(second)]], moves[second])
        self._record(x, action, y)
        return y

    def _require_own_noise(self, first: Floats, second: Floats) -> None:
        """States are dealt to two calls at random, so their moves differ like a fair coin, unless a call's
        states share their noise. That tests every call, and costs none."""
        if name := lopsided_variable(first, second, self.simulator.domain):
            raise InputError(f"{self.simulator} {SHARED.format(name=name)}")


class Episodes(Budget):
    """Of an environment. It also keeps where they started, and where they terminated."""

    def __init__(
        self,
        environment: Environment,
        domain: Grid,
        actions: Actions,
        calls: int,
        seed: int,
        executor: Executor | None = None,
    ) -> None:
        super().__init__(domain, actions, calls, seed, executor)
        self.environment = environment
        self.starts: list[Floats] = []
        self.ends: list[Floats] = []

    def begin(self, count: int, draw: Draw) -> Live:
        """An episode that was truncated has no next state."""
        starts = self.environment.reset(self.rng.integers(2**63, size=count).tolist(), self.domain)
        ended, truncated = np.zeros((2, len(starts)), bool)
        self.starts.append(starts)

        def step(runs: Ints, x: Floats, action: Taken) -> Floats:
            y, going = np.full(x.shape, np.nan), ~truncated[runs]
            if len(own := runs[going]):
                inputs = self.actions.inputs[action[going]] if action.ndim == 1 else action[going, 1:]
                y[going], ended[own], truncated[own] = self.environment.step(
                    own.tolist(), inputs, self.domain
                )
                self._record(x[going], action[going], y[going])
                self.ends += [y[ended[runs]]] if ended[own].any() else []
            return y

        return Live(starts, step, ended)

    def part(self, calls: int) -> "Episodes":
        """For another process to spend. `absorb` then books what it did."""
        part = Episodes(self.environment, self.domain, self.actions, calls, int(self.rng.integers(2**63)))
        part.kept = self.kept
        return part

    def absorb(self, part: "Episodes") -> None:
        self.left, self._all_even = self.left - (part.calls - part.left), False
        self._steps += part._steps
        self.starts += part.starts
        self.ends += part.ends


def _call(simulator: Simulator, call: Call) -> Floats:
    return simulator.step(*call)
