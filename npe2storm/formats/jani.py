"""JANI models and their properties (https://jani-spec.org).

Storm lacks `sgn`, and is wrong about `%` and `pow` of negative numbers, so expressions are respelt for it.
It also mirrors thresholds and drops properties, so they are put into PRISM's language here instead.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.errors import InputError, Unsupported
from npe2storm.formats.common import legal_names
from npe2storm.formats.program import INTEGERS, Program, constant_value, given_value, require_within
from npe2storm.formats.streams import open_text
from npe2storm.imdp import IntervalMDP, ModelError, Reward
from npe2storm.pctl.parser import value_of_constant

Json = Any

_INFIX = {"∧": "&", "∨": "|", "⇒": "=>", "≠": "!=", "≤": "<=", "≥": ">="} | {sign: sign for sign in "=<>+-*/"}
_FUNCTIONS = {"%": "mod"} | {name: name for name in ("min", "max", "pow", "log", "floor", "ceil")}
_MIRRORED = {"<": ">", ">": "<", "≤": "≥", "≥": "≤"}
_FILTERS = {"∀": "forall", "∃": "exists"}
_STATES = {"initial": '"init"', "deadlock": '"deadlock"', "timelock": "false"}
_QUERIES = "Pmin", "Pmax", "Emin", "Emax"
_OPERANDS = {
    "exp",
    "left",
    "right",
    "if",
    "then",
    "else",
    "value",
    "body",
    "args",
    "index",
    "length",
    "elements",
}
_MATHEMATICAL = {"e": np.e, "π": np.pi}


def read_jani(path: Path, constants: Mapping[str, float]) -> Program:
    with _well_formed():
        model = _Model(path, constants)
        document = model.respelt({key: part for key, part in model.document.items() if key != "properties"})
        for owner in (document, *document["automata"]):
            for variable in owner.get("variables", []):
                _give_range(variable)
        earns = {each["name"]: each["name"] for each in document.get("variables", []) if _is_reward(each)}
        definitions = {name: _literal(value) for name, value in model.values.items()}
        return Program(".jani", json.dumps(document), None, [], definitions, [], earns, False)


def read_properties(
    path: Path, constants: Mapping[str, float], model: IntervalMDP
) -> tuple[IntervalMDP, list[tuple[str, str, str | None]]]:
    """For a file that has been built: the model with the names and the rewards that its properties use, and
    each one's name, its text, and why it is refused, if it is."""
    jani, names, found = _Model(path, constants), legal_names(model.variables), []
    writer = _Writer(jani, names, model)
    for number, entry in enumerate(jani.document.get("properties", []), 1):
        name, text, refusal = f"property {number}", json.dumps(entry, ensure_ascii=False), None
        try:
            with _well_formed():
                name, text = entry["name"], json.dumps(entry["expression"], ensure_ascii=False)
                text = writer.text(entry["expression"], outermost=True)
        except InputError as error:
            refusal = str(error)
        found.append((name, text, refusal))
    variables = {names[name]: values for name, values in model.variables.items()}
    return replace(model, variables=variables, rewards=model.rewards | writer.rewards), found


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise ModelError(
            f"line {error.lineno}, column {error.colno}: this is not JSON ({error.msg})"
        ) from None
    except KeyError as error:
        raise ModelError(f"this is not valid JANI: {error} is missing") from None
    except (TypeError, AttributeError, IndexError, RecursionError) as error:
        raise ModelError(f"this is not valid JANI: {error}") from None


