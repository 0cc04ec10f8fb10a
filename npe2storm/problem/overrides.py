"""Keys that are changed on the command line, as in `--set state.x.cells=40`."""

import re
import tomllib
from contextlib import suppress
from typing import Any

from npe2storm.errors import InputError, suggest

_PART = r"""(?:"([^"]*)"|'([^']*)'|([^."'=]+))"""


def overridden(keys: dict[str, Any], setting: str) -> dict[str, Any]:
    """`keys`, as `Section.as_given` has them, after `key.path=value`. An empty value removes the key."""
    if not (found := re.fullmatch(rf"(?P<path>{_PART}(?:\.{_PART})*) *=(?P<value>.*)", setting, re.DOTALL)):
        raise InputError("expected a key and its value, as in data.samples=5000")
    path = ["".join(forms).strip() for forms in re.findall(_PART, found["path"].strip())]
    return _with(keys, path, _value(found["value"].strip()))


def _value(text: str) -> Any:
    """What is neither TOML nor a number is text, whose quotes a shell would have taken anyway."""
    with suppress(ValueError, RecursionError):
        (value,) = tomllib.loads(f"value = {text}").values()
        return value
    with suppress(ValueError):
        return float(text)
    return text or None


def _with(table: dict[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    key, *rest = path
    if value is None and key not in table:
        raise InputError(f"there is no {key} to remove; {suggest(key, table)}")
    if rest:
        if not isinstance(inner := table.get(key, {}), dict):
            raise InputError(f"{key} is no table, so it has no {rest[0]}; set {key} as a whole")
        value = _with(inner, rest, value)
    return {name: entry for name, entry in (table | {key: value}).items() if entry is not None}
