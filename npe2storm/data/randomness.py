"""Whether a simulator does what the bounds assume: each next state depends on its own state and on new
noise, and on nothing else. Only its behaviour is tested, by ranks and signs, which hold for any law.

| if it is sound                                               | otherwise it                   |
|--------------------------------------------------------------|--------------------------------|
| a call does not depend on the calls before it                | has a hidden state             |
| a row does not depend on the other rows, nor on its position | is written for a single state  |
| two steps of copies of a state differ like fair coins        | shares or repeats its noise    |

A few steps screen for each fault, and more are spent only on a suspicion.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, suppress
from io import StringIO
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, ndtr

from npe2storm.arrays import Bools, Floats
from npe2storm.errors import InputError
from npe2storm.space.grid import Grid

Step = Callable[[Floats, int, np.random.Generator], Floats]

CHANCE = 1e-9  # that one trial accuses a sound simulator; 32 copies that all move one way are below it
FEW_COPIES, MANY_COPIES = 32, 256
FEWEST_TRIALS = 2  # all that a slow simulator is asked for
THOROUGH_TRIALS = 6  # under so many actions, the rows are tested as well as the noise
MOST_TRIALS, SECONDS = 300, 0.5  # enough to meet an event of 1% that strikes all states at once
CONFIRMATIONS = 7  # a given one of 32 copies stands out so often with a chance far below CHANCE
SUSPICIOUS = 0.05  # a sound simulator is asked for twice as many calls with this chance, and again
LAGS = 6  # calls, for which a hidden state may keep something back
ROUNDING = 1e-6  # of a range: copies may differ so much in single precision
SEEDERS = {"seed", "default_rng", "RandomState", "Random", "Generator", "manual_seed", "PRNGKey"}

SHARED = (
    "draws one noise for all the states of a call, so {name} moves the same way in all of them. Draw one for "
    "each, as in rng.normal(0, 0.1, x.shape), or set vectorized = false in [data]"
)
RESEEDED = (
    "gives the same noise at every call, as it seeds a generator of its own. Take all randomness from its "
    "argument rng, or seed from that; draw fixed parameters outside the function"
)
ONE_STATE = (
    "does not step each row of x by itself: {}. It gets a row for each state, so a variable is x[:, 0] and "
    "not x[0]; if it takes one state a call, set vectorized = false in [data]"
)
HIDDEN_STATE = (
    "keeps a hidden state: what it returns depends on its earlier calls, so the state that it is given is "
    "not Markov. Add what it remembers to [state], and pass that in x"
)
NO_RANDOMNESS = (
    "showed no randomness: it drew nothing from rng, and gave the same next state each time. The bounds "
    "are those of a system without noise. If it should have noise, take that from rng, and set no seed."
)


class Fault(Exception):
    """The rest of a sentence about the simulator."""


class Finding(NamedTuple):
    fault: str | None
    is_random: bool
    steps: int  # the states that were stepped to find this


class Examination:
    def __init__(self, step: Step, domain: Grid, actions: int, vectorized: bool) -> None:
        self._step, self.domain, self.vectorized = step, domain, vectorized
        self.rng = np.random.default_rng(0)
        self.order = self.rng.permutation(actions)
        self.action = int(self.order[0])
        self.steps, self.is_random, self._draws, self._cancels = 0, False, False, False

    def run(self, function: Any, most_trials: int) -> Finding:
        with redirect_stderr(StringIO()):
            try:
                self._run(function, most_trials)
            except Fault as fault:
                return Finding(str(fault), True, self.steps)
            except InputError:  # a simulator that fails is reported by the sampling itself
                return Finding(None, True, self.steps)
        return Finding(None, self.is_random, self.steps)

    def _run(self, function: Any, most_trials: int) -> None:
        repeats = self._test_neighbours()
        start = perf_counter()  # late, since a first call may compile
        for trial in range(most_trials if self.vectorized else 0):
            # A generator of its own would be left in a state that depends on the machine's speed.
            if trial >= FEWEST_TRIALS and (not repeats or perf_counter() - start > SECONDS):
                break
            self.action = int(self.order[trial % len(self.order)])
            if 0 < trial < min(THOROUGH_TRIALS, len(self.order)):
                self._test_neighbours()
            self._test_copies(FEW_COPIES if trial < FEWEST_TRIALS else MANY_COPIES, trial < THOROUGH_TRIALS)
        if not self.is_random:
            self._look_for_noise()
        # One that seeds itself behaves just as one without noise does. Only its code tells them apart.
        if not self.is_random and SEEDERS.intersection(_names_in(function, set())):
            raise Fault(RESEEDED)

    def step(self, x: Floats, seed: int) -> Floats:
        y = self._step(x, self.action, rng := np.random.default_rng(seed))
        self.steps += len(x)
        self._draws = self._draws or not draws_fewer_than(1, np.random.default_rng(seed), rng)
        self.is_random |= self._draws
        return y

    def _states(self, n: int) -> Floats:
        return self.domain.drawn(self.domain.lo, self.domain.hi, n, self.rng)

    def _seed(self) -> int:
        return int(self.rng.integers(2**63))

    def _differ(self, a: Floats, b: Floats) -> Bools:
        return differ(a, b, self.domain)

    def _test_neighbours(self) -> bool:
        """Steps one state beside and after low, high and middling ones, with the same random numbers.
        Returns whether the simulator repeats itself."""
        (state,), seed, d = self._states(1), self._seed(), len(self.domain.axes)
        others = np.sort(self._states(FEW_COPIES), axis=0)[[0, -1, FEW_COPIES // 2]]

        def beside(other: Floats, copies: int, seed: int) -> Floats:
            x = np.array([*[other] * d, *[state] * copies, other] if self.vectorized else [other])
            return self.step(x, seed)

        low, high, middle, *again = (beside(others[i], 1, seed) for i in (0, 1, 2, 0, 2))
        if not (repeats := not self._differ(np.array([low, middle]), np.array(again)).any()):
            self.is_random = True
            self._test_memory(others[:2])
        # With the same random numbers, noise that adds up cancels between the steps of two states.
        self._cancels = not any(self._differ((y - low)[:d], (y - low)[-1]).any() for y in (high, middle))
        for other, y in ((others[1], high), (others[2], middle)) if self.vectorized else ():
            if self._differ(low[d], y[d]).any():  # which may only be noise that was dealt otherwise
                first, second = (beside(each, FEW_COPIES, seed)[d:-1] for each in (others[0], other))
                centre = np.median([first, second], axis=(0, 1))
                if self._lopsided(first, second) or self._lopsided(abs(first - centre), abs(second - centre)):
                    self._test_copies(FEW_COPIES, False)  # shared noise would look the same
                    raise Fault(ONE_STATE.format("a row's result depends on the other rows"))
                break
        return repeats

    def _test_memory(self, states: Floats) -> None:
        """Calls from two states, in random order, each with random numbers of its own. With a generator of
        its own, the results are independent of the calls before. With a hidden state, they are not."""
        seeds, rows = (self._seed(), self._seed()), 1 + self.vectorized
        choice, results = np.zeros(0, int), []
        for doubling in count():
            more = self.rng.permutation(max(len(choice), FEW_COPIES)) % 2
            results += [self.step(np.tile(states[i], (rows, 1)), seeds[i])[0] for i in more]
            choice, y = np.r_[choice, more], np.array(results)
            score = np.zeros(y.shape)  # centred ranks among the results from the same state
            for own in (choice == 0, choice == 1):
                a, b = y[own][:, None], y[own][None]
                score[own] = (np.sign(a - b) * self._differ(a, b)).mean(1)
            z = [
                abs(products.sum(0)) / np.sqrt(np.square(products).sum(0) + 1e-12)
                for earlier in (score, choice[:, None] - 0.5)
                for products in (score[lag:] * earlier[:-lag] for lag in range(1, LAGS + 1))
            ]
            chance = 2 * np.size(z) * ndtr(-np.max(z))
            if chance < CHANCE:
                raise Fault(HIDDEN_STATE)
            # It draws from rng, so it has less reason to differ, and the first calls are not enough.
            if chance > SUSPICIOUS ** max(doubling, 1) and (doubling or not self._draws):
                return

    def _test_copies(self, copies: int, thorough: bool) -> None:
        d = len(self.domain.axes)
        ends = np.r_[np.arange(min(d, copies // 4)), -1]  # the rows that x[0], x[1] or x[-1] would mean
        x, other = (np.tile(state, (copies, 1)) for state in self._states(2))
        first, second = self.step(x, seed := self._seed()), self.step(x, self._seed())
        if name := self._lopsided(first, second):
            raise Fault(SHARED.format(name=name))
        apart = self._differ(first, first[copies // 2])
        if (frozen := apart.any(0) & ~self._differ(first, second).any(0)).any():
            again = (self.step(x, self._seed()) for _ in range(CONFIRMATIONS))
            if np.delete(apart, ends, 0)[:, frozen].any() and not any(
                self._differ(first, y)[:, frozen].any() for y in again
            ):
                raise Fault(RESEEDED)
        if not thorough:
            return
        move = first - (first if self._cancels else self.step(other, seed))
        suspects = self._stand_out([first, move], ends)
        suspects[:, :1] &= self._stand_out([second], ends)
        for _ in range(2 * CONFIRMATIONS):
            if not np.any(suspects):
                return
            y = self.step(x, seed := self._seed())
            suspects &= self._stand_out([y, y - self.step(other, seed)], ends)
        if np.any(suspects):
            raise Fault(ONE_STATE.format("copies of a state fare differently in the first or last rows"))

    def _stand_out(self, tables: list[Floats], ends: np.ndarray) -> Any:
        """For each side, table, end row and variable, whether it lies beyond all the rows in between."""
        signed = np.array([tables, np.negative(tables)])
        outer, inner = signed[:, :, ends], np.delete(signed, ends, 2).max(2, keepdims=True)
        return (outer > inner) & self._differ(outer, inner)

    def _look_for_noise(self) -> None:
        """It may have some only in a part of the ranges, or under some actions."""
        for action in self.order[:THOROUGH_TRIALS]:
            self.action, x = int(action), self._states(FEW_COPIES // min(len(self.order), THOROUGH_TRIALS))
            changed = self._differ(self.step(x, self._seed()), self.step(x, self._seed())).any()
            self.is_random |= bool(changed)

    def _lopsided(self, first: Floats, second: Floats) -> str | None:
        return lopsided_variable(first, second, self.domain)


def lopsided_variable(first: Floats, second: Floats, domain: Grid, chance: float = CHANCE) -> str | None:
    """A variable whose pairs rise or fall more unevenly than a fair coin would, by that chance."""
    moved = differ(first, second, domain)
    pairs, rose = moved.sum(0), (moved & (second > first)).sum(0)
    uneven = 2 * bdtr(np.minimum(rose, pairs - rose), pairs, 0.5) < chance
    return domain.names[int(np.argmax(uneven))] if uneven.any() else None


def differ(a: Floats, b: Floats, domain: Grid) -> Bools:
    return np.abs(a - b) > ROUNDING * (domain.hi - domain.lo + np.abs(a))


def draws_fewer_than(count: int, before: np.random.Generator, after: np.random.Generator) -> bool:
    """Whether fewer than `count` numbers lead from one state of a generator to the other. Both move on."""
    return after.bit_generator.random_raw() in before.bit_generator.random_raw(count)


def _names_in(function: Any, seen: set[Any]) -> Iterator[str]:
    """The names that a function's code uses, and that of the functions of its module which it calls."""
    function = getattr(function, "__func__", getattr(function, "func", function))
    if inspect.isfunction(function) and function not in seen:
        seen.add(function)
        yield from function.__code__.co_names
        with suppress(ValueError):  # a variable of its closure is not yet set
            used = inspect.getclosurevars(function)
            for value in (*used.nonlocals.values(), *used.globals.values()):
                if getattr(value, "__module__", None) == function.__module__:
                    yield from _names_in(value, seen)
