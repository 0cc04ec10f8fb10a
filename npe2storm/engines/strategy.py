"""Strategy iteration whose every result is a proof.

The drift of a row is the expected change of x in one step. If the minimising side can keep every drift
at or below 0, x lies above the value. If the maximising side can keep it strictly above 0 wherever
x > 0, then x lies below the value, and that strategy cannot loop for ever. So each evaluation fixes one
side, lets the other respond, and aims at a drift a few rounding errors on the safe side of 0.

On a chain that takes 1e12 steps to decide, neighbouring values differ far below the precision of a
float. So x is kept as the sum of two floats, and drifts are summed from differences.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.drift import Drift, Resolution, chain_drift, resolve
from npe2storm.engines.graph import Certainty, Graph, best_rows
from npe2storm.engines.linear import LinearSolver, OutOfWork, Solve
from npe2storm.pctl.task import Task

_MARGIN = 3  # the drift aimed at, in rounding errors
_REFINEMENTS = 60
_PATIENCE = 6  # rounds in which the lower bound may stall without meeting the upper one
_WORK = 4e9  # limits the linear systems solved, times their cost in transitions


def improve_strategies(
    graph: Graph, task: Task, certainty: Certainty, low: Floats
) -> Iterator[tuple[Floats, Ints, bool]]:
    """Ever better bounds: the values, the policy's rows, and whether the bound is from above.
    Wherever `low` is positive, the maximising side must be able to make its drift positive."""
    game = _Game(graph, task, certainty)
    x, patience = np.stack([low, np.zeros_like(low)]), _PATIENCE
    try:
        while patience:
            previous = x
            x, rows = _Evaluation(game, x, from_above=False).run()
            yield np.nextafter(x[0], 0), rows, False
            if np.max(x[0] - previous[0]) < 1e-12:
                above, rows = _Evaluation(game, x, from_above=True).run()
                yield np.nextafter(above[0], 1), rows, True
                patience -= 1
    except OutOfWork:
        return


class _Game:
    def __init__(self, graph: Graph, task: Task, certainty: Certainty) -> None:
        self.graph, self.task, self.certainty = graph, task, certainty
        model = graph.model
        self.undecided = ~(certainty.never | certainty.surely)
        self.states = np.flatnonzero(self.undecided)
        self.rows = np.flatnonzero(self.undecided[model.state_of_row])
        self.solver = LinearSolver()
        self.solves_left = int(np.clip(_WORK / (model.n_transitions + 200 * len(self.states)), 300, 10_000))

    def resolve(self, x: Floats) -> Resolution:
        """The intervals' best answer to x. Ties go to progress towards the goal."""
        order = np.lexsort((self.certainty.arrival, -x[1], -x[0]))
        return resolve(self.graph, order if self.task.maximise_intervals else order[::-1].copy())

    def best(self, rows: Ints, score: Floats) -> Ints:
        """For each undecided state, the position in `rows` of its best row."""
        return best_rows(score, np.searchsorted(self.graph.model.state_of_row[rows], self.states))


