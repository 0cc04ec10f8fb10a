"""The landing states along each axis, as a next state meets them before it is clamped or wrapped."""

from functools import cached_property

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.staged.chances import Ruler
from npe2storm.arrays import Bools, Floats
from npe2storm.space.axis import SLIVER
from npe2storm.space.states import StateSpace

MOST_TURNS = 8  # around a wrapped axis, on either side


def label_changes(space: StateSpace) -> list[Bools]:
    """Per axis and line of the cells, whether any label differs across it."""
    kind = space.kinds[space.state_of_slot]
    along = (np.moveaxis(kind, axis, 0).reshape(size, -1) for axis, size in enumerate(kind.shape))
    return [(each[1:] != each[:-1]).any(1) for each in along]


class Rulers:
    """`cuts` are further lines across which a value function may jump. No noise can be sharpened on an
    axis that is `driven`."""

    def __init__(self, states: ModelStates, cuts: list[Floats], driven: Floats) -> None:
        self.states, self.cuts, self.driven = states, cuts, driven

    @cached_property
    def _edges(self) -> list[Bools]:
        """Per line of the landing states. A curved border crosses many, and only its ends count."""
        found = []
        axes = zip(self.states.space.grid.axes, self.states.grid.axes)
        for (cells, axis), changes, cuts in zip(axes, label_changes(self.states.space), self.cuts):
            within_a_run = np.r_[False, changes[:-1]] & np.r_[changes[1:], False]
            edges = np.r_[-np.inf, np.sort(np.r_[cells.lines[changes & ~within_a_run], cuts]), np.inf]
            after = np.searchsorted(edges, axis.lines)
            distance = np.minimum(edges[after] - axis.lines, axis.lines - edges[after - 1])
            found.append((distance < SLIVER * axis.length) | axis.is_mode)
            found[-1][[0, -1]] = True
        return found

    def of(
        self,
        index: int,
        limits: Floats,
        reached: tuple[float, float] | Floats,
        blur: float = 0.0,
        turns: float = MOST_TURNS,
    ) -> Ruler:
        """For next states between the ends `reached`. `blur` is the variance that aims have added."""
        axis, edges = self.states.grid.axes[index], self._edges[index]
        variance: Floats = np.zeros(len(axis.lines))
        if self.states.roughness is not None and axis.most_values > 1 and not self.driven[index]:
            even = np.diff(axis.lines) * (1 - self.states.roughness[index])
            variance[1:-1] = even[1:] * even[:-1] / 6 * ~edges[1:-1]
        if axis.wraps:
            first, last = ((np.array(reached) - axis.lo) // axis.length).clip(-turns, turns)
            laps = np.arange(first, last + 1)[:, None]
            lines: Floats = (axis.lines[:-1] + laps * axis.length).ravel()[1:]
            edges, variance = np.tile(edges[:-1], len(laps))[1:], np.tile(variance[:-1], len(laps))[1:]
            slot = np.tile(np.arange(axis.cells) + 1, len(laps))
        else:  # all mass beyond a limit belongs to the slot that holds the limit
            bottom, top = axis.slot(limits)
            closed = np.r_[axis.lines[:-1], np.nextafter(axis.hi, np.inf)]  # the range holds both its ends
            lines, edges, variance = closed[bottom:top], edges[bottom:top], variance[bottom:top]
            slot = np.arange(bottom, top + 1)
        return Ruler(
            np.r_[-np.inf, lines, np.inf], slot, np.r_[0, np.cumsum(edges)], np.pad(variance + blur, 1)
        )
