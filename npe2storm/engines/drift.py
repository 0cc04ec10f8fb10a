"""The expected change of a value in one step, with a bound on its rounding error."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from npe2storm.arrays import Floats, Ints
from npe2storm.engines.graph import Graph, add_exactly, compiled
from npe2storm.engines.step import ROUNDING


@dataclass(frozen=True, eq=False)
class Drift:
    """Per row."""

    mean: Floats
    error: Floats
    leaving: Floats  # the chance of moving to a state with another leader

    def per_move(self, sign: int, margin_sign: int) -> Floats:
        """A score to maximise that does not depend on self-loops. A row that only loops comes last."""
        score = sign * (self.mean + margin_sign * self.error)
        return np.divide(score, self.leaving, out=np.full(len(score), -np.inf), where=self.leaving > 0)


@dataclass(frozen=True, eq=False)
class Resolution:
    """A distribution for every row: successors ranked before its pivot get their upper bound, the pivot
    gets `pivot_mass`, and later ones their lower bound."""

    graph: Graph
    rank: Ints
    pivot: Ints
    pivot_mass: Floats

    def drift(self, rows: Ints, x: Floats, leader: Ints, probability: Floats | None = None) -> Drift:
        model, result = self.graph.model, np.empty((3, len(rows)))
        _weigh(
            rows, model.state_of_row, model.row_start, model.target, model.lower, model.upper,
            self.graph.zero, self.rank, self.pivot, self.pivot_mass, np.ascontiguousarray(x), leader,
            result, np.zeros(0) if probability is None else probability,
        )  # fmt: skip
        return Drift(*result)

    def chain(self, rows: Ints) -> sparse.csr_array:
        """A square matrix with these rows, which ascend and belong to different states."""
        model, n = self.graph.model, self.graph.model.n_states
        lengths = np.zeros(n + 1, np.int64)
        lengths[model.state_of_row[rows] + 1] = np.diff(model.row_start)[rows]
        probability, taken = np.empty(lengths.sum()), np.zeros(model.n_rows, bool)
        taken[rows] = True
        self.drift(rows, np.zeros((2, n)), self.rank, probability)
        target = model.target[np.repeat(taken, np.diff(model.row_start))]
        chain = sparse.csr_array((probability, target, np.cumsum(lengths)), shape=(n, n))
        chain.eliminate_zeros()
        return chain


def resolve(graph: Graph, order: Ints) -> Resolution:
    """Every row's spare mass goes to its successors in this order."""
    model = graph.model
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    pivot, pivot_mass = np.full(model.n_rows, -1), np.zeros(model.n_rows)
    _fill(
        order, graph.start, graph.row, graph.offset, model.row_start, model.lower, model.upper,
        graph.spare.copy(), pivot, pivot_mass,
    )  # fmt: skip
    return Resolution(graph, rank, pivot, pivot_mass)


def chain_drift(chain: sparse.csr_array, x: Floats, leader: Ints) -> Drift:
    n = chain.shape[0]
    states, result = np.arange(n), np.empty((3, n))
    _weigh(
        states, states, chain.indptr.astype(np.int64), chain.indices.astype(np.int32, copy=False),
        chain.data, chain.data, 0.0, states, np.full(n, -1), np.zeros(n), np.ascontiguousarray(x), leader,
        result, np.zeros(0),
    )  # fmt: skip
    return Drift(*result)


@compiled
def _fill(
    order: Ints, start: Ints, rows: Ints, offsets: Ints, row_start: Ints, lower: Floats, upper: Floats,
    spare: Floats, pivot: Ints, pivot_mass: Floats,
) -> None:  # fmt: skip
    for position in range(len(order)):
        for edge in range(start[order[position]], start[order[position] + 1]):
            row = rows[edge]
            if spare[row, 0] + spare[row, 1] > ROUNDING:
                k = row_start[row] + offsets[edge]
                available = add_exactly(spare, row, lower[k])
                left = add_exactly(spare, row, -upper[k])
                pivot[row], pivot_mass[row] = position, available if left < -ROUNDING else upper[k]


@compiled
def _weigh(
    rows: Ints, owner: Ints, row_start: Ints, target: Ints, lower: Floats, upper: Floats, zero: float,
    rank: Ints, pivot: Ints, pivot_mass: Floats, x: Floats, leader: Ints, result: Floats, probability: Floats,
) -> None:  # fmt: skip
    written = 0
    for i in range(len(rows)):
        row = rows[i]
        state, mean, variation, leaving, terms = owner[row], 0.0, 0.0, 0.0, 4
        for k in range(row_start[row], row_start[row + 1]):
            successor = target[k]
            if rank[successor] > pivot[row]:
                p = lower[k] if lower[k] > zero else 0.0
            else:
                p = upper[k] if rank[successor] < pivot[row] else pivot_mass[row]
            if len(probability):
                probability[written] = p
                written += 1
            if p > 0 and leader[successor] != leader[state]:
                change = p * ((x[0, successor] - x[0, state]) + (x[1, successor] - x[1, state]))
                mean += change
                variation += abs(change)
                leaving += p
                terms += 1
        result[0, i], result[2, i] = mean, leaving
        result[1, i] = 1.2e-16 * terms * variation + leaving * (1e-30 * abs(x[0, state]) + 1e-250)
