"""Learning about an environment by playing it: where to go, and where episodes terminate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.budget import Budget, Calls, Episodes
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.solvers.forward.plain import Trials
from npe2storm.solvers.forward.runs import Chooser, exploring, no_choice
from npe2storm.space.grid import Grid
from npe2storm.space.starts import SeenStarts
from npe2storm.space.states import TERMINATED

ROUNDS = 40  # of exploring a table, each by what the earlier ones saw
SWEEPS, DISCOUNT = 100, 0.98  # which look some fifty steps ahead for what is new
RANDOM = 0.1  # the share of random actions, so that a plan that goes in circles gets out
MOST_ENTRIES = 1_000_000  # of a table of states and actions


def is_table(domain: Grid, actions: int) -> bool:
    """Whether all variables list their values, so that each state is a cell, and those are few."""
    return all(axis.values is not None for axis in domain.axes) and domain.n_cells * actions <= MOST_ENTRIES


def survey(budget: Budget, scene: Scene, objectives: Sequence[Objective], calls: int) -> None:
    """Spends the calls on showing what all actions do: evenly, if runs can start anywhere."""
    if isinstance(budget, Calls):
        return budget.draw_evenly(calls)
    if not is_table(scene.domain, actions := len(budget.actions)):
        return Trials(budget, scene, objectives, exploring(no_choice, actions, 1, budget.rng)).spend(calls)
    for _ in range(ROUNDS):
        Trials(budget, scene, objectives, _curious(budget, scene.domain)).spend(calls // ROUNDS)
    return None


def _curious(budget: Budget, table: Grid) -> Chooser:
    """It heads for the states and actions with the fewest samples, which random play seldom reaches."""
    data, actions, rng = budget.data, len(budget.actions), budget.rng
    row, target = table.cell_of(data.x) * actions + data.action, table.cell_of(data.y)
    counts = np.bincount(row, minlength=table.n_cells * actions)
    goes_on = (target >= 0) & np.isin(target, row // actions)  # a state that no step left ends its episodes
    moves = scipy.sparse.csr_array(
        (1 / counts[row[goes_on]], (row[goes_on], target[goes_on])), (len(counts), table.n_cells)
    )
    # An action that was never tried may lead to nothing but news.
    novelty = values = np.where(counts > 0, 1 / np.maximum(counts, 1), 1 / (1 - DISCOUNT))
    for _ in range(SWEEPS):
        values = novelty + DISCOUNT * (moves @ values.reshape(-1, actions).max(1))
    values = values.reshape(-1, actions)

    def choose(step: int, runs: Ints, x: Floats, memory: Ints) -> Ints:
        luck = rng.random((len(x), actions))
        is_random = rng.random((len(x), 1)) < RANDOM
        return np.where(is_random, luck, values[table.cell_of(x)] * (1 + luck / 1000)).argmax(1)

    return choose


@dataclass(frozen=True, eq=False)
class Endings:
    """The states whose nearest observation was one in which an episode terminated."""

    ends: Floats
    others: Floats

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        return scipy.spatial.KDTree(np.r_[self.ends, self.others] / self._scale)

    @cached_property
    def _scale(self) -> Floats:
        return np.where((spread := self.others.std(0)) > 0, spread, 1)

    def contains(self, points: Floats) -> Bools:
        lo, hi = self.others.min(0), self.others.max(0)
        if not ((lo <= self.ends) & (self.ends <= hi)).all(1).any():  # they end on leaving a box, as most do
            below, above = (self.ends < lo).any(0), (self.ends > hi).any(0)
            return np.asarray(((points < lo) & below | (points > hi) & above).any(1))
        return np.asarray(self._tree.query(points / self._scale, eps=1)[1] < len(self.ends))


def as_seen(scene: Scene, budget: Budget) -> Scene:
    """For runs of a fitted law, which must start and end as the episodes did."""
    if not isinstance(budget, Episodes):
        return scene
    starts = SeenStarts(scene.domain, np.concatenate(budget.starts))
    endings = Endings(np.concatenate([starts.points[:0], *budget.ends]), budget.data.x)
    return replace(scene, regions={**scene.regions, TERMINATED: endings}, box=starts.box, law=starts)  # type: ignore[dict-item]
