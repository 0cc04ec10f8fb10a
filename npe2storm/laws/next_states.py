"""Next states drawn from a system's law, each from the fit of its action and mode."""

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.system_law import Law
from npe2storm.laws.scalable.law import ScalableLaw

AnyLaw = Law | ScalableLaw


def next_states(law: AnyLaw, z: Floats, action: Ints, copies: int, rng: np.random.Generator) -> Floats:
    """(points, copies, d), NaN where the data say nothing. `z` is the state, then any
    inputs and disturbances, and `action` indexes the law's own actions."""
    if isinstance(law, Law):
        return _of_parts(law, z, action, copies, rng)
    return _of_pools(law, z, action, copies, rng)


def _of_pools(law: ScalableLaw, z: Floats, action: Ints, copies: int, rng: np.random.Generator) -> Floats:
    x, inputs = np.hsplit(z, [len(law.domain.axes)])
    if law.data.u is not None:
        law, action = law.at_inputs(inputs)
    drawn = law.step(x, action, rng.random((len(z), copies)))[0]
    return np.where(law.knows(x, action)[:, None, None], drawn, np.nan)


def _of_parts(law: Law, z: Floats, action: Ints, copies: int, rng: np.random.Generator) -> Floats:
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
        column = axis.fold(drawn[..., index])
        within = (axis.borders[0] <= column) & (column <= axis.borders[-1])
        drawn[..., index] = np.where(within, axis.snapped(column), column)
    return drawn
