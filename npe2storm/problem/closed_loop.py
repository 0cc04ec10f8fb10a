"""From the keys of [controller] and of an environment to the problem of the closed loop."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.arrays import mesh
from npe2storm.data.closed_loop import ClosedLoop, closed_actions
from npe2storm.data.environment import Environment
from npe2storm.data.feedback import Feedback, Rule
from npe2storm.data.transitions import Actions
from npe2storm.data.usercode import UserCode
from npe2storm.errors import InputError, suggest
from npe2storm.pctl.syntax import Operator, names_no_policy
from npe2storm.problem.definition import Problem
from npe2storm.problem.schema import MAX_ACTIONS, Input, ProblemFile
from npe2storm.space.expression import Expression
from npe2storm.space.grid import Grid


def build_environment(keys: ProblemFile, folder: Path) -> Environment | None:
    if (source := keys.data.environment) is None:
        return None
    if isinstance(source, str) and ".py:" in source:
        source = UserCode.find(source, folder)
    if not (isinstance(source, str) or callable(source)):
        raise InputError(f"expected a Gymnasium id, or a function that makes an environment, not {source!r}")
    for table in ("initial", "disturbances"):
        if getattr(keys, table):
            raise InputError(f"an environment starts and moves by itself; remove {table}")
    if keys.policy.given("slack", "prefer") and keys.estimator.route != "lattice":
        raise InputError('episodes prove one policy, and no shield; set route = "lattice" under [estimator]')
    if keys.estimator.method != "adaptive" or keys.estimator.error is not None:
        raise InputError("an environment needs the default method; remove method and error from [estimator]")
    environment = Environment.of(source, keys.data.options)
    if (entries := len(environment.observations.lo)) != len(keys.state):
        raise InputError(
            f"an observation has {entries} entries, so list {entries} variables under [state], in order"
        )
    return environment


def inputs_of(environment: Environment, keys: ProblemFile) -> dict[str, Input]:
    """Those of a space of numbers, where the problem names no actions."""
    space = environment.inputs
    if keys.inputs or keys.actions or space.is_whole:
        return keys.inputs
    if not np.isfinite([space.lo, space.hi]).all():
        raise InputError("the environment's actions have no bounds; give each entry a range under [inputs]")
    levels = None if len(space.lo) < 3 else 3 if 3 ** len(space.lo) <= MAX_ACTIONS else 2
    return {f"u{i}": Input(range=ends, levels=levels) for i, ends in enumerate(zip(space.lo, space.hi), 1)}


def actions_of(environment: Environment, given: Actions | None) -> Actions:
    """An action's inputs are the entries of the environment's."""
    space = environment.inputs
    if given is None:
        if np.prod(space.hi - space.lo + 1) > MAX_ACTIONS:
            raise InputError(f"the environment has over {MAX_ACTIONS:,} actions; list some under [actions]")
        inputs = mesh([np.arange(lo, hi + 1) for lo, hi in zip(space.lo, space.hi)])
        names = tuple(",".join(f"{entry:g}" for entry in row) for row in inputs)
        return Actions(names, inputs, tuple(f"u{i + 1}" for i in range(len(space.lo))))
    if (inputs := given.inputs).shape[1] != len(space.lo):
        raise InputError(f"the environment's actions have {len(space.lo)} entries, not {inputs.shape[1]}")
    if (wrong := (inputs < space.lo) | (inputs > space.hi) | (space.is_whole & (inputs % 1 != 0))).any():
        raise InputError(f"the environment has no action {inputs[wrong.any(1)][0].tolist()}")
    return given


def build_controller(
    keys: ProblemFile, folder: Path, domain: Grid, actions: Actions | None, environment: Environment | None
) -> Feedback | None:
    code: Any = keys.controller.function
    if code is None and keys.controller.rule is None:
        return None
    if actions is None or not (actions.input_names or len(actions) > 1):
        raise InputError("there is nothing to control; declare [inputs] or [actions]")
    if keys.data.cache is not None or keys.data.law is not None:
        raise InputError(
            f"it does not go with {'law' if keys.data.cache is None else 'cache'} in [data]; remove one"
        )
    if (rule := keys.controller.rule) is not None:
        for name in rule.keys() - set(actions.input_names):
            raise InputError(f"{name!r} is not an input; {suggest(name, actions.input_names)}")
        if lacking := [name for name in actions.input_names if name not in rule]:
            raise InputError(f"the rule lacks the input {lacking[0]}")
        example = 'a rule such as "clip(-0.5 * x, -1, 1)"'
        code = Rule(tuple(Expression.parse(rule[name], domain.axes, example) for name in actions.input_names))
    elif isinstance(code, str):
        code = UserCode.find(code, folder)
    elif not (callable(code) or hasattr(code, "predict")):
        raise InputError(
            f'expected "file.py:name", a function, a class or an object with predict, not {code!r}'
        )
    is_whole = bool(environment and environment.inputs.is_whole)
    listed = tuple(
        is_whole or (name in keys.inputs and bool(keys.inputs[name].values)) for name in actions.input_names
    )
    return Feedback(code, domain, actions, listed, environment.observations if environment else np.array)


def closed_loop(problem: Problem) -> Problem:
    """Each property is asked of the controller, whatever its direction. Recorded data keep their actions."""
    assert problem.controller
    properties = {
        name: replace(entry, formula=replace(entry.formula, policy=None, intervals=None))
        if isinstance(entry.formula, Operator)
        else entry
        for name, entry in problem.properties.items()
    }
    keys = problem.keys.model_copy(update={"policy": type(problem.keys.policy)()})
    closed = replace(problem, keys=keys, properties=properties, is_closed=True)
    if problem.log:
        return closed
    simulator = problem.simulator and ClosedLoop.of(problem.simulator, problem.controller)
    return replace(closed, simulator=simulator, actions=closed_actions(problem.controller.actions))


def open_loop(problem: Problem) -> Problem:
    """What it asks of the best policy. Any other problem stays as it is."""
    if problem.controller is None or problem.is_closed:
        return problem
    own = {name: entry for name, entry in problem.properties.items() if not names_no_policy(entry.formula)}
    return replace(problem, properties=own, controller=None)
