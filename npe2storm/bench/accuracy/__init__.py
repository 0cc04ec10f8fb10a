"""`npe2storm bench accuracy`: the bounds against the truth, beside those of the paper's method."""

import logging
from pathlib import Path

import numpy as np

import npe2storm
from npe2storm.arrays import Floats, mesh
from npe2storm.bench.accuracy import logs, questions
from npe2storm.bench.accuracy.random_systems import draw
from npe2storm.bench.accuracy.systems import SYSTEMS
from npe2storm.bench.accuracy.truth import System
from npe2storm.bench.quadrature import Chooser
from npe2storm.bench.tables import Row, write_table
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Result
from npe2storm.runtime.progress import track

PIECES = {1: 16, 2: 5, 3: 3}  # of a cell's side in the coarser of two quadratures
RANDOM_SYSTEMS = 12
PAPER_SEEDS = 2  # its error is mostly bias, which more seeds do not change


class Truth:
    """The true values at the centre and near every corner of each cell that is not in the goal."""

    def __init__(self, system: System) -> None:
        d = len(system.ranges)
        lo, hi = system.problem(500, 0).grid().boxes
        self.counted = ~system.in_goal((lo + hi) / 2)
        spots = np.vstack([np.full(d, 0.5), mesh([np.array([0.001, 0.999])] * d)])
        points = (lo + spots[:, None] * (hi - lo))[:, self.counted]
        self.quadratures = [system.quadrature(points.reshape(-1, d), k * PIECES[d]) for k in (1, 2)]
        self.best, self.error = self.under(None)

    def under(self, choose: Chooser | None) -> tuple[Floats, Floats]:
        """(spots, cells): the values by Richardson's extrapolation, and its step as their error."""
        coarse, fine = (each.probability(choose).reshape(-1, self.counted.sum()) for each in self.quadratures)
        return fine + (fine - coarse) / 3, np.abs(fine - coarse) / 3 + 1e-9

    def score(self, result: Result) -> dict[str, float]:
        (answer,) = result.answers.values()
        lower, upper, estimate = (
            np.ravel(each)[self.counted] for each in (answer.lower, answer.upper, answer.estimate)
        )
        attained, error = self.best, self.error
        if answer.policy is not None:  # the lower bound is a claim about our policy, not only the best
            policy = load_policy(result)
            attained, error = self.under(lambda states, step: policy.indices(states, step).clip(0))
        miss = np.maximum(lower - attained - error, self.best - self.error - upper).max(0).clip(0)
        return {
            "coverage": float(np.mean(miss == 0)),
            "miss": float(miss.max()),
            "width": float(np.mean(upper - lower)),
            "error": float(np.mean(np.abs(estimate - self.best[0]))),
        }


def measure(name: str, system: System, sizes: dict[int, int]) -> list[Row]:
    """`sizes` has the number of seeds for each number of samples."""
    rows: list[Row] = []
    truth = Truth(system)

    def scores(samples: int, method: str, seeds: int) -> dict[str, Floats]:
        problems = (system.problem(samples, seed, method) for seed in range(seeds))
        runs = [
            truth.score(npe2storm.run(problem, engine="native"))
            for problem in track(problems, f"{name}, {samples:,} samples, {method}", seeds)
        ]
        return {key: np.array([each[key] for each in runs]) for key in runs[0]}

    for samples, seeds in sizes.items():
        ours = scores(samples, "adaptive", seeds)
        row: dict[str, object] = {
            "system": name,
            "samples": samples,
            "seeds": seeds,
            "coverage": round(ours["coverage"].mean(), 3),
            "worst seed": round(ours["coverage"].min(), 2),
            "largest miss": round(ours["miss"].max(), 3),
            "width": round(ours["width"].mean(), 3),
            "error": round(ours["error"].mean(), 4),
        }
        if not system.whole:  # the paper's method needs a density
            paper = scores(samples, "paper", PAPER_SEEDS)
            row["paper: coverage"] = round(paper["coverage"].mean(), 2)
            row["paper: width"] = round(paper["width"].mean(), 3)
            row["paper: error"] = round(paper["error"].mean(), 4)
        rows.append(row)
    return rows


def all_systems() -> dict[str, System]:
    drawn = map(draw, range(RANDOM_SYSTEMS))
    return SYSTEMS | {f"random {seed}: {traits}": system for seed, (traits, system) in enumerate(drawn)}


def run(out: Path, quick: bool) -> None:
    logging.getLogger("npe2storm").setLevel(logging.WARNING)  # or each run would announce its size
    sizes = {5_000: 2} if quick else {500: 20, 5_000: 20, 50_000: 5}
    rows = [row for name, system in all_systems().items() for row in measure(name, system, sizes)]
    write_table(rows, out, "accuracy", "Bounds against the truth")
    beyond = questions.table(dict.fromkeys(sizes, max(sizes.values())))  # these are quick at any size
    write_table(beyond, out, "questions", "Sequences, costs, disturbances and shields")
    write_table(logs.table(quick), out, "logs", "Bounds from one log against a far longer one")
