"""What can and must happen in an interval model, knowing that an edge with lower bound 0 can be closed."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.bellman import ROUNDING
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.task import Task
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
    # A row per state that keeps those values, and for a maximising policy makes progress elsewhere.
    rows: Ints
    arrival: Ints  # intervals that favour early states make progress


class Graph:
    """The model's edges by target. Lower bounds up to `zero` count as 0."""

    def __init__(self, model: IntervalMDP, zero: float = 0.0) -> None:
        self.model, self.zero = model, zero
        self.start = np.zeros(model.n_states + 2, np.int64)
        self.row = np.empty(model.n_transitions, np.int32)
        self.has_spare = np.empty(model.n_rows, bool)  # whether the lower bounds leave any mass
        self.shortfall = np.zeros((model.n_rows, 2))  # 1 minus the upper bounds, as a pair of floats
        _transpose(
            model.row_start, model.target, model.lower, model.upper,
            self.start, self.row, self.has_spare, self.shortfall,
        )  # fmt: skip

    def attractor(
        self, seed: Bools, within: Bools, usable: Bools, policy_helps: bool, intervals_help: bool
    ) -> Attractor:
        """`seed` and the states of `within` that can reach it by `usable` rows."""
        model, n = self.model, self.model.n_states
        missing = np.where(within & ~seed, 1 if policy_helps else np.diff(model.state_start), 0).astype(
            np.int32
        )
        queue, seeds = np.zeros(n, np.int32), np.flatnonzero(seed)
        queue[: len(seeds)] = seeds
        via, hit = model.state_start[:-1].astype(np.int32), ~usable
        found = _attract(
            self.start, self.row, model.row_start, model.target, model.lower, model.upper, model.state_of_row,
            self.has_spare, self.shortfall.copy(), self.zero, intervals_help,
            missing, hit, via, queue, len(seeds),
        )  # fmt: skip
        arrival = np.full(n, n, np.int32)
        arrival[queue[:found]] = np.arange(found)
        return Attractor(arrival < n, arrival, via, hit & usable)

    def certainty(self, task: Task) -> Certainty:
        model, open_states = self.model, task.stay & ~task.goal
        maximiser = task.maximise_policy, task.maximise_intervals
        minimiser = not task.maximise_policy, not task.maximise_intervals
        every_row = np.ones(model.n_rows, bool)
        possible = sure = self.attractor(task.goal, open_states, every_row, *maximiser)
        while True:
            # Drop the states from which the minimiser has a chance to spoil it, and look again.
            risk = self.attractor(~sure.states, open_states, every_row, *minimiser)
            safe, safe_rows = ~risk.states, ~risk.hit
            del risk, sure  # the peak of memory is here
            sure = self.attractor(task.goal, open_states & safe, safe_rows, *maximiser)
            if np.array_equal(sure.states, safe):
                break
        if task.maximise_policy:
            rows = np.where(sure.states, sure.via, possible.via)
        else:
            rows = best_rows(~possible.hit, model.state_start[:-1]).astype(np.int32)
        return Certainty(~possible.states, sure.states, rows, possible.arrival)


def best_rows(score: Floats | Bools, starts: Ints) -> Ints:
    """The index of the first largest score in each run; the runs begin at `starts`."""
    largest = np.repeat(np.maximum.reduceat(score, starts), np.diff(starts, append=len(score)))
    return np.minimum.reduceat(np.where(score < largest, len(score), np.arange(len(score))), starts)


@compiled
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


@compiled
def _transpose(
    row_start: Ints, target: Ints, lower: Floats, upper: Floats,
    start: Ints, rows: Ints, has_spare: Bools, shortfall: Floats,
) -> None:  # fmt: skip
    for state in target:
        start[state + 2] += 1
    for state in range(2, len(start)):
        start[state] += start[state - 1]
    spare = np.empty((1, 2))
    for row in range(len(row_start) - 1):
        spare[0, 0], spare[0, 1], shortfall[row, 0] = 1.0, 0.0, 1.0
        for k in range(row_start[row], row_start[row + 1]):
            rows[start[target[k] + 1]] = row
            start[target[k] + 1] += 1
            has_spare[row] = add_exactly(spare, 0, -lower[k]) > ROUNDING
            add_exactly(shortfall, row, -upper[k])


@compiled
def _attract(
    start: Ints, rows: Ints, row_start: Ints, target: Ints, lower: Floats, upper: Floats, owner: Ints,
    has_spare: Bools, shortfall: Floats, zero: float, intervals_help: bool,
    missing: Ints, hit: Bools, via: Ints, queue: Ints, found: int,
) -> int:  # fmt: skip
    done = 0
    while done < found:
        state = queue[done]
        for edge in range(start[state], start[state + 1]):
            row = rows[edge]
            if hit[row]:
                continue
            # Targets ascend, so the more of the states a row has, the fewer places there are to search.
            begin, end = row_start[row], row_start[row + 1]
            first, last = max(begin, end - (len(queue) - state)), min(end - 1, begin + state)
            k = first + np.searchsorted(target[first:last], state)
            if upper[k] == 0:
                continue
            if lower[k] <= zero:
                # Is there mass to send this way, or else mass that the other edges cannot take?
                sent = has_spare[row] if intervals_help else add_exactly(shortfall, row, upper[k]) > ROUNDING
                if not sent:
                    continue
            hit[row] = True
            missing[owner[row]] -= 1
            if missing[owner[row]] == 0:
                via[owner[row]], queue[found] = row, owner[row]
                found += 1
        done += 1
    return found
