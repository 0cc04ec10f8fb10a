"""Storm builds PRISM programs and JANI models. Their reachable states come in its order."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from npe2storm.engines.storm_process import Refusal, StormProcess, reason
from npe2storm.formats import format_of, reading, umb
from npe2storm.formats.common import assemble
from npe2storm.formats.jani import read_jani
from npe2storm.formats.prism_program import read_program
from npe2storm.formats.program import Program, unescaped
from npe2storm.imdp import IntervalMDP, ModelError, Reward, valuation

_OUT_OF_BOUNDS_VARIABLE = "_OutOfBoundsBit"  # Storm's name


def build(file: Path, constants: Mapping[str, float]) -> IntervalMDP:
    storm = StormProcess()
    with reading(file):
        program = (read_jani if format_of(file) == ".jani" else read_program)(file, constants)
        parts = _explore(storm, program, program.text)
        _refuse_leaving_a_range(parts)
        # Storm gives a state without a command no reward. With a loop everywhere, none is without.
        rewards, looping = (
            parts["rewards"],
            program.with_loops if np.any(parts["labels"].get("deadlock")) else None,
        )
        for name, reward in _explore(storm, program, looping)["rewards"].items() if looping else ():
            rewards[name] = Reward(reward.state, rewards[name].action)
        for name in rewards if program.suffix == ".jani" else ():  # there a state earns a variable's value
            rewards[name] = Reward(parts["variables"].get(name, rewards[name].state), rewards[name].action)
        # Storm adds up the branches that meet in one state, and their upper bounds may pass 1.
        parts["upper"] = np.minimum(parts["upper"], np.maximum(parts["lower"], 1))
        return assemble(**parts)


def _explore(storm: StormProcess, program: Program, text: str) -> dict[str, Any]:
    """The arguments of `assemble`, in the user's words."""
    with TemporaryDirectory() as folder:
        source, built = Path(folder, "program" + program.suffix), Path(folder, "model.umb")
        source.write_text(text, encoding="utf-8")
        try:
            storm.build(str(source), program.has_intervals, str(built))
        except Refusal as error:
            raise ModelError(program.explain(reason(error))) from None
        parts = umb.read_parts(built)
    variables = {name: parts["variables"][name] for name in program.variables if name in parts["variables"]}
    for key, entries in (("variables", variables | parts["variables"]), ("labels", parts["labels"])):
        parts[key] = {unescaped(name): values for name, values in entries.items()}
    parts["action_names"] = [unescaped(name) for name in parts["action_names"]]
    nothing = Reward(np.zeros(len(parts["state_start"]) - 1), np.zeros(len(parts["action"])))
    parts["rewards"] = {
        ours: parts["rewards"].get(storms, nothing) for storms, ours in program.rewards.items()
    }
    return parts | {"definitions": program.definitions}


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
