"""Storm builds PRISM programs and JANI models. Their reachable states come in its order."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import stormpy

from npe2storm.engines.storm import Refusal, from_stormpy, interruptibly, reason
from npe2storm.formats import format_of, reading, text
from npe2storm.formats.prism_program import Program, constant_text, read_program, unescaped
from npe2storm.imdp import IntervalMDP, ModelError, valuation

_OUT_OF_BOUNDS_VARIABLE = "_OutOfBoundsBit"  # Storm's name
_FILTERS = {
    "argm": "argmin",
    "values": "print",
    "min": "min",
    "max": "max",
    "sum": "sum",
    "average": "avg",
    "number": "count",
    "for all": "forall",
    "exists": "exists",
}


def build(file: Path, constants: Mapping[str, float]) -> IntervalMDP:
    with reading(file):
        if format_of(file) == ".jani":
            return _build_jani(file, constants)
        return _build_program(read_program(file, constants))


def _build_program(program: Program) -> IntervalMDP:
    try:
        with TemporaryDirectory() as folder:
            (file := Path(folder) / "program.prism").write_text(program.text, encoding="utf-8")
            # Simplifying would drop the variables that never change.
            parsed = stormpy.parse_prism_program(str(file), prism_compatibility=True, simplify=False)
        parsed = parsed.substitute_formulas().substitute_constants()
        if not parsed.has_initial_states_expression:
            local = [variable for module in parsed.modules for variable in module.integer_variables]
            _check_initial_values([*parsed.global_integer_variables, *local])
        built = _explore(parsed, stormpy.Interval if program.has_intervals else float)
        return from_stormpy(built, partial(_in_the_users_words, program))
    except Refusal as error:
        raise ModelError(program.explain(reason(error))) from None


def _check_initial_values(variables: Iterable[Any]) -> None:
    for variable in variables:
        parts = (
            variable.lower_bound_expression,
            variable.initial_value_expression,
            variable.upper_bound_expression,
        )
        if all(part is not None for part in parts):
            low, value, high = (part.evaluate_as_int() for part in parts)
            if not low <= value <= high:
                raise ModelError(
                    f"{unescaped(variable.name)} starts at {value}, outside its range [{low}..{high}]"
                )


def _in_the_users_words(program: Program, parts: dict[str, Any]) -> None:
    variables = {name: parts["variables"][name] for name in program.variables if name in parts["variables"]}
    for key, entries in (("variables", variables | parts["variables"]), ("labels", parts["labels"])):
        parts[key] = {unescaped(name): values for name, values in entries.items()}
    parts["action_names"] = [unescaped(name) for name in parts["action_names"]]
    parts["rewards"] = {name: parts["rewards"][f"r{i}"] for i, name in enumerate(program.rewards)}
    parts["definitions"] = program.definitions
    _refuse_leaving_a_range(parts)


def _explore(description: Any, number_type: Any) -> Any:
    """Storm's own checks would refuse 0.7 + 0.2 + 0.1, so an update beyond a range leads to a marked state,
    and the rows are checked like those of any file."""
    options = stormpy.BuilderOptions()
    options.set_build_all_labels()
    options.set_build_all_reward_models()
    options.set_build_choice_labels()
    options.set_build_state_valuations()
    options.set_add_out_of_bounds_state()
    return interruptibly(lambda: stormpy.build_model[number_type](description, options=options))


def _refuse_leaving_a_range(parts: dict[str, Any]) -> None:
    beyond = parts["variables"].pop(_OUT_OF_BOUNDS_VARIABLE, None)
    if beyond is None or not beyond.any():
        return
    rows = np.searchsorted(parts["row_start"], np.flatnonzero(beyond[parts["target"]]), side="right") - 1
    state = np.searchsorted(parts["state_start"], rows[0], side="right") - 1
    action = parts["action_names"][parts["action"][rows[0]]]
    raise ModelError(
        f"in the state {valuation(parts['variables'], state)}, a command [{action}] takes a variable out "
        "of its range; widen the range, or narrow the guard"
    )


def _build_jani(file: Path, constants: Mapping[str, float]) -> IntervalMDP:
    try:
        description, _, definitions = _parse_jani(file, constants)
        model = from_stormpy(_explore(description, float), _refuse_leaving_a_range)
        return replace(model, definitions=definitions)
    except Refusal as error:
        raise ModelError(reason(error)) from None


def jani_properties(file: Path, constants: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    """The name and the text of each property in a file that has been built."""
    for entry in _parse_jani(file, constants)[1]:
        words = re.sub(r"\b([UFCI])(steps|rew)\b", r"\1", str(entry.get_raw_formula()))
        # stormpy tells a property's filter only in this sentence.
        if found := re.search(r"Obtain (.*) the '(.*)'-states with values described by '", str(entry)):
            operator = next((word for key, word in _FILTERS.items() if key in found[1]), "unknown")
            words = words if operator == "print" else f"filter({operator}, {words}, {found[2]})"
        yield entry.get_name(), words


def _parse_jani(file: Path, constants: Mapping[str, float]) -> tuple[Any, list[Any], dict[str, str]]:
    """The model, its properties, and its constants' values."""
    with text.open_text(file) as stream:
        description, properties = stormpy.parse_jani_model_from_string(source := stream.read())
    if (kind := description.model_type.name.lower()) not in ("mdp", "dtmc"):
        raise ModelError(f"the model must be an mdp or a dtmc, not a {kind}")
    values = dict(_jani_values(description, constants))
    assignments = ",".join(f"{name}={value}" for name, value in values.items())
    description, properties = stormpy.instantiate_constants(description, assignments, properties)
    return description, properties, _jani_numbers(source) | values


def _jani_numbers(source: str) -> dict[str, str]:
    """The constants that are plain values, which stormpy does not tell."""
    values = {entry["name"]: entry.get("value") for entry in json.loads(source).get("constants", [])}
    return {name: json.dumps(value) for name, value in values.items() if isinstance(value, int | float)}


def _jani_values(description: Any, constants: Mapping[str, float]) -> Iterable[tuple[str, str]]:
    for constant in description.constants:
        name, kind = constant.name, constant.type
        if constant.defined and name in constants:
            raise ModelError(f"the model defines the constant {name} itself; drop one of its values")
        if not constant.defined:
            if name not in constants:
                raise ModelError(f"the constant {name} has no value; give --const {name}=VALUE")
            declared = "bool" if kind.is_boolean else "int" if kind.is_integer else "double"
            yield name, constant_text(name, declared, constants[name])
