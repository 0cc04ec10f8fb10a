"""`npe2storm bench accuracy`: the bounds against the truth, beside those of the paper's method."""

import logging
from pathlib import Path

import numpy as np

import npe2storm
from npe2storm.arrays import Floats, mesh
from npe2storm.bench.accuracy.systems import HARD_TO_SEE, SYSTEMS
from npe2storm.bench.accuracy.truth import Chooser, Quadrature, System
from npe2storm.bench.tables import Row, write_table
from npe2storm.results.policy import load_policy
from npe2storm.results.result import Result
from npe2storm.runtime.progress import track

PIECES = {1: 16, 2: 5, 3: 3}  # of a cell's side in the coarser of two quadratures


class Truth:
    """The true values at the centre and near every corner of each cell that is not in the goal."""

    def __init__(self, system: System) -> None:
        d = len(system.ranges)
        lo, hi = system.problem(500, 0).grid().boxes
        self.counted = ~system.in_goal((lo + hi) / 2)
        spots = np.vstack([np.full(d, 0.5), mesh([np.array([0.001, 0.999])] * d)])
        points = (lo + spots[:, None] * (hi - lo))[:, self.counted]
        self.quadratures = [Quadrature(system, points.reshape(-1, d), k * PIECES[d]) for k in (1, 2)]
        self.best, self.error = self.under(None)

    def under(self, choose: Chooser | None) -> tuple[Floats, Floats]:
        """(spots, cells): the values by Richardson's extrapolation, and its step as their error."""
        coarse, fine = (each.probability(choose).reshape(-1, self.counted.sum()) for each in self.quadratures)
        return fine + (fine - coarse) / 3, np.abs(fine - coarse) / 3 + 1e-9

    def score(self, result: Result) -> dict[str, float]:
        (answer,) = result.answers.values()
        lower, upper, estimate = (
            values.ravel()[self.counted] for values in (answer.lower, answer.upper, answer.estimate)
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


def measure(name: str, sizes: tuple[int, ...], seeds: int) -> list[Row]:
    system = (SYSTEMS | HARD_TO_SEE)[name]
    rows: list[Row] = []
    truth = Truth(system)

    def scores(samples: int, method: str) -> dict[str, Floats]:
        runs = [
            truth.score(npe2storm.run(system.problem(samples, seed, method), engine="native"))
            for seed in track(range(seeds), f"{name}, {samples:,} samples, {method}", seeds)
        ]
        return {key: np.array([each[key] for each in runs]) for key in runs[0]}

    for samples in sizes:
        ours, paper = scores(samples, "adaptive"), scores(samples, "paper")
        rows.append({
            "system": name,
            "samples": samples,
            "coverage": round(ours["coverage"].mean(), 3),
            "worst seed": round(ours["coverage"].min(), 2),
            "largest miss": round(ours["miss"].max(), 3),
            "width": round(ours["width"].mean(), 3),
            "error": round(ours["error"].mean(), 4),
            "paper: coverage": round(paper["coverage"].mean(), 2),
            "paper: width": round(paper["width"].mean(), 3),
            "paper: error": round(paper["error"].mean(), 4),
        })  # fmt: skip
    return rows


def run(out: Path, quick: bool) -> None:
    logging.getLogger("npe2storm").setLevel(logging.WARNING)  # or each run would announce its size
    sizes, seeds = ((500, 5_000), 2) if quick else ((500, 5_000, 50_000), 20)
    for systems, file, title in (
        (SYSTEMS, "accuracy", "Bounds against the truth"),
        (HARD_TO_SEE, "hard_to_see", "Features at and below the limit of detection"),
    ):
        rows = [row for name in systems for row in measure(name, sizes, seeds)]
        write_table(rows, out, file, f"{title}, over {seeds} seeds")
