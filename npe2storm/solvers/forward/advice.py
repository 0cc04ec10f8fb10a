"""Where further samples would narrow the bounds most."""

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.solvers.forward.point_bounds import PointBounds
from npe2storm.solvers.forward.pools import Pools
from npe2storm.solvers.forward.rollout import Steps

MOST_NAMED = 3  # variables
CLOUD = 0.1, 0.9  # the quantiles that describe where runs are
SCARCE = 0.5  # a variable may be named if less than this share of the samples lies within those
ALREADY_THERE = (
    "The samples already lie where the runs go; four times as many would about halve the sampling error."
)


def where_to_sample(law: Pools, bounds: PointBounds, gap: dict[str, float]) -> str:
    if gap["no_data"] > gap["sampling"] and bounds.lost and len(bounds.lost[0]):
        place = _place(law, bounds.lost, always=True)
        return f"Runs reach states without data, with {place}; samples there would narrow the answer most."
    if not (bounds.visited and len(bounds.visited[0])) or gap["sampling"] <= 0:
        return ""
    if place := _place(law, bounds.visited, always=False):
        return f"Samples where the runs go, with {place}, would narrow the answer most."
    return ALREADY_THERE


def _place(law: Pools, steps: Steps, always: bool) -> str:
    """By the variables in which the samples are scarcest there, and the action if one prevails."""
    (x, action), data = steps, law.data
    lo, hi = np.quantile(x, CLOUD, axis=0)
    # A thin cloud holds few samples wherever it lies, so it counts as a tenth of their range wide.
    spare = (np.ptp(data.x, axis=0) / 10 - (hi - lo)).clip(0) / 2
    shares: Floats = ((lo - spare <= data.x) & (data.x <= hi + spare)).mean(0)
    named = np.argsort(shares, kind="stable")[
        : np.clip(np.sum(shares < min(SCARCE, 2 * shares.min() + 0.05)), always, MOST_NAMED)
    ]
    parts = []
    for index in sorted(named):
        ends = f"{lo[index]:.3g}", f"{hi[index]:.3g}"
        span = f"near {ends[0]}" if ends[0] == ends[1] else f"from {ends[0]} to {ends[1]}"
        parts.append(f"{law.domain.names[index]} {span}")
    counts = np.bincount(action)
    if parts and len(data.actions) > 1 and counts.max() > len(action) / 2:
        parts.append(f"the action {data.actions.names[counts.argmax()]}")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
