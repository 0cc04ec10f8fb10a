"""The known rules by which lagged copies, fading means and clocks move."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.recall import DIALS, Recall
from npe2storm.data.transitions import Transitions


@dataclass(frozen=True, eq=False)
class Rule:
    """A variable's next value is weights . z + offset, and `share` of the next value of the variable that it
    `follows`. z is the state, then any inputs and disturbances."""

    weights: Floats
    offset: float = 0.0
    follows: int | None = None
    share: float = 0.0


def rules_of(data: Transitions) -> dict[int, Rule]:
    """By variable. A copy or a mean has none if what it takes in is not at hand."""
    unit = np.eye(sum(part.shape[1] for part in data.conditions))
    plain = {(r.column, r.lag): axis for axis, r in enumerate(data.recalls) if not (r.memory or r.clock)}
    rules = {}
    for axis, recall in enumerate(data.recalls):
        share = 1 / (recall.memory or 1)
        if recall.clock:
            ticks = (data.y[:, axis] - data.x[:, axis]) % DIALS[recall.clock].length
            rules[axis] = Rule(unit[axis], float(np.median(ticks)))
        elif (source := _taken_in(recall, plain, data)) is not None:
            rules[axis] = Rule((1 - share) * unit[axis] + share * unit[source])
        elif recall.memory and (follows := plain.get((recall.column, recall.lag))) is not None:
            rules[axis] = Rule((1 - share) * unit[axis], follows=follows, share=share)
    return rules


def _taken_in(recall: Recall, plain: dict[tuple[str, int], int], data: Transitions) -> int | None:
    """The coordinate of z that will be its newest reading a step later."""
    if recall.lag == 1 and recall.input is not None and data.u is not None:
        return data.x.shape[1] + recall.input
    return plain.get((recall.column, recall.lag - 1))
