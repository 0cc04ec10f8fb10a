"""Gives a parsed property its meaning. Each public method from `property` on is a rule of the grammar."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from lark import Token, Tree
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive, v_args

from npe2storm.errors import InputError, Unsupported, suggest
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.expressions import MAX_OPERATORS, Expression, Variable, call, is_boolean
from npe2storm.pctl.syntax import (
    TRUE,
    And,
    Condition,
    Constant,
    Expectation,
    Filter,
    Formula,
    Iff,
    Label,
    Not,
    Operator,
    Or,
    PathProbability,
    Probability,
    Threshold,
    Until,
    is_query,
    is_temporal,
    negate,
    operands,
)  # fmt: skip

MAX_NESTING = 100
MAX_HORIZON = 1_000_000

Term = Formula | Expression  # what an expression of the grammar becomes
Window = tuple[int, int | None]
Scope = tuple[Formula, set[str]]  # PRISM's older filters, such as {"init"}{max}

_NESTED_QUERY = "=? can only stand on top; inside a formula, use a threshold such as P>=0.9"
_OF_NUMBERS, _OF_CONDITIONS = ("min", "max", "avg", "sum", "range"), ("forall", "exists", "count")


def as_formula(term: Term) -> Formula:
    if isinstance(term, Formula):
        if is_query(term):
            raise InputError(_NESTED_QUERY)
        return term
    if not is_boolean(term):
        raise InputError("expected a condition, such as x>0, where there is a number")
    return Constant(term) if isinstance(term, bool) else Condition(term)


def as_expression(term: Term) -> Expression:
    match term:
        case Constant(value) | Condition(value):
            return value
        case Not() | And() | Or() | Iff():
            _size(term)
            operator = {Not: "!", And: "&", Or: "|", Iff: "="}[type(term)]
            return call(operator, *map(as_expression, operands(term)))
    if isinstance(term, Formula):
        raise Unsupported("arithmetic on labels and queries is not supported, apart from 1 - P=? [ ... ]")
    return term


def _size(formula: Formula, most: int = MAX_OPERATORS) -> int:
    level, size = [formula], 0
    for _ in range(MAX_NESTING + 1):
        if (size := size + sum(len(operands(part)) for part in level)) > most:
            raise InputError(f"properties are limited to {MAX_OPERATORS:,} operators; simplify them")
        if not (level := [operand for part in level for operand in operands(part)]):
            return size
    raise InputError(f"a formula is limited to {MAX_NESTING} levels of nesting; simplify it")


def _shallow(term: Term) -> Formula:
    """Within the limits, so that functions may recurse on it."""
    _size(formula := as_formula(term))
    return formula


def _state_formula(term: Term) -> Formula:
    if is_temporal(formula := as_formula(term)):
        raise InputError('X, F, G, U, W and R can only stand within P [ ... ], as in P=? [ F "goal" ]')
    return formula


def _is_logical(term: Term) -> bool:
    return not is_query(term) if isinstance(term, Formula) else is_boolean(term)


def _number(term: Term) -> float:
    if not isinstance(value := as_expression(term), float):
        raise InputError("a bound must be a number that does not depend on the state")
    if not math.isfinite(value):
        raise InputError("a bound must be finite; this one is too large, or a division by zero")
    return value


def _steps(term: Term) -> int:
    if not 0 <= (value := _number(term)) <= MAX_HORIZON or value != int(value):
        raise InputError(f"a step bound must be a whole number from 0 to {MAX_HORIZON:,}, not {value:.12g}")
    return int(value)


def _until(stay: Formula, goal: Formula, window: Window | None, negated: bool = False) -> Until:
    first, last = window or (0, None)
    if last == -1:  # <0, which no step meets
        return Until(TRUE, Constant(False), 0, 0, negated)
    return Until(stay, goal, first, last, negated)


def _directed(operator: Operator, words: str, threshold: Threshold | None) -> Operator:
    if threshold and not isinstance(operator, Expectation) and not 0 <= threshold.value <= 1:
        raise InputError(f"a probability threshold must lie between 0 and 1, not {threshold.value:g}")
    directions: dict[str, Any] = {"policy": words[:3] or None, "intervals": words[3:6] or None}
    return replace(operator, threshold=threshold, **directions)


def _scoped(operator: Operator, scope: Scope | None) -> Formula:
    if not scope:
        return operator
    states, words = scope
    if not is_query(operator):
        return Filter("forall", operator, states)
    return Filter("range" if len(words) > 1 else words.pop() if words else "state", operator, states)


@v_args(inline=True)
class Builder(Transformer_NonRecursive):
    def __init__(
        self,
        constants: Mapping[str, float],
        model: IntervalMDP | None,
        parse_expression: Callable[[str], Tree],
    ) -> None:
        super().__init__()
        self.given, self.model, self.parse_expression = constants, model, parse_expression
        self.variables = model.variables if model else {}
        # The model's and the file's constants and formulas, as written and once they have been worked out.
        self.sources: dict[str, str | Tree] = dict(model.definitions) if model else {}
        self.values: dict[str, Term] = {}
        self.types: dict[str, str | None] = {}
        self.pending: set[str] = set()
        self.definitions: dict[str, Formula] = {}  # of labels
        self.named: dict[str, Term | None] = {}  # properties, which others may refer to
        self.used_labels: set[str] = set()
        self.operators = 0

    def declare(self, statements: list[Any]) -> None:
        """A file's constants and formulas may be used before they are defined."""
        for statement in statements:
            if statement.data in ("constant", "abbreviation"):
                *kind, name, value = statement.children
                self.types[str(name)] = kind[0] if kind else None
                if value is not None:
                    self.sources.setdefault(str(name), value)
            elif statement.data == "entry" and (title := statement.children[0]):
                self.named[title[1:-1]] = None

    def _admitted(self, term: Term) -> Formula:
        if not isinstance(term, Formula) and not is_boolean(term):
            raise Unsupported("a property must be a query or a condition, not plain arithmetic")
        formula = term if isinstance(term, Formula) and is_query(term) else as_formula(term)
        self.operators += _size(formula, MAX_OPERATORS - self.operators)
        return formula if is_query(formula) else _state_formula(formula)

    def _defined(self, name: str) -> Term:
        if name in self.pending or len(self.pending) > MAX_NESTING // 2:
            raise InputError(f"{name} is defined in terms of itself, or through too many other names")
        self.pending.add(name)
        try:
            source = self.sources[name]
            return self.transform(self.parse_expression(source) if isinstance(source, str) else source)
        except VisitError as error:
            raise error.orig_exc from None
        finally:
            self.pending.remove(name)

    def property(self, term: Term) -> Formula:
        return self._admitted(term)

    def entry(self, title: Token | None, term: Term) -> Formula:
        if title:
            self.named[title[1:-1]] = term
        return self._admitted(term)

    def constant(self, kind: Token | None, name: Token, value: Term | None) -> None:
        if value is not None and (
            self.name(name) != value or as_expression(value) != self.given.get(name, as_expression(value))
        ):
            raise InputError(f"the constant {name} has two values; keep one")
        if kind == "int" and (value is not None or name in self.given) and _number(self.name(name)) % 1:
            raise InputError(f"{name} is declared int, but its value is {_number(self.name(name)):g}")

    def abbreviation(self, name: Token, value: Term) -> None:
        if self.name(name) != value:
            raise InputError(f"the formula {name} is defined twice; keep one")

    def definition(self, name: Token, term: Term) -> None:
        if name[1:-1] in self.definitions:
            raise InputError(f"the label {name} is defined twice; keep one")
        if name[1:-1] in self.used_labels:
            raise InputError(f"the label {name} is defined after its use; move it up, or rename it")
        self.definitions[name[1:-1]] = self._admitted(as_formula(term))

    def number(self, token: Token) -> float:
        return float(token)

    def name(self, token: Token) -> Term:
        name = str(token)
        if name in self.variables:
            return Variable(name, self.variables[name].dtype == bool)
        if name in self.sources:
            if name not in self.values:
                self.values[name] = self._defined(name)
            return self.values[name]
        if name in self.given:
            return bool(self.given[name]) if self.types.get(name) == "bool" else float(self.given[name])
        if name in self.types:
            raise Unsupported(f"the constant {name} has no value; give --const {name}=VALUE")
        if self.model is None:
            raise InputError(
                f"{name} has no value; write a number, or a label in double quotes. Conditions on variables "
                "cannot be answered from samples, so define a region"
            )
        if name in self.model.labels or not self.variables:
            raise InputError(
                f'{name} has no value; write a number, or a label in double quotes, such as "{name}"'
            )
        raise InputError(
            f"there is no variable or constant {name}; {suggest(name, [*self.variables, *self.sources])}"
        )

    def label(self, token: Token) -> Term:
        name = token[1:-1]
        if name in self.definitions:
            return self.definitions[name]
        if name in self.named and self.model and name not in (*self.model.labels, "init", "deadlock"):
            if (term := self.named[name]) is None:
                raise Unsupported(f"it refers to the property {token}, which is refused or comes later")
            return term
        self.used_labels.add(name)
        return Label(name)

    def true(self) -> bool:
        return True

    def false(self) -> bool:
        return False

    def call(self, function: Token, *arguments: Term) -> Expression:
        return call(str(function), *map(as_expression, arguments))

    old_call = call

    def minus(self, _: Token, operand: Term) -> Expression:
        return call("-", 0.0, as_expression(operand))

    def raised(self, base: Term, exponent: Term) -> Expression:
        return call("pow", as_expression(base), as_expression(exponent))

    def operation(self, left: Term, sign: Token, right: Term) -> Term:
        if (
            isinstance(left, Operator)
            and is_query(left)
            and sign.type == "COMPARISON"
            and isinstance(right, float)
        ):
            # Only PRISM has this form, and there Pmax=? is Pmaxmax=?.
            words = f"{left.policy}{left.intervals or left.policy}" if left.policy else ""
            return _directed(left, words, Threshold(str(sign), right))
        if (left, sign) == (1, "-") and isinstance(right, Probability | PathProbability) and is_query(right):
            words = "".join(
                {"min": "max", "max": "min", None: ""}[word] for word in (right.policy, right.intervals)
            )
            return _directed(replace(right, path=self.negated(right.path)), words, None)  # type: ignore[arg-type]
        if sign in ("=", "!=") and _is_logical(left) and _is_logical(right):
            return self.iff(left, right) if sign == "=" else Not(self.iff(left, right))
        return call("mod" if sign == "%" else str(sign), as_expression(left), as_expression(right))

    def conditional(self, condition: Term, then: Term, otherwise: Term) -> Term:
        if _is_logical(then) and _is_logical(otherwise):
            return self.disjunction(
                self.conjunction(condition, then), self.conjunction(self.negated(condition), otherwise)
            )
        try:
            return call("?", *map(as_expression, (condition, then, otherwise)))
        except Unsupported:
            if (then, otherwise) != (1, 0):
                raise
            return as_formula(condition)  # how PRISM is made to print a condition in every state

    def negated(self, term: Term) -> Formula:
        return replace(term, negated=not term.negated) if isinstance(term, Until) else Not(as_formula(term))

    def conjunction(self, *parts: Term) -> Formula:
        return And(tuple(map(as_formula, parts)))

    def disjunction(self, *parts: Term) -> Formula:
        return Or(tuple(map(as_formula, parts)))

    def implies(self, premise: Term, conclusion: Term) -> Formula:
        return self.disjunction(self.negated(premise), conclusion)

    def iff(self, left: Term, right: Term) -> Formula:
        return Iff((as_formula(left), as_formula(right)))

    def asked(self, _: Token) -> None:
        return None

    def threshold(self, comparison: Token, value: Term) -> Threshold:
        return Threshold(str(comparison), _number(value))

    def probability(
        self, word: Token, threshold: Threshold | None, term: Term, scope: Scope | None
    ) -> Formula:
        if not is_temporal(path := _shallow(term)):
            raise Unsupported('P [ ... ] needs one of X, F, G, U, W and R, as in P=? [ F<=10 "goal" ]')
        if isinstance(path, Until) and not any(map(is_temporal, operands(path))):
            return _scoped(_directed(Probability(path), word[1:], threshold), scope)
        return _scoped(_directed(PathProbability(path), word[1:], threshold), scope)

    def expectation(
        self, word: Token, reward: str | int | None, direction: Token | None,
        threshold: Threshold | None, total: Expectation, scope: Scope | None,
    ) -> Formula:  # fmt: skip
        total = replace(total, reward=1 if reward is None else reward)
        return _scoped(_directed(total, word[1:] + (direction or ""), threshold), scope)

    def time(
        self, word: Token, threshold: Threshold | None, total: Expectation, scope: Scope | None
    ) -> Formula:
        return _scoped(_directed(total, word[1:], threshold), scope)

    def named_structure(self, name: Token) -> str:
        return name[1:-1]

    def numbered_structure(self, position: Token) -> int:
        return _steps(float(position))

    def reaching(self, term: Term) -> Expectation:
        path = _shallow(term)
        if not isinstance(path, Until) or path != Until(TRUE, path.goal) or is_temporal(path.goal):
            raise Unsupported('a reward is taken over F "goal", C<=k or I=k, and over no other path formula')
        return Expectation(None, "F", goal=path.goal)

    def cumulative(self, _: Token, comparison: Token, value: Term) -> Expectation:
        if comparison != "<=":
            raise InputError("the total of k steps is written C<=k")
        return Expectation(None, "C", steps=_steps(value))

    def instant(self, _: Token, __: Token, value: Term) -> Expectation:
        return Expectation(None, "I", steps=_steps(value))

    def scope(self, states: Term, *words: Token) -> Scope:
        return _state_formula(_shallow(states)), set(map(str, words))

    def filter(self, word: Token, term: Term, states: Term | None) -> Term:
        operator = {"&": "forall", "|": "exists", "+": "sum"}.get(word, str(word))
        if operator in ("print", "printall"):  # every state's value is reported anyway
            return term
        if operator not in (*_OF_NUMBERS, *_OF_CONDITIONS, "state", "first"):
            raise Unsupported(f"the filter {operator} is not supported; every state's value is reported")
        if operator in (_OF_CONDITIONS if is_query(operand := self._admitted(term)) else _OF_NUMBERS):
            raise Unsupported(
                f"the filter {operator} needs a {'condition' if is_query(operand) else 'query'}"
            )
        return Filter(operator, operand, TRUE if states is None else _state_formula(_shallow(states)))

    def window(self, comparison: Token, value: Term) -> Window:
        k = _steps(value)
        return {"<=": (0, k), "<": (0, k - 1), ">=": (k, None), ">": (k + 1, None)}[comparison]

    def at(self, _: Token, value: Term) -> Window:
        return _steps(value), _steps(value)

    def between(self, first: Term, last: Term) -> Window:
        if _steps(last) < _steps(first):
            raise Unsupported(f"no step lies within the bound [{_steps(first)},{_steps(last)}]")
        return _steps(first), _steps(last)

    def next(self, _: Token, goal: Term) -> Until:
        return Until(TRUE, as_formula(goal), 1, 1)

    def unary(self, letter: Token, window: Window | None, term: Term) -> Until:
        if letter == "F":
            return _until(TRUE, as_formula(term), window)
        return _until(TRUE, negate(as_formula(term)), window, negated=True)

    def binary(self, before: Term, letter: Token, window: Window | None, after: Term) -> Until:
        left, right = as_formula(before), as_formula(after)
        if letter == "U":
            return _until(left, right, window)
        if letter == "R":
            return _until(negate(left), negate(right), window, negated=True)
        # PRISM's definition. Without a window `left` is redundant in it, and would blur the bounds.
        stay = And((left, negate(right))) if window and window[0] else negate(right)
        return _until(stay, And((negate(left), negate(right))), window, negated=True)

    def long_run(self, *_: Any) -> NoReturn:
        raise Unsupported("long-run queries are not supported, since no finite part of a run decides them")

    def for_ever(self, _: Token) -> NoReturn:
        raise Unsupported('a total without an end is not supported; write C<=k, or F "goal"')

    def quantified(self, *_: Any) -> NoReturn:
        raise Unsupported('CTL is not supported; E [ F "a" ] is Pmaxmax>0 [ F "a" ]')

    def OBJECTIVES(self, _: Token) -> NoReturn:
        """By its word, which comes before any fault in its arguments."""
        raise Unsupported("multi-objective queries and quantiles are not supported")

    def conditioned(self, *_: Any) -> NoReturn:
        raise Unsupported("conditional probabilities are not supported")

    def budget(self, _: Token) -> NoReturn:
        raise Unsupported("a path can be bounded by its steps, but not by a reward")
