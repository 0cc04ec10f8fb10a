"""Systems of five to eight variables. Each is asked whether it stays within its ranges."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from npe2storm.arrays import Floats
from npe2storm.problem import Problem, make_problem

Step = Callable[[Floats, Floats, np.random.Generator], Floats]  # the input is a column, or one number
WEIGHTS = np.random.default_rng(5).normal(0, 0.45, (8, 8))
PUSH, DRIFT, WOBBLE = 0.2, 1.1, 0.33  # of the variable that `balancing` steers


@dataclass(frozen=True)
class System:
    step: Step
    ranges: list[tuple[float, float]]
    start: list[float]
    horizon: int
    samples: int
    inputs: tuple[float, ...] = ()
    source: str = "pairs"  # or "log" or "simulator"

    @property
    def names(self) -> list[str]:
        return [f"x{i + 1}" for i in range(len(self.ranges))]

    def problem(self, seed: int, **tables: Any) -> Problem:
        keys = {
            "state": {name: {"range": list(ends)} for name, ends in zip(self.names, self.ranges)},
            "initial": dict(zip(self.names, self.start)),
            "data": self.data(seed),
            "properties": {"safe": f'Pmax=? [ G<={self.horizon} !"outside" ]'},
        }
        return make_problem(
            keys | ({"inputs": {"u": {"values": self.inputs}}} if self.inputs else {}) | tables
        )

    def data(self, seed: int) -> dict[str, Any]:
        if self.source == "simulator":
            return {"simulator": self.step, "samples": self.samples, "seed": seed}
        rng = np.random.default_rng(seed)
        if self.source == "log":  # of many short runs, as from a test rig
            states = [np.tile(self.start, (self.samples // (2 * self.horizon), 1)).astype(float)]
            for _ in range(2 * self.horizon):
                states.append(self.step(states[-1].clip(*np.transpose(self.ranges)), np.zeros(1), rng))
            return {"x": np.stack(states, axis=1)}
        lo, hi = np.transpose(self.ranges)
        x = rng.uniform(lo, hi, (self.samples, len(lo)))
        u = rng.choice(self.inputs or (0.0,), self.samples)
        return {"x": x, "x_next": self.step(x, u, rng)} | ({"u": u} if self.inputs else {})

    def simulated(self, runs: int, policy: Any = None) -> float:
        rng, (lo, hi) = np.random.default_rng(12345), np.transpose(self.ranges)
        x = np.tile(self.start, (runs, 1)).astype(float)
        for step in range(self.horizon):
            u = np.array(self.inputs)[policy.indices(x, step)] if policy else np.zeros(1)
            x = self.step(x, u, rng)
            x = x[((lo <= x) & (x <= hi)).all(1)]
        return len(x) / runs


def decay(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    return 0.7 * x + 0.1 * np.sin(2 * np.roll(x, 1, 1)) + rng.normal(0, 0.23, x.shape)


def network(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    """Every variable feels all the others, through a saturation."""
    return 0.3 * x + 0.6 * np.tanh(x @ WEIGHTS.T) + rng.normal(0, 0.25, x.shape)


def weather(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    """Lorenz's ring of 1996, with noise that has no third moment."""
    carried = (np.roll(x, -1, 1) - np.roll(x, 2, 1)) * np.roll(x, 1, 1)
    return x + 0.05 * (carried - x + 2) + 0.12 * rng.standard_t(3, x.shape)


def pendulums(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    """Three, coupled. Noise enters through the torques alone."""
    angle, spin = x[:, :3], x[:, 3:]
    pull = sum(np.sin(np.roll(angle, side, 1) - angle) for side in (1, -1))
    spin = spin + 0.1 * (pull - 3 * np.sin(angle) - 0.5 * spin) + rng.normal(0, 0.25, spin.shape)
    return np.c_[angle + 0.1 * spin, spin]


def growing_noise(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    return 0.75 * x + 0.1 * np.roll(x, 1, 1) + (0.1 + 0.25 * np.abs(x)) * rng.normal(0, 1, x.shape)


def cauchy(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    return 0.7 * x + 0.2 * np.sin(2 * np.roll(x, 1, 1)) + 0.01 * rng.standard_cauchy(x.shape)


def tripping(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    """The first variable trips, but only while the third is high."""
    y = 0.9 * x + rng.normal(0, 0.08, x.shape)
    y[:, 0] += 3 * (rng.random(len(x)) < 0.03 * expit(15 * (x[:, 2] - 0.5)))
    return y


def bump(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    """A push near the start, in a place that holds a few samples in a hundred."""
    return (
        0.8 * x + 0.12 * np.exp(-(x[:, :3] ** 2).sum(1, keepdims=True) / 0.15) + rng.normal(0, 0.17, x.shape)
    )


def balancing(x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
    y = 0.5 * x + rng.normal(0, 0.1, x.shape)
    y[:, 0] = DRIFT * x[:, 0] + PUSH * u + rng.normal(0, WOBBLE, len(x))
    return y


def best_balancing(horizon: int) -> float:
    """From 0, by quadrature on the one variable that ever leaves."""
    lines = np.linspace(-1, 1, 802)
    means = DRIFT * (lines[1:] + lines[:-1]) / 2 + PUSH * np.array([[-1], [0], [1]])
    chances, values = np.diff(ndtr((lines - means[..., None]) / WOBBLE)), np.ones(len(lines) - 1)
    for _ in range(horizon):
        values = (chances @ values).max(0)
    return float(values[len(values) // 2])


def decay_in(variables: int) -> System:
    return System(decay, [(-1, 1)] * variables, [0] * variables, 10, 20_000)


SYSTEMS = {
    "decay": decay_in(7),
    "network": System(network, [(-1.2, 1.2)] * 8, [0.1] * 8, 10, 20_000),
    "weather": System(weather, [(-1, 4)] * 8, [1] * 8, 15, 20_000),
    "pendulums": System(pendulums, [(-2, 2)] * 3 + [(-2.5, 2.5)] * 3, [1, 0, -0.5, 0, 0, 0], 20, 20_000),
    "growing noise": System(growing_noise, [(-1, 1)] * 5, [0.2] * 5, 10, 20_000),
    "cauchy": System(cauchy, [(-1, 1)] * 6, [0] * 6, 8, 20_000),
    "tripping": System(tripping, [(-1, 1)] * 6, [0, 0, 0.7, 0, 0, 0], 8, 10_000),
    "bump": System(bump, [(-1, 1)] * 6, [0] * 6, 10, 20_000),
}
SYSTEMS["pendulums, logged"] = replace(SYSTEMS["pendulums"], source="log")
BALANCING = System(balancing, [(-1, 1)] * 6, [0] * 6, 10, 20_000, inputs=(-1, 0, 1))
