"""Arithmetic and conditions on named variables. The text becomes a postfix program, never passed to eval."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Union

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from npe2storm.errors import InputError, suggest
from npe2storm.runtime.parsers import parser_of
from npe2storm.space import interval_arithmetic as intervals
from npe2storm.space.axis import Axis
from npe2storm.space.interval_arithmetic import Interval, increasing

if TYPE_CHECKING:  # a law reads expressions, and knows nothing of regions
    from npe2storm.space.regions import Region

MAX_LENGTH = 2000  # characters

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
    "tan": (1, intervals.tangent),
    "atan": (1, increasing(np.arctan)),
    "min": (2, increasing(np.minimum)),
    "max": (2, increasing(np.maximum)),
    "clip": (3, increasing(np.clip)),
    "where": (3, intervals.where),
}
CONNECTIVES: Operations = {
    "negation": (1, intervals.negation),
    "both": (2, increasing(np.logical_and)),
    "either": (2, increasing(np.logical_or)),
}
RELATIONS: Operations = {
    "<=": (2, intervals.at_most),
    ">=": (2, lambda a, b: intervals.at_most(b, a)),
    "<": (2, lambda a, b: intervals.negation(intervals.at_most(b, a))),
    ">": (2, lambda a, b: intervals.negation(intervals.at_most(a, b))),
    "==": (2, intervals.equal),
    "=": (2, intervals.equal),
    "!=": (2, lambda a, b: intervals.negation(intervals.equal(a, b))),
}
ARITHMETIC: Operations = {
    "add": (2, intervals.add),
    "subtract": (2, intervals.subtract),
    "multiply": (2, intervals.multiply),
    "divide": (2, intervals.divide),
    "power": (2, intervals.power),
    "minus": (1, intervals.minus),
    "count": (1, lambda truth: (1.0 * truth[0], 1.0 * truth[1])),
}
OPERATIONS = FUNCTIONS | CONNECTIVES | RELATIONS | ARITHMETIC
Program = list[
    Union[float, int, str, "Region"]
]  # a constant, the index of a variable, an operation, or a region


@dataclass(frozen=True, eq=False)
class Expression:
    program: Program
    steps: list[Program]  # its comparisons of a variable with a number

    @classmethod
    def parse(
        cls,
        text: str,
        axes: Sequence[Axis],
        example: str,
        regions: Mapping[str, "Region"] | None = None,
        what: str = "a state variable",
    ) -> "Expression":
        """`example` and `what` are for messages. A condition within arithmetic counts as 1 or 0."""
        if len(text) > MAX_LENGTH:
            raise InputError(f"the text is longer than the limit of {MAX_LENGTH} characters")
        try:
            tree = _parser().parse(text)
        except UnexpectedInput as error:
            at_end = getattr(getattr(error, "token", None), "type", "") == "$END"
            place = "its end" if at_end else f"column {error.column}"
            raise InputError(f"cannot read {text!r} at {place}; write {example}") from None
        compiler, compiled = _Compiler(axes, regions, what), dict[int, Program | Token]()
        for node in tree.iter_subtrees():  # children first, without recursion
            parts = [compiled[id(child)] if isinstance(child, Tree) else child for child in node.children]
            compiled[id(node)] = compiler.compile(str(node.data), parts)
        return cls(compiler.resolved(compiled[id(tree)]), compiler.steps)

    @property
    def is_condition(self) -> bool:
        return _is_condition(self.program)

    def over(self, variables: Sequence[Interval]) -> Interval:
        """An enclosure of its values on boxes. The variables' ends are broadcast against each other."""
        stack: list[Interval] = []
        with np.errstate(all="ignore"):
            for item in self.program:
                if isinstance(item, str):
                    count, operation = OPERATIONS[item]
                    stack[-count:] = [operation(*stack[-count:])]
                elif isinstance(item, int):
                    stack.append(variables[item])
                else:
                    stack.append((np.float64(item),) * 2 if isinstance(item, float) else item.over(variables))
        return stack[0]


def _is_condition(program: Program) -> bool:
    last = program[-1]
    return last in CONNECTIVES or last in RELATIONS if isinstance(last, str) else not np.isscalar(last)


class _Compiler:
    def __init__(self, axes: Sequence[Axis], regions: Mapping[str, "Region"] | None, what: str) -> None:
        self.what = what if regions is None else "a variable, an input or a region"
        self.axes, self.regions, self.steps = axes, regions, list[Program]()
        self.names = [axis.name for axis in axes]

    def compile(self, rule: str, parts: list[Any]) -> Program | Token:
        """A name in quotes is handed up as it is, since what it names depends on its place."""
        match rule, parts:
            case "quoted", [name]:
                return name
            case "number", [digits]:
                return [float(digits)]
            case "minus", [[float(value)]]:
                return [-value]
            case "name", [name]:
                return self._named(name)
            case "call", [name, *arguments]:
                if name not in FUNCTIONS:
                    raise InputError(f"{_at(name)} is not a function; {suggest(name, FUNCTIONS)}")
                if len(arguments) != FUNCTIONS[name][0]:
                    raise InputError(f"{_at(name)} takes {FUNCTIONS[name][0]} argument(s)")
                return [*sum(map(self._number, arguments), []), str(name)]
            case "comparison", [[int(index)], "==" | "=" | "!=" as relation, Token() as value]:
                return self._compared([[index], relation, [self.axes[index].number(value[1:-1])]])
            case "comparison", _:
                return self._compared(parts)
        if rule not in CONNECTIVES:
            return [*sum(map(self._number, parts), []), rule]
        if not all(map(_is_condition, operands := list(map(self.resolved, parts)))):
            raise InputError("&, | and ! join conditions, not numbers; write each out, as in x > 0 & y > 0")
        return [*sum(operands, []), rule]

    def resolved(self, part: Program | Token) -> Program:
        if not isinstance(part, Token):
            return part
        if self.regions is None:
            raise InputError(f'{_at(part)} is a name; compare a variable with it, as in mode == "on"')
        if part[1:-1] not in self.regions:
            raise InputError(f"{_at(part)} is not a region; {suggest(part[1:-1], self.regions)}")
        return [self.regions[part[1:-1]]]

    def _named(self, name: Token) -> Program:
        if name in self.names:
            return [self.names.index(name)]
        if self.regions and name in self.regions:
            return [self.regions[name]]
        if name == "pi":
            return [np.pi]
        raise InputError(
            f"{_at(name)} is not {self.what}; {suggest(name, [*self.names, *(self.regions or ())])}"
        )

    def _number(self, part: Program | Token) -> Program:
        program = self.resolved(part)
        return [*program, "count"] if _is_condition(program) else program

    def _compared(self, parts: list[Any]) -> Program:
        program: Program = []
        sides = list(map(self._number, parts[::2]))
        for left, relation, right in zip(sides, map(str, parts[1::2]), sides[1:]):
            match left + right:
                case [int(), float()] | [float(), int()]:
                    self.steps.append([*left, *right, relation])
            program += [*left, *right, relation, *(["both"] if program else [])]
        return program


def _at(token: Token) -> str:
    return f"{str(token)!r} at column {token.column}"


@cache
def _parser() -> Lark:
    return parser_of("inequality")
