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
    "budget": "A larger model would help most: raise transitions under [model].",
}
WORTH = (
    "Where nothing is known of a run, each step is taken to bring from {:.6g} to {:.6g} of {}. If it may "
    "bring less or more there, give that reward a wider range."
)
FOR_EVER = (
    "Finite data cannot show that something holds for ever: a failure too rare to have been seen may "
    "happen in the end, so the lower bound is 0. Ask for a number of steps, as in G<=100."
)


def split_gap(
    width: Floats, size: float, causes: Estimate | None, slack: Floats | None, cells: Ints, coarseness: float
) -> dict[str, float]:
    """The mean width of `cells` in parts that add up to it; what no other cause explains is sampling, but
    for the share that is the model's `coarseness`.
    The `causes` are shares of `size`, the whole range of values. `slack` is what a shield gives up."""
    if causes is None:
        return {}
    parts = {} if slack is None else {"slack": slack.ravel()}
    for cause in ("disturbances", "leaving", "no_data", "grid"):
        if (share := getattr(causes, cause)) is not None:
            parts[cause] = size * share
    rest, gap = width[cells], {}
    for cause, whole in parts.items():
        part = np.clip(whole[cells], 0, rest.clip(0))
        gap[cause], rest = float(part.mean()), rest - part
    left = max(float(rest.mean()), 0)
    gap |= {"sampling": (1 - coarseness) * left} | ({"budget": coarseness * left} if coarseness else {})
    return {cause: gap[cause] for cause in MENDS if cause in gap} | gap


def advise(gap: dict[str, float], size: float, guarantee: str, for_ever: bool) -> str:
    """`for_ever`: the property asks that something never fail, and its lower bound is 0."""
    if for_ever and guarantee != "model-based":
        return FOR_EVER
    mendable = {cause: part for cause, part in gap.items() if cause in MENDS}
    if sum(mendable.values()) <= NEGLIGIBLE * size:
        return ""
    return MENDS[max(mendable, key=mendable.__getitem__)]
