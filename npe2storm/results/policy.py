"""A policy as a function of the state and the step."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError, suggest
from npe2storm.problem.recorded import recalls_of
from npe2storm.problem.schema import DisturbanceKeys, Input, StateVariable
from npe2storm.results.controller import Controller
from npe2storm.results.folder import RESULT_FILE, RESULT_VERSION, read_result_file
from npe2storm.results.learned import LEARNED_FILE, Learned, load_learned
from npe2storm.results.policy_file import POLICY_FILE, RULE_FILE, read_table
from npe2storm.results.progress import Progress
from npe2storm.results.result import Answer, Result
from npe2storm.space.axis import axis_from
from npe2storm.space.grid import Grid


@dataclass(frozen=True, eq=False)
class Policy:
    """For a formula with several temporal operators it goes by the progress in place of the step. That is the
    progress before the state was reached; `begin` keeps it."""

    grid: Grid
    actions: Actions
    table: Ints  # (steps, cells), indices of actions; -1 where the data support none
    horizon: int | None  # None: the table's last step applies from then on
    recalls: tuple[Recall, ...] = ()  # how each variable comes from a log
    time_unit: str = ""  # of a step
    progress: Progress | None = None
    shield: Bools | None = None  # (steps, cells, actions) those that are allowed
    rule: "Policy | None" = None  # one table for all steps, where a shield's loses little by that

    def begin(self) -> Controller:
        """A controller for one run, which keeps the step, the progress, and what the state recalls of the
        past."""
        return Controller(self)

    def __call__(self, state: ArrayLike, step: int = 0, progress: str | None = None) -> Floats | str | None:
        """The input to apply, or the action's name if the actions have no inputs.
        None where the data support no action, and beyond the state ranges."""
        index = int(self.indices(self._point(state), step, progress)[0])
        if index < 0:
            return None
        return self.actions.inputs[index].copy() if self.actions.input_names else self.actions.names[index]

    def action(self, state: ArrayLike, step: int = 0, progress: str | None = None) -> str | None:
        """The name of the action to take, or None."""
        index = int(self.indices(self._point(state), step, progress)[0])
        return None if index < 0 else self.actions.names[index]

    def allowed(self, state: ArrayLike, step: int = 0, progress: str | None = None) -> list[str]:
        """The names of the actions such that every way of choosing among them attains the bound. Without a
        shield, that is the policy's own."""
        if (own := self.action(state, step, progress)) is None or self.shield is None:
            return [] if own is None else [own]
        is_allowed = self.shield[self._row(step, progress), self.grid.cell_of(self._point(state))[0]]
        return list(compress(self.actions.names, is_allowed))

    def indices(self, states: ArrayLike, step: int, progress: str | Ints | None = None) -> Ints:
        """The action's index for each row of `states`, or -1. Each may have its own `progress`, by number."""
        points, row = self.grid.states(states), self._row(step, progress)
        cell = self.grid.cell_of(points)
        return np.where(cell >= 0, self.table[row, cell], -1)

    def advanced(self, states: ArrayLike, progress: str | Ints) -> Ints:
        """The number of the progress once each of the `states` is reached."""
        assert self.progress
        return self.progress.after[self._row(0, progress), self.grid.cell_of(self.grid.states(states))]

    def _row(self, step: int, progress: str | Ints | None) -> int | Ints:
        if step < 0 or (self.horizon is not None and step >= self.horizon):
            raise InputError(
                f"the policy has no step {step}; steps count from 0 and its horizon is {self.horizon}"
            )
        if self.progress is None:
            return min(step, len(self.table) - 1)
        if progress is None and step:
            raise InputError(
                "this policy depends on how far the run has come in its formula; call the controller that "
                "policy.begin() returns, or give the progress"
            )
        if isinstance(progress, str):
            return self.progress.number(progress)
        return 0 if progress is None else progress

    def _point(self, state: ArrayLike) -> Floats:
        names = self.grid.names
        if np.size(state) != len(names) or not np.isfinite(point := self.grid.states(state)).all():
            raise InputError(f"a state is one finite number for each of {', '.join(names)}, not {state!r}")
        return point


