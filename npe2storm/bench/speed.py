"""Whole jobs; and the native solver and the DRN code beside Storm, measured in one run."""

import math
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.stats import gmean

from npe2storm.bench import speed_models
from npe2storm.bench.speed_jobs import jobs
from npe2storm.bench.tables import Row, write_table
from npe2storm.engines.crosscheck import import_storm
from npe2storm.engines.native.engine import NativeEngine
from npe2storm.engines.storm import StormEngine, to_stormpy
from npe2storm.errors import InputError
from npe2storm.formats import read_model, write_model
from npe2storm.imdp import IntervalMDP, Reward
from npe2storm.pctl.task import RewardTask, Task
from npe2storm.runtime.progress import track

ACTIONS = 2
STEPS = 2, 22  # a step's cost is the difference between these horizons, which leaves out all setup
_SECONDS = 2


def random_model(states: int, successors: int, seed: int = 0) -> IntervalMDP:
    """Two thirds of the lower bounds are 0. Goal and avoid states are few enough to keep values moving."""
    rng, shape = np.random.default_rng(seed), (states * ACTIONS, successors)
    stride = states // successors
    target = np.arange(successors) * stride + rng.integers(stride, size=shape)
    nominal = rng.exponential(size=shape)
    nominal /= nominal.sum(axis=1, keepdims=True)
    lower = nominal * rng.uniform(0.5, 1, shape) * (rng.random(shape) < 1 / 3)
    upper = np.minimum(nominal * rng.uniform(1, 1.5, shape), 1)
    role = rng.permutation(states) / states
    return IntervalMDP(
        state_start=np.arange(states + 1) * ACTIONS,
        row_start=np.arange(shape[0] + 1) * successors,
        target=target.ravel(),
        lower=lower.ravel(),
        upper=upper.ravel(),
        labels={"goal": role < 0.02, "avoid": role >= 0.98},
        initial=np.zeros(1, int),
        action_names=tuple(f"a{action}" for action in range(ACTIONS)),
        action=np.tile(np.arange(ACTIONS), states),
    )


def run(out: Path, quick: bool) -> None:
    if not import_storm():
        raise InputError("this suite compares against Storm; install stormpy")
    write_table(jobs(quick), out, "jobs", "Whole jobs, in CPU seconds")
    sizes = [(500, 500), (20_000, 10)]
    if not quick:
        sizes = [(500, 500), (1000, 1000), (2500, 2500), (10_000, 300), (100_000, 10)]
    solving = [_solving(random_model(*size)) for size in track(sizes, "Timing the solvers")]
    memory = [_memory(random_model(*size)) for size in track(sizes, "Measuring memory")]
    side = 300 if quick else 700
    files = list(_files(random_model(side, side)))
    _warm_up()
    unbounded = [
        row
        for name, build in track(_families(quick), "Timing unbounded queries")
        for row in _unbounded(name, build())
    ]
    ratios = [row["native / Storm"] for row in unbounded]
    mean = {"model": "geometric mean", "native / Storm": gmean(ratios)}
    write_table(
        [*unbounded, mean], out, "unbounded", "Unbounded queries beside Storm's sound mode, in seconds"
    )
    write_table(solving, out, "solving", "One step of a bounded until, in ns per transition")
    write_table(memory, out, "memory", "Peak memory of the model and the solver, in bytes per transition")
    write_table(files, out, "files", "DRN files, in seconds per million transitions")


def _families(quick: bool) -> list[tuple[str, Callable[[], IntervalMDP]]]:
    """The slowly mixing ones are as large as Storm can finish."""
    return [
        ("acyclic", partial(speed_models.acyclic, 20_000 if quick else 1_000_000)),
        ("walk", partial(speed_models.walk, 200 if quick else 1000)),
        ("plane", partial(speed_models.plane, 20 if quick else 100)),
        ("retransmission", partial(speed_models.retransmission, 1000 if quick else 50_000)),
        ("shared coin", partial(speed_models.shared_coin, *((3, 6) if quick else (7, 14)))),
    ]


def _warm_up() -> None:
    """Compiles every loop."""
    for model in (speed_models.walk(1000), speed_models.widened(speed_models.walk(1000))):
        NativeEngine(model).solve(Task(np.ones(1000, bool), model.labels["goal"], 0, None, True, False))


