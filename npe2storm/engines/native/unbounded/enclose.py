"""Values without a step bound: graph analysis, and then component by component, successors first.

An acyclic part takes one sweep for each bound. A cyclic one is swept for about as long as strategy iteration
with certified linear solves would take, and then handed to that; rational arithmetic is for small ones that
are too ill-conditioned for floats. Each method gives bounds that hold whether or not it converges.
"""

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.native.bellman import threads
from npe2storm.engines.native.graph import Certainty, Graph
from npe2storm.engines.native.unbounded.components import stages
from npe2storm.engines.native.unbounded.equations import UNBOUNDED, Enclosure, Equations, game_on, tighten
from npe2storm.engines.native.unbounded.iteration import Notes, exit_widths, solve_stages
from npe2storm.engines.native.unbounded.sweeps import lay_out
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.task import PRECISION, RewardTask, Solution, Task
from npe2storm.runtime import progress
from npe2storm.runtime.executors import awaited

# The share of a value by which all cyclic parts together may widen its enclosure.
_AIM, _SHARP_AIM = 1e-8, 1e-12
_SMALL_MODEL = 20_000  # transitions in cyclic parts; up to here the sharp aim costs no time to speak of
_CERTIFIED_AIM = 1e-9
# Strategy iteration costs about as much as so many sweeps, one more for every ten transitions up to a limit
# that is lower where there is no choice, and so many visits to a transition besides.
_FEWEST_SWEEPS, _SWEEPS, _VISITS = 1000, 30_000, 2_000_000
_PIVOT_VISITS = 20  # what a row of intervals costs a sweep, beyond its transitions
_LAST_RESORT_VISITS = 2e10


def enclose_chance(model: IntervalMDP, zero: float, task: Task) -> tuple[Solution, Certainty]:
    """The value from step `first` on, with a stationary policy. Lower bounds up to `zero` count as 0."""
    aims = task.maximise_policy, task.maximise_intervals
    certainty = Graph(model, zero).certainty(task.stay, task.goal, *aims)
    enclosure = Enclosure(certainty.surely.astype(float), (~certainty.never).astype(float), certainty.rows)
    equations = _equations(model, model.lower, model.upper, np.zeros(0), task)
    return _solve(equations, enclosure, ~(certainty.never | certainty.surely), zero, task.sharp), certainty


def enclose_total(model: IntervalMDP, zero: float, task: RewardTask) -> Solution:
    """What is earned before the goal. It is infinite unless the minimiser can make the goal certain."""
    assert task.goal is not None
    graph, aims = Graph(model, zero), (not task.maximise_policy, not task.maximise_intervals)
    ending = graph.certainty(np.ones(model.n_states, bool), task.goal, *aims)
    finite, free, rows = ending.surely, task.goal, ending.rows
    if (earns_nothing := task.earned == 0)[~task.goal[model.state_of_row]].any():
        over_rows = np.logical_and if task.maximise_policy else np.logical_or
        stay = finite & over_rows.reduceat(earns_nothing, model.state_start[:-1])
        for_free = graph.certainty(stay, task.goal, *aims, earns_nothing)
        free, rows = for_free.surely, np.where(for_free.surely, for_free.rows, rows)
    del graph

    lower, upper = model.lower, model.upper
    if not finite.all():  # the minimiser closes these edges, or else avoids their rows
        lower, upper = (np.where(finite[model.target], bound, 0) for bound in (lower, upper))
    equations = _equations(model, lower, upper, np.where(ending.safe_rows, task.earned, np.inf), task)
    undecided = finite & ~free
    enclosure = Enclosure(np.zeros(model.n_states), UNBOUNDED * undecided, rows)
    solution = _solve(equations, enclosure, undecided, zero, task.sharp)
    solution.low[~finite] = solution.high[~finite] = np.inf
    return solution


def _equations(
    model: IntervalMDP, lower: Floats, upper: Floats, earned: Floats, task: Task | RewardTask
) -> Equations:
    aims = bool(task.maximise_policy), bool(task.maximise_intervals)
    return Equations(
        model.state_start, model.row_start, model.target, lower, upper, earned, model.has_intervals, *aims
    )


def _solve(
    equations: Equations, enclosure: Enclosure, undecided: Bools, zero: float, sharp: bool
) -> Solution:
    with progress.stage("Enclosing"):
        iterations = _Solver(equations, enclosure, undecided, zero, sharp).run() if undecided.any() else 0
    policy = (enclosure.rows - equations.state_start[:-1])[None]
    return Solution(enclosure.low, enclosure.high, policy, iterations)


