"""A table as a reduced decision diagram (Bryant 1986), with a level for each of its axes.

Equal subtables are one node, and neighbours that lead to the same node are one edge. Looking up index i in
the node that begins at edge e takes the first edge from e on whose `last` is at least i.
"""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Ints


@dataclass(frozen=True, eq=False)
class Level:
    last: Ints  # the greatest index that each edge serves
    to: Ints  # where its node begins in the next level; in the last, the table's entry


def diagram_of(table: Ints) -> list[Level]:
    """The first level has one node."""
    levels, entries = list[Level](), table
    for length in table.shape[::-1]:
        nodes, node = distinct_rows(entries.reshape(-1, length))
        ends = np.c_[nodes[:, 1:] != nodes[:, :-1], np.ones(len(nodes), bool)]
        levels.insert(0, Level(np.nonzero(ends)[1], nodes[ends]))
        entries = np.r_[0, ends.sum(1).cumsum()][node]
    return levels


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, Ints]:
    """And each row's number among them. As bytes they sort many times faster than by `axis=0`."""
    whole = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, number = np.unique(whole, return_index=True, return_inverse=True)
    return rows[first], number
