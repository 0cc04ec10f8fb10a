"""`npe2storm bench arch`: the ARCH-COMP benchmarks, from samples and from their equations."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from npe2storm.arrays import Ints
from npe2storm.bench.arch.measure import cost, in_fresh_process
from npe2storm.bench.arch.scale import scale
from npe2storm.bench.tables import Row, write_table
from npe2storm.problem.shipped import example_folder
from npe2storm.runtime.progress import track

if TYPE_CHECKING:
    from npe2storm.results.result import Result

RUNS = 20_000  # simulated, from each start


@dataclass(frozen=True)
class Benchmark:
    example: str
    variant: str  # whose definition: entrants ran different systems under one name
    published: str = ""
    published_mean: float | None = None  # of the lower bound, on the same grid
    quick: bool = False
    starts: str = '"start"'  # the cells that the published figures are about


JULIA = "ArchCompStochasticModels.jl"
ALMOST = "IntervalMDPAbstractions.jl, a box of starts"
OPEN = '!"target" & !"avoid"'
BENCHMARKS = [
    Benchmark(
        "anaesthesia", f"{JULIA}, fully automated",
        "IntervalMDP.jl 2025, second-hand: largest 0.9998, mean 0.3431", 0.3431,
    ),
    Benchmark(
        "building_variance", f"{JULIA}, noise as variances",
        "IntervalMDP.jl 2025, second-hand: largest 0.0812, mean 0.0620", 0.0620,
    ),
    Benchmark(
        "building_deviation", "ARCH-COMP19, noise as deviations",
        "ARCH-COMP19, other grids: largest 0.99 (StocHy, SReachTools), 0.80 (FAUST2)",
    ),
    Benchmark("integrator_2d", f"{JULIA}, target at step 5", quick=True),
    Benchmark("integrator_3d", f"{JULIA}, target at step 5"),
    Benchmark("van_der_pol", f"{JULIA}, Gaussian controlled"),
    Benchmark("car_parking", "IntervalMDPAbstractions.jl, inputs at end points", quick=True),
    Benchmark("robot_reach", "IMPaCT paper, gain 10, no disturbance"),
    Benchmark("robot_reach_avoid", "IMPaCT paper, gain 10, no disturbance"),
    Benchmark("three_rooms", "AMYTISS, 6 steps"),
    Benchmark("switching_mixture", "IntervalMDPAbstractions.jl", quick=True),
    Benchmark("room_exponential", "PRoTECT", quick=True),
    Benchmark("scaling", "AMYTISS, 6 dimensions"),
    Benchmark("package_delivery", "SySCoRe, 9 inputs", "SySCoRe: about 10 s; value not found"),
    Benchmark("robot_disturbed", "IMPaCT paper, gain 10, scalar disturbance", "IMPaCT paper: no value given"),
    Benchmark(
        "vehicle", "IMPaCT's coarse grid, 6 of its 30 inputs, 20 steps",
        "IMPaCT v2, development notes, no horizon: largest 0.340, mean 0.031", 0.031, starts=OPEN,
    ),
    Benchmark(
        "maze", "Nazeri and others, 22 of its 121 inputs, 25 steps",
        "Nazeri and others, from data, no horizon: least 0.534, mean 0.743", 0.743, starts=OPEN,
    ),
    Benchmark(
        "barr3", "LUCID, noise as a deviation", "LUCID, from 1,000 samples, second-hand: least over 0.95",
        quick=True, starts='"begin"',
    ),
    Benchmark(
        "building_7d", "ARCH-COMP19, a box of starts",
        "ARCH-COMP19, other starts: 0.9994 ((eps,delta)), 0.99 and 0.8 (SReachTools)",
    ),
    Benchmark("five_rooms", "AMYTISS and IMPaCT, 10 steps, one start", "IMPaCT paper: no value given"),
    Benchmark("almost_identity_6d", ALMOST, "IntervalMDPAbstractions.jl: solved; value not found"),
    Benchmark("almost_identity_7d", ALMOST, "IntervalMDPAbstractions.jl: solved; value not found"),
    Benchmark(
        "scaling_14d", "IMPaCT paper, deviation 0.2, one start",
        "IMPaCT paper: 28 minutes on 128 cores; no value given",
    ),
]  # fmt: skip


def run(out: Path, quick: bool) -> None:
    chosen = [benchmark for benchmark in BENCHMARKS if benchmark.quick or not quick]
    rows = [measure(benchmark, out) for benchmark in track(chosen, "Benchmarks", len(chosen))]
    write_table(rows, out, "arch", "ARCH-COMP, from samples and proved from the equations")
    with TemporaryDirectory(dir=out) as scratch:
        write_table(scale(Path(scratch), quick), out, "scale", "Time and memory as the work grows")
    plot(chosen, rows, out / "arch.png")


def measure(benchmark: Benchmark, out: Path) -> Row:
    """Each run's folder, with the exported model, is left in `out`."""
    name, proved = benchmark.example, {}
    sampled = in_fresh_process(one_run, benchmark, name, out / name)
    if (equations := example_folder(name) / "equations.toml").exists():
        row = in_fresh_process(one_run, benchmark, equations, out / f"{name}-proved")
        proved = {f"proved: {key}": row[key] for key in row if key not in ("samples", "cells", "actions")}
    return {
        "benchmark": name,
        "variant": benchmark.variant,
        **sampled,
        **proved,
        "published": benchmark.published,
    }


