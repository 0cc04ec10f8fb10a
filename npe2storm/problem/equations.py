"""From the keys of [dynamics] and [noise] to the equations, and to the method that they call for."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from npe2storm.data.equations import Equations, parsed, read_by
from npe2storm.data.noises import NoiseLaw, Noises, NoiseSamples, read_columns
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError
from npe2storm.problem.definition import located
from npe2storm.problem.regions import require_variables
from npe2storm.problem.schema import ADDITIVE, NoiseKeys, ProblemFile
from npe2storm.space.grid import Grid
from npe2storm.space.starts import distribution


def method_of(keys: ProblemFile, source: str) -> str:
    """Equations alone, or with an additive noise, are proved; with any other data they are a first guess."""
    method, has_data = keys.estimator.method, bool(keys.given("data"))
    if not keys.dynamics:
        if not has_data:
            raise InputError(f"{source}: data: is missing; add it, or give the equations under [dynamics]")
        assumed = [key for key in ("additive_noise", "independent_noise") if getattr(keys.assumptions, key)]
        for key in ["noise"] * bool(keys.noise) + [f"assumptions.{key}" for key in assumed]:
            raise InputError(f"{source}: {key}: has no effect without [dynamics]; add that, or remove it")
        return method
    with located(source, "dynamics"):
        if keys.data.law is not None:
            raise InputError("give either these or law in [data], not both")
        if method not in ("adaptive", *["model-based"] * (not has_data)):
            raise InputError(f'method "{method}" takes no equations beside data; remove the method')
        if keys.assumptions.additive_noise and (keys.noise or not has_data):
            raise InputError(
                "with additive_noise, the noise is what [data] leave; give those, and no [noise]"
            )
        found = ADDITIVE if keys.assumptions.additive_noise else method if has_data else "model-based"
        if found != "adaptive" and (keys.estimator.route in ("start", "both") or keys.estimator.error):
            raise InputError("they are proved on a lattice; remove route and error from [estimator]")
    return found


def build_equations(
    keys: ProblemFile, folder: Path, domain: Grid, actions: Actions | None, source: str
) -> Equations | None:
    if not keys.dynamics:
        return None
    inputs = actions.input_names if actions else ()
    given = (*inputs, *keys.disturbances)
    for name in keys.noise.keys() & {*domain.names, *given}:
        raise InputError(f"{source}: noise.{name}: that name is taken by a variable or an input; rename it")
    noises = _noises(keys, folder, source)
    others, expressions = [*given, *(name for each in noises for name in each.names)], {}
    with located(source, "dynamics"):
        require_variables(keys.dynamics, domain)
    for name, text in keys.dynamics.items():
        with located(source, f"dynamics.{name}"):
            expressions[name] = parsed(text, domain.axes, others)
    equations = Equations(
        domain.axes, inputs, tuple(keys.disturbances), noises, tuple(map(expressions.get, domain.names))
    )
    read = {equations.names[number] for each in expressions.values() for number in read_by(each)}
    for name in keys.noise.keys() - read:
        raise InputError(f"{source}: noise.{name}: no equation reads it; add it to one, or remove it")
    with located(source, "dynamics"):
        if keys.assumptions.additive_noise:
            equations.require_complete("which additive_noise needs; add one")
        if not keys.data.has_source:
            equations.require_complete("and there are no data to learn it from; add either")
    return equations


def _noises(keys: ProblemFile, folder: Path, source: str) -> tuple[Noises, ...]:
    """Those from one file, or from arrays of one length, go together."""
    found, files, arrays = list[Noises](), defaultdict[Path, dict](dict), defaultdict[int, dict](dict)
    for name, entry in keys.noise.items():
        with located(source, f"noise.{name}"):
            if "law" in entry:
                parameters = {key: value for key, value in entry.items() if key != "law"}
                if not all(
                    type(value) in (int, float) or isinstance(value, np.number)
                    for value in parameters.values()
                ):
                    raise InputError("the parameters of a law must be numbers")
                found.append(NoiseLaw((name,), distribution(str(entry["law"]).strip().lower(), parameters)))
            elif (own := NoiseKeys.model_validate(entry)).file:
                files[(folder / Path(own.file).expanduser()).resolve()][name] = own.column or name
            else:
                arrays[len(own.samples)][name] = own.samples
    for file, columns in files.items():
        found.append(NoiseSamples(tuple(columns), partial(read_columns, file, [*columns.values()]), file))
    for columns in arrays.values():
        found.append(NoiseSamples(tuple(columns), partial(np.column_stack, [*columns.values()])))
    return tuple(
        part for each in found for part in (each.apart() if keys.assumptions.independent_noise else [each])
    )
