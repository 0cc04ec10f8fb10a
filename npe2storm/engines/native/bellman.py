"""One step of the recursion: the best or worst expectation over each row's intervals, then over actions.

The largest expectation gives the successors above some pivot their upper bound, those below it their
lower bound, and the pivot what is left. With the pivot known, that is one vectorised pass over the
model's own arrays. Pivots barely move between steps, so each row starts from its last one and mends it
while the row is still in the cache.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.imdp import IntervalMDP, spans
from npe2storm.runtime.compiled import compiled
from npe2storm.runtime.threads import CORES

ROUNDING = 4.5e-16  # mass up to this is what decimal bounds lose in binary, not something to hand out
_TIE = 1e-14  # an action replaces the last step's only if it is better by this share
_SHORTEST_DENSE_ROW = 32
_TRANSITIONS_PER_THREAD = 100_000  # fewer take less time than waking it; dense ones count a fifth

ANY_ORDER = {"reassoc", "contract", "nsz"}  # of a sum, so that it can be vectorised


class Step:
    """Applies the step to the `active` states; the others keep their value. Values are chances, unless
    there is what each row has `earned`."""

    def __init__(
        self,
        model: IntervalMDP,
        active: Bools,
        maximise_policy: bool,
        maximise_intervals: bool,
        pool: ThreadPoolExecutor,
        earned: Floats | None = None,
    ) -> None:
        self.model, self.pool = model, pool
        self.earned = np.zeros(0) if earned is None else np.ascontiguousarray(earned, float)
        self.sign = 1.0 if maximise_intervals else -1.0
        self.policy_sign = 1.0 if maximise_policy else -1.0
        self.choice = np.zeros(model.n_states, np.int32)  # the last step's actions
        self.pivots = np.zeros(model.n_rows, np.int32)
        self.longest = int(np.diff(model.row_start).max())
        self.dense = self.longest == model.n_states >= _SHORTEST_DENSE_ROW
        states = np.flatnonzero(active)
        work = np.cumsum(np.diff(model.row_start[model.state_start])[states])
        total = int(work[-1]) if len(work) else 0
        threads = max(1, min(CORES, total // (_TRANSITIONS_PER_THREAD * (5 if self.dense else 1))))
        cuts = [0, *np.searchsorted(work, np.arange(1, threads) * total / threads), len(states)]
        shares = [states[begin:end] for begin, end in pairwise(cuts)]
        self.shares = [(share, *self._rows(share)) for share in shares]
        self.expected = np.empty(model.n_rows)

    def _rows(self, states: Ints) -> tuple[Ints, Ints]:
        """Those that list every state, and the others."""
        rows = spans(self.model.state_start, states)
        is_dense = self.dense & (np.diff(self.model.row_start)[rows] == self.longest)
        return rows[is_dense], rows[~is_dense]

    def __call__(self, values: Floats) -> Floats:
        model, signed, result = self.model, self.sign * values, values.copy()
        order = np.argsort(-signed, kind="stable") if self.dense else np.zeros(0, np.int64)
        rank, found = np.empty(len(order), np.int32), (self.sign, self.pivots, self.expected)
        rank[order] = np.arange(len(order))

        def sweep(share: tuple[Ints, Ints, Ints]) -> None:
            (states, dense, sparse), room = share, np.empty((3, self.longest))
            if len(dense):
                _sweep_dense(dense, model.row_start, model.lower, model.upper, signed, order, rank, *found)
            _sweep(sparse, model.row_start, model.target, model.lower, model.upper, signed, *found, *room)
            _choose(
                states, model.state_start, self.earned, self.expected, self.policy_sign, self.choice, result
            )

        others = [self.pool.submit(sweep, share) for share in self.shares[1:]]
        sweep(self.shares[0])
        for other, share in zip(others, self.shares[1:]):
            if other.cancel():  # on a busy machine, its thread has not even started
                sweep(share)
            else:
                other.result()
        return result


class RowValues:
    """The greatest or least expectation of single rows. It keeps their `pivots` from call to call."""

    def __init__(self, start: Ints, target: Ints, lower: Floats, upper: Floats) -> None:
        self._model, self.pivots = (start, target, lower, upper), np.zeros(len(start) - 1, np.int32)
        self._room = np.empty((3, np.diff(start).max()))

    def __call__(self, values: Floats, maximise: bool, rows: Ints) -> Floats:
        """0 for all but the `rows`."""
        result, sign = np.zeros(len(self.pivots)), 1.0 if maximise else -1.0
        _sweep(rows, *self._model, sign * values, sign, self.pivots, result, *self._room)
        return result.clip(0, 1, out=result)


def threads() -> ThreadPoolExecutor:
    """Plain threads that end with their block: unlike numba's own, they are safe beside fork."""
    return ThreadPoolExecutor(CORES)


@compiled(_nrt=False)  # or it would count references in every row
def _choose(
    states: Ints,
    state_start: Ints,
    earned: Floats,
    expected: Floats,
    sign: float,
    choice: Ints,
    result: Floats,
) -> None:
    for state in states:
        best, best_action, incumbent = -np.inf, 0, 0.0
        for action in range(state_start[state + 1] - state_start[state]):
            row = np.uint64(state_start[state] + action)
            score = sign * (earned[row] + expected[row] if len(earned) else min(max(expected[row], 0.0), 1.0))
            if score > best:
                best, best_action = score, action
            if action == choice[state]:
                incumbent = score
        result[state] = sign * best if len(earned) else abs(best)
        if best - incumbent > _TIE * abs(best):
            choice[state] = best_action