@dataclass(frozen=True, eq=False)
class GridlessPolicy(Policy):
    """Its `grid` is the state ranges as one cell, and its `table` is empty."""

    learned: Learned = field(kw_only=True)

    @classmethod
    def of(
        cls,
        learned: Learned,
        actions: Actions,
        horizon: int | None,
        recalls: tuple[Recall, ...],
        time_unit: str,
    ) -> Policy:
        steps, nothing = None if learned.progress else horizon, np.zeros((0, 1), int)
        return cls(
            learned.domain, actions, nothing, steps, recalls, time_unit, learned.progress, learned=learned
        )

    def indices(self, states: ArrayLike, step: int, progress: str | Ints | None = None) -> Ints:
        return self.learned.indices(self.grid.states(states), step, self._row(step, progress))

    def advanced(self, states: ArrayLike, progress: str | Ints) -> Ints:
        return self.learned.advanced(self.grid.states(states), self._row(0, progress))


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
    keys, shield, cells = result.problem.keys, answer.shield, result.space.n_cells
    recalls = recalls_of(keys.state, keys.inputs, keys.disturbances)
    if answer.learned:
        return GridlessPolicy.of(
            answer.learned, result.data.actions, answer.horizon, recalls, result.data.time_unit
        )
    assert answer.policy is not None
    policy = Policy(
        result.space.grid,
        result.data.actions,
        answer.policy.reshape(len(answer.policy), cells),
        None if answer.progress else answer.horizon,
        recalls,
        result.data.time_unit,
        answer.progress,
        None if shield is None else shield.allowed.reshape(len(answer.policy), cells, -1),
    )
    if not (shield and shield.rule):
        return policy
    return _with_rule(policy, shield.rule.policy.reshape(1, cells), shield.rule.allowed.reshape(1, cells, -1))


def _with_rule(policy: Policy, table: Ints, allowed: Bools | None) -> Policy:
    return replace(policy, rule=replace(policy, table=table, shield=allowed, horizon=None))


def _stored_policy(folder: Path, document: dict[str, Any], name: str | None) -> Policy:
    if document["format_version"] > RESULT_VERSION:  # which is also the version of the policy file
        raise InputError(f"{folder} was written by a later release of npe2storm; upgrade to read it")
    entries = {
        key: entry
        for key, entry in document["properties"].items()
        if entry["policy_steps"] is not None or entry.get("learned_policy")
    }
    entry = entries[name := _choose(entries, name, str(folder))]
    grid, listed = Grid(tuple(map(axis_from, document["grid"]))), document["actions"]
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
        return GridlessPolicy.of(learned, actions, entry["horizon"], recalls, time_unit)
    shape, shield = (entry["policy_steps"], grid.n_cells), entry.get("shield")
    stored = read_table(folder / POLICY_FILE, name, actions, shape, entry.get("progress"), bool(shield))
    policy = Policy(
        grid,
        actions,
        stored.table,
        None if stored.progress else entry["horizon"],
        recalls,
        time_unit,
        stored.progress,
        stored.allowed,
    )
    if not (shield and shield["rule"]):
        return policy
    rule = read_table(folder / RULE_FILE, name, actions, (1, grid.n_cells), None, True)
    return _with_rule(policy, rule.table, rule.allowed)


def _choose(names: Collection[str], name: str | None, source: str) -> str:
    if not names:
        raise InputError(f"{source} has no policy; that takes several actions and a Pmax or Pmin property")
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None or name not in names:
        fault = "has several policies, so name the property" if name is None else f"has no policy {name!r}"
        raise InputError(f"{source} {fault}; {suggest(name or '', names)}")
    return name
