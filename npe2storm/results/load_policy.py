"""A result's policy, of whichever kind."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError, suggest
from npe2storm.problem.recorded import recalls_of
from npe2storm.problem.schema import DisturbanceKeys, Input, StateVariable
from npe2storm.results.folder import RESULT_FILE, RESULT_VERSION, read_result_file
from npe2storm.results.learned import LEARNED_FILE, NetworkPolicy, load_learned
from npe2storm.results.policy import Policy
from npe2storm.results.result import Answer, Result
from npe2storm.results.table_policy import stored_table, table_of
from npe2storm.space.grid import Grid


def load_policy(source: Result | Path | str, name: str | None = None) -> Policy:
    """From a result, or the folder that a run wrote. `name` is the property's, if there are several."""
    if not isinstance(source, Path | str):
        having = {key: answer for key, answer in source.answers.items() if answer.has_policy}
        return _policy_of(source, having[_choose(having, name, source.problem.name)])

    folder = Path(source).parent if Path(source).is_file() else Path(source)
    if (document := read_result_file(folder)) is None:
        raise InputError(f"{folder} has no {RESULT_FILE} of ours; name the folder that `npe2storm run` wrote")
    try:
        return _stored_policy(folder, document, name)
    except (KeyError, TypeError, AttributeError, ValidationError):
        raise InputError(f"{folder / RESULT_FILE} was edited or damaged; run the problem again") from None


def _policy_of(result: Result, answer: Answer) -> Policy:
    keys, data = result.problem.keys, result.data
    recalls = recalls_of(keys.state, keys.inputs, keys.disturbances)
    if answer.learned:
        return NetworkPolicy.of(answer.learned, data.actions, answer.horizon, recalls, data.time_unit)
    return table_of(answer, data.actions, recalls, data.time_unit)


def _stored_policy(folder: Path, document: dict[str, Any], name: str | None) -> Policy:
    if document["format_version"] > RESULT_VERSION:  # which is also the version of the policy file
        raise InputError(f"{folder} was written by a later release of npe2storm; upgrade to read it")
    entries = {
        key: entry
        for key, entry in document["properties"].items()
        if entry["policy_steps"] is not None or entry.get("learned_policy")
    }
    entry = entries[name := _choose(entries, name, str(folder))]
    listed = document["actions"]
    actions = Actions(tuple(listed["names"]), np.array(listed["inputs"], float), tuple(listed["input_names"]))
    keys = document["problem"]
    state = {key: StateVariable.model_validate(each) for key, each in keys["state"].items()}
    inputs = {key: Input.model_validate(each) for key, each in keys.get("inputs", {}).items()}
    disturbances = {key: DisturbanceKeys.model_validate(w) for key, w in keys.get("disturbances", {}).items()}
    recalls, time_unit = recalls_of(state, inputs, disturbances), document["data"]["time_unit"]
    if entry.get("learned_policy"):
        learned = load_learned(
            folder / LEARNED_FILE, name, Grid(tuple(each.axis(key) for key, each in state.items()))
        )
        return NetworkPolicy.of(learned, actions, entry["horizon"], recalls, time_unit)
    return stored_table(folder, document, name, actions, recalls)


def _choose(names: Collection[str], name: str | None, source: str) -> str:
    if not names:
        raise InputError(f"{source} has no policy; that takes several actions and a Pmax or Pmin property")
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None or name not in names:
        fault = "has several policies, so name the property" if name is None else f"has no policy {name!r}"
        raise InputError(f"{source} {fault}; {suggest(name or '', names)}")
    return name
