"""A policy as a table over cells, from an answer or from the folder that a run wrote."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npe2storm.arrays import Bools, Ints
from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions
from npe2storm.results.folder import POLICY_FILE, RULE_FILE
from npe2storm.results.policy import Policy
from npe2storm.results.result import Answer, LandingPolicy
from npe2storm.space.axis import axis_from
from npe2storm.space.grid import Grid


@dataclass(frozen=True, eq=False, kw_only=True)
class TablePolicy(Policy):
    # (steps, cells), indices of actions; -1 where the data support none. Without a horizon, the last step
    # applies from then on.
    table: Ints
    shield: Bools | None = None  # (steps, cells, actions) those that are allowed
    landing: LandingPolicy | None = None  # which takes the table's place after step 0

    def indices(self, states: ArrayLike, step: int, progress: str | Ints | None = None) -> Ints:
        points, row = self.grid.states(states), self._row(step, progress)
        cell = self.grid.cell_of(points)
        chosen = self.table[row, cell]
        if self.landing:
            first = chosen
            if self.landing.start:
                first = np.where((points == self.landing.start[0]).all(1), self.landing.start[1], chosen)
            box = self.landing.grid.cell_of(points)
            later = np.where(box >= 0, self.landing.table[row, box], -1)
            chosen = np.where((step == 0) & np.equal(row, 0), first, later)
        return np.where(cell >= 0, chosen, -1)

    def advanced(self, states: ArrayLike, progress: str | Ints) -> Ints:
        assert self.progress
        return self.progress.after[self._row(0, progress), self.grid.cell_of(self.grid.states(states))]

    def allowed(self, state: ArrayLike, step: int = 0, progress: str | None = None) -> list[str]:
        if not (own := super().allowed(state, step, progress)) or self.shield is None:
            return own
        is_allowed = self.shield[self._row(step, progress), self.grid.cell_of(self._point(state))[0]]
        return list(compress(self.actions.names, is_allowed))

    def _row(self, step: int, progress: str | Ints | None) -> int | Ints:
        number = self._progress_at(step, progress)
        return number if self.progress else min(step, len(self.table) - 1)


def table_of(answer: Answer, actions: Actions, recalls: tuple[Recall, ...], time_unit: str) -> Policy:
    assert answer.policy is not None
    shield, cells, steps = answer.shield, answer.space.n_cells, len(answer.policy)
    policy = TablePolicy(
        answer.space.grid, actions, None if answer.progress else answer.horizon, recalls, time_unit,
        answer.progress,
        table=answer.policy.reshape(steps, cells),
        landing=answer.landing_policy,
        shield=None if shield is None else shield.allowed.reshape(steps, cells, -1),
    )  # fmt: skip
    if not (shield and shield.rule):
        return policy
    return _with_rule(policy, shield.rule.policy.reshape(1, cells), shield.rule.allowed.reshape(1, cells, -1))


def stored_table(
    folder: Path, document: dict[str, Any], name: str, actions: Actions, recalls: tuple[Recall, ...]
) -> Policy:
    """`document` is the folder's result.json."""
    from npe2storm.results.policy_file import read_landing_table, read_table  # which loads polars

    entry, grid = document["properties"][name], Grid(tuple(map(axis_from, document["grid"])))
    shape, shield = (entry["policy_steps"], grid.n_cells), entry.get("shield")
    landing = None
    if finer := entry.get("landing_policy"):
        boxes, start = Grid(tuple(map(axis_from, finer["grid"]))), finer["start"]
        stored, table = read_landing_table(folder / POLICY_FILE, name, actions, grid, boxes, entry)
        landing = LandingPolicy(boxes, table, start and (np.array(start[0], float), int(start[1])))
    else:
        stored = read_table(folder / POLICY_FILE, name, actions, shape, entry.get("progress"), bool(shield))
    policy = TablePolicy(
        grid, actions, None if stored.progress else entry["horizon"], recalls, document["data"]["time_unit"],
        stored.progress, table=stored.table, shield=stored.allowed, landing=landing,
    )  # fmt: skip
    if not (shield and shield["rule"]):
        return policy
    rule = read_table(folder / RULE_FILE, name, actions, (1, grid.n_cells), None, True)
    return _with_rule(policy, rule.table, rule.allowed)


def _with_rule(policy: TablePolicy, table: Ints, allowed: Bools | None) -> Policy:
    return replace(policy, rule=replace(policy, table=table, shield=allowed, horizon=None))