@compiled(_nrt=False, fastmath=ANY_ORDER)
def _sweep(
    rows: Ints, row_start: Ints, target: Ints, lower: Floats, upper: Floats, values: Floats, sign: float,
    pivots: Ints, expected: Floats, near: Floats, kept: Floats, kept_gap: Floats,
) -> None:  # fmt: skip
    """`sign` times each row's largest expectation."""
    # Indices are unsigned because a signed one might count from the end, which stops vectorisation.
    for number in rows:
        row = np.uint64(number)
        begin, length = np.uint64(row_start[row]), np.uint64(row_start[row + np.uint64(1)] - row_start[row])
        for j in range(length):
            near[j] = values[np.uint32(target[begin + j])]
        total, mass, _, pivot = fill_to_pivot(row, begin, length, lower, upper, pivots, near, kept, kept_gap)
        expected[row] = sign * _with_pivot(total, mass, pivot)


@compiled(_nrt=False, fastmath=ANY_ORDER)
def _sweep_dense(
    rows: Ints, row_start: Ints, lower: Floats, upper: Floats, values: Floats, order: Ints, rank: Ints,
    sign: float, pivots: Ints, expected: Floats,
) -> None:  # fmt: skip
    """For rows that list every state, the pivot is a position in the `order` of all states. The pass waits
    for memory, which serves two distant rows faster than one after the other."""
    half = (len(rows) + 1) // 2
    for i in range(half):
        one, two = rows[i], rows[min(i + half, len(rows) - 1)]
        a, b, cut_a, cut_b = np.uint64(row_start[one]), np.uint64(row_start[two]), pivots[one], pivots[two]
        mass_a = total_a = mass_b = total_b = 0.0
        for j in range(np.uint64(len(order))):
            low_a, high_a, low_b, high_b = lower[a + j], upper[a + j], lower[b + j], upper[b + j]
            p, q = high_a if rank[j] < cut_a else low_a, high_b if rank[j] < cut_b else low_b
            mass_a, mass_b = mass_a + p, mass_b + q
            total_a, total_b = total_a + p * values[j], total_b + q * values[j]
        for row, begin, started, mass, total in (
            (one, a, cut_a, mass_a, total_a),
            (two, b, cut_b, mass_b, total_b),
        ):
            position = np.int64(started)
            while mass > 1 + ROUNDING and position > 0:
                position -= 1
                k = np.uint64(order[position])
                gap = upper[begin + k] - lower[begin + k]
                mass, total = mass - gap, total - gap * values[k]
            if position < started and abs(total) <= 1e-3:  # subtraction has cost it digits
                mass = total = 0.0
                for j in range(np.uint64(len(order))):
                    low, high = lower[begin + j], upper[begin + j]
                    p = high if rank[j] < position else low
                    mass, total = mass + p, total + p * values[j]
            while mass < 1 - ROUNDING and position + 1 < len(order):
                k = np.uint64(order[position])
                gap = upper[begin + k] - lower[begin + k]
                if mass + gap > 1:
                    break
                position, mass, total = position + 1, mass + gap, total + gap * values[k]
            pivots[row], expected[row] = position, sign * _with_pivot(total, mass, values[order[position]])


@compiled(inline="always")
def _with_pivot(total: float, mass: float, pivot: float) -> float:
    return total + (1 - mass) * pivot if abs(1 - mass) > ROUNDING else total / mass


@compiled(inline="always")
def fill_to_pivot(
    row: int, begin: np.uint64, length: np.uint64, lower: Floats, upper: Floats,
    pivots: Ints, near: Floats, kept: Floats, kept_gap: Floats,
) -> tuple[float, float, float, float]:  # fmt: skip
    """For the largest expectation of the values `near`: the sum and the mass with the pivot at its lower
    bound, the room above that, and the pivot's value."""
    pivot = near[np.uint32(pivots[row])]
    for attempt in range(2):
        mass = total = level = above = 0.0
        for j in range(length):
            low, high, value = lower[begin + j], upper[begin + j], near[j]
            p = high if value > pivot else low
            mass += p
            above += p - low
            total += p * value
            level += high - low if value == pivot else 0.0
        if attempt or -ROUNDING <= 1 - mass <= level + ROUNDING:
            break
        # Weighted quickselect among the successors on the side where the pivot must be.
        side = 1.0 if mass > 1 else -1.0
        spare = 1 - mass + above if mass > 1 else 1 - mass - level
        count = np.uint64(0)
        for j in range(length):
            kept[count], kept_gap[count] = near[j], upper[begin + j] - lower[begin + j]
            count += np.uint64(side * near[j] > side * pivot)
        while count:
            pivot, above, level = kept[count >> np.uint64(1)], 0.0, 0.0
            for j in range(count):
                gap = kept_gap[j]
                above += gap if kept[j] > pivot else 0.0
                level += gap if kept[j] == pivot else 0.0
            if above <= spare <= above + level:
                break
            side = 1.0 if spare < above else -1.0
            spare -= 0.0 if spare < above else above + level
            candidates, count = count, np.uint64(0)
            for j in range(candidates):
                value = kept[j]
                kept[count], kept_gap[count] = value, kept_gap[j]
                count += np.uint64(side * value > side * pivot)
        found = np.uint64(0)
        for j in range(length):
            found = max(found, np.uint64(j if near[j] == pivot else 0))
        pivots[row] = found
    return total, mass, level, pivot
