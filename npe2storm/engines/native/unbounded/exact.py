"""Strategy iteration in rational arithmetic, for small models on which floats prove nothing."""

from collections import defaultdict
from fractions import Fraction
from heapq import heapify, heappop, heappush

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.engines.native.bellman import ROUNDING
from npe2storm.engines.native.unbounded.equations import Game
from npe2storm.engines.native.unbounded.linear import OutOfWork

MAX_TRANSITIONS = 50_000
_WORK = 4e6  # operations on short fractions; about 20 seconds

_GAIN = -1  # a row's gain counts as a weight on this state, which is worth -1

Distribution = dict[int, Fraction]


def solve_exactly(game: Game) -> tuple[Floats, Ints] | None:
    """The values if the exits are worth their least, and the policy's rows; None if that takes too long."""
    if game.model.n_transitions > MAX_TRANSITIONS:
        return None
    try:
        return _Iteration(game).solve()
    except OutOfWork:
        return None


def _as_written(bound: float) -> Fraction:
    """Short decimals are read as decimals, as in `add_exactly`."""
    return Fraction(repr(bound) if round(bound, 15) == bound or bound < 1e-15 else bound)


class _Iteration:
    """The maximiser starts with a strategy that makes progress, and only ever switches to a strictly
    better one, so no chain met here can loop for ever."""

    def __init__(self, game: Game) -> None:
        self.game, self.work, self.chosen = game, _WORK, game.start.copy()
        states = np.flatnonzero(game.undecided).tolist()
        self.rows_of = {s: range(*game.model.state_start[s : s + 2]) for s in states}
        self.value = dict(enumerate(map(Fraction, game.low.tolist())))
        self.value[_GAIN] = Fraction(-1)
        self.bounds = {row: self._read(row) for rows in self.rows_of.values() for row in rows}
        progress = dict(enumerate((-game.arrival.astype(int)).tolist()))
        self.distribution = {row: self._resolve(row, progress) for row in self.bounds}

    def solve(self) -> tuple[Floats, Ints]:
        self._evaluate()
        while self._improve(maximiser=False) or self._improve(maximiser=True):
            self._evaluate()
        return np.array([float(self.value[s]) for s in range(len(self.chosen))]), self.chosen

    def _read(self, row: int) -> dict[int, tuple[Fraction, Fraction]]:
        model = self.game.model
        span = slice(*model.row_start[row : row + 2])
        return {
            target: (_as_written(low if low > self.game.zero else 0.0), _as_written(high))
            for target, low, high in zip(
                *(a[span].tolist() for a in (model.target, model.lower, model.upper))
            )
        }

    def _resolve(self, row: int, worth: dict) -> Distribution:
        bounds = self.bounds[row]
        mass = {target: low for target, (low, _) in bounds.items()}
        spare = 1 - sum(mass.values())
        for target in sorted(bounds, key=worth.__getitem__, reverse=self.game.maximise_intervals):
            if spare > ROUNDING:
                extra = min(spare, bounds[target][1] - mass[target])
                mass[target] += extra
                spare -= extra
        mass[_GAIN] = -Fraction(self.game.gains[row])
        return {target: p / (1 - spare) for target, p in mass.items() if p}

    def _spend(self, number: Fraction) -> Fraction:
        self.work -= 1 + (number.denominator.bit_length() / 500) ** 1.6
        if self.work < 0:
            raise OutOfWork
        return number

    def _mean(self, distribution: Distribution) -> Fraction:
        return sum((self._spend(p * self.value[t]) for t, p in distribution.items()), Fraction())

    def _improve(self, maximiser: bool) -> bool:
        sign, changed = 1 if maximiser else -1, False
        for state, rows in self.rows_of.items():
            score = {row: sign * self._mean(self.distribution[row]) for row in rows}
            if self.game.maximise_intervals == maximiser:
                for row in rows:
                    candidate = self._resolve(row, self.value)
                    if (better := sign * self._mean(candidate)) > score[row]:
                        self.distribution[row], score[row], changed = candidate, better, True
            best = max(rows, key=score.__getitem__)
            if self.game.maximise_policy == maximiser and score[best] > score[self.chosen[state]]:
                self.chosen[state], changed = best, True
        return changed

    def _evaluate(self) -> None:
        """Eliminates the states one by one, those with the fewest paths through them first."""
        outgoing = {state: dict(self.distribution[self.chosen[state]]) for state in self.rows_of}
        incoming: dict[int, set[int]] = defaultdict(set)
        for state, successors in outgoing.items():
            for target in successors:
                incoming[target].add(state)
        queue = [(0, state) for state in outgoing]
        heapify(queue)
        eliminated = []
        while queue:
            expected, state = heappop(queue)
            if (paths := len(incoming[state]) * len(outgoing[state])) > expected:
                heappush(queue, (paths, state))
                continue
            successors = outgoing[state]
            leaving = 1 - successors.pop(state, Fraction())
            if not leaving:  # possible only where rounding blurs whether an edge can be closed
                raise OutOfWork
            for target in successors:
                successors[target] /= leaving
                incoming[target].discard(state)
            for source in incoming[state] - {state}:
                through = outgoing[source].pop(state)
                for target, p in successors.items():
                    outgoing[source][target] = self._spend(outgoing[source].get(target, 0) + through * p)
                    incoming[target].add(source)
            eliminated.append(state)
        for state in reversed(eliminated):
            self.value[state] = self._mean(outgoing[state])
