"""Small hard systems, through every solver that takes them. The truth is from simulation."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from npe2storm import make_problem, run


@dataclass(frozen=True)
class System:
    step: object
    ends: tuple[float, float]
    start: float
    limit: float  # it fails above this
    steps: int

    @cache  # noqa: B019
    def truth(self):
        rng, x, alive = np.random.default_rng(1), np.full((100_000, 1), float(self.start)), True
        for _ in range(self.steps):
            x = self.step(x, None, rng)
            alive &= (self.ends[0] <= x) & (x <= self.limit)
        return alive.mean()


def noise(x, rng, scale):
    return rng.normal(0, 1, x.shape) * scale


SYSTEMS = {
    "reset": System(
        lambda x, u, rng: np.where(x > 4, 0.5, x + 0.8) + noise(x, rng, 0.15), (0, 6), 1, 4.7, 12
    ),
    "jump": System(lambda x, u, rng: 0.6 * x + 0.5 * (x > 0.2) + noise(x, rng, 0.15), (-1, 2), 0, 1, 8),
    "bounded noise": System(lambda x, u, rng: 0.5 * x + rng.uniform(-0.3, 0.3, x.shape), (-1, 1), 0, 0.4, 10),
    "rare trip": System(
        lambda x, u, rng: 0.7 * x + noise(x, rng, 0.15) + 3 * (rng.random(x.shape) < 0.03 * (x > 0)),
        (-1, 1),
        0,
        0.9,
        8,
    ),
    "varying scale": System(
        lambda x, u, rng: 0.7 * x + noise(x, rng, 0.05 + 0.3 * abs(x)), (-2, 2), 0.5, 0.7, 5
    ),
    "saturation": System(lambda x, u, rng: (x - 0.1 + noise(x, rng, 0.3)).clip(0), (0, 2), 0, 0.8, 8),
}
# What it is given, its settings, and the guarantee that it gives.
SOLVERS = {
    "plain runs": ("simulator", {}, "certified"),
    "runs beside a model": ("simulator", {"route": "both"}, "certified"),
    "episodes": ("episodes", {}, "certified"),
    "model": ("pairs", {}, "approximate"),
    "fitted runs": ("pairs", {"route": "start"}, "approximate"),
}
SAMPLES, WIDEST = 6000, 0.4


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", SYSTEMS)
def test_the_claim_holds_the_truth(name, solver):
    system, (source, settings, kind), rng = SYSTEMS[name], SOLVERS[solver], np.random.default_rng(0)
    x = rng.uniform(*system.ends, (SAMPLES, 1))
    runs = [np.full((SAMPLES // system.steps, 1), float(system.start))]
    data = {"simulator": {"simulator": system.step, "samples": SAMPLES}}
    data["pairs"] = {"x": x, "x_next": system.step(x, None, rng)}
    for _ in range(system.steps):
        runs.append(system.step(runs[-1], None, rng))
    data["episodes"] = {"x": np.stack(runs, 1)}
    keys = {
        "state": {"x": {"range": system.ends}},
        "data": data[source],
        "regions": {"ok": [{"x": [system.ends[0], system.limit]}]},
        "initial": source if source == "episodes" else {"x": system.start},
        "properties": {"p": f'P=? [ G<={system.steps} ("ok" & !"outside") ]'},
        "estimator": settings | {"confidence": 0.998},  # so that all these claims hold together at 95%
        "model": {"transitions": 20_000},
    }
    start = run(make_problem(keys), engine="native").answers["p"].start
    assert 0.05 < system.truth() < 0.98 and start.guarantee.kind == kind
    assert start.lower - 0.004 <= system.truth() <= start.upper + 0.004 < start.lower + WIDEST
