"""An engine that asks both the native solver and Storm, and compares them in every state."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.errors import InputError, suggest
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.task import PRECISION, Solution, Task

EngineChoice = Literal["both", "storm", "native"]

TOLERANCE = 1e-9  # between the engines


@dataclass(frozen=True)
class CrossCheck:
    """How the engines compared on the interval model."""

    versions: dict[str, str]  # of each engine that answered
    largest_disagreement: float | None  # None if nothing was compared
    agree: bool | None  # None unless they disagree, or every query was compared
    remarks: tuple[str, ...]  # what Storm could not take, or why it was not asked


def import_storm() -> ModuleType | None:
    try:
        from npe2storm.engines import storm
    except ImportError:
        return None
    return storm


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
        self._versions: dict[str, str] = {}
        self._remarks: list[str] = []
        self._differences: list[float] = []
        self._disagree = self._unchecked = False
        self._shortfall = self._width = 0.0
        if not self.storm and choice == "storm":
            raise InputError("stormpy is not installed; install it, or choose the native engine")
        if not self.storm and choice == "both":
            self._remarks.append("stormpy is not installed, so the native solver answered alone.")

    def solve(self, task: Task) -> Solution:
        storm_suffices = task.last is not None and not task.exact_ends and not self.native.policies
        ours = None if self.choice == "storm" and storm_suffices else self._ask_native(task)
        theirs = self._ask_storm(task, ours)
        if ours is None or theirs is None:
            self._unchecked = True
            if theirs is not None:
                return Solution(theirs, theirs, iterations=task.last or 0)
            return ours or self._ask_native(task)
        self._compare(task, ours, theirs)
        if self.choice == "storm" and task.last is not None and not task.exact_ends:
            return replace(ours, low=theirs, high=theirs)
        return ours

    def summary(self) -> CrossCheck:
        remarks = list(dict.fromkeys(self._remarks))
        if self._width > PRECISION:
            remarks.append(
                f"The native solver reached its work limit on an unbounded query. Its bounds hold, "
                f"but are up to {self._width:.2g} wider than the model's own."
            )
        if self._shortfall > PRECISION:
            remarks.append(
                f"On an unbounded query, Storm's iteration stopped up to {self._shortfall:.2g} short of "
                "the native solver's guaranteed bounds, so it confirms them from one side only."
            )
        compared = bool(self._differences) and not self._unchecked
        agree = False if self._disagree else True if compared else None
        return CrossCheck(dict(self._versions), max(self._differences, default=None), agree, tuple(remarks))

    def _ask_native(self, task: Task) -> Solution:
        self._versions["native"] = version("npe2storm")
        solution = self.native.solve(task)
        self._width = max(self._width, float(np.max(solution.high - solution.low)))
        return solution

    @cached_property
    def _storm_engine(self) -> Any:
        assert self.storm
        engine = self.storm.StormEngine(self.model, self.file, self.zero)
        self._remarks += engine.remarks
        return engine

    def _ask_storm(self, task: Task, ours: Solution | None) -> Floats | None:
        if not self.storm:
            return None
        try:
            values = self._storm_engine.values(task, aim=ours.low if ours else None)
        except self.storm.Refusal as error:
            self._remarks.append(
                f"Storm could not take a query, so it is unchecked: {self.storm.reason(error)}."
            )
            return None
        self._versions["storm"] = self.storm.VERSION
        return values

    def _compare(self, task: Task, ours: Solution, theirs: Floats) -> None:
        if task.last is None:  # Storm iterates from below
            excess = theirs - ours.high
            self._shortfall = max(self._shortfall, float(np.max(ours.low - theirs)))
        else:
            excess = np.abs(theirs - ours.low)
        excess = np.nan_to_num(excess, nan=1.0).clip(0)
        state = int(excess.argmax())
        self._differences.append(float(excess[state]))
        # Rounding, and rows that miss 1 in the file, add up over the steps in each engine's own way.
        steps = task.last if task.last is not None else 100_000
        if excess[state] > TOLERANCE + steps * self.model.defect:
            self._disagree = True
            self._remarks.append(
                f"The engines disagree in state {state}: Storm gives {theirs[state]:.12g}, "
                f"the native solver {ours.high[state]:.12g}."
            )
