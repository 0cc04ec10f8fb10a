"""A model in step with an automaton. On it, the automaton's formula is an ordinary until."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Ints
from npe2storm.errors import Unsupported
from npe2storm.imdp import IntervalMDP, Reward, spans
from npe2storm.pctl.automaton import START
from npe2storm.pctl.course import Course

MAX_TRANSITIONS = 100_000_000


@dataclass(frozen=True, eq=False)
class Memory:
    """What a policy keeps of the past. It starts at 0, and on entering a state s, the first one included,
    goes from q to `after[q, s]`."""

    names: tuple[str, ...]  # what remains to be shown
    after: Ints


@dataclass(frozen=True, eq=False)
class Product:
    """Its states are pairs, by state and then by memory. Those in which the formula is decided only loop."""

    model: IntervalMDP
    memory: Memory
    state: Ints  # of each pair, in the original model
    remainder: Ints  # and in the automaton
    accepted: Bools
    entry: Ints  # the pair in which a run from each original state starts

    def policy(self, positions: Ints) -> Ints:
        """From an action per pair to [memory, state]."""
        table = np.zeros(self.memory.after.shape, positions.dtype)
        table[self.remainder, self.state] = positions
        return table


def product_of(model: IntervalMDP, course: Course) -> Product:
    automaton, letter = course.automaton, course.letter
    assert automaton
    size = len(automaton.names)
    follows = np.zeros((automaton.moves.shape[1], size), bool)  # the memories that a letter can leave
    follows[np.arange(len(follows)), automaton.moves] = True
    undecided = ~np.isin(np.arange(size), [automaton.accepting, automaton.rejecting])
    work = (follows & undecided).sum(axis=1)[letter] @ np.diff(model.row_start[model.state_start])
    if max(work, size * model.n_states) > MAX_TRANSITIONS:
        raise Unsupported(
            f"with its automaton of {size:,} states, the model would exceed the limit of {MAX_TRANSITIONS:,} "
            "pairs or transitions; shorten the formula's step bounds"
        )
    after, exists = automaton.moves.astype(np.int16)[:, letter], follows[letter]
    state, remainder = np.nonzero(exists)
    number = (np.cumsum(exists, dtype=np.int32) - 1).reshape(exists.shape)

    is_open = undecided[remainder]
    counts = np.where(is_open, np.diff(model.state_start)[state], 1)
    rows = spans(model.state_start, state, counts)
    pair = np.repeat(np.arange(len(state), dtype=np.int32), counts)
    lengths = np.where(is_open[pair], np.diff(model.row_start)[rows], 1)
    row_start, taken = np.r_[0, np.cumsum(lengths)], spans(model.row_start, rows, lengths)
    successor, lower, upper = model.target[taken], model.lower[taken], model.upper[taken]
    del taken
    target = number[successor, after[np.repeat(remainder[pair].astype(np.int16), lengths), successor]]
    loops = row_start[:-1][~is_open[pair]]
    target[loops], lower[loops], upper[loops] = np.flatnonzero(~is_open), 1, 1

    entry = number[np.arange(model.n_states), after[START]]
    paired = IntervalMDP(
        np.r_[0, np.cumsum(counts)], row_start, target, lower, upper,
        {name: states[state] for name, states in model.labels.items()}, entry[model.initial],
        model.action_names, model.action[rows], model.is_chain, model.comment, model.is_ordinary,
        {name: Reward(reward.state[state], reward.action[rows]) for name, reward in model.rewards.items()},
        {name: values[state] for name, values in model.variables.items()},
    )  # fmt: skip
    return Product(
        paired, Memory(automaton.names, after), state, remainder, remainder == automaton.accepting, entry
    )
