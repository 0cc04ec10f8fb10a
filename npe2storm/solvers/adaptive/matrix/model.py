"""The default method's interval model: which landing states and actions it has, and its rows block by
block."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import cached_property
from math import prod

import numpy as np

from npe2storm.abstraction.landing import with_landing_states
from npe2storm.abstraction.layout import Allowed, Layout, ModelStates
from npe2storm.abstraction.profile import Profile
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.laws.learned.system_law import Part
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.runtime.executors import in_order
from npe2storm.runtime.progress import track
from npe2storm.solvers.adaptive.coverage import SUPPORT_POINTS, Coverage
from npe2storm.solvers.adaptive.doubts import FailedValues
from npe2storm.solvers.adaptive.matrix.noise_cdf import NoiseTable
from npe2storm.solvers.adaptive.matrix.planner import RowPlanner, Successors, blocks
from npe2storm.solvers.adaptive.matrix.rows import BlockJob, Doubt, block_rows
from npe2storm.solvers.adaptive.trend_boxes import ActionLaw
from npe2storm.space.axis import SLIVER
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace

BLOCK_TRANSITIONS = 500_000
SAMPLED_ROWS = 24  # from which a model's size is foreseen


class ModelBuilder:
    def __init__(self, space: StateSpace, coverage: Coverage, profile: Profile, sigmas: float) -> None:
        self.space, self.coverage, self.profile, self.sigmas = space, coverage, profile, sigmas
        self.parts = list(dict.fromkeys(action.part for action in coverage.actions))
        self.tables = {part: NoiseTable.of(part.law.noise) for part in self.parts}
        self.grain = np.min([part.law.noise.grain for part in self.parts], axis=0)

    def layout(self, allowed: Allowed) -> Layout:
        can_prune = self.profile.useful.any()
        kept = self.profile.kept() if allowed.actions == "useful" and can_prune else None
        plain = _Model(self, None, kept).layout()
        if plain.transitions > allowed.limit and allowed.actions == "auto" and can_prune:
            plain = _Model(self, None, kept := self.profile.kept()).layout()

        def build(landing: Grid) -> Layout:
            return _Model(self, landing, kept).layout()

        enough = TUNING.landing_loss * self.profile.width
        return with_landing_states(plain, build, allowed, self.profile, self._lost_share, enough, self._cuts)

    def _lost_share(self, axis: int, width: float) -> float:
        return float(self.roughness(np.full(len(self.grain), width))[axis])

    def roughness(self, widths: Floats) -> Floats:
        """Per axis, how far a landing state's entries reach from their mean towards their extremes."""
        least = TUNING.switching_roughness if self.coverage.n_actions > 1 else 0
        return (TUNING.landing_roughness * widths / self.grain).clip(least, 1)

    @cached_property
    def _cuts(self) -> list[Floats]:
        """Noise does not spread a run that has stopped on a saturation, so that gets landing states of its
        own. And none spans a guard's switch."""
        laws, grid = [part.law for part in self.parts], self.space.grid
        limits = np.concatenate([law.limits for law in laws])
        slivers = [limits + side * SLIVER * (grid.hi - grid.lo) for side in (-1, 1)]
        return list(np.concatenate([*slivers, *(law.guard.lo for law in laws if law.guard)]).T)


class _Model:
    def __init__(self, builder: ModelBuilder, landing: Grid | None, kept: Bools | None) -> None:
        self.builder, self.coverage, self.kept = builder, builder.coverage, kept
        self.states = ModelStates(builder.space, landing)
        self.sources = [_Sources(self, builder.space.grid, np.arange(builder.space.n_cells), is_start=True)]
        if landing is not None:
            self.sources.append(_Sources(self, landing, self.states.cell_of_landing, is_start=False))
        self._at_targets: dict[FailedValues, Floats] = {}
        self._successors: dict[Part, Successors] = {}

    def at_targets(self, failed: FailedValues) -> Floats:
        if failed not in self._at_targets:
            self._at_targets[failed] = failed.at(self.states.targets.grid)
        return self._at_targets[failed]

    def successors(self, part: Part) -> Successors:
        if part not in self._successors:
            table, profile = self.builder.tables[part], self.builder.profile
            self._successors[part] = Successors.of(self.states, part.law, table, profile)
        return self._successors[part]

    @cached_property
    def transitions(self) -> int:
        return round(sum(sources.transitions for sources in self.sources))

    def layout(self) -> Layout:
        return Layout(self.states, self.transitions, self.rows, self.kept)

    def rows(self, executor: Executor) -> Iterable[Rows]:
        runs = [(sources, cells) for sources in self.sources for cells in sources.blocks()]
        jobs = (sources.job(cells, self.coverage.actions) for sources, cells in runs)
        return track(in_order(executor, block_rows, jobs), "Building the interval model", len(runs))


