"""Regions given by inequalities. The text is parsed into a postfix program, never passed to eval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from npe2storm.arrays import Bools, Floats
from npe2storm.errors import InputError, suggest
from npe2storm.space import interval_arithmetic as intervals
from npe2storm.space.axis import Axis
from npe2storm.space.grid import Grid
from npe2storm.space.interval_arithmetic import Interval, increasing
from npe2storm.space.regions import slot_boxes

MAX_LENGTH = 2000  # characters
HALVINGS_PER_AXIS, MOST_PIECES = 4, 200_000  # the effort spent on boxes that plain intervals leave open

# Name -> the number of arguments, and the function.
Operations = dict[str, tuple[int, Callable[..., Interval]]]
FUNCTIONS: Operations = {
    "abs": (1, intervals.absolute),
    "sqrt": (1, increasing(np.sqrt)),
    "exp": (1, increasing(np.exp)),
    "log": (1, increasing(np.log)),
    "tanh": (1, increasing(np.tanh)),
    "sin": (1, intervals.sine),
    "cos": (1, intervals.cosine),
    "min": (2, increasing(np.minimum)),
    "max": (2, increasing(np.maximum)),
}
OPERATIONS: Operations = FUNCTIONS | {
    "add": (2, intervals.add),
    "subtract": (2, intervals.subtract),
    "multiply": (2, intervals.multiply),
    "divide": (2, intervals.divide),
    "power": (2, intervals.power),
    "minus": (1, intervals.minus),
    "<=": (2, intervals.at_most),
    ">=": (2, lambda a, b: intervals.at_most(b, a)),
    "<": (2, lambda a, b: intervals.negation(intervals.at_most(b, a))),
    ">": (2, lambda a, b: intervals.negation(intervals.at_most(a, b))),
    "==": (2, intervals.equal),
    "=": (2, intervals.equal),
    "!=": (2, lambda a, b: intervals.negation(intervals.equal(a, b))),
    "negation": (1, intervals.negation),
    "both": (2, increasing(np.logical_and)),
    "either": (2, increasing(np.logical_or)),
}
Program = list[float | int | str]  # a constant, the index of a variable, or an operation


@dataclass(frozen=True, eq=False)
class Inequality:
    program: Program
    lines: list[tuple[int, float]]  # (axis, value) of each comparison of a variable with a number

    @classmethod
    def parse(cls, text: str, axes: Sequence[Axis]) -> "Inequality":
        if len(text) > MAX_LENGTH:
            raise InputError(f"the inequality is longer than the limit of {MAX_LENGTH} characters")
        try:
            tree = _parser().parse(text)
        except UnexpectedInput as error:
            at_end = getattr(getattr(error, "token", None), "type", "") == "$END"
            place = "its end" if at_end else f"column {error.column}"
            raise InputError(
                f'cannot read {text!r} at {place}; write an inequality such as "x**2 + 2 * y <= 1"'
            ) from None
        lines: list[tuple[int, float]] = []
        compiled: dict[int, Program] = {}
        for node in tree.iter_subtrees():  # children first, without recursion
            parts = [compiled[id(child)] if isinstance(child, Tree) else child for child in node.children]
            compiled[id(node)] = _compile(str(node.data), parts, axes, lines)
        return cls(compiled[id(tree)], lines)

    def contains(self, points: Floats) -> Bools:
        return self._truth(points, points)[0]

    def cuts(self, axis: int) -> list[float]:
        return [value for index, value in self.lines if index == axis]

    def classify(self, grid: Grid) -> tuple[Bools, Bools]:
        lo, hi = slot_boxes(grid)
        surely, possibly = np.ones(len(lo), bool), np.zeros(len(lo), bool)
        owner = np.arange(len(lo))
        for axis in [*range(len(grid.axes))] * HALVINGS_PER_AXIS + [-1]:
            sure, possible = self._truth(lo, hi)
            surely[owner[~possible]] = False
            possibly[owner[sure]] = True
            still_open = possible & ~sure & (surely | ~possibly)[owner]
            lo, hi, owner = lo[still_open], hi[still_open], owner[still_open]
            if axis < 0 or len(owner) > MOST_PIECES:
                break
            lo, hi = _halves(lo, hi, axis, grid.hi[axis] - grid.lo[axis])
            owner = np.tile(owner, 2)
        surely[owner], possibly[owner] = False, True
        return surely, possibly

    def _truth(self, lo: Floats, hi: Floats) -> tuple[Bools, Bools]:
        stack: list[Interval] = []
        with np.errstate(all="ignore"):
            for item in self.program:
                if isinstance(item, str):
                    count, operation = OPERATIONS[item]
                    stack[-count:] = [operation(*stack[-count:])]
                else:
                    stack.append(
                        (lo[:, item], hi[:, item]) if isinstance(item, int) else (np.float64(item),) * 2
                    )
        return np.broadcast_to(stack[0][0], len(lo)), np.broadcast_to(stack[0][1], len(lo))


def _halves(lo: Floats, hi: Floats, axis: int, reach: float) -> tuple[Floats, Floats]:
    """Each box cut in two along the axis; an unbounded one at `reach` from its finite end."""
    a, b = lo[:, axis], hi[:, axis]
    middle = np.where(np.isinf(a), b - reach, np.where(np.isinf(b), a + reach, a / 2 + b / 2))
    upper_lo, lower_hi = lo.copy(), hi.copy()
    upper_lo[:, axis] = lower_hi[:, axis] = middle
    return np.vstack([lo, upper_lo]), np.vstack([lower_hi, hi])


def _compile(rule: str, parts: list[Any], axes: Sequence[Axis], lines: list[tuple[int, float]]) -> Program:
    names = [axis.name for axis in axes]
    match rule, parts:
        case "named", [left, relation, value]:
            if len(left) > 1 or not isinstance(index := left[0], int) or relation not in ("==", "=", "!="):
                raise InputError(f'{_at(value)} is a name; compare a variable with it, as in mode == "on"')
            return _compile("comparison", [[index], relation, [axes[index].number(value[1:-1])]], axes, lines)
        case "number", [digits]:
            return [float(digits)]
        case "minus", [[float(value)]]:
            return [-value]
        case "name", [name]:
            if name in names:
                return [names.index(name)]
            if name == "pi":
                return [np.pi]
            raise InputError(f"{_at(name)} is not a state variable; {suggest(name, names)}")
        case "call", [name, *arguments]:
            if name not in FUNCTIONS:
                raise InputError(f"{_at(name)} is not a function; {suggest(name, FUNCTIONS)}")
            if len(arguments) != FUNCTIONS[name][0]:
                raise InputError(f"{_at(name)} takes {FUNCTIONS[name][0]} argument(s)")
            return [*sum(arguments, []), str(name)]
        case "comparison", _:
            program: Program = []
            for left, relation, right in zip(parts[::2], parts[1::2], parts[2::2]):
                match left + right:
                    case [int(axis), float(value)] | [float(value), int(axis)]:
                        lines.append((axis, value))
                program += [*left, *right, str(relation), *(["both"] if program else [])]
            return program
    return [*sum(parts, []), rule]


def _at(token: Token) -> str:
    return f"{str(token)!r} at column {token.column}"


@cache
def _parser() -> Lark:
    return Lark((files("npe2storm") / "grammars/inequality.lark").read_text(encoding="utf-8"), parser="lalr")
