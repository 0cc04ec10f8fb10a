"""Path formulas on real runs.

A run can be left open: it leaves the ranges, its log ends, or a nested threshold is undecided where it
passes. So each has two outcomes, whether the formula surely holds on it and whether it possibly does.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.api.run import run
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.pctl.evaluate import maximises_policy
from npe2storm.pctl.monitor import ACCEPTED, REJECTED, Monitor
from npe2storm.pctl.parser import Property
from npe2storm.pctl.printer import show
from npe2storm.pctl.syntax import Expectation, Formula, Label, Operator, Probability, horizon, subformulas
from npe2storm.pctl.truth import Truth, truth_of
from npe2storm.problem import Problem
from npe2storm.results.result import Result
from npe2storm.space.states import StateSpace

LONGEST_RUN = 1000  # steps, for a formula without a horizon

# (step, the runs still going, their states) -> their next states; NaN where there is none.
Advance = Callable[[int, Ints, Floats], Floats]


@dataclass(frozen=True, eq=False)
class Solved:
    """A result that answers every operator of a problem, nested ones too."""

    result: Result
    operators: dict[str, Operator]  # by the name of their answer
    original: Problem

    @cached_property
    def judge(self) -> "Judge":
        verdicts = {formula: self.result.answers[name].verdict for name, formula in self.operators.items()}
        return Judge(self.result.space, verdicts)


def solve_operators(
    problem: Problem, data: Transitions | None, known: Result | None = None, **where: Any
) -> Solved:
    """A threshold on all policies is tested under the worst one. `known` is used if it suffices.
    Without `data`, the problem's simulator is called as `run` calls it, with the workers of `where`."""
    operators: dict[str, Operator] = {}
    for name, entry in problem.properties.items():
        for part in subformulas(entry.formula):
            if isinstance(part, Operator):
                operators[name if part is entry.formula else f"{name}, {show(part)}"] = part
    if not operators:
        raise InputError(f"{problem.source}: there is no probability to validate; add one under [properties]")
    directed = {
        name: replace(formula, policy="max" if maximises_policy(formula) else "min")
        if len((problem.actions or ()) if data is None else data.actions) > 1
        else formula
        for name, formula in operators.items()
    }
    if known is None or directed != operators or not set(operators) <= set(known.answers):
        known = run(asking(problem, directed), engine="native", data=data, **where)
    return Solved(known, operators, problem)


def asking(problem: Problem, formulas: Mapping[str, Formula]) -> Problem:
    return replace(problem, properties={name: Property(show(f), f, name) for name, f in formulas.items()})


@dataclass(frozen=True, eq=False)
class Judge:
    """Regions are judged at the very points, and nested thresholds by their cell's verdict."""

    space: StateSpace
    verdicts: dict[Operator, np.ndarray | None]

    def follow(self, formula: Operator, x: Floats, advance: Advance) -> tuple[Bools, Bools, Ints]:
        """Per run from `x`: whether the operator's path formula surely holds, whether it possibly does, and
        the number of steps that this took."""
        assert not isinstance(formula, Expectation)
        monitor, steps = Monitor(formula.path), horizon(formula)
        memory = np.full((2, len(x)), monitor.start)  # rows: by what surely holds, and by what possibly does
        going, took = np.arange(len(x)), np.zeros(len(x), int)
        waits = formula.path.first if isinstance(formula, Probability) else 0
        last = waits + LONGEST_RUN if steps is None else steps
        for step in range(last + 1):
            cell = self.space.ranges.cell_of(x)
            holds = np.reshape([self.truth(atom, x, cell) for atom in monitor.atoms], (-1, 2, len(x)))
            memory[:, going] = [monitor.read(memory[side, going], holds[:, side]) for side in (0, 1)]
            onward = ~np.isin(memory[:, going], (ACCEPTED, REJECTED)).all(0) & (cell >= 0)
            if step == last or not onward.any():
                break
            x = advance(step, going[onward], x[onward])
            continued = np.isfinite(x).all(1)
            going, x = going[onward][continued], x[continued]
            took[going] += 1
            if not len(x):
                break
        surely, possibly = memory[0] == ACCEPTED, memory[1] != REJECTED
        return (~possibly, ~surely, took) if monitor.complement else (surely, possibly, took)

    def truth(self, formula: Formula, x: Floats, cell: Ints) -> Truth:
        return truth_of(formula, lambda atom: self._atom(atom, x, cell), len(x))

    def _atom(self, formula: Formula, x: Floats, cell: Ints) -> Truth:
        if isinstance(formula, Operator):
            verdict = np.full(len(x), "undecided")
            if (known := self.verdicts[formula]) is not None:
                verdict = np.where(cell >= 0, known.ravel()[cell], verdict)
            return verdict == "holds", verdict != "fails"
        assert isinstance(formula, Label)
        if formula.name == "unknown":  # it stands for what the data lack, which no run shows
            return np.zeros(len(x), bool), np.ones(len(x), bool)
        if formula.name in self.space.regions:
            holds = self.space.regions[formula.name].contains(x)
        else:
            holds = self.space.labels[formula.name][
                np.where(cell >= 0, self.space.state_of(x), self.space.n_cells)
            ]
        return holds, holds
