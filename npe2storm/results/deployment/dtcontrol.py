"""A table policy as dtControl's CSV, with the names in `<name>_config.json`.

A row has a state, the step or the progress, and an allowed action. A tree splits midway between two states,
so the states lie in pairs around the cells' borders: then the tree is the policy between its rows too.
"""

import json
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from npe2storm.arrays import Floats, mesh
from npe2storm.errors import InputError
from npe2storm.results.policy import Policy
from npe2storm.results.table_policy import TablePolicy
from npe2storm.space.axis import ROUNDING, SLIVER, ValueAxis


def write_dtcontrol(policy: Policy, path: Path) -> None:
    if not isinstance(policy, TablePolicy):
        raise InputError("dtControl reads tables, and this policy is a network; give cells, or write it as C")
    actions, progress, landing = policy.actions, policy.progress, policy.landing
    points = mesh([_points(policy, index) for index in range(len(policy.grid.axes))])
    cell = policy.grid.cell_of(points)
    # The last step stands for all later ones.
    steps = min(max(1 if progress else len(policy.table), 2 if landing else 1), policy.horizon or np.inf)
    names = [*policy.grid.names, *["step"] * (steps > 1), *["progress"] * bool(progress)]
    outputs = actions.inputs if actions.input_names else np.arange(len(actions))[:, None]
    with path.open("wb") as file:
        kind = "NON-PERMISSIVE" if policy.shield is None else "PERMISSIVE"
        file.write(f"#{kind}\n#BEGIN {len(names)} {outputs.shape[1] + bool(progress)}\n".encode())
        for step, before in product(range(int(steps)), range(len(progress.names) if progress else 1)):
            own = policy.indices(points, step, np.array(before))
            allowed = own[:, None] == np.arange(len(actions))
            if policy.shield is not None:
                allowed |= policy.shield[before if progress else step, cell] & (own >= 0)[:, None]
            row, action = np.nonzero(allowed)
            columns = [*points[row].T, *[np.full(len(row), step)] * (steps > 1)]
            columns += [*[np.full(len(row), before)] * bool(progress), *outputs[action].T]
            columns += [progress.after[before, cell[row]]] if progress else []
            pl.DataFrame(columns, orient="col").write_csv(file, include_header=False)
    config = {
        "x_column_names": names,
        # The rest is for the reader.
        "y_column_names": [*(actions.input_names or ["action"]), *["next progress"] * bool(progress)],
        "numbered": {
            axis.name: axis.labels for axis in policy.grid.axes if isinstance(axis, ValueAxis) and axis.labels
        }
        | ({} if actions.input_names else {"action": actions.names})
        | ({"progress": progress.names} if progress else {}),
    }
    path.with_name(f"{path.stem}_config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")


def _points(policy: TablePolicy, index: int) -> Floats:
    """Along one axis. Where the cells are equal, these are their centres."""
    axis, landing = policy.grid.axes[index], policy.landing
    if axis.values is not None:
        return axis.values
    lines = np.r_[axis.lines, landing.grid.axes[index].lines if landing else []]
    start = landing.start[0][index : index + 1] if landing and landing.start else np.zeros(0)
    # A start has an action of its own, so it gets a narrow cell; as does a value with a cell of no width.
    alone = np.r_[start, axis.lines[1:][np.diff(axis.lines) == 0]]
    room = 100 * SLIVER * axis.length
    lines = lines[(np.abs(lines[:, None] - alone) > room).all(1)]
    lines = _distinct(np.r_[lines, alone - room, alone + room].clip(axis.lo, axis.hi), room / 10)
    if len(lines) == 2:
        return np.array([lines.mean()])
    reach = np.minimum(np.diff(lines)[1:], np.diff(lines)[:-1]) / 2
    points: Floats = np.r_[lines[1:-1] - reach, lines[1:-1] + reach]
    points = np.round(points, -int(np.log10(ROUNDING * axis.length)) + 3)  # to the decimal that is meant
    points = points[(np.abs(points[:, None] - alone) > room).all(1)]
    return _distinct(np.r_[points, alone], ROUNDING * axis.length) + 0.0


def _distinct(values: Floats, within: float) -> Floats:
    values = np.sort(values)
    return values[np.r_[True, np.diff(values) > within]]
