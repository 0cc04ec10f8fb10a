"""Storm as an engine.

Storm is given only queries on which it is reliable with intervals: next, and until with explicit
directions. Thresholds, nesting and duality happen above the engines.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.engines.storm_process import Refusal, StormProcess, reason
from npe2storm.formats import format_of, umb
from npe2storm.formats.streams import is_gzip
from npe2storm.imdp import IntervalMDP, Reward
from npe2storm.pctl.task import PRECISION, RewardTask, Task

_LARGEST_PROGRAM = 1_000_000  # transitions; Storm needs a minute and 2 GiB to build that many
_WORK = 3e8  # transitions times steps spent on an unbounded query
# Storm stops once no value moves by more. Where n sweeps settle them, the later moves add up to about a
# tenth of n times the last, which must stay well below the precision that we claim.
_LAST_DIGITS, _SETTLED = 1e-14, 3 * PRECISION


class StormEngine:
    """Reads `file` itself where it can, and otherwise gets a copy of `model` and says so in `remarks`.
    `storm` is a `storm_server.Storm`, if it is to run in this process."""

    def __init__(
        self, model: IntervalMDP, file: Path | None = None, zero: float = 0.0, storm: Any = None
    ) -> None:
        self.model, self.file, self.storm = model, file, storm or StormProcess()
        self.remarks: list[str] = []
        self.position = np.arange(model.n_states)  # of each of our states among Storm's
        self.edges_can_close = bool(model.lower.min() <= zero)
        self._is_loaded = False

    def values(self, task: Task, aim: Floats | None = None, sweeps: int = 0) -> Floats:
        """Exact up to rounding for a bounded task. For an unbounded one they are a lower bound that
        may stop far short; Storm stops early once they have reached `aim`. With `sweeps`, its graph
        analysis is known to do no harm, and so many iterations are enough."""
        self._load()
        if task.last is not None:
            return self._check(task, task.last)
        budget = self._budget
        if (sweeps or not self.edges_can_close) and not task.first:
            return self._check(
                task, None, min(budget, sweeps or budget), _SETTLED / sweeps if sweeps else _LAST_DIGITS
            )
        # Storm's graph analysis takes every edge as open, so here it gets a long horizon instead.
        steps = 100
        while True:
            values = self._check(task, task.first + steps)
            if steps == budget or (aim is not None and np.max(aim - values) < 1e-9):
                return values
            steps = min(10 * steps, budget)

    def totals(self, task: RewardTask) -> Floats:
        """Exact up to rounding for a bounded task. For an unbounded one they may stop short."""
        model, direction = self.model, "max" if task.maximise_policy else "min"
        if task.last is None and self.edges_can_close and model.has_intervals:
            raise Refusal("it needs lower bounds above 0 for a total without a step bound")
        if task.final.any() and (task.earned.any() or model.has_intervals):
            raise Refusal("it has no I=k on intervals")
        self._revive()
        self._copy("rewarded", r=Reward(task.final, task.earned))
        total, labels = f"I={task.last}" if task.final.any() else f"C<={task.last}", {}
        if task.goal is not None:
            total, labels = 'F "goal"', {"goal": np.flatnonzero(task.goal).tolist()}
        query, iterations = f"R{direction}=? [ {total} ]", self._budget * (task.last is None)
        values, too_high = self.storm.solve(
            "rewarded", query, labels, bool(task.maximise_intervals), iterations, _LAST_DIGITS
        )
        if too_high:
            raise Refusal("it iterates this total from above, and did not get there in time")
        return np.frombuffer(values).copy()

    def _revive(self) -> None:
        """After a crash, the next query gets a new process."""
        if not getattr(self.storm, "is_alive", True):
            self.storm, self._is_loaded = StormProcess(), False

    def _load(self) -> None:
        self._revive()
        if self.file and not self._is_loaded:
            try:
                self._read(self.file)
                self._is_loaded = True
            except Refusal as error:
                self.remarks.append(
                    f"Storm checked a copy of the model, not {self.file.name}: {reason(error)}."
                )
                self.file = None
                self._revive()
        if not self._is_loaded:
            self._copy("model")
            self._is_loaded = True

    def _copy(self, name: str, **rewards: Reward) -> None:
        """As an MDP, since Storm lacks operators on interval chains."""
        plain = not self.model.has_intervals
        copy = replace(
            self.model, is_chain=False, is_ordinary=plain, labels={}, rewards=rewards, variables={}
        )
        with TemporaryDirectory() as folder:
            self.storm.load(name, str(umb.write(copy, Path(folder) / "model.umb")[0]), ".umb")

    def _read(self, file: Path) -> None:
        model, suffix = self.model, format_of(file)
        if suffix == ".tra" or (suffix != ".umb" and is_gzip(file)):
            raise Refusal("it does not read such files")
        if suffix not in (".umb", ".drn") and model.n_transitions > _LARGEST_PROGRAM:
            raise Refusal("it is slow to build so large a program")
        has_intervals, n_states, numbers = self.storm.load("model", str(file.absolute()), suffix)
        if not has_intervals:
            raise Refusal("it has no intervals")
        if n_states != model.n_states:
            raise Refusal("it drops the unreachable states")
        if numbers:
            self.position = np.argsort(numbers)

    @property
    def _budget(self) -> int:
        return int(max(_WORK / (self.model.n_transitions + 1000), 100))

    def _members(self, states: Bools) -> list[int]:
        return self.position[states].tolist()

    def _check(
        self, task: Task, last: int | None, iterations: int = 0, precision: float = _LAST_DIGITS
    ) -> Floats:
        window = "" if last is None else f"[{task.first},{last}]" if task.first else f"<={last}"
        direction = "max" if task.maximise_policy else "min"
        query = f'P{direction}=? [ !"npe2storm_stop" U{window} "npe2storm_goal" ]'
        labels = {"npe2storm_stop": self._members(~task.stay), "npe2storm_goal": self._members(task.goal)}
        found, _ = self.storm.solve(
            "model", query, labels, bool(task.maximise_intervals), iterations, precision
        )
        values = np.frombuffer(found)[self.position]
        # Storm can leave 1 in a goal state that is not allowed before the window opens.
        return np.where(task.stay, values, 0.0) if task.first else values


def to_stormpy(model: IntervalMDP) -> Any:
    """A stormpy sparse model. It passes through a temporary UMB file, which is ten times as fast as
    stormpy's own builder."""
    from npe2storm.engines.storm_server import read_umb

    with TemporaryDirectory() as folder:
        return read_umb(str(umb.write(model, Path(folder) / "model.umb")[0]), actions=True)


def from_stormpy(model: Any) -> IntervalMDP:
    """From a stormpy sparse MDP or chain, with or without intervals."""
    from npe2storm.engines.storm_server import write_umb

    with TemporaryDirectory() as folder:
        write_umb(model, str(file := Path(folder) / "model.umb"))
        return umb.read(file)
