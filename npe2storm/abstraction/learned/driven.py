"""Axes without noise that a noisy one drives, as a speed drives a place.

With the trend's slopes S and the noise's variances G, a run that began at a point has, after two steps, the
covariance C = S G S' + G. Given all other axes, it is then spread along axis j by (C^-1)_jj ^ -1/2. So from
the second step on, landing states that are thin against that hold it about evenly.
"""

from collections.abc import Sequence

import numpy as np

from npe2storm.abstraction.staged.motion import Image, Sources
from npe2storm.abstraction.staged.rulers import label_changes
from npe2storm.arrays import Bools, Floats
from npe2storm.space.states import StateSpace

DRIVEN = 10  # times its own grain; with less, an axis's own noise serves about as well


def driven_spread(slopes: Floats, grain: Floats, drives: Bools) -> Floats:
    """Per axis, the least over the (samples, j, k) `slopes`; 0 where that adds little. Only the axes that
    `drives` are sure to be spread by their grain."""
    directions, sizes, _ = np.linalg.svd(slopes * np.outer(1 / grain, grain * drives))
    in_grains = (directions**2 / (1 + sizes[:, None] ** 2)).sum(2).max(0) ** -0.5
    return np.where(in_grains > DRIVEN, in_grains * grain, 0)


def first_image(
    image: Image, driven: Floats, landing: Sources, space: StateSpace, cuts: Sequence[Floats]
) -> Image:
    """After one step a run is at a point, but a landing state stands for its middle. So the point is shared
    between the middles on either side; or, where the value may jump between those, it may go to either."""
    room, spread = np.zeros(image.lo.shape), image.spread.copy()
    for index in np.flatnonzero(driven).tolist():
        axis, (lo, hi) = space.grid.axes[index], landing.spans[index]
        ends = axis.fold(np.array([image.lo[:, index], image.hi[:, index]]))
        half = (hi - lo)[np.searchsorted(lo[1:], ends, "right")].max(0) / 2
        edges = np.sort(np.r_[axis.lines[label_changes(space)[index]], cuts[index], axis.lo, axis.hi])
        may_jump = np.searchsorted(edges, ends[0] - half) != np.searchsorted(edges, ends[1] + half)
        may_jump |= 2 * half > driven[index]
        room[:, index], spread[:, index] = (
            (half - half**2 / driven[index]).clip(0) * may_jump,
            half * ~may_jump,
        )
    return Image(image.lo - room, image.hi + room, spread, image.nominal, np.maximum(image.usual, spread))
