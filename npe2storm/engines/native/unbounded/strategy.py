"""Strategy iteration whose every result is a proof.

The drift of a row is its gain plus the expected change of x in one step. If the minimising side can keep
every drift at or below 0, x lies above the value. If the maximising side can keep it strictly above 0
wherever x is above its floor, then x lies below the value, and that strategy cannot loop for ever. So each
evaluation fixes one side, lets the other respond, and aims at a drift a few rounding errors on the safe
side of 0.

On a chain that takes 1e12 steps to decide, neighbouring values differ far below the precision of a
float. So x is kept as the sum of two floats, and drifts are summed from differences.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.graph import best_rows
from npe2storm.engines.native.unbounded.drift import Drift, Resolution, resolve
from npe2storm.engines.native.unbounded.equations import Game
from npe2storm.engines.native.unbounded.linear import LinearSolver, OutOfWork, Solve
from npe2storm.runtime.compiled import compiled

_MARGIN = 3  # the drift aimed at, in rounding errors
_REFINEMENTS = 60
_SMALL = 1e-12  # values below this need not settle in all their digits
_PATIENCE = 6  # rounds in which the lower bound may stall without meeting the upper one
_WORK = 4e9  # limits the linear systems solved, times their cost in transitions


def improve_strategies(game: Game) -> Iterator[tuple[Floats, Ints, bool]]:
    """Ever better bounds: the values, a row per state, and whether the bound is from above. If the policy
    is the side that proves the bound, those rows keep to it."""
    search, patience = _Search(game), _PATIENCE
    # Until a state has a bound that the maximiser can keep to, it starts below the exits and makes progress.
    known = ~game.undecided if game.is_total else game.low > 0
    lowest = 2 * game.low[known].min() - 1 if game.is_total else 0
    x = np.stack([np.where(known, game.low, lowest), np.zeros(len(known))])
    try:
        while patience:
            previous = x[0].copy()
            yield _Evaluation(search, x, known, from_above=False).run()
            known = game.is_total | (x[0] > 0)
            if (np.abs(x[0] - previous) <= 1e-12 * np.maximum(np.abs(previous), _SMALL)).all():
                above = np.where(game.undecided, x, [game.high, np.zeros(len(known))])
                yield _Evaluation(search, above, known, from_above=True).run()
                patience -= 1
    except OutOfWork:
        return


class _Search:
    def __init__(self, game: Game) -> None:
        self.game, self.solver = game, LinearSolver()
        self.rows = np.flatnonzero(game.undecided[game.model.state_of_row]).astype(np.int32)
        self.starts = np.flatnonzero(np.diff(game.model.state_of_row[self.rows], prepend=-1))
        cost = game.model.n_transitions + 200 * game.undecided.sum()
        self.solves_left = int(np.clip(_WORK / cost, 300, 10_000))

    def resolve(self, x: Floats, policy: Ints | None) -> Resolution:
        """The intervals' best answer to x, in the policy's rows or in all. Ties go to progress towards
        the goal."""
        game = self.game
        if not game.model.has_intervals:
            return self._only_resolution
        order = np.lexsort((game.arrival, -x[1], -x[0]))
        order = order if game.maximise_intervals else order[::-1].copy()
        return resolve(game, self.rows if policy is None else policy[game.undecided], order)

    @cached_property
    def _only_resolution(self) -> Resolution:
        model = self.game.model
        return Resolution(
            model, 0.0, self.game.gains, np.zeros(model.n_transitions, np.uint8), np.zeros(model.n_rows)
        )

    def best(self, score: Callable[[Ints], Floats]) -> Ints:
        """For each undecided state, its row with the highest score."""
        return self.rows[best_rows(score(self.rows), self.starts)]


@dataclass(frozen=True, eq=False)
class _Chain:
    """A row for each state, and its distribution."""

    rows: Ints
    resolution: Resolution

    def switched(self, states: Ints, rows: Ints, resolution: Resolution) -> "_Chain":
        all_rows = self.rows.copy()
        all_rows[states] = rows
        return _Chain(all_rows, self.resolution.with_rows(rows, resolution))

    def drift(self, states: Ints | Bools, x: Floats, leader: Ints) -> Drift:
        return self.resolution.drift(self.rows[states], x, leader)

    def jumps(self, states: Ints | Bools, leader: Ints) -> sparse.csr_array:
        return self.resolution.jumps(self.rows[states], leader)


class _Evaluation:
    """Fixes the side that must prove the bound at its best answer to x, and iterates on the other.
    Changes x in place."""

    def __init__(self, search: _Search, x: Floats, known: Bools, from_above: bool) -> None:
        self.search, self.game, self.x, self.from_above = search, search.game, x, from_above
        self.sign = 1 if from_above else -1
        self.free = self.game.undecided.copy()  # the others are exits, or at an end of the range
        # The maximiser can circle within an end component, where the drift can be 0 but no less.
        # Such states share the value and the exit of one leader.
        self.leader = np.arange(len(self.free), dtype=np.int32)
        resolution = search.resolve(x, None)
        self.chain = _Chain(self._best_policy(resolution, known), resolution)

    def run(self) -> tuple[Floats, Ints, bool]:
        while self._switch(converged=self._solve()):
            pass
        return self.x[0], self.chain.rows, self.from_above

    def _best_policy(self, resolution: Resolution, known: Bools) -> Ints:
        game, policy = self.game, self.game.start.copy()
        sign = 1 if game.maximise_policy else -1
        policy[game.undecided] = self.search.best(
            lambda rows: resolution.drift(rows, self.x, self.leader).per_move(sign, -1)
        )
        return np.where(known, policy, game.start) if game.maximise_policy else policy

    def _switch(self, converged: bool) -> bool:
        """Moves the chain to the other side's best answer wherever that breaks the proof, if anywhere."""
        game, previous = self.game, self.chain
        policy = None if game.maximise_policy == self.from_above else previous.rows
        intervals_answer = game.maximise_intervals == self.from_above
        resolution = self.search.resolve(self.x, policy) if intervals_answer else previous.resolution
        states, rows = self._violations(resolution, policy)
        if not len(states):
            return False
        self.chain = previous.switched(states, rows, resolution)
        if self.from_above:
            self._lead(previous, states)
        if not converged:
            alone = np.arange(len(self.free), dtype=np.int32)
            if not (previous.jumps(states, alone) != self.chain.jumps(states, alone)).nnz:
                raise OutOfWork
        return True

    def _violations(self, resolution: Resolution, policy: Ints | None) -> tuple[Ints, Ints]:
        """The free states in which the policy's row, or else the other side's best one, has a drift on
        the wrong side; and those rows."""
        drift, undecided = partial(resolution.drift, x=self.x, leader=self.leader), self.game.undecided
        if policy is None:
            rows = self.search.best(lambda rows: drift(rows).per_move(self.sign, self.sign))
        else:
            rows = policy[undecided]
        excess = drift(rows).excess(self.sign)
        violated = (excess > 0 if self.from_above else excess >= 0) & self.free[undecided]
        return np.flatnonzero(undecided)[violated], rows[violated]

    def _solve(self) -> bool:
        """Moves x until the chain's drifts are on target, by iterative refinement."""
        moving = np.zeros_like(self.free)
        for _ in range(_REFINEMENTS):
            wanted, residual, leaving, on_target = self._residual()
            if not wanted.any() or (on_target and moving.any()):
                return True
            if not np.array_equal(wanted, moving):
                moving = wanted
                solve = self._prepare(moving, leaving)
            self._add(_spread(solve(residual), moving)[self.leader])
            del residual, leaving
        return False

    def _residual(self) -> tuple[Bools, Floats, Floats, bool]:
        """The free leaders that can move; for each, its drift's distance from the target per move and its
        chance of moving; and whether all are within rounding of the target."""
        wanted = self.free & self._leads()
        drift = self.chain.drift(wanted, self.x, self.leader)
        wanted[wanted] = moves = drift.leaving > 0
        error, leaving = drift.error[moves], drift.leaving[moves]
        residual = drift.mean[moves] + self.sign * _MARGIN * error
        residual[np.abs(residual) < error / 8] = 0
        return wanted, residual / leaving, leaving, bool((np.abs(residual) <= error).all())

    def _prepare(self, moving: Bools, leaving: Floats) -> Solve:
        self.search.solves_left -= 1
        if self.search.solves_left < 0:
            raise OutOfWork
        jumps = self.chain.jumps(moving, self.leader)[:, moving]
        jumps.data /= np.repeat(leaving, np.diff(jumps.indptr))
        return self.search.solver.prepare(jumps)

    def _add(self, change: Floats) -> None:
        if not np.isfinite(change).all():
            raise OutOfWork
        _add_to_pairs(self.x, change)
        floor, ceiling = (-np.inf, 0.0) if self.game.is_total else (0.0, 1.0)
        beyond = (self.x[0] - ceiling) + self.x[1] >= 0 if self.from_above else self.x[0] <= floor
        self.x[:, beyond] = [[ceiling if self.from_above else floor], [0.0]]
        self.free &= ~beyond

    def _leads(self) -> Bools:
        return self.leader == np.arange(len(self.leader))

    def _lead(self, previous: _Chain, switched: Ints) -> None:
        """Makes the switched states lead, and merges the end components that their new rows close."""
        was_leading = self._leads()
        self._promote(switched)
        while len(suspects := np.flatnonzero(self.free & self._leads())):
            jumps = self.chain.jumps(suspects, self.leader).tocoo()
            source, target, n = suspects[jumps.row], jumps.col, len(self.leader)
            graph = sparse.csr_array((jumps.data, (source, target)), shape=(n, n))
            _, component = connected_components(graph, connection="strong")
            leaks = np.bincount(component[source], component[source] != component[target], n)
            closed = (leaks[component] == 0) & (np.bincount(component)[component] > 1)
            if not closed.any():
                return
            one_of = np.zeros(n, np.int64)
            one_of[component[closed]] = np.flatnonzero(closed)
            members = np.flatnonzero(closed[self.leader])
            self.leader[members] = one_of[component[self.leader[members]]]
            self.x[:] = self.x[:, self.leader]
            # The rows before the switch did lead out.
            self.chain = self.chain.switched(members, previous.rows[members], previous.resolution)
            self._promote(members[was_leading[members]])

    def _promote(self, candidates: Ints) -> None:
        """In each group with candidates, the one whose row has the largest drift becomes the leader."""
        score = self.chain.drift(candidates, self.x, self.leader).per_move(1, 1)
        ranked = candidates[np.lexsort((-score, self.leader[candidates]))]
        groups, first = np.unique(self.leader[ranked], return_index=True)
        successor = np.arange(len(self.leader), dtype=np.int32)
        successor[groups] = ranked[first]
        self.leader = successor[self.leader]


@compiled
def _add_to_pairs(x: Floats, change: Floats) -> None:
    for i in range(len(change)):
        total, lost = _two_sum(x[0, i], change[i])
        x[0, i], x[1, i] = _two_sum(total, lost + x[1, i])


@compiled
def _two_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _spread(values: Floats, states: Bools) -> Floats:
    """These values at these states, and 0 at the others."""
    result = np.zeros(len(states))
    result[states] = values
    return result