class _Model:
    def __init__(self, path: Path, constants: Mapping[str, float]) -> None:
        with open_text(path) as file:
            self.document = json.load(file)
        if (kind := self.document["type"]) not in ("mdp", "dtmc"):
            raise ModelError(f"the model must be an mdp or a dtmc, not a {kind}")
        self.functions = {each["name"]: each for each in self.document.get("functions", [])}
        self.values: dict[str, Json] = {}
        for entry in self.document.pop("constants", []):
            name, kind = entry["name"], _base_type(entry).replace("real", "double")
            value = given_value(name, kind, "value" in entry, constants)
            self.values[name] = constant_value(
                name, kind, self.value(entry["value"]) if value is None else value
            )

    def value(self, expression: Json) -> float:
        return value_of_constant(_Writer(self, {}, None).text(expression))

    def respelt(self, part: Json, key: str = "", hidden: frozenset[str] = frozenset()) -> Json:
        """With the constants' values in place of their names, unless a function's parameter hides one."""
        if isinstance(part, list):
            return [self.respelt(each, key, hidden) for each in part]
        if key in ("lower-bound", "upper-bound", "initial-value") and not re.search(
            '"a[vc]"', json.dumps(part)
        ):
            value = self.value(part) if isinstance(part, dict | str) else part
            return int(value) if isinstance(value, float) and value % 1 == 0 else value
        if isinstance(part, str) and key in _OPERANDS and part not in hidden:
            return self.values.get(part, part)
        if not isinstance(part, dict):
            return part
        hidden |= {each["name"] for each in part.get("parameters", [])}
        part = {name: self.respelt(each, name, hidden) for name, each in part.items()}
        match _derived(part):
            case {"op": "%", "left": a, "right": b}:  # Storm's own is wrong for a negative multiple
                return _op("-", a, _op("*", b, {"op": "floor", "exp": _op("/", a, b)}))
            case {"op": "pow", "left": base, "right": n} if not (isinstance(base, int | float) and base >= 0):
                # It takes pow(-2, n) for -pow(2, n).
                is_odd = _op("≠", _op("*", {"op": "floor", "exp": _op("/", n, 2)}, 2), n)
                sign = _ite(_op("∧", _op("<", base, 0), is_odd), -1, 1)
                return _op("*", sign, _op("pow", _derived({"op": "abs", "exp": base}), n))
            case other:
                return other


def _op(operator: str, left: Json, right: Json) -> Json:
    return {"op": operator, "left": left, "right": right}


def _ite(condition: Json, then: Json, otherwise: Json) -> Json:
    return {"op": "ite", "if": condition, "then": then, "else": otherwise}


def _derived(expression: Json) -> Json:
    """An operator that Storm or PRISM lacks, by those that they have."""
    match expression:
        case {"op": "sgn", "exp": x}:
            return _ite(_op("<", x, 0), -1, _ite(_op(">", x, 0), 1, 0))
        case {"op": "abs", "exp": x}:
            return _op("max", x, _op("-", 0, x))
        case {"op": "trc", "exp": x}:
            return _ite(_op("<", x, 0), {"op": "ceil", "exp": x}, {"op": "floor", "exp": x})
        case {"op": "exp", "exp": x}:
            return _op("pow", np.e, x)
        case {"constant": name}:
            return _MATHEMATICAL[name]
    return expression


def _base_type(variable: Json) -> str:
    kind = variable["type"]
    return kind if isinstance(kind, str) else str(kind["base"] if kind["kind"] == "bounded" else kind["kind"])


def _is_reward(variable: Json) -> bool:
    return bool(variable.get("transient")) and _base_type(variable) in ("int", "real")


def _give_range(variable: Json) -> None:
    if _base_type(variable) == "int" and not variable.get("transient"):
        widest: Json = {
            "kind": "bounded",
            "base": "int",
            "lower-bound": INTEGERS[0],
            "upper-bound": INTEGERS[1],
        }
        kind = variable["type"] = widest | ({} if variable["type"] == "int" else variable["type"])
        start = variable.get("initial-value", kind["lower-bound"])
        require_within(variable["name"], kind["lower-bound"], start, kind["upper-bound"])


def _literal(value: Json) -> str:
    return f"({json.dumps(value)})" if value < 0 else json.dumps(value)


