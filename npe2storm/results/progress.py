"""How far a run has come in a formula with several temporal operators."""

from dataclasses import dataclass

import numpy as np
import scipy

from npe2storm.arrays import Ints
from npe2storm.errors import InputError, suggest
from npe2storm.pctl.automaton import START, Automaton


@dataclass(frozen=True, eq=False)
class Progress:
    """A run starts with the first of the `names`, which say what remains to be shown. On entering a cell,
    its first included, its progress goes from q to `after[q, cell]`. A last column is for leaving the
    ranges."""

    names: tuple[str, ...]
    after: Ints

    @classmethod
    def of(cls, automaton: Automaton, letter: Ints, n_cells: int) -> tuple["Progress", Ints]:
        """`letter` is per state. Also gives the automaton's number for each of the names."""
        outside = automaton.moves[:, letter[n_cells:-1]]
        own = np.arange(len(outside))
        leaving = np.where((outside == outside[:, :1]).all(1), outside[:, 0], own)
        edges = np.c_[automaton.moves[:, np.unique(letter[:n_cells])], leaving]
        graph = scipy.sparse.csr_array(
            (np.ones(edges.size), (own.repeat(edges.shape[1]), edges.ravel())), (len(own),) * 2
        )
        kept = np.sort(scipy.sparse.csgraph.breadth_first_order(graph, START, return_predecessors=False))
        number = np.searchsorted(kept, own).astype(np.int16)
        after = np.c_[number[automaton.moves[kept]][:, letter[:n_cells]], number[leaving[kept]]]
        return cls(tuple(readable(automaton.names[state]) for state in kept), after), kept

    def number(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"the formula has no progress {name!r}; {suggest(name, self.names)}")
        return self.names.index(name)


def readable(remainder: str) -> str:
    return {"true": "met", "false": "failed"}.get(remainder, remainder)


ENDS = readable("true"), readable("false")  # the progress of a run that has decided its formula
