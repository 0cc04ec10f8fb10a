"""A problem file drafted from a data file. What the data cannot tell is marked for the user to choose."""

import os
import re
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import wrap
from typing import Any, TypeVar

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.logs.codes import FEW_LEVELS
from npe2storm.data.logs.rows import end_to_end
from npe2storm.data.logs.sources import open_table
from npe2storm.data.transitions import Transitions
from npe2storm.drafting.predictors import predictors, room_for
from npe2storm.drafting.question import Question
from npe2storm.drafting.roles import Roles, guess_roles
from npe2storm.errors import Ambiguous
from npe2storm.laws.state_search import CLEAR, input_gains, is_function_of_another, plain_faults
from npe2storm.problem import Problem
from npe2storm.problem.build import build
from npe2storm.problem.file import load_transitions
from npe2storm.problem.schema import MAX_VARIABLES
from npe2storm.problem.writing import entry_line, round_lines, written
from npe2storm.runtime.text import plain
from npe2storm.runtime.threads import one_blas_thread

T = TypeVar("T")

CELLS = (40, 24, 12, 7)  # the most per axis, with one to four variables
MOST_LOGGED_VARIABLES, MOST_INPUTS, INPUT_LEVELS = 4, 2, 5
MOST_TESTED = 5000  # transitions of a state with several variables
WEAK_INPUT = 0.1  # of the strongest one's effect
DATA_COMMENTS = {
    "time": "a gap in time breaks a pair of rows",
    "episode": "a new value starts a new run",
    "action": "its values are the actions",
    "next": "how the next state's columns are named",
}


def draft(data: Path, folder: Path, question: Question | None = None) -> str:
    """The text of a problem file in `folder` that runs as it is."""
    with one_blas_thread():
        return (_for_question(data, folder, question) if question else _unasked(data, folder)).text()


def _for_question(data: Path, folder: Path, question: Question) -> "_Draft":
    """The state is the target, and the columns that help to predict it."""
    table = open_table(data, [question.target])
    # Its name may be given without the unit.
    meant = [
        name
        for name, short in _identifiers(list(table.names)).items()
        if plain(short) == plain(question.target)
    ]
    named = meant[0] if meant and table.find(question.target) is None else question.target
    roles = guess_roles(table, target := table.names[table.require(named, "the target")])
    states, inputs = [target], list[str]()
    if roles.paired:  # it has a next value of its state, and of nothing else
        states = list(roles.states)
        inputs = [] if "action" in roles.named else list(roles.inputs)[:MOST_INPUTS]
    plan = _Draft(data, folder, roles, states, inputs, question=question)
    plan = replace(plan, steps=question.steps(plan.read()[1]))
    others = [name for name in (*roles.states, *roles.inputs, *roles.modes) if name != target]
    if roles.paired or not others:
        return plan
    columns = [target, *others[: MAX_VARIABLES - 1]]
    tables = replace(plan, states=columns).attempt(
        lambda problem: problem.log.recording().tables if problem.log else []
    )
    rows, every = end_to_end(tables), plan.guesses.get("every", (1, ""))[0]
    chosen, next_best = predictors(rows, plan.steps * every, question.sides)
    reasons = {
        columns[each.column]: f"cuts the held-out error of the {each.outcome} {plan.names[target]}"
        f"{f' within {plan.steps} steps' * (each.outcome != 'next')} by {each.gain:.0%}"
        for each in chosen
    }
    remark = "No other column clearly helps to predict it"
    if len(chosen) == room_for(rows, plan.steps * every):
        remark = "More variables would spread the log too thinly" * (len(chosen) < len(others))
    if next_best and next_best.gain >= 0.005:
        remark += (
            f"; the best, {plan.names[columns[next_best.column]]}, cuts the error by {next_best.gain:.0%}"
        )
    plan = replace(plan, states=[target, *reasons], reasons=reasons, remark=remark)
    if chosen:
        plan.read()
    return plan


