"""The numbers that decide what the staged model's own coarseness may cost. Lengths are in grains."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats


@dataclass(frozen=True)
class Tuning:
    # Noise spreads a run evenly over a landing state, but for a tilt that sharpening allows for. At this
    # width nothing of that is left, and the run may be at either side.
    whole_width: float = 3.0
    # Bounded noise keeps runs within bounds of their own, towards which their density falls faster than any
    # sharpening follows. So the tilt counts in full, and a run may be at either side from this width on.
    abrupt_width: float = 1.0
    # The share of the sharpening that may be wrong: it takes the axes one at a time.
    doubt: float = 0.15
    # With a choice, the best action may change within a landing state, which gains about as much as a
    # quarter of the sharpening.
    doubt_with_choice: float = 0.3
    # A disturbance finds a peak that lies between two aims. That is higher by h^2/8 of the curvature, and
    # sharpening gives h^2/12, so half of it again is needed.
    doubt_if_disturbed: float = 0.5
    # A correction by the share f of an entry may be wrong by this times f^2. That matters at a sharp edge.
    second_order: float = 1.0
    # A point's hat weights add from none to 3/2 of the variance that is taken out for them. So its trend is
    # taken to be off by this share of the most that interpolating errs by.
    point_error: float = 0.6
    # An image is probed at this spacing; between probes a chance is nearly straight.
    probe_spacing: float = 0.5
    # A value function may have a hump as narrow as the noise, whose error the band around the distribution
    # function would miss at the median. So no entry's relative width is below this times sqrt(u).
    least_width: float = 0.6
    # Images are taken as one if they differ by at most this share of their own uncertainty.
    alike: float = 0.07
    # Landing states are made finer until they are foreseen to add this share to the bounds' width; less,
    # while the model is small.
    enough: float = 0.05


TUNING = Tuning()


def roughness(grains: Floats, abruptness: float = 0.0) -> Floats:
    """In a landing state so wide, how far a run's mean place may lie from its middle towards a side."""
    return np.maximum((grains / TUNING.whole_width) ** 3, abruptness * grains / TUNING.abrupt_width).clip(
        max=1
    )
