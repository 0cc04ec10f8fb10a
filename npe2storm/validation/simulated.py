"""Runs of the simulator under the policy."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.simulator import Simulator
from npe2storm.pctl.syntax import Until
from npe2storm.results.policy import Policy, load_policy
from npe2storm.results.result import Answer, Result
from npe2storm.runtime.executors import in_order
from npe2storm.runtime.progress import track
from npe2storm.validation.comparison import Trial, Validation, compare
from npe2storm.validation.paths import Judge, Solved

STREAM = 0x76616C  # keeps these random numbers apart from the samples'


@dataclass(frozen=True, eq=False)
class Batch:
    """Runs that one worker follows."""

    simulator: Simulator
    judge: Judge
    path: Until
    policy: Policy | None
    starts: Floats
    rng: np.random.Generator

    def outcomes(self) -> tuple[Bools, Bools]:
        return self.judge.follow(self.path, self.starts, self._advance)[:2]

    def _advance(self, step: int, _: Ints, x: Floats) -> Floats:
        # Where the policy has no action, the bounds hold for any.
        chosen = self.policy.indices(x, step).clip(0) if self.policy else np.zeros(len(x), int)
        y = np.empty_like(x)
        for action in np.unique(chosen):
            y[chosen == action] = self.simulator.step(x[chosen == action], action, self.rng)
        return y


def simulate(solved: Solved, simulator: Simulator, runs: int, cells: int, executor: Executor) -> Validation:
    result, trials = solved.result, []
    rng = np.random.default_rng([result.problem.seed, STREAM])
    for name, formula in solved.operators.items():
        answer = result.answers[name]
        policy = None if answer.policy is None else load_policy(result, name)
        starts = _starts(result, answer, runs, cells, rng)
        batches = (
            Batch(simulator, solved.judge, formula.path, policy, x, rng.spawn(1)[0]) for x in starts.values()
        )
        outcomes = track(in_order(executor, Batch.outcomes, batches), "Simulating", len(starts))
        for outcome, (group, x) in zip(outcomes, starts.items()):
            cell = result.space.grid.cell_of(x)
            predicted = answer.lower.flat[cell], answer.upper.flat[cell], answer.estimate.flat[cell]
            trials.append(Trial(name, group, *predicted, *outcome))
    under = " under each property's policy" * (len(simulator.actions) > 1)
    return Validation("simulator", f"Fresh runs of the simulator{under}.", compare(trials))


def _starts(
    result: Result, answer: Answer, runs: int, cells: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Spread over the initial set; then one point in each of some cells, from low estimates to high ones."""
    grid = result.space.grid
    lo, hi = np.clip(result.problem.initial or (grid.lo, grid.hi), grid.lo, grid.hi)
    starts: dict[str, Floats] = {"initial set": grid.drawn(lo, hi, runs, rng)}
    width = (answer.upper - answer.lower).ravel()
    telling = np.flatnonzero((width > 0) & (width < 1))
    if not len(telling):
        telling = np.arange(grid.n_cells)
    ranked = telling[np.argsort(answer.estimate.flat[telling], kind="stable")]
    for stratum in np.array_split(ranked, min(cells, len(ranked))) if cells else ():
        cell = rng.choice(stratum)
        point = grid.drawn(grid.boxes[0][cell], grid.boxes[1][cell], 1, rng)[0]
        label = f"state {cell} (" + ", ".join(f"{value:.4g}" for value in point) + ")"
        starts[label] = np.tile(point, (runs, 1))
    return starts
