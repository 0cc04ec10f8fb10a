"""A PRISM program, respelt so that Storm builds what PRISM would.

Storm groups `=>`, `!` and `^` differently, lacks `<=>` and PRISM's older spellings, reserves more words, and
needs the model's type and constants in order. It cannot compute every constant and range, so that is done
here, and renamed modules are written out for it. Nothing is built here.
"""

import json
import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path
from typing import Any

from lark import Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from npe2storm.errors import InputError, suggest
from npe2storm.formats.program import (
    ESCAPE,
    INTEGERS,
    Program,
    constant_value,
    given_value,
    require_within,
    unescaped,
)
from npe2storm.formats.streams import open_text
from npe2storm.imdp import ModelError
from npe2storm.pctl.names import STORM_ONLY
from npe2storm.pctl.parser import value_of_constant
from npe2storm.runtime.parsers import parser_of

LONGEST_PROGRAM = 2**26  # characters

_NAME = r"(?<![\w.])[A-Za-z_]\w*"
_OTHER_KIND = r"(?m)^\s*(ctmc|stochastic|ctmdp|ma|pta|pomdp|popta|lts|smg|csg|tptg)\b(?!\s*[^\w\s/])"


def read_program(path: Path, constants: Mapping[str, float]) -> Program:
    with open_text(path, errors="replace") as file:  # old programs have Latin-1 in their comments
        source = file.read(LONGEST_PROGRAM + 1)
    if len(source) > LONGEST_PROGRAM:
        raise ModelError(f"a program that is not flat is limited to {LONGEST_PROGRAM >> 20} MiB")
    if other := re.search(_OTHER_KIND, source):
        raise ModelError(
            f"the model must be an mdp or a dtmc, not a {other[1].replace('stochastic', 'ctmc')}"
        )
    respeller = _Respeller(constants)
    parser = parser_of("expression", "program", keep_all_tokens=True, transformer=respeller)
    try:
        return parser.parse(source)  # type: ignore[return-value]
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        word = re.match(r"\w{1,40}|\S{0,2}", source[error.pos_in_stream :])
        problem = "the program ends early" if at_end or not word else f"unexpected {word[0]!r}"
        raise ModelError(f"line {error.line}, column {error.column}: {problem}") from None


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
        self.modules: dict[str, list[Token]] = {}  # the lines of each
        self.renamings: dict[str, tuple[Token, dict[str, str]]] = {}
        self.others: list[Token] = []
        self.values: dict[str, str] = {}  # of the constants
        self.has_init_block = self.states_earn = False
        self.reward_names: list[str] = []
        self.used: dict[str, int | None] = {}  # names in expressions, and the first line of each

    def __default__(self, rule: str, children: list[Any], meta: Any) -> Any:
        if rule.startswith("_"):  # a repetition, which lark splices into its rule
            return super().__default__(rule, children, meta)
        return _words(*children)

    def start(self, *_: Any) -> Program:
        if not self.modules:
            raise ModelError("there is no module; the file is empty or truncated")
        needs = {
            name: [word for word in re.findall(r"\w+", value) if word in self.definitions]
            for name, (_, value) in self.definitions.items()
        }
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            raise ModelError(f"{unescaped(error.args[1][0])} is defined in terms of itself") from None
        modules = [self._module(name) for name in self.modules]
        declared = [*self.globals, *(line for lines in modules for line in lines[1:-1] if line[0] != "[")]
        variables = [line.split()[line.startswith("global ")] for line in declared]
        known = {*variables, *self.definitions}
        for name in (name for name in self.used if name not in known):
            raise ModelError(
                unescaped(f"line {self.used[name]}: {name} is not declared; {suggest(name, sorted(known))}")
            )
        defining = [self._definition(name) for name in order]
        statements = [*defining, *map(self._ranged, [*self.globals, *chain(*modules)]), *self.others]
        text = "\n".join([self.model_kind, *statements, ""])
        return Program(
            ".prism",
            text,
            text.replace("\nendmodule", " [] true -> true;\nendmodule", 1) if self.states_earn else None,
            [1, *(statement.line or 1 for statement in statements)],
            {unescaped(name): unescaped(value) for name, (_, value) in self.definitions.items()},
            variables,
            {f"r{number}": name for number, name in enumerate(self.reward_names)},
            self.has_intervals,
        )

    def _module(self, name: str, copies: tuple[str, ...] = ()) -> list[Token]:
        """As in PRISM, formulas are written out before their names are replaced."""
        if name not in self.renamings:
            return self.modules[name]
        base, renamed = self.renamings[name]
        if base not in self.modules or base in copies:
            raise ModelError(f"line {base.line}: there is no module {unescaped(base)} to rename")

        def word(found: re.Match[str]) -> str:
            opening, value = self.definitions.get(found[0], ("", ""))
            if opening.startswith("formula") and found[0] not in renamed:
                return f"( {re.sub(_NAME, word, value)} )"
            return renamed.get(found[0], found[0])

        lines = self._module(base, (*copies, name))[1:]
        return [*self.modules[name], *(line.update(value=re.sub(_NAME, word, line)) for line in lines)]

    def _value(self, words: str, line: int | None) -> float:
        def word(found: re.Match[str]) -> str:
            if found[0] in self.values or found[0] in self.definitions:
                return f"({self.values.get(found[0]) or re.sub(_NAME, word, self.definitions[found[0]][1])})"
            if not re.match(r"\s*\(", found.string[found.end() :]) and found[0] not in ("true", "false"):
                raise InputError(f"{unescaped(found[0])} is a variable, where only constants may stand")
            return found[0]

        try:
            return value_of_constant(re.sub(_NAME, word, words))
        except InputError as error:
            raise ModelError(f"line {line}: {error}") from None

    def _definition(self, name: str) -> Token:
        opening, value = self.definitions[name]
        if opening.startswith("const"):
            kind, number = opening.split()[1], self._value(value, value.line)
            self.values[name] = json.dumps(constant_value(name, kind, number))
            # Storm computes in fractions what it can, so that 1 - 0.7 is 0.3.
            if kind != "double" or re.search(r"(log|pow) ?\(", value):
                value = value.update(value=self.values[name])
        return _words(opening, "=", value, ";")

    def _ranged(self, line: Token) -> Token:
        """A variable's declaration with values for its range and its start. Other lines stay."""
        if found := re.fullmatch(r"((?:global )?\w+ : bool init) (.*) ;", line):
            return line.update(value=f"{found[1]} {json.dumps(self._value(found[2], line.line))};")
        if not (
            found := re.fullmatch(
                r"((?:global )?(\w+)) : (?:int|\[ (.*) \.\. (.*) \])(?: init (.*))? ;", line
            )
        ):
            return line
        opening, name, *parts = found.groups()
        low, high, start = (part and self._value(part, line.line) for part in parts)
        low, high, first = (*INTEGERS, 0) if low is None else (low, high, low)
        numbers = low, first if start is None else start, high
        if any(isinstance(number, bool) or number % 1 for number in numbers):
            raise ModelError(
                f"line {line.line}: the range and the start of {unescaped(name)} must be whole numbers"
            )
        low, first, high = map(int, numbers)
        require_within(name, low, first, high)
        initial = "" if self.has_init_block and start is None else f" init {first}"
        return line.update(value=f"{opening} : [{low}..{high}]{initial};")

    def NAME(self, name: Token) -> Token:
        return name.update(value=name + ESCAPE) if name in STORM_ONLY else name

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
        value = rest[-2]
        if (
            given := given_value(unescaped(name), kind or "int", value is not None, self.constants)
        ) is not None:
            value = name.update(value=json.dumps(given))
        self._define(f"const {kind or 'int'}", name, value)

    def formula(self, word: Token, name: Token, _: Token, value: Token, __: Token) -> None:
        self._define(word, name, value)

    def _define(self, opening: str, name: Token, value: Token) -> None:
        if name in self.definitions:
            raise ModelError(f"line {name.line}: {unescaped(name)} is defined twice; keep one")
        self.definitions[str(name)] = f"{opening} {name}", value

    def label(self, word: Token, name: Token, *rest: Token) -> None:
        self.others.append(_words(word, f'"{name[1:-1]}{ESCAPE * (name[1:-1] in STORM_ONLY)}"', *rest))

    def initial(self, *parts: Token) -> None:
        self.has_init_block = True
        self.others.append(_words(*parts))

    def system(self, word: Token, *_: Token) -> None:
        raise ModelError(
            f"line {word.line}: Storm cannot build `system ... endsystem`; remove it, so that the modules "
            "synchronise on the actions that they share"
        )

    def global_variable(self, word: Token, variable: Token) -> None:
        self.globals.append(_words(word, variable))

    def module(self, word: Token, name: Token, *body: Token) -> None:
        if name in self.modules:
            raise ModelError(f"line {name.line}: the module {unescaped(name)} is defined twice; rename one")
        self.modules[str(name)] = [_words(word, name), *body]

    def renaming(self, word: Token, name: Token, _: Token, base: Token, *rest: Token) -> None:
        self.module(word, name)
        self.renamings[str(name)] = base, dict(zip(rest[1::4], rest[3::4]))

    def interval(self, *parts: Token) -> Token:
        self.has_intervals = True
        return _words(*parts)

    def rewards(self, word: Token, name: Token | None, *body: Token) -> None:
        self.others += [
            _words(word, f'"r{len(self.reward_names)}"', "false : 0;"),
            *body,
        ]  # none may be empty
        self.states_earn |= any(line[0] != "[" for line in body[:-1])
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
        if re.fullmatch(r"[\d.]+", base):
            return _words("pow(", base, ",", exponent, ")")
        # Storm takes pow(-2, x) for -pow(2, x), also where the base is only computed to be negative.
        sign = f"((({base}) < 0 & floor(({exponent}) / 2) * 2 != ({exponent})) ? -1 : 1)"
        return _words(f"({sign} * pow(max(", base, f", 0 - ({base})), {exponent}))")

    def minus(self, sign: Token, operand: Token) -> Token:
        return _words("(0", sign, operand, ")")

    def call(self, name: str, *rest: Token) -> Token:
        if name == "pow" and len(rest) == 5:
            return self.raised(*rest[1:4])
        if name == "mod" and len(rest) == 5:  # Storm's own is wrong for a negative multiple
            return _words("((", rest[1], f") - ({rest[3]}) * floor(({rest[1]}) / ({rest[3]})))")
        return _words(*rest) if name in ("min", "max") and "," not in rest else _words(name, *rest)

    def old_call(self, _: Token, bracket: Token, name: Token, __: Token, *rest: Token) -> Token:
        return self.call(unescaped(name), bracket, *rest)
