"""Steps whose images are alike on the axes that remain can share the rest of their moves.

An axis's trend mostly depends on few of the variables and inputs. So on each axis, images that differ by a
small share of their own uncertainty are taken as one, which holds them all. So are those that differ by a
share of what the landing states lose there: where those are wide, the value hardly changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.staged.motion import Image
from npe2storm.abstraction.staged.tuning import TUNING
from npe2storm.arrays import Floats, Ints

LOSSES = 4  # that count as uncertainty; with twice as many, what is saved no longer buys the width back
FEWEST_STEPS = 1000  # below which sharing saves less than it costs


@dataclass(frozen=True, eq=False)
class Alike:
    """The distinct `images` on one axis, and which of them each step has."""

    images: Image
    own: Ints

    @classmethod
    def of(cls, image: Image, error: Floats | float = 0.0, is_own: bool = False) -> "Alike":
        """`error` is the shift that the noise's own widths amount to. Unless they become half as many, or if
        each `is_own`, the images stay as they are."""
        if len(image) >= FEWEST_STEPS and not is_own:
            size = np.frexp(TUNING.alike * (image.hi - image.lo + error) + 1e-100)[1] - 1
            keys = (np.rint(np.ldexp(each, -size)) for each in (image.lo, image.hi, image.spread))
            first, own = numbered([size, *keys])
            if 2 * len(first) <= len(own):
                return cls(_holding(image, own), own)
        return cls(image, np.arange(len(image)))


def tolerated(states: ModelStates, axis: int, image: Image) -> Floats | float:
    """As an `error`, for the landing states."""
    if not states.losses:
        return 0.0
    return LOSSES * np.interp(image.nominal, states.grid.axes[axis].centres, states.losses[axis])


def remaining(axes: Sequence[Alike]) -> list[Ints | None]:
    """After the move on each but the last, a number for what each step has left; None if few share one."""
    found = list[Ints]()
    for each in takewhile(lambda each: 2 * len(each.images) <= len(each.own), axes[:0:-1]):
        found.insert(0, numbered([each.own, *found[:1]])[1])
    return [*[None] * (len(axes) - 1 - len(found)), *found]


def numbered(columns: Sequence[np.ndarray] | np.ndarray) -> tuple[Ints, Ints]:
    """An index of each distinct row, and each row's number among them."""
    order = np.lexsort(columns)
    is_new = np.r_[True, np.any([np.diff(each[order]) != 0 for each in columns], axis=0)]
    number = np.empty(len(order), int)
    number[order] = np.cumsum(is_new) - 1
    return order[is_new], number


def _holding(image: Image, own: Ints) -> Image:
    counts = np.bincount(own)
    spread, nominal, usual = (
        np.bincount(own, each) / counts for each in (image.spread, image.nominal, image.usual)
    )
    # A spread that is too wide or too narrow moves no point of it further than this.
    off: Floats = np.abs(image.spread - spread[own])
    lo, hi = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(lo, own, image.lo - off)
    np.maximum.at(hi, own, image.hi + off)
    return Image(lo, hi, spread, nominal.clip(lo, hi), usual)
