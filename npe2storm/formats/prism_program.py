"""A PRISM program, respelt so that Storm builds what PRISM would.

Storm groups `=>`, `!` and `^` differently, lacks `<=>` and PRISM's older spellings, reserves more words, and
needs the model's type and constants in order. Nothing is built here.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from npe2storm.errors import suggest
from npe2storm.formats import text
from npe2storm.imdp import ModelError
from npe2storm.pctl.expressions import grammar
from npe2storm.pctl.names import STORM_ONLY

LONGEST_PROGRAM = 2**26  # characters

_ESCAPE = "__npe2storm"  # follows the names that only Storm reserves
_STORMS_LINE = r"(?:Parsing error at |(?:Error in \S+, )?\bline '?)([0-9]+)(?::[0-9]+|')?"
_OTHER_KIND = r"(?m)^\s*(ctmc|stochastic|ctmdp|ma|pta|pomdp|popta|lts|smg|csg|tptg)\b(?!\s*[^\w\s/])"


@dataclass(frozen=True)
class Program:
    text: str  # for Storm, one statement a line
    origins: list[int]  # the user's line for each of these
    definitions: dict[str, str]  # of constants and formulas
    variables: list[str]  # in PRISM's order
    rewards: list[str]  # Storm knows them as r0, r1, ...
    has_intervals: bool

    def explain(self, message: str) -> str:
        """Storm's message, in terms of the user's text."""

        def place(found: re.Match[str]) -> str:
            return f"line {self.origins[min(int(found[1]), len(self.origins)) - 1]}"

        message = re.sub(r", here: .*| in file '?\S*\.prism'?", "", message)
        return unescaped(re.sub(_STORMS_LINE, place, message))


def unescaped(words: str) -> str:
    return words.replace(_ESCAPE, "")


def read_program(path: Path, constants: Mapping[str, float]) -> Program:
    with text.open_text(path, errors="replace") as file:  # old programs have Latin-1 in their comments
        source = file.read(LONGEST_PROGRAM + 1)
    if len(source) > LONGEST_PROGRAM:
        raise ModelError(f"a program that is not flat is limited to {LONGEST_PROGRAM >> 20} MiB")
    if other := re.search(_OTHER_KIND, source):
        raise ModelError(
            f"the model must be an mdp or a dtmc, not a {other[1].replace('stochastic', 'ctmc')}"
        )
    respeller = _Respeller(constants)
    parser = Lark(grammar("program"), parser="lalr", keep_all_tokens=True, transformer=respeller)
    try:
        return parser.parse(source)  # type: ignore[return-value]
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        word = re.match(r"\w{1,40}|\S{0,2}", source[error.pos_in_stream :])
        problem = "the program ends early" if at_end or not word else f"unexpected {word[0]!r}"
        raise ModelError(f"line {error.line}, column {error.column}: {problem}") from None


def constant_text(name: str, kind: str, value: float) -> str:
    """A value that the user gave."""
    if kind == "bool" and value in (0, 1):
        return "true" if value else "false"
    if kind == "int" and value % 1 == 0:
        return str(int(value))
    if kind == "double" and abs(value) < float("inf"):
        return repr(float(value))
    raise ModelError(f"the constant {name} is declared {kind}, so it cannot be {value:g}")


def _words(*parts: Any) -> Token:
    """They keep the line of their first token."""
    present = [part for part in parts if part is not None]
    first = next(part for part in present if isinstance(part, Token))
    return Token.new_borrow_pos("WORDS", " ".join(present), first)


@v_args(inline=True)
class _Respeller(Transformer):
    """Turns each rule into text as it is parsed, and sorts the statements."""

    def __init__(self, constants: Mapping[str, float]) -> None:
        super().__init__()
        self.constants, self.model_kind, self.has_intervals = constants, "mdp", False
        self.definitions: dict[str, tuple[str, Token]] = {}  # the statement's opening, and the value
        self.globals: list[Token] = []
        self.modules: list[Token] = []
        self.others: list[Token] = []
        self.variables: dict[str, list[str]] = {"": []}  # by module, the global ones first
        self.reward_names: list[str] = []
        self.used: dict[str, int | None] = {}  # names in expressions, and the first line of each

    def __default__(self, rule: str, children: list[Any], meta: Any) -> Any:
        if rule.startswith("_"):  # a repetition, which lark splices into its rule
            return super().__default__(rule, children, meta)
        return _words(*children)

    def start(self, *_: Any) -> Program:
        if not self.modules:
            raise ModelError("there is no module; the file is empty or truncated")
        variables = [name for names in self.variables.values() for name in names]
        known = {*variables, *self.definitions}
        for name in (name for name in self.used if name not in known):
            raise ModelError(
                unescaped(f"line {self.used[name]}: {name} is not declared; {suggest(name, sorted(known))}")
            )
        needs = {
            name: [word for word in re.findall(r"\w+", value) if word in self.definitions]
            for name, (_, value) in self.definitions.items()
        }
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            raise ModelError(f"{unescaped(error.args[1][0])} is defined in terms of itself") from None
        defining = [_words(self.definitions[name][0], "=", self.definitions[name][1], ";") for name in order]
        statements = [*defining, *self.globals, *self.modules, *self.others]
        return Program(
            "\n".join([self.model_kind, *statements, ""]),
            [1, *(statement.line or 1 for statement in statements)],
            {unescaped(name): unescaped(value) for name, (_, value) in self.definitions.items()},
            variables,
            self.reward_names,
            self.has_intervals,
        )

    def NAME(self, name: Token) -> Token:
        return name.update(value=name + _ESCAPE) if name in STORM_ONLY else name

    def name(self, name: Token) -> Token:
        self.used.setdefault(str(name), name.line)
        return name

    def kind(self, word: Token) -> None:
        self.model_kind = "dtmc" if word in ("dtmc", "probabilistic") else "mdp"

    def type(self, word: Token) -> Token:
        return word

    def old_type(self, word: Token) -> Token:
        return word.update(value="double")

    def old_constant(self, *parts: Any) -> None:
        self.constant(None, *parts)

    def constant(self, _: Any, kind: Token | None, name: Token, *rest: Any) -> None:
        value, given = rest[-2], unescaped(name)
        if value is not None and given in self.constants:
            raise ModelError(f"the program defines the constant {given} itself; drop one of its values")
        if value is None and given not in self.constants:
            raise ModelError(f"the constant {given} has no value; give --const {given}=VALUE")
        if value is None:
            value = name.update(value=constant_text(given, kind or "int", self.constants[given]))
        self._define(f"const {kind or 'int'}", name, value)

    def formula(self, word: Token, name: Token, _: Token, value: Token, __: Token) -> None:
        self._define(word, name, value)

    def _define(self, opening: str, name: Token, value: Token) -> None:
        if name in self.definitions:
            raise ModelError(f"line {name.line}: {unescaped(name)} is defined twice; keep one")
        self.definitions[str(name)] = f"{opening} {name}", value

    def label(self, word: Token, name: Token, *rest: Token) -> None:
        self.others.append(_words(word, f'"{name[1:-1]}{_ESCAPE * (name[1:-1] in STORM_ONLY)}"', *rest))

    def initial(self, *parts: Token) -> None:
        self.others.append(_words(*parts))

    def system(self, word: Token, *_: Token) -> None:
        raise ModelError(
            f"line {word.line}: Storm cannot build `system ... endsystem`; remove it, so that the modules "
            "synchronise on the actions that they share"
        )

    def global_variable(self, word: Token, variable: Token) -> None:
        self.globals.append(_words(word, variable))
        self.variables[""].append(variable.split()[0])

    def module(self, word: Token, name: Token, *body: Token) -> None:
        self.modules += [_words(word, name), *body]
        self.variables[name] = [line.split()[0] for line in body[:-1] if not line.startswith("[")]

    def renaming(self, word: Token, name: Token, equals: Token, base: Token, *rest: Token) -> None:
        self.modules.append(_words(word, name, equals, base, *rest))
        renamed: dict[str, str] = dict(zip(rest[1::4], rest[3::4]))
        self.variables[name] = [renamed.get(old, old) for old in self.variables.get(base, [])]

    def interval(self, *parts: Token) -> Token:
        self.has_intervals = True
        return _words(*parts)

    def rewards(self, word: Token, name: Token | None, *body: Token) -> None:
        self.others += [
            _words(word, f'"r{len(self.reward_names)}"', "false : 0;"),
            *body,
        ]  # none may be empty
        self.reward_names.append(name[1:-1] if name else str(len(self.reward_names) + 1))
        if name and self.reward_names.count(name[1:-1]) > 1:
            raise ModelError(f"line {name.line}: the rewards {name} are defined twice; keep one")

    def conditional(self, condition: Token, _: Token, then: Token, __: Token, otherwise: Token) -> Token:
        return _words("(", condition, "?", then, ":", otherwise, ")")

    def implies(self, premise: Token, _: Token, conclusion: Token) -> Token:
        return _words("((!(", premise, ")) |", conclusion, ")")

    def iff(self, left: Token, _: Token, right: Token) -> Token:
        return _words("((", left, ") = (", right, "))")

    def negated(self, sign: Token, operand: Token) -> Token:
        return _words("(", sign, "(", operand, "))")

    def raised(self, base: Token, _: Token, exponent: Token) -> Token:
        return _words("pow(", base, ",", exponent, ")")

    def minus(self, sign: Token, operand: Token) -> Token:
        return _words("(0", sign, operand, ")")  # Storm would take pow(-x, 2) for -pow(x, 2)

    def call(self, name: str, *rest: Token) -> Token:
        return _words(*rest) if name in ("min", "max") and "," not in rest else _words(name, *rest)

    def old_call(self, _: Token, bracket: Token, name: Token, __: Token, *rest: Token) -> Token:
        return self.call(unescaped(name), bracket, *rest)
