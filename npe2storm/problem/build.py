"""From the keys of a problem to a Problem, with the rules that span several tables."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from npe2storm.arrays import Floats, mesh
from npe2storm.data.simulator import Simulator
from npe2storm.data.transitions import Actions
from npe2storm.data.usercode import UserCode
from npe2storm.errors import InputError, suggest
from npe2storm.pctl.names import check_name
from npe2storm.pctl.parser import Property, parse
from npe2storm.problem.definition import Problem, located
from npe2storm.problem.recorded import build_log
from npe2storm.problem.schema import (
    KNOWN_LAW_METHODS,
    MAX_ACTIONS,
    Estimator,
    Lipschitz,
    ProblemFile,
    Side,
    Widths,
)
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.axis import axis_over
from npe2storm.space.grid import Grid
from npe2storm.space.inequality import Inequality
from npe2storm.space.regions import Boxes, Region
from npe2storm.space.states import BUILT_IN_LABELS, MAYBE_PREFIX

MAX_BOXES = 10_000  # in one region
Settings = TypeVar("Settings", Estimator, Lipschitz)


def make_problem(keys: Mapping[str, Any], folder: Path | str = ".", name: str = "problem") -> Problem:
    """A problem from the tables of a problem file, given as a dict. Its "data" may also be
    `{"simulator": function, "samples": n}`, `{"table": data frame}` or `{"x": array, "x_next": array}`."""
    return build(dict(keys), Path(folder), name, None)


def build(written: dict[str, Any], folder: Path, name: str, path: Path | None) -> Problem:
    source = str(path or name)
    with located(source, ""):
        keys = ProblemFile.model_validate(written)
    _check_names(keys, source)
    _check_use(keys, source)
    domain = Grid(tuple(axis_over(name, *v.range, v.edge) for name, v in keys.state.items()))
    with located(source, "inputs" if keys.inputs else "actions"):
        actions = _actions(keys)
    regions, properties = {}, {}
    for label, shape in keys.regions.items():
        with located(source, f"regions.{label}"):
            regions[label] = _region(shape, domain)
    for title, text in keys.properties.items():
        with located(source, f"properties.{title}"):
            properties[title] = Property(" ".join(text.split()), parse(text), title)
    with located(source, "initial"):
        initial = _initial(keys.initial, domain)
    with located(source, "data.simulator"):
        function = _code(keys.data.simulator, folder)
        if function is not None and not callable(function):
            raise InputError(f'expected "file.py:name" or a function, not {function!r}')
    with located(source, "data.law"):
        law = _code(keys.data.law, folder)
    with located(source, "data"):
        log = build_log(keys, folder, domain, actions)
    with located(source, "estimator.bandwidth"):
        estimator = _per_variable(keys.estimator, domain)
    with located(source, "lipschitz"):
        _require_variables(keys.lipschitz.next, domain)
        ranges = {name: keys.lipschitz.next.get(name, v.range) for name, v in keys.state.items()}
        lipschitz = _per_variable(keys.lipschitz, domain).model_copy(update={"next": ranges})
    actions = actions or (None if log else Actions.named())
    simulator = Simulator(function, domain, actions, keys.data.vectorized) if function and actions else None
    problem = Problem(
        name, path, folder, keys, domain, regions, initial, properties, actions, simulator, log, law,
        estimator, lipschitz, keys.assumptions,
    )  # fmt: skip
    problem.check_properties(len(actions or ()) > 1)
    if problem.cells or (properties and estimator.error is None):
        problem.grid()  # so that a missing or oversized grid is refused before any sampling
    return problem


def _check_names(keys: ProblemFile, source: str) -> None:
    for table in ("state", "inputs", "actions", "properties"):
        for name in getattr(keys, table):
            with located(source, table):
                if not name or name != name.strip() or not name.isprintable():
                    raise InputError(f"the name {name!r} must be one line of text with no spaces around it")
                if table in ("state", "inputs") and as_text(name) != name:
                    raise InputError(f"the name {name!r} must not start with = + - or @; rename it")
    for label in keys.regions:
        with located(source, f"regions.{label}"):
            check_name(label, "region")
            if label in BUILT_IN_LABELS or label.startswith(MAYBE_PREFIX):
                taken = ", ".join([*BUILT_IN_LABELS, MAYBE_PREFIX + "..."])
                raise InputError(f"the labels {taken} are built in; rename the region")
    columns = [f"{name}{end}" for name in keys.state for end in ("", "_next", "_lo", "_hi")]
    columns += [*keys.inputs, "action", *(("property", "step", "state") if keys.inputs else ())]
    for column, count in Counter(columns).items():
        if count > 1 and (column in keys.inputs or column in keys.state):
            raise InputError(
                f"{source}: the name {column!r} is taken by another column of the samples or results; "
                f'rename it, and say column = "{column}" if a data file calls it so'
            )


def _check_use(keys: ProblemFile, source: str) -> None:
    """A key that would have no effect is an error."""
    method = keys.estimator.method
    with located(source, "data.law"):
        if keys.data.law is None and method in KNOWN_LAW_METHODS:
            raise InputError(f'is missing; method "{method}" needs law = "file.py:name"')
        if keys.data.law is not None and method not in KNOWN_LAW_METHODS:
            raise InputError(f'has no effect under method "{method}"; remove it, or use method "model-based"')
    if keys.data.given("file", "table"):
        return
    entries = {f"state.{name}": variable for name, variable in keys.state.items()}
    for key, entry in (entries | {f"inputs.{name}": entry for name, entry in keys.inputs.items()}).items():
        for idle in entry.given("column", *(["lag"] if keys.data.x is None else [])):
            raise InputError(f"{source}: {key}: {idle} has no effect without a data file; remove it")


def _actions(keys: ProblemFile) -> Actions | None:
    if keys.inputs and keys.actions:
        raise InputError("give either [inputs] or [actions], not both")
    if keys.inputs:
        levels = [np.array(entry.choices) for entry in keys.inputs.values()]
        if (count := prod(map(len, levels))) > MAX_ACTIONS:
            raise InputError(
                f"{count:,} combinations are beyond the limit of {MAX_ACTIONS:,}; use fewer levels"
            )
        inputs = mesh(levels)
        names = tuple(map(",".join, product(*map(_level_names, keys.inputs, levels))))
        return Actions(names, inputs, tuple(keys.inputs), pooled=True)
    if not keys.actions:
        return None
    (first, width), *others = ((name, len(u)) for name, u in keys.actions.items())
    for name, other in others:
        if other != width:
            raise InputError(f"{first} has {width} inputs but {name} has {other}; give each action as many")
    prefix = "u"
    while any(f"{prefix}{i + 1}" in keys.state for i in range(width)):
        prefix += "_"
    inputs = np.array(list(keys.actions.values()), float)
    return Actions(tuple(keys.actions), inputs, tuple(f"{prefix}{i + 1}" for i in range(width)))


def _level_names(name: str, levels: Floats) -> list[str]:
    short = [f"{name}={level:g}" for level in levels]
    return short if len(set(short)) == len(short) else [f"{name}={level}" for level in levels]


def _region(shape: Any, domain: Grid) -> Region:
    if isinstance(shape, str):
        return Inequality.parse(shape, domain.names)
    shape = [shape] if isinstance(shape, dict) else shape
    if not isinstance(shape, list | tuple) or not shape or not all(isinstance(box, dict) for box in shape):
        raise InputError(
            f"expected boxes, as in [{{ {domain.names[0]} = [0, 1] }}], or an inequality in quotes"
        )
    if len(shape) > MAX_BOXES:
        raise InputError(f"has more than the limit of {MAX_BOXES:,} boxes")
    corners = [_corners(box, domain) for box in TypeAdapter(list[dict[str, Side]]).validate_python(shape)]
    for lo, hi in corners:
        for axis, start, end in zip(domain.axes, lo, hi):
            if not axis.leaves and (start > axis.hi or end < axis.lo):
                raise InputError(f'{axis.name} has edge = "{axis.edge}", so the box must overlap its range')
            spills = -np.inf < start < axis.lo < end < axis.hi or axis.lo < start < axis.hi < end < np.inf
            if axis.wraps and spills:
                raise InputError(f"{axis.name} wraps around; write a side that crosses its edge as two boxes")
    return Boxes(*np.swapaxes(corners, 0, 1))


def _initial(sides: dict[str, tuple[float, float]], domain: Grid) -> tuple[Floats, Floats] | None:
    if not sides:
        return None
    lo, hi = _corners(sides, domain)
    for axis, *ends in zip(domain.axes, lo, hi):
        if (
            ends[0] > axis.hi
            or ends[1] < axis.lo
            or any(np.isfinite(e) and not axis.lo <= e <= axis.hi for e in ends)
        ):
            raise InputError(
                f"{axis.name} reaches beyond its range [{axis.lo:g}, {axis.hi:g}]; move it or widen the range"
            )
    return lo, hi


def _corners(sides: dict[str, tuple[float, float]], domain: Grid) -> tuple[Floats, Floats]:
    _require_variables(sides, domain)
    lo, hi = np.array([sides.get(name, (-np.inf, np.inf)) for name in domain.names]).T
    return lo, hi


def _require_variables(names: Iterable[str], domain: Grid) -> None:
    for name in names:
        if name not in domain.names:
            raise InputError(f"{name!r} is not a state variable; {suggest(name, domain.names)}")


def _per_variable(settings: Settings, domain: Grid) -> Settings:
    """With one bandwidth for each variable, where numbers were given."""
    if isinstance(widths := settings.bandwidth, str):
        return settings
    d = len(domain.axes)
    if {len(widths.x), len(widths.y)} - {1, d}:
        raise InputError(
            f"give one bandwidth, or {d}, or {{ x = ..., y = ... }} for the present and next state"
        )
    x, y = (side * (d // len(side)) for side in (widths.x, widths.y))
    return settings.model_copy(update={"bandwidth": Widths(x=x, y=y)})


def _code(given: Any, folder: Path) -> Any:
    return UserCode.find(given, folder) if isinstance(given, str) else given
