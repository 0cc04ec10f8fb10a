"""A PRISM program or a JANI model, respelt so that Storm builds what its author meant."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from npe2storm.imdp import ModelError

ESCAPE = "__npe2storm"  # follows the names that only Storm reserves
INTEGERS = -(2**31), 2**31 - 1  # the range of one that has none, as in PRISM; without it Storm crashes
_STORMS_LINE = r"(?:Parsing error at |(?:Error in \S+, )?\bline '?)([0-9]+)(?::[0-9]+|')?"


@dataclass(frozen=True)
class Program:
    suffix: str
    text: str
    with_loops: str | None  # the same with a loop in every state, if a PRISM program's states earn
    origins: list[int]  # the user's line for each line of the text, if they have one
    definitions: dict[str, str]  # of constants and formulas, in PRISM's language
    variables: list[str]  # in the order of their declaration
    rewards: dict[str, str]  # the user's name for each of Storm's
    has_intervals: bool

    def explain(self, message: str) -> str:
        """Storm's message, in terms of the user's text."""

        def place(found: re.Match[str]) -> str:
            return f"line {self.origins[min(int(found[1]), len(self.origins)) - 1]}"

        message = re.sub(r", here: .*| in file '?\S*\.(prism|jani)'?", "", message)
        return unescaped(re.sub(_STORMS_LINE, place, message) if self.origins else message)


def unescaped(words: str) -> str:
    return words.replace(ESCAPE, "")


def constant_value(name: str, kind: str, value: float) -> bool | int | float:
    """As its declared type."""
    if kind == "bool" and value in (0, 1):
        return bool(value)
    if kind == "int" and value % 1 == 0:
        return int(value)
    if kind == "double" and abs(value) < float("inf"):
        return float(value)
    raise ModelError(f"the constant {unescaped(name)} is declared {kind}, so it cannot be {value:g}")


def given_value(name: str, kind: str, is_defined: bool, constants: Mapping[str, float]) -> float | None:
    """What the user gave for a constant that the model leaves open."""
    if is_defined and name in constants:
        raise ModelError(f"the model defines the constant {name} itself; drop one of its values")
    if not is_defined and name not in constants:
        raise ModelError(f"the constant {name} has no value; give --const {name}=VALUE")
    return None if is_defined else constant_value(name, kind, constants[name])


def require_within(name: str, low: float, start: float, high: float) -> None:
    if not low <= start <= high:
        raise ModelError(f"{unescaped(name)} starts at {start}, outside its range [{low}..{high}]")
