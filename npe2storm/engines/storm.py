"""Storm, through stormpy. Only this module and storm_builder.py import it.

Storm is given only queries on which it is reliable with intervals: next, and until with explicit
directions. Thresholds, nesting and duality happen above the engines.
"""

import atexit
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
import stormpy

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.formats import format_of, text, umb
from npe2storm.imdp import IntervalMDP, Reward
from npe2storm.pctl.task import RewardTask, Task
from npe2storm.runtime.executors import awaited

T = TypeVar("T")

VERSION: str = stormpy.__version__
Refusal = (RuntimeError, UnicodeDecodeError, MemoryError, stormpy.exceptions.StormError)

_LARGEST_PROGRAM = 1_000_000  # transitions; Storm needs a minute and 2 GiB to build that many
_QUICK_DRN, _QUICK_PROGRAM = 400_000, 20_000  # transitions that Storm parses in a second
_WORK = 3e8  # transitions times steps spent on an unbounded query
_calls: WeakSet[Future[Any]] = WeakSet()

stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)  # it would print to standard output


class StormEngine:
    """Reads `file` itself where it can, and otherwise gets a copy of `model` and says so in `remarks`."""

    def __init__(self, model: IntervalMDP, file: Path | None = None, zero: float = 0.0) -> None:
        self.model = model
        self.remarks: list[str] = []
        self.position = np.arange(model.n_states)  # of each of our states among Storm's
        self.edges_can_close = bool(model.lower.min() <= zero)
        self.loaded = None
        if file:
            try:
                self.loaded = self._read(file)
            except Refusal as error:
                self.remarks.append(f"Storm checked a copy of the model, not {file.name}: {reason(error)}.")
        if self.loaded is None:
            self.loaded = self._copy()

    def _copy(self, **rewards: Reward) -> Any:
        """As an MDP, since Storm lacks operators on interval chains."""
        plain = not self.model.has_intervals
        return to_stormpy(
            replace(self.model, is_chain=False, is_ordinary=plain, labels={}, rewards=rewards, variables={})
        )

    def _read(self, file: Path) -> Any:
        model, suffix = self.model, format_of(file)
        if suffix == ".umb":
            return _read_umb(file, intervals=True)
        if suffix == ".tra" or text.is_gzip(file):
            raise RuntimeError("it does not read such files")
        if suffix != ".drn" and model.n_transitions > _LARGEST_PROGRAM:
            raise RuntimeError("it is slow to build so large a program")
        quick = model.n_transitions <= (_QUICK_DRN if suffix == ".drn" else _QUICK_PROGRAM)
        loaded, numbers = _read_text(file) if quick else _read_text_in_a_process(file)
        if loaded.nr_states != model.n_states:
            raise RuntimeError("it drops the unreachable states")
        self.position = np.argsort(numbers)
        return loaded

    def values(self, task: Task, aim: Floats | None = None) -> Floats:
        """Exact up to rounding for a bounded task. For an unbounded one they are a lower bound that
        may stop far short; Storm stops early once they have reached `aim`."""
        self._label("npe2storm_stay", task.stay)
        self._label("npe2storm_goal", task.goal)
        if task.last is not None:
            return self._check(task, task.last)
        budget = self._budget
        if not self.edges_can_close and not task.first:
            return self._check(task, None, budget)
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
            raise RuntimeError("it needs lower bounds above 0 for a total without a step bound")
        if task.final.any() and (task.earned.any() or model.has_intervals):
            raise RuntimeError("it has no I=k on intervals")
        loaded = self._copy(r=Reward(task.final, task.earned))
        total = f"I={task.last}" if task.final.any() else f"C<={task.last}"
        if task.goal is not None:
            loaded.labeling.add_label("goal")
            loaded.labeling.set_states("goal", _bits(np.flatnonzero(task.goal), model.n_states))
            total = 'F "goal"'
        result = _solve(
            loaded,
            f"R{direction}=? [ {total} ]",
            task.maximise_intervals,
            self._budget * (task.last is None),
            relative=True,
        )
        if result.has_upper_bounds() and not result.has_lower_bounds():
            raise RuntimeError("it iterates this total from above, and did not get there in time")
        return np.array(result.get_value_vector())

    @property
    def _budget(self) -> int:
        return int(max(_WORK / (self.model.n_transitions + 1000), 100))

    def _label(self, name: str, states: Bools) -> None:
        assert self.loaded is not None
        if not self.loaded.labeling.contains_label(name):
            self.loaded.labeling.add_label(name)
        self.loaded.labeling.set_states(name, _bits(self.position[states], len(states)))

    def _check(self, task: Task, last: int | None, iterations: int = 0) -> Floats:
        window = "" if last is None else f"[{task.first},{last}]" if task.first else f"<={last}"
        direction = "max" if task.maximise_policy else "min"
        query = f'P{direction}=? [ "npe2storm_stay" U{window} "npe2storm_goal" ]'
        result = _solve(self.loaded, query, task.maximise_intervals, iterations)
        values = np.array(result.get_value_vector())[self.position]
        # Storm can leave 1 in a goal state that is not allowed before the window opens.
        return np.where(task.stay, values, 0.0) if task.first else values


