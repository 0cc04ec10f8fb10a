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
# Whether it calls the simulator, its settings, and the guarantee that it gives.
SOLVERS = {
    "plain runs": (True, {}, "certified"),
    "runs beside a model": (True, {"route": "both"}, "certified"),
    "model": (False, {}, "approximate"),
    "fitted runs": (False, {"route": "start"}, "approximate"),
}
SAMPLES, WIDEST = 6000, 0.4


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", SYSTEMS)
def test_the_claim_holds_the_truth(name, solver):
    system, (is_live, settings, kind), rng = SYSTEMS[name], SOLVERS[solver], np.random.default_rng(0)
    x = rng.uniform(*system.ends, (SAMPLES, 1))
    recorded = {"x": x, "x_next": system.step(x, None, rng)}
    keys = {
        "state": {"x": {"range": system.ends}},
        "data": {"simulator": system.step, "samples": SAMPLES} if is_live else recorded,
        "regions": {"ok": [{"x": [system.ends[0], system.limit]}]},
        "initial": {"x": system.start},
        "properties": {"p": f'P=? [ G<={system.steps} ("ok" & !"outside") ]'},
        "estimator": settings | {"confidence": 0.998},  # so that all these claims hold together at 95%
        "model": {"transitions": 20_000},
    }
    start = run(make_problem(keys), engine="native").answers["p"].start
    assert 0.05 < system.truth() < 0.98 and start.guarantee.kind == kind
    assert start.lower - 0.004 <= system.truth() <= start.upper + 0.004 < start.lower + WIDEST
