"""Examples 5.4 to 5.6: bounds from samples, beside the model-based abstraction and the truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.api.run import solve
from npe2storm.arrays import Floats
from npe2storm.bench.paper.figures import curves, heat, save, sheet
from npe2storm.bench.paper.truth import gaussian_switch, shipped_function, true_values
from npe2storm.bench.tables import Row
from npe2storm.data.known_law import Law
from npe2storm.problem import Problem, load_problem, load_transitions
from npe2storm.results.result import Answer

ESTIMATORS: dict[str, dict[str, Any]] = {
    "paper": {"method": "paper"},
    "paper, rate": {"method": "paper", "bandwidth": "rate"},
    "paper, cv": {"method": "paper", "bandwidth": "cv"},
    "empirical": {"method": "empirical"},
    "adaptive": {"method": "adaptive"},
}


class Study:
    """One system on one grid, with its references."""

    def __init__(self, system: str, problem: Problem, law: Law, seeds: int) -> None:
        self.system, self.problem, self.seeds = system, problem, seeds
        self.truth = true_values(problem, law)
        self.model = _answers(
            problem.changed(estimator={"method": "model-based"}, data={"law": law}, model={"landing": False})
        )
        labels, self.box = problem.space().labels, np.c_[problem.lo, problem.hi].ravel().tolist()
        self.open = ~(labels["goal"] | labels["avoid"])[: self.truth[0].size].reshape(self.truth[0].shape)
        self.rows: list[Row] = [self._row("model-based", None, [self.model["reach"]])]

    def measure(self, estimator: str, samples: int) -> "Runs":
        data = ({"samples": samples, "seed": seed} for seed in range(self.seeds))
        runs = [_answers(self.problem.changed(estimator=ESTIMATORS[estimator], data=each)) for each in data]
        self.rows.append(self._row(estimator, samples, [answers["reach"] for answers in runs]))
        return Runs(self, runs)

    def draw(self, number: int, out: Path, what: str, maps: Mapping[str, Floats], columns: int) -> None:
        """The maps of a row share a scale, but for one far above the others. The goal and the obstacle,
        where all methods agree, are blank."""
        figure, panels = sheet(f"Figure {number}: {what}", len(maps) // columns, columns)
        own = np.reshape([values[self.open].max() for values in maps.values()], (-1, columns))
        shared = own.max(1, keepdims=True, where=own <= 4 * np.median(own, axis=1, keepdims=True), initial=0)
        for panel, (title, values), top in zip(panels, maps.items(), np.maximum(own, shared).flat):
            heat(panel, title, np.where(self.open, values, np.nan), self.box, top)
        save(figure, out, number)

    def _row(self, method: str, samples: int | None, answers: list[Answer]) -> Row:
        model, truth = self.model["reach"], self.truth[:, self.open]
        lower, upper, estimate, imdp_lower, imdp_upper = (
            np.array([getattr(answer, name)[self.open] for answer in answers])
            for name in ("lower", "upper", "estimate", "imdp_lower", "imdp_upper")
        )
        distance = np.maximum(
            abs(imdp_lower - model.lower[self.open]), abs(imdp_upper - model.upper[self.open])
        )
        row = {
            "system": self.system,
            "method": method,
            "samples": samples,
            "distance": distance.max(1).mean(),
            "error": np.abs(estimate - truth[0]).mean(),
            "width": np.mean(upper - lower),
            "cover": np.mean((lower <= truth.min(0)) & (truth.max(0) <= upper)),
        }
        if model.policy is not None:
            row["same action"] = np.mean(
                (np.array([a.policy for a in answers]) == model.policy)[..., self.open]
            )
        return row


@dataclass(frozen=True)
class Runs:
    study: Study
    answers: list[dict[str, Answer]]  # per seed

    @property
    def first(self) -> Answer:
        return self.answers[0]["reach"]

    def distances(self, name: str = "reach") -> Floats:
        """Of the interval model's upper bound from the model-based one, per seed and cell."""
        return np.abs(np.array([run[name].imdp_upper for run in self.answers]) - self.study.model[name].upper)


