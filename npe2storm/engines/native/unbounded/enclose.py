"""Unbounded until: graph analysis, then three methods in turn until the enclosure is narrow.

Each gives bounds that hold whether or not it converges: iteration from both sides, which is enough for
chains that mix fast; strategy iteration with certified linear solves; and rational arithmetic, for
small models that are too ill-conditioned for floats.
"""

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.engines.native.bellman import Step, threads
from npe2storm.engines.native.graph import Certainty, Graph
from npe2storm.engines.native.unbounded.exact import solve_exactly
from npe2storm.engines.native.unbounded.strategy import improve_strategies
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.task import PRECISION, Solution, Task
from npe2storm.runtime.progress import track

_AIM = 1e-9
_SMALL_MODEL = 200_000  # transitions; up to here, small probabilities get their digits too
_QUICK_STEPS = 100
_LAST_RESORT_WORK = 2e10  # transitions times steps


class Enclosure:
    """The best bounds so far, and the rows of a policy that keeps to the bound on its own side."""

    def __init__(self, task: Task, certainty: Certainty) -> None:
        self.maximise_policy = task.maximise_policy
        self.low, self.high = certainty.surely.astype(float), (~certainty.never).astype(float)
        self.rows = certainty.rows.copy()
        self.iterations = 0

    @property
    def width(self) -> float:
        return float(np.max(self.high - self.low))

    def tighten(self, values: Floats, rows: Ints, from_above: bool) -> None:
        bound = self.high if from_above else self.low
        better = values < bound if from_above else values > bound
        bound[better] = values[better]
        if from_above != self.maximise_policy:
            self.rows[better] = rows[better]


def enclose(model: IntervalMDP, zero: float, task: Task) -> tuple[Solution, Certainty]:
    """The value from step `first` on, with a stationary policy. Lower bounds up to `zero` count as 0."""
    certainty = Graph(model, zero).certainty(task)  # the graph is not kept: solving needs its memory
    enclosure = Enclosure(task, certainty)
    if enclosure.width:
        _iterate(model, task, enclosure, _QUICK_STEPS)
        if enclosure.width > _AIM / 100 or model.n_transitions <= _SMALL_MODEL:
            bounds = improve_strategies(model, zero, task, certainty, enclosure.low, enclosure.rows)
            for values, rows, from_above in bounds:
                enclosure.tighten(values, rows, from_above)
                enclosure.iterations += 1
                if from_above and enclosure.width <= _AIM:
                    break
                del values, rows
    if enclosure.width > _AIM and (exact := solve_exactly(model, zero, task, certainty)):
        values, rows = exact
        enclosure.tighten(np.nextafter(values, 0), rows, from_above=False)
        enclosure.tighten(np.nextafter(values, 1), rows, from_above=True)
    if enclosure.width > PRECISION:
        _iterate(model, task, enclosure, int(_LAST_RESORT_WORK / (model.n_transitions + 200_000)))
    policy = (enclosure.rows - model.state_start[:-1])[None]
    return Solution(enclosure.low, enclosure.high, policy, enclosure.iterations), certainty


def _iterate(model: IntervalMDP, task: Task, enclosure: Enclosure, steps: int) -> None:
    """Value iteration from below and above. Each step gives up more than rounding can gain, so the
    bounds hold, and an action that raises the lower one cannot be a mere loop."""
    undecided = enclosure.low < enclosure.high
    with threads() as pool:
        below, above = (
            Step(model, undecided, task.maximise_policy, task.maximise_intervals, pool) for _ in range(2)
        )
        slack = 3e-14 + 4e-16 * below.longest + 2 * model.defect
        for _ in track(range(steps), "Enclosing", steps):
            low, high = below(enclosure.low) - slack, above(enclosure.high) + slack
            gain = max(np.max(low - enclosure.low), np.max(enclosure.high - high))
            enclosure.tighten(low, model.state_start[:-1] + below.choice, from_above=False)
            enclosure.tighten(high, model.state_start[:-1] + above.choice, from_above=True)
            enclosure.iterations += 1
            if gain < slack / 10:
                break
