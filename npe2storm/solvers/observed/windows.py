"""What became of a task on the window of rows that starts at each row of a log."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.data.history import History
from npe2storm.pctl import course as courses
from npe2storm.pctl.course import Course
from npe2storm.pctl.task import Task
from npe2storm.space.states import StateSpace

# A window is CUT if the log breaks off before its outcome, and OPEN if it does so for cause.
LOST, WON, CUT, OPEN = range(4)
MOST_WINDOWS = 200_000  # of more, so many are drawn: neighbours say much the same
CACHED_STAGES = 16  # each takes a number for every row


@dataclass(frozen=True, eq=False)
class Windows:
    """Those that start in a cell, and are not decided there; the shortest first."""

    row: Ints
    cell: Ints
    age: Ints  # rows from the start to the outcome, or to the last one before the cut
    outcome: Ints

    def __len__(self) -> int:
        return len(self.row)

    def some(self, count: int) -> "Windows":
        """Drawn at random, since logs can be periodic."""
        kept = thinned(len(self), count)
        return Windows(self.row[kept], self.cell[kept], self.age[kept], self.outcome[kept])

    @cached_property
    def span(self) -> float:
        """Rows that two windows must lie apart to share little: the mean length of the window in which a
        row finds itself."""
        return float(np.sum(self.age**2.0) / max(self.age.sum(), 1)) or 1.0


class Trace:
    """A log's way through the states."""

    def __init__(self, space: StateSpace, history: History) -> None:
        self.space, self.history = space, history
        self.read: Bools = np.isfinite(history.state.sum(1))
        self.state = np.full(len(history), space.unknown)
        self.state[self.read] = space.state_of(history.state[self.read])
        self.is_last = ~(history.joined & np.r_[self.read[1:], False])
        self.last = _next(self.is_last)  # of each row's unbroken readings

    def windows(self, course: Course) -> Windows:
        start = np.flatnonzero((self.state < self.space.n_cells) & (course.entered >= 0)[self.state])
        if len(start) > MOST_WINDOWS:
            start = start[thinned(len(start), MOST_WINDOWS)]
        ends, is_won = self._until(course.until, start) if course.until else self._followed(course, start)
        last = self.last[start]
        for_cause = self.history.for_cause is None or self.history.for_cause[last]
        outcome = np.where(ends <= last, np.where(is_won, WON, LOST), np.where(for_cause, OPEN, CUT))
        age = np.minimum(ends, last) - start
        order = np.lexsort((outcome == CUT, age))
        return Windows(start[order], self.state[start[order]], age[order], outcome[order])

    def _until(self, task: Task, start: Ints) -> tuple[Ints, Bools]:
        """The row that decides each window, and whether it wins."""
        rows, every = len(self.state), self.history.every
        reached = _next(task.goal[self.state])[(start + task.first * every).clip(max=rows)]
        ends = np.minimum(reached, _next(~task.stay[self.state])[start])
        if task.last is not None:
            ends = np.minimum(ends, start + task.last * every)
        return ends, ends == reached

    def _followed(self, course: Course, start: Ints) -> tuple[Ints, Bools]:
        """Likewise for a path formula. Windows in one stage go together to the next row that moves it."""
        assert self.history.every == 1
        letter = np.r_[course.letter[self.state], 0]
        moving = lru_cache(CACHED_STAGES)(lambda stage: _next((course.moves[stage] != stage)[letter[:-1]]))
        row, stage, going = start.copy(), course.first[letter[start]], np.arange(len(start))
        while len(going := going[(stage[going] >= 0) & (row[going] <= self.last[start[going]])]):
            row[going] += 1
            for each in np.unique(stage[going]).tolist():
                if (course.moves[each] == each).any():
                    waiting = going[stage[going] == each]
                    row[waiting] = moving(each)[row[waiting]]
            stage[going] = course.moves[stage[going], letter[row[going]]]
        return row, stage == courses.WON

    def moves(self, rows: int) -> Floats:
        """Per variable, the scale of its moves over so many rows: its deviation, if it has forgotten the
        start by then."""
        start = np.flatnonzero(self.read)
        end = np.minimum(start + rows, self.last[start])
        moves = np.abs(self.history.state[end] - self.history.state[start])[end > start]
        for axis, column in zip(self.space.grid.axes, moves.T):
            if axis.wraps:
                np.minimum(column, axis.length - column, out=column)
        # From the mean size, as for a Gaussian: a few large jumps would decide the mean square.
        return np.sqrt(np.pi) / 2 * moves.sum(0) / max(len(moves), 1)


def _next(marked: Bools) -> Ints:
    """For each row and one more, the first marked row from there on; beyond all rows if there is none."""
    rows = np.where(np.r_[marked, True], np.arange(len(marked) + 1), len(marked))
    return np.minimum.accumulate(rows[::-1])[::-1]
