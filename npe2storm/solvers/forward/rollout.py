"""Runs of the fitted law."""

from dataclasses import dataclass, field, replace

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.solvers.forward.pools import Pools
from npe2storm.solvers.forward.runs import Chooser, Tally, follow

WATCHED_RUNS = 1000  # whose states are kept

Steps = tuple[Floats, Ints]  # states, and the actions taken there


@dataclass(frozen=True, eq=False)
class Trace:
    """What runs did on their way, step by step."""

    runs: list[Ints] = field(default_factory=list)
    slots: list[Ints] = field(default_factory=list)  # that they drew
    watched: list[Steps] = field(default_factory=list)
    lost: list[Steps] = field(default_factory=list)  # where the law knows nothing

    @property
    def steps(self) -> int:
        return sum(map(len, self.runs))


def joined(steps: list[Steps]) -> Steps:
    return np.concatenate([x for x, _ in steps]), np.concatenate([action for _, action in steps])


@dataclass(frozen=True, eq=False)
class Model:
    """A law, what is asked of it, and the policy."""

    law: Pools
    scene: Scene
    objective: Objective
    choose: Chooser

    def under(self, law: Pools) -> "Model":
        return replace(self, law=law)

    def run(
        self,
        starts: Floats,
        seed: int,
        trace: Trace | None = None,
        *,
        boost: float = 1,
        heed_support: bool = True,
        period: int | None = None,
    ) -> Tally:
        """With the same seed and number of runs, each run has the same luck at each step. So have runs
        that are a `period` apart."""
        rng, lucks = np.random.default_rng(seed), period or len(starts)

        def advance(runs: Ints, x: Floats, action: Ints) -> Floats:
            y, slots = self.law.step(x, action, rng.random((lucks, 1))[runs % lucks], boost)
            known = self.law.knows(x, action, heed_support)
            y[~known] = np.nan
            if trace is not None:
                trace.runs.append(runs[known].astype(np.int32))
                trace.slots.append(slots[known, 0])
                watched = np.flatnonzero(known[: np.searchsorted(runs, WATCHED_RUNS)])
                trace.watched.append((x[watched], action[watched]))
                lost = np.flatnonzero(~known)[:WATCHED_RUNS]
                trace.lost.append((x[lost], action[lost]))
            return y[:, 0]

        return follow(self.scene, [self.objective], starts, self.choose, advance)[0]

    def usual_length(self, starts: Floats) -> float:
        """Of a run, in steps."""
        self.run(starts, 0, trace := Trace())
        return max(trace.steps / len(starts), 1)
