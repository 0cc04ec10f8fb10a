"""From text to formulas: single properties, and property files with names, constants and labels."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken
from lark.exceptions import VisitError

from npe2storm.errors import InputError, Unsupported
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.builder import Builder, as_expression
from npe2storm.pctl.syntax import Formula
from npe2storm.runtime.parsers import parser_of

MAX_CHARACTERS = 1_000_000

Constants = Mapping[str, float]


@dataclass(frozen=True)
class Property:
    text: str
    formula: Formula
    name: str | None = None


@dataclass(frozen=True)
class Refused:
    """In the place of a property that is not supported."""

    text: str
    reason: str
    name: str | None = None


def parse(text: str, constants: Constants | None = None, model: IntervalMDP | None = None) -> Formula:
    """The `model` lends its variables, constants and formulas."""
    tree = syntax_tree(text, "property")
    with _placing_errors(text, "property"):
        return _builder(constants, model).transform(tree)


def value_of_constant(text: str) -> float:
    """Of an expression without names."""
    try:
        return as_expression(_builder(None, None).transform(_parser().parse(text, "expression")))  # type: ignore[return-value]
    except VisitError as error:
        raise error.orig_exc from None


def parse_file(
    text: str, constants: Constants | None = None, model: IntervalMDP | None = None
) -> list[Property | Refused]:
    """`constants` gives values to those that the file declares without one."""
    builder, entries = _builder(constants, model), []
    statements: list[Any] = syntax_tree(text, "file").children
    with _placing_errors(text, "file"):
        builder.declare(statements)
        for statement in statements:
            if statement.data == "entry":
                entries.append(_entry(statement, text, builder.transform))
            else:
                builder.transform(statement)
    return entries


def syntax_tree(text: str, start: str) -> Tree:
    """Needs no model, so it can find a slip before one is built."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"properties are limited to {MAX_CHARACTERS:,} characters; split them up")
    with _placing_errors(text, start):
        return _parser().parse(text, start)


def _entry(tree: Tree, source: str, build: Callable[[Tree], Formula]) -> Property | Refused:
    title: Token | None = tree.children[0]  # type: ignore[assignment]
    text = re.sub(r"//.*", "", source[title.end_pos if title else tree.meta.start_pos : tree.meta.end_pos])
    text, name = " ".join(text.split()).lstrip(": "), title[1:-1] if title else None
    try:
        return Property(text, build(tree), name)
    except VisitError as error:
        if isinstance(error.orig_exc, Unsupported):
            return Refused(text, str(error.orig_exc), name)
        raise


def _builder(constants: Constants | None, model: IntervalMDP | None) -> Builder:
    return Builder(constants or {}, model, lambda text: _parser().parse(text, "expression"))


@cache
def _parser() -> Lark:
    return parser_of("expression", "pctl", start=["property", "file", "expression"], propagate_positions=True)


@contextmanager
def _placing_errors(text: str, start: str) -> Iterator[None]:
    try:
        yield
        return
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = len(text.rstrip()) if at_end else error.pos_in_stream or 0
        position, problem = _diagnose(text, position, error)
    except VisitError as error:
        if not isinstance(error.orig_exc, InputError) or isinstance(error.orig_exc, Unsupported):
            raise error.orig_exc from None
        assert isinstance(error.obj, Tree)
        position, problem = error.obj.meta.start_pos, str(error.orig_exc)
    lines = text[:position].split("\n")
    line = f"line {len(lines)}, " if start == "file" or "\n" in text.strip() else ""
    before, after = lines[-1][-60:], text[position:].split("\n")[0][:40]
    excerpt = re.sub(r"[\x00-\x1f\x7f]", " ", before + after)
    raise InputError(f"{line}column {len(lines[-1]) + 1}: {problem}\n  {excerpt}\n  {' ' * len(before)}^")


_DESCRIPTIONS = {
    "LABEL": 'a "label"',
    "PROBABILITY": "P, R",
    "NEXT": "X",
    "UNARY": "F, G",
    "BINARY": "U, W, R",
    "CUMULATIVE": "C",
    "INSTANT": "I",
    "COMPARISON": "a comparison",
    "NUMBER": "a number",
    "NAME": "a name",
    "RSQB": "']'",
    "LSQB": "'['",
    "RPAR": "')'",
    "AMPERSAND": "'&'",
    "VBAR": "'|'",
    "$END": "the end",
}


def _diagnose(text: str, position: int, error: UnexpectedInput) -> tuple[int, str]:
    """Where the fault is, and what it is, if parsing stopped at this position."""
    accepted, before = error.interactive_parser.accepts(), text[:position]
    word = found.group() if (found := re.match(r"\w{1,40}|.", text[position:], re.DOTALL)) else ""
    # These were taken for names, so the fault shows only after them.
    miscased = re.search(
        r"(?i)\b([pr](min|max){0,2}\s*(=|[<>]=?[\s\w.]*|(?=\{))|[xfg]\s*([<>]?=?\s*\w+)?)\s*$", before
    )
    if miscased and not re.match(r"[PR](min|max)*\b|[XFG]", miscased[0]):
        position, word = miscased.start(), re.split(r"\W", miscased[0])[0]
    if re.fullmatch(r"(?i)[pr](min|max){1,2}|(?-i:[pxfguwr])", word):
        return (
            position,
            f'{word!r} cannot stand here; operators are case-sensitive, as in Pmax=? [ true U "goal" ]',
        )
    unbracketed = re.search(r"\b[XFG]\s*(([<>]=?|=)\s*\w+\s*)?$", before) if "LABEL" not in accepted else None
    if unbracketed or word in ("U", "W", "R"):
        position = unbracketed.start() if unbracketed else position
        return position, 'a temporal operator within a formula needs brackets, as in "a" & (F "b")'
    if "LABEL" in accepted and word == "'":
        return position, 'expected a label in double quotes, such as "goal"'
    expected = [description for name, description in _DESCRIPTIONS.items() if name in accepted]
    problem = f"unexpected {word!r}" if word else "the text ends early"
    return position, f"{problem}; expected {', '.join(expected)}" if expected else problem
