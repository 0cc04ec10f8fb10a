"""Next states drawn from a system's law, each from the fit of its action and mode."""

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.estimation.adaptive.system_law import Law


def next_states(law: Law, z: Floats, action: Ints, copies: int, rng: np.random.Generator) -> Floats:
    """(points, copies, d), before any wrapping; NaN where the data say nothing. `z` is the state, then any
    inputs and disturbances, and `action` indexes the law's own actions."""
    axes, names = law.domain.axes, law.data.actions.names
    drawn = np.full((len(z), copies, len(axes)), np.nan)
    for part in law.parts:
        own = np.ones(len(z), bool) if part.action is None else action == names.index(part.action)
        for index in np.flatnonzero(~np.isnan(part.mode)).tolist():
            own &= axes[index].snapped(z[:, index]) == part.mode[index]
        if own.any():
            own[own] = part.law.knows(z[own])
        if own.any():
            drawn[own] = part.law.draw(z[own], copies, rng)[0]
    for index, axis in enumerate(axes):
        column = axis.fold(drawn[..., index]) if axis.clips else drawn[..., index]
        within = (axis.borders[0] <= column) & (column <= axis.borders[-1])
        drawn[..., index] = np.where(within, axis.snapped(column), column)
    return drawn
