"""Path formulas on real runs.

A run can be left open: it leaves the ranges, its log ends, or a nested threshold is undecided where it
passes. So each has two outcomes, whether the formula surely holds on it and whether it possibly does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.api.run import run
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.pctl import syntax
from npe2storm.pctl.evaluate import maximises_policy, reward_of
from npe2storm.pctl.parser import Property
from npe2storm.pctl.printer import show
from npe2storm.pctl.syntax import Expectation, Formula, Label, Operator, Probability
from npe2storm.pctl.truth import Truth, truth_of
from npe2storm.problem import Problem
from npe2storm.results.result import Result
from npe2storm.solvers.forward.objective import Earnings, Objective, Scene, atoms_of, chance_of
from npe2storm.solvers.forward.runs import LONGEST_RUN, Advance, Chooser, follow
from npe2storm.space.states import StateSpace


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
        for part in syntax.operators(entry.formula):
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

    def follow(
        self, formula: Operator, x: Floats, choose: Chooser, advance: Advance
    ) -> tuple[Floats, Floats, Ints]:
        """Per run from `x`: the least and the greatest value that it shows, and the steps that this took."""
        domain = self.space.ranges
        sides: dict[str, Any] = {}  # the scene's regions, which the atoms add to
        scene = Scene(domain, sides, (domain.lo, domain.hi))
        objectives: list[Objective] = []
        for side in (0, 1):
            if isinstance(formula, Expectation):
                reward = self.space.rewards[reward_of(formula, self.space.rewards)]
                objectives.append(Earnings(formula, reward, scene, side))
                continue
            atoms = list(dict.fromkeys(atoms_of(formula)))
            own = {f"{side} {bit}": _Side(self, atom, side) for bit, atom in enumerate(atoms)}
            sides |= own
            holds = np.arange(2 ** len(own)) >> np.arange(len(own))[:, None] & 1 > 0
            truths = {atom: (row, row) for atom, row in zip(atoms, holds)}
            objectives.append(chance_of(formula, tuple(own), truths.__getitem__))
        waits = formula.path.first if isinstance(formula, Probability) else 0
        tallies = follow(scene, objectives, x, choose, advance, waits + LONGEST_RUN)
        values = np.array([tally.objective.values(tally.sure, tally.possible) for tally in tallies])
        return values[:, 0].min(0), values[:, 1].max(0), np.maximum(*(tally.took for tally in tallies))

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


@dataclass(frozen=True, eq=False)
class _Side:
    """The region in which an atom surely holds, or possibly does."""

    judge: Judge
    atom: Formula
    side: int

    def contains(self, x: Floats) -> Bools:
        return self.judge.truth(self.atom, x, self.judge.space.ranges.cell_of(x))[self.side]
