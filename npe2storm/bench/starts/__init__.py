"""`npe2storm bench starts`: bounds without a lattice, against the truth and against plain Monte Carlo."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import npe2storm
from npe2storm.arrays import Floats
from npe2storm.bench.starts.systems import BALANCING, SYSTEMS, System, best_balancing, decay_in
from npe2storm.bench.tables import Row, write_table
from npe2storm.laws.binomial import clopper_pearson
from npe2storm.runtime.progress import track

TRUTH_RUNS = 1_000_000
VARIABLES = 4, 8, 12, 16, 20


def measured(system: System, seeds: int, truth: float, **tables: Any) -> tuple[dict[str, object], Floats]:
    """A row, and the widths."""
    found = []
    for seed in track(range(seeds), "Seeds"):
        problem, started = system.problem(seed, **tables), time.process_time()
        start = npe2storm.run(problem, engine="native").answers["safe"].start
        found.append((start.lower, start.upper, time.process_time() - started))
    lower, upper, seconds = np.transpose(found)
    return {
        "variables": len(system.ranges),
        "samples": system.samples,
        "truth": truth,
        "cover": np.mean((lower <= truth) & (truth <= upper)),
        "width": np.mean(upper - lower),
        "CPU seconds": np.median(seconds),
    }, upper - lower


def monte_carlo_width(system: System, truth: float) -> float:
    """The mean width of Clopper and Pearson's interval, from as many whole runs as the samples allow."""
    runs = np.full(2000, system.samples // system.horizon)
    lower, upper = clopper_pearson(np.random.default_rng(0).binomial(runs, truth), runs, 0.025)
    return float(np.mean(upper - lower))


def accuracy(source: str | None, seeds: int, truths: dict[str, float]) -> list[Row]:
    """With each system's own source of samples, or with that one."""
    rows: list[Row] = []
    for name, system in SYSTEMS.items():
        if source is None or system.source == "pairs":
            row, widths = measured(replace(system, source=source or system.source), seeds, truths[name])
            ratios = widths / monte_carlo_width(system, truths[name])
            rows.append({"system": name} | row | {"over Monte Carlo's": ratios.mean()})
    return rows


def policies(seeds: int) -> list[Row]:
    rows: list[Row] = []
    best = best_balancing(BALANCING.horizon)
    for source in ("pairs", "simulator"):
        found = []
        for seed in track(range(seeds), "Seeds"):
            result = npe2storm.run(replace(BALANCING, source=source).problem(seed), engine="native")
            start = result.answers["safe"].start
            found.append(
                (start.lower, BALANCING.simulated(100_000, npe2storm.load_policy(result)), start.upper)
            )
        lower, attained, upper = np.transpose(found)
        rows.append(
            {"samples from": source, "lower": lower.mean(), "attained": attained.mean(), "best": best}
            | {"upper": upper.mean(), "cover": np.mean((lower <= attained) & (best <= upper))}
        )
    return rows


def growth(seeds: int) -> list[Row]:
    systems = list(map(decay_in, VARIABLES))
    by_runs = {"route": "start"}  # four variables would get a lattice
    rows = [measured(each, seeds, each.simulated(TRUTH_RUNS // 5), estimator=by_runs)[0] for each in systems]
    first = np.array(rows[0]["CPU seconds"])
    return [
        row | {"over the first": float(row["CPU seconds"] / first), "if quadratic": (d / VARIABLES[0]) ** 2}
        for row, d in zip(rows, VARIABLES)
    ]


def run(out: Path, quick: bool) -> None:
    seeds, runs = (2, TRUTH_RUNS // 10) if quick else (40, TRUTH_RUNS)
    truths = {name: system.simulated(runs) for name, system in SYSTEMS.items()}
    write_table(accuracy(None, seeds, truths), out, "recorded", f"From recorded samples, {seeds} seeds")
    write_table(accuracy("simulator", seeds, truths), out, "simulator", f"From a simulator, {seeds} seeds")
    few = max(seeds // 8, 1)
    write_table(policies(few), out, "policies", f"A learned policy beside the best one, {few} seeds")
    write_table(growth(3), out, "growth", "Time against the number of variables")