class _Sources:
    """The states that one grid makes, each within the cell that `owner` names."""

    def __init__(self, model: _Model, grid: Grid, owner: Ints, is_start: bool) -> None:
        self.model, self.coverage, self.grid, self.owner, self.is_start = (
            model,
            model.coverage,
            grid,
            owner,
            is_start,
        )
        self.kept = np.ones(self.coverage.wholly.shape, bool) if model.kept is None else model.kept
        self._planners: dict[ActionLaw, RowPlanner] = {}
        self._known: dict[ActionLaw, Bools] = {}

    def known(self, action: ActionLaw) -> Bools:
        """A cell at the edge of the data may have landing states that lie within them."""
        if action not in self._known:
            wholly, partly = (cells[self.owner] for cells in self.coverage.known[action])
            if not self.is_start and (partly & ~wholly).any():
                wholly |= partly & action.cells_known(self.grid, SUPPORT_POINTS // self.coverage.n_actions)[0]
            self._known[action] = wholly
        return self._known[action]

    def planner(self, action: ActionLaw) -> RowPlanner:
        if action not in self._planners:
            builder = self.model.builder
            roughness = None if self.is_start else builder.roughness
            successors = self.model.successors(action.part)
            self._planners[action] = RowPlanner(self.grid, action, successors, builder.sigmas, roughness)
        return self._planners[action]

    def job(self, cells: list[Ints], actions: Iterable[ActionLaw], known: bool = False) -> BlockJob:
        flat = np.ravel_multi_index(tuple(mesh(cells).T), self.grid.shape)
        kept, jobs = self.kept[self.owner[flat]], []
        for action in actions:
            wanted = kept[:, action.action].copy()
            for sibling in () if known else self.coverage.at_all_levels(action):
                wanted &= self.known(sibling)[flat]
            if wanted.any():
                mass, leanings = self.coverage.doubts.on(action, self.grid, cells)
                leaning = [(self.model.at_targets(failed), a[wanted], b[wanted]) for failed, a, b in leanings]
                jobs.append((self.planner(action).job(cells, wanted), Doubt(mass[wanted], leaning)))
        return BlockJob(jobs, kept, self.model.states.targets.n_states)

    @cached_property
    def _weights(self) -> Floats:
        """(fits, cells) the rows that each has there, counting a cell that it knows in part as known."""
        states = np.bincount(self.owner, minlength=len(self.kept)).astype(np.float32)
        known = self.coverage.known
        return np.array(
            [known[a][not self.is_start] * self.kept[:, a.action] * states for a in self.coverage.actions]
        ) / len(self.coverage.levels)

    @cached_property
    def row_length(self) -> float:
        """The mean number of transitions in a supported row, from rows spread evenly over them."""
        if not (total := self._weights.cumsum(dtype=float))[-1]:
            return 1.0
        rng, lengths = np.random.default_rng(0), []
        picks = np.searchsorted(
            total, (np.arange(SAMPLED_ROWS) + rng.random(SAMPLED_ROWS)) * total[-1] / SAMPLED_ROWS
        )
        for fit, cell in zip(*np.unravel_index(picks, self._weights.shape)):
            action, state = self.coverage.actions[fit], rng.choice(np.flatnonzero(self.owner == cell))
            place = [np.array([index]) for index in np.unravel_index(state, self.grid.shape)]
            lengths.append(
                block_rows(self.job(place, self.coverage.at_all_levels(action), known=True)).lengths.max()
            )
        return float(np.mean(lengths))

    @property
    def transitions(self) -> float:
        return self.kept.sum(1)[self.owner].sum() + self._weights.sum(dtype=float) * (self.row_length - 1)

    def blocks(self) -> Iterator[list[Ints]]:
        probes = max(prod(self.planner(action).counts) for action in self.coverage.actions)
        per_state = max(self.row_length, probes) * min(self.kept.sum(1).mean(), 8) * len(self.coverage.levels)
        return blocks(self.grid.shape, max(1, int(BLOCK_TRANSITIONS / per_state)))