def _unasked(data: Path, folder: Path) -> "_Draft":
    """A log keeps its columns if they pass the Markov test together. If not, one is taken as the subject,
    with whatever of its own past makes it pass."""
    roles = guess_roles(open_table(data))
    states = list(roles.states)[: None if roles.paired else MOST_LOGGED_VARIABLES]
    plan = _Draft(
        data, folder, roles, states, [] if "action" in roles.named else list(roles.inputs)[:MOST_INPUTS]
    )
    problem, log = plan.read()
    if roles.paired or _passes(problem, log, MOST_TESTED if len(states) > 1 else len(log)):
        return plan
    if len(states) > 1:
        subject = next((i for i in range(len(states)) if not is_function_of_another(log.x, i)), 0)
        gains = input_gains(log, subject)
        inputs = [name for name, gain in zip(plan.inputs, gains) if gain >= WEAK_INPUT * gains.max()]
        plan = replace(plan, states=[states[subject]], inputs=inputs)
        problem, log = plan.read()
        if _passes(problem, log, len(log)):
            return plan
    from npe2storm.routes.suggest_state import suggest_state

    added = suggest_state(problem, log)
    return replace(plan, added=added, is_markov=bool(added))


def _passes(problem: Problem, log: Transitions, tested: int) -> bool:
    log = log.only(np.arange(len(log)) < tested)
    if not (faults := plain_faults(log)):
        return True
    if len(problem.names) > 2 and max(faults) > CLEAR:  # spares a fit that may take a minute
        return False
    from npe2storm.laws.learned.system_law import fit_system

    return not fit_system(problem.domain, log).faults(log)


