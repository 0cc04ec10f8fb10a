"""How often held-out next states fell within the intervals that a fit to the other samples predicts.

Of a log the end is held out, and of independent samples a random part.

The next state's rank among K draws is uniform if the law is right, so it lies in the central share p of the
ranks with probability p. A tie is spread evenly over the ranks that it could have.
"""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, thinned
from npe2storm.data.transitions import Transitions
from npe2storm.laws.rules import rules_of
from npe2storm.space.grid import Grid

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
HELD_OUT = 0.25
MOST_FITTED, MOST_TESTED = 3000, 2000  # a second fit must cost little beside the first
FEWEST_TESTED = 30
DRAWS = 199
BLOCKS = 10  # consecutive ones, whose spread gives an error that allows for calm and rough spells
TIE = 1e-6  # of a variable's range


@dataclass(frozen=True, eq=False)
class Calibration:
    names: tuple[str, ...]  # the variables that follow no known rule
    held: Floats  # (variables, levels) the share of next values within the central interval of that level
    error: Floats  # its standard error
    fitted: int  # transitions
    tested: int
    unpredicted: int  # held out, but starting where the others have too few data


def calibrate(domain: Grid, data: Transitions) -> Calibration | None:
    """None if too few of the held-out transitions can be predicted."""
    from npe2storm.laws.learned.system_law import coordinates_of, fit_system
    from npe2storm.laws.next_states import next_states

    free = [index for index in range(len(domain.axes)) if index not in rules_of(data)]
    split = int(len(data) * (1 - HELD_OUT))
    order = np.random.default_rng(0).permutation(len(data)) if data.stretch is None else np.arange(len(data))
    earlier = np.zeros(len(data), bool)
    earlier[order[:split][thinned(split, MOST_FITTED)]] = True
    later = order[split:][thinned(len(data) - split, MOST_TESTED)]
    if not free or len(later) < FEWEST_TESTED:
        return None
    law = fit_system(domain, data.only(earlier))
    drawn = next_states(law, coordinates_of(data, later), data.action[later], DRAWS, np.random.default_rng(0))
    known = ~np.isnan(drawn[:, 0, 0])
    if known.sum() < FEWEST_TESTED:
        return None

    within, levels = [], np.array(LEVELS)
    for index in free:
        axis, draws, seen = domain.axes[index], drawn[known, :, index], data.y[later[known], index, None]
        if axis.wraps:
            turn = 2j * np.pi / axis.length
            usual = np.exp(turn * draws).mean(1, keepdims=True).conj()
            draws, seen = (np.angle(np.exp(turn * each) * usual) / turn.imag for each in (draws, seen))
        first = np.sum(draws < seen - TIE * axis.length, 1, keepdims=True) / (DRAWS + 1)
        last = (np.sum(draws <= seen + TIE * axis.length, 1, keepdims=True) + 1) / (DRAWS + 1)
        overlap = np.minimum(last, (1 + levels) / 2) - np.maximum(first, (1 - levels) / 2)
        within.append(overlap.clip(0) / (last - first))
    by_block = [block.mean(1) for block in np.array_split(np.array(within), BLOCKS, axis=1)]
    variance = np.maximum(np.var(by_block, axis=0, ddof=1) / BLOCKS, levels * (1 - levels) / known.sum())
    names = tuple(domain.names[index] for index in free)
    return Calibration(
        names,
        np.mean(within, 1),
        np.sqrt(variance),
        int(earlier.sum()),
        int(known.sum()),
        int(np.sum(~known)),
    )
