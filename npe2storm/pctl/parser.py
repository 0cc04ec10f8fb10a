"""From text to formulas: single properties, and property files with names, constants and labels."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive, v_args

from npe2storm.errors import InputError
from npe2storm.pctl.syntax import (
    TRUE,
    And,
    Constant,
    Formula,
    Iff,
    Label,
    Not,
    Or,
    Probability,
    Threshold,
    Until,
    is_query,
    negate,
    operands,
)

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 100
MAX_OPERATORS = 100_000  # in one property or file, with label definitions written out
MAX_HORIZON = 1_000_000

_NESTED_QUERY = "=? can only stand on top; inside a formula, use a threshold such as P>=0.9"

Window = tuple[int, int | None]


@dataclass(frozen=True)
class Property:
    text: str
    formula: Formula
    name: str | None = None


def parse(text: str, constants: Mapping[str, float] | None = None) -> Formula:
    return _parse(text, "property", constants or {})


def parse_file(text: str, constants: Mapping[str, float] | None = None) -> list[Property]:
    """`constants` gives values to those that the file declares without one."""
    return _parse(text, "file", constants or {})


@cache
def _parser() -> Lark:
    grammar = (files("npe2storm") / "grammars" / "pctl.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", start=["property", "file"], propagate_positions=True)


def _parse(text: str, start: str, constants: Mapping[str, float]) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"properties are limited to {MAX_CHARACTERS:,} characters; split them up")
    try:
        return _Builder(text, constants).transform(_parser().parse(text, start))
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = len(text.rstrip()) if at_end else error.pos_in_stream or 0
        problem = _diagnose(text[:position], text[position:].strip(), error)
    except VisitError as error:
        if not isinstance(error.orig_exc, InputError) or not isinstance(error.obj, Tree):
            raise error.orig_exc from None
        position, problem = error.obj.meta.start_pos, str(error.orig_exc)
    lines = text[:position].split("\n")
    line = f"line {len(lines)}, " if start == "file" or "\n" in text.strip() else ""
    before, after = lines[-1][-60:], text[position:].split("\n")[0][:40]
    excerpt = re.sub(r"[\x00-\x1f\x7f]", " ", before + after)
    raise InputError(f"{line}column {len(lines[-1]) + 1}: {problem}\n  {excerpt}\n  {' ' * len(before)}^")


_DESCRIPTIONS = {
    "LABEL": 'a "label"',
    "OPERATOR": "P, Pmin, Pmax",
    "NEXT": "X",
    "UNARY": "F, G",
    "BINARY": "U, W, R",
    "COMPARISON": "a comparison",
    "NUMBER": "a number",
    "NAME": "a constant",
    "$END": "the end",
}


def _diagnose(before: str, rest: str, error: UnexpectedInput) -> str:
    """Why parsing stopped between `before` and `rest`."""
    accepted = error.interactive_parser.accepts()
    word = found.group() if (found := re.match(r"\w{1,40}|.", rest, re.DOTALL)) else ""
    if re.match(r"(R|T|S|LRA)(min|max)*\s*(\{|=\s*\?|[<>]=?\s*[\w.]+\s*\[)", rest) and "LABEL" in accepted:
        return "reward, time and long-run queries are not supported; only the operator P is"
    joins_paths = word in ("&", "|") and "RSQB" in accepted
    if joins_paths or (word in ("X", "F", "G", "U", "W", "R") and "[" in before):
        return "LTL is not supported: each P [ ... ] takes exactly one of X, F, G, U, W and R"
    if word in ("filter", "multi") or word == "{" or re.search(r"filter\s*\(\s*$", before):
        return "filters and multi-objective queries are not supported; every state's value is reported"
    if re.fullmatch(r"p(min|max){0,2}|[xfguwr]|true|false", word.lower()) and "NAME" not in accepted:
        return f'{word!r} cannot stand here; operators are case-sensitive, as in Pmax=? [ true U "goal" ]'
    if "LABEL" in accepted and (word.isidentifier() or word == "'"):
        return 'expected a label in double quotes, such as "goal"; conditions on variables need a label'
    if word == "]" and "BINARY" in accepted:
        return 'P [ ... ] needs one of X, F, G, U, W and R, as in P=? [ F<=10 "goal" ]'
    expected = sorted(
        _DESCRIPTIONS.get(name) or repr(_parser().get_terminal(name).pattern.value)
        for name in accepted - {"ADD", "MULTIPLY", "TYPE"}
    )
    return f"{f'unexpected {word!r}' if word else 'the text ends early'}; expected {', '.join(expected)}"


def _steps(value: float) -> int:
    if not 0 <= value <= MAX_HORIZON or value != int(value):
        raise InputError(f"a step bound must be a whole number from 0 to {MAX_HORIZON:,}, not {value:.12g}")
    return int(value)


def _window(first: int, last: int | None) -> Window:
    if last is not None and last < first:
        raise InputError("no step lies within this bound")
    return first, last


def _threshold(comparison: str, value: float) -> Threshold:
    if not 0 <= value <= 1:
        raise InputError(f"a probability threshold must lie between 0 and 1, not {value:g}")
    return Threshold(str(comparison), value)


@v_args(inline=True)
class _Builder(Transformer_NonRecursive):
    """One method for each rule of the grammar."""

    def __init__(self, text: str, constants: Mapping[str, float]) -> None:
        super().__init__()
        self.text = text
        self.constants = dict(constants)
        self.definitions: dict[str, Formula] = {}
        self.used_labels: set[str] = set()
        self.operators = 0

    def _admitted(self, formula: Formula) -> Formula:
        level = [formula]
        for _ in range(MAX_NESTING + 1):
            self.operators += sum(len(operands(part)) for part in level)
            if self.operators > MAX_OPERATORS:
                raise InputError(f"properties are limited to {MAX_OPERATORS:,} operators; simplify them")
            level = [operand for part in level for operand in operands(part)]
            if any(map(is_query, level)):
                raise InputError(_NESTED_QUERY)
            if not level:
                return formula
        raise InputError(f"a formula is limited to {MAX_NESTING} levels of nesting; simplify it")

    def file(self, *entries: Property | None) -> list[Property]:
        return [entry for entry in entries if entry]

    def property(self, formula: Formula) -> Formula:
        return self._admitted(formula)

    @v_args(meta=True, inline=True)
    def entry(self, meta: Any, name: Token | None, formula: Formula) -> Property:
        text = re.sub(r"//.*", "", self.text[name.end_pos if name else meta.start_pos : meta.end_pos])
        text = " ".join(text.split()).lstrip(": ")
        return Property(text, self._admitted(formula), name[1:-1] if name else None)

    def constant(self, kind: Token | None, name: Token, value: float | None) -> None:
        if value is not None and self.constants.setdefault(str(name), value) != value:
            raise InputError(f"the constant {name} has two values; keep one")
        if kind == "int" and self.constants.get(name, 0) % 1:
            raise InputError(f"{name} is declared int, but its value is {self.constants[name]:g}")

    def definition(self, name: Token, formula: Formula) -> None:
        if name[1:-1] in self.definitions:
            raise InputError(f"the label {name} is defined twice; keep one")
        if name[1:-1] in self.used_labels:
            raise InputError(f"the label {name} is defined after its use; move it up, or rename it")
        if is_query(formula):
            raise InputError(_NESTED_QUERY)
        self.definitions[name[1:-1]] = self._admitted(formula)

    def number(self, token: Token) -> float:
        return float(token)

    def name(self, token: Token) -> float:
        if token not in self.constants:
            raise InputError(f"the constant {token} has no value; write a number, or define it")
        return float(self.constants[token])

    def arithmetic(self, left: float, sign: Token, right: float) -> float:
        if sign == "/" and right == 0:
            raise InputError("division by zero")
        operations = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
        return operations[sign](left, right)

    def label(self, token: Token) -> Formula:
        self.used_labels.add(token[1:-1])
        return self.definitions.get(token[1:-1], Label(token[1:-1]))

    def true(self) -> Formula:
        return TRUE

    def false(self) -> Formula:
        return Constant(False)

    def negated(self, operand: Formula) -> Formula:
        return Not(operand)

    def conjunction(self, *parts: Formula) -> Formula:
        return And(parts)

    def disjunction(self, *parts: Formula) -> Formula:
        return Or(parts)

    def implies(self, premise: Formula, conclusion: Formula) -> Formula:
        return Or((Not(premise), conclusion))

    def iff(self, left: Formula, right: Formula) -> Formula:
        return Iff((left, right))

    def indicator(self, condition: Formula, then: Token, otherwise: Token) -> Formula:
        if (float(then), float(otherwise)) != (1, 0) or is_query(condition):
            raise InputError("the only conditional supported is `condition ? 1 : 0`")
        return condition

    def query(self, word: Token, path: Until) -> Probability:
        policy: Any = word[1:4] or None
        intervals: Any = word[4:] or None
        return Probability(path, policy, intervals)

    def threshold(self, word: Token, comparison: Token, value: float, path: Until) -> Formula:
        return replace(self.query(word, path), threshold=_threshold(comparison, value))

    def compared(self, query: Probability, comparison: Token, value: float) -> Formula:
        # Only PRISM has this form, and there Pmax=? is Pmaxmax=?.
        intervals = query.intervals or query.policy
        return replace(query, intervals=intervals, threshold=_threshold(comparison, value))

    def one_minus(self, one: Token, query: Probability) -> Formula:
        if float(one) != 1:
            raise InputError("the only arithmetic supported on a query is `1 - P=? [ ... ]`")
        flipped: dict[Any, Any] = {"min": "max", "max": "min", None: None}
        return Probability(self.negated_path(query.path), flipped[query.policy], flipped[query.intervals])

    def window(self, comparison: Token, value: float) -> Window:
        k = _steps(value)
        return _window(*{"<=": (0, k), "<": (0, k - 1), ">=": (k, None), ">": (k + 1, None)}[comparison])

    def at(self, value: float) -> Window:
        return _steps(value), _steps(value)

    def between(self, first: float, last: float) -> Window:
        return _window(_steps(first), _steps(last))

    def next(self, _: Token, goal: Formula) -> Until:
        return Until(TRUE, goal, 1, 1)

    def unary(self, letter: Token, window: Window | None, operand: Formula) -> Until:
        first, last = window or (0, None)
        if letter == "F":
            return Until(TRUE, operand, first, last)
        return Until(TRUE, negate(operand), first, last, negated=True)

    def binary(self, left: Formula, letter: Token, window: Window | None, right: Formula) -> Until:
        first, last = window or (0, None)
        if letter == "U":
            return Until(left, right, first, last)
        if letter == "R":
            return Until(negate(left), negate(right), first, last, negated=True)
        # PRISM's definition. Without a window `left` is redundant in it, and would blur the bounds.
        stay = And((left, negate(right))) if first else negate(right)
        return Until(stay, And((negate(left), negate(right))), first, last, negated=True)

    def negated_path(self, path: Until) -> Until:
        return replace(path, negated=not path.negated)
