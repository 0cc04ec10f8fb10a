"""The finite-sample step on sub-cells, and the proof of the theorem in docs/method.md.

Of the risk beta, the model spends 0.2 and the recursion 0.8. Condition on the starts. For V in [0, 1] that
equals c off the density,

    |E_x V - E_x' V| = |int (V - c) (f(y | x) - f(y | x')) dy| <= L |x - x'|_1 int |V - c| dy.      (1)

*The model.* The count of a cell's samples that land in a target is a sum of independent Bernoulli variables.
Clopper-Pearson bounds, with the risk shared among all sides of all entries, hold their mean chance: unequal
chances only thin the tails from two successes on, and for one the bound is Markov's. By (1), widening by
L (the target's volume) D covers every point, where D is its largest mean distance to those samples. The mass
off the density is one more entry, which any state that can receive it may take.

*The recursion.* Each sub-cell has windows of several sizes. Let V be the *true* value at the next step, with
lower <= V <= upper, and V_ be V with its infimum c off the density.

1. In one window the V_(Y_i) are independent. By Hoeffding's inequality, but for a chance alpha, their mean
   expectation is at least the least q with N KL(their average, q) <= log(1 / alpha).
2. That q grows with the average, so it may be computed from lower(Y_i).
3. By (1), E_x V >= q - L D int |V - c| on the sub-cell, and lower and upper bound the integral.
4. Take the best window, then the best action or the policy's. The upper bound is the mirror image.

The events concern only true value functions, so all steps may share the samples, and induction ends it with

    alpha = 0.8 beta / (4 * operators * steps * window sizes * sub-cells * actions).

The 4 counts two sides of two value functions. An unbounded until counts as one step, since every iterate
encloses its fixed point. Under a nested operator, V is for the inner formula's true set. With several
actions, a random quarter of the samples chooses the policy and the rest enclose its value, without the factor
`actions`.

Values run over the sub-cells, then the outside states, then `unknown`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from npe2storm.abstraction.protocol import Estimate
from npe2storm.abstraction.ties import break_ties, danger
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.engines.recursion import Backwards, Seen
from npe2storm.errors import InputError
from npe2storm.laws.binomial import chernoff_upper
from npe2storm.pctl.course import Course
from npe2storm.pctl.task import Solution, Task
from npe2storm.solvers.certified.windows import Windows, landing_places, subdivide, window_spans
from npe2storm.space.grid import on_clipped_edge
from npe2storm.space.states import StateSpace

PLANNING_SHARE = 0.25  # of the samples; they choose the policy, and the others certify it
SPLIT_SEED = 0x6E7065327374  # unlike a user's: the split must not repeat the draws that made the samples
MOST_ITERATIONS = 1200  # every iterate of an unbounded task is valid; more only tighten

Operator = Callable[[Floats, int], Floats]  # from each task's values after a step to their means per sub-cell


class Certificate:
    """All bounds of up to `operators` pairs of tasks hold together, but for a chance of `risk`.

    With `nested`, the tasks' sets may have come from earlier bounds of this certificate."""

    def __init__(
        self,
        space: StateSpace,
        data: Transitions,
        lipschitz: float,
        risk: float,
        operators: int,
        nested: bool,
    ) -> None:
        self.space, self.lipschitz, self.nested = space, lipschitz, nested
        self.risk, self.operators = risk, operators
        self._cut_short = False
        self.solved: dict[Hashable, tuple[Solution, Solution]] = {}
        actions = len(data.actions)
        per_action = np.count_nonzero(data.action >= 0) / actions
        self.fine = fine = subdivide(space.grid, per_action)
        self.sizes = window_spans(fine, per_action)
        self.cell = space.grid.cell_of(fine.centres)
        self.state = np.r_[self.cell, space.n_cells : space.n_states]
        self.volume = np.prod(fine.boxes[1] - fine.boxes[0], axis=1)
        clipped = on_clipped_edge(fine, fine.boxes[0]) | on_clipped_edge(fine, fine.boxes[1])
        self.rest = np.r_[clipped, np.isin(self.state[fine.n_cells :], space.state_of_slot)]
        landing = landing_places(fine, data.y)

        def windows(used: Bools) -> list[Windows]:
            own = (used & (data.action == action) for action in range(actions))
            return [Windows(fine, self.sizes, data.x[chosen], landing[chosen]) for chosen in own]

        self.everything = self.planning = self.held_out = windows(np.ones(len(data), bool))
        if actions > 1:
            plans = np.random.default_rng(SPLIT_SEED).random(len(data)) < PLANNING_SHARE
            self.planning, self.held_out = windows(plans), windows(~plans)
        self.supported = np.column_stack(
            [self._per_cell(np.maximum, w.trials[-1]) > 0 for w in self.everything]
        )

    def solve(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        sets = np.array([pessimistic.stay, pessimistic.goal, optimistic.stay, optimistic.goal])
        key = sets.tobytes(), pessimistic.first, pessimistic.last, pessimistic.maximise_policy
        if key not in self.solved:
            if len(self.solved) == self.operators:
                raise ValueError(
                    f"this certificate shares its confidence among {self.operators} operators only"
                )
            self.solved[key] = self._solve(pessimistic, optimistic)
        return self.solved[key]

    def estimate(self, pessimistic: Task, optimistic: Task) -> Estimate:
        """What lies beyond the cells is made hopeful in two stages: first `unknown` as the cells reach it
        directly, then `outside` too."""
        places = np.r_[self.fine.cell_of(self.space.grid.centres), self.fine.n_cells : len(self.state)]

        def value(hopeful: Bools, barred: Bools) -> Floats:
            stay = np.where(hopeful, optimistic.stay, pessimistic.stay) & ~barred
            goal = np.where(hopeful, optimistic.goal, pessimistic.goal) & ~barred
            return self._plan(replace(pessimistic, stay=stay, goal=goal), self.everything)[0][places]

        outside, cells = self.space.labels["outside"], slice(self.space.n_cells)
        nowhere, beyond = np.zeros_like(outside), outside | self.space.labels["unknown"]
        values, most = self._plan(pessimistic, self.everything)[0], value(beyond, nowhere)
        least, grid = values[places], self._per_cell(np.maximum, values) - self._per_cell(np.minimum, values)
        undecided = outside & (most > least + 0.5)
        staying = (value(beyond, undecided) if undecided.any() else most).clip(least, most)
        left, possibly = least + most - staying, np.maximum(value(~nowhere, nowhere), most)
        return Estimate.between(least[cells], left[cells], most[cells], possibly[cells], grid)

    def _solve(self, pessimistic: Task, optimistic: Task) -> tuple[Solution, Solution]:
        policy, self._cut_short = None, False
        if len(self.everything) > 1 and pessimistic.maximise_policy:
            policy = self._plan(pessimistic, self.planning)[1]
            lower = self._enclose(pessimistic, pessimistic, policy)[0]
            upper = self._enclose(optimistic, optimistic)[1]
        elif len(self.everything) > 1:
            policy = self._plan(optimistic, self.planning)[1]
            lower = self._enclose(pessimistic, pessimistic)[0]
            upper = self._enclose(optimistic, optimistic, policy)[1]
        elif self.nested or _alike(self.space, pessimistic, optimistic):
            lower, upper = self._enclose(pessimistic, optimistic)
        else:
            lower = self._enclose(pessimistic, pessimistic)[0]
            upper = self._enclose(optimistic, optimistic)[1]
        self._require_ordered(lower, upper)
        least = np.r_[self._per_cell(np.minimum, lower), lower[self.fine.n_cells :]]
        most = np.r_[self._per_cell(np.maximum, upper), upper[self.fine.n_cells :]]
        if policy is not None:
            policy[:, : self.space.n_cells][:, ~self.supported.any(1)] = -1
        ending = (MOST_ITERATIONS, True) if self._cut_short else ()
        return Solution(least, least, policy, *ending), Solution(most, most, policy, *ending)

    def _enclose(self, below: Task, above: Task, policy: Ints | None = None) -> Floats:
        """A lower and an upper bound on one value function, whose sets lie between those of the two
        tasks: that of the policy, or else of the best one."""
        windows = self.everything if policy is None else self.held_out
        statements = 4 * self.operators * max(1, _steps(below)) * len(self.sizes) * self.fine.n_cells
        risk = self.risk / (statements * (len(windows) if policy is None else 1))
        subcells = np.arange(self.fine.n_cells)

        def step(bounds: Floats, time: int) -> Floats:
            by_action = np.array([self._expectations(bounds, action, risk) for action in windows])
            by_action = np.where(self.supported[self.cell].T[:, None], by_action, [[0.0], [1.0]])
            if policy is not None:
                return by_action[policy[time, self.cell], :, subcells].T
            return by_action.max(0) if below.maximise_policy else by_action.min(0)

        bounds = self._backwards([below, above], step)
        self._require_ordered(*bounds)
        return bounds

    def _expectations(self, bounds: Floats, windows: Windows, risk: float) -> Floats:
        """Bounds on the next step's mean value from any point of each sub-cell."""
        lower, upper = inside = bounds[:, : self.fine.n_cells]
        # Off the density, the true value is replaced by its least for a lower bound, and its greatest
        # for an upper one. Those two constants are known only to lie between their own bounds.
        rest = bounds[:, self.rest] if self.rest.any() else np.full((2, 1), np.median(inside))

        def slack(constant: Floats) -> Floats:
            swing = self.volume @ np.maximum(upper - constant[0], constant[1] - lower)
            return self.lipschitz * swing * windows.distance

        least, most = rest.min(1), rest.max(1)
        at_least = 1 - chernoff_upper(1 - windows.means(np.r_[lower, least[0]]), windows.trials, risk)
        at_most = chernoff_upper(windows.means(np.r_[upper, most[1]]), windows.trials, risk)
        return np.array([(at_least - slack(least)).max(0), (at_most + slack(most)).min(0)]).clip(0, 1)

    def _plan(self, task: Task, windows: list[Windows]) -> tuple[Floats, Ints]:
        """Plain estimates, and a policy with one action per cell and step. Neither carries a claim."""
        n, cells, sign = self.fine.n_cells, self.space.n_cells, 1 if task.maximise_policy else -1
        policy = np.zeros((_steps(task), self.space.n_states), int)
        means_of, risk = self._plain_step(windows), np.zeros((len(windows), cells))

        def per_cell(means: Floats) -> Floats:
            return np.array([np.bincount(self.cell, row) for row in means]) / np.bincount(self.cell)

        def safest(values: Floats, time: int) -> Floats:
            risk[:] = per_cell(means := means_of(values))
            return means.min(0)[None]

        def step(values: Floats, time: int) -> Floats:
            merit = np.where(self.supported.T, sign * per_cell(means := means_of(values)), -np.inf)
            decided = (~task.stay | (task.goal & (time >= task.first)))[:cells]
            best = self.supported.T & (decided | (merit == merit.max(0)))
            policy[time, :cells] = break_ties(best.T, risk.T, self.space.grid.shape)
            return means[policy[time, self.cell], np.arange(n)][None]

        if len(windows) > 1:
            self._backwards([danger(task, cells)], safest)
        return self._backwards([task], step)[0], policy

    def _plain_step(self, windows: list[Windows]) -> Callable[[Floats], Floats]:
        """From one row of values to (actions, sub-cells) estimates of their expectation."""
        sizes = [self._smoothing_size(action) for action in windows]
        seen = np.array([action.trials[size] > 0 for action, size in zip(windows, sizes)])

        def means(values: Floats) -> Floats:
            landed = np.r_[
                values[0, : self.fine.n_cells], values[0, self.rest].mean() if self.rest.any() else 0
            ]
            by_action = np.vstack([action.means(landed, size) for action, size in zip(windows, sizes)])
            return np.where(seen, by_action, values[0, -1])

        return means

    def _backwards(self, tasks: Sequence[Task], step: Operator) -> Floats:
        recursion = _OnSubcells(tasks, self.state, self.fine.n_cells, step)
        solution = recursion.solve()
        self._cut_short |= solution.cut_short
        return solution.low.reshape(len(tasks), -1)

    def _smoothing_size(self, windows: Windows) -> int:
        wanted = windows.moves.sum() ** (4 / (4 + len(self.fine.axes))) / 2
        return int(np.argmin(np.abs(np.log((windows.trials.max(1) + 1) / (wanted + 1)))))

    def _per_cell(self, extreme: np.ufunc, values: Floats) -> Floats:
        splits = [(cells, fine // cells) for cells, fine in zip(self.space.grid.shape, self.fine.shape)]
        blocks = values[: self.fine.n_cells].reshape(np.ravel(splits))
        return extreme.reduce(blocks, axis=tuple(range(1, blocks.ndim, 2))).ravel()

    def _require_ordered(self, lower: Floats, upper: Floats) -> None:
        if (lower > upper + 1e-12).any():
            raise InputError(
                f"[assumptions] lipschitz = {self.lipschitz:g} is contradicted by the data: it gives a lower "
                "bound above the upper one. Give a larger constant, or use another method"
            )


class _OnSubcells(Backwards):
    """The tasks' values end to end, since each bound's slack depends on the other. Where stages repeat, the
    first rises from 0, and a second falls."""

    def __init__(self, tasks: Sequence[Task], state: Ints, subcells: int, step: Operator) -> None:
        stay, goal = (
            np.concatenate([getattr(each, key)[state] for each in tasks]) for key in ("stay", "goal")
        )
        course, places = Course.of_until(replace(tasks[0], stay=stay, goal=goal)), np.arange(len(stay))
        super().__init__(course, len(places), places, places, places, most_sweeps=MOST_ITERATIONS)
        self.step, self.shape, self.subcells = step, (len(tasks), len(state)), subcells
        self.first_iterate[len(state) : -1] = 1

    def _back(self, stage: int, is_start: bool, keeps_choice: bool, repeats: int = 0) -> Seen:
        values = self._entering(self.course.moves[stage], self.expected, self.arrivals).reshape(self.shape)
        beyond = values[:, -1:].repeat(self.shape[1] - self.subcells, axis=1)  # all of it leads to `unknown`
        expected, is_open = np.c_[self.step(values, stage), beyond].ravel(), self.course.open_in(stage)
        return Seen(
            stage, self.arrivals, values.ravel(), expected[:, None], expected, is_open[self.letter], 1
        )


def _alike(space: StateSpace, one: Task, other: Task) -> bool:
    """Whether the tasks differ only in `unknown`, and no outside state's value depends on it."""
    decided = ~one.stay | (one.goal & (one.first == 0))
    same = (one.stay == other.stay) & (one.goal == other.goal)
    return bool(same[:-1].all() and decided[space.labels["outside"]].all())


def _steps(task: Task) -> int:
    """How many different value functions the samples are asked about, and so the length of a policy."""
    return task.first + 1 if task.last is None else task.last