def _unbounded(name: str, model: IntervalMDP) -> Iterator[Row]:
    goal, ends = model.labels["goal"], model.labels["goal"] | model.labels["fail"]
    steps = Reward(np.zeros(model.n_states), np.ones(model.n_rows))
    queries: dict[str, Task | RewardTask] = {
        'Pmax=? [ F "goal" ]': Task(np.ones_like(goal), goal, 0, None, True, False),
        'Pmin=? [ F "goal" ]': Task(np.ones_like(goal), goal, 0, None, False, False),
        'Rmin=? [ F "goal" | "fail" ]': RewardTask(steps.action, steps.state, None, ends, False, True),
    }
    for query, task in queries.items():
        solve: Any = NativeEngine.solve if isinstance(task, Task) else NativeEngine.expect
        (native, solution), (robust, enclosure) = (
            _timed(partial(solve, NativeEngine(version), task))
            for version in (model, speed_models.widened(model))
        )
        other, result = _timed(_sound_check(replace(model, rewards={"steps": steps}), query))
        scale = np.maximum(solution.low, 1)
        yield {
            "model": name,
            "states": model.n_states,
            "query": query[:4],
            "Storm": other,
            "native": native,
            "native / Storm": native / other,
            "with intervals / Storm": robust / other,
            "width": max(np.max(found.widths / np.maximum(found.low, 1)) for found in (solution, enclosure)),
            "largest difference": np.max(np.abs(solution.low - result.get_value_vector()) / scale),
        }


def _sound_check(model: IntervalMDP, query: str) -> Callable[[], Any]:
    """A call that runs Storm's sound mode on an ordinary model, and nothing else."""
    import stormpy

    loaded, (formula,) = to_stormpy(model), stormpy.parse_properties(query)
    return lambda: stormpy.model_checking(loaded, formula, environment=stormpy.environments.sound())


def _solving(model: IntervalMDP) -> Row:
    from npe2storm.engines.storm_server import Storm  # in this process, so that its CPU time counts

    tasks = [_until(model, steps) for steps in STEPS]
    ours, theirs = NativeEngine(model), StormEngine(model, storm=Storm())
    ours.solve(tasks[0]), theirs.values(tasks[0])  # compiles, and loads
    (native_short, _), (native_long, solution) = (_timed(partial(ours.solve, task)) for task in tasks)
    (storm_short, _), (storm_long, values) = (_timed(partial(theirs.values, task)) for task in tasks)
    ours_short, ours_long, theirs_short, theirs_long = (
        _timed(partial(solve, task), time.perf_counter)[0]
        for solve in (ours.solve, theirs.values)
        for task in tasks
    )
    work = np.mean(tasks[0].stay & ~tasks[0].goal) * model.n_transitions * (STEPS[1] - STEPS[0])
    native, other = 1e9 * (native_long - native_short) / work, 1e9 * (storm_long - storm_short) / work
    reading = 1e9 * _timed(lambda: (model.lower.max(), model.upper.max()))[0] / model.n_transitions
    return {
        "states": model.n_states,
        "successors": model.n_transitions // model.n_rows,
        "Storm": other,
        "native": native,
        "speed-up": other / native,
        "speed-up on the clock": (theirs_long - theirs_short) / (ours_long - ours_short),
        "speed-up, whole query": storm_long / native_long,
        "native / reading": native / reading,
        "largest difference": np.max(np.abs(solution.low - values)),
    }


def _memory(model: IntervalMDP) -> Row:
    small = random_model(350, 350)
    row: dict[str, object] = {"states": model.n_states, "successors": model.n_transitions // model.n_rows}
    for name, last in (("bounded", STEPS[0]), ("unbounded", None)):
        NativeEngine(small).solve(_until(small, last))  # compiles
        arrays = sum(a.nbytes for a in vars(model).values() if isinstance(a, np.ndarray))
        tracemalloc.start()
        solution = NativeEngine(model).solve(_until(model, last))
        row[name] = (arrays + tracemalloc.get_traced_memory()[1]) / model.n_transitions
        tracemalloc.stop()
    return row | {"enclosure width": np.max(solution.high - solution.low)}


def _until(model: IntervalMDP, last: int | None) -> Task:
    return Task(~model.labels["avoid"], model.labels["goal"], 0, last, True, False)


def _files(model: IntervalMDP) -> Iterator[Row]:
    import stormpy

    with TemporaryDirectory() as folder:
        file, copy, loaded = Path(folder) / "ours.drn", Path(folder) / "theirs.drn", to_stormpy(model)
        for job, ours, theirs in (
            (
                "write",
                partial(write_model, model, file),
                partial(stormpy.io.export_to_drn, loaded, str(copy)),
            ),
            (
                "read",
                partial(read_model, file),
                partial(stormpy.build_model_from_drn[stormpy.Interval], str(file)),
            ),
        ):
            native, other = (1e6 * _timed(call)[0] / model.n_transitions for call in (ours, theirs))
            yield {"job": job, "Storm": other, "native": native, "speed-up": other / native}


def _timed(call: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> tuple[float, Any]:
    """The least time of as many calls as fit in a few seconds, and the result. By default it is the CPU
    time of all threads."""
    best, deadline = math.inf, clock() + _SECONDS
    while True:
        start, result = clock(), call()
        best = min(best, clock() - start)
        if clock() > deadline:
            return best, result
