"""Systems drawn at random, so that the method is also measured on what nobody tuned it on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import stats
from scipy.special import expit

from npe2storm.arrays import Floats
from npe2storm.bench.accuracy.truth import System

NOISES = {
    "normal": stats.norm(),
    "Student": stats.t(4, scale=0.7),
    "uniform": stats.uniform(-1.7, 3.4),
    "gamma": stats.gamma(2, -1.4, 0.7),
    "Laplace": stats.laplace(scale=0.7),
}
BENDS: dict[str, Callable[[Floats], Floats]] = {
    "wave": np.sin,
    "kink": lambda z: np.abs(z) / 3,
    "saturation": lambda z: z.clip(-1, 1),
    "step": lambda z: np.tanh(4 * z),
}
HAZARDS: dict[str, Callable[[Floats], Floats]] = {"rising": expit, "band": lambda z: np.exp(-(z**2) / 2)}


def draw(seed: int) -> tuple[str, System]:
    """A description, and the system. The seed alone says which have two variables, a hazard or a mode,
    so that twelve in a row hold every combination."""
    rng = np.random.default_rng([2027, seed])
    has_mode, d = seed % 3 == 2, 2 if seed % 3 else 1
    bend, noise, hazard = (str(rng.choice(list(names))) for names in (BENDS, NOISES, HAZARDS))
    linear = np.diag(rng.uniform(0.5, 0.9, d)) + (1 - np.eye(d)) * rng.uniform(-0.25, 0.25, (d, d))
    across, place, height = rng.normal(0, 3, (d, d)), rng.uniform(-0.5, 0.5, d), rng.uniform(-0.15, 0.15, d)
    spread, growth = rng.uniform(0.08, 0.25), rng.uniform(-0.6, 0.6)
    first = int(rng.integers(2, 15))
    goal = [(first / 10 - 1, first / 10 - 0.6)] + [(-1, 1)] * (d - 1)
    system = System(
        lambda x, u: x @ linear + height * BENDS[bend]((x - place) @ across) + u,
        lambda x: spread * np.exp(growth * x[:, :1]),
        NOISES[noise], [(-1, 1)] * d, 40 // d, int(rng.integers(3, 11)),
        goal=goal if rng.random() < 0.5 else None,
        inputs={"down": -0.05, "up": 0.05} if rng.random() < 0.3 else {"idle": 0},
    )  # fmt: skip
    if has_mode:
        slope = rng.normal(0, 3)
        switch = {1: lambda x: stats.bernoulli(expit(slope * x[:, 0] + 4 * x[:, 1] - 2))}
        system = replace(system, ranges=[(-1, 1), (0, 1)], whole=switch)
    if seed % 2:
        peak, centre, width = rng.uniform(0.005, 0.05), rng.uniform(-0.7, 0.7), rng.uniform(0.08, 0.3)
        system = replace(system, hazard=lambda x: peak * HAZARDS[hazard]((x[:, 0] - centre) / width))
    traits = [f"{d}-d", bend, noise, *["mode"] * has_mode, *[f"{hazard} hazard"] * (seed % 2)]
    return ", ".join(traits), system