def one_run(benchmark: Benchmark, problem: Path | str, folder: Path) -> Row:
    import npe2storm
    from npe2storm.validation import validate

    result, seconds, memory = cost(lambda: npe2storm.run(problem, folder))
    (answer,) = result.answers.values()
    if answer.start and (result.problem.start is not None or not result.on_lattice):
        lower, upper = np.array([[answer.start.lower], [answer.start.upper]])
    else:
        lower, upper = (bound.flat[_starts(benchmark, result)] for bound in (answer.lower, answer.upper))
    validation = validate(result, runs=RUNS)
    overall = validation.comparisons[0]
    # The runs start all over the initial set.
    simulated = overall.events / overall.runs if benchmark.starts == '"start"' else None
    model = result.model if result.on_lattice else None  # any other is not where these bounds come from
    return {
        "samples": result.settings.get("simulator_calls", len(result.data)),
        "cells": result.space.n_cells if result.on_lattice else None,
        "actions": len(result.data.actions),
        "least lower": round(lower.min(), 4),
        "largest lower": round(lower.max(), 4),
        "mean lower": round(lower.mean(), 4),
        "mean width": round((upper - lower).mean(), 4),
        "Storm agrees": result.cross_check.agree if model else None,
        "states": model.n_states if model else None,
        "transitions": model.n_transitions if model else None,
        "simulated": simulated and round(simulated, 3),
        **_by_plain_runs(result, overall.events / overall.runs),
        "contradicted": validation.contradicted,
        "seconds": round(seconds),
        "GB": round(memory, 1),
    }


def _starts(benchmark: Benchmark, result: "Result") -> Ints:
    from npe2storm.pctl.parser import parse
    from npe2storm.pctl.printer import show
    from npe2storm.pctl.truth import truth_of

    space = result.space
    holds = truth_of(
        parse(benchmark.starts), lambda label: (space.labels[show(label)[1:-1]],) * 2, space.n_states
    )
    return np.flatnonzero(holds[0][: space.n_cells])


def _by_plain_runs(result: "Result", chance: float) -> Row:
    """What Monte Carlo would give with as many calls, if it were handed our policy. That takes one start
    and a horizon."""
    from npe2storm.laws.binomial import clopper_pearson

    problem, (answer,) = result.problem, result.answers.values()
    if not (result.problem.start is not None and answer.horizon):
        return {}
    runs, risk = problem.samples // answer.horizon, (1 - problem.estimator.confidence) / 2
    lower, upper = (
        end.item() for end in clopper_pearson(np.array([round(chance * runs)]), np.array([runs]), risk)
    )
    return {"Monte Carlo: lower": round(lower, 4), "Monte Carlo: width": round(upper - lower, 4)}


def plot(benchmarks: list[Benchmark], rows: list[Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 1.8 + 0.35 * len(rows)), layout="constrained")
    bounds, times = figure.subplots(1, 2, sharey=True, width_ratios=[3, 1])

    def column(name: str) -> list[Any]:
        return [row.get(name) for row in rows]

    names = column("benchmark")
    bounds.barh(names, column("mean width"), 0.5, column("mean lower"), label="our bounds, from samples")
    for label, values, style in (
        ("simulated under our policy", column("simulated"), "k|"),
        ("our proved lower bound, from the equations", column("proved: mean lower"), "C1o"),
        ("published lower bound (second-hand)", [each.published_mean for each in benchmarks], "C3x"),
    ):
        bounds.plot(values, names, style, markeredgewidth=2, markersize=8, label=label)
    bounds.set(xlabel="probability, mean over the initial cells", xlim=(-0.02, 1.02))
    bounds.invert_yaxis()
    times.barh(names, column("seconds"), 0.5, color="grey")
    times.set(xlabel="CPU seconds, from samples")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)
