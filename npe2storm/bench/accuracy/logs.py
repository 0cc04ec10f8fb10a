"""Logs that are not Markov, and some that are: the bounds against the frequencies of a far longer log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.signal import lfilter

import npe2storm
from npe2storm.arrays import Floats
from npe2storm.bench.tables import Row
from npe2storm.problem import Problem
from npe2storm.runtime.progress import track

Generator = np.random.Generator
CELLS, SPOTS = 16, 4  # the truth is known in so many parts of each cell
RANGE, LIMIT = (-4.0, 4.0), 1.5
TRUE_ROWS = 6_000_000
FEWEST_VISITS = 2000  # of the long log to a spot, for its frequency to count as the truth
RANDOM_KINDS = ("random seasons", "random drift", "random drift of the noise")  # each seed draws its own


def _ar(rng: Generator, n: int, keep: float) -> Floats:
    """Stationary, with variance 1."""
    shocks = rng.normal(size=n) * np.sqrt(1 - keep**2)
    shocks[0] = rng.normal()
    return lfilter([1], [1, -keep], shocks)


def _momentum(rng: Generator, n: int) -> Floats:
    return lfilter([0.44], [1, -0.7], _ar(rng, n + 50, 0.7))[50:] * 0.95


def _seasons(rng: Generator, n: int) -> Floats:
    phase = 2 * np.pi * (np.arange(n) / 500 + rng.random())
    return 0.6 * np.sin(phase) + (0.8 + 0.3 * np.sin(phase)) * _ar(rng, n, 0.8)


def _bursts(rng: Generator, n: int) -> Floats:
    """Spells of about 40 rows, a seventh of the time, with four times the noise."""
    spells = rng.geometric([1 / 240, 1 / 40], (n // 100 + 50, 2)).ravel()
    wild = np.repeat(np.arange(len(spells)) % 2, spells)[1000 : n + 1000]
    return lfilter([1], [1, -0.8], rng.normal(size=n) * (0.3 + 0.9 * wild))


def _heavy(rng: Generator, n: int) -> Floats:
    return lfilter([0.35], [1, -0.8], rng.standard_t(3, n))


def _between(rng: Generator, least: float, most: float) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def _random(kind: str, number: int, rows: int) -> "Process":
    """A quick part, and a slow one that comes round 2 to 20 times in a log of so many rows. The slow one
    moves the level, or scales the quick one, or both."""
    rng = np.random.default_rng([number, RANDOM_KINDS.index(kind)])
    length, keep = rows / _between(rng, 2, 20), 1 - _between(rng, 0.02, 0.5)
    share, swell = rng.uniform(0.3, 0.95), rng.uniform(-0.4, 0.4) * int(rng.integers(2))
    if kind == "random drift of the noise":
        share, swell = 0.0, rng.uniform(0.2, 0.5)
    daily = rng.uniform(0, 0.4) * rng.integers(2)

    def draw(rng: Generator, n: int) -> Floats:
        def wave(period: float) -> Floats:
            return np.sqrt(2) * np.sin(2 * np.pi * (np.arange(n) / period + rng.random()))

        slow = wave(length) if kind == "random seasons" else _ar(rng, n, 1 - 4 / length)
        quick = np.exp(swell * slow.clip(-2, 2)) * _ar(rng, n, keep)
        return np.sqrt(share) * slow + np.sqrt(1 - share) * quick + daily * wave(24)

    return Process(draw, horizon=round(_between(rng, 3, 30)))


@dataclass(frozen=True)
class Process:
    draw: Callable[[Generator, int], Floats]
    horizon: int = 10
    gaps: float = 0.0  # the share of readings that are missing

    def problem(self, rows: int, seed: int) -> Problem:
        rng = np.random.default_rng([seed, rows])
        x = np.where(rng.random(rows) < self.gaps, np.nan, self.draw(rng, rows))
        return npe2storm.make_problem({
            "state": {"x": {"range": RANGE, "cells": CELLS}},
            "regions": {"safe": [{"x": [-np.inf, LIMIT]}]},
            "data": {"table": {"t": np.arange(rows), "x": x}},
            "properties": {"p": f'P=? [ G<={self.horizon} "safe" ]'},
        })  # fmt: skip

    def truth(self, rows: int) -> tuple[Floats, Floats, Floats]:
        """(cells, spots): the frequency, its error, and the visits."""
        x = self.draw(np.random.default_rng(2**31), rows)
        unsafe = np.r_[0, np.cumsum(x > LIMIT)]
        stayed, x = unsafe[self.horizon + 1 :] == unsafe[: -self.horizon - 1], x[: -self.horizon]
        visits, won = (np.histogram(values, CELLS * SPOTS, RANGE)[0] for values in (x, x[stayed]))
        chance = won / visits.clip(1)
        error = 3 * np.sqrt(chance * (1 - chance) / visits.clip(1))
        visits[np.linspace(*RANGE, CELLS * SPOTS, endpoint=False) >= LIMIT] = 0
        return chance.reshape(CELLS, -1), error.reshape(CELLS, -1), visits.reshape(CELLS, -1)


PROCESSES = {
    "sensor noise": Process(lambda rng, n: 0.9 * _ar(rng, n, 0.95) + 0.45 * rng.normal(size=n)),
    "hidden slow variable": Process(lambda rng, n: 0.7 * _ar(rng, n, 0.99) + 0.7 * _ar(rng, n, 0.6)),
    "seasons": Process(_seasons),
    "bursts": Process(_bursts),
    "momentum, with gaps": Process(_momentum, gaps=0.02),
    "Markov": Process(lambda rng, n: _ar(rng, n, 0.9)),
    "Markov, heavy tails": Process(_heavy, horizon=30),
}


def measure(name: str, sizes: tuple[int, ...], seeds: int, true_rows: int = TRUE_ROWS) -> list[Row]:
    """A cell is covered if its bounds hold in each of its spots. Widths are weighted by visits."""
    rows, truth = list[Row](), lru_cache(1)(lambda process: process.truth(true_rows))
    for size in sizes:
        scores = []
        for seed in track(range(seeds), f"{name}, {size:,} rows", seeds):
            process = PROCESSES.get(name) or _random(name, seed, size)
            chance, error, visits = truth(process)
            counted = visits >= FEWEST_VISITS
            problem = process.problem(size, seed)
            answer = npe2storm.solve(problem, npe2storm.load_transitions(problem)).answers["p"]
            lower, upper = answer.lower[:, None], answer.upper[:, None]
            miss = (np.maximum(lower - chance - error, chance - error - upper).clip(0) * counted).max(1)
            width = np.average(answer.upper - answer.lower, weights=visits.sum(1))
            covered = np.mean(miss[counted.any(1)] == 0)
            scores.append((covered, miss.max(), width, answer.guarantee.kind == "observed"))
        covered, miss, width, observed = np.transpose(scores)
        rows.append({
            "log": name,
            "rows": size,
            "coverage": round(covered.mean(), 3),
            "worst seed": round(covered.min(), 2),
            "largest miss": round(miss.max(), 3),
            "width": round(width.mean(), 3),
            "observed": round(observed.mean(), 2),
        })  # fmt: skip
    return rows


def table(quick: bool) -> list[Row]:
    """`observed` is the share of the runs that got that guarantee; the others kept the Markov model's."""
    sizes, seeds = ((1_000,), 2) if quick else ((1_000, 20_000), 20)
    return [row for name in (*PROCESSES, *RANDOM_KINDS) for row in measure(name, sizes, seeds)]
