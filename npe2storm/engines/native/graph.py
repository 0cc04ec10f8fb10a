"""What can and must happen in an interval model, knowing that an edge with lower bound 0 can be closed."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.bellman import ROUNDING
from npe2storm.imdp import IntervalMDP
from npe2storm.runtime.compiled import compiled


@dataclass(frozen=True, eq=False)
class Attractor:
    """The states from which one side can reach a set with positive probability."""

    states: Bools
    arrival: Ints  # the order in which they were found; the number of states for the others
    via: Ints  # the row that brought each in, which leads on to an earlier one
    hit: Bools  # the rows that lead into `states`


@dataclass(frozen=True, eq=False)
class Certainty:
    """Where an unbounded task has value exactly 0 or 1."""

    never: Bools
    surely: Bools
    # A row per state that keeps those values. Elsewhere it makes progress for a maximising policy, and keeps
    # the value below 1 for a minimising one.
    rows: Ints
    safe_rows: Bools  # those with which the maximiser stays where the value is 1


class Graph:
    """The model's edges by target. Lower bounds up to `zero` count as 0."""

    def __init__(self, model: IntervalMDP, zero: float = 0.0) -> None:
        self.model, self.zero = model, zero
        self.start = np.zeros(model.n_states + 2, np.int64)
        self.row = np.empty(model.n_transitions, np.int32)  # complemented where the edge may be closed
        rows_in_doubt = model.n_rows if model.lower.min() <= zero else 0
        self.has_spare = np.empty(rows_in_doubt, bool)  # whether the lower bounds leave any mass
        self.shortfall = np.zeros((rows_in_doubt, 2))  # 1 minus the upper bounds, as a pair of floats
        _transpose(
            model.row_start, model.target, model.lower, model.upper, float(zero),
            self.start, self.row, self.has_spare, self.shortfall, np.empty((1, 2)),
        )  # fmt: skip

    def attractor(
        self, seed: Bools, within: Bools, usable: Bools, policy_helps: bool, intervals_help: bool
    ) -> Attractor:
        """`seed` and the states of `within` that can reach it, if there are only the `usable` rows."""
        model, n = self.model, self.model.n_states
        via, hit = model.state_start[:-1].astype(np.int32), ~usable
        queue, arrival, missing = np.empty(n, np.int32), np.full(n, n, np.int32), np.zeros(n, np.int32)
        _attract(
            self.start, self.row, model.state_start, model.row_start, model.target, model.upper,
            model.state_of_row, self.has_spare, self.shortfall.copy(),
            seed, within, bool(policy_helps), bool(intervals_help), hit, via, queue, arrival, missing,
        )  # fmt: skip
        return Attractor(arrival < n, arrival, via, hit & usable)

    def certainty(
        self,
        stay: Bools,
        goal: Bools,
        maximise_policy: bool,
        maximise_intervals: bool,
        usable: Bools | None = None,
    ) -> Certainty:
        """Of `stay U goal`, if there are only the `usable` rows."""
        model, open_states = self.model, stay & ~goal
        maximiser, minimiser = (
            (maximise_policy, maximise_intervals),
            (not maximise_policy, not maximise_intervals),
        )
        usable = np.ones(model.n_rows, bool) if usable is None else usable
        if maximise_policy and model.several_actions:  # waiting would cost a round for each state of a chain
            waits = (np.diff(model.row_start) == 1) & (
                model.target[model.row_start[:-1]] == model.state_of_row
            )
            usable = usable & ~waits
        sure = self.attractor(goal, open_states, usable, *maximiser)
        never, rows, safe = ~sure.states, sure.via, np.ones(model.n_states, bool)
        while True:
            if not maximise_policy and model.several_actions:
                dropped = safe & ~sure.states
                rows[dropped] = best_rows(~sure.hit, model.state_start[:-1])[dropped]
            # Drop the states from which the minimiser has a chance to spoil it, and look again.
            risk = self.attractor(~sure.states, open_states, usable, *minimiser)
            safe, safe_rows = ~risk.states, usable & ~risk.hit
            if not maximise_policy:
                rows = np.where(sure.states & risk.states, risk.via, rows)
            del risk, sure  # the peak of memory is here
            sure = self.attractor(goal, open_states & safe, safe_rows, *maximiser)
            if np.array_equal(sure.states, safe):
                return Certainty(never, safe, np.where(safe, sure.via, rows), safe_rows)


