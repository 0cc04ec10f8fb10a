"""An engine that asks both the native solver and Storm, and compares them in every state."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.errors import InputError, suggest
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.task import PRECISION, RewardTask, Solution, Task

EngineChoice = Literal["both", "storm", "native"]

TOLERANCE = 1e-9  # between the engines


@dataclass(frozen=True)
class CrossCheck:
    """How the engines compared on the interval model."""

    versions: dict[str, str]  # of each engine that answered
    largest_disagreement: float | None  # None if nothing was compared
    agree: bool | None  # None unless they disagree, or every query was compared
    remarks: tuple[str, ...]  # what Storm could not take, or why it was not asked


@dataclass
class _Record:
    """What has happened so far, on a model and on its products."""

    versions: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    differences: list[float] = field(default_factory=list)
    disagree: bool = False
    unchecked: bool = False
    shortfall: float = 0.0
    width: float = 0.0


def import_storm() -> ModuleType | None:
    return import_module("npe2storm.engines.storm") if find_spec("stormpy") else None


class CrossCheckEngine:
    """`file` is the model as written, which Storm then reads for itself. `zero` and `policies` are as
    for `NativeEngine`. Under the choice "storm", the native solver still supplies what Storm cannot:
    policies, guaranteed bounds on unbounded values, and whether a value is exactly 0 or 1."""

    def __init__(
        self,
        model: IntervalMDP,
        file: Path | None = None,
        choice: EngineChoice = "both",
        zero: float = 0.0,
        policies: bool = True,
    ) -> None:
        from npe2storm.engines.native.engine import NativeEngine

        if choice not in get_args(EngineChoice):
            raise InputError(f"there is no engine {choice!r}; {suggest(choice, get_args(EngineChoice))}")
        self.model, self.file, self.choice, self.zero = model, file, choice, zero
        self.native = NativeEngine(model, zero, policies)
        self.storm = None if choice == "native" else import_storm()
        self._record = _Record()
        if not self.storm and choice == "storm":
            raise InputError("stormpy is not installed; install it, or choose the native engine")
        if not self.storm and choice == "both":
            self._record.remarks.append("stormpy is not installed, so the native solver answered alone.")

    def solve(self, task: Task) -> Solution:
        return self._answer(task, task.last is not None and not task.exact_ends)

    def expect(self, task: RewardTask) -> Solution:
        return self._answer(task, task.last is not None)

    def confirm(self, task: Task | RewardTask, ours: Solution, states: Ints, sweeps: int = 0) -> None:
        """Holds Storm's values against a native solution for these states, which was found elsewhere.
        `sweeps` is as for `StormEngine.values`."""
        self._note(ours)
        aim = np.zeros(self.model.n_states)
        aim[states] = ours.low
        if (theirs := self._ask_storm(task, aim, sweeps)) is None:
            self._record.unchecked = True
        else:
            self._compare(task, ours, theirs[states], states)

    def skip(self, remark: str) -> None:
        self._record.unchecked = True
        self._record.remarks.append(remark)

    def for_model(self, model: IntervalMDP) -> "CrossCheckEngine":
        other = CrossCheckEngine(model, None, self.choice, self.zero, self.native.policies)
        other._record = self._record
        return other

    def summary(self) -> CrossCheck:
        record = self._record
        remarks = list(dict.fromkeys(record.remarks))
        if record.width > PRECISION:
            remarks.append(
                f"The native solver reached its work limit on an unbounded query. Its bounds hold, "
                f"but are up to {record.width:.2g} wider than the model's own."
            )
        if record.shortfall > PRECISION:
            remarks.append(
                f"On an unbounded query, Storm's iteration stopped up to {record.shortfall:.2g} short of "
                "the native solver's guaranteed bounds, so it confirms them from one side only."
            )
        compared = bool(record.differences) and not record.unchecked
        agree = False if record.disagree else True if compared else None
        return CrossCheck(dict(record.versions), max(record.differences, default=None), agree, tuple(remarks))

    def _answer(self, task: Task | RewardTask, storm_is_exact: bool) -> Solution:
        storm_answers = self.choice == "storm" and storm_is_exact
        ours = None if storm_answers and not self.native.policies else self._ask_native(task)
        theirs = self._ask_storm(task, ours.low if ours else None)
        if ours is None or theirs is None:
            self._record.unchecked = True
            if theirs is not None:
                return Solution(theirs, theirs, iterations=task.last or 0)
            return ours or self._ask_native(task)
        self._compare(task, ours, theirs, range(self.model.n_states))
        return replace(ours, low=theirs, high=theirs) if storm_answers else ours

    def _ask_native(self, task: Task | RewardTask) -> Solution:
        return self._note(self.native.solve(task) if isinstance(task, Task) else self.native.expect(task))

    def _note(self, solution: Solution) -> Solution:
        self._record.versions["native"] = version("npe2storm")
        self._record.width = max(self._record.width, float(np.max(solution.widths / _scale(solution))))
        return solution

    @cached_property
    def _storm_engine(self) -> Any:
        assert self.storm
        return self.storm.StormEngine(self.model, self.file, self.zero)

    def _ask_storm(self, task: Task | RewardTask, aim: Floats | None, sweeps: int = 0) -> Floats | None:
        if not self.storm:
            return None
        try:
            if isinstance(task, Task):
                values = self._storm_engine.values(task, aim, sweeps)
            else:
                values = self._storm_engine.totals(task)
            self._record.versions["storm"] = self._storm_engine.storm.version()
        except self.storm.Refusal as error:
            self._record.remarks.append(
                f"Storm could not take a query, so it is unchecked: {self.storm.reason(error)}."
            )
            return None
        finally:
            self._record.remarks[:0] = self._storm_engine.remarks
        return values

    def _compare(self, task: Task | RewardTask, ours: Solution, theirs: Floats, states: Ints | range) -> None:
        record, scale = self._record, _scale(ours)
        with np.errstate(invalid="ignore"):
            above, below = ((a - b) / scale for a, b in ((theirs, ours.high), (ours.low, theirs)))
        above[(theirs == np.inf) & (ours.high == np.inf)] = below[
            (theirs == np.inf) & (ours.low == np.inf)
        ] = 0
        if task.last is None:  # Storm iterates from below, but knows where a total is infinite
            excess = np.where(below == np.inf, below, above)
            record.shortfall = max(record.shortfall, float(np.max(below, where=below < np.inf, initial=0)))
        else:
            excess = np.abs(below)
        excess = np.nan_to_num(excess, nan=1.0, posinf=1.0).clip(0)
        state = int(excess.argmax())
        record.differences.append(float(excess[state]))
        # Rounding, and rows that miss 1 in the file, add up over the steps in each engine's own way.
        steps = task.last if task.last is not None else 100_000
        if (beyond := excess[state] - TOLERANCE) > 0 and beyond > steps * self.model.defect:
            record.disagree = True
            record.remarks.append(
                f"The engines disagree in {self.model.name_state(states[state])}: Storm gives "
                f"{theirs[state]:.12g}, the native solver {ours.high[state]:.12g}."
            )


def _scale(solution: Solution) -> Floats:
    """Totals above 1 are compared by their leading digits."""
    return np.where(np.isfinite(solution.low), np.maximum(np.abs(solution.low), 1), 1)
