"""Hat weights on the whole numbers k, for a point that is spread evenly over s on either side of m:

    w_k = (G(k - m + s) - G(k - m - s)) / 2s        G' = max(0, 1 - |x|)

That falls with the distance from k to m, so its bounds over an image lie at the nearest m and the farthest.
"""

import numpy as np

from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.motion import Image
from npe2storm.arrays import Floats
from npe2storm.imdp import spans

NARROWEST = 1e-6  # a smaller spread is lost in rounding


def hat_rows(image: Image) -> Rows:
    spread, usual = (each * (each > NARROWEST) for each in (image.spread, image.usual))
    first = np.floor(image.lo - spread).astype(int)
    counts = np.ceil(image.hi + spread).astype(int) - first + 1
    row, aim = np.repeat(np.arange(len(image)), counts), spans(first, np.arange(len(image)), counts)
    early, late, spread = image.lo[row] - aim, image.hi[row] - aim, spread[row]
    lower, upper = (
        _weight(np.maximum(-early, late), spread),
        _weight(np.maximum(early, -late).clip(0), spread),
    )
    chance = _weight(np.abs(image.nominal[row] - aim), usual[row]) + 1e-300
    chance /= np.bincount(row, chance)[row]
    return Rows(counts, aim, np.minimum(lower, chance), np.maximum(upper, chance), chance)


def _weight(distance: Floats, spread: Floats) -> Floats:
    plain = (1 - distance).clip(0)
    if not spread.any():
        return plain
    # Spreading rounds off each of the hat's three corners.
    peak, near, far = (
        (spread - each).clip(0) ** 2 for each in (distance, np.abs(distance - 1), distance + 1)
    )
    return (plain + (near + far - 2 * peak) / (4 * spread).clip(NARROWEST)).clip(0)
