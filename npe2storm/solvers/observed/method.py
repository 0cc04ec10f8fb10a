"""Bounds on how often a course was met from each state, for a log that need not be Markov."""

from dataclasses import dataclass, replace

import numpy as np

from npe2storm.abstraction.learned.in_logarithms import LogSpace
from npe2storm.abstraction.protocol import Estimate, Guarantee, Method
from npe2storm.arrays import Bools, Floats
from npe2storm.data.history import History
from npe2storm.laws.learned.logarithms import Logarithms
from npe2storm.pctl.course import WON, Course, Pair
from npe2storm.pctl.task import Solution
from npe2storm.solvers.observed.frequency import near
from npe2storm.solvers.observed.lattice import Lattice
from npe2storm.solvers.observed.surprise import Surprises
from npe2storm.solvers.observed.windows import Trace, Windows
from npe2storm.space.states import StateSpace


@dataclass(frozen=True)
class Tuning:
    # The bandwidth is this many times a variable's move over a window, for a single window. It shrinks
    # with the (d + 3)-th root of their number, faster than is best for the error, so that the bias fades.
    bandwidth: float = 3.0
    # A variable that no label reads is taken to matter over at least this share of its deviation.
    unlabelled_scale: float = 0.5
    # A block is this many times as long as the outcomes' memory, so that neighbours are nearly independent,
    block_memories: float = 4.0
    # and there are at most this many. That costs 6% of the width, and allows for memory too faint to see.
    most_blocks: int = 25
    # The estimate is held against one with this share of the bandwidth, to find sharp features.
    finer: float = 0.4
    # The risk is split between the two sides, and half is kept for the memory, which a short log understates.
    risk_share: float = 1 / 4


TUNING = Tuning()


@dataclass(frozen=True, eq=False)
class _Found:
    """Per state."""

    low: Floats
    high: Floats
    least: Floats  # of the estimates within it
    greatest: Floats
    stretch: float  # rows that are worth one independent window
    season: str | None  # a sentence, if the frequencies change with the time


class ObservedMethod(Method):
    """It has no policy and no model: a course's direction is ignored. It takes no rewards."""

    def __init__(
        self, space: StateSpace, history: History, confidence: float, logarithms: Logarithms | None = None
    ) -> None:
        """With `logarithms`, bandwidths are in proportion to those variables."""
        if logarithms:
            space, history = LogSpace.of(space, logarithms), replace(history, state=logarithms(history.state))
        self.space, self.trace, self.risk = space, Trace(space, history), (1 - confidence) * TUNING.risk_share
        self.supported = np.ones((space.n_cells, 1), bool)
        self.guarantee = Guarantee(
            "observed",
            confidence,
            f"With about {100 * confidence:g}% confidence, each cell's bounds hold for how often the "
            "property is met from its points under the conditions of the log: on average over all that the "
            "state leaves out, with any inputs as they were applied. Other conditions, "
            "such as a season that the log lacks, are not covered.",
        )
        self._season: str | None = None
        self._found: dict[tuple[object, ...], _Found] = {}

    def bound(self, pessimistic: Course, optimistic: Course) -> Pair:
        low, high = self._solve(pessimistic).low, self._solve(optimistic).high
        self._season = self._solve(optimistic).season
        return Solution(low, low), Solution(high, high)

    def estimate(self, pessimistic: Course, optimistic: Course) -> Estimate:
        worst, best, cells = self._solve(pessimistic), self._solve(optimistic), slice(self.space.n_cells)
        least, greatest, width = worst.least[cells], best.greatest[cells], (best.high - worst.low)[cells]
        return Estimate((least + greatest) / 2, np.zeros_like(width), 1.0 * (width > 0.99), greatest - least)

    def remarks(self) -> list[str]:
        """On the course that was bounded last."""
        return [self._season] if self._season else []

    def extreme(self, course: Course) -> Floats:
        """The least estimate within each state; for an optimistic course, the greatest."""
        return self._solve(course).greatest if course.maximise_intervals else self._solve(course).least

    def stretch(self, course: Course) -> float:
        """How many rows apart two windows must start to count as independent."""
        return self._solve(course).stretch

    def _solve(self, course: Course) -> _Found:
        # No row is in `unknown`, so its labels need not tell two tasks apart.
        key = course.letter[:-1].tobytes(), course.first.tobytes(), course.moves.tobytes()
        if key not in self._found:
            self._found[key] = self._measure(course)
        return self._found[key]

    def _measure(self, course: Course) -> _Found:
        windows, pending = self.trace.windows(course), course.entered >= 0
        fields, stretch = np.tile([[0.0], [1.0], [0.5], [0.5]], self.space.n_states), 1.0
        season = None
        if len(windows):
            starts = self.trace.history.state[windows.row]
            surprises = Surprises.of(windows, self.trace.history)
            stretch = max(windows.span, surprises.memory())
            block = max(TUNING.block_memories * stretch, self.trace.read.sum() / TUNING.most_blocks)
            season = surprises.season(self.trace.history, TUNING.block_memories * windows.span)
            lattice = Lattice(self.space.grid, self._widths(course, windows, starts))
            points, starts, periods = lattice.scaled(lattice.points), lattice.scaled(starts), lattice.periods
            usual, finer = (
                near(points / share, starts / share, periods / share, windows, stretch, block)
                for share in (1, TUNING.finer)
            )
            (low, high), (finer_low, finer_high) = usual.bounds(self.risk), finer.bounds(self.risk)
            is_sharp = (usual.estimate < finer_low) | (usual.estimate > finer_high)
            low = np.where(is_sharp, np.minimum(low, finer_low), low)
            high = np.where(is_sharp, np.maximum(high, finer_high), high)
            estimate = np.where(is_sharp, finer.estimate, usual.estimate)
            fields[:, : self.space.n_cells] = [
                lattice.per_cell(combine, values)
                for combine, values in zip([np.minimum, np.maximum] * 2, (low, high, estimate, estimate))
            ]
        pending[-1] = True
        low, high, least, greatest = np.where(pending, fields, course.entered == WON)
        return _Found(low, high, least, greatest, stretch, season)

    def _labelled(self, course: Course) -> Bools:
        """The variables that the course's labels read."""
        labels = course.letter[self.space.state_of_slot]
        return np.array([np.diff(labels, axis=index).any() for index in range(labels.ndim)])

    def _widths(self, course: Course, windows: Windows, starts: Floats) -> Floats:
        """A chance changes over about the distance that the state moves within a window."""
        axes, scale = self.space.grid.axes, self.trace.moves(round(windows.span))
        scale = np.maximum(scale, TUNING.unlabelled_scale * starts.std(0) * ~self._labelled(course))
        d = sum(not axis.is_mode for axis in axes)
        independent = max(self.trace.read.sum() / windows.span, 1)
        return TUNING.bandwidth * scale * independent ** (-1 / (d + 3))
