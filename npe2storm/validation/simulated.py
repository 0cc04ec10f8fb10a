"""Runs of the simulator under the policy."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import cycle, product

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.closed_loop import ClosedLoop
from npe2storm.data.simulator import Simulator
from npe2storm.data.transitions import Disturbance
from npe2storm.pctl.syntax import Expectation, Operator
from npe2storm.results.load_policy import load_policy
from npe2storm.results.policy import Policy
from npe2storm.results.result import Answer, Result
from npe2storm.runtime.executors import in_order
from npe2storm.runtime.progress import track
from npe2storm.solvers.forward.extremes import spread_starts
from npe2storm.solvers.forward.runs import Advance, Chooser, no_choice
from npe2storm.space.rewards import Taken
from npe2storm.validation.comparison import Trial, Validation, compare
from npe2storm.validation.paths import Judge, Solved

INITIAL = "initial set"
STREAM = 0x76616C  # keeps these random numbers apart from the samples'


@dataclass(frozen=True, eq=False)
class Batch:
    """Runs that one worker follows. They share their disturbances: `weather`, or else new ones each step."""

    simulator: Simulator
    judge: Judge
    formula: Operator
    policy: Policy | None
    starts: Floats
    weather: Floats | None
    rng: np.random.Generator

    def outcomes(self) -> tuple[Bools, Bools] | tuple[Floats, Floats]:
        """The least and the greatest that each run shows."""
        if isinstance(simulator := self.simulator, ClosedLoop) and not simulator.actions.disturbances:
            return self._followed(
                simulator.controller.chooser(), lambda _, x, taken: simulator.step(x, taken, self.rng)
            )
        own = self.policy.chooser() if self.policy else no_choice

        def choose(step: int, runs: Ints, x: Floats, memory: Ints) -> Taken:
            """Where the policy has no action, the bounds hold for any."""
            return own(step, runs, x, memory).clip(0)

        return self._followed(choose, self._stepped)

    def _followed(self, choose: Chooser, advance: Advance) -> tuple[Bools, Bools] | tuple[Floats, Floats]:
        least, greatest, _ = self.judge.follow(self.formula, self.starts, choose, advance)
        return (least, greatest) if isinstance(self.formula, Expectation) else (least > 0, greatest > 0)

    def _stepped(self, runs: Ints, x: Floats, chosen: Ints) -> Floats:
        y, w = np.empty_like(x), self.weather
        if w is None:
            w = np.array([each.drawn(1, self.rng)[0] for each in self.simulator.actions.disturbances])
        for action in np.unique(chosen):
            own = chosen == action
            y[own] = self.simulator.step(x[own], action, self.rng, np.tile(w, (own.sum(), 1)))
        return y


def simulate(solved: Solved, simulator: Simulator, runs: int, cells: int, executor: Executor) -> Validation:
    result, trials = solved.result, []
    rng = np.random.default_rng([result.problem.seed, STREAM])
    for name, formula in solved.operators.items():
        answer = result.answers[name]
        policy = load_policy(result, name) if answer.has_policy else None
        groups = _with_weathers(_starts(result, answer, runs, cells, rng), simulator.actions.disturbances)
        batches = (
            Batch(simulator, solved.judge, formula, policy, x, w, rng.spawn(1)[0]) for _, x, w in groups
        )
        outcomes = track(in_order(executor, Batch.outcomes, batches), "Simulating", len(groups))
        for outcome, (group, x, _) in zip(outcomes, groups):
            lower, upper = answer.at(x)
            if group.startswith(INITIAL) and answer.start and answer.start.scope == "on average":
                lower, upper = (np.full(len(x), end) for end in (answer.start.lower, answer.start.upper))
            estimate = answer.estimate.flat[result.space.grid.cell_of(x)].clip(lower, upper)
            trials.append(Trial(name, group, lower, upper, estimate, *outcome))
    under = " under each property's policy" * (len(simulator.actions) > 1)
    return Validation("simulator", f"Fresh runs of the simulator{under}.", compare(trials))


def _with_weathers(
    starts: dict[str, Floats], disturbances: Sequence[Disturbance]
) -> list[tuple[str, Floats, Floats | None]]:
    """The initial set meets random disturbances and each corner of their ranges; the others take turns."""
    if not disturbances:
        return [(group, x, None) for group, x in starts.items()]
    weathers: list[tuple[str, Floats | None]] = [("random disturbances", None)]
    for corner in product(*(dict.fromkeys((each.lo, each.hi)) for each in disturbances)):
        named = (f"{each.name}={value:g}" for each, value in zip(disturbances, corner))
        weathers.append((",".join(named), np.array(corner)))
    first, *others = starts.items()
    pairs = [*product([first], weathers), *zip(others, cycle(weathers))]
    return [(f"{group}, {title}", x, w) for (group, x), (title, w) in pairs]


def _starts(
    result: Result, answer: Answer, runs: int, cells: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Spread over the initial set; then one point in each of some cells, from low estimates to high ones.
    Without a lattice, points of the initial set, most of them on its sides, take the place of the cells."""
    grid, law = result.space.ranges, result.problem.starts
    lo, hi = np.clip(result.problem.initial or (grid.lo, grid.hi), grid.lo, grid.hi)
    starts: dict[str, Floats] = {INITIAL: law.draw(runs, rng) if law else grid.drawn(lo, hi, runs, rng)}
    if not result.on_lattice:
        if (lo < hi).any() and not law:
            for point in np.unique(spread_starts(result.problem.scene, cells, rng), axis=0):
                starts[f"({', '.join(f'{value:.3g}' for value in point)})"] = np.tile(point, (runs, 1))
        return starts
    width = (answer.upper - answer.lower).ravel()
    telling = np.flatnonzero((width > 0) & (width < answer.range[1] - answer.range[0]))
    if not len(telling):
        telling = np.arange(grid.n_cells)
    ranked = telling[np.argsort(answer.estimate.flat[telling], kind="stable")]
    for stratum in np.array_split(ranked, min(cells, len(ranked))) if cells else ():
        cell = rng.choice(stratum)
        point = grid.drawn(grid.boxes[0][cell], grid.boxes[1][cell], 1, rng)[0]
        label = f"state {cell} (" + ", ".join(f"{value:.4g}" for value in point) + ")"
        starts[label] = np.tile(point, (runs, 1))
    return starts
