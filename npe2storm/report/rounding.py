"""Bounds with the digits that are shown: the same in the terminal and on the page."""

import numpy as np
from numpy.typing import ArrayLike

from npe2storm.arrays import Floats

NOISE = 5e-15  # so that 0.1 + 0.2 is not rounded up to 0.301


def interval(lower: ArrayLike, upper: ArrayLike, is_chance: bool = True) -> str:
    return "[" + ", ".join(map(_text, outwards(lower, upper, is_chance))) + "]"


def rounded(value: ArrayLike, is_chance: bool = True) -> str:
    return _text(nearest(value, is_chance))


def outwards(lower: ArrayLike, upper: ArrayLike, is_chance: bool = True) -> tuple[Floats, Floats]:
    """A chance keeps enough digits to show its distance from 0 and from 1, and any other value four."""
    low, high = np.asarray(lower, float), np.asarray(upper, float)
    places = (
        _chance_places(np.minimum(high, 1 - low))
        if is_chance
        else _places(np.fmax(*np.abs(np.nan_to_num([low, high], posinf=0, neginf=0))))
    )
    noise = NOISE if is_chance else NOISE * 10.0 ** (3 - places)
    return (
        _unscaled(np.floor((low + noise) * 10.0**places), places),
        _unscaled(np.ceil((high - noise) * 10.0**places), places),
    )


def nearest(value: ArrayLike, is_chance: bool = True) -> Floats:
    """For an estimate, which claims nothing."""
    exact = np.asarray(value, float)
    places = _chance_places(np.minimum(exact, 1 - exact)).clip(max=9) if is_chance else _places(np.abs(exact))
    return _unscaled(np.rint(exact * 10.0**places), places)


def _text(value: Floats) -> str:
    return np.format_float_positional(float(value), trim="-")


def _chance_places(distance: Floats) -> Floats:
    return (_places(distance) - 1).clip(3, 12)


def _places(size: Floats) -> Floats:
    return 3 - np.floor(np.log10(np.where((size > 0) & (size < np.inf), size.clip(1e-18), 1)))


def _unscaled(digits: Floats, places: Floats) -> Floats:
    """The float nearest to the decimal, which prints as that decimal. Only positive powers are exact."""
    power = 10.0 ** np.abs(places)
    return np.where(places > 0, digits / power, digits * power) + 0.0
