"""Where the gap between the bounds comes from, and what would narrow it most."""

import numpy as np

from npe2storm.abstraction.protocol import Estimate
from npe2storm.arrays import Floats, Ints

NEGLIGIBLE = 1e-3
MENDS = {
    "leaving": "Wider ranges would help most: runs leave them before the property is decided. "
    'If leaving is a failure, say so in the property with !"outside".',
    "no_data": "Samples from the cells and actions that have none would help most: runs reach them.",
    "sampling": "More samples would help most: four times as many would about halve their part of the gap.",
    "grid": "More cells would help most: the answer varies within each of them.",
}
FOR_EVER = (
    "Finite data cannot show that something holds for ever: a failure too rare to have been seen may "
    "happen in the end, so the lower bound is 0. Ask for a number of steps, as in G<=100."
)


def split_gap(width: Floats, causes: Estimate | None, cells: Ints) -> dict[str, float]:
    """The mean width of `cells` in parts that add up to it; what no other cause explains is sampling."""
    if causes is None:
        return {}
    rest, gap = width[cells], {}
    for cause in ("leaving", "no_data", "grid"):
        part = np.clip(getattr(causes, cause)[cells], 0, rest.clip(0))
        gap[cause], rest = float(part.mean()), rest - part
    return {cause: gap.get(cause, max(float(rest.mean()), 0)) for cause in MENDS}


def advise(gap: dict[str, float], guarantee: str, for_ever: bool) -> str:
    """`for_ever`: the property asks that something never fail, and its lower bound is 0."""
    if for_ever and guarantee != "model-based":
        return FOR_EVER
    if sum(gap.values()) < NEGLIGIBLE:
        return ""
    return MENDS[max(gap, key=gap.__getitem__)]