class _Writer:
    """Puts an expression or a property into PRISM's language. `rewards` gets those that it had to add."""

    def __init__(self, jani: _Model, names: Mapping[str, str], model: IntervalMDP | None) -> None:
        self.jani, self.names, self.model = jani, names, model
        self.rewards: dict[str, Reward] = {}

    def text(self, expression: Json, outermost: bool = False) -> str:
        words, bracket = self.text, "{}" if outermost else "({})"
        match _derived(expression):
            case bool() | int() | float() as value:
                return _literal(value)
            case str(name):
                return self._name(name)
            case {"op": "filter", "fun": "values", "values": values}:  # every state's value is reported
                return words(values, outermost)
            case {"op": "filter", "fun": function, "values": values, "states": states}:
                return f"filter({_FILTERS.get(function, function)}, {words(values, True)}, {words(states)})"
            case {"op": "Pmin" | "Pmax" | "Emin" | "Emax"}:
                return self._query(expression, "=?")
            case {"op": sign, "left": {"op": str(query)} as left, "right": right} if (
                sign in _MIRRORED and query in _QUERIES
            ):
                return self._query(left, f"{_INFIX[sign]}{words(right)}")
            case {"op": sign, "left": left, "right": {"op": str(query)} as right} if (
                sign in (*_MIRRORED, "=", "≠") and query in _QUERIES
            ):
                return words(_op(_MIRRORED.get(sign, sign), right, left), outermost)
            case {"op": "=" | "≠" as sign, "left": {"op": str(query)} as left, "right": right} if (
                query in _QUERIES
            ):
                both = _op("∧", _op("≥", left, right), _op("≤", left, right))
                return words(both if sign == "=" else {"op": "¬", "exp": both}, outermost)
            case {"op": "U" | "W" | "R" as letter, "left": left, "right": right}:
                return bracket.format(f"{words(left)} {letter}{self._window(expression)} {words(right)}")
            case {"op": "F" | "G" as letter, "exp": operand}:
                return bracket.format(f"{letter}{self._window(expression)} {words(operand)}")
            case {"op": sign, "left": left, "right": right} if sign in _INFIX:
                return bracket.format(f"{words(left)} {_INFIX[sign]} {words(right)}")
            case {"op": "¬", "exp": operand}:
                return bracket.format(f"!{words(operand)}")
            case {"op": "ite", "if": condition, "then": then, "else": otherwise}:
                return bracket.format(f"{words(condition)} ? {words(then)} : {words(otherwise)}")
            case {"op": name} as call if name in _FUNCTIONS:
                arguments = [words(call[key], True) for key in ("left", "right", "exp") if key in call]
                return f"{_FUNCTIONS[name]}({', '.join(arguments)})"
            case {"op": "call", "function": name, "args": arguments}:
                function = self.jani.functions[name]
                given = {each["name"]: words(value) for each, value in zip(function["parameters"], arguments)}
                return _Writer(self.jani, {**self.names, **given}, self.model).text(function["body"])
            case {"op": name} if name in _STATES:
                return _STATES[name]
        raise Unsupported(f"JANI's operator {expression['op']} is not supported")

    def _name(self, name: str) -> str:
        if name in self.names:
            return self.names[name]
        if name in self.jani.values:
            return _literal(self.jani.values[name])
        for variable in self.jani.document.get("variables", []) if self.model else ():
            if variable["name"] == name and "initial-value" in variable:  # Storm drops one that never changes
                return self.text(variable["initial-value"])
        raise Unsupported(f"{name} is no constant{' or variable' if self.model else ''} of the model")

    def _window(self, path: Json) -> str:
        if "time-bounds" in path or "reward-bounds" in path:
            raise Unsupported("a path can be bounded by its steps, but not by a time or a reward")
        bounds = path.get("step-bounds", {})
        first, last = (
            f"{self.jani.value(bounds[side]) + shift * bounds.get(f'{side}-exclusive', False):.0f}"
            if side in bounds
            else None
            for side, shift in (("lower", 1), ("upper", -1))
        )
        if first and last:
            return f"[{first},{last}]"
        return f">={first}" if first else "<0" if last == "-1" else f"<={last}" if last else ""

    def _query(self, query: Json, test: str) -> str:
        if query["op"][0] == "P":
            return f"{query['op']}{test} [ {self.text(query['exp'], True)} ]"
        accumulate = set(query.get("accumulate", ()))
        if "time-instant" in query or "reward-instants" in query or "time" in accumulate:
            raise Unsupported("a reward is taken over steps, and not over time or another reward")
        if "step-instant" in query and "reach" not in query:
            total = f"{'C<=' if accumulate else 'I='}{self.jani.value(query['step-instant']):.0f}"
        elif "reach" in query and accumulate and "step-instant" not in query:
            total = f"F {self.text(query['reach'])}"
        else:
            raise Unsupported("a reward is taken at a step, or added up until a step or a goal")
        name = self._reward(query["exp"], accumulate or {"exit"})
        return f'R{{"{name}"}}{query["op"][1:]}{test} [ {total} ]'

    def _reward(self, earned: Json, accumulate: set[str]) -> str:
        """A transient variable has one value in a state, which counts on `exit`, and one in the `steps`."""
        model = self.model
        assert model
        if isinstance(earned, str) and earned in model.rewards:
            name, whole = earned, model.rewards[earned]
        else:
            try:
                name = _literal(value := self.jani.value(earned))
            except InputError:
                raise Unsupported("a reward must be a transient variable or a constant") from None
            whole = Reward(np.full(model.n_states, value), np.full(model.n_rows, value))
        counted = Reward(whole.state * ("exit" in accumulate), whole.action * ("steps" in accumulate))
        is_whole = np.array_equal(counted.state, whole.state) and np.array_equal(counted.action, whole.action)
        if not (is_whole and name in model.rewards):
            name = f"{name} on {' and '.join(sorted(accumulate))}"
            self.rewards[name] = counted
        return name