def example_5_4(out: Path, quick: bool) -> list[Row]:
    seeds, methods, steps = _seeds(quick), ("paper", "paper, rate", "adaptive"), range(1, 11)
    horizons = {f"k{k}": f'P=? [ (!"avoid" & !"outside") U<={k} "goal" ]' for k in steps}
    gaussian = Study(
        "Gaussian", load_problem("bistable").changed(properties=horizons), gaussian_switch, seeds
    )
    runs = {(method, n): gaussian.measure(method, n) for method in methods for n in (5000, 20_000, 100_000)}
    what = "Example 5.4, distance from the model-based upper bound"
    gaussian.draw(5, out, what, {_title(*key): run.distances()[0] for key, run in runs.items()}, 3)
    figure, panels = sheet("Figure 6: Example 5.4, the largest distance by horizon", 1, 3)
    for (method, n), run in runs.items():
        panel = panels[methods.index(method)]
        panel.plot(
            steps, [run.distances(name).max((1, 2)).mean() for name in horizons], "o-", label=f"n = {n:,}"
        )
        panel.set(title=method, xlabel="steps")
        panel.legend(fontsize=8)
    save(figure, out, 6)

    cauchy = Study(
        "Cauchy", load_problem("bistable_cauchy"), shipped_function("bistable_cauchy", "law"), seeds
    )
    keys = [
        (method, n) for method in ("paper", "paper, rate", "paper, cv", "adaptive") for n in (20_000, 100_000)
    ]
    cauchy.draw(
        7,
        out,
        what + ", Cauchy noise",
        {_title(*key): cauchy.measure(*key).distances()[0] for key in keys},
        2,
    )
    return gaussian.rows + cauchy.rows


def example_5_5(out: Path, quick: bool) -> list[Row]:
    study = Study("Gaussian", load_problem("bistable_control"), gaussian_switch, _seeds(quick))
    answers = {"model-based": study.model["reach"]}
    for method, sizes in (("paper", (20_000, 50_000)), ("adaptive", (20_000, 50_000, 200_000))):
        answers |= {_title(method, n): study.measure(method, n).first for n in sizes}
    widths = {title: answer.upper - answer.lower for title, answer in answers.items()}
    study.draw(8, out, "Example 5.5, upper minus lower bound", widths, 3)
    pushes = {title: a.policy.mean(0) for title, a in answers.items() if a.policy is not None}
    study.draw(9, out, "Example 5.5, the share of the steps at which the policy pushes", pushes, 3)
    return study.rows


def example_5_6(out: Path, quick: bool) -> list[Row]:
    problem, law, rows, maps = load_problem("paper_rivals"), shipped_function("paper_rivals", "law"), [], {}
    studies = [
        Study(f"Gaussian, side {2 / cells}", problem.changed(state=_square(cells)), law, _seeds(quick))
        for cells in (5, 20)
    ]
    for study in studies:
        answers = {"model-based": study.model["reach"]}
        for key in (("empirical", 1_000_000), ("paper", 2000), ("adaptive", 2000)):
            answers[_title(*key)] = study.measure(*key).first
        for side in ("lower", "upper"):
            for title, answer in answers.items():
                values = np.kron(getattr(answer, side), np.ones((20 // len(study.open),) * 2))
                maps[f"{side}, {len(study.open)} cells a side\n{title}"] = values
        rows += study.rows
    studies[-1].draw(10, out, "Example 5.6, Gaussian noise", maps, 4)

    name, sizes = "paper_rivals_cauchy", [10_000, 30_000, 50_000]
    study = Study("Cauchy", load_problem(name), shipped_function(name, "law"), _seeds(quick))
    largest = {m: np.array([study.measure(m, n).distances().max((1, 2)) for n in sizes]) for m in ESTIMATORS}
    figure, (panel,) = sheet("Figure 11: Example 5.6, Cauchy noise", 1, 1)
    curves(panel, "Largest distance of the upper bound", sizes, largest)
    panel.set_yscale("log")
    figure.set_figwidth(6.5)
    panel.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    save(figure, out, 11)
    return rows + study.rows


def _answers(problem: Problem) -> dict[str, Answer]:
    return solve(problem, load_transitions(problem)).answers


def _seeds(quick: bool) -> int:
    return 1 if quick else 5


def _square(cells: int) -> dict[str, Any]:
    return {name: {"range": [0, 2], "cells": cells} for name in ("x1", "x2")}


def _title(method: str, samples: int) -> str:
    return f"{method}, n = {samples:,}"
