"""A guard's choice of the next mode, applied to rows whose entries still keep the present one."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.guard import Guard
from npe2storm.space.regions import slot_boxes
from npe2storm.space.states import StateSpace


@dataclass(frozen=True, eq=False)
class Switching:
    """The ways out of each state, in compressed form: where they lead, and how likely they are."""

    start: Ints  # state s has the ways start[s]:start[s + 1]
    target: Ints
    least: Floats
    greatest: Floats
    samples: Floats  # of the smallest leaf behind each chance

    @classmethod
    def of(cls, space: StateSpace, guard: Guard) -> "Switching":
        grid, state = space.grid, space.state_of_slot
        reach = grid.hi - grid.lo
        meets = guard.leaves_meeting(
            *(ends.clip(grid.lo - reach, grid.hi + reach) for ends in slot_boxes(grid))
        )
        samples = np.where(meets, guard.counts.sum(1), np.inf).min(1)
        is_cell = np.pad(np.ones(grid.shape, bool), 1).ravel()
        is_outside = state.ravel() >= space.n_cells
        ways = []
        for mode, chances in zip(guard.modes, guard.chances.T):
            target = state
            for index, value in zip(guard.axes, mode):
                target = target.take(grid.axes[index].slot(value[None]), index)
            least, greatest = np.where(meets, chances, 1).min(1), np.where(meets, chances, 0).max(1)
            way = np.c_[state.ravel(), np.broadcast_to(target, state.shape).ravel(), least, greatest, samples]
            ways.append(way[is_cell & (greatest > 0)])
        # An outside state stands for many places, so it may lead to any other; if it is the only one, it
        # must.
        outside = np.unique(state.ravel()[is_outside])
        ways += [np.array([[a, b, len(outside) == 1, 1, np.inf]]) for a in outside for b in outside]
        table = np.concatenate(ways)
        source, target, least, greatest, samples = table[np.argsort(table[:, 0], kind="stable")].T
        return cls(
            np.searchsorted(source, np.arange(space.n_states + 1)),
            target.astype(np.int32),
            least,
            greatest,
            samples,
        )

    def applied(
        self, row: Ints, state: Ints, lower: Floats, upper: Floats, sigmas: float
    ) -> tuple[Ints, Ints, Floats, Floats]:
        counts = np.diff(self.start)[state]
        entry = np.repeat(np.arange(len(row)), counts)
        way = np.arange(len(entry)) + (self.start[state] - counts.cumsum() + counts)[entry]
        least, greatest = (
            (chance + side * sigmas * np.sqrt(chance * (1 - chance) / self.samples[way])).clip(0, 1)
            for side, chance in ((-1, self.least[way]), (1, self.greatest[way]))
        )
        bounds = (
            lower[entry] * least + 1j * upper[entry] * greatest
        )  # one number, so that one matrix adds both
        merged = coo_array(
            (bounds, (row[entry], self.target[way])), (row.max(initial=0) + 1, len(self.start))
        )
        merged.sum_duplicates()
        return merged.row, merged.col.astype(np.int32), merged.data.real, merged.data.imag.clip(max=1)
