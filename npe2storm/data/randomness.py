"""Whether a simulator's noise is new for each state and each call, as the bounds assume.

Copies of one state are stepped twice, with different generators. If each gets noise of its own, the two
results are exchangeable copy by copy, whatever the law: their differences rise and fall like a fair coin.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stderr, suppress
from io import StringIO
from itertools import islice
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.special import bdtr

from npe2storm.arrays import Bools, Floats
from npe2storm.errors import InputError
from npe2storm.space.grid import Grid

Step = Callable[[Floats, int, np.random.Generator], Floats]

CHANCE = 1e-9  # that one trial accuses a sound simulator; 32 copies that all move one way are below it
FEW_COPIES, MANY_COPIES = 32, 256
FEWEST_TRIALS = 2  # all that a slow simulator is asked for
MOST_TRIALS, SECONDS = 300, 0.5  # enough to meet an event of 1% that strikes all states at once
CONFIRMATIONS = 6  # a rare event hits the same one of 32 copies so often with a chance below CHANCE
ROUNDING = 1e-6  # of a range: copies may differ so much in single precision
SEEDERS = ((np.random, "default_rng"), (np.random, "seed"), (random, "seed"))

SHARED = (
    "draws one noise for all the states of a call, so {name} moves the same way in all of them. Draw one for "
    "each, as in rng.normal(0, 0.1, x.shape), or set vectorized = false in [data]"
)
RESEEDED = (
    "gives the same noise at every call, as it seeds a generator of its own. Take all randomness from its "
    "argument rng, or seed from that; draw fixed parameters outside the function"
)


def find_fault(
    step: Step, domain: Grid, actions: int, vectorized: bool, most_trials: int = MOST_TRIALS
) -> str | None:
    """What is wrong with the noise, as the rest of a sentence about the simulator."""
    # A simulator that fails is reported by the sampling itself.
    with redirect_stderr(StringIO()), suppress(InputError):
        rng = np.random.default_rng(0)
        if not vectorized:
            state = domain.drawn(domain.lo, domain.hi, 1, rng)
            return RESEEDED if _depends_on_own_seed(step, state, 0, domain) else None
        for trial, (x, action) in enumerate(islice(_trials(step, domain, actions, rng), most_trials)):
            first, second = step(x, action, rng), step(x, action, rng)
            changed = differ(first, second, domain)
            for name, rose, moved in zip(domain.names, (second > first).T, changed.T):
                if is_lopsided(rose[moved], CHANCE):
                    return SHARED.format(name=name)
            if (frozen := differ(first, first[:1], domain).any(0) & ~changed.any(0)).any():
                again = (step(x, action, rng) for _ in range(CONFIRMATIONS))
                if not any(differ(first, y, domain)[:, frozen].any() for y in again):
                    return RESEEDED
            if trial == 0 and not changed.any() and _depends_on_own_seed(step, x[:2], action, domain):
                return RESEEDED
    return None


def differ(a: Floats, b: Floats, domain: Grid) -> Bools:
    return np.abs(a - b) > ROUNDING * (domain.hi - domain.lo + np.abs(a))


def is_lopsided(heads: Bools, chance: float) -> bool:
    """Whether a fair coin falls so unevenly with less than that chance."""
    rarer = min(heads.sum(), len(heads) - heads.sum())
    return len(heads) > 0 and bool(2 * bdtr(int(rarer), len(heads), 0.5) < chance)


def draws_fewer_than(count: int, before: np.random.Generator, after: np.random.Generator) -> bool:
    """Whether fewer than `count` numbers lead from one state of a generator to the other. Both move on."""
    return after.bit_generator.random_raw() in before.bit_generator.random_raw(count)


def _trials(step: Step, domain: Grid, actions: int, rng: np.random.Generator) -> Iterator[tuple[Floats, int]]:
    """Copies of a state, and an action. The clock starts late, since a first call may compile."""
    order, start = rng.permutation(actions), perf_counter()
    for trial in range(MOST_TRIALS):
        copies = FEW_COPIES if trial < FEWEST_TRIALS else MANY_COPIES
        x, action = (
            np.tile(domain.drawn(domain.lo, domain.hi, 1, rng), (copies, 1)),
            int(order[trial % actions]),
        )
        if trial == 1:
            start = perf_counter()
        if trial >= FEWEST_TRIALS and perf_counter() - start > SECONDS:
            return
        # A generator of its own would be left in a state that depends on the machine's speed.
        if trial == FEWEST_TRIALS and not _is_repeatable(step, x[:FEW_COPIES], action, domain):
            return
        yield x, action


def _is_repeatable(step: Step, x: Floats, action: int, domain: Grid) -> bool:
    first, second = (step(x, action, np.random.default_rng(0)) for _ in range(2))
    return not differ(first, second, domain).any()


def _depends_on_own_seed(step: Step, x: Floats, action: int, domain: Grid) -> bool:
    """Such a simulator's results look deterministic, until the seed that it sets is exchanged."""
    before, after = (np.random.default_rng(1) for _ in range(2))
    usual = step(x, action, after)
    if not draws_fewer_than(1, before, after):
        return False
    seeds = []

    def shifted(seeder: Callable[..., Any]) -> Callable[..., Any]:
        def with_another_seed(seed: Any = None, *more: Any, **options: Any) -> Any:
            if isinstance(seed, int | np.integer):
                seeds.append(seed := int(seed) ^ 1)
            return seeder(seed, *more, **options)

        return with_another_seed

    rng = np.random.default_rng(1)
    with ExitStack() as stack:
        for module, name in SEEDERS:
            stack.enter_context(patch.object(module, name, shifted(getattr(module, name))))
        other = step(x, action, rng)
    # A seed that is new at each call, from the time perhaps, does no harm.
    return bool(
        seeds and differ(usual, other, domain).any() and not differ(usual, step(x, action, rng), domain).any()
    )
