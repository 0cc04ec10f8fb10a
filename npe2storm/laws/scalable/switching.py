"""The next mode. Where it follows from where the rest of the state lands, as a thermostat's does, a guard
gives it. Otherwise it comes with the residual, from a sample that started in a place that switches alike."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.errors import Unsupported
from npe2storm.laws.learned.guard import Guard, find_guard, grow_leaves
from npe2storm.space.grid import Grid

STRAY_SHARE = 0.002  # of the samples may disagree with a guard's leaves, whose sides are only placed so well


@dataclass(frozen=True, eq=False)
class Switching:
    axes: Ints
    next_modes: Floats  # of each sample
    guard: Guard | None

    def applied(self, y: Floats, donors: Ints) -> Floats:
        """`y`, which is (points, copies, d), with its modes."""
        if self.guard is None:
            y[..., self.axes] = self.next_modes[donors]
        else:
            leaf = self.guard.leaf_of(y.reshape(-1, y.shape[-1])).reshape(donors.shape)
            y[..., self.axes] = self.guard.modes[self.guard.counts.argmax(1)][leaf]
        return y

    def places(self, z: Floats) -> list[tuple[Floats, Floats]]:
        """Boxes of the samples' starts that switch unlike each other and the rest."""
        modes, label = np.unique(self.next_modes, axis=0, return_inverse=True)
        if self.guard or len(modes) < 2:
            return []
        leaves = grow_leaves(z, np.eye(len(modes))[label.ravel()], (len(modes) + 1) * np.log(len(z)))
        return [(lo, hi) for lo, hi, *_ in leaves][1:]


def find_switching(z: Floats, y: Floats, axes: Ints, domain: Grid) -> Switching:
    guard = find_guard(z, y, axes)
    if guard and guard.counts.max(1).sum() < (1 - STRAY_SHARE) * guard.counts.sum():
        names = " and ".join(domain.names[index] for index in axes)
        raise Unsupported(
            f"the next {names} depends on where the state lands, and not by limits on single variables; "
            'only route = "lattice" can follow that'
        )
    return Switching(axes, y[:, axes], guard)