def sound_check(model: IntervalMDP, query: str) -> Callable[[], Any]:
    """A call that runs Storm's sound mode on an ordinary model, and nothing else, so that it can be timed."""
    loaded, (formula,) = to_stormpy(model), stormpy.parse_properties(query)
    return lambda: interruptibly(
        lambda: stormpy.model_checking(loaded, formula, environment=stormpy.environments.sound())
    )


def _bits(members: Ints, size: int) -> Any:
    return stormpy.datastructures.BitVector(size, members.tolist())


def _solve(loaded: Any, query: str, maximise_intervals: bool, iterations: int, relative: bool = False) -> Any:
    """By plain value iteration, to the last digits or for so many `iterations`."""
    environment, modes = stormpy.Environment(), stormpy.UncertaintyResolutionMode
    solver = environment.solver().min_max()
    solver.method = stormpy.environments.MinMaxMethod.VALUE_ITERATION
    solver.precision, solver.relative_termination_criterion = stormpy.Rational(1e-14), relative
    if iterations:
        solver.maximal_number_of_iterations = iterations
    mode = (modes.MAXIMIZE if maximise_intervals else modes.MINIMIZE) if loaded.supports_uncertainty else None
    (formula,) = stormpy.parse_properties(query)
    return interruptibly(
        lambda: stormpy.model_checking(
            loaded, formula, uncertainty_resolution_mode=mode, environment=environment
        )
    )


def reason(error: BaseException) -> str:
    """Storm's message on one line, without the name of its exception."""
    return " ".join(re.sub(r"^\w+Exception: ", "", str(error)).split()).rstrip(".")[:300] or "out of memory"


def to_stormpy(model: IntervalMDP) -> Any:
    """A stormpy sparse model. It passes through a temporary UMB file, which is ten times as fast as
    stormpy's own builder."""
    with TemporaryDirectory() as folder:
        (file,) = umb.write(model, Path(folder) / "model.umb")
        return _read_umb(file, intervals=not model.is_ordinary, actions=True)


def from_stormpy(model: Any, amend: Callable[[dict[str, Any]], None] | None = None) -> IntervalMDP:
    """From a stormpy sparse MDP or chain, with or without intervals. `amend` is as for `umb.read`."""
    with TemporaryDirectory() as folder:
        _write_umb(model, file := Path(folder) / "model.umb")
        return umb.read(file, amend)


def read_drn(file: Path) -> Any:
    return stormpy.build_model_from_drn[stormpy.Interval](str(file))


def write_drn(model: Any, file: Path) -> None:
    stormpy.io.export_to_drn(model, str(file))


def _read_text(file: Path) -> tuple[Any, Ints]:
    """DRN or a flat program, and the number that the file gives each of Storm's states."""
    if format_of(file) == ".drn":
        loaded = read_drn(file)
        return loaded, np.arange(loaded.nr_states)
    program, options = stormpy.parse_prism_program(str(file)), stormpy.BuilderOptions()
    options.set_build_state_valuations()
    options.set_build_all_labels()
    loaded = stormpy.build_model[stormpy.Interval](program, options=options)
    (variable,) = program.modules[0].integer_variables
    return loaded, np.array(loaded.state_valuations.get_int64_values(variable.expression_variable))


def _read_text_in_a_process(file: Path) -> tuple[Any, Ints]:
    """Storm's parsers hold the interpreter's lock, so here they would make Ctrl-C wait."""
    with TemporaryDirectory() as name:
        folder, code = Path(name), f"import sys, {__name__} as storm; storm._save_text(*sys.argv[1:])"
        command = [sys.executable, "-P", "-c", code, str(file), name]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as child:
            try:
                _, errors = interruptibly(child.communicate)
            finally:
                child.kill()
        if child.returncode:
            raise RuntimeError(errors.rpartition("Error: ")[2] or "it crashed")
        return _read_umb(folder / "model.umb", intervals=True), np.load(folder / "numbers.npy")


def _save_text(file: str, folder: str) -> None:
    loaded, numbers = _read_text(Path(file))
    _write_umb(loaded, Path(folder, "model.umb"))
    np.save(Path(folder, "numbers.npy"), numbers)


def _write_umb(model: Any, file: Path) -> None:
    options = stormpy.io.UmbExportOptions()
    options.compression = stormpy.io.CompressionMode.NO_COMPRESSION
    stormpy.io.export_to_umb(model, str(file), options=options)


def _read_umb(file: Path, intervals: bool, actions: bool = False) -> Any:
    options = stormpy.io.UmbImportOptions()
    options.build_state_valuations, options.build_choice_labeling = False, actions
    loaded = interruptibly(lambda: stormpy.build_model_from_umb(str(file), options=options))
    if intervals and not loaded.supports_uncertainty:
        raise RuntimeError("it has no intervals")
    return loaded


def interruptibly(call: Callable[[], T]) -> T:
    """Python handles Ctrl-C only between calls, so Storm works in a thread that can be abandoned."""
    outcome: Future[T] = Future()
    _calls.add(outcome)

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return awaited(outcome)


@atexit.register
def _leave_storm_behind() -> None:
    """An orderly exit would free what an abandoned call still uses, and crash."""
    if any(not outcome.done() for outcome in _calls):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(128 + signal.SIGINT)
