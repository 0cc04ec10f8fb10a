"""A policy as C99. The templates follow controller.py, table_policy.py and learned.py to the last bit."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from npe2storm.arrays import Ints
from npe2storm.data.recall import Recall
from npe2storm.errors import InputError
from npe2storm.results.deployment import c_regions, c_text
from npe2storm.results.deployment.diagram import Level, diagram_of, distinct_rows
from npe2storm.results.learned import Learned, NetworkPolicy
from npe2storm.results.policy import Policy
from npe2storm.results.table_policy import TablePolicy
from npe2storm.space.grid import Grid
from npe2storm.space.states import TERMINATED

CLOCKS = {
    "day": "hours since midnight",
    "week": "days since Monday began",
    "year": "days since 1970 began, modulo 365.25",
}


def write_c(policy: Policy, source: Path) -> None:
    """With its header beside it. The file's name begins all names in both."""
    if not re.fullmatch(r"[\w .+-]+", source.stem):
        raise InputError(f"C cannot include a header named {source.stem!r}; use letters, digits and _")
    prefix = re.sub(r"^(?![A-Za-z])", "policy_", re.sub(r"\W", "_", source.stem, flags=re.ASCII))
    values = {"p": prefix, "stem": source.stem, "policy": policy, "np": np} | _readings(policy)
    if isinstance(policy, NetworkPolicy):
        values |= {"kind": "network"} | _network(policy.learned)
    else:
        assert isinstance(policy, TablePolicy)
        values |= {"kind": "table"} | _table(policy)
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {name: getattr(c_text, name) for name in ("number", "array", "string", "remark")}
    for suffix in (".c", ".h"):
        text = templates.get_template(f"controller{suffix}.jinja").render(values)
        source.with_suffix(suffix).write_text(text, encoding="utf-8")


def _readings(policy: Policy) -> dict[str, Any]:
    """What each entry of `state` is, and from which each variable comes."""
    axes, readings, variables = policy.grid.axes, dict[object, str](), []
    for axis, recall in zip(axes, policy.recalls or map(Recall, policy.grid.names)):
        key = recall.column or (axis.name,)
        if recall.input is None and (recall.is_reading or key not in readings):
            readings[key] = c_text.remark(axis.name if recall.is_reading else recall.column or axis.name)
            if recall.clock:
                is_monthly = recall.clock == "year" and policy.time_unit == "months"
                told = "months since January, times 365.25 / 12" if is_monthly else CLOCKS[recall.clock]
                readings[key] += f", in {told}"
            for value, label in enumerate(getattr(axis, "labels", ())):
                readings[key] += f"{',' if value else ':'} {value} is {c_text.remark(label)}"
        is_read = recall.input is None
        variables.append(
            {
                "axis": axis,
                "newest": f"state[{list(readings).index(key)}]" if is_read else f"c->applied[{recall.input}]",
                "kept": recall.lag - (not is_read),  # an input's newest value is a step old already
                "memory": recall.memory and float(recall.memory),
            }
        )
    return {
        "readings": list(readings.values()),
        "variables": variables,
        "recalls_input": any(recall.input is not None for recall in policy.recalls),
    }


def _table(policy: TablePolicy) -> dict[str, Any]:
    def over(grid: Grid, table: Ints) -> list[Level]:
        return diagram_of(table.reshape(len(table), *grid.shape))

    cells, landing = policy.grid, policy.landing
    diagrams = {"action": over(cells, policy.table[:1] if landing else policy.table)}
    grids, sets = {"cell": cells}, None
    if landing:
        diagrams["later"], grids["landing"] = over(landing.grid, landing.table), landing.grid
    if policy.progress:
        diagrams["after"] = over(cells, policy.progress.after[:, :-1])
    if policy.shield is not None:
        sets, which = distinct_rows(policy.shield.reshape(-1, len(policy.actions)))
        diagrams["set"] = over(cells, which.reshape(len(policy.table), -1))
    return {"diagrams": diagrams, "grids": grids, "sets": sets, "needs_math": False}


def _network(learned: Learned) -> dict[str, Any]:
    labels = learned.labels if learned.progress else ()
    regions = {
        bit: (name, c_regions.statements(name, learned.scene.region(name)))
        for bit, name in enumerate(labels)
        if name in learned.shapes or name not in ("outside", "unknown", TERMINATED)
    }
    stages = learned.policy.stages
    return {
        "learned": learned,
        "labels": labels,
        "regions": regions,
        "widest": max(max(layer.shape) for stage in stages for layer in stage.network.layers),
        "needs_math": any(stage.senses.periods.any() for stage in stages)
        or any(isinstance(learned.shapes.get(name), str) for name in labels),
    }
