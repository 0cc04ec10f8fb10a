"""A result as JSON."""

from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.usercode import UserCode
from npe2storm.pctl.staging import Staging
from npe2storm.problem.schema import METHODS_USING, Section
from npe2storm.report.cells import extreme_cells, holds_initially, verdict_counts
from npe2storm.report.summary import remarks
from npe2storm.results.claim import Claim
from npe2storm.results.folder import RESULT_FORMAT, RESULT_VERSION
from npe2storm.results.result import Answer, Choices, Result, Shield


def result_document(result: Result) -> dict[str, Any]:
    """The content of result.json, apart from its list of files."""
    problem, data, model = result.problem, result.data, result.model
    unused = {key for key, methods in METHODS_USING.items() if problem.estimator.method not in methods}
    counts = np.bincount(data.action[data.action >= 0], minlength=len(data.actions))
    keys = problem.keys.as_given()
    if "data" in keys:
        keys["data"] = {key: _described(value) for key, value in keys["data"].items()}
    if "noise" in keys:
        keys["noise"] = {
            name: entry | ({"samples": "<array>"} if "samples" in entry else {})
            for name, entry in keys["noise"].items()
        }
    if problem.controller and "function" in keys["controller"]:
        keys["controller"]["function"] = _described(keys["controller"]["function"])
    if (problem.simulator or problem.environment) and "data" in keys:
        keys["data"]["seed"] = problem.seed
    document = {
        "format": RESULT_FORMAT,
        "format_version": RESULT_VERSION,
        "npe2storm": version("npe2storm"),
        "name": problem.name,
        "problem": keys,
        "settings": problem.estimator.model_dump(exclude=unused, exclude_none=True) | result.settings,
        "on_lattice": result.on_lattice,
        "grid": [axis.document() for axis in result.space.grid.axes],
        "actions": {
            "names": data.actions.names,
            "input_names": data.actions.input_names,
            "inputs": data.actions.inputs,
            "disturbances": [each.name for each in data.actions.disturbances],
        },
        "data": {
            "samples": len(data),
            "samples_per_action": dict(zip(data.actions.names, counts)),
            "stretches": None if data.stretch is None else len(np.unique(data.stretch)),
            "skipped_rows": data.skipped_rows,
            "started_outside": data.started_outside,
            "step_time": data.step_time,
            "time_unit": data.time_unit,
            "cells_without_data": np.sum(~result.supported.any(-1)),
        },
        "rewards": {name: {"range": reward.range} for name, reward in result.space.rewards.items()},
        "guarantee": asdict(result.guarantee),
        "model": model
        and {
            "states": model.n_states,
            "landing_states": result.model_states.landing.n_cells if result.model_states.landing else 0,
            "stages": Staging.of(model.labels).stages,
            "copied_states": len(result.model_states.copied),
            "transitions": model.n_transitions,
            "files": result.model_files,
        },
        "properties": {name: _answer(result, answer) for name, answer in result.answers.items()},
        "cross_check": asdict(result.cross_check),
        "notes": remarks(result),
        "suggested_state": result.suggested_state,
        "timings": result.timings,
    }
    return _plain(document)


def _answer(result: Result, answer: Answer) -> dict[str, Any]:
    worst = extreme_cells(result, answer)[0]
    return {
        "text": answer.text,
        "horizon": answer.horizon,
        "guarantee": asdict(answer.guarantee) | ({"reason": answer.reason} if answer.reason else {}),
        "worst_initial_cell": {"state": worst}
        | {key: getattr(answer, key).flat[worst] for key in ("lower", "upper", "estimate")}
        | {
            key: None if (side := getattr(answer, key)) is None else side.flat[worst]
            for key in ("imdp_lower", "imdp_upper")
        },
        "holds": holds_initially(result, answer),
        "initial_verdicts": verdict_counts(result, answer),
        "tighter_than_model": answer.tighter,
        "policy_steps": None if answer.policy is None else len(answer.policy),
        "landing_policy": (finer := answer.landing_policy)
        and {"grid": [axis.document() for axis in finer.grid.axes], "start": finer.start},
        "learned_policy": answer.learned is not None,
        "start": answer.start and _claim(answer.start),
        "controller": answer.theirs and answer.theirs.start and _claim(answer.theirs.start),
        "range": answer.range,
        "progress": answer.progress and answer.progress.names,
        "shield": answer.shield and _shield(answer.shield, worst),
        "gap": answer.gap,
        "advice": answer.advice,
        "notes": answer.notes,
    }


def _claim(claim: Claim) -> dict[str, Any]:
    keys = "lower", "upper", "estimate", "box", "scope", "verdict", "samples_to_decide", "more_samples"
    document = {key: getattr(claim, key) for key in keys}
    plain = claim.plain_runs
    for side, basis in (("lower", claim.below), ("upper", claim.above)):
        document |= {f"{side}_{key}": value for key, value in asdict(basis).items()}
    return document | {
        "guarantee": asdict(claim.guarantee),
        "plain_runs": plain and {"runs": plain.runs, "lower": plain.lower, "upper": plain.upper},
    }


def _shield(shield: Shield, cell: int) -> dict[str, Any]:
    """Its bounds are those of the worst initial cell."""

    def cost(ends: tuple[Floats, Floats] | None) -> list[float] | None:
        return ends and [float(end.flat[cell]) for end in ends]

    def other(choices: Choices) -> dict[str, Any]:
        return {
            "lower": choices.lower.flat[cell],
            "upper": choices.upper.flat[cell],
            "cost": cost(choices.cost),
        }

    return {
        "slack": shield.slack,
        "prefer": shield.prefer,
        "cost": cost(shield.cost),
        "best": other(shield.best),
        "rule": shield.rule and other(shield.rule),
    }


def _described(value: Any) -> Any:
    """A key of [data] as written, but not the bulk of arrays given in Python."""
    if isinstance(value, tuple) and all(isinstance(part, str | Path) for part in value):
        return value
    if isinstance(value, dict) and all(isinstance(each, str | int | float) for each in value.values()):
        return value
    return value if isinstance(value, str | int | Path | UserCode) else f"<{type(value).__name__}>"


def _plain(value: Any) -> Any:
    """In JSON's own types, which have no infinity."""
    if isinstance(value, Section):
        value = value.as_given()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_plain = isinstance(value, str | int | None) or (isinstance(value, float) and np.isfinite(value))
    return value if is_plain else str(value)
