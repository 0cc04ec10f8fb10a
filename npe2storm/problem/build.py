"""From the keys of a problem to a Problem, with the rules that span several tables."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from npe2storm.arrays import Floats, mesh
from npe2storm.data.simulator import Simulator
from npe2storm.data.transitions import Actions
from npe2storm.data.usercode import UserCode
from npe2storm.errors import InputError, suggest
from npe2storm.pctl.names import check_name
from npe2storm.pctl.parser import Property, parse
from npe2storm.pctl.syntax import names_no_policy
from npe2storm.problem.closed_loop import (
    actions_of,
    build_controller,
    build_environment,
    closed_loop,
    inputs_of,
)
from npe2storm.problem.definition import Problem, built_in_labels, located
from npe2storm.problem.equations import build_equations, method_of
from npe2storm.problem.recorded import build_log
from npe2storm.problem.regions import build_initial, build_region, require_variables
from npe2storm.problem.schema import (
    EPISODES,
    KNOWN_LAW_METHODS,
    MAX_ACTIONS,
    Estimator,
    Input,
    Lipschitz,
    ProblemFile,
    Widths,
)
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.grid import Grid
from npe2storm.space.initial import Box
from npe2storm.space.starts import IndependentStarts, StartLaw, distribution
from npe2storm.space.states import MAYBE_PREFIX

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
    method = method_of(keys, source)
    _check_use(keys, source)
    domain = Grid(tuple(variable.axis(name) for name, variable in keys.state.items()))
    with located(source, "data.environment"):
        environment = build_environment(keys, folder)
    with located(source, "inputs" if keys.inputs else "actions"):
        actions = _actions(keys, inputs_of(environment, keys) if environment else keys.inputs)
        actions = actions_of(environment, actions) if environment else actions
    regions, properties = {}, {}
    for label, shape in keys.regions.items():
        with located(source, f"regions.{label}"):
            regions[label] = build_region(shape, domain)
    for title, text in keys.properties.items():
        with located(source, f"properties.{title}"):
            properties[title] = Property(" ".join(text.split()), parse(text), title)
    with located(source, "initial"):
        initial, starts = _initial(keys, domain, environment is not None)
    with located(source, "data.simulator"):
        function = _code(keys.data.simulator, folder)
        if function is not None and not callable(function):
            raise InputError(f'expected "file.py:name" or a function, not {function!r}')
    with located(source, "data.law"):
        law = _code(keys.data.law, folder)
    disturbances = tuple(entry.named(name) for name, entry in keys.disturbances.items())
    if actions or not keys.data.given("file", "table", "x"):
        actions = replace(actions or Actions.named(), disturbances=disturbances)
    with located(source, "data"):
        log = build_log(keys, folder, domain, actions, tuple(regions.values()))
    with located(source, "estimator.bandwidth"):
        estimator = _per_variable(keys.estimator, domain).model_copy(update={"method": method})
    equations = build_equations(keys, folder, domain, actions, source)
    function = function if keys.data.has_source else equations
    with located(source, "lipschitz"):
        require_variables(keys.lipschitz.next, domain)
        ranges = {axis.name: keys.lipschitz.next.get(axis.name, (axis.lo, axis.hi)) for axis in domain.axes}
        lipschitz = _per_variable(keys.lipschitz, domain).model_copy(update={"next": ranges})
    with located(source, "controller"):
        controller = build_controller(keys, folder, domain, actions, environment)
    simulator = Simulator(function, domain, actions, keys.data.vectorized) if function and actions else None
    problem = Problem(
        name, path, folder, keys, domain, regions, initial, properties, actions, simulator, log, law,
        estimator, lipschitz, keys.assumptions, partial(build, folder=folder, name=name, path=path),
        starts, environment, controller, equations,
    )  # fmt: skip
    if controller and all(names_no_policy(entry.formula) for entry in properties.values()):
        problem.check_shield(False)
        problem = closed_loop(problem)
    problem.rewards()  # so that a wrong one is refused before any sampling
    problem.check_properties(len(actions or ()) > 1, is_log=log is not None)
    problem.check_shield(actions is None or len(actions) > 1)
    if problem.cells:
        problem.grid()  # so that an oversized grid is refused before any sampling
    return problem


def _check_names(keys: ProblemFile, source: str) -> None:
    for table in ("state", "inputs", "disturbances", "actions", "properties"):
        for name in getattr(keys, table):
            with located(source, table):
                if not name or name != name.strip() or not name.isprintable():
                    raise InputError(f"the name {name!r} must be one line of text with no spaces around it")
                if table in ("state", "inputs", "disturbances") and as_text(name) != name:
                    raise InputError(f"the name {name!r} must not start with = + - or @; rename it")
    for label in keys.regions:
        with located(source, f"regions.{label}"):
            check_name(label, "region")
            if label in built_in_labels(keys) or label.startswith(MAYBE_PREFIX):
                taken = ", ".join([*built_in_labels(keys), MAYBE_PREFIX + "..."])
                raise InputError(f"the labels {taken} are built in; rename the region")
    for name in keys.rewards:
        with located(source, f"rewards.{name}"):
            check_name(name, "reward")
    columns = [f"{name}{end}" for name in keys.state for end in ("", "_next", "_lo", "_hi")]
    columns += [*keys.inputs, *keys.disturbances, "action"]
    columns += ["property", "step", "state"] * bool(keys.inputs)
    columns += ["allowed", "lower", "upper"] * bool(keys.inputs and keys.policy.given("slack", "prefer"))
    for column, count in Counter(columns).items():
        if count > 1 and column in (*keys.inputs, *keys.disturbances, *keys.state):
            raise InputError(
                f"{source}: the name {column!r} is taken by another column of the samples or results; "
                f'rename it, and say column = "{column}" if a data file calls it so'
            )


def _check_use(keys: ProblemFile, source: str) -> None:
    """A key that would have no effect is an error."""
    method = "adaptive" if keys.dynamics else keys.estimator.method
    with located(source, "data.law"):
        if keys.data.law is None and method in KNOWN_LAW_METHODS:
            raise InputError(f'is missing; method "{method}" needs law = "file.py:name"')
        if keys.data.law is not None and method not in KNOWN_LAW_METHODS:
            raise InputError(f'has no effect under method "{method}"; remove it, or use method "model-based"')
    for name, entry in keys.inputs.items():
        if entry.range and not (
            entry.levels or keys.controller.given("function", "rule") or keys.data.environment
        ):
            raise InputError(f"{source}: inputs.{name}: give either values, or both range and levels")
    with located(source, "model.actions"):
        if keys.model.actions == "useful" and method != "adaptive":
            raise InputError(
                f'method "{method}" cannot tell which actions are useful; use the default method'
            )
    with located(source, "disturbances"):
        if keys.disturbances and method != "adaptive":
            raise InputError(f'method "{method}" cannot take disturbances; use the default method')
    with located(source, "policy"):
        if keys.policy.given("slack", "prefer") and method == "certified":
            raise InputError('method "certified" proves one policy, and no shield; use the default method')
    with located(source, "policy.prefer"):
        if (prefer := keys.policy.prefer) is not None and prefer not in keys.rewards:
            raise InputError(f"{prefer!r} is not under [rewards]; {suggest(prefer, keys.rewards)}")
    listed = [name for name, variable in keys.state.items() if variable.values]
    if listed and method not in ("adaptive", "empirical"):
        raise InputError(
            f'{source}: state.{listed[0]}: method "{method}" needs a density, which a count or a mode does '
            f"not "
            'have; use the default method, or "empirical"'
        )
    if keys.data.given("file", "table"):
        return
    tables = ("state", "inputs", "disturbances")
    entries = {f"{table}.{name}": entry for table in tables for name, entry in getattr(keys, table).items()}
    for key, entry in entries.items():
        for idle in entry.given("column", "clock", "lag", "memory"):
            if keys.data.x is not None and idle != "clock" and entry.given("lag", "memory"):
                continue
            raise InputError(f"{source}: {key}: {idle} has no effect without a data file; remove it")


def _initial(keys: ProblemFile, domain: Grid, has_environment: bool) -> tuple[Box | None, StartLaw | None]:
    """Where episodes start is known only once they are read or played."""
    if keys.initial == EPISODES and not keys.data.given("file", "table", "x"):
        raise InputError(f'"{EPISODES}" takes recorded runs; give a point, a law or a box')
    if has_environment or keys.initial == EPISODES:
        return (domain.lo, domain.hi), None
    laws: dict[str, Any] = {name: side for name, side in keys.initial.items() if isinstance(side, dict)}
    require_variables(laws, domain)
    box = build_initial({name: side for name, side in keys.initial.items() if name not in laws}, domain)
    if not laws:
        return box, None
    parts = []
    for name, lo, hi in zip(domain.names, *(box or (domain.lo, domain.hi))):
        if name not in laws and lo < hi:
            raise InputError(
                f"beside a law, {name} needs a value or a law, such as "
                '{ law = "uniform", loc = 0, scale = 1 }'
            )
        given = dict(laws.get(name, ()))
        parts.append(distribution(given.pop("law"), given) if given else float(lo))
    starts = IndependentStarts(domain, tuple(parts))
    return starts.box, starts


def _actions(keys: ProblemFile, ranges: Mapping[str, Input]) -> Actions | None:
    if keys.inputs and keys.actions:
        raise InputError("give either [inputs] or [actions], not both")
    if ranges:
        levels = [np.array(entry.choices) for entry in ranges.values()]
        if (count := prod(map(len, levels))) > MAX_ACTIONS:
            raise InputError(
                f"{count:,} combinations are beyond the limit of {MAX_ACTIONS:,}; use fewer levels"
            )
        inputs = mesh(levels)
        names = tuple(map(",".join, product(*map(_level_names, ranges, levels))))
        return Actions(names, inputs, tuple(ranges), pooled=True)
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
