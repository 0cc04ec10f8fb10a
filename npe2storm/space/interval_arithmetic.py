"""Interval arithmetic on arrays. An interval is a pair (low, high); NaN means undefined somewhere in it.

A truth value is an interval too: (surely, possibly).
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

Interval = tuple[Any, Any]


def add(a: Interval, b: Interval) -> Interval:
    return a[0] + b[0], a[1] + b[1]


def minus(a: Interval) -> Interval:
    return -a[1], -a[0]


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, minus(b))


def multiply(a: Interval, b: Interval) -> Interval:
    for factor, other in ((a, b), (b, a)):
        if (
            np.ndim(factor[0]) == 0 == np.ndim(factor[1])
            and 0 < abs(factor[0]) < np.inf
            and factor[0] == factor[1]
        ):
            return factor[0] * other[int(factor[0] < 0)], factor[0] * other[int(factor[0] > 0)]
    # An infinite end is never attained, so zero times it is zero.
    return _hull(
        *(np.where(((p == 0) & np.isinf(q)) | ((q == 0) & np.isinf(p)), 0, p * q) for p in a for q in b)
    )


def divide(a: Interval, b: Interval) -> Interval:
    return multiply(a, _unless((b[0] <= 0) & (b[1] >= 0), (1 / b[1], 1 / b[0])))


def absolute(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


def power(a: Interval, b: Interval) -> Interval:
    if np.ndim(b[0]) == 0 and b[0] == b[1] and b[0] % 1 == 0:
        base = absolute(a) if b[0] % 2 == 0 else a
        raised = base[0] ** abs(b[0]), base[1] ** abs(b[0])
        return raised if b[0] >= 0 else divide((1.0, 1.0), raised)
    return _unless(a[0] < 0, _hull(*(p**q for p in a for q in b)))


def cosine(a: Interval) -> Interval:
    return _wave(np.cos, a, 0)


def _wave(function: np.ufunc, a: Interval, crest: float) -> Interval:
    def reaches(phase: float) -> Any:
        return np.floor((a[1] - phase) / (2 * np.pi)) >= np.ceil((a[0] - phase) / (2 * np.pi))

    low, high = _hull(function(a[0]), function(a[1]))
    return np.where(reaches(crest + np.pi), -1, low), np.where(reaches(crest), 1, high)


def sine(a: Interval) -> Interval:
    return _wave(np.sin, a, np.pi / 2)


def tangent(a: Interval) -> Interval:
    """It rises between its poles, which are where the cosine changes its sign."""
    has_pole = (a[1] - a[0] >= np.pi) | (np.cos(a[0]) * np.cos(a[1]) <= 0)
    return _unless(has_pole, increasing(np.tan)(a))


def increasing(function: Callable[..., Any]) -> Callable[..., Interval]:
    """The interval version of a function that increases with each argument."""

    def on_intervals(*arguments: Interval) -> Interval:
        return _hull(*(function(*ends) for ends in zip(*arguments)))

    return on_intervals


def at_most(a: Interval, b: Interval) -> Interval:
    return a[1] <= b[0], ~(a[0] > b[1])


def equal(a: Interval, b: Interval) -> Interval:
    below, above = at_most(a, b), at_most(b, a)
    return below[0] & above[0], below[1] & above[1]


def where(condition: Interval, a: Interval, b: Interval) -> Interval:
    """Any number but 0 is true."""
    never, maybe_not = equal(condition, (0.0, 0.0))
    return _hull(*(np.where(is_false, q, p) for is_false in (never, maybe_not) for p, q in zip(a, b)))


def negation(a: Interval) -> Interval:
    return ~a[1], ~a[0]


def _hull(*values: Any) -> Interval:
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _unless(undefined: Any, a: Interval) -> Interval:
    return np.where(undefined, np.nan, a[0]), np.where(undefined, np.nan, a[1])
