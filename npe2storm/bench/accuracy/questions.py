"""Questions beyond one until, each against a recursion of its own on the known law: a sequence of goals, a
cost, a disturbance and a shield."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

import npe2storm
from npe2storm.arrays import Bools, Floats
from npe2storm.bench.tables import Row
from npe2storm.results.load_policy import load_policy
from npe2storm.results.policy import Policy
from npe2storm.results.result import Result
from npe2storm.results.table_policy import TablePolicy
from npe2storm.runtime.progress import track

CELLS, PIECES = 20, 25  # of the range, and of a cell
PUSHES, STEPS = (-0.15, 0.0, 0.15), 10
SPOTS = np.array([0.001, 0.5, 0.999])  # in each cell
QUADRATURE_ERROR = 1e-4  # of the range of values


def drift(x: Floats, push: float, gust: float = 0.0) -> Floats:
    """The strongest gusts are not those at the ends of their range."""
    return x + 0.1 * np.sin(3 * x) + push + 0.06 * np.sin(2.5 * gust)


@dataclass(frozen=True)
class Ferry:
    """x' = drift(x, push, gust) + noise on [-1, 1]. A `moored` one stops at the ends of the range."""

    noise: Any
    gusts: tuple[float, ...] = (0.0,)
    moored: bool = False

    def step(self, x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
        return drift(x, *u) + self.noise.rvs(size=x.shape, random_state=rng)

    @cached_property
    def points(self) -> Floats:
        """The pieces' centres, the range's ends, and then the spots of each cell."""
        places = np.r_[(np.arange(CELLS * PIECES) + 0.5) / PIECES, 0, CELLS, (np.c_[:CELLS] + SPOTS).ravel()]
        return 2 * places / CELLS - 1

    @cached_property
    def _masses(self) -> Floats:
        lines = np.linspace(-1, 1, CELLS * PIECES + 1)
        means = np.array([[drift(self.points, push, gust) for gust in self.gusts] for push in PUSHES])
        below = self.noise.cdf(lines - means[..., None])
        beyond = self.moored * np.stack([below[..., 0], 1 - below[..., -1]], -1)
        return np.concatenate([np.diff(below), beyond], -1)

    def expected(self, values: Floats) -> Floats:
        """(pushes, gusts, points); a run that leaves the range is worth 0."""
        return np.einsum("agpq,q->agp", self._masses, values[: self._masses.shape[-1]])

    def within(self, lo: float, hi: float) -> Bools:
        return (lo <= self.points) & (self.points <= hi)

    def taken(self, by_push: Floats, policy: Policy, step: int, progress: int | None = None) -> Floats:
        chosen = policy.indices(self.points, step, None if progress is None else np.array(progress))
        return by_push[chosen.clip(0), np.arange(len(self.points))]


Truth = Callable[[Ferry, Policy], tuple[Floats, Floats]]  # what `lower` and `upper` must not pass


def _tour(ferry: Ferry, policy: Policy) -> tuple[Floats, Floats]:
    shop, home = ferry.within(0.7, 0.9), ferry.within(-0.9, -0.7)
    loaded = int(policy.advanced([0.8], np.array(0))[0])

    def solved(choose: Callable[[Floats, int], Floats]) -> Floats:
        out, back, moved = 0.0 * shop, 0.0 * shop, 1.0
        while moved > QUADRATURE_ERROR / 1000:  # runs take some tens of steps
            before = out + back
            back = np.where(home, 1, choose(ferry.expected(back)[:, 0], loaded))
            out = np.where(shop, back, choose(ferry.expected(out)[:, 0], 0))
            moved = (out + back - before).max()
        return out

    return solved(lambda q, progress: ferry.taken(q, policy, 0, progress)), solved(lambda q, _: q.max(0))


def _cost(ferry: Ferry, policy: Policy) -> tuple[Floats, Floats]:
    earned = 2 * np.abs(np.c_[list(PUSHES)]) + np.abs(ferry.points - 0.2) + (ferry.points < -0.5)
    best = own = 0.0 * ferry.points
    for step in reversed(range(STEPS)):
        best = (earned + ferry.expected(best)[:, 0]).min(0)
        own = ferry.taken(earned + ferry.expected(own)[:, 0], policy, step)
    return best, own


def _staying(ferry: Ferry, policy: Policy) -> tuple[Floats, Floats]:
    """Under the worst gusts and the worst allowed action, and under the best of both."""
    safe = ferry.within(-0.4, 0.4)
    worst = best = 1.0 * safe
    for step in reversed(range(STEPS)):
        by_push = ferry.expected(worst).min(1)
        if not isinstance(policy, TablePolicy) or policy.shield is None:
            worst = safe * ferry.taken(by_push, policy, step)
        else:
            allowed = policy.shield[step, policy.grid.cell_of(ferry.points[:, None])].T
            worst = safe * by_push.min(0, where=allowed | ~allowed.any(0), initial=1)
        best = safe * ferry.expected(best).max((0, 1))
    return worst, best


@dataclass(frozen=True)
class Question:
    ferry: Ferry
    text: str
    truth: Truth
    tables: dict[str, Any]

    def run(self, samples: int, seed: int) -> Result:
        keys = {
            "state": {
                "x": {"range": [-1, 1], "cells": CELLS, "edge": "clip" if self.ferry.moored else "leave"}
            },
            "inputs": {"push": {"values": PUSHES}},
            "regions": {"shop": "0.7 <= x <= 0.9", "home": "-0.9 <= x <= -0.7", "safe": "-0.4 <= x <= 0.4"},
            "data": {"simulator": self.ferry.step, "samples": samples, "seed": seed},
            "properties": {"question": self.text},
        }
        return npe2storm.run(npe2storm.make_problem(keys | self.tables), engine="native")

    def score(self, result: Result) -> dict[str, float]:
        """Over the cells that do not decide the question at once. Widths are shares of the whole range."""
        (answer,) = result.answers.values()
        least, greatest = (
            values[-CELLS * len(SPOTS) :].reshape(CELLS, -1).T
            for values in self.truth(self.ferry, load_policy(result))
        )
        size, counted = np.ptp(answer.range), answer.lower < answer.upper
        miss = (
            np.maximum(answer.lower - least, greatest - answer.upper).max(0) / size - QUADRATURE_ERROR
        ).clip(0)
        return {
            "coverage": float(np.mean(miss[counted] == 0)),
            "miss": float(miss.max()),
            "width": float(np.mean((answer.upper - answer.lower)[counted]) / size),
            "true width": float(np.mean((greatest.max(0) - least.min(0))[counted]) / size),
        }


STAY = f'Pmax=? [ G<={STEPS} "safe" ]'
QUESTIONS = {
    "two goals": Question(
        Ferry(stats.laplace(scale=0.1)),
        'Pmax=? [ !"outside" U ("shop" & (!"outside" U "home")) ]',
        _tour,
        {},
    ),
    "cost": Question(
        Ferry(stats.gamma(2, -0.16, 0.08), moored=True),
        f'R{{"effort"}}min=? [ C<={STEPS} ]',
        _cost,
        {"rewards": {"effort": "2 * abs(push) + abs(x - 0.2) + (x < -0.5)"}},
    ),
    "gusts": Question(
        Ferry(stats.norm(scale=0.12), gusts=tuple(np.linspace(-1, 1, 17))),
        STAY,
        _staying,
        {"disturbances": {"gust": {"range": [-1, 1]}}},
    ),
    "shield": Question(Ferry(stats.t(5, scale=0.08)), STAY, _staying, {"policy": {"slack": 0.05}}),
}


def table(sizes: dict[int, int]) -> list[Row]:
    """`sizes` has the number of seeds for each number of samples."""
    rows: list[Row] = []
    for name, question in QUESTIONS.items():
        for samples, seeds in sizes.items():
            title = f"{name}, {samples:,} samples"
            runs = [question.score(question.run(samples, seed)) for seed in track(range(seeds), title, seeds)]
            scores = {key: np.array([each[key] for each in runs]) for key in runs[0]}
            rows.append(
                {
                    "question": name,
                    "samples": samples,
                    "coverage": round(scores["coverage"].mean(), 3),
                    "worst seed": round(scores["coverage"].min(), 2),
                    "largest miss": round(scores["miss"].max(), 3),
                    "width": round(scores["width"].mean(), 3),
                    "of the truth": round(scores["true width"].mean(), 3),
                }
            )
    return rows
