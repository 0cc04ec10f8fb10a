"""Under `every`, a step passes over rows of the log. What happens there counts for the property too."""

import numpy as np

from npe2storm.arrays import Bools, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.space.states import StateSpace


def hidden_rows(space: StateSpace, data: Transitions, samples: Ints | slice) -> Bools:
    """Per sample and row passed over: whether the step's two ends fail to show that row's labels. They do
    show those of the start, and those of the end if the step keeps them from that row on."""
    assert data.between is not None
    signature = space.kinds
    between = data.between[samples]
    read = np.isfinite(between).all(2)
    passed = np.full(read.shape, -1)
    passed[read] = signature[space.state_of(between[read])]
    start, end = (signature[space.state_of(points[samples])][:, None] for points in (data.x, data.y))
    arrived = np.logical_and.accumulate((~read | (passed == end))[:, ::-1], axis=1)[:, ::-1]
    return read & ~arrived & (passed != start)