class _Solver:
    def __init__(
        self, equations: Equations, enclosure: Enclosure, undecided: Bools, zero: float, sharp: bool
    ) -> None:
        self.equations, self.enclosure, self.zero = equations, enclosure, zero
        self.order, self.starts, self.cyclic = stages(equations, undecided)
        self.is_open = undecided.copy()
        largest = len(self.order) if self.cyclic.any() else 1  # a last resort takes several stages at once
        notes = Notes._make([*np.empty((4, largest)), np.empty(largest, enclosure.rows.dtype)])
        self.shared = equations, enclosure, lay_out(self.order, equations), notes, self.is_open

        by_state = np.diff(equations.row_start[equations.state_start])
        self.sizes = np.add.reduceat(by_state[self.order], self.starts[:-1])  # in transitions
        self.ends = np.cumsum(self.sizes)
        in_cycles = max(self.sizes[self.cyclic].sum(), 1)
        self.shares = (_SHARP_AIM if sharp or in_cycles <= _SMALL_MODEL else _AIM) * self.sizes / in_cycles
        has_choices = equations.has_intervals or len(equations.row_start) > len(equations.state_start)
        worth = np.minimum(self.sizes // 10, _SWEEPS if has_choices else _SWEEPS // 60)
        slowness = 1 + equations.has_intervals * _PIVOT_VISITS * len(equations.row_start) // len(
            equations.target
        )
        self.most = _FEWEST_SWEEPS + worth // slowness + _VISITS // self.sizes
        self.iterations = 0

    def run(self) -> int:
        """The sweeps and rounds of the component that took the most."""
        stage = batch = 0
        unbounded_from = len(self.order)
        while stage < len(self.sizes):
            stage += self._sweep(
                self.starts[stage:], self.cyclic[stage:], self.shares[stage:], self.most[stage:], True
            )
            if stage < len(self.sizes):
                # Handing over ever more stages keeps the calls few where many small ones are slow.
                end = max(stage + 1, self._reach(stage, batch))
                states = self.order[self.starts[stage] : self.starts[end]]
                self._certify(self.starts[stage], self.starts[end])
                if (self.enclosure.high[states] >= UNBOUNDED).any():
                    unbounded_from = min(unbounded_from, self.starts[stage])
                stage, batch = end, batch + 2 * int(self.sizes[stage:end].sum())
        self.enclosure.high[self.order[unbounded_from:]] = np.inf
        return self.iterations

    def _reach(self, stage: int, transitions: int) -> int:
        """The end of as many stages from this one as have at most so many transitions."""
        return int(np.searchsorted(self.ends, self.ends[stage] - self.sizes[stage] + transitions, "right"))

    def _sweep(self, starts: Ints, cyclic: Bools, shares: Floats, most: Ints, forecasts: bool) -> int:
        """How many of these stages sweeps solve. They run in a thread, so that this one hears Ctrl-C."""
        with threads() as pool:
            try:
                solved, taken = awaited(
                    pool.submit(solve_stages, starts, cyclic, shares, most, forecasts, *self.shared)
                )
            except BaseException:
                most[:] = 0
                raise
        self.iterations = max(self.iterations, taken)
        return solved

    def _certify(self, begin: int, end: int) -> None:
        from npe2storm.engines.native.unbounded.exact import solve_exactly  # these load SciPy
        from npe2storm.engines.native.unbounded.strategy import improve_strategies

        (low, high, _), states = self.enclosure, self.order[begin:end]
        gap, _ = exit_widths(states, *self.equations[:3], low, high, self.is_open)

        def width() -> float:
            return float(np.max((high[states] - low[states] - gap) / np.maximum(low[states], 1)))

        game = game_on(states, self.equations, self.enclosure, self.zero)
        if game.low[~game.undecided].min() > -UNBOUNDED:
            for values, rows, from_above in improve_strategies(game):
                tighten(self.enclosure, game, values, rows, from_above)
                self.iterations += 1
                if from_above and width() <= _CERTIFIED_AIM:
                    break
            if width() > _CERTIFIED_AIM and (exact := solve_exactly(game)):
                values, rows = exact
                tighten(self.enclosure, game, values, rows, from_above=False)
                tighten(self.enclosure, game, np.nextafter(values, np.inf) + gap, rows, from_above=True)
        if width() > PRECISION:
            most = int(_LAST_RESORT_VISITS / (game.model.n_transitions + 20_000))
            self._sweep(np.array([begin, end]), np.array([True]), np.array([_AIM]), np.array([most]), False)
        self.is_open[states] = False
