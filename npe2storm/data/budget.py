"""A simulator with an allowance of calls, to be spent wherever they help. It keeps what they showed."""

from concurrent.futures import Executor
from functools import partial

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.randomness import FEW_COPIES, MOST_TRIALS, SHARED, lopsided_variable
from npe2storm.data.simulator import ONE_STATE_BLOCK, Simulator
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.runtime.executors import in_order

STREAM = 0x72756E  # keeps these random numbers apart from those of `Simulator.draw`
FEWEST_CALLS = 8 * FEW_COPIES  # with fewer, examining the simulator would take over half
LARGEST_CALL = 10_000  # states

Call = tuple[Floats, int, np.random.Generator]


class Budget:
    def __init__(self, simulator: Simulator, calls: int, seed: int, executor: Executor | None = None) -> None:
        self.simulator, self.calls, self.seed, self.executor = simulator, calls, seed, executor
        self.rng = np.random.default_rng([seed, STREAM])
        self._steps: list[tuple[Floats, Ints, Floats]] = []
        self._all_even = True
        self.kept = 1.0  # the share of the steps that `data` has
        simulator.require_sendable(executor)
        self.notes, spent = simulator.examine(executor, most_trials=1)
        self.left = max(calls - spent, calls // 4)  # a long suspicion that came to nothing leaves some

    def draw_evenly(self, calls: int) -> None:
        """From states all over the ranges, under all actions."""
        actions = self.simulator.actions
        if not (count := calls if actions.pooled else calls // len(actions)):
            return
        x, action, _ = self.simulator.points(count, self.seed)
        all_even = self._all_even
        self.step(x, action)
        self._all_even = all_even

    def step(self, x: Floats, action: Ints) -> Floats:
        """The next states; NaN for all, if the calls left do not suffice for all."""
        y = np.full(x.shape, np.nan)
        if len(x) > self.left:
            return y
        # So many calls meet a rare event that strikes all the states of one.
        size = int(np.clip(self.calls // MOST_TRIALS, 2 * FEW_COPIES, LARGEST_CALL))
        size = size if self.simulator.vectorized else ONE_STATE_BLOCK
        order = self.rng.permutation(len(x))
        blocks = [
            block
            for own in (order[action[order] == number] for number in np.unique(action))
            for block in np.array_split(own, 2 * -(-len(own) // (2 * size)))
        ]
        filled = [block for block in blocks if len(block)]
        calls = ((x[block], int(action[block[0]]), self.rng.spawn(1)[0]) for block in filled)
        for block, found in zip(filled, in_order(self.executor, partial(_call, self.simulator), calls)):
            y[block] = found
        moves = y - x
        for first, second in zip(blocks[::2], blocks[1::2]):
            self._require_own_noise(moves[first[: len(second)]], moves[second])
        self.left, self._all_even = self.left - len(x), False
        kept = order[: self.rng.binomial(len(x), self.kept)] if self.kept < 1 else slice(None)
        self._steps.append((x[kept], action[kept].astype(np.int32), y[kept]))
        return y

    @property
    def data(self) -> Transitions:
        actions, domain = self.simulator.actions, self.simulator.domain
        nothing = np.zeros((0, len(domain.axes))), np.zeros(0, np.int32), np.zeros((0, len(domain.axes)))
        x, action, y = map(np.concatenate, zip(nothing, *self._steps))
        box = np.array([domain.lo, domain.hi]) if self._all_even else None
        u = actions.inputs[action] if actions.pooled else None
        return Transitions(x, y, actions, action, u, drawn_from=box, notes=self.notes, variables=domain)

    def _require_own_noise(self, first: Floats, second: Floats) -> None:
        """States are dealt to two calls at random, so their moves differ like a fair coin, unless a call's
        states share their noise. That tests every call, and costs none."""
        if name := lopsided_variable(first, second, self.simulator.domain):
            raise InputError(f"{self.simulator} {SHARED.format(name=name)}")


def _call(simulator: Simulator, call: Call) -> Floats:
    return simulator.step(*call)