@dataclass
class _Evaluation:
    """Fixes the side that must prove the bound at its best answer to x, and iterates on the other."""

    game: _Game
    x: Floats
    from_above: bool

    def __post_init__(self) -> None:
        self.x = self.x.copy()
        self.sign = 1 if self.from_above else -1
        self.free = self.game.undecided.copy()  # the others are at 0 or 1, which needs no proof
        # The maximiser can circle within an end component, where the drift can be 0 but no less.
        # Such states share the value and the exit of one leader.
        self.leader = np.arange(len(self.free))

    def run(self) -> tuple[Floats, Ints]:
        game, task = self.game, self.game.task
        resolution = game.resolve(self.x)
        drift = resolution.drift(game.rows, self.x, self.leader)
        chosen = game.rows[game.best(game.rows, drift.per_move(1 if task.maximise_policy else -1, -1))]
        if task.maximise_policy:  # at 0 the values point nowhere
            chosen = np.where(self.x[0, game.states] > 0, chosen, game.certainty.rows[game.states])
        rows = game.rows if task.maximise_policy == self.from_above else chosen
        chain = resolution.chain(chosen)
        while True:
            converged = self._solve(chain)
            if task.maximise_intervals == self.from_above:
                resolution = game.resolve(self.x)
            drift = resolution.drift(rows, self.x, self.leader)
            best = game.best(rows, drift.per_move(self.sign, self.sign))
            excess = self.sign * drift.mean[best] + drift.error[best]
            violated = (excess > 0 if self.from_above else excess >= 0) & self.free[game.states]
            if not violated.any():
                break
            previous, chain = chain, _replace_rows(chain, resolution.chain(rows[best[violated]]))
            if self.from_above:
                chain = self._lead(chain, previous, game.states[violated])
            if not converged and not (chain != previous).nnz:
                raise OutOfWork
        policy = game.certainty.rows.copy()
        policy[game.states] = chosen
        return self.x, policy

    def _solve(self, chain: sparse.csr_array) -> bool:
        """Moves x until the chain's drifts are on target, by iterative refinement."""
        moving = np.zeros(0, np.int64)
        for _ in range(_REFINEMENTS):
            drift = chain_drift(chain, self.x, self.leader)
            wanted = np.flatnonzero(self.free & self._leads() & (drift.leaving > 0))
            residual = (drift.mean + self.sign * _MARGIN * drift.error)[wanted]
            residual[np.abs(residual) < drift.error[wanted] / 8] = 0
            if (np.abs(residual) <= drift.error[wanted]).all() and len(moving):
                return True
            if not np.array_equal(wanted, moving):
                moving = wanted
                solve = self._factorise(chain, moving, drift)
            if not len(moving):
                return True
            change = np.zeros(len(self.free))
            change[moving] = solve(residual / drift.leaving[moving])
            if not np.isfinite(change).all():
                raise OutOfWork
            self._add(change[self.leader])
        return False

    def _factorise(self, chain: sparse.csr_array, moving: Ints, drift: Drift) -> Solve:
        self.game.solves_left -= 1
        if self.game.solves_left < 0:
            raise OutOfWork
        jumps = self._between_leaders(chain)[moving][:, moving]
        jumps.data /= np.repeat(drift.leaving[moving], np.diff(jumps.indptr))
        return self.game.solver.prepare(jumps)

    def _add(self, change: Floats) -> None:
        self.x = _two_sum(*_two_sum(self.x[0], change) + np.stack([np.zeros_like(change), self.x[1]]))
        beyond = (self.x[0] - 1) + self.x[1] >= 0 if self.from_above else self.x[0] <= 0
        self.x[:, beyond] = [[float(self.from_above)], [0.0]]
        self.free &= ~beyond

    def _leads(self) -> Bools:
        return self.leader == np.arange(len(self.leader))

    def _between_leaders(self, chain: sparse.csr_array) -> sparse.csr_array:
        """The leaders' moves to other leaders."""
        source = np.repeat(np.arange(chain.shape[0], dtype=np.int32), np.diff(chain.indptr))
        target = self.leader.astype(np.int32)[chain.indices]
        keep = (target != source) & (self._leads() & self.free)[source]
        return sparse.csr_array((chain.data[keep], (source[keep], target[keep])), shape=chain.shape)

    def _lead(self, chain: sparse.csr_array, previous: sparse.csr_array, switched: Ints) -> sparse.csr_array:
        """Makes the switched states lead, and merges the end components that their new rows close."""
        was_leading = self._leads()
        self._promote(switched, chain)
        while True:
            jumps = self._between_leaders(chain).tocoo()
            _, component = connected_components(jumps, connection="strong")
            leaks = np.bincount(
                component[jumps.row], component[jumps.row] != component[jumps.col], len(component)
            )
            closed = (leaks[component] == 0) & (np.bincount(component)[component] > 1)
            if not closed.any():
                return chain
            one_of = np.zeros(len(component), np.int64)
            one_of[component[closed]] = np.flatnonzero(closed)
            members = closed[self.leader]
            self.leader[members] = one_of[component[self.leader[members]]]
            self.x = self.x[:, self.leader]
            # The rows before the switch did lead out.
            chain = _replace_rows(chain, (sparse.diags_array(members * 1.0) @ previous).tocsr())
            self._promote(np.flatnonzero(members & was_leading), chain)

    def _promote(self, candidates: Ints, chain: sparse.csr_array) -> None:
        """In each group with candidates, the one whose row has the largest drift becomes the leader."""
        score = chain_drift(chain, self.x, self.leader).per_move(1, 1)[candidates]
        ranked = candidates[np.lexsort((-score, self.leader[candidates]))]
        groups, first = np.unique(self.leader[ranked], return_index=True)
        successor = np.arange(len(self.leader))
        successor[groups] = ranked[first]
        self.leader = successor[self.leader]


def _two_sum(a: Floats, b: Floats) -> Floats:
    total = a + b
    part = total - a
    return np.stack([total, (a - (total - part)) + (b - part)])


def _replace_rows(chain: sparse.csr_array, new: sparse.csr_array) -> sparse.csr_array:
    """`chain` with the rows that `new` has."""
    return (sparse.diags_array((np.diff(new.indptr) == 0) * 1.0) @ chain + new).tocsr()
