"""For a log that is flagged: further state variables with which it passes."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.problem import Problem
from npe2storm.problem.writing import round_lines, written
from npe2storm.routes.job import Job
from npe2storm.routes.samples import gather

if TYPE_CHECKING:
    from npe2storm.laws.state_search import Candidate

MOST_CELLS = 20  # of a mean; a policy changes its action only from cell to cell
CLOCK_CELLS = {"day": 24, "week": 7, "year": 12}
MOST_VARIABLES = 4  # in all; a log seldom fills more
TRIAL_TRANSITIONS = 300_000  # of the model that is held against the log; a run's may take a minute

Entries = dict[str, dict[str, Any]]


def can_search(problem: Problem) -> bool:
    has_room = problem.estimator.error is None and len(problem.names) < MOST_VARIABLES
    return problem.log is not None and has_room and problem.estimator.method == "adaptive"


def suggest_state(problem: Problem, data: Transitions) -> Entries:
    """Each proposal is tested as a run would test it, but on a small model."""
    from npe2storm.laws.state_search import proposals

    for candidates in proposals(problem.domain, data) if can_search(problem) else ():
        entries: Entries = {}
        for candidate in candidates:
            name, entry = _entry(problem, candidate)
            entries[
                _unused(name, [*problem.names, *problem.keys.inputs, *problem.keys.disturbances, *entries])
            ] = entry
        with suppress(InputError):  # such as a grid that has become too large
            if _passes(problem.changed(state=entries)):
                return entries
    return {}


def _passes(problem: Problem) -> bool:
    from npe2storm.routes.lattice.result import prepare

    if (samples := gather(problem, None)).faults:
        return False
    problem = problem.changed(model={"transitions": problem.keys.model.transitions or TRIAL_TRANSITIONS})
    return prepare(problem, samples, Job(None)).abstraction.guarantee.kind != "none"


def _entry(problem: Problem, candidate: "Candidate") -> tuple[str, dict[str, Any]]:
    recall = candidate.recall
    if recall.clock:
        return f"time_of_{recall.clock}", {"clock": recall.clock, "cells": CLOCK_CELLS[recall.clock]}
    if candidate.source is None:
        kind, past = ("mean", {"memory": recall.memory}) if recall.memory else ("before", {"lag": 1})
        return f"{recall.column}_{kind}", {"column": recall.column} | past | _cells(candidate.values)
    name = problem.names[candidate.source]
    variable = problem.keys.state[name]
    if recall.lag:
        own = {key: list(v) if isinstance(v, tuple) else v for key, v in variable.as_given().items()}
        own.pop("column", None)
        return f"{name}_before", {"column": name, "lag": recall.lag} | own
    within = candidate.values.clip(problem.lo[candidate.source], problem.hi[candidate.source])
    return f"{name}_mean", {"column": name, "memory": recall.memory} | _cells(within)


def _cells(values: Floats) -> dict[str, Any]:
    lines = round_lines(values[np.isfinite(values)], MOST_CELLS)
    return {"range": [float(written(end)) for end in lines[[0, -1]]], "cells": len(lines) - 1}


def _unused(name: str, taken: Collection[str]) -> str:
    return name if name not in taken else _unused(f"{name}_2", taken)
