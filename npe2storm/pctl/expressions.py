"""PRISM's expressions over a model's variables. Constants are folded as they are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from npe2storm.errors import InputError

MAX_DEPTH = 150
MAX_OPERATORS = 100_000  # with formulas written out


@dataclass(frozen=True)
class Variable:
    name: str
    is_boolean: bool = False


@dataclass(frozen=True)
class Call:
    operator: str
    arguments: tuple["Expression", ...]

    @cached_property
    def depth(self) -> int:
        return 1 + max(getattr(argument, "depth", 0) for argument in self.arguments)

    @cached_property
    def size(self) -> int:
        return sum(getattr(argument, "size", 1) for argument in self.arguments)


Expression = bool | float | Variable | Call

# With more than two arguments, these apply from left to right.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "pow": np.power,
    "mod": np.mod,
    "log": lambda x, base: np.log(x) / np.log(base),
}
_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round": lambda x: np.floor(x + 0.5),
}
_ORDERINGS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_EQUALITIES: dict[str, Callable[..., Any]] = {"=": np.equal, "!=": np.not_equal}
_CONNECTIVES: dict[str, Callable[..., Any]] = {"&": np.logical_and, "|": np.logical_or, "!": np.logical_not}
_OPERATIONS = _ARITHMETIC | _ROUNDINGS | _ORDERINGS | _EQUALITIES | _CONNECTIVES | {"?": np.where}


def is_boolean(expression: Expression) -> bool:
    match expression:
        case Variable(_, boolean):
            return boolean
        case Call("?", (_, then, _)):
            return is_boolean(then)
        case Call(operator):
            return operator not in _ARITHMETIC and operator not in _ROUNDINGS
    return isinstance(expression, bool)


def call(operator: str, *arguments: Expression) -> Expression:
    _check(operator, arguments)
    if all(isinstance(argument, bool | float) for argument in arguments):
        return np.asarray(value_of(Call(operator, arguments), {})).item()
    first = arguments[0]
    if operator in "+-*" and isinstance(first, Call) and first.operator == operator:  # a long sum is not deep
        arguments = (*first.arguments, *arguments[1:])
    result = Call(operator, arguments)
    if result.depth > MAX_DEPTH or result.size > MAX_OPERATORS:
        raise InputError(
            f"an expression is limited to {MAX_DEPTH} levels and {MAX_OPERATORS:,} terms; simplify it"
        )
    return result


def _check(operator: str, arguments: tuple[Expression, ...]) -> None:
    if operator not in _OPERATIONS:
        raise InputError(f"there is no function {operator}")
    count = 1 if operator in _ROUNDINGS else 2 if operator in ("pow", "mod", "log") else len(arguments)
    if len(arguments) != count:
        raise InputError(f"{operator} takes {('one argument', 'two arguments')[count - 1]}")
    kinds = [is_boolean(argument) for argument in arguments]
    if operator == "?":
        fits = kinds[0] and kinds[1] == kinds[2]
    else:
        fits = set(kinds) == {kinds[0] if operator in _EQUALITIES else operator in _CONNECTIVES}
    if not fits:
        raise InputError(f"{operator} has a number where it needs a condition, or a condition for a number")


def value_of(expression: Expression, variables: Mapping[str, np.ndarray]) -> Any:
    """Per state, or one for all."""
    match expression:
        case Variable(name, boolean):
            return variables[name] if boolean else variables[name].astype(float)
        case Call(operator, arguments):
            values, operation = (value_of(part, variables) for part in arguments), _OPERATIONS[operator]
            with np.errstate(all="ignore"):  # as in PRISM, and a guard may cover the fault
                return (
                    operation(*values) if operator in ("?", "!", *_ROUNDINGS) else reduce(operation, values)
                )
    return expression


def show_expression(expression: Expression) -> str:
    match expression:
        case Variable(name):
            return name
        case Call(operator, arguments) if operator.isalpha():
            return f"{operator}({', '.join(map(show_expression, arguments))})"
        case Call("?", arguments):
            return "{} ? {} : {}".format(*map(_operand, arguments))
        case Call(operator, arguments):
            return "!" * (operator == "!") + operator.join(map(_operand, arguments))
    return repr(expression).lower().removesuffix(".0")


def _operand(expression: Expression) -> str:
    is_infix = isinstance(expression, Call) and not expression.operator.isalpha()
    return f"({show_expression(expression)})" if is_infix else show_expression(expression)
