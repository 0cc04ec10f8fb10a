"""Whether a simulator still gives the samples that were stored. It may read files that have changed."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Literal, NamedTuple

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.randomness import differ, lopsided_variable
from npe2storm.space.grid import Grid

MOST_ACTIONS, SECONDS = 8, 3.0  # no further block is begun after that time
FEWEST_COMPARED, MOST_COMPARED = 30, 2000  # samples, where they cannot be repeated exactly
FEWEST_CHANGED = 12  # by luck, two replays agree against the stored value at most once in three
CHANCE = 1e-6  # that a comparison finds a change where there is none


class Block(NamedTuple):
    """Samples `first` to `first + size - 1` of an action."""

    action: int
    first: int
    size: int

    def __str__(self) -> str:
        return f"{self.action}:{self.first}:{self.size}"


class Replayed(NamedTuple):
    y: Floats
    used_rng: bool
    used_rng_for_each: bool  # at least one number for each state


Replay = Callable[[Block, int], Replayed]  # of so many samples at the start of a block
# "unproven": the same, but the noise may be shared, or not from the generator that we hand over.
Finding = Literal["same", "unproven", "changed"]


def compare(replay: Replay, stored: Sequence[tuple[Block, Floats]], count: int, domain: Grid) -> Finding:
    """Replays the first `count` samples of one block of each action. `stored` has their next states."""
    first_of_each = list({block.action: (block, y) for block, y in reversed(stored)}.values())[::-1]
    start, proven = perf_counter(), True
    for block, y in first_of_each[:: -(-len(first_of_each) // MOST_ACTIONS)]:
        again = replay(block, count)
        if differ(y[: len(again.y)], again.y, domain).any():
            suspects = sorted(stored, key=lambda entry: entry[0].action != block.action)
            return "changed" if _has_changed(replay, suspects, domain) else "unproven"
        proven &= again.used_rng_for_each
        if perf_counter() - start > SECONDS:
            break
    return "same" if proven else "unproven"


def _has_changed(replay: Replay, stored: Sequence[tuple[Block, Floats]], domain: Grid) -> bool:
    """A simulator with randomness of its own never repeats itself. Unless it has changed, though, a
    stored value is no further from a replay than another replay is, and as often above it as below."""
    triples, start, count = [], perf_counter(), 0
    for block, y in stored:
        first, second = replay(block, block.size), replay(block, block.size)
        if first.used_rng and not count and not differ(first.y, second.y, domain).any():
            return True
        triples.append((y, first.y, second.y))
        count += len(y)
        if count >= MOST_COMPARED or (count >= FEWEST_COMPARED and perf_counter() - start > SECONDS):
            break
    old, new, other = map(np.concatenate, zip(*triples))
    if not differ(new, other, domain).any():
        return bool(differ(old, new, domain).any(1).sum() >= min(FEWEST_CHANGED, count))
    comparisons = [(old, new), (np.abs(old - new), np.abs(other - new))]
    return any(lopsided_variable(a, b, domain, CHANCE) for a, b in comparisons)
