"""`npe2storm bench arch`: the ARCH-COMP benchmarks from samples, beside results that had the model."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from npe2storm.arrays import Ints
from npe2storm.bench.arch.measure import cost, in_fresh_process
from npe2storm.bench.arch.scale import scale
from npe2storm.bench.tables import Row, write_table
from npe2storm.errors import InputError
from npe2storm.runtime.progress import track

if TYPE_CHECKING:
    from npe2storm.results.result import Result

RUNS = 20_000  # simulated, from each start
RAISED_BUDGET = 45_000_000  # transitions, for a benchmark whose default run builds no model


@dataclass(frozen=True)
class Benchmark:
    example: str
    variant: str  # whose definition: entrants ran different systems under one name
    published: str = ""
    published_mean: float | None = None  # of the lower bound, on the same grid
    quick: bool = False
    starts: str = '"start"'  # the cells that the published figures are about
    raises_budget: bool = False  # where a default run builds no model, and a larger budget fits in memory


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
    Benchmark("three_rooms", "AMYTISS, 6 steps", raises_budget=True),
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
    write_table(rows, out, "arch", "ARCH-COMP from samples")
    with TemporaryDirectory(dir=out) as scratch:
        write_table(scale(Path(scratch), quick), out, "scale", "Time and memory as the work grows")
    plot(chosen, rows, out / "arch.png")


def measure(benchmark: Benchmark, out: Path) -> Row:
    """The run's folder, with the exported model, is left in `out`."""
    row = in_fresh_process(from_samples, benchmark, out / benchmark.example)
    if benchmark.raises_budget:
        row = {**row, **in_fresh_process(with_raised_budget, benchmark, out / benchmark.example)}
    return {
        "benchmark": benchmark.example,
        "variant": benchmark.variant,
        **row,
        **in_fresh_process(from_the_law, benchmark.example),
        "published": benchmark.published,
    }


def from_samples(benchmark: Benchmark, folder: Path) -> Row:
    import npe2storm
    from npe2storm.validation import validate

    result, seconds, memory = cost(lambda: npe2storm.run(benchmark.example, folder))
    (answer,) = result.answers.values()
    lower, upper = (bound.flat[_starts(benchmark, result)] for bound in (answer.lower, answer.upper))
    validation = validate(result, runs=RUNS)
    overall = validation.comparisons[0]
    # The runs start all over the initial set.
    simulated = overall.events / overall.runs if benchmark.starts == '"start"' else None
    return {
        "samples": len(result.data),
        "cells": result.space.n_cells if result.on_lattice else None,
        "actions": len(result.data.actions),
        "least lower": round(lower.min(), 4),
        "largest lower": round(lower.max(), 4),
        "mean lower": round(lower.mean(), 4),
        "mean width": round((upper - lower).mean(), 4),
        **_checked(benchmark, result),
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
    if problem.initial is None or not np.array_equal(*problem.initial) or not answer.horizon:
        return {}
    runs, risk = problem.samples // answer.horizon, (1 - problem.estimator.confidence) / 2
    lower, upper = (
        end.item() for end in clopper_pearson(np.array([round(chance * runs)]), np.array([runs]), risk)
    )
    return {"Monte Carlo: lower": round(lower, 4), "Monte Carlo: width": round(upper - lower, 4)}


def with_raised_budget(benchmark: Benchmark, folder: Path) -> Row:
    import npe2storm

    problem = npe2storm.load_problem(benchmark.example).changed(model={"transitions": RAISED_BUDGET})
    result, seconds, memory = cost(lambda: npe2storm.run(problem, folder))
    return {
        **_checked(benchmark, result),
        "raised budget: seconds": round(seconds),
        "raised budget: GB": round(memory, 1),
    }


def _checked(benchmark: Benchmark, result: "Result") -> Row:
    """The exported model and its bounds."""
    (answer,) = result.answers.values()
    if result.model is None or answer.imdp_lower is None or answer.imdp_upper is None:
        return {}
    lower, upper = (
        bound.flat[_starts(benchmark, result)] for bound in (answer.imdp_lower, answer.imdp_upper)
    )
    return {
        "checked: largest lower": round(lower.max(), 4),
        "checked: mean lower": round(lower.mean(), 4),
        "checked: mean width": round((upper - lower).mean(), 4),
        "Storm agrees": result.cross_check.agree,
        "states": result.model.n_states,
        "transitions": result.model.n_transitions,
    }


def from_the_law(example: str) -> Row:
    """The interval model that a tool with the true law would build on the same grid."""
    import npe2storm
    from npe2storm.problem import load_problem

    problem = load_problem(example)
    if "def law" not in (problem.folder / f"{example}.py").read_text(encoding="utf-8"):
        return {}
    problem = problem.changed(estimator={"method": "model-based"}, data={"law": f"{example}.py:law"})
    try:
        result = npe2storm.run(problem, engine="native")
    except InputError:
        return {"with the law: largest": "too large", "with the law: mean": None}
    (answer,) = result.answers.values()
    lower = answer.lower.flat[result.space.initial]
    return {"with the law: largest": round(lower.max(), 4), "with the law: mean": round(lower.mean(), 4)}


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
        ("exported model's lower bound, from samples", column("checked: mean lower"), "C2>"),
        ("interval model's lower bound, from the true law", column("with the law: mean"), "C1o"),
        ("published lower bound (second-hand)", [each.published_mean for each in benchmarks], "C3x"),
    ):
        bounds.plot(values, names, style, markeredgewidth=2, markersize=8, label=label)
    bounds.set(xlabel="probability, mean over the initial cells", xlim=(-0.02, 1.02))
    bounds.invert_yaxis()
    times.barh(names, column("seconds"), 0.5, color="grey")
    times.set(xlabel="CPU seconds")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)
