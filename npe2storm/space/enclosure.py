"""All values that an expression takes on a box X, with outward rounding. For the middle c of X they lie in

    f(c) + sum over k of  f_k'(X) (X_k - c_k)                       (the mean value form)

and in what plain interval arithmetic gives. The first is off by the square of the box's size where a variable
occurs twice; the second also holds across a jump. NaN means undefined somewhere in the box.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from npe2storm.space import interval_arithmetic as intervals
from npe2storm.space.expression import CONNECTIVES, OPERATIONS, RELATIONS, Expression
from npe2storm.space.interval_arithmetic import Interval, divide, multiply

ROUNDING = 2.0**-50  # four units in the last place; NumPy's functions promise as much
EXACT = {*CONNECTIVES, *RELATIONS, "count", "minus", "abs", "min", "max", "clip", "where"}
ONE, NONE = (1.0, 1.0), (0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Sloped:
    """With its derivatives by some variables, which are NaN where it may jump."""

    value: Interval
    slopes: dict[int, Interval] = field(default_factory=dict)


def sloped(expression: Expression, variables: Sequence[Sloped]) -> Sloped:
    stack: list[Sloped] = []
    with np.errstate(all="ignore"):
        for item in expression.program:
            if isinstance(item, str):
                count = OPERATIONS[item][0]
                stack[-count:] = [_applied(item, stack[-count:])]
            else:
                stack.append(variables[item] if isinstance(item, int) else Sloped((np.float64(item),) * 2))  # type: ignore[arg-type]
    return stack[0]


def enclosure(
    function: Callable[[list[Sloped]], Sloped], box: Sequence[Interval], varying: Collection[int]
) -> tuple[Interval, Any]:
    """With its value in the middle. The ends of the `box` are broadcast against each other."""
    middles = [(lo + hi) / 2 if index in varying else None for index, (lo, hi) in enumerate(box)]
    whole = function(
        [Sloped(side, {} if at is None else {k: ONE}) for k, (side, at) in enumerate(zip(box, middles))]
    )
    middle = form = function(
        [Sloped(side if at is None else (at, at)) for side, at in zip(box, middles)]
    ).value
    with np.errstate(all="ignore"):
        for index, slope in whole.slopes.items():
            radius = np.maximum(box[index][1] - middles[index], middles[index] - box[index][0])
            # The slopes are not rounded one by one; no expression is long enough to lose so much.
            change = np.maximum(-slope[0], slope[1]) * radius * (1 + 1e-9)
            form = _rounded((form[0] - change, form[1] + change), ())
        is_defined = ~np.isnan(whole.value[0] + whole.value[1])
        ends = np.fmax(whole.value[0], form[0]), np.fmin(whole.value[1], form[1])
    return (np.where(is_defined, ends[0], np.nan), np.where(is_defined, ends[1], np.nan)), sum(middle) / 2


def _applied(name: str, arguments: Sequence[Sloped]) -> Sloped:
    values = [each.value for each in arguments]
    value = OPERATIONS[name][1](*values)
    value = value if name in EXACT else _rounded(value, values)
    slopes: dict[int, Interval] = {}
    for index, argument in enumerate(arguments):
        if argument.slopes:
            factor = _derivative(name, index, values, value)
            for variable, slope in argument.slopes.items():
                term = slope if factor is ONE else factor if slope is ONE else _chained(factor, slope)
                slopes[variable] = intervals.add(slopes[variable], term) if variable in slopes else term
    return Sloped(value, slopes)


def _rounded(value: Interval, operands: Sequence[Interval]) -> Interval:
    """Arithmetic on whole numbers is exact, and comparisons of counts rest on that."""
    found = []
    for end, side in zip(value, (-ROUNDING, ROUNDING)):
        is_exact = bool(operands) and (np.rint(end) == end) & (np.abs(end) < 1 / ROUNDING)
        for lo, hi in operands if np.any(is_exact) else ():
            is_exact = is_exact & ((np.rint(lo) == lo) | (np.rint(hi) == hi))
        found.append(np.where(is_exact | np.isinf(end), end, end + side * np.abs(end)))
    return found[0], found[1]


def _chained(factor: Interval, slope: Interval) -> Interval:
    """A branch that is not taken counts for nothing, even where it is undefined."""
    is_idle = (factor[0] == 0) & (factor[1] == 0)
    lo, hi = multiply(factor, slope)
    return (np.where(is_idle, 0, lo), np.where(is_idle, 0, hi)) if np.any(is_idle) else (lo, hi)


def _derivative(name: str, index: int, arguments: Sequence[Interval], value: Interval) -> Interval:
    """By the argument of that index."""
    own, other = arguments[index], arguments[index - 1]
    match name, index:
        case ("add" | "count", _) | ("subtract", 0):
            return ONE
        case "subtract" | "minus", _:
            return -1.0, -1.0
        case "multiply", _:
            return other
        case "divide", 0:
            return divide(ONE, other)
        case "divide", _:
            return intervals.minus(divide(value, own))
        case "power", 0:
            return multiply(other, intervals.power(own, intervals.subtract(other, ONE)))
        case "power", _:
            return multiply(value, OPERATIONS["log"][1](other))
        case "abs", _:
            return np.where(own[0] >= 0, 1.0, -1.0), np.where(own[1] <= 0, -1.0, 1.0)
        case "sqrt", _:
            return divide((0.5, 0.5), value)
        case "exp", _:
            return value
        case "log", _:
            return divide(ONE, own)
        case "tanh", _:
            return intervals.subtract(ONE, intervals.power(value, (2.0, 2.0)))
        case "sin", _:
            return intervals.cosine(own)
        case "cos", _:
            return intervals.minus(intervals.sine(own))
        case "tan", _:
            return intervals.add(ONE, intervals.power(value, (2.0, 2.0)))
        case "atan", _:
            return divide(ONE, intervals.add(ONE, intervals.power(own, (2.0, 2.0))))
        case "min" | "max" | "clip", _:  # it is one of its arguments
            meets = [(each[0] <= value[1]) & (value[0] <= each[1]) for each in arguments]
            return 1.0 * (meets[index] & (reduce(np.add, meets, 0) == 1)), 1.0 * meets[index]
        case "where", 1 | 2:
            is_false = intervals.equal(arguments[0], NONE)
            surely, possibly = is_false if index == 2 else intervals.negation(is_false)
            return 1.0 * surely, 1.0 * possibly
    surely, possibly = intervals.equal(own, NONE) if name == "where" else value
    return (np.where(surely == possibly, 0.0, np.nan),) * 2