@dataclass(frozen=True, eq=False)
class _Draft:
    data: Path
    folder: Path
    roles: Roles
    states: list[str]  # the columns in use; the others are written as comments
    inputs: list[str]
    added: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_markov: bool = True
    question: Question | None = None
    steps: int = 10
    reasons: dict[str, str] = field(default_factory=dict)  # why a column is in the state
    remark: str = ""  # on the columns that are not
    guesses: dict[str, tuple[Any, str]] = field(default_factory=dict)  # keys of [data], and their doubts

    @property
    def names(self) -> dict[str, str]:
        return _identifiers([*self.roles.states, *self.roles.inputs, *self.roles.modes])

    def read(self) -> tuple[Problem, Transitions]:
        """Which also shows that the draft works."""
        return self.attempt(lambda problem: (problem, load_transitions(problem)))

    def attempt(self, job: Callable[[Problem], T]) -> T:
        """What a run would ask about is guessed, and marked."""
        problem = build(tomllib.loads(self.text()), self.folder.resolve(), f"the draft for {self.data}", None)
        try:
            return job(problem)
        except Ambiguous as doubt:
            if not doubt.likely or not self.guesses.keys().isdisjoint(doubt.likely):
                raise
            why = str(doubt).removeprefix(str(self.data.resolve())).lstrip(": ")
            self.guesses.update({key: (value, why) for key, value in doubt.likely.items()})
            self.roles.unused.pop(str(doubt.likely.get("episode")), None)
            return self.attempt(job)

    def text(self) -> str:
        lines = [
            f"# Drafted from {written(self.data.name)}. Every choice below is a guess: look it over.",
            *(f"# Not used: {written(name)} ({why})." for name, why in self.roles.unused.items()),
        ]
        for section in (self._state(), self._inputs(), self._data(), self._question()):
            if entries := list(section):
                lines += ["", *entries]
        return "\n".join(lines) + "\n"

    def _state(self) -> Iterable[str]:
        roles = self.roles
        yield "[state]"
        yield "# All that the next step depends on, and no more: each variable needs far more data."
        for column in self.states:
            why = f"  # {self.reasons[column]}" if column in self.reasons else ""
            yield self._entry(column, self._axis(column)) + why
        for column, values in roles.modes.items():
            if roles.paired:
                yield self._entry(column, {"values": values})
        if self.added:
            yield "# The log passes the Markov test only with more of its past:"
            yield from (entry_line(name, keys) for name, keys in self.added.items())
        if not self.is_markov:
            yield "# No Markov state was found, so a run will count on the log's own windows."
        others = [
            name
            for name in (*roles.states, *(() if roles.paired else roles.modes))
            if name not in self.states
        ]
        if self.remark:
            yield f"# {self.remark}."
        if others:
            why = "" if self.question else "CHOOSE: the data cannot tell what you want to know. "
            yield f"# {why}These could be state variables too:"
            yield from ("# " + self._entry(column, self._axis(column)) for column in others)

    def _axis(self, column: str) -> dict[str, Any]:
        if column in self.roles.modes:
            return {"values": self.roles.modes[column]}
        values, d = (self.roles.states | self.roles.inputs)[column], len(self.states)
        levels = np.unique(values)
        if len(levels) <= min(FEW_LEVELS, len(values) / 10):
            is_count = not np.any(levels % 1) and np.ptp(levels) < 2 * FEW_LEVELS
            return {"values": (np.arange(levels[0], levels[-1] + 1) if is_count else levels).tolist()}
        most = CELLS[d - 1] if d <= len(CELLS) else max(2, int(3000 ** (1 / d)))
        cells = int(np.clip(3 * len(values) ** (1 / (d + 1)), 2, most))
        if self.question and column == self.states[0]:  # a run that leaves the range would stay undecided
            reach = values.min() - np.ptp(values), values.max() + np.ptp(values)
            values = np.r_[values, np.clip(self.question.limits, *reach)]
        lines = round_lines(values, cells)
        return {"range": [lines[0], lines[-1]], "cells": len(lines) - 1}

    def _inputs(self) -> Iterable[str]:
        unread = {column: values for column, values in self.roles.inputs.items() if column not in self.states}
        if not unread:
            return
        yield "[inputs]" if self.inputs else "# [inputs]"
        yield "# What a controller may choose. Every combination is an action."
        for column, values in unread.items():
            if column in self.roles.doubtful:
                yield "# CHOOSE: held for spells, as a setting is. If nobody sets it, move it to [state]."
            elif self.inputs and column not in self.inputs:
                yield "# CHOOSE: this could be an input too."
            yield "# " * (column not in self.inputs) + self._entry(column, _choices(values))

    def _data(self) -> Iterable[str]:
        roles, file, folder = self.roles, self.data.resolve(), self.folder.resolve()
        if len(os.path.commonprefix([file.parts, folder.parts])) > 2:
            file = Path(os.path.relpath(file, folder))
        yield from ("[data]", f"file = {written(file.as_posix())}")
        for key, column in roles.named.items():
            if not (roles.paired and key == "time"):
                yield f"{key} = {written(column)}  # {DATA_COMMENTS[key]}"
        for key, (value, why) in self.guesses.items():
            yield from wrap(f"CHOOSE: {why}.", 110, initial_indent="# ", subsequent_indent="# ")
            yield f"{key} = {written(value)}"
        if roles.missing:
            codes = ", ".join(f"{code:.10g}" for code in sorted(roles.missing))
            yield f"missing = [{codes}]  # codes for no reading"
        if not (roles.paired or "time" in roles.named):
            yield '# No time column was found, so all rows count as consecutive. Else: time = "..."'

    def _question(self) -> Iterable[str]:
        lines = round_lines(self.roles.states[self.states[0]], 10)
        edge = lines[-1 - max(1, len(lines) // 4)]
        has_choice = self.inputs or "action" in self.roles.named
        asks_as_run = not self.is_markov or (self.question and not self.roles.paired)
        operator, name = "Pmax" if has_choice and not asks_as_run else "P", self.names[self.states[0]]
        yield "[regions]"
        yield '# Boxes, or an inequality in quotes. The label "outside" means beyond the ranges.'
        if limits := self.question.region(name) if self.question else "":
            yield f"safe = {written(limits)}"
        else:
            yield f"high = [{{ {name} = [{written(edge)}, inf] }}]"
        yield from (
            "",
            "[properties]",
            f"# F<={self.steps}: at some time within so many steps. G<={self.steps}: at all of them.",
        )
        yield f"# For a verdict, write {operator}>=0.9 in place of {operator}=?."
        if has_choice and asks_as_run:
            yield "# P=? tells how it fared as it was run. A policy (Pmax=?) needs a Markov state."
        if limits:
            yield f"""stay_safe = '{operator}=? [ G<={self.steps} "safe" ]'"""
        else:
            yield f"""reach_high = '{operator}=? [ F<={self.steps} "high" ]'"""

    def _entry(self, column: str, keys: dict[str, Any]) -> str:
        name = self.names[column]
        return entry_line(name, keys if name == column else {"column": column} | keys)


def _choices(values: Floats) -> dict[str, Any]:
    levels = np.unique(values).tolist()
    if len(levels) <= FEW_LEVELS:
        return {"values": levels}
    return {"range": [levels[0], levels[-1]], "levels": INPUT_LEVELS}


def _identifiers(columns: list[str]) -> dict[str, str]:
    """Short names without units, fit for an inequality."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"[^A-Za-z0-9]+", "_", re.sub(r"[(\[].*", "", column)).strip("_")
        name = name if name[:1].isalpha() else f"x{name}"
        while name in (*names.values(), "action", "property", "step", "state") or name.endswith(
            ("_lo", "_hi", "_next")
        ):
            name += "_"
        names[column] = name
    return names