def best_rows(score: Floats | Bools, starts: Ints) -> Ints:
    """The index of the first largest score in each run; the runs begin at `starts`."""
    largest = np.repeat(np.maximum.reduceat(score, starts), np.diff(starts, append=len(score)))
    return np.minimum.reduceat(np.where(score < largest, len(score), np.arange(len(score))), starts)


@compiled(inner=True, _nrt=False)
def add_exactly(sums: Floats, row: int, bound: float) -> float:
    """Adds to the pair of floats `sums[row]` without rounding (Knuth's two-sum), and returns its value.

    A bound of up to 15 decimal places counts as that decimal: what 0.999999999996 leaves for the exits
    is 4e-12, and in binary it would be off in the fifth digit.
    """
    total = sums[row, 0] + bound
    part = total - sums[row, 0]
    sums[row, 1] += (sums[row, 0] - (total - part)) + (bound - part)
    sums[row, 0] = total
    scaled = bound * 1e15
    if np.rint(scaled) / 1e15 == bound:
        # Dekker's exact product, from halves of 26 bits.
        head = bound * 134217729.0
        head -= head - bound
        tail, big, small = bound - head, 1000000003768320.0, -3768320.0
        lost = (((head * big - scaled) + head * small) + tail * big) + tail * small
        sums[row, 1] += ((np.rint(scaled) - scaled) - lost) / 1e15
    return total + sums[row, 1]


@compiled(_nrt=False)
def _transpose(
    row_start: Ints, target: Ints, lower: Floats, upper: Floats, zero: float,
    start: Ints, rows: Ints, has_spare: Bools, shortfall: Floats, spare: Floats,
) -> None:  # fmt: skip
    for state in target:
        start[state + 2] += 1
    for state in range(2, len(start)):
        start[state] += start[state - 1]
    for row in range(len(row_start) - 1):
        in_doubt = False
        for k in range(row_start[row], row_start[row + 1]):
            rows[start[target[k] + 1]] = row if lower[k] > zero else ~row
            start[target[k] + 1] += 1
            in_doubt |= lower[k] <= zero
        if in_doubt:
            spare[0, 0], spare[0, 1], shortfall[row, 0] = 1.0, 0.0, 1.0
            for k in range(row_start[row], row_start[row + 1]):
                has_spare[row] = add_exactly(spare, 0, -lower[k]) > ROUNDING
                add_exactly(shortfall, row, -upper[k])


@compiled(_nrt=False)
def _attract(
    start: Ints, rows: Ints, state_start: Ints, row_start: Ints, target: Ints, upper: Floats,
    owner: Ints, has_spare: Bools, shortfall: Floats,
    seed: Bools, within: Bools, policy_helps: bool, intervals_help: bool, hit: Bools, via: Ints,
    queue: Ints, arrival: Ints, missing: Ints,
) -> None:  # fmt: skip
    n, found, done = len(seed), 0, 0
    for state in range(n):
        if seed[state]:
            queue[found], arrival[state], found = state, found, found + 1
        elif within[state] and policy_helps:
            missing[state] = 1
        elif within[state]:
            for row in range(state_start[state], state_start[state + 1]):
                missing[state] += not hit[row]
    while done < found:
        state, done = queue[done], done + 1
        for edge in range(start[state], start[state + 1]):
            row = max(rows[edge], ~rows[edge])
            if hit[row]:
                continue
            if rows[edge] < 0:
                # Targets ascend, so the more of the states a row has, the fewer places there are to search.
                begin, end = row_start[row], row_start[row + 1]
                k, last = max(begin, end - (n - state)), min(end - 1, begin + state)
                while k < last:
                    middle = (k + last) // 2
                    k, last = (middle + 1, last) if target[middle] < state else (k, middle)
                if upper[k] == 0:
                    continue
                # Is there mass to send this way, or else mass that the other edges cannot take?
                sent = has_spare[row] if intervals_help else add_exactly(shortfall, row, upper[k]) > ROUNDING
                if not sent:
                    continue
            hit[row], source = True, owner[row]
            missing[source] -= 1
            if missing[source] == 0:
                via[source], queue[found], arrival[source], found = row, source, found, found + 1
