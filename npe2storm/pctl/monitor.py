"""A path formula, followed along many runs at once."""

import numpy as np

from npe2storm.arrays import Bools, Ints
from npe2storm.pctl.automaton import FAILED, MET, Progression
from npe2storm.pctl.product import letters_of
from npe2storm.pctl.syntax import Formula

REJECTED, ACCEPTED = 0, 1


class Monitor:
    """A run's memory is a number, first `start`; it reads the state in which it starts, and then each
    later one. With `complement`, acceptance means that the formula fails. Unlike an `Automaton`, it makes
    its states only as runs meet them."""

    def __init__(self, path: Formula) -> None:
        self._progression = progression = Progression(path)
        self.atoms, self.complement = progression.atoms, progression.complement
        self._remainders = list(dict.fromkeys([FAILED, MET, progression.start]))
        self._numbers = {remainder: number for number, remainder in enumerate(self._remainders)}
        self.start = self._numbers[progression.start]

    def read(self, memory: Ints, holds: Bools) -> Ints:
        """`holds` has a row for each of the `atoms`, and a column for each run."""
        letters, letter = letters_of(list(holds), len(memory))
        pairs, pair = np.unique(memory * len(letters) + letter, return_inverse=True)
        moves = np.zeros(len(pairs), int)
        for index, (before, read) in enumerate(zip(*np.divmod(pairs, max(len(letters), 1)))):
            after = self._progression.after(self._remainders[before], letters[read])
            moves[index] = self._numbers.setdefault(after, len(self._remainders))
            if moves[index] == len(self._remainders):
                self._remainders.append(after)
        return moves[pair]
