"""Plain runs of the real system, within a budget of calls."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.budget import Budget, Draw, Episodes, Live
from npe2storm.data.environment import COPIES
from npe2storm.runtime.executors import InProcess, in_order
from npe2storm.solvers.forward.counting import Count
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.solvers.forward.runs import LONGEST_RUN, Chooser, Recorder, follow
from npe2storm.solvers.forward.tuning import TUNING
from npe2storm.space.rewards import Taken

FEWEST_RUNS = 50  # without a horizon, runs are cut short so that there are so many
FEWEST_PILOTS = 5
SPARE_ERRORS = 2.5  # of the runs' total length, so that the calls seldom run out
UNUSUAL = 3  # times the longest pilot
STEPS_AT_ONCE = 1_000_000
BATCHES = 16  # at least, so that if the calls do run out, they cut only the last few runs short
PART = COPIES  # episodes that a worker plays at a time

Batch = tuple[list[Count], Ints]  # for each objective; and the steps of each run


class _Plan(NamedTuple):
    end: int  # the calls that must be left afterwards
    longest: int  # steps of a run
    usual: int  # that hardly any run exceeds
    length: float  # more than they will take on average


@dataclass(frozen=True, eq=False)
class Trials:
    """Runs under one policy, which all these objectives judge."""

    budget: Budget
    scene: Scene
    objectives: Sequence[Objective]
    choose: Chooser

    def count(self, calls: int) -> list[Count] | None:
        """None if not even one run can be afforded. The number of runs is fixed before the first that counts,
        since stopping on their outcomes would void the proof. A run that finds no calls left is open."""
        end, longest = self.budget.left - calls, self._longest(calls)
        plan = _Plan(end, longest, longest, longest)
        plan = self._piloted(calls, plan) if calls > 4 * FEWEST_PILOTS * longest else plan
        if not (runs := int((self.budget.left - end) / plan.length)):
            return None
        at_once = runs if plan.length == longest else -(-runs // BATCHES)
        batches = self._batches(runs, at_once, plan, self.scene.starts)
        return [reduce(add, counts) for counts in zip(*(counts for counts, _ in batches))]

    def spend(self, calls: int, starts: Floats | None = None) -> None:
        """On runs for their transitions alone, from starts drawn among these."""
        end, longest = self.budget.left - calls, self._longest(calls)
        draw = self.scene.starts if starts is None else lambda count, rng: rng.choice(starts, count)
        length, plan = float(longest), _Plan(end, longest, longest, longest)
        while (left := self.budget.left - end) > calls / 50:
            runs = max(int(left / length), 1)
            if not (steps := sum(own.sum() for _, own in self._batches(runs, runs, plan, draw))):
                return
            length = min(1.5 * steps / runs, longest)  # so that few are cut short

    def _longest(self, calls: int) -> int:
        cut = min(LONGEST_RUN, calls // FEWEST_RUNS)
        return max(1, *(cut if each.horizon is None else each.horizon for each in self.objectives))

    def _piloted(self, calls: int, plan: _Plan) -> _Plan:
        """Pilots are run for as long as they cost less than half of the margin that is left, which is where
        one more would no longer pay."""
        lengths = np.zeros(0)
        while True:
            more = max(len(lengths) // 2, FEWEST_PILOTS)
            batches = self._batches(more, more, plan, self.scene.starts)
            lengths = np.concatenate([lengths, *(found.clip(1) for _, found in batches)])
            # One more pilot is taken to have run far longer, since all may have been short by luck.
            feared = np.r_[lengths, usual := min(UNUSUAL * int(lengths.max()), plan.longest)]
            error = feared.std() * np.sqrt(1 / len(lengths) + feared.mean() / calls)
            safe = float(min(feared.mean() + SPARE_ERRORS * error, plan.longest))
            if lengths.sum() / calls >= (1 - lengths.mean() / safe) / 2:
                return plan._replace(usual=usual, length=safe)

    def _batches(self, runs: int, at_once: int, plan: _Plan, draw: Draw) -> Iterator[Batch]:
        budget, at_once = self.budget, min(at_once, -(-STEPS_AT_ONCE // plan.longest))
        if isinstance(budget, Episodes):
            # Parts that are sure to be affordable have the same outcome wherever they are played.
            while parts := min(runs, (budget.left - plan.end) // plan.longest) // PART:
                own = [replace(self, budget=budget.part(PART * plan.longest)) for _ in range(parts)]
                is_shared = not isinstance(budget.executor, InProcess | None) and _can_be_sent(own[0])
                executor = budget.executor if is_shared else None
                for part, batches in in_order(executor, partial(_play, plan.longest), own):
                    budget.absorb(part)
                    yield from batches
                runs -= parts * PART
        yield from self._here(runs, at_once, plan, draw)

    def _here(self, runs: int, at_once: int, plan: _Plan, draw: Draw) -> Iterator[Batch]:
        while runs:
            live = self.budget.begin(min(at_once, runs), draw)
            runs -= len(live.starts)
            yield self._batch(live, plan, runs)

    def _batch(self, live: Live, plan: _Plan, later: int) -> Batch:
        """A run of unusual length may not spend what the `later` ones need."""

        def advance(runs: Ints, x: Floats, action: Taken) -> Floats:
            kept = plan.end + later * plan.length * (len(recorder.steps) >= plan.usual)
            return (
                live.step(runs, x, action) if self.budget.left - len(x) >= kept else np.full(x.shape, np.nan)
            )

        recorder = Recorder(live.starts, advance)
        tallies = follow(
            self.scene, self.objectives, live.starts, self.choose, recorder, plan.longest, live.ended
        )
        return [Count.of(tally, recorder) for tally in tallies], np.max([tally.took for tally in tallies], 0)


def _play(longest: int, trials: Trials) -> tuple[Episodes, list[Batch]]:
    assert isinstance(trials.budget, Episodes)
    plan = _Plan(0, longest, longest, longest)
    return trials.budget, list(trials._here(PART, PART, plan, trials.scene.starts))


def _can_be_sent(trials: Trials) -> bool:
    """What cannot, such as a function that was defined within another, plays in this process."""
    try:
        pickle.dumps(trials)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def sharing_runs(names: Iterable[str], has_choice: bool) -> list[list[str]]:
    """Without a choice, the same runs serve every property."""
    return [[name] for name in names] if has_choice else [list(names)]


def widened(scene: Scene, visited: Floats, count: int, rng: np.random.Generator) -> Floats:
    """So many of the visited states, moved away from their middle as far as the ranges allow."""
    domain, x = scene.domain, visited[rng.integers(len(visited), size=count)]
    away = (x - visited.mean(0)) * [axis.values is None for axis in domain.axes]
    room = np.divide(
        np.where(away > 0, domain.hi, domain.lo) - x, away, out=np.full(x.shape, np.inf), where=away != 0
    )
    factor = np.minimum(TUNING.widening - 1, room.min(1)) * rng.uniform(0.5, 1, count)
    return (x + factor[:, None] * away).clip(domain.lo, domain.hi)
